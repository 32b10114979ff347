"""What users say about each row: its label or date, its group, and whether it is trusted."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.frames import entries, objects, row_labels, row_name
from convfor.data.labels import places_among, tidy
from convfor.data.notice import warn
from convfor.data.times import instant, parse
from convfor.numerics import Array

_WRITTEN_DATE = re.compile(
    r"\s*(\d{1,2}([./-])\d{1,2}\2\d{2}(\d{2})?|\d{4}([./])\d{1,2}\4\d{1,2}"
    r"|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})(\s|$)"
)


def read_row_labels(X: ArrayLike, Y: ArrayLike) -> Array | None:
    """The labels of the rows: those of X, unless only Y's are more than row numbers."""
    indexes = [objects(index) for index in map(row_labels, (X, Y)) if index is not None]
    return max(indexes, key=lambda labels: _date(labels[0]) is not None, default=None)


def read_groups(groups: ArrayLike | None, n: int, blanks: bool = False) -> Array | None:
    """Each row's group as an object. With ``blanks`` a row may have none, and gets None."""
    if groups is None:
        return None
    rows = [tuple(map(tidy, row)) for row in entries(groups)]
    if len(rows) != n or not all(isinstance(each, Hashable) for row in rows for each in row):
        raise ValueError(
            f"groups has {len(rows)} entries but X has {n} rows. Pass one group for each curve."
        )
    if not blanks and (empty := [k for k, row in enumerate(rows) if None in row]):
        raise ValueError(
            f"groups is empty in {row_name(groups, empty[0])}, and in {len(empty)} row(s) in all. "
            "Name each curve's group; one that belongs to none needs a name of its own."
        )
    return objects(None if None in row else row if len(row) > 1 else row[0] for row in rows)


def group_codes(groups: Array) -> Array:
    """A number for each group, in the order in which the groups first appear."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(group, len(codes)) for group in groups], dtype=int)


def read_trusted(trusted: ArrayLike | None, n: int) -> Array:
    """Check the argument ``trusted``."""
    if trusted is None:
        return np.zeros(n, dtype=bool)
    given = entries(trusted)
    odd = [value for value in given.ravel() if tidy(value) not in (0, 1)]
    if odd or given.shape != (n, 1):
        found = f"holds {odd[0]!r}" if odd else f"has {given.size} entries"
        raise ValueError(
            f"trusted must hold True or False for each of the {n} curves, but it {found}. To "
            "trust rows by number, pass numpy.isin(range(len(X)), numbers)."
        )
    return given[:, 0].astype(bool)


def row_dates(labels: Array) -> Array:
    """The date that each label names, in UTC if it has a zone; NaT where it names none.

    Text such as 01/02/2024 is read with the day first if the rows then go back less often.
    """
    found = [_date(label) for label in labels]
    dates = np.array([None if type(each) is str else each for each in found], "datetime64[us]")
    if not (written := [k for k, each in enumerate(found) if type(each) is str]):
        return dates
    import pandas as pd

    readings, texts = [dates, dates.copy()], [found[k] for k in written]
    for reading, first in zip(readings, (False, True), strict=True):
        read = pd.to_datetime(texts, errors="coerce", dayfirst=first, utc=True, format="mixed")
        reading[written] = read.tz_localize(None)
    return min(readings, key=lambda each: ((each[1:] < each[:-1]).sum(), np.ptp(each.view(int))))


def check_time_order(labels: Array | None) -> None:
    """Warn if the rows are labelled with dates, and those go back."""
    if labels is None:
        return
    dates = row_dates(labels)
    labels, dates = labels[~np.isnat(dates)], dates[~np.isnat(dates)]
    if (back := dates[1:] < dates[:-1]).any():
        warn(
            f"time_ordered=True needs the oldest row first, but {labels[1:][back][0]} comes after "
            f"{labels[:-1][back][0]}. Sort the rows by date, and give update only new ones."
        )


def given_again(labels: Array, X: Array, new_labels: Array, new_X: Array) -> Array:
    """For each old row, the new one that has the same date and the same inputs, or −1."""
    again = np.full(len(X), -1)
    if all(_date(label) is None for label in new_labels):  # row numbers identify nothing
        return again
    dates, new_dates = np.split(row_dates(np.concatenate([labels, new_labels])), [len(labels)])
    for row in np.flatnonzero(np.isin(dates, new_dates)):
        same = dates[row] == new_dates
        if isinstance(labels[row], tuple):  # two sites may share a day and its weather
            same[same] = [places_among((c,), (labels[row],)) is not None for c in new_labels[same]]
        same[same] = np.isclose(X[row], new_X[same], rtol=2e-7, atol=0).all(axis=1)
        same[again[again >= 0]] = False
        again[row] = same.argmax() if same.any() else -1
    return again


def _date(label: Hashable) -> np.datetime64 | str | None:
    """The date in a label, which may have several levels. One that is not ISO stays text."""
    for kind, value in map(parse, label if isinstance(label, tuple) else (label,)):
        if kind == "date":
            return instant(value)
        if isinstance(value, str) and _WRITTEN_DATE.match(value):
            return str(value)
    return None
