"""Messages that point at the user's own call, however deep a table was read."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside convfor."""
    if (messages := _COLLECTED.get()) is None:
        warnings.warn(message, category, stacklevel=len(_own_frames()))
    else:
        messages.append(message)


@contextmanager
def collected() -> Iterator[list[str]]:
    """Keep this thread's warnings in a list instead. A warning filter would act on all threads."""
    token = _COLLECTED.set(messages := list[str]())
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)


def called() -> str:
    """The name of the function or method that the user called."""
    frame = _own_frames()[-1]
    owner = frame.f_locals.get("self")
    return f"{type(owner).__name__}." * (owner is not None) + frame.f_code.co_name


def _own_frames() -> list[FrameType]:
    frames = [sys._getframe()]
    while (back := frames[-1].f_back) and back.f_globals.get("__name__", "").startswith("convfor."):
        frames.append(back)
    return frames
