"""The part of a sample that carries weight, in order of location."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.sparse import sparray

from convfor.data.sample import Sample
from convfor.data.variables import Variable
from convfor.fit.problem.design import OutputFeatures, RaggedFeatures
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
    observed : ndarray of bool
        The entries that carry weight.
    weights : Weights
    complete : bool
        All curves are observed at the same locations, with no weights for single entries.
    points, place : ndarray
        Entry (i, j) lies at ``points[place[i, j]]``.
    point_weights : ndarray
        The weight of all entries at each point.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        n, m = sample.Y.shape
        observed = ~np.isnan(sample.Y)
        if not (sample.sample_weight.all() and sample.domain.measure.all()):
            observed &= (sample.sample_weight > 0)[:, None] & (sample.domain.measure > 0)
        self.rows = np.flatnonzero(observed.any(axis=1))
        if not len(self.rows):
            raise ValueError("Y has no observed value to fit: all of it is NaN or has zero weight.")
        taken = slice(None) if len(self.rows) == n else self.rows  # a slice copies nothing
        self.columns, self.domain = sample.domain[taken].in_order(observed[taken])
        self._whole = len(self.rows) == n and np.array_equal(self.columns, np.arange(m))
        self.X = sample.X[taken]
        self.Y = self.select(sample.Y)
        self.observed = observed = self.select(observed)

        measure = self.domain.measure
        if sample.entry_weight is not None:
            measure = measure * self.select(sample.entry_weight)
        self.complete = self.domain.shared and sample.entry_weight is None and bool(observed.all())
        mask = None if self.complete else observed
        self.weights = Weights.of(sample.sample_weight[taken], measure, mask)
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
    def places(self) -> Array:
        """The index into `points` of each observed entry, curve by curve."""
        return np.broadcast_to(self.place, self.Y.shape)[self.observed]

    def features(self, matrix: Array | sparray) -> OutputFeatures:
        """The output features of the training entries, from a row of them for each point."""
        if self.domain.shared:
            return OutputFeatures(matrix)
        rows = matrix[self.places]
        dense = np.ascontiguousarray(rows) if isinstance(rows, Array) else rows.toarray()
        return RaggedFeatures(dense, self.observed, np.r_[0, self.observed.sum(axis=1).cumsum()])

    @property
    def inputs(self) -> TrainingPoints:
        """What the input kernel is bound to."""
        ids = self.sample.ids[self.rows]
        return TrainingPoints(self.X, self.weights.curves, "kernel", self.sample.variables, ids)

    @property
    def locations(self) -> TrainingPoints:
        """What the output kernel is bound to. Its variables are the coordinates, by number."""
        axes = tuple(Variable(k, (k,)) for k in range(self.domain.dimension))
        return TrainingPoints(self.points, self.point_weights, "output_kernel", axes)
