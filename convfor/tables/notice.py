"""Warnings that point at the user's own line."""

import sys
import warnings


def warn(message: str) -> None:
    """Warn from the first caller outside convfor, however deep the table was read."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("convfor."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
