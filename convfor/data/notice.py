"""Warnings that point at the user's own call, however deep a table was read."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Warnings = dict[str, type[Warning]]  # each distinct message, with its category

_COLLECTED: ContextVar[Warnings | None] = ContextVar("collected", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside convfor."""
    messages = _COLLECTED.get()
    if messages is not None:
        messages[message] = category
        return
    # Python 3.12 has skip_file_prefixes for this, but 3.11 does not.
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("convfor."):
        level += 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def collected() -> Iterator[Warnings]:
    """Collect this thread's warnings instead. A warning filter would act on all threads."""
    messages: Warnings = {}
    token = _COLLECTED.set(messages)
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)
