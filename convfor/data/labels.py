"""What the labels of rows and columns mean, and how two tables are paired by them.

A label keeps its meaning on its way through a file: 8 is "8", and a time is the text that a CSV
file holds for it.
"""

from __future__ import annotations

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from convfor.data.notice import warn
from convfor.numerics import Array

Labels = tuple[Hashable, ...]

_DIGITS = r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"  # hours, minutes and maybe seconds
_CLOCK = re.compile(rf"{_DIGITS}\s*(?:([ap])\.?m\.?)?", re.I)
_DURATION = re.compile(rf"(-?\d+) days?(?:,? \+?{_DIGITS})?")  # as pandas and Python print one
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")  # the one spelling that is not ambiguous
_SECOND = np.timedelta64(1, "s")


def is_missing(label: Hashable) -> bool:
    """Whether this is None, NaN, NaT or pandas' NA."""
    return pd.isna(label) is True  # of a list, isna gives an array


def parse(label: Any) -> tuple[str, Any]:
    """A label's kind and value.

    A "number" is a float, a "duration" or a "clock" time is in hours, and a "date" is a Timestamp.
    A label that is "missing" has no value, and any other is a "name".
    """
    match label:
        case _ if is_missing(label):
            return "missing", None
        case dt.date() | np.datetime64():
            return "date", pd.Timestamp(label)
        case pd.Period():
            return "date", label.start_time
        case dt.timedelta() | np.timedelta64():
            exact = getattr(label, "asm8", label)  # pandas keeps nanoseconds there
            return "duration", float(hours(np.timedelta64(exact)))
        case dt.time():
            return "clock", _hours(label.hour, label.minute, label.second + label.microsecond / 1e6)
    try:
        kind, value = _parse_text(label.strip()) if isinstance(label, str) else ("number", label)
        if kind == "date":
            return kind, value
        return (kind, float(value)) if math.isfinite(float(value)) else ("name", label)
    except (TypeError, ValueError):
        return "name", label


def _parse_text(text: str) -> tuple[str, Any]:
    """The kind and value of a time. Any other text is returned as a number, to be converted."""
    clock = _CLOCK.fullmatch(text)
    if clock:
        hour, minute, second, half = clock.groups()
        hour = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return "clock", _hours(hour, int(minute), float(second or 0))
    duration = _DURATION.fullmatch(text)
    if duration:
        days, hour, minute, second = duration.groups("0")
        return "duration", _hours(24 * int(days) + int(hour), int(minute), float(second))
    if _DATE.fullmatch(text):
        return parse(dt.datetime.fromisoformat(text))
    return "number", math.nan if "_" in text else text  # float() would read "1_2" as 12


def _hours(hour: int, minute: int, second: float) -> float:
    return (3600 * hour + 60 * minute + second) / 3600


def hours(durations: Any) -> Array:
    """NumPy durations in hours, the same to the last bit in every resolution; NaN at NaT."""
    whole = durations.astype("timedelta64[s]")
    return (whole / _SECOND + (durations - whole) / _SECOND) / 3600


def tidy(value: Hashable) -> Hashable:
    """A label without outer spaces and in Unicode's normal form; None if it is blank."""
    if isinstance(value, str):
        return unicodedata.normalize("NFKC", value).strip() or None
    return None if is_missing(value) else value


def meanings(labels: Iterable[Hashable]) -> list[Hashable]:
    """A key for each label, which is equal for all spellings of the same number or time."""
    return [tuple(meanings(c)) if isinstance(c, tuple) else _meaning(tidy(c)) for c in labels]


def _meaning(label: Any) -> Hashable:
    whole = isinstance(label, (int, np.integer)) and not isinstance(label, np.timedelta64)
    if whole or (isinstance(label, str) and label.isdecimal()):
        return int(label)  # a long id has more digits than a float
    kind, value = parse(label)
    if kind == "date":  # the instant, and whether it has a time zone
        return kind, int(value.asm8.astype("datetime64[us]").astype(int)), value.tzinfo is None
    return ("hours", value) if kind in ("clock", "duration") else value


def _exact_keys(labels: Iterable[Hashable]) -> list[Hashable]:
    """Labels that can be compared: NaN, NaT and NA all become None."""
    return [
        tuple(_exact_keys(c)) if isinstance(c, tuple) else None if is_missing(c) else c
        for c in labels
    ]


