"""A fitted function from inputs to curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..io import storable
from ..kernels import FeatureMap
from ..numerics import Array, row_blocks
from .intercept import TypicalCurve
from .sample import Sample

_BLOCK_ENTRIES = 1_000_000  # prediction holds a few arrays of this size beside its result


@storable
@dataclass(frozen=True)
class Predictor:
    """h(x)(θ) = intercept(θ) + inputs(x) · outputs(θ).

    Without ``outputs`` the model exists on its grid alone, and ``inputs`` gives the values there.
    """

    inputs: FeatureMap
    outputs: FeatureMap | None
    intercept: TypicalCurve | None
    grid: Array | None
    dimension: int  # of a location
    flat: bool  # it was fitted to a vector

    def at(self, sample: Sample) -> Array:
        """The curves of a sample, where they were observed."""
        if sample.locations is None:
            return self.on_grid(sample.X, sample.grid)
        return self.at_locations(sample.X, sample.locations)

    def on_grid(self, X: Array, grid: Array | None) -> Array:
        """The curves at common locations, by default those of training."""
        if grid is None:
            if self.grid is None:
                raise ValueError(
                    "The training curves had their own locations, so there is no grid to predict "
                    "on. Pass grid= or locations=. In cross-validation, enable scikit-learn's "
                    "metadata routing and use the estimator's own score."
                )
            grid = self.grid
        if grid is not self.grid and not np.array_equal(grid, self.grid):  # type: ignore[arg-type]
            self._check_new(grid, "grid")
        features = self.outputs(grid).T if self.outputs else None
        offset = self.intercept(grid) if self.intercept else 0.0
        curves = np.empty((len(X), len(grid)))
        for rows in row_blocks(len(X), max(len(grid), self.inputs.rank), _BLOCK_ENTRIES):
            coordinates = self.inputs(X[rows])
            curves[rows] = coordinates if features is None else coordinates @ features
            curves[rows] += offset
        return curves

    def at_locations(self, X: Array, locations: Array) -> Array:
        """Each curve at its own locations, and NaN where those are NaN."""
        outputs = self._check_new(locations, "locations")
        curves = np.full(locations.shape[:2], np.nan)
        for rows in row_blocks(len(X), locations.shape[1] * outputs.rank, _BLOCK_ENTRIES):
            given = ~np.isnan(locations[rows]).any(axis=2)
            points, coordinates = locations[rows][given], self.inputs(X[rows])
            values = np.einsum("ij,ij->i", coordinates[np.nonzero(given)[0]], outputs(points))
            curves[rows][given] = values + (self.intercept(points) if self.intercept else 0.0)
        return curves

    def _check_new(self, points: Array, name: str) -> FeatureMap:
        if self.outputs is None:
            raise ValueError(
                "An output_kernel that is 'identity' or a matrix predicts on the training grid "
                f"only. Leave out {name}, or fit with a kernel such as 'rbf'."
            )
        if points.shape[-1] != self.dimension:
            raise ValueError(
                f"The model's locations have {self.dimension} coordinate(s), but those in {name} "
                f"have {points.shape[-1]}."
            )
        return self.outputs
