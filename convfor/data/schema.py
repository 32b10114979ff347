"""Everything that ``fit`` learns about a user's tables, and how later tables are read by it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import as_numbers
from convfor.data.domains import Domain, Grid
from convfor.data.frames import row_labels
from convfor.data.inputs import InputSchema
from convfor.data.labels import check_alignment
from convfor.data.outputs import OutputSchema
from convfor.data.sample import Sample
from convfor.data.variables import Variable
from convfor.data.weights import factored, read_sample_weight
from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class TableSchema:
    """The labels, categories, variables and rulers of the training tables."""

    x: InputSchema
    y: OutputSchema

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables of X, with their columns in the encoded matrix."""
        return self.x.variables

    @property
    def default_grid(self) -> Grid | None:
        """Where the model predicts unless it is told otherwise."""
        return self.y.grid

    def inputs(self, X: ArrayLike) -> Array:
        """A later X, aligned by label and encoded."""
        return self.x.read(X)

    def input_draws(self, X: ArrayLike, count: int) -> tuple[Array, Array]:
        """The rows of X that are uncertain, and guesses at them of shape (count, rows, columns)."""
        return self.x.draws(X, count)

    def extended(self, X: ArrayLike) -> TableSchema:
        """With the new levels of X's categories. Inputs encoded before lack their last columns."""
        return replace(self, x=self.x.extended(X))

    def domain(
        self, n: int, grid: ArrayLike | None = None, locations: ArrayLike | None = None
    ) -> Domain:
        """Where to predict ``n`` curves; by default on the training grid."""
        return self.y.domain(n, grid, locations)

    def sample(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> Sample:
        """Later pairs. Y's columns take their places on the training grid if all lie on it."""
        check_alignment(X=X, Y=Y, sample_weight=sample_weight, locations=locations)
        inputs = self.inputs(X)
        curves, domain = self.y.read(Y, len(inputs), locations)
        return self._sample(inputs, curves, domain, Y, sample_weight, locations)

    def frame(
        self,
        values: Array,
        X: ArrayLike,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> DataFrame:
        """Curves as a pandas DataFrame, with X's row labels and the labels of their locations."""
        import pandas as pd

        columns = self.y.columns(grid) if locations is None else getattr(locations, "columns", None)
        return pd.DataFrame(values.reshape(len(values), -1), index=row_labels(X), columns=columns)

    def _sample(
        self,
        X: Array,
        curves: Array,
        domain: Domain,
        Y: ArrayLike,
        sample_weight: ArrayLike | None,
        locations: ArrayLike | None,
    ) -> Sample:
        """``curves`` and ``domain`` are what was read from the user's Y."""
        given = None if sample_weight is None else as_numbers(sample_weight, "sample_weight")
        if given is None or given.ndim < 2:
            weights = read_sample_weight(given, Y, curves)
        else:
            places = self.y.as_given(np.arange(curves.shape[1])[None], Y, locations)[0]
            weights = np.zeros(curves.shape)
            weights[:, places] = read_sample_weight(sample_weight, Y, curves[:, places])
        curves, rows, entries = factored(weights, curves)
        ids = np.arange(len(X))
        return Sample(X, curves, rows, domain, self.variables, ids, self.x.grouped, entries)


def read_sample(
    X: ArrayLike,
    Y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    locations: ArrayLike | None = None,
    *,
    grid: ArrayLike | None = None,
    quadrature: ArrayLike = "uniform",
    variables: ArrayLike | None = None,
    precomputed: bool = False,
    numeric_levels: bool = False,
    admit: Callable[[Array], None] = lambda inputs: None,
) -> tuple[Sample, TableSchema]:
    """Check the arguments of ``fit`` against each other, and learn how to read later ones.

    With ``numeric_levels``, a categorical column of numbers is read as those numbers. ``admit``
    may refuse the shape of the encoded X, before that takes any memory.
    """
    check_alignment(X=X, Y=Y, sample_weight=sample_weight, locations=locations)
    x, inputs = InputSchema.learn(X, variables, numeric_levels, precomputed, admit)
    if precomputed and (x.categories or inputs.shape[1] != len(inputs)):
        raise ValueError(
            f"With kernel='precomputed', X must be the square Gram matrix; it has shape "
            f"{(len(inputs), x.width)}."
        )
    y, curves, domain = OutputSchema.learn(Y, len(inputs), locations, grid, quadrature)
    schema = TableSchema(x, y)
    return schema._sample(inputs, curves, domain, Y, sample_weight, locations), schema
