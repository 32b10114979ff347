"""Held-out errors of the square loss in closed form, on a few hundred completed curves.

They cost one eigendecomposition, and tell the search where to start and which term to try.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import Grid
from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.data.variables import Variable
from convfor.fit.intercept import typical_curve
from convfor.fit.linalg.concurrent import concurrent_map
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.recipe import TRANSFORMS, Recipe
from convfor.fit.training import TrainingSet
from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array, evenly, fingerprints, scattered, typical_size
from convfor.tuned.search.space import DECADE, Point, Space

_MOST_POINTS = 400
_FEW_POINTS = 24  # enough to choose a penalty or a concurrent term
_PENALTIES = np.logspace(-10, 2, 25)
_TIE = 0.005  # of penalties whose errors differ by less, the larger gives quicker fits

# The concurrent terms that are tried.
_WIDTHS = (0.1, 0.7)  # the sums of the variables' weights
_LAG = 0.04  # about an hour of a day
_FACTORS = 10 ** np.arange(-2.5, 3.1, 0.5)
_LEAST_WEIGHT = 0.1  # a variable with less than this share of the largest weight is left out
_GAIN = 0.02  # a term that lowers the error by less is not worth its cost


@dataclass(frozen=True)
class Subsample:
    """Inputs, and their curves at ``points``, with no gaps and no duplicates."""

    inputs: TrainingPoints  # its weights are the mass of each curve, with a mean of 1
    Y: Array
    points: Array
    measure: Array  # of the points; it sums to 1
    holdout: Holdout
    thinning: float  # how many distinct curves each one here stands for

    @classmethod
    def of(cls, sample: Sample, holdout: Holdout, most: int) -> Subsample:
        """The subsample of at most so many curves."""
        rows = scattered(np.flatnonzero(sample.mass > 0), most)
        # Duplicates become one row, with the sum of their weights.
        keys = fingerprints(sample.X[rows]) + 1j * fingerprints(np.nan_to_num(sample.Y[rows]))
        _, first, duplicates = np.unique(keys, return_index=True, return_inverse=True)
        summed = np.bincount(duplicates, sample.sample_weight[rows])[np.argsort(first)]
        distinct = rows[np.sort(first)]
        data = TrainingSet(replace(sample[distinct], sample_weight=summed))
        most_points = _MOST_POINTS if data.domain.shared else min(data.Y.shape[1], _MOST_POINTS)
        kept = evenly(np.arange(len(data.points)), most_points)
        return cls(
            replace(data.inputs, weights=data.weights.curves / data.weights.curves.mean()),
            data.Y[:, kept] if data.complete else _completed(data, data.points[kept]),
            data.points[kept],
            data.point_weights[kept] / data.point_weights[kept].sum(),
            holdout[distinct],
            np.count_nonzero(sample.mass) / len(rows),
        )

    def on_fewer_points(self, most: int) -> Subsample:
        """The subsample at an even spread of its points."""
        kept = evenly(np.arange(len(self.points)), most)
        measure = self.measure[kept] / self.measure[kept].sum()
        return replace(self, Y=self.Y[:, kept], points=self.points[kept], measure=measure)

    def transformed(self, name: str | None) -> Subsample:
        """The curves under a transform. Interpolation may have taken some values below zero."""
        return replace(self, Y=TRANSFORMS[name](np.maximum(self.Y, 0))) if name else self

    def ridge(self, kernel: Kernel, intercept: bool = True) -> SpectralRidge:
        """Ridge regression with a kernel of the inputs."""
        return SpectralRidge.of_gram(_gram(kernel, self.inputs), self.inputs.weights, intercept)

    def left_out(self, ridge: SpectralRidge) -> Array:
        """Each curve as a ridge predicts it without its unit, at the best penalty."""
        coarse = self.on_fewer_points(_FEW_POINTS)
        penalty = ridge.best_penalty(coarse.Y * np.sqrt(coarse.measure), self.holdout)
        return self.Y - ridge.residuals(self.Y, penalty, self.holdout)

    def winsorised(self, gram: Array) -> Subsample:
        """The subsample with outliers clipped towards the curves that kernel ridge expects."""
        ridge = SpectralRidge.of_gram(gram, self.inputs.weights)
        expected = np.median(self.Y, axis=0)
        for _ in range(4):
            residuals = self.Y - expected
            limit = 4 * typical_size(residuals)
            Y = expected + residuals.clip(-limit, limit)
            expected = replace(self, Y=Y).left_out(ridge)
        # A curve that is off for the most part counts for less.
        sizes = np.median(np.abs(residuals), axis=1)
        weights = self.inputs.weights / np.maximum(sizes / (2 * typical_size(sizes)), 1) ** 2
        return replace(self, inputs=replace(self.inputs, weights=weights / weights.mean()), Y=Y)


def best_point(subsample: Subsample, space: Space) -> Point:
    """The grid indices of the output width, the intercept and λ that suit the square loss."""

    def along(name: str) -> list[Point]:
        axis = space.axes.get(name)
        indices = range(axis.high, max(axis.low - 1, -DECADE), -axis.step) if axis else ()
        return [{name: index} for index in indices] or [{}]

    widths = along("output_gamma")
    spectra = [_output_spectrum(subsample, space.candidate(width).recipe) for width in widths]
    found = []
    for intercept in along("fit_intercept"):
        ridge, Y = _ridge_of(subsample, space.candidate(intercept).recipe)
        path = ridge.residual_path(Y, _PENALTIES, subsample.holdout)
        # The error for each penalty, each width, and each eigenfunction of that width.
        errors = np.array(
            [[ridge.weights @ (r @ basis) ** 2 for _, basis in spectra] for r in path]
        )
        for k, (values, _) in enumerate(spectra):
            penalty, error = _best_penalty(errors[:, k], values)
            lam = round(DECADE * np.log10(penalty / subsample.thinning))
            found.append((error, widths[k] | intercept | {"lam": lam}))
    return min(found, key=lambda each: each[0])[1]


def propose_concurrent(
    subsample: Subsample, relevance: dict[Variable, float], recipe: Recipe
) -> Kernel | None:
    """The concurrent term that helps a recipe most, if any does."""
    least = _LEAST_WEIGHT**2 * max(relevance.values())
    shares = {variable: np.sqrt(share) for variable, share in relevance.items() if share > least}
    subsample = subsample.on_fewer_points(_FEW_POINTS)
    if all(v.levels or len(v.columns) == 1 for v in shares) or len(subsample.points) < 4:
        return None
    grid = Grid(subsample.points, subsample.measure)
    ridge, Y = _ridge_of(subsample, recipe)
    values, basis = _output_spectrum(subsample, recipe)
    penalty = recipe.lam * subsample.thinning

    found: list[tuple[float, Kernel | None]] = [(1 - _GAIN, None)]
    for width in _WIDTHS:
        weights = {v.name: rounded(width * w / sum(shares.values())) for v, w in shares.items()}
        term = Concurrent(weights, rounded(width / 4), _LAG, centred=True)
        features = concurrent_map(term, subsample.inputs, grid)(subsample.inputs.values, grid)
        features -= features.mean(axis=0)  # the intercept takes that part
        # Take out of the features and of Y all that the recipe predicts already. The term is then
        # a regression of Y's residuals on those of the features, as in the Frisch–Waugh theorem.
        tables = (basis.T @ np.dstack([features, Y])).swapaxes(0, 1)
        pairs = zip(tables, penalty / values, strict=True)
        residuals = np.stack([ridge.residuals(*pair, subsample.holdout) for pair in pairs], axis=1)
        errors = _unexplained(residuals * np.sqrt(ridge.weights)[:, None, None], subsample, penalty)
        found.append((errors.min(), rounded(_FACTORS[errors.argmin()]) * term))
    return min(found, key=lambda each: each[0])[1]


def rounded(value: float) -> float:
    """Three significant digits: more would only make a kernel harder to read."""
    return float(f"{value:.3g}")


def _gram(kernel: Kernel, points: TrainingPoints) -> Array:
    """The whole Gram matrix of a kernel that is bound to these points."""
    bound = kernel.bind(points)
    return bound.gram(bound.prepare(points.values), np.arange(len(points.values)))


def _ridge_of(subsample: Subsample, recipe: Recipe) -> tuple[SpectralRidge, Array]:
    """The ridge on a recipe's input kernel, and the curves that it is to fit."""
    mean = np.average(subsample.Y @ subsample.measure, weights=subsample.inputs.weights)
    Y = subsample.Y - mean if recipe.fit_intercept else subsample.Y
    return subsample.ridge(recipe.k_x, intercept=recipe.fit_intercept is True), Y


