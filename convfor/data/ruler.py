"""How the labels of one coordinate become numbers. Times count in hours."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convfor.data.times import hours, instant, parse, unreadable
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
        if labels.dtype.kind in "fiub":
            return cls()
        if labels.dtype.kind == "m":
            return cls("duration")
        if labels.dtype.kind == "M":
            labels = np.sort(labels)[:1]
        kind, values = _parse_all(labels, what)
        if kind == "date":
            first = min((value for value in values if value is not None), key=instant)
            midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
            return cls(kind, origin=midnight.isoformat(timespec="seconds"))
        if kind != "clock":
            return cls(kind)
        zone = next((zone for zone in map(_zone, labels) if zone is not None), None)
        return cls(kind, day_start=_day_start(labels, values) if ordered else 0.0, zone=zone)

    def read(self, labels: Array, what: str, ordered: bool = False) -> Array:
        """The location that each label of a vector names; NaN where it is missing."""
        if labels.dtype.kind in "fiub":
            return np.asarray(labels, dtype=float)
        if labels.dtype.kind == "m":
            self._accept("duration", what)
            return hours(labels)
        if labels.dtype.kind == "M":
            self._accept("date", what)
            return self._since_origin(labels, False, what)
        kind, values = _parse_all(labels, what)
        self._accept(kind, what)
        if kind == "date":
            zoned = next(value for value in values if value is not None).tzinfo is not None
            instants = [np.datetime64("NaT", "s") if v is None else instant(v) for v in values]
            return self._since_origin(np.array(instants), zoned, what)
        points = np.array(values, dtype=float)
        return self._on_clock(points, labels, ordered) if kind == "clock" else points

    def _accept(self, kind: str, what: str) -> None:
        if kind not in ("number", self.kind) and (kind == "date" or self.kind == "number"):
            raise ValueError(
                f"There are {_NOUNS[kind]} in {what}, but the model's locations are "
                f"{_NOUNS[self.kind]}. Pass {_NOUNS[self.kind]} in the unit of fit (from_long "
                f"gives hours), or fit with {_NOUNS[kind]} as grid, as locations, or as Y's column "
                "labels with grid='columns'."
            )

    def _since_origin(self, instants: Array, zoned: bool, what: str) -> Array:
        origin = dt.datetime.fromisoformat(str(self.origin))
        if zoned != (origin.tzinfo is not None):
            raise ValueError(
                f"The dates in {what} have {'a' if zoned else 'no'} time zone, but their origin "
                f"{self.origin} has {'none' if zoned else 'one'}. Use tz_localize to match them."
            )
        return hours(instants - instant(origin))

    def _on_clock(self, points: Array, labels: Array, ordered: bool) -> Array:
        if self.zone is not None:
            shifts = [0 if zone is None else self.zone - zone for zone in map(_zone, labels)]
            points = np.where(shifts, (points + shifts) % 24, points)
        points = points + 24 * (points < self.day_start)
        if (
            ordered
            and len(points) > 2
            and points[-1] == points[0]
            and all(np.diff(points[:-1]) > 0)
        ):
            points[-1] += 24  # a whole day, with both of its ends
        return points


def read_points(
    labels: Array, what: str, rulers: tuple[Ruler, ...] = (), ordered: bool = False
) -> tuple[Array, tuple[Ruler, ...]]:
    """A k × d table of labels as numbers, and its rulers: those given, or else new ones."""
    if rulers and len(rulers) != labels.shape[1]:
        raise ValueError(
            f"The model's locations have {len(rulers)} coordinate(s), but those in {what} "
            f"have {labels.shape[1]}."
        )
    ordered = ordered and labels.shape[1] == 1
    rulers = rulers or tuple(Ruler.of(axis, what, ordered) for axis in labels.T)
    if labels.dtype.kind in "fiub":
        return np.asarray(labels, dtype=float), rulers
    axes = [ruler.read(axis, what, ordered) for ruler, axis in zip(rulers, labels.T, strict=True)]
    return np.column_stack(axes), rulers


def _parse_all(labels: Array, what: str) -> tuple[str, list[Any]]:
    """The kind that the labels share, and the value of each."""
    parsed = [parse(label) for label in (labels.tolist() if labels.dtype.kind == "U" else labels)]
    examples = dict(reversed(parsed))  # the first of each kind
    if "name" in examples:
        raise unreadable(examples["name"], what)
    kinds, values = examples.keys() - {"missing"}, [value for _, value in parsed]
    if "date" in kinds:
        if len(kinds) > 1:
            raise ValueError(f"Dates are mixed with other labels in {what}. Use one kind for all.")
        if len({value.tzinfo is None for value in values if value is not None}) > 1:
            raise ValueError(f"Only some dates in {what} have a time zone. Give one to all.")
    return "duration" if len(kinds) > 1 else next(iter(kinds), "number"), values


def _day_start(labels: Array, values: list[Any]) -> float:
    """The hour at which the day turns, if the labels in their order pass midnight once."""
    times = np.array(values, dtype=float)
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
    offset = label.utcoffset() if isinstance(label, dt.time) else None
    return None if offset is None else offset / dt.timedelta(hours=1)
