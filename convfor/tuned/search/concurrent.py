"""A concurrent term worth trying, found from the square loss's held-out residuals."""

from __future__ import annotations

import numpy as np

from convfor.data.domains import Grid
from convfor.fit.linalg.concurrent import concurrent_map
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.recipe import Recipe
from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import Concurrent
from convfor.numerics import Array
from convfor.tuned.search.closed_form import output_spectrum, ridge_of
from convfor.tuned.search.evidence import rounded
from convfor.tuned.search.learning import LearnedKernel
from convfor.tuned.search.subsample import Subsample

_MOST_POINTS = 24
_WIDTHS = (0.1, 0.7)  # the sums of the variables' weights
_LAG = 0.04  # about an hour of a day
_FACTORS = 10 ** np.arange(-2.5, 3.1, 0.5)
_SEEN = 0.1  # the term leaves out variables with less than this share of the largest weight
_GAIN = 0.02  # what lowers the error by less is not worth its cost


def propose_concurrent(learned: LearnedKernel, recipe: Recipe) -> Kernel | None:
    """The concurrent term that helps a recipe most, if any does."""
    shares = {variable: np.sqrt(share) for variable, share in learned.relevance.items()}
    seen = {v: share for v, share in shares.items() if share > _SEEN * max(shares.values())}
    subsample = learned.subsample.on_fewer_points(_MOST_POINTS)
    if all(v.levels or len(v.columns) == 1 for v in seen) or len(subsample.points) < 4:
        return None
    grid, inputs = Grid(subsample.points, subsample.measure), subsample.inputs
    (ridge, Y), (values, vectors) = ridge_of(subsample, recipe), output_spectrum(subsample, recipe)
    penalty = recipe.lam * subsample.thinning

    best, least = None, 1 - _GAIN
    for width in _WIDTHS:
        weights = {v.name: rounded(width * share / sum(seen.values())) for v, share in seen.items()}
        term = Concurrent(weights, rounded(width / 4), _LAG, centred=True)
        features = concurrent_map(term, inputs, grid)(inputs.values, grid)
        features -= features.mean(axis=0)  # the intercept takes that part
        turned = (vectors.T @ np.dstack([features, Y])).swapaxes(0, 1)
        each = zip(turned, penalty / values, strict=True)
        left = np.stack([ridge.residuals(t, p, subsample.holdout) for t, p in each], axis=1)
        errors = _errors(left * np.sqrt(ridge.weights)[:, None, None], subsample, penalty)
        if errors.min() < least:
            best, least = rounded(_FACTORS[errors.argmin()]) * term, errors.min()
    return best


def _errors(left: Array, subsample: Subsample, penalty: float) -> Array:
    """For each factor, the share of the curves' residuals that the features' cannot predict."""
    errors = np.zeros(len(_FACTORS))
    for rows in subsample.holdout.partition(3):
        train, test = (left[each].reshape(-1, left.shape[2]) for each in rows)
        ridge = SpectralRidge.of_features(train[:, :-1])
        predicted = ridge.predict(train[:, -1:], penalty / _FACTORS / len(train), test[:, :-1])
        errors += np.sum((test[:, -1:] - predicted) ** 2, axis=0)
    return errors / (np.sum(left[..., -1] ** 2) or np.nan)
