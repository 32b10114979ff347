"""The part of a sample that carries weight, and the problems that can be posed on it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..functions import ConvexFunction, Envelope
from ..kernels import Factor, Gram, Kernel, Precomputed, Shifted, find_period, make_kernel
from ..numerics import Array, typical_size
from ..problem import (
    GridFeatures,
    IdentityFeatures,
    OutputFeatures,
    Problem,
    RaggedFeatures,
    Weights,
)
from ..tables import as_numbers
from .intercept import TypicalCurve, centre, pooled_curve
from .predictor import Predictor
from .sample import Sample, distinct_points


class Training:
    """A sample without its curves and locations of zero weight.

    An output factor of None stands for the identity operator throughout.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, (n, m) = sample, sample.Y.shape
        self.rows, self.columns = np.arange(n), np.arange(m)
        self.X, self.Y = sample.X, sample.Y
        s, w, observed = sample.sample_weight, sample.quadrature, ~np.isnan(sample.Y)
        if not (observed.all() and s.all() and w.all()):
            observed &= (s > 0)[:, None] & (w > 0)
            if not observed.any():
                raise ValueError(
                    "Y has no observed value to fit: all of it is NaN or has zero weight."
                )
            self.rows, self.columns = (np.flatnonzero(observed.any(axis=k)) for k in (1, 0))
            self.X, s, w = self.X[self.rows], s[self.rows], w[self.columns]
            self.Y, observed = self.select(self.Y), self.select(observed)
        self.complete = sample.locations is None and bool(observed.all())
        self.weights = Weights.of(s, w, None if self.complete else observed)

        # Entry (i, j) lies at points[place[i, j]].
        if sample.locations is None:
            assert sample.grid is not None
            self.points, self.point_weights = sample.grid[self.columns], self.weights.columns
            self.place = np.arange(len(self.columns))[None]
        else:
            self.points, index = distinct_points(self.select(sample.locations)[observed])
            self.point_weights = np.bincount(index, self.weights.weigh(observed)[observed])
            self.place = np.zeros(observed.shape, dtype=int)
            self.place[observed] = index

    def select(self, table: Array) -> Array:
        """The rows and columns of an n × m table that take part."""
        return table[self.rows][:, self.columns]

    def scatter(self, table: Array) -> Array:
        """The inverse of `select`, with zeros elsewhere."""
        if table.shape == self.sample.Y.shape:
            return table
        full = np.zeros(self.sample.Y.shape)
        full[np.ix_(self.rows, self.columns)] = table
        return full

    def counted(self) -> Array:
        """Which entries of the sample's Y carry weight."""
        return self.scatter(self.weights.table()) > 0

    def input_gram(self, kernel: Any, gamma: float | None, fit_intercept: bool) -> Gram:
        """The Gram matrix of the inputs."""
        made: Kernel
        if isinstance(kernel, str) and kernel == "precomputed":
            made = Precomputed(self.sample.ids[self.rows])
        else:
            made = make_kernel(kernel, gamma, self.X, self.weights.curves)
        return Gram(Shifted(made) if fit_intercept else made, self.X, self.weights.curves, "kernel")

    def output_gram(self, kernel: Any, gamma: float | None) -> Gram | None:
        """The Gram matrix of the locations."""
        named = isinstance(kernel, str)
        if callable(kernel) or (named and kernel != "identity") or kernel is None:
            made = make_kernel(kernel, gamma, self.points, self.point_weights, "output_")
            return Gram(made, self.points, self.point_weights, "output_kernel")
        if self.sample.locations is not None:
            raise ValueError(
                "An output_kernel that is 'identity' or a matrix needs a common grid. "
                "With locations, pass a kernel such as 'rbf'."
            )
        if named:
            return None
        matrix, m = as_numbers(kernel, "output_kernel"), self.sample.Y.shape[1]
        if matrix.shape != (m, m):
            raise ValueError(
                f"output_kernel has shape {matrix.shape} but Y has {m} columns. "
                f"Pass a {m} × {m} matrix, or a kernel such as 'rbf'."
            )
        made = Precomputed(self.columns)
        return Gram(made, matrix[self.columns], self.point_weights, "output_kernel")

    def typical_curve(
        self, level: float | None, kernel: Kernel | None, mode: Any
    ) -> TypicalCurve | None:
        """The pointwise mean or quantile, with the period of the output kernel if it has one."""
        if not mode:
            return None
        if mode == "constant":
            omega = self.weights.table()
            value = centre(self.Y[omega > 0], omega[omega > 0], level)
            return TypicalCurve(self.points[:1], np.reshape(value, 1))
        period = find_period(kernel, self.points) if kernel else None
        if self.complete and not period:
            line = self.points.shape[1] == 1 and (self.points[1:] > self.points[:-1]).all()
            knots, place = (self.points, self.place[0]) if line else distinct_points(self.points)
            if len(knots) == len(self.points):
                values = np.empty(len(knots))
                values[place] = centre(self.Y, self.weights.curves, level)
                return TypicalCurve(knots, values)
        omega = self.weights.table()
        place = np.broadcast_to(self.place, omega.shape)
        return pooled_curve(self.Y, omega, self.points, place, level, period)

    def targets(self, intercept: TypicalCurve | None) -> Array:
        """Y less the intercept, and zero at gaps."""
        Y = self.Y - intercept(self.points)[self.place] if intercept else self.Y
        return Y if self.weights.observed is None else np.where(self.weights.observed, Y, 0.0)

    def problem(
        self,
        Y: Array,
        loss: ConvexFunction,
        envelope: Envelope | None,
        lam: float,
        inputs: Factor,
        outputs: Factor | None,
        neglected: float = 0.0,
    ) -> Problem:
        """The problem of fitting ``Y``, a result of `targets`."""
        features: OutputFeatures
        if outputs is None:
            features = IdentityFeatures(self.identity_scales)
        elif self.sample.locations is None:
            features = GridFeatures(outputs.features)
        else:
            observed = self.weights.observed
            assert observed is not None
            features = RaggedFeatures.of(outputs.features[self.place[observed]], observed)
        return Problem(
            Y,
            self.weights,
            loss,
            envelope,
            lam,
            typical_size(Y),
            inputs.features,
            features,
            inputs.spectrum,
            outputs.spectrum if outputs else self.point_weights * self.identity_scales**2,
            self.complete and inputs.orthogonal and (outputs is None or outputs.orthogonal),
            neglected,
        )

    @property
    def identity_scales(self) -> Array:
        """The square roots of K_Θ = diag(1/w)."""
        return self.sample.quadrature[self.columns] ** -0.5

    def start_near(
        self, problem: Problem, outputs: Factor | None, left: Array, right: Array | None, A: Array
    ) -> Array:
        """Coefficients near an earlier solution, on features that may have changed since.

        That solution had the dual A and the values ``left @ right.T`` at `points`. Its values fix
        the directions in which the loss is stiff, and its dual those in which λ is.
        """
        projected = (problem.inputs.T * self.weights.curves) @ left
        if outputs is None:
            values = projected if right is None else projected @ right.T
            projected = values * self.point_weights * self.identity_scales
        else:
            weighted = self.point_weights[:, None] * outputs.features
            projected = projected @ (weighted if right is None else right.T @ weighted)
        pull = problem.delta * problem.pullback(A)
        projected = projected[:, : problem.shape[1]]
        return (projected + pull) / (problem.spectrum + problem.lam * problem.delta)

    def predictor(
        self,
        C: Array,
        inputs: Factor,
        outputs: Factor | None,
        intercept: TypicalCurve | None,
        output_kernel: Any,
    ) -> Predictor:
        """The function that the coefficients C describe."""
        matrix, output_map = inputs.map.matrix @ C, outputs.map if outputs else None
        if output_map is None:
            matrix, values = np.zeros((len(matrix), self.sample.Y.shape[1])), matrix
            matrix[:, self.columns] = values * self.identity_scales
        elif isinstance(output_map.kernel, Precomputed):
            features = output_map(as_numbers(output_kernel, "output_kernel"))
            matrix, output_map = matrix @ features.T, None
        return Predictor(
            replace(inputs.map, matrix=matrix),
            output_map,
            intercept,
            self.sample.grid,
            self.points.shape[1],
            self.sample.flat,
        )
