"""A concurrent term worth trying, found by cross-validating the square loss in closed form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..domain import Grid
from ..fitting import Recipe
from ..kernels import Concurrent, Kernel, TrainingPoints
from ..numerics import Array, evenly
from ..variables import Variable
from .evidence import rounded
from .learning import Learned, transformed
from .overview import Overview

_FOLDS = 3
_MOST_POINTS = 48
_WIDTHS = (0.1, 0.7)  # the sums of the variables' weights
_FACTORS = 10 ** np.arange(-2.5, 3.1, 0.5)
_RIDGES = 10 ** np.arange(-7, 1.1, 0.5)
_STIFFER = (1, 10**0.5, 10)  # with the new term, the rest may need a larger penalty
_SEEN = 0.1  # the term leaves out variables with less than this share of the largest weight
_GAIN = 0.02  # what lowers the error by less is not worth its cost


class Proposal(NamedTuple):
    """A term to add to the kernel, and the factor on λ that goes with it."""

    term: Kernel
    stiffer: float


def propose_concurrent(learned: Learned, recipe: Recipe) -> Proposal | None:
    """The concurrent term that helps a recipe most, if any does."""
    family, overview = learned.family, learned.family.overview
    shares = np.sqrt(learned.relevance)
    relevant = [
        (v, s) for v, s in zip(family.variables, shares, strict=True) if s > _SEEN * shares.max()
    ]
    seen = {variable.name: share for variable, share in relevant}
    curves = [len(v.columns) > 1 and not v.levels for v, _ in relevant]
    if not any(curves) or len(overview.Y) < 4 * _FOLDS or len(overview.points) < 4:
        return None
    kept = evenly(np.arange(len(overview.points)), _MOST_POINTS)
    measure = overview.measure[kept] / overview.measure[kept].sum()
    overview = replace(overview, points=overview.points[kept], measure=measure)
    folds = list(_folds(overview, transformed(overview.Y[:, kept], learned.transform), recipe))
    alone = {ridge: sum(fold.error(ridge) for fold in folds) for ridge in _RIDGES}
    ridge, grid = min(alone, key=alone.__getitem__), Grid(overview.points, measure)

    errors: Counter = Counter()
    for width in _WIDTHS:
        weights = {name: rounded(width * share / shares.sum()) for name, share in seen.items()}
        term = Concurrent(weights, rounded(width / 4))
        features = term.feature_map(overview.inputs, grid)(overview.inputs.values, grid)
        features *= np.sqrt(np.outer(overview.inputs.weights, measure))[..., None]
        for fold in folds:
            errors.update({(term, *key): e for key, e in fold.errors_with(features, ridge)})
    best = term, stiffer, factor = min(errors, key=errors.__getitem__)
    if not errors[best] < (1 - _GAIN) * alone[ridge]:
        return None
    return Proposal(rounded(factor) * term, stiffer)


class _Fold(NamedTuple):
    """A separable model in the eigenvectors of its two kernels, with all weights multiplied in."""

    train: Array
    test: Array
    left: Array
    right: Array
    reach: Array  # the kernel between held-out and training inputs, times `left`
    output_spectrum: Array
    spectrum: Array
    scores: Array  # of the training curves
    held_out: Array  # times `right`

    def error(self, ridge: float) -> float:
        """The held-out squared error of the separable model."""
        return float(np.sum(self._missed(self.scores, ridge) ** 2))

    def errors_with(self, features: Array, ridge: float) -> Iterator[tuple[tuple, float]]:
        """That error with more features, for each stiffening and each factor on their kernel."""
        n, m, q = len(self.train), *features.shape[1:]
        turned = self.right.T @ (features - features[self.train].mean(axis=0))
        rotated = (self.left.T @ turned[self.train].reshape(n, -1)).reshape(n * m, q)
        held_out = turned[self.test]
        for stiffer in _STIFFER:
            roots = np.sqrt(self.spectrum + stiffer * ridge).reshape(-1, 1)
            white = rotated / roots
            values, vectors = np.linalg.eigh(white.T @ white)
            pull = vectors.T @ (white.T @ (self.scores.reshape(-1, 1) / roots))
            solutions = vectors @ (pull / (np.maximum(values, 0)[:, None] + 1 / _FACTORS))
            inside, outside = rotated @ solutions, held_out @ solutions
            for k, factor in enumerate(_FACTORS):
                missed = self._missed(self.scores - inside[:, k].reshape(n, m), stiffer * ridge)
                yield (stiffer, factor), float(np.sum((missed - outside[..., k]) ** 2))

    def _missed(self, scores: Array, ridge: float) -> Array:
        return self.held_out - self.reach @ (
            scores * self.output_spectrum / (self.spectrum + ridge)
        )


def _folds(overview: Overview, Y: Array, recipe: Recipe) -> Iterator[_Fold]:
    locations = TrainingPoints(overview.points, overview.measure, "", (Variable(0, (0,)),))
    output_spectrum, right = np.linalg.eigh(_gram(recipe.k_theta, locations))
    gram, rows = _gram(recipe.k_x, overview.inputs), np.arange(len(Y))
    Y = overview.centred(Y) * np.sqrt(overview.measure) @ right
    output_spectrum = np.maximum(output_spectrum, 0)
    for k in range(_FOLDS):
        train, test = rows[rows % _FOLDS != k], rows[k::_FOLDS]
        values, left = np.linalg.eigh(gram[np.ix_(train, train)])
        spectrum = np.outer(np.maximum(values, 0), output_spectrum)
        reach = gram[np.ix_(test, train)] @ left
        yield _Fold(
            train, test, left, right, reach, output_spectrum, spectrum, left.T @ Y[train], Y[test]
        )


def _gram(kernel: Kernel, points: TrainingPoints) -> Array:
    """The Gram matrix, with the root of a weight on each side."""
    bound, roots = kernel.bind(points), np.sqrt(points.weights)
    return roots[:, None] * bound.gram(bound.prepare(points.values), np.arange(len(roots))) * roots
