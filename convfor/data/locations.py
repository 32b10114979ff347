"""Locations from wherever users put them: column labels, ``grid=`` and ``locations=``.

Each coordinate has a `Ruler`, which turns its labels into numbers. Times count in hours.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convfor.data.labels import Labels, are_positions, hours, parse
from convfor.data.notice import warn
from convfor.data.tables import NUMERIC, as_cells, objects, read_table, refuse_infinity
from convfor.numerics import Array

_NOUNS = {"number": "numbers", "duration": "durations", "clock": "times of day", "date": "dates"}


@dataclass(frozen=True)
class Ruler:
    """The kind and origin of a coordinate, as ``fit`` saw them.

    Plain numbers are always taken as they are, so on a ruler of times they are hours.

    Attributes
    ----------
    kind : {"number", "duration", "clock", "date"}
    origin : str or None
        Of dates: the midnight before the first, in ISO format, with its zone's offset if any.
    day_start : float
        Of a clock that passes midnight: times before this hour belong to the next day.
    zone : float or None
        Of a clock: its offset from UTC in hours, if it has one.
    """

    kind: str = "number"
    origin: str | None = None
    day_start: float = 0.0
    zone: float | None = None

    @classmethod
    def of(cls, labels: Array, what: str, ordered: bool = False) -> Ruler:
        """The ruler for a vector of labels, which are the columns of a table if ``ordered``."""
        if labels.dtype.kind == "M":
            labels = np.sort(labels)[:1]  # only the first date matters, and parsing is slow
        kind, values = _parse_all(labels, what)
        if kind == "date":
            first = min(value for value in values if value is not None)
            midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
            return cls(kind, origin=midnight.isoformat(timespec="seconds"))
        if kind != "clock":
            return cls(kind)
        zone = next((zone for zone in map(_zone, labels) if zone is not None), None)
        return cls(kind, day_start=_day_start(labels, values) if ordered else 0.0, zone=zone)

    def read(self, labels: Array, what: str, ordered: bool = False) -> Array:
        """The location that each label of a vector names; NaN where it is missing."""
        kind, values = ("date", labels) if labels.dtype.kind == "M" else _parse_all(labels, what)
        if kind not in ("number", self.kind) and (kind == "date" or self.kind == "number"):
            raise ValueError(
                f"There are {_NOUNS[kind]} in {what}, but the model's locations are "
                f"{_NOUNS[self.kind]}. Pass {_NOUNS[self.kind]} in the unit of fit (from_long "
                f"gives hours), or fit with {_NOUNS[kind]} as grid, as locations, or as Y's column "
                "labels with grid='columns'."
            )
        if kind == "date":
            return self._since_origin(values, what)
        points = np.asarray(values, dtype=float)
        return self._on_clock(points, labels, ordered) if kind == "clock" else points

    def _since_origin(self, dates: Array, what: str) -> Array:
        """The hours that have passed until each date, in an array of NumPy's or of Timestamps."""
        origin = pd.Timestamp(self.origin)
        zoned = dates.dtype == object and any(getattr(date, "tzinfo", None) for date in dates)
        if zoned != (origin.tzinfo is not None):
            raise ValueError(
                f"The dates in {what} have {'a' if zoned else 'no'} time zone, but their origin "
                f"{self.origin} has {'none' if zoned else 'one'}. Use tz_localize to match them."
            )
        if dates.dtype == object:
            dates = np.array([np.datetime64("NaT", "s") if d is None else d.asm8 for d in dates])
        return hours(dates - origin.asm8)

    def _on_clock(self, points: Array, labels: Array, ordered: bool) -> Array:
        """Times of day in this ruler's zone, counted on past midnight."""
        if self.zone is not None:
            shifts = [0 if zone is None else self.zone - zone for zone in map(_zone, labels)]
            points = np.where(shifts, (points + shifts) % 24, points)
        points = points + 24 * (points < self.day_start)
        closed = ordered and len(points) > 2 and points[-1] == points[0]
        if closed and all(np.diff(points[:-1]) > 0):
            points[-1] += 24  # a whole day, with both of its ends
        return points


Rulers = tuple[Ruler, ...]


