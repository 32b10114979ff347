"""What a fitted model makes of its inputs: importance, typical effects and coefficients."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.utils import check_random_state

from convfor.data.domains import Domain
from convfor.data.sample import Sample
from convfor.data.variables import Variable
from convfor.fit.predictor import Predictor
from convfor.functions.base import ConvexFunction
from convfor.numerics import Array, evenly
from convfor.tuned.model import FittedModel

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_VALUES = 7  # a scalar with no more distinct values is shown at each of them
_BINS = 20  # into which the curves' own locations are gathered


def importance(
    model: FittedModel,
    sample: Sample,
    n_repeats: int,
    random_state: int | np.random.RandomState,
    root: bool = False,
) -> pd.DataFrame:
    """The rise in mean squared error, or its root, when a variable is shuffled, by location."""
    check_variables(model)
    rng = check_random_state(random_state)
    seen = ~np.isnan(sample.Y)
    points, place = _gathered(sample.domain, seen)
    counts = np.bincount(place, minlength=len(points))

    def error(inputs: Array) -> Array:
        squares = (sample.Y - model.predictor(inputs, sample.domain))[seen] ** 2
        means = np.bincount(place, squares, len(points)) / np.where(counts, counts, np.nan)
        return np.sqrt(means) if root else means

    # All variables are shuffled in the same orders, so that chance does not rank them.
    orders = [rng.permutation(len(seen)) for _ in range(n_repeats)]
    errors = [
        [
            error(_with_values(sample.X, each, sample.X[np.ix_(order, each.columns)]))
            for order in orders
        ]
        for each in sample.variables
    ]
    names = [variable.name for variable in sample.variables]
    grid = model.tables.y.grid
    on_grid = grid is not None and np.array_equal(points, grid.points)
    return pd.DataFrame(
        np.mean(errors, axis=1) - error(sample.X),
        pd.Index(names, name="variable", tupleize_cols=False),
        model.tables.y.columns(None if on_grid else points),
    )


def _with_values(inputs: Array, variable: Variable, values: Array) -> Array:
    """A copy of encoded inputs, in which one variable has other values."""
    changed = inputs.copy()
    changed[:, variable.columns] = values
    return changed


def check_variables(model: FittedModel) -> None:
    """Refuse a model that does not know the variables."""
    if model.precomputed:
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
    model: FittedModel, X: ArrayLike, name: Hashable, grid: ArrayLike | None
) -> pd.DataFrame:
    """The mean predicted curve with a variable set to each of its typical values."""
    check_variables(model)
    variable = model.variable(name)
    inputs = model.inputs(X)
    domain = model.tables.y.domain(len(inputs), grid)
    labels, values = _typical_values(variable, inputs[:, variable.columns])
    curves = [
        model.predictor(_with_values(inputs, variable, value), domain).mean(axis=0)
        for value in values
    ]
    return pd.DataFrame(curves, pd.Index(labels, name=name), model.tables.y.columns(grid))


def _typical_values(variable: Variable, observed: Array) -> tuple[list[Hashable], Array]:
    """Labels for a few values of a variable, and those values as encoded rows."""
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


def coefficients(model: FittedModel) -> Array:
    """β with h(x)(θ_j) = h(0)(θ_j) + β_j·x, for a model that is linear in x."""
    predictor = model.predictor
    grid = model.tables.y.grid
    if not predictor.inputs.kernel.linear or predictor.terms or grid is None:
        raise AttributeError(
            "coef_ needs a linear kernel and a grid. For any model, use effect(X, variable)."
        )
    width = sum(len(variable.columns) for variable in model.tables.x.variables)
    steps = predictor.inputs(np.eye(width)) - predictor.inputs(np.zeros((1, width)))
    return predictor.outputs(grid.locations) @ steps.T


def shares(predictor: Predictor, loss: ConvexFunction, sample: Sample) -> list[Array]:
    """Each term's share of the residuals under an infimal convolution, with NaN at gaps."""
    transform = predictor.transform
    predicted = predictor(sample.X, sample.domain)
    Y = sample.Y if transform.is_link else transform(sample.Y)
    F = transform.forward(predicted)
    seen = ~np.isnan(Y - F)
    if not seen.any():
        return [np.full(Y.shape, np.nan) for _ in loss.summands()]
    parts = list(loss.split(Y - F, seen * sample.domain.measure, sample.domain.locations, Y))
    if transform.is_link:
        # Each other term moves the mean in turn, and the likelihood takes what is left.
        likelihood = [term.simplify().sees_y for term in loss.summands()].index(True)
        for k in (k for k in range(len(parts)) if k != likelihood):
            F = F + parts[k]
            parts[k] = transform.inverse(F) - predicted
            predicted = predicted + parts[k]
        parts[likelihood] = Y - predicted
    return [np.where(seen, part, np.nan) for part in parts]
