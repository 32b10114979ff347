"""Ridge regression at every penalty from one eigendecomposition, with held-out residuals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convfor.data.holdout import Holdout
from convfor.numerics import Array

PENALTIES = np.logspace(1, -9, 21)  # for a kernel whose diagonal is about 1
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class SpectralRidge:
    """Minimises Σ w_i‖y_i − b − f(x_i)‖² + λ‖f‖², where the weights sum to 1 and b is free.

    Y is a complete table. Where a penalty may be an array, it has one for each column of Y.
    """

    weights: Array
    spectrum: Array  # the variances of the scores
    scores: Array  # the training rows' uncorrelated features, of which the first is the constant
    axes: Array  # but for the constant, a new row's scores are (row − centre) @ axes
    centre: Array

    @classmethod
    def of_features(cls, features: Array, weights: Array | None = None) -> SpectralRidge:
        """The ridge in which f is linear. New rows are given by their features."""
        weights = _shares(weights, len(features))
        centre = weights @ features
        centred = features - centre
        weighted = centred * np.sqrt(weights)[:, None]
        if features.shape[1] > len(features):  # decompose the smaller of the two products
            spectrum, vectors = _eigenpairs(weighted @ weighted.T)
            axes = weighted.T @ vectors / np.sqrt(spectrum)
        else:
            spectrum, axes = _eigenpairs(weighted.T @ weighted)
        scores = np.column_stack([np.ones(len(weights)), centred @ axes])
        return cls(weights, np.append(1.0, spectrum), scores, axes, centre)

    @classmethod
    def of_gram(
        cls, gram: Array, weights: Array | None = None, intercept: bool = True
    ) -> SpectralRidge:
        """Kernel ridge. New rows are given by their kernel values with the training rows."""
        weights = _shares(weights, len(gram))
        roots = np.sqrt(weights)[:, None]
        mean = weights if intercept else np.zeros(len(gram))  # mean @ table averages its rows
        centre = mean @ gram
        centred = gram - centre
        spectrum, vectors = _eigenpairs(roots * (centred - (centred @ mean)[:, None]) * roots.T)
        axes = roots * vectors / np.sqrt(spectrum)
        axes -= np.outer(mean, axes.sum(axis=0))
        scores = np.column_stack([np.full(len(gram), intercept), centred @ axes])
        return cls(weights, np.append(1.0, spectrum), scores, axes, centre)

    def coefficients(self, Y: Array, penalty: Array | float) -> Array:
        """Ridge coefficients on the principal components. The first is the intercept."""
        return self.scores.T @ (self.weights[:, None] * Y) * self._gains(penalty)

    def predict(self, Y: Array, penalty: Array | float, rows: Array | None = None) -> Array:
        """The fit to Y at new rows, or at the training rows."""
        coefficients = self.coefficients(Y, penalty)
        if rows is None:
            return self.scores @ coefficients
        return coefficients[0] + (rows - self.centre) @ self.axes @ coefficients[1:]

    def residuals(self, Y: Array, penalty: float, holdout: Holdout) -> Array:
        """Each row less its prediction by the fit without its unit: (I − H_uu)⁻¹ (y − ŷ)_u."""
        return next(self.residual_path(Y, [penalty], holdout))

    def residual_path(
        self, Y: Array, penalties: Sequence[float] | Array, holdout: Holdout
    ) -> Iterator[Array]:
        """`residuals` at each penalty in turn."""
        moments = self.scores.T @ (self.weights[:, None] * Y)
        for gains in map(self._gains, penalties):
            yield self._held_out(Y - self.scores @ (gains * moments), gains[:, 0], holdout)

    def best_penalty(
        self, Y: Array, holdout: Holdout, penalties: Sequence[float] | Array = PENALTIES
    ) -> float:
        """The penalty with the least held-out squared error; at a tie, the first."""
        errors = [np.sum(self.weights @ r**2) for r in self.residual_path(Y, penalties, holdout)]
        return penalties[int(np.argmin(errors))]

    @cached_property
    def _squares(self) -> Array:
        """The terms of each row's leverage, before the gains are applied."""
        return self.weights[:, None] * self.scores**2

    def _held_out(self, residuals: Array, gains: Array, holdout: Holdout) -> Array:
        """Turn the residuals of the fit to all rows into held-out ones, in place."""
        for rows in holdout.by_size:
            if rows.shape[1] == 1:  # H_uu is the row's leverage
                residuals[rows] /= np.maximum(1 - (self._squares @ gains)[rows, None], _ROUNDING)
                continue
            # H_uu = left @ right, for all units of this size at once.
            scores = self.scores[rows]
            left = scores * gains
            right = (scores * self.weights[rows][..., None]).swapaxes(1, 2)
            one = np.eye(min(scores.shape[1:])) * (1 + _ROUNDING)
            if rows.shape[1] <= len(gains):
                residuals[rows] = np.linalg.solve(one - left @ right, residuals[rows])
            else:  # by Woodbury's identity, as a unit has more rows than there are scores
                residuals[rows] += left @ np.linalg.solve(
                    one - right @ left, right @ residuals[rows]
                )
        return residuals

    def _gains(self, penalty: Array | float) -> Array:
        """1 / (variance + penalty) for each score. The intercept is not penalised."""
        gains = 1 / (self.spectrum[:, None] + penalty)
        gains[0] = 1
        return gains


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues that are above rounding error, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _ROUNDING * values.max(initial=0)
    return values[kept], vectors[:, kept]


def _shares(weights: Array | None, count: int) -> Array:
    """The weights scaled to a sum of 1; equal ones if none are given."""
    return np.full(count, 1 / count) if weights is None else weights / weights.sum()