def _output_spectrum(subsample: Subsample, recipe: Recipe) -> tuple[Array, Array]:
    """The output kernel's eigenvalues σ, and the map from curves to its eigenfunctions.

    Along each eigenfunction, a fit is a ridge regression with the penalty λ/σ.
    """
    axes = tuple(Variable(k, (k,)) for k in range(subsample.points.shape[1]))
    locations = TrainingPoints(subsample.points, subsample.measure, "output_kernel", axes)
    gram = _gram(recipe.k_theta, locations)
    roots = np.sqrt(subsample.measure)[:, None]
    values, vectors = np.linalg.eigh(roots * gram * roots.T)
    return np.maximum(values, 1e-30), roots * vectors


def _best_penalty(errors: Array, values: Array) -> tuple[float, float]:
    """The best λ and its error, from the errors by penalty (rows) and eigenfunction (columns)."""
    logs = np.log(_PENALTIES)
    pairs = zip(np.log(values), errors.T, strict=True)
    totals = np.sum([np.interp(logs - shift, logs, column) for shift, column in pairs], axis=0)
    best = np.flatnonzero(totals <= (1 + _TIE) * totals.min())[-1]
    return _PENALTIES[best], totals[best]


def _unexplained(residuals: Array, subsample: Subsample, penalty: float) -> Array:
    """For each of `_FACTORS`, the share of the last feature that the others cannot predict."""
    errors = np.zeros(len(_FACTORS))
    for split in subsample.holdout.partition(3):
        train, test = (residuals[rows].reshape(-1, residuals.shape[2]) for rows in split)
        ridge = SpectralRidge.of_features(train[:, :-1])
        predicted = ridge.predict(train[:, -1:], penalty / _FACTORS / len(train), test[:, :-1])
        errors += np.sum((test[:, -1:] - predicted) ** 2, axis=0)
    return errors / (np.sum(residuals[..., -1] ** 2) or np.nan)


def _completed(data: TrainingSet, points: Array) -> Array:
    """The mean curve at the points, plus each curve's interpolated deviation from it."""
    mean = typical_curve(data, data.Y, None)
    deviations = data.Y - mean(data.points)[data.place]
    places = np.broadcast_to(data.place, data.Y.shape)
    Y = np.tile(mean(points), (len(data.Y), 1))
    for i, seen in enumerate(data.weights.table() > 0):
        where = data.points[places[i, seen]]
        if points.shape[1] == 1:
            Y[i] += np.interp(points[:, 0], where[:, 0], deviations[i, seen])
        else:
            Y[i] += deviations[i, seen][KDTree(where).query(points)[1]]
    return Y