def are_positions(labels: Iterable[Hashable]) -> bool:
    """Whether the labels are 0, 1, 2, ..., which pandas gives to a table that has none."""
    return all(type(label) is int and label == k for k, label in enumerate(labels))


def row_labels(table: object) -> pd.Index | None:
    """The index of a pandas table. No other container labels its rows."""
    return table.index if isinstance(table, (pd.DataFrame, pd.Series)) else None


def row_name(table: object, row: int | np.integer) -> str:
    """A row's position, and its label if that says more."""
    index = row_labels(table)
    label = str(row if index is None else index[row])
    return f"row {row}" if label == str(row) else f"row {row} (label {label})"


def check_alignment(**tables: object) -> None:
    """Refuse tables whose row labels hold the same ids in different places."""
    indexes = {name: row_labels(table) for name, table in tables.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        if len(index) != len(reference) or (
            type(index) is type(reference) and index.equals(reference)
        ):
            continue
        ours, theirs = map(meanings, (reference, index))
        differing = [row for row, label in enumerate(theirs) if label != ours[row]]
        if set(ours).isdisjoint(theirs[row] for row in differing):
            continue
        row = differing[0]
        place = f"row {row} is {reference[row]!s} in {first} but {index[row]!s} in {name}"
        if set(ours) == set(theirs):
            raise ValueError(
                f"{first} and {name} have the same row labels in a different order: {place}. Align "
                f"them with {name}.loc[{first}.index], or pass arrays to pair the rows by position."
            )
        # A lagged table looks the same and may be meant, so this is no error. An index that was
        # reset to 0, 1, 2, ... says nothing about the rows.
        if not (are_positions(ours) or are_positions(theirs)):
            warn(
                f"{first} and {name} share row labels that stand in different places: {place}. "
                f"Rows are paired by position. To pair them by label, use {first}.align({name}, "
                "join='inner', axis=0); if the shift is meant, pass arrays."
            )


def find_labels(labels: Iterable[Hashable], known: Labels) -> Array:
    """The place of each label among distinct known ones, or −1.

    A label is also found in another spelling, unless two known labels mean the same, as 1 and "1".
    """
    exact = {label: k for k, label in enumerate(known)}
    meant = {key: k for k, key in enumerate(meanings(known))}
    meant = meant if len(meant) == len(exact) else {}
    places = [exact[c] if c in exact else meant.get(meanings([c])[0], -1) for c in labels]
    return np.array(places, dtype=int)


def places_among(labels: Labels, known: Labels) -> Array | None:
    """The place of each label among the known ones, or None if any has no single place."""
    for keys in (_exact_keys, meanings):
        ours, theirs = map(keys, (known, labels))
        if ours == theirs:
            return np.arange(len(known))
        place = {label: k for k, label in enumerate(ours)}
        if len(place) == len(ours) and all(label in place for label in theirs):
            return np.array([place[label] for label in theirs], dtype=int)
    return None


def match_columns(
    labels: Labels | None, known: Labels | None, name: str, other: str = "the training table"
) -> Array | None:
    """The place of each column among the known ones; None if they are paired as they stand."""
    if labels is None or known is None:
        return None
    places = places_among(labels, known)
    if places is not None and len(set(places.tolist())) == len(places):
        return None if np.array_equal(places, np.arange(len(known))) else places
    ours = set(meanings(known))
    unseen = [label for label, key in zip(labels, meanings(labels), strict=True) if key not in ours]
    if are_positions(labels) or (are_positions(known) and len(unseen) == len(labels)):
        return None
    cause = f"has columns that differ from those of {other}, and some of their labels repeat"
    if unseen:
        cause = f"has a column {unseen[0]!r} that {other} lacks"
    raise ValueError(
        f"{name} {cause}. Use the same column labels, or pass an array to pair the columns in "
        "the order in which they stand."
    )


def shared_order(
    labels: Labels | None, known: Labels | None, name: str, other: str
) -> Array | slice:
    """The index that puts columns in the order of the known ones, if they share any label."""
    comparable = labels and known and len(labels) == len(known)
    if not comparable or set(meanings(labels or ())).isdisjoint(meanings(known or ())):
        return slice(None)
    places = match_columns(labels, known, name, other)
    return slice(None) if places is None else np.argsort(places)