def _parse_all(labels: Array, what: str) -> tuple[str, Array]:
    """The kind that the labels share, and the value of each."""
    if labels.dtype.kind in NUMERIC:
        return "number", labels
    if labels.dtype.kind == "m":
        return "duration", hours(labels)
    parsed = [parse(label) for label in labels]
    examples = dict(reversed(parsed))  # the first of each kind
    if "name" in examples:
        raise unreadable(examples["name"], what)
    kinds = examples.keys() - {"missing"}
    values = objects(value for _, value in parsed)
    if "date" in kinds and len(kinds) > 1:
        raise ValueError(f"Dates are mixed with other labels in {what}. Use one kind for all.")
    if "date" in kinds and len({v.tzinfo is None for v in values if v is not None}) > 1:
        raise ValueError(f"Only some dates in {what} have a time zone. Give one to all.")
    return "duration" if len(kinds) > 1 else next(iter(kinds), "number"), values


def _day_start(labels: Array, values: Array) -> float:
    """The hour at which the day turns, if the labels in their order pass midnight once."""
    times = values.astype(float)
    back = np.flatnonzero(np.diff(times) < 0)
    if len(times) < 3 or len(back) != 1 or not times[-1] <= times[0]:
        return 0.0
    # Sorting as text also makes one step back, from "17:00" to "8:00". Of the two readings, take
    # the one that leaves the longer stretch of the day outside the curve.
    as_text = all(isinstance(label, str) for label in labels) and list(labels) == sorted(labels)
    if as_text and times[back[0] + 1] + 24 - times[back[0]] >= times[0] - times[-1]:
        return 0.0
    return float(times[0] + times[-1]) / 2


def _zone(label: Hashable) -> float | None:
    """The offset from UTC of a time of day, in hours."""
    offset = label.utcoffset() if isinstance(label, dt.time) else None
    return None if offset is None else offset / dt.timedelta(hours=1)


def unreadable(label: Hashable, what: str) -> ValueError:
    """The error for a label that names no location."""
    return ValueError(
        f"Cannot read {label!r} in {what} as a location. Use numbers with a decimal point, times "
        "of day such as '06:30', or dates such as '2024-03-01' (convert other spellings with "
        "pd.to_datetime). An id column belongs in the index, and a total should be dropped."
    )


def _read_points(labels: Array, what: str, rulers: Rulers, ordered: bool) -> tuple[Array, Rulers]:
    """A k × d table of labels as new numbers, and its rulers: those given, or else new ones."""
    if rulers and len(rulers) != labels.shape[1]:
        raise ValueError(
            f"The model's locations have {len(rulers)} coordinate(s), but those in {what} "
            f"have {labels.shape[1]}."
        )
    ordered = ordered and labels.shape[1] == 1
    rulers = rulers or tuple(Ruler.of(axis, what, ordered) for axis in labels.T)
    axes = [ruler.read(axis, what, ordered) for ruler, axis in zip(rulers, labels.T, strict=True)]
    return np.column_stack(axes), rulers


def read_labels(labels: Labels | None, name: str, rulers: Rulers = ()) -> tuple[Array, Rulers]:
    """The m × d locations that a table's column labels name."""
    if labels is None:
        raise ValueError(
            f"grid='columns' reads the column labels of {name}, but {name} has none. "
            "Pass a DataFrame, or give the locations themselves as grid."
        )
    table = _coordinates(objects(labels))
    if table.shape[1] > 1 and all(parse(label)[0] == "name" for label in table[:, 0]):
        raise ValueError(
            f"Cannot read {table[0, 0]!r} in the column labels of {name} as a location: its two "
            "levels of columns hold several curves a row. Use MultiCurveRegressor, or fit a model "
            f"to each, such as {name}[{table[0, 0]!r}]."
        )
    what = f"the column labels of {name}"
    points, rulers = _read_points(table, what, rulers, ordered=True)
    if np.isnan(points).any():
        raise unreadable(labels[np.isnan(points).any(axis=1).argmax()], what)
    return points, rulers


def locations_in(labels: Labels | None) -> Array | None:
    """The places on a line that labels name, or None if they are names."""
    try:
        points = read_labels(labels, "the table")[0]
    except ValueError:
        return None
    return points[:, 0] if points.shape[1] == 1 else None


def even_grid(m: int) -> Array:
    """An m × 1 array of locations spread over [0, 1]."""
    return (np.arange(m) / max(m - 1, 1))[:, None]


