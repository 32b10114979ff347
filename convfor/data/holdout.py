"""Which rows are held out together: single rows with their copies, groups, or the future."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from convfor.numerics import Array

Split = tuple[Array, Array]  # the rows to train on, and those held out


@dataclass(frozen=True, eq=False)
class Holdout:
    """Rows with the same number in ``units`` never help to predict each other.

    With ``in_order`` the oldest row comes first, and a fair test is a forecast.
    """

    units: Array
    in_order: bool = False

    @classmethod
    def tying(cls, *labels: Array, in_order: bool = False) -> Holdout:
        """The smallest units in which rows that share a label, of any kind, stay together."""
        n = len(labels[0])
        # A graph links each row to its labels. Each kind of label has n nodes after those of rows.
        nodes = np.concatenate([k * n + cls(each).codes for k, each in enumerate(labels, 1)])
        rows = np.tile(np.arange(n), len(labels))
        links = coo_array((np.ones(len(rows)), (rows, nodes)), shape=(n + len(rows),) * 2)
        return cls(connected_components(links, directed=False)[1][:n], in_order)

    def __getitem__(self, rows: Array | slice) -> Holdout:
        return Holdout(self.units[rows], self.in_order)

    @cached_property
    def codes(self) -> Array:
        """Each row's unit, numbered from 0 in the order of first appearance."""
        return pd.factorize(self.units, use_na_sentinel=False)[0]

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.codes.max(initial=-1)) + 1

    @cached_property
    def by_size(self) -> list[Array]:
        """The rows of the units: a table for each size, with a line for each unit of that size."""
        sizes = np.bincount(self.codes)[self.codes]
        rows = np.argsort(self.codes, kind="stable")
        return [rows[sizes[rows] == size].reshape(-1, size) for size in np.unique(sizes)]

    def stretches(self, length: int) -> Holdout:
        """Every ``length`` consecutive units as one: neighbours in time share their errors."""
        return Holdout(self.codes // length, self.in_order)

    def folds(self, count: int, seed: int = 0) -> list[Split]:
        """At most ``count`` splits, and none if there is a single unit.

        In time order they cover the later half, and each block is predicted from all before it.
        """
        units = np.arange(self.count)
        count = min(count, len(units))
        if count < 2:
            return []
        if self.in_order:
            later = len(units) - len(units) // 2
            count = min(count, later)
            parts = [(units[:1], units[1:])]
            if count > 1:
                parts = TimeSeriesSplit(count, test_size=later // count).split(units)
        elif np.bincount(self.codes).max() > max(1, len(self.codes) / count / 4):
            # A unit fills over a quarter of a fold, so the folds must be balanced by their rows.
            shuffled = np.random.RandomState(seed).permutation(units)
            return list(GroupKFold(count).split(self.codes, groups=shuffled[self.codes]))
        else:
            parts = KFold(count, shuffle=True, random_state=seed).split(units)
        return [(self._rows(train), self._rows(test)) for train, test in parts]

    def partition(self, count: int, seed: int = 0) -> list[Split]:
        """The folds, after further splits that make them hold out every row exactly once.

        In time order, the earlier half has too little past. Its blocks are predicted from all
        other rows.
        """
        folds = self.folds(count, seed)
        if not folds or not self.in_order:
            return folds
        units = np.arange(self.count)
        earlier = np.unique(self.codes[folds[0][0]])
        blocks = np.array_split(earlier, min(3, len(earlier)))
        return [(self._rows(np.delete(units, b)), self._rows(b)) for b in blocks] + folds

    def _rows(self, units: Array) -> Array:
        return np.flatnonzero(np.isin(self.codes, units))
