"""Messages that point at the user's own call, however deep a table was read."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    """Warn from the first caller outside convfor."""
    warnings.warn(message, stacklevel=len(_own_frames()))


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
