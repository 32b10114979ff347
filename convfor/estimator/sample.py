"""A user's training data, checked and held as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..grid import as_grid, as_weights, quadrature_weights
from ..numerics import Array
from ..tables import (
    as_inputs,
    as_locations,
    as_outputs,
    check_alignment,
    grid_from_labels,
    warn_if_uneven,
)
from .memory import check_data_size


@dataclass(frozen=True)
class Sample:
    """Pairs of an input and a curve. The arrays may be the caller's own, and are never changed."""

    X: Array
    Y: Array  # n × m, NaN at gaps
    sample_weight: Array
    quadrature: Array
    grid: Array | None  # where the model predicts by default, with a column for each dimension
    locations: Array | None  # n × m × d if each curve has its own; otherwise they are the grid
    ids: Array  # each row's position in the user's data
    flat: bool  # Y was given as a vector

    @property
    def mass(self) -> Array:
        """The weight of all that each curve observes."""
        return self.sample_weight * (~np.isnan(self.Y) @ self.quadrature)

    def __getitem__(self, rows: Array) -> Sample:
        return replace(
            self,
            X=self.X[rows],
            Y=self.Y[rows],
            sample_weight=self.sample_weight[rows],
            locations=None if self.locations is None else self.locations[rows],
            ids=self.ids[rows],
        )


def read_sample(model: Any, X: Any, Y: Any, sample_weight: Any, locations: Any) -> Sample:
    """Check the arguments of ``fit`` against each other and against the model's domain."""
    check_data_size(X, Y, model.max_memory)
    check_alignment(X=X, Y=Y, sample_weight=sample_weight, locations=locations)
    inputs = as_inputs(X)
    n = len(inputs)
    if isinstance(model.kernel, str) and model.kernel == "precomputed" and inputs.shape[1] != n:
        raise ValueError(
            f"With kernel='precomputed', X must be the square Gram matrix; it has shape "
            f"{inputs.shape}."
        )
    given = as_outputs(Y, n)
    curves = given.reshape(n, -1)
    m = curves.shape[1]
    weights = np.ones(n)
    if sample_weight is not None:
        weights = as_weights(sample_weight, n, "sample_weight", "curve")

    if locations is None:
        by_label = isinstance(model.grid, str) and model.grid == "columns"
        if model.grid is None:
            warn_if_uneven(Y, "Y")
        grid = as_grid(grid_from_labels(Y, "Y") if by_label else model.grid, m)
        quadrature = quadrature_weights(model.quadrature, grid)
        return Sample(
            inputs, curves, weights, quadrature, grid, None, np.arange(n), given.ndim == 1
        )

    if not (isinstance(model.quadrature, str) and model.quadrature == "uniform"):
        raise ValueError("locations needs quadrature='uniform': each observation counts equally.")
    own = as_locations(locations, n, curves)
    default = _default_grid(model.grid, own)
    return Sample(inputs, curves, weights, np.ones(m), default, own, np.arange(n), given.ndim == 1)


def _default_grid(grid: Any, locations: Array) -> Array | None:
    """The model's grid, or else the locations themselves if they come from a common grid."""
    _, m, d = locations.shape
    if isinstance(grid, str):
        raise ValueError(f"Pass either grid={grid!r} or locations, not both.")
    if grid is not None:
        points = as_grid(grid)
        if points.shape[1] != d:
            raise ValueError(f"grid has {points.shape[1]} coordinate(s) but locations has {d}.")
        return points
    points = distinct_points(locations[~np.isnan(locations).any(axis=2)])[0]
    return points if len(points) <= m else None


def distinct_points(points: Array) -> tuple[Array, Array]:
    """The sorted distinct rows, and the place of each row among them."""
    if points.shape[1] == 1:  # much faster than comparing rows
        values, index = np.unique(points[:, 0], return_inverse=True)
        return values[:, None], index
    values, index = np.unique(points, axis=0, return_inverse=True)
    return values, index.ravel()
