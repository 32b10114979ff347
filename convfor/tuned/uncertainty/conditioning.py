"""How one part of a residual curve predicts another.

The common rule is Gaussian, with the form of covariance that predicts best. With S the curves' own
correlation, the forms are S averaged along its diagonals and mixed with the identity, or a few
factors of S and a diagonal. Few curves cannot afford S as it is.

A warm morning may mean one thing in summer and another in winter. So what the common rule leaves
of the curves with the nearest inputs is regressed on their seen parts too.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from convfor.numerics import Array, condition, evenly, first_least, row_blocks, standardiser

_NUGGETS = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-5)
_WINDOWS = (0.5, 0.1, 0.03, 0.0)
_FACTORS = (1, 2, 3, 5, 8, 12)
_TIE = 1e-3  # of two choices whose log errors differ by less, the one tried first stays
_COLUMNS_TRIED = 200  # of many outputs, so many columns decide a choice
_CURVES_TRIED = 300
_FILLINGS = 3
_NEAREST = 80
_FADING = 40  # a neighbour's weight falls by e over so many ranks
_STRENGTHS = (0.0, 0.3, 2.0)  # the nearest curve's weight, against that of the ridge


class Form(NamedTuple):
    """A way to turn curves into a covariance."""

    nugget: float = 0.1  # the share of each variance that owes nothing to other locations
    window: float = 0.03  # the share of the curve over which correlations are averaged
    factors: int = 0  # if not zero, so many take the place of the other two

    def __call__(self, moments: Array) -> Array:
        """The covariance, from the curves' second moments."""
        sizes = np.sqrt(np.diag(moments))
        # Where nothing ever happens, as at night, a value says nothing of the others.
        sizes = np.where(sizes > 1e-6 * sizes.max(), sizes, sizes.max() or 1.0)
        correlation = moments / np.outer(sizes, sizes)
        np.fill_diagonal(correlation, 1)
        if self.factors:
            leading = [len(sizes) - self.factors, len(sizes) - 1]
            values, vectors = eigh(correlation, subset_by_index=leading, check_finite=False)
            correlation = (1 - min(_NUGGETS)) * (vectors * values) @ vectors.T
        else:
            correlation = (1 - self.nugget) * _averaged(correlation, self.window)
        np.fill_diagonal(correlation, 1)
        return correlation * np.outer(sizes, sizes)


def moments(curves: Array) -> Array:
    """The second moments of complete curves."""
    return curves.T @ curves / max(len(curves), 1)


def best_form(curves: Array, folds: Array, widths: tuple[int, ...]) -> Form:
    """The form that best predicts stretches of held-out curves from the rest of them.

    The curves consist of outputs of these ``widths``, side by side.
    """
    curves, gaps = _trial(curves, widths)
    splits = [(moments(curves[folds != k]), curves[folds == k]) for k in np.unique(folds)]

    @cache
    def cost(form: Form) -> float:
        errors = np.full(len(gaps), 1e-300)
        for others, held in splits:
            precision = np.linalg.inv(form(others))
            for k, gap in enumerate(gaps):
                expected = condition(np.where(gap, np.nan, held), precision)[0]
                errors[k] += np.sum((held - expected) ** 2)
        return float(np.log(errors).mean())

    def best(forms: list[Form]) -> Form:
        return forms[first_least([cost(form) for form in forms], _TIE)]

    # One parameter at a time is varied, from the best form so far.
    tried = [Form(nugget) for nugget in _NUGGETS]
    tried += [best(tried)._replace(window=window) for window in _WINDOWS]
    tried += [best(tried)._replace(nugget=nugget) for nugget in _NUGGETS]
    return best(tried + [Form(factors=k) for k in _FACTORS if 2 * k < min(curves.shape)])


def regression(covariance: Array, seen: Array, noise: Array | float = 0.0) -> Array:
    """B such that z[seen] @ B is the expected curve, less white noise of the variance ``noise``."""
    signal = covariance - noise * np.eye(len(seen))
    return np.linalg.solve(covariance[np.ix_(seen, seen)], signal[seen])


