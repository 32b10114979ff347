"""The part of a sample that carries weight, in order of location."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.sparse import sparray

from convfor.data.sample import Sample
from convfor.data.variables import Variable
from convfor.fit.problem.weights import Weights
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array

_Table = TypeVar("_Table", Array, sparray)


class TrainingSet:
    """A sample without its curves and locations of zero weight, each curve in order of location.

    Attributes
    ----------
    rows, columns : ndarray of int
        Where its entries stand in the sample; `select` and `scatter` go there and back.
    X, Y, domain
        As in the sample.
    weights : Weights
    complete : bool
        All curves are observed at the same locations, with no weights for single entries.
    points, place : ndarray
        Entry (i, j) lies at ``points[place[i, j]]``.
    point_weights : ndarray
        The weight of all entries at each point.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, (n, m) = sample, sample.Y.shape
        s, w, observed = sample.sample_weight, sample.domain.measure, ~np.isnan(sample.Y)
        self.rows, self.X = np.arange(n), sample.X
        if not (observed.all() and s.all() and w.all()):
            observed &= (s > 0)[:, None] & (w > 0)
            self.rows = np.flatnonzero(observed.any(axis=1))
            if not len(self.rows):
                raise ValueError(
                    "Y has no observed value to fit: all of it is NaN or has zero weight."
                )
        taken = slice(None) if len(self.rows) == n else self.rows
        self.columns, self.domain = sample.domain[taken].in_order(observed[taken])
        self._whole = len(self.rows) == n and np.array_equal(self.columns, np.arange(m))
        self.X, self.Y, observed = sample.X[taken], self.select(sample.Y), self.select(observed)

        measure, uneven = self.domain.measure, sample.entry_weight
        self.complete = self.domain.shared and uneven is None and bool(observed.all())
        measure = measure if uneven is None else measure * self.select(uneven)
        self.weights = Weights.of(s[taken], measure, None if self.complete else observed)
        self.points, self.place = self.domain.index(observed)
        self.point_weights = self.weights.columns
        if not self.domain.shared:
            self.point_weights = np.bincount(self.place[observed], self.weights.table()[observed])

    def select(self, table: Array) -> Array:
        """The entries of a table of the sample's shape that take part."""
        return table if self._whole else table[self.rows[:, None], self.columns]

    def scatter(self, table: Array) -> Array:
        """The inverse of `select`, with zeros elsewhere."""
        if self._whole:
            return table
        full = np.zeros(self.sample.Y.shape, dtype=table.dtype)
        full[self.rows[:, None], self.columns] = table
        return full

    def at_points(self, function: Callable[[Array], _Table]) -> _Table:
        """A function's rows at `points`. It is called on the whole grid, if there is one."""
        if self.domain.shared:
            return function(self.sample.domain.locations)[self.columns]
        return function(self.points)

    @property
    def inputs(self) -> TrainingPoints:
        """What the input kernel is bound to."""
        sample, weights = self.sample, self.weights.curves
        return TrainingPoints(self.X, weights, "kernel", sample.variables, sample.ids[self.rows])

    @property
    def locations(self) -> TrainingPoints:
        """What the output kernel is bound to. Its variables are the coordinates, by number."""
        axes = tuple(Variable(k, (k,)) for k in range(self.domain.dimension))
        return TrainingPoints(self.points, self.point_weights, "output_kernel", axes)
