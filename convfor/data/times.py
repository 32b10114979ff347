"""What a single label says: a number, a duration, a time of day or a date."""

from __future__ import annotations

import datetime as dt
import math
import re
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from convfor.numerics import Array

_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?", re.I)
_DAYS = re.compile(r"(-?\d+) days?(?:,? \+?(.+))?")  # as pandas and Python print a duration
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")  # the one spelling that is not ambiguous
_SECOND = np.timedelta64(1, "s")


def is_missing(label: Hashable) -> bool:
    """Whether this is None, NaN, NaT or pandas' NA."""
    if label is None or label is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    timed = (float, np.floating, dt.datetime, np.datetime64, np.timedelta64)
    return isinstance(label, timed) and bool(label != label)


def parse(label: Any) -> tuple[str, Any]:
    """A label's kind and value: a number, hours, a datetime, or the label if it is a "name"."""
    if is_missing(label):
        return "missing", None
    if isinstance(label, np.datetime64):
        return "date", label.astype("datetime64[us]").item()
    if isinstance(label, np.timedelta64):
        return "duration", float(hours(label))
    if isinstance(label, dt.timedelta):
        exact = getattr(label, "asm8", label)  # pandas keeps nanoseconds there
        return "duration", float(hours(np.timedelta64(exact)))
    if isinstance(label, dt.time):
        return "clock", _hours(label.hour, label.minute, label.second + label.microsecond / 1e6)
    if isinstance(label, dt.datetime):
        return "date", label
    if isinstance(label, dt.date):
        return "date", dt.datetime.combine(label, dt.time())
    if hasattr(label, "start_time"):  # a pandas Period
        return "date", label.start_time
    try:
        kind, value = _parse_text(label.strip()) if isinstance(label, str) else ("number", label)
        if kind == "date" or math.isfinite(value := float(value)):
            return kind, value
    except (TypeError, ValueError):
        pass
    return "name", label


def hours(durations: Any) -> Array:
    """NumPy durations in hours, the same to the last bit in every resolution; NaN at NaT."""
    whole = durations.astype("timedelta64[s]")
    return (whole / _SECOND + (durations - whole) / _SECOND) / 3600


def instant(date: dt.datetime) -> np.datetime64:
    """A date as NumPy holds it: in UTC, if it has a time zone."""
    if hasattr(date, "to_datetime64"):
        return date.to_datetime64()
    return np.datetime64(date.replace(tzinfo=None) - (date.utcoffset() or dt.timedelta()))


def unreadable(label: Hashable, what: str) -> ValueError:
    """The error for a label that names no location."""
    return ValueError(
        f"Cannot read {label!r} in {what} as a location. Use numbers with a decimal point, times "
        "of day such as '06:30', or dates such as '2024-03-01' (convert other spellings with "
        "pd.to_datetime). An id column belongs in the index, and a total should be dropped."
    )


def _parse_text(text: str) -> tuple[str, Any]:
    if clock := _CLOCK.fullmatch(text):
        hour, minute, second, half = clock.groups()
        hour = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return "clock", _hours(hour, int(minute), float(second or 0))
    if (days := _DAYS.fullmatch(text)) and (clock := _CLOCK.fullmatch(days[2] or "0:00")):
        hour = 24 * int(days[1]) + int(clock[1])
        return "duration", _hours(hour, int(clock[2]), float(clock[3] or 0))
    if _DATE.fullmatch(text):
        return "date", dt.datetime.fromisoformat(text)
    return "number", math.nan if "_" in text else text  # float() would read "1_2" as 12


def _hours(hour: int, minute: int, second: float) -> float:
    return (3600 * hour + 60 * minute + second) / 3600
