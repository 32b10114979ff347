"""What users say about each row: its label or date, its group, and whether it is trusted."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convfor.data.labels import Labels, find_labels, meanings, parse, row_labels, row_name, tidy
from convfor.data.notice import warn
from convfor.data.tables import Table, as_table, objects, unmasked
from convfor.numerics import Array

_WRITTEN_DATE = re.compile(
    r"\s*(\d{1,2}([./-])\d{1,2}\2\d{2}(\d{2})?|\d{4}([./])\d{1,2}\4\d{1,2}"
    r"|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})(\s|$)"
)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that a fit has seen, such as subjects or sites."""

    names: Labels
    numbers: Array  # of each row's group among the names; −1 for a row that belongs to none

    @classmethod
    def of(cls, labels: Array | None, n: int) -> Groups:
        """The groups of ``n`` rows with these labels."""
        return cls((), np.zeros(0, int)).later(labels, n)

    def numbers_of(self, labels: Array) -> Array:
        """The number of each label, or −1. A name that came back from a file as text is found."""
        return find_labels(labels, self.names)

    def later(self, labels: Array | None, n: int) -> Groups:
        """The groups of ``n`` later rows. New names are added."""
        if labels is None:
            return Groups(self.names, np.full(n, -1))
        names = self.names + tuple(dict.fromkeys(labels[self.numbers_of(labels) < 0]))
        return Groups(names, find_labels(labels, names))


def read_groups(groups: ArrayLike | None, n: int, blanks: bool = False) -> Array | None:
    """Each row's group as an object. With ``blanks`` a row may have none, and gets None."""
    if groups is None:
        return None
    rows = [tuple(map(tidy, row)) for row in _entries(groups, "groups")]
    if len(rows) != n or not all(isinstance(each, Hashable) for row in rows for each in row):
        raise ValueError(
            f"groups has {len(rows)} entries but X has {n} rows. Pass one group for each curve."
        )
    empty = [k for k, row in enumerate(rows) if None in row]
    if empty and not blanks:
        raise ValueError(
            f"groups is empty in {row_name(groups, empty[0])}, and in {len(empty)} row(s) in all. "
            "Name each curve's group; one that belongs to none needs a name of its own."
        )
    return objects(None if None in row else row if len(row) > 1 else row[0] for row in rows)


def group_codes(groups: Iterable[Hashable]) -> Array:
    """A number for each group, in the order in which the groups first appear."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(group, len(codes)) for group in groups], dtype=int)


def read_trusted(trusted: ArrayLike | None, n: int) -> Array:
    """The argument ``trusted`` as one truth value for each of ``n`` rows."""
    if trusted is None:
        return np.zeros(n, dtype=bool)
    given = _entries(trusted, "trusted")
    odd = [value for value in given.ravel() if tidy(value) not in (0, 1)]
    if odd or given.shape != (n, 1):
        found = f"holds {odd[0]!r}" if odd else f"has {given.size} entries"
        raise ValueError(
            f"trusted must hold True or False for each of the {n} curves, but it {found}. To "
            "trust rows by number, pass numpy.isin(range(len(X)), numbers)."
        )
    return given[:, 0].astype(bool)


def _entries(data: ArrayLike, name: str) -> Array:
    """A column or a table as a matrix of objects, in which long ids keep all their digits."""
    given = unmasked(data) if isinstance(data, list) else as_table(data, name).astype(object)
    table = np.array(given, dtype=object, ndmin=1)
    return table.reshape(len(table), table.size // max(len(table), 1))


def read_row_labels(X: Table, Y: Table) -> Array | None:
    """The labels of the rows: those of X, unless only Y's are dates."""
    indexes = [objects(index) for index in map(row_labels, (X, Y)) if index is not None]
    return max(indexes, key=lambda labels: _date(labels[0]) is not None, default=None)


def row_dates(labels: Array) -> Array:
    """The date that each label names, in UTC if it has a zone; NaT where it names none.

    Text such as 01/02/2024 is read with the day first if the rows then go back less often, or as
    often but over a shorter span.
    """
    found = [_date(label) for label in labels]
    # NumPy holds the dates, because pandas 2 would lose those after the year 2262.
    dates = np.array([None if type(each) is str else each for each in found], "datetime64[us]")
    written = [k for k, each in enumerate(found) if type(each) is str]
    if not written:
        return dates
    texts = [found[k] for k in written]
    readings = [dates, dates.copy()]
    for reading, day_first in zip(readings, (False, True), strict=True):
        read = pd.to_datetime(texts, errors="coerce", dayfirst=day_first, utc=True, format="mixed")
        reading[written] = read.tz_localize(None)
    return min(readings, key=lambda each: ((each[1:] < each[:-1]).sum(), np.ptp(each.view(int))))


def dates_of(labels: Array | None) -> Array | None:
    """The date of each row, or None unless every label names one."""
    dates = None if labels is None or _date(labels[0]) is None else row_dates(labels)
    return None if dates is None or np.isnat(dates).any() else dates


def check_time_order(labels: Array | None) -> None:
    """Warn if the rows are labelled with dates, and those go back."""
    if labels is None:
        return
    dates = row_dates(labels)
    dated = np.flatnonzero(~np.isnat(dates))
    for k in np.flatnonzero(dates[dated[1:]] < dates[dated[:-1]])[:1]:
        warn(
            f"time_ordered=True needs the oldest row first, but {labels[dated[k + 1]]} comes after "
            f"{labels[dated[k]]}. Sort the rows by date, and give update only new ones."
        )


def given_again(
    labels: Array,
    X: Array,
    new_labels: Array,
    new_X: Array,
    groups: Array | None = None,
    new_groups: Array | None = None,
) -> Array:
    """For each old row, the new row that gives it again, or −1.

    A row's key is its date, the other levels of its label, and its group's number if both sets of
    rows have groups. Where no key repeats, among the old rows or among the new, the key names the
    row. Otherwise the inputs must agree too. A row without a date is never given again.
    """
    again = np.full(len(X), -1)
    if all(_date(label) is None for label in new_labels):  # spares reading all the old labels
        return again
    both = np.concatenate([labels, new_labels])
    dates = row_dates(both)
    numbers = (
        np.zeros(len(both)) if groups is None or new_groups is None else [*groups, *new_groups]
    )
    keys = group_codes(zip(dates.view(int), map(_undated, both), numbers, strict=True))
    # Each row without a date gets a key of its own.
    keys = np.where(np.isnat(dates), -1 - np.arange(len(keys)), keys)
    old, new = np.split(keys, [len(labels)])
    unique = len(set(old)) == len(old) and len(set(new)) == len(new)
    for row in np.flatnonzero(np.isin(old, new)):
        same = new == old[row]
        if not unique:  # the tolerance is that of a file in single precision
            close = np.isclose(X[row], new_X[same], rtol=2e-7, atol=0, equal_nan=True)
            same[same] = close.all(axis=1)
        same[again[again >= 0]] = False  # a new row replaces only one old row
        again[row] = same.argmax() if same.any() else -1
    return again


def _undated(label: Hashable) -> Hashable:
    """What the levels of a label say beside the date, such as the site."""
    levels = label if isinstance(label, tuple) else ()
    return tuple(meanings(level for level in levels if _date(level) is None))


def _date(label: Hashable) -> np.datetime64 | str | None:
    """The date in a label, which may have several levels. One that is not ISO stays text."""
    for kind, value in map(parse, label if isinstance(label, tuple) else (label,)):
        if kind == "date":
            return value.to_datetime64()
        if isinstance(value, str) and _WRITTEN_DATE.match(value):
            return str(value)
    return None