def completed(curves: Array, folds: Array, widths: tuple[int, ...]) -> Array:
    """The curves with each gap drawn from its law given the rest, by stochastic EM."""
    seen = ~np.isnan(curves)
    if seen.all():
        return curves
    filled = np.nan_to_num(curves)
    quiet = ~filled.any(axis=0)
    # Each pair's own moment is unbiased, but together they need not be a covariance.
    values, vectors = np.linalg.eigh(filled.T @ filled / np.maximum(seen.T @ (1.0 * seen), 1))
    estimate = (vectors * np.abs(values)) @ vectors.T
    form = Form(nugget=0.01)
    rng = np.random.default_rng(0)
    for step in range(_FILLINGS):
        noise = rng.standard_normal(curves.shape)[:, None]
        means, errors = condition(curves, np.linalg.inv(form(estimate)), noise)
        filled = np.where(quiet, 0.0, means + errors[:, 0])
        estimate = moments(filled)
        if step == 0:
            form = best_form(filled, folds, widths)
    return filled


def nearest_curves(X: Array, inputs: Array, barred: Array | bool = False) -> tuple[Array, Array]:
    """For each row of X, the numbers of the nearest ``inputs`` and their weights.

    Equal inputs and the ``barred`` pairs get no weight.
    """
    scales = standardiser(inputs)[1]
    distances = cdist(X * scales, inputs * scales).round(5)  # so rounding breaks no tie
    distances[(distances == 0) | barred] = np.inf
    numbers = np.argsort(distances, axis=1, kind="stable")[:, :_NEAREST]
    usable = np.isfinite(np.take_along_axis(distances, numbers, 1))
    return numbers, usable * np.exp(-np.arange(numbers.shape[1]) / _FADING)


def local_correction(
    curves: Array, numbers: Array, weights: Array, values: Array, seen: Array, slopes: Array
) -> Array:
    """What weighted neighbours add to ``values @ slopes``, where ``values`` are the seen parts."""
    changes = np.empty((len(values), len(seen)))
    count = numbers.shape[1]
    ridge = np.eye(count) * (np.mean(curves[:, seen] ** 2) * seen.sum() or 1.0)
    for rows in row_blocks(len(values), count * max(count, len(seen))):
        near = curves[numbers[rows]]
        weighted = weights[rows, :, None] * near[..., seen]
        system = weighted @ near[..., seen].swapaxes(1, 2) + ridge
        shares = np.linalg.solve(system, weighted @ values[rows, :, None])
        mixed = (shares * near).sum(axis=1)
        changes[rows] = mixed - mixed[:, seen] @ slopes
    return changes * ~seen


def best_strength(
    curves: Array, inputs: Array, folds: Array, widths: tuple[int, ...], form: Form
) -> float:
    """The factor on the neighbours' weights that best predicts stretches from other folds."""
    curves, gaps = _trial(curves, widths)
    covariance = form(moments(curves))
    rows = evenly(np.arange(len(curves)), _CURVES_TRIED)
    numbers, weights = nearest_curves(inputs[rows], inputs, folds[rows, None] == folds)
    costs = np.zeros(len(_STRENGTHS))
    for seen in (~gap for gap in gaps if not gap.all()):
        values = curves[rows][:, seen]
        slopes = regression(covariance, seen)
        left = (curves[rows] - values @ slopes) * ~seen
        costs[0] += np.log(np.sum(left**2) + 1e-300)
        for k, strength in enumerate(_STRENGTHS[1:], 1):
            changes = local_correction(curves, numbers, strength * weights, values, seen, slopes)
            costs[k] += np.log(np.sum((left - changes) ** 2) + 1e-300)
    return _STRENGTHS[first_least(costs, _TIE)]


def _trial(curves: Array, widths: tuple[int, ...]) -> tuple[Array, list[Array]]:
    """The columns of a few outputs, and the stretches of them to predict from the rest.

    The stretches are the halves and the quarters of all outputs, and of several each whole one.
    """
    count = max(2, _COLUMNS_TRIED * len(widths) // sum(widths))
    chosen = evenly(np.arange(len(widths)), count)
    output = np.repeat(np.arange(len(widths)), widths)
    columns = np.isin(output, chosen)
    way = np.concatenate([np.arange(widths[k]) / widths[k] for k in chosen])
    divisions = [np.floor(2 * way), np.floor(4 * way)]
    if len(widths) > 1:
        divisions.append(output[columns])
    return curves[:, columns], [parts == part for parts in divisions for part in np.unique(parts)]


def _averaged(correlation: Array, window: float) -> Array:
    """The correlation of the same curves, shifted by s places with a weight that falls in |s|."""
    if not window:
        return correlation
    decay = np.exp(-1 / (window * len(correlation)))
    down = correlation.copy()
    up = correlation.copy()
    for k in range(1, len(correlation)):
        down[k, 1:] += decay * down[k - 1, :-1]
        up[-1 - k, :-1] += decay * up[-k, 1:]
    total = down + up - correlation
    return total / np.sqrt(np.outer(np.diag(total), np.diag(total)))
