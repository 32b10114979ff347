"""Columns of X that hold categories, and their one-hot encoding."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import refuse_curves_in_cells, text_error
from convfor.data.frames import Labels, cells, column, declared_levels
from convfor.data.labels import places_among, tidy
from convfor.data.notice import warn
from convfor.data.times import is_missing, parse
from convfor.numerics import Array

MOST_LEVELS = 1000
_FEW_LEVELS = 20  # so few may each be rare by chance, in a small table
# A number as people write it: with separators, a currency, a bound or a unit.
_NUMBER = re.compile(
    r"[<>(]?\s*[-+−]?[$€£]?\s*[-+−]?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?\s*([%$€£)-]|[\s°]\D+)?", re.I
)
_DECLARE = " If it does hold categories, convert it with .astype('category')."


@dataclass(frozen=True)
class Category:
    """The levels that ``fit`` saw in one column of X, and the share of the rows that each had."""

    position: int  # in the user's table
    levels: Labels
    shares: tuple[float, ...]
    gappy: bool = False  # training had gaps here, so the bands know what one costs

    @classmethod
    def of(cls, X: ArrayLike, position: int, label: Hashable, declared: bool) -> Category:
        """Learn a column's levels, unless it holds ids or numbers that were read as text."""
        series = column(X, position)
        counts = Counter(value for value in _entries(series, label) if value is not None)
        if not counts:
            raise ValueError(f"Column {label!r} of X is empty. Drop it.")
        if not declared:
            _refuse_numbers(counts, cells(series), label)
        _refuse_ids(counts, label, declared)
        if not declared:
            _refuse_misspellings(counts, label)
        order = declared_levels(series) if declared else []
        levels = [level for level in dict.fromkeys(map(tidy, order)) if level in counts]
        levels = levels or sorted(counts, key=str)
        shares = tuple(counts[level] / counts.total() for level in levels)
        return cls(position, tuple(levels), shares, counts.total() < np.shape(X)[0])

    def extended(self, series: ArrayLike, label: Hashable, declared: bool) -> Category:
        """With the levels that are new in a later column. They have no share in the average."""
        found = dict.fromkeys(value for value in _entries(series, label) if value is not None)
        levels = (*self.levels, *(c for c in found if places_among((c,), self.levels) is None))
        if not declared and len(levels) > len(self.levels):
            _refuse_misspellings(Counter(levels), label)
        _refuse_ids(Counter(levels * 2), label, declared)
        shares = self.shares + (0.0,) * (len(levels) - len(self.levels))
        return replace(self, levels=levels, shares=shares)

    def encode(self, series: ArrayLike, label: Hashable, quiet: bool = False) -> Array:
        """One column for each level, all NaN where the level is unseen or missing."""
        entries = _entries(series, label)
        code = {level: k for k, level in enumerate(self.levels)}
        for value in set(entries) - code.keys():  # 1 may have come back from a file as "1"
            places = places_among((value,), self.levels)
            code[value] = -1 if places is None else places[0]
        codes = np.array([code[value] for value in entries], dtype=int)
        encoded = (codes[:, None] == np.arange(len(self.levels))).astype(float)
        encoded[codes < 0] = np.nan
        unknown = (entries[row] for row in np.flatnonzero(codes < 0))
        odd = [value for value in unknown if value is not None or not self.gappy]
        if odd and not quiet:
            cause = "a missing value" if odd[0] is None else f"{odd[0]!r}, unseen in training"
            warn(
                f"Column {label!r} of X has {cause}. The {len(odd)} row(s) with no known "
                "category are treated as the average category. Their bands are widened, but may "
                "not hold."
            )
        return encoded


def category_columns(X: ArrayLike, types: list[str], as_numbers: bool) -> list[int]:
    """The columns that hold categories. With ``as_numbers``, numeric levels stay numbers."""

    def holds_levels(position: int, kind: str) -> bool:
        values = (value for value in cells(column(X, position)) if not is_missing(value))
        if kind == "other":
            return any(isinstance(value, str) for value in values)
        return not (as_numbers and all(isinstance(v, (int, float, np.number)) for v in values))

    return [k for k, t in enumerate(types) if t in ("other", "category") and holds_levels(k, t)]


def _entries(series: ArrayLike, label: Hashable) -> list[Hashable]:
    """A column's values, with None where missing."""
    values = cells(series).tolist()
    refuse_curves_in_cells(values, label, "X")
    return [tidy(value) for value in values]


def _refuse_numbers(counts: Counter[Hashable], values: Array, label: Hashable) -> None:
    numbers = [c for c in counts if parse(c)[0] != "name" or _NUMBER.fullmatch(str(c))]
    if 2 * len(numbers) >= len(counts) or 2 * sum(counts[c] for c in numbers) >= counts.total():
        texts = [value for value in values if isinstance(value, str)]
        raise text_error(texts or list(counts), label, "X", _DECLARE)


def _refuse_misspellings(counts: Counter[Hashable], label: Hashable) -> None:
    spelled: dict[str, Hashable] = {}
    for level in counts:
        if (other := spelled.setdefault(str(level).casefold().rstrip("."), level)) != level:
            raise ValueError(
                f"Column {label!r} of X has both {other!r} and {level!r}. Spell them alike if they "
                "are one category, or convert the column with .astype('category') to keep both."
            )


def _refuse_ids(counts: Counter[Hashable], label: Hashable, declared: bool) -> None:
    rows, single = counts.total(), sum(count == 1 for count in counts.values())
    if 2 * single > rows if len(counts) > _FEW_LEVELS else single == rows and not declared:
        raise ValueError(
            f"Column {label!r} of X holds text such as {next(iter(counts))!r}, with {len(counts)} "
            f"different values in {rows} rows: an id, not a category. Move it to the index "
            f"(index_col= or set_index), or drop it.{_DECLARE * (len(counts) <= _FEW_LEVELS)}"
        )
    if len(counts) > MOST_LEVELS:
        raise ValueError(
            f"Column {label!r} of X has {len(counts)} categories, and the limit is {MOST_LEVELS}. "
            "Merge the rare ones, or move an id column to the index."
        )
