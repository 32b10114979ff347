"""A concurrent term worth trying, found by cross-validating the square loss in closed form."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..domain import Grid
from ..fitting import Recipe
from ..kernels import Concurrent, Kernel
from ..linalg.concurrent import concurrent_map
from ..numerics import Array
from .evidence import rounded
from .learning import Learned
from .survey import ClosedFold, Survey, best_ridge

_MOST_POINTS = 48
_WIDTHS = (0.1, 0.7)  # the sums of the variables' weights
_FACTORS = 10 ** np.arange(-2.5, 3.1, 0.5)
_SEEN = 0.1  # the term leaves out variables with less than this share of the largest weight
_GAIN = 0.02  # what lowers the error by less is not worth its cost


def propose_concurrent(learned: Learned, survey: Survey, recipe: Recipe) -> Kernel | None:
    """The concurrent term that helps a recipe most, if any does."""
    shares = np.sqrt(learned.family.relevance(learned.logarithms))
    pairs = zip(learned.family.variables, shares, strict=True)
    seen = {variable: share for variable, share in pairs if share > _SEEN * shares.max()}
    overview = survey.overview.on_fewer_points(_MOST_POINTS)
    if all(v.levels or len(v.columns) == 1 for v in seen) or len(overview.points) < 4:
        return None
    survey, grid = replace(survey, overview=overview), Grid(overview.points, overview.measure)
    outputs = survey.outputs(recipe.k_theta)
    folds = list(survey.closed(recipe, outputs))
    ridge, alone = best_ridge(folds)

    best, least = None, (1 - _GAIN) * alone
    for width in _WIDTHS:
        weights = {v.name: rounded(width * share / shares.sum()) for v, share in seen.items()}
        term = Concurrent(weights, rounded(width / 4), centred=True)
        features = concurrent_map(term, overview.inputs, grid)(overview.inputs.values, grid)
        features -= features.mean(axis=0)  # the intercept takes that part
        features *= np.sqrt(np.outer(overview.inputs.weights, overview.measure))[..., None]
        turned = outputs.vectors.T.astype(np.float32) @ features.astype(np.float32)
        errors = sum(_errors(fold, turned, ridge) for fold in folds)
        if np.min(errors) < least:
            best, least = rounded(_FACTORS[np.argmin(errors)]) * term, np.min(errors)
    return best


def _errors(fold: ClosedFold, features: Array, ridge: float) -> Array:
    """The held-out squared error with more features, for each factor on their kernel."""
    train, test, inputs, _ = fold.rows
    n, m, q = len(train), *features.shape[1:]
    left = inputs.vectors.T.astype(np.float32)
    rotated = (left @ features[train].reshape(n, -1)).reshape(n * m, q).astype(float)
    roots = np.sqrt(fold.variances(ridge)).reshape(-1, 1)
    white = rotated / roots
    values, vectors = np.linalg.eigh(white.T @ white)
    pull = vectors.T @ (white.T @ (fold.scores.reshape(-1, 1) / roots))
    solutions = vectors @ (pull / (np.maximum(values, 0)[:, None] + 1 / _FACTORS))
    inside = (solutions.T @ rotated.T).reshape(-1, n, m)
    outside = (solutions.T @ features[test].reshape(-1, q).T).reshape(len(_FACTORS), -1, m)
    return np.sum((fold.missed(fold.scores - inside, ridge) - outside) ** 2, axis=(1, 2))
