"""Read locations from labels: numbers, numbers as text, or times of day."""

from __future__ import annotations

import datetime
import math
import re
import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from ..numerics import Array

_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?", re.I)
_HOUR = datetime.timedelta(hours=1)


def read_locations(labels: Iterable[Any], what: str) -> Array:
    """The location that each label names; times count in hours. Tuples give rows."""
    labels = list(labels)
    if labels and all(isinstance(label, tuple) for label in labels):
        return np.column_stack([read_locations(level, what) for level in zip(*labels, strict=True)])
    if labels and all(isinstance(label, datetime.datetime) for label in labels):
        midnight = min(labels).replace(hour=0, minute=0, second=0, microsecond=0)
        labels = [label - midnight for label in labels]
    values = np.array([_location(label) for label in labels])
    if not np.isfinite(values).all():
        raise ValueError(
            f"Cannot read {labels[int(np.isfinite(values).argmin())]!r} in {what} as a location. "
            "Use numbers with a decimal point, or times of day such as '06:30'; "
            "an id column belongs in the index."
        )
    return values


def grid_from_labels(table: Any, name: str) -> Array:
    """The locations in a DataFrame's column labels."""
    if not hasattr(table, "columns"):
        raise ValueError(
            f"grid='columns' reads the column labels of {name}, but {name} has none. "
            "Pass a DataFrame, or give the locations themselves as grid."
        )
    points = read_locations(table.columns, f"the column labels of {name}")
    if all(map(_is_clock, table.columns)) and len(points) > 2:
        back = np.diff(points) < 0
        if back.sum() == 1 and points[-1] <= points[0]:  # the clock passes midnight once
            points[1:] += 24 * back.cumsum()
    return points


def warn_if_uneven(table: Any, name: str) -> None:
    """Warn if column labels name locations that an even grid would misplace."""
    if not hasattr(table, "columns"):
        return
    try:
        points = grid_from_labels(table, name)
    except ValueError:
        return  # the labels are names
    if points.ndim == 1 and len(points) > 2:
        even = np.linspace(points[0], points[-1], len(points))
        # Labels are often rounded, by a fraction of the step.
        if np.abs(points - even).max() > 0.1 * abs(even[1] - even[0]):
            warnings.warn(
                f"The column labels of {name} are unevenly spaced, but with no grid the columns "
                'are taken as evenly spaced. Pass grid="columns" to use the labels.',
                stacklevel=4,
            )


def _is_clock(label: Any) -> bool:
    return isinstance(label, datetime.time) or bool(_CLOCK.fullmatch(str(label).strip()))


def _location(label: Any) -> float:
    if isinstance(label, datetime.timedelta):
        return label / _HOUR
    if isinstance(label, datetime.time):
        return label.hour + label.minute / 60 + (label.second + label.microsecond / 1e6) / 3600
    if isinstance(label, str) and (clock := _CLOCK.fullmatch(label.strip())):
        hour, minute, second, half = clock.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return hours + int(minute) / 60 + float(second or 0) / 3600
    try:
        return float(label) if isinstance(label, Real) or "_" not in str(label) else math.nan
    except (TypeError, ValueError):
        return math.nan
