"""The arguments of ``fit`` as arrays, and all that is learned to read later ones alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convfor.data.domains import Domain, as_weights
from convfor.data.inputs import InputSchema
from convfor.data.labels import check_alignment, row_labels, shared_order
from convfor.data.outputs import OutputSchema
from convfor.data.tables import Table, as_numbers, column_labels
from convfor.data.variables import Variable
from convfor.numerics import Array, is_constant


@dataclass(frozen=True, eq=False)
class Sample:
    """Pairs of an input and a curve. The arrays may be the caller's own, and are never changed."""

    X: Array  # encoded, with its gaps filled
    Y: Array  # n × m, NaN at gaps
    sample_weight: Array
    domain: Domain
    variables: tuple[Variable, ...]
    ids: Array  # each row's position in the user's data
    grouped: bool = False  # the user said which columns form a variable
    entry_weight: Array | None = None  # n × m and positive; it multiplies ``sample_weight``
    missing: Array | None = None  # which entries of X were filled in; None if that is not known

    @property
    def mass(self) -> Array:
        """The weight of all that each curve observes."""
        return self.sample_weight * (self._seen @ self.domain.measure)

    def weights(self) -> Array:
        """The weight of each entry, its location's measure included; zero at gaps."""
        return self._seen * self.domain.measure * self.sample_weight[:, None]

    @property
    def given_weights(self) -> Array:
        """``sample_weight`` as a user would pass it."""
        if self.entry_weight is None:
            return self.sample_weight
        return self.entry_weight * self.sample_weight[:, None]

    @property
    def guessed(self) -> Array:
        """Whether anything was filled in, for each row and variable."""
        missing = np.zeros(self.X.shape, bool) if self.missing is None else self.missing
        return np.column_stack([missing[:, each.columns].any(axis=1) for each in self.variables])

    @property
    def _seen(self) -> Array:
        """``entry_weight``, or 1 without it; zero at gaps."""
        seen = ~np.isnan(self.Y)
        return seen if self.entry_weight is None else seen * self.entry_weight

    def __getitem__(self, rows: Array) -> Sample:
        return replace(
            self,
            X=self.X[rows],
            Y=self.Y[rows],
            sample_weight=self.sample_weight[rows],
            domain=self.domain[rows],
            ids=self.ids[rows],
            entry_weight=None if self.entry_weight is None else self.entry_weight[rows],
            missing=None if self.missing is None else self.missing[rows],
        )

    def without(self, mask: Array) -> Sample:
        """The sample with gaps at ``mask``."""
        return replace(self, Y=np.where(mask, np.nan, self.Y))


@dataclass(frozen=True, eq=False)
class TableSchema:
    """The labels, categories, variables and rulers of the training tables."""

    x: InputSchema
    y: OutputSchema

    def extended(self, X: Table) -> TableSchema:
        """The schema with the new levels of X's categories, whose columns come last."""
        return replace(self, x=self.x.extended(X))

    def sample(
        self,
        X: Table,
        Y: Table,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> Sample:
        """Later pairs. Y's columns take their places on the training grid if all lie on it."""
        check_alignment(X=X, Y=Y, sample_weight=sample_weight, locations=locations)
        values = self.x.with_gaps(X)
        inputs = self.x.filled(values, X)
        curves, domain = self.y.read(Y, len(inputs), locations)
        places = self.y.as_given(np.arange(curves.shape[1])[None], Y, locations)[0]
        weights = read_sample_weight(sample_weight, Y, curves[:, places])
        if weights.shape[1] > 1:  # they follow Y's columns to their places
            weights = weights @ (places[:, None] == np.arange(curves.shape[1]))
        return self._sample(inputs, np.isnan(values), curves, weights, domain)

    def frame(
        self,
        values: Array,
        X: Table,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Curves as a DataFrame, with X's row labels and the labels of their locations."""
        columns = self.y.columns(grid) if locations is None else getattr(locations, "columns", None)
        return pd.DataFrame(values.reshape(len(values), -1), index=row_labels(X), columns=columns)

    def _sample(self, X: Array, missing: Array, Y: Array, weights: Array, domain: Domain) -> Sample:
        """Split the weights of entries into each curve's mean weight, and their ratios to it."""
        means = weights[:, 0]
        ratios = None
        if weights.shape[1] > 1:
            counted = weights > 0
            means = weights.sum(axis=1) / counted.sum(axis=1).clip(1)
            ratios = np.divide(weights, means[:, None], out=np.ones(Y.shape), where=counted)
            ratios = None if is_constant(ratios, None) else ratios
            # An entry of zero weight is a gap, unless its whole curve has no weight.
            Y = np.where(counted | (means == 0)[:, None], Y, np.nan)
        ids = np.arange(len(X))
        return Sample(X, Y, means, domain, self.x.variables, ids, self.x.grouped, ratios, missing)


def read_sample(
    X: Table,
    Y: Table,
    sample_weight: ArrayLike | None = None,
    locations: ArrayLike | None = None,
    *,
    grid: ArrayLike | None = None,
    quadrature: ArrayLike = "uniform",
    variables: ArrayLike | None = None,
    precomputed: bool = False,
    admit: Callable[[Array], None] = lambda inputs: None,
) -> tuple[Sample, TableSchema]:
    """Check the arguments of ``fit`` against each other, and learn how to read later ones.

    ``admit`` may refuse the shape of the encoded X, before that takes any memory.
    """
    check_alignment(X=X, Y=Y, sample_weight=sample_weight, locations=locations)
    x, values = InputSchema.learn(X, variables, precomputed, admit)
    inputs = x.filled(values, X)
    if precomputed and (x.categories or inputs.shape[1] != len(inputs)):
        raise ValueError(
            f"With kernel='precomputed', X must be the square Gram matrix; it has shape "
            f"{(len(inputs), x.width)}."
        )
    y, curves, domain = OutputSchema.learn(Y, len(inputs), locations, grid, quadrature)
    schema = TableSchema(x, y)
    weights = read_sample_weight(sample_weight, Y, curves)
    return schema._sample(inputs, np.isnan(values), curves, weights, domain), schema


def read_sample_weight(sample_weight: ArrayLike | None, Y: Table, curves: Array) -> Array:
    """The weights as a column, or as a table like ``curves``, which is Y as a matrix."""
    n = len(curves)
    if sample_weight is None:
        return np.ones((n, 1))
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape == (n,):
        return as_weights(weights, (n,), "sample_weight", "curve")[:, None]
    if weights.shape != curves.shape or np.ndim(Y) != 2:
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected ({n},) or Y's shape "
            f"{np.shape(Y)}. Pass one weight for each curve, or one for each entry."
        )
    order = shared_order(column_labels(sample_weight), column_labels(Y), "sample_weight", "Y")
    weights = np.where(np.isnan(curves), 0.0, weights[:, order])  # at a gap it may be anything
    return as_weights(weights, curves.shape, "sample_weight", "entry")
