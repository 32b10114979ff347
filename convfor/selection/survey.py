"""Cross-validation of the square loss in closed form, which tells a search where to start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..fitting import Recipe
from ..fitting.intercept import centre, typical_level
from ..kernels import Kernel, TrainingPoints
from ..numerics import Array
from ..variables import Variable
from .overview import Overview
from .space import STEP, TICKS, Space

FOLDS = 4
RIDGES = 10 ** np.arange(-7, 2.1, 0.5)  # values of nλ
_TIE = 0.005  # of penalties whose errors differ by less, the larger gives quicker fits


class Eigenpairs(NamedTuple):
    """Of a Gram matrix with the root of a weight on each side."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, gram: Array) -> Eigenpairs:
        """Diagonalise it."""
        values, vectors = np.linalg.eigh(gram)
        return cls(np.maximum(values, 0), vectors)


class InputFold(NamedTuple):
    """A split of an overview's rows, and the input kernel on it."""

    train: Array
    test: Array
    inputs: Eigenpairs
    reach: Array  # the kernel between held-out and training inputs, in its eigenvectors


class ClosedFold(NamedTuple):
    """A separable model in the eigenvectors of its two kernels, with all weights multiplied in."""

    rows: InputFold
    outputs: Eigenpairs
    scores: Array  # of the training curves
    held_out: Array  # in the eigenvectors of the output kernel

    def variances(self, ridge: float) -> Array:
        """Those of the scores, if the model is taken for a Gaussian process."""
        return np.outer(self.rows.inputs.values, self.outputs.values) + ridge

    def missed(self, scores: Array, ridge: float) -> Array:
        """The held-out residuals of a fit to some scores."""
        return self.held_out - self.rows.reach @ (
            scores * self.outputs.values / self.variances(ridge)
        )


@dataclass(frozen=True)
class Survey:
    """Folds of an overview under one input kernel. Its Y is on the scale that is fitted."""

    overview: Overview
    folds: tuple[InputFold, ...]

    @classmethod
    def of(cls, overview: Overview, kernel: Kernel) -> Survey:
        """Diagonalise the kernel in each fold."""
        gram, folds = _gram(kernel, overview.inputs), []
        # Dealt out by level, the folds are alike, and do not depend on the order of the rows.
        rows = np.lexsort([overview.inputs.values[:, 0], overview.Y @ overview.measure])
        for k in range(FOLDS):
            train, test = np.delete(rows, np.s_[k::FOLDS]), rows[k::FOLDS]
            inputs = Eigenpairs.of(gram[np.ix_(train, train)])
            folds.append(InputFold(train, test, inputs, gram[np.ix_(test, train)] @ inputs.vectors))
        return cls(overview, tuple(folds))

    def outputs(self, kernel: Kernel) -> Eigenpairs:
        """Those of an output kernel."""
        points, measure = self.overview.points, self.overview.measure
        axes = tuple(Variable(k, (k,)) for k in range(points.shape[1]))
        return Eigenpairs.of(_gram(kernel, TrainingPoints(points, measure, "output_kernel", axes)))

    def closed(self, recipe: Recipe, outputs: Eigenpairs) -> Iterator[ClosedFold]:
        """The folds with a recipe's intercept taken out."""
        Y, weights = self.overview.Y, self.overview.inputs.weights
        roots = np.sqrt(np.outer(weights, self.overview.measure))
        for fold in self.folds:
            typical = centre(
                Y[fold.train], weights[fold.train], typical_level(recipe.simplified_loss)
            )
            if recipe.fit_intercept is not True:
                typical = typical @ self.overview.measure * bool(recipe.fit_intercept)
            turned = (Y - typical) * roots @ outputs.vectors
            scores = fold.inputs.vectors.T @ turned[fold.train]
            yield ClosedFold(fold, outputs, scores, turned[fold.test])

    def origin(self, space: Space) -> dict[str, int]:
        """The best ticks of the output width, the intercept and λ."""
        first = dict(zip(space.axes, space.start({}), strict=True))

        def along(name: str) -> list[dict[str, int]]:
            if not (axis := space.axes.get(name)):
                return [{}]
            ticks = range(axis.high, axis.low - 1, -1 if axis.options else -STEP)
            return [{name: tick} for tick in ticks if tick > -TICKS] or [{}]

        def recipe(ticks: dict[str, int]) -> Recipe:
            return space.candidate(space.start(first | ticks)).recipe

        found = []
        for width in along("output_gamma"):
            outputs = self.outputs(recipe(width).k_theta)
            for intercept in along("fit_intercept"):
                ridge, error = best_ridge(list(self.closed(recipe(intercept), outputs)))
                lam = {"lam": round(TICKS * np.log10(ridge / self.overview.count))}
                found.append((error, width | intercept | lam))
        return min(found, key=lambda each: each[0])[1]


def best_ridge(folds: list[ClosedFold]) -> tuple[float, float]:
    """The best penalty, and its held-out squared error."""
    errors = np.array(
        [sum(np.sum(fold.missed(fold.scores, ridge) ** 2) for fold in folds) for ridge in RIDGES]
    )
    best = np.flatnonzero(errors <= (1 + _TIE) * errors.min())[-1]
    return RIDGES[best], errors[best]


def _gram(kernel: Kernel, points: TrainingPoints) -> Array:
    """The Gram matrix, with the root of a weight on each side."""
    bound, roots = kernel.bind(points), np.sqrt(points.weights)
    return roots[:, None] * bound.gram(bound.prepare(points.values), np.arange(len(roots))) * roots
