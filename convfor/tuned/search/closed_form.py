"""The square loss's held-out error in closed form, which tells a search where to start."""

from __future__ import annotations

import numpy as np

from convfor.data.variables import Variable
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.recipe import Recipe
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array
from convfor.tuned.search.space import STEP, TICKS, Space
from convfor.tuned.search.subsample import Subsample

_PENALTIES = np.logspace(-10, 2, 25)
_TIE = 0.005  # of penalties whose errors differ by less, the larger gives quicker fits


def best_ticks(subsample: Subsample, space: Space) -> dict[str, int]:
    """Those of the output width, the intercept and λ."""

    def along(name: str) -> list[dict[str, int]]:
        if not (axis := space.axes.get(name)):
            return [{}]
        ticks = range(axis.high, axis.low - 1, -1 if axis.options else -STEP)
        return [{name: tick} for tick in ticks if tick > -TICKS] or [{}]

    widths = [(w, output_spectrum(subsample, space.recipe_at(w))) for w in along("output_gamma")]
    found = []
    for intercept in along("fit_intercept"):
        ridge, Y = ridge_of(subsample, space.recipe_at(intercept))
        residuals = ridge.residual_path(Y, _PENALTIES, subsample.holdout)
        errors = np.array(
            [[ridge.weights @ (r @ v) ** 2 for _, (_, v) in widths] for r in residuals]
        )
        for k, (width, (values, _)) in enumerate(widths):
            penalty, error = _best_penalty(errors[:, k], values)
            lam = round(TICKS * np.log10(penalty / subsample.thinning))
            found.append((error, width | intercept | {"lam": lam}))
    return min(found, key=lambda each: each[0])[1]


def ridge_of(subsample: Subsample, recipe: Recipe) -> tuple[SpectralRidge, Array]:
    """The ridge on a recipe's input kernel, and the curves that it is to fit."""
    Y, weights = subsample.Y, subsample.inputs.weights
    if recipe.fit_intercept:
        Y = Y - np.average(Y @ subsample.measure, weights=weights)
    return subsample.ridge(recipe.k_x, intercept=recipe.fit_intercept is True), Y


def output_spectrum(subsample: Subsample, recipe: Recipe) -> tuple[Array, Array]:
    """The output kernel's eigenvalues σ, and the map from curves to its eigenfunctions.

    Along each of those, a fit is a ridge regression with the penalty λ/σ.
    """
    points, roots = subsample.points, np.sqrt(subsample.measure)[:, None]
    axes = tuple(Variable(k, (k,)) for k in range(points.shape[1]))
    kernel = recipe.k_theta.bind(TrainingPoints(points, subsample.measure, "output_kernel", axes))
    gram = kernel.gram(kernel.prepare(points), np.arange(len(points)))
    values, vectors = np.linalg.eigh(roots * gram * roots.T)
    return np.maximum(values, 1e-30), roots * vectors


def _best_penalty(errors: Array, values: Array) -> tuple[float, float]:
    """From a table with a row for each penalty and a column for each eigenfunction."""
    logs = np.log(_PENALTIES)
    totals = np.sum([np.interp(logs - s, logs, e) for s, *e in np.c_[np.log(values), errors.T]], 0)
    best = np.flatnonzero(totals <= (1 + _TIE) * totals.min())[-1]
    return _PENALTIES[best], totals[best]
