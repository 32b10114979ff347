"""Columns of X that hold categories, and their one-hot encoding."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from convfor.data.labels import Labels, find_labels, parse, tidy
from convfor.data.notice import warn
from convfor.data.tables import NUMERIC, refuse_curves_in_cells, text_error
from convfor.numerics import Array

MOST_LEVELS = 1000
_FEW_LEVELS = 20  # in a small table, up to so many levels may occur only once by chance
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
    gappy: bool = False  # training had gaps here, so the bands are calibrated for them

    @classmethod
    def of(cls, column: pd.Series, position: int) -> Category:
        """Learn a column's levels, unless it holds ids or numbers that were read as text."""
        counts = Counter(value for value in _entries(column) if value is not None)
        if not counts:
            raise ValueError(f"Column {column.name!r} of X is empty. Drop it.")
        if _is_declared(column):
            declared = dict.fromkeys(map(tidy, column.cat.categories))
            levels = [level for level in declared if level in counts]
        else:
            refuse_numbers(counts, column)
            levels = sorted(counts, key=str)
        _check_levels(counts, column)
        shares = tuple(counts[level] / counts.total() for level in levels)
        return cls(position, tuple(levels), shares, counts.total() < len(column))

    def extended(self, column: pd.Series) -> Category:
        """The category with the new levels of a later column. Their shares are zero."""
        found = dict.fromkeys(value for value in _entries(column) if value is not None)
        added = tuple(compress(found, find_labels(found, self.levels) < 0))
        if added:
            # Each level is counted twice, or they would look like ids.
            _check_levels(Counter(2 * (self.levels + added)), column)
        return replace(self, levels=self.levels + added, shares=self.shares + (0.0,) * len(added))

    def encode(self, column: pd.Series) -> Array:
        """One column for each level, all NaN where the level is unseen or missing."""
        entries = _entries(column)
        codes = find_labels(entries, self.levels)[:, None]
        odd = [v for v in compress(entries, codes < 0) if v is not None or not self.gappy]
        if odd:
            cause = "a missing value" if odd[0] is None else f"{odd[0]!r}, unseen in training"
            warn(
                f"Column {column.name!r} of X has {cause}. The {len(odd)} row(s) with no known "
                "category are treated as the average category. Their bands are widened, but may "
                "not hold."
            )
        return np.where(codes < 0, np.nan, codes == np.arange(len(self.levels)))


def category_columns(X: pd.DataFrame) -> list[int]:
    """The positions of the columns that have a categorical type, or hold any text."""
    others = {k: X.iloc[:, k] for k, dtype in enumerate(X.dtypes) if dtype.kind not in NUMERIC}
    return [
        k
        for k, column in others.items()
        if _is_declared(column) or any(isinstance(value, str) for value in column)
    ]


def _is_declared(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _entries(column: pd.Series) -> list[Hashable]:
    """A column's values, with None where missing."""
    values = column.tolist()
    refuse_curves_in_cells(values, column.name, "X")
    return [tidy(value) for value in values]


def refuse_numbers(counts: Counter[Hashable], column: pd.Series) -> None:
    """Refuse text of which half of the values, or of the rows, look like numbers or times."""
    numbers = [c for c in counts if parse(c)[0] != "name" or _NUMBER.fullmatch(str(c))]
    if 2 * len(numbers) >= len(counts) or 2 * sum(counts[c] for c in numbers) >= counts.total():
        texts = [value for value in column if isinstance(value, str)]
        raise text_error(texts, column.name, "X", _DECLARE)


def _check_levels(counts: Counter[Hashable], column: pd.Series) -> None:
    """Refuse levels that are too rare to be learned, too many, or two spellings of one."""
    rows = counts.total()
    single = sum(count == 1 for count in counts.values())
    few = len(counts) <= _FEW_LEVELS
    if (single == rows and not _is_declared(column)) if few else 2 * single > rows:
        raise ValueError(
            f"Column {column.name!r} of X holds text such as {next(iter(counts))!r}, with "
            f"{len(counts)} different values in {rows} rows: an id, not a category. Move it to the "
            f"index (index_col= or set_index), or drop it.{_DECLARE if few else ''}"
        )
    if len(counts) > MOST_LEVELS:
        raise ValueError(
            f"Column {column.name!r} of X has {len(counts)} categories, and the limit is "
            f"{MOST_LEVELS}. Merge the rare ones, or move an id column to the index."
        )
    # Undeclared levels must differ in more than case or a final full stop.
    spelled: dict[str, Hashable] = {}
    for level in () if _is_declared(column) else counts:
        other = spelled.setdefault(str(level).casefold().rstrip("."), level)
        if other != level:
            raise ValueError(
                f"Column {column.name!r} of X has both {other!r} and {level!r}. Spell them alike "
                "if they are one category, or convert the column with .astype('category') to keep "
                "both."
            )
