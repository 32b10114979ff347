"""Which input matters where, and how."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils import check_random_state

from .domain import Domain
from .fitting import Predictor
from .kernels import Precomputed
from .numerics import Array, evenly
from .tables.sample import Sample
from .variables import Variable

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_VALUES = 7  # a scalar with no more distinct values is shown at each of them
_BINS = 20  # into which the curves' own locations are gathered


def importance(
    predictor: Predictor, sample: Sample, n_repeats: int, random_state: Any
) -> tuple[Array, Array]:
    """The rise in mean squared error by variable and location, and those locations."""
    _check_variables(predictor)
    rng, X, seen = check_random_state(random_state), sample.X, ~np.isnan(sample.Y)
    points, place = _gathered(sample.domain, seen)
    counts = np.bincount(place, minlength=len(points))

    def error(inputs: Array) -> Array:
        squares = (sample.Y - predictor(inputs, sample.domain))[seen] ** 2
        return np.bincount(place, squares, len(points)) / np.where(counts, counts, np.nan)

    def shuffled(variable: Variable, order: Array) -> Array:
        inputs = X.copy()
        inputs[:, variable.columns] = X[order[:, None], variable.columns]
        return inputs

    orders = [rng.permutation(len(X)) for _ in range(n_repeats)]
    errors = [[error(shuffled(each, order)) for order in orders] for each in sample.variables]
    return np.mean(errors, axis=1) - error(X), points


def _check_variables(predictor: Predictor) -> None:
    kernel = predictor.inputs.kernel
    if isinstance(getattr(kernel, "kernel", kernel), Precomputed):
        raise ValueError("A precomputed kernel hides the variables. Fit to the inputs themselves.")


def _gathered(domain: Domain, seen: Array) -> tuple[Array, Array]:
    """The grid, or a few of the curves' own locations; and the nearest of them to each entry."""
    points, place = domain.index(seen)
    place = np.broadcast_to(place, seen.shape)[seen]
    if domain.shared:
        return points, place
    centres = evenly(points, _BINS)
    return centres, KDTree(centres).query(points)[1][place]


def effect(
    predictor: Predictor, X: Array, domain: Domain, variable: Variable
) -> tuple[Array, list[Hashable]]:
    """The mean predicted curve with the variable set to each of its typical values; and those."""
    _check_variables(predictor)
    labels, values = _typical_values(variable, X[:, variable.columns])
    inputs, curves = X.copy(), []
    for value in values:
        inputs[:, variable.columns] = value
        curves.append(predictor(inputs, domain).mean(axis=0))
    return np.array(curves), labels


def _typical_values(variable: Variable, observed: Array) -> tuple[list[Hashable], Array]:
    if variable.levels is not None:
        return list(variable.levels), np.eye(len(variable.levels))
    if variable.boolean:
        return [False, True], np.array([[0.0], [1.0]])
    if observed.shape[1] == 1:
        values = np.unique(observed)
        if len(values) > _MOST_VALUES:
            values = np.unique(np.quantile(observed, _QUANTILES, method="nearest"))
        return values.tolist(), values[:, None]
    # A curve keeps a realistic shape: the mean of the curves in each fifth by level.
    groups = np.array_split(np.argsort(observed.mean(axis=1)), min(len(_QUANTILES), len(observed)))
    values = np.array([observed[rows].mean(axis=0) for rows in groups])
    return values.mean(axis=1).tolist(), values


def coefficients(predictor: Predictor, n_inputs: int, domain: Domain) -> Array:
    """β with h(x)(θ_j) = h(0)(θ_j) + β_j·x, for a model that is linear in x."""
    steps = predictor.inputs(np.eye(n_inputs)) - predictor.inputs(np.zeros((1, n_inputs)))
    return predictor.outputs(domain.locations) @ steps.T