def read_grid(grid: Any, m: int | None = None, rulers: Rulers = ()) -> tuple[Array, Rulers]:
    """A ``grid`` argument as an m × d array; ``None`` spreads ``m`` locations over [0, 1]."""
    if grid is None and m is not None:
        return even_grid(m), (Ruler(),)
    if isinstance(grid, str) and parse(grid)[0] == "name":
        raise ValueError(
            f"grid must be an array of numbers, or 'columns' in the constructor; got {grid!r}."
        )
    table = np.atleast_1d(as_cells(grid, "grid"))
    if table.ndim > 2 or not table.size:
        raise ValueError(f"grid has shape {table.shape}. Pass m locations, or an m × d array.")
    table = _coordinates(table) if table.ndim == 1 else table
    points, rulers = _read_points(table, "grid", rulers, ordered=True)
    if m is not None and len(points) != m:
        raise ValueError(
            f"Y has {m} columns but grid has {len(points)} locations. "
            "Pass one location for each column of Y."
        )
    if not np.isfinite(points).all():
        raise ValueError("grid holds NaN or infinity. Pass finite locations.")
    return points, rulers


def read_locations(
    locations: ArrayLike, n: int, Y: Array | None = None, rulers: Rulers = ()
) -> tuple[Array, Rulers]:
    """Each curve's own locations as an n × m × d array, padded with NaN."""
    table = as_cells(read_table(locations, "locations"))
    if table.ndim == 1 and (Y is None or Y.shape[1] == 1):
        table = table[:, None]
    wanted = (n,) if Y is None else Y.shape
    if table.ndim not in (2, 3) or table.shape[: len(wanted)] != wanted or not table.size:
        expected = f"X has {n} rows" if Y is None else f"Y has shape {Y.shape}"
        raise ValueError(
            f"locations has shape {table.shape} but {expected}. Pass a row of locations for "
            "each curve, padded with NaN, or use grid for locations that all curves share."
        )
    listed = table.reshape(n * table.shape[1], -1)
    points, rulers = _read_points(listed, "locations", rulers, ordered=False)
    values = points.reshape(*table.shape[:2], -1)
    refuse_infinity(values, locations, "locations")
    for row, column in () if Y is None else np.argwhere(np.isnan(values).any(2) & ~np.isnan(Y)):
        raise ValueError(
            f"Y has a value in row {row}, column {column}, but its location is NaN. "
            "Give the location, or set the value to NaN."
        )
    return values, rulers


def warn_if_uneven(labels: Labels | None, name: str) -> None:
    """Warn if column labels name locations that an even grid would misplace."""
    if labels is None or len(labels) < 3 or are_positions(labels):
        return
    table = _coordinates(objects(labels))
    points = locations_in(labels)
    if table.shape[1] > 1:
        warn(
            f"{name} has several levels of column labels, but with no grid its columns are taken "
            'as one evenly spaced curve. For a surface, pass grid="columns". For several curves, '
            f"use MultiCurveRegressor, or fit a model to each, such as {name}[{table[0, 0]!r}]."
        )
    elif points is not None and _is_uneven(points):
        warn(
            f"The column labels of {name} are unevenly spaced, but with no grid the columns "
            'are taken as evenly spaced. Pass grid="columns" to use the labels.'
        )
    elif points is None and _sorted_as_text(list(table[:, 0])):
        warn(
            f"The columns of {name} are sorted as text, so that 10 comes before 2, but they are "
            "taken to be in order of location. Sort them by their numbers, or pass a grid."
        )


def _is_uneven(points: Array) -> bool:
    """Whether points on a line are not evenly spaced."""
    even = np.linspace(points[0], points[-1], len(points))
    # Labels are often rounded, by a fraction of the step.
    return bool(np.abs(points - even).max() > 0.1 * abs(even[1] - even[0]))


def _sorted_as_text(labels: list[str]) -> bool:
    """Whether numbered names are in alphabetical order, so that "t10" comes before "t2"."""
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", str(label)) for label in labels]
    numbers = [int(part[2]) for part in parts if part]
    if len(numbers) < len(labels) or len({part.group(1, 3) for part in parts if part}) > 1:
        return False
    return labels == sorted(labels) and numbers != sorted(numbers)


def _coordinates(labels: Array) -> Array:
    """Labels as a table with a column for each level.

    A level that holds one name throughout, such as ``pivot`` adds, is left out.
    """
    if labels.dtype != object or not len(labels) or {type(c) for c in labels} != {tuple}:
        return labels[:, None]
    levels = [objects(level) for level in zip(*labels, strict=False)]
    kept = [level for level in levels if len(set(level)) > 1 or parse(level[0])[0] != "name"]
    return np.column_stack(kept or levels)
