"""How one part of a residual curve goes with another: a covariance, in the form that predicts best.

With S the curves' own correlation, the forms are S averaged along its diagonals and mixed with the
identity, or a few factors of S and a diagonal. Few curves cannot afford S as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convfor.numerics import Array

_NUGGETS = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-5)
_REACHES = (0.5, 0.1, 0.03, 0.0)
_FACTORS = (1, 2, 3, 5, 8, 12)
_TIE = 1e-3  # of two forms whose errors differ by less, the one tried first stays
_FILLINGS = 3


class Form(NamedTuple):
    """A way to turn curves into a covariance."""

    nugget: float = 0.1  # the share of each variance that owes nothing to other locations
    reach: float = 0.03  # the share of the curve over which correlations are averaged
    factors: int = 0  # if not zero, so many take the place of the other two

    def __call__(self, moments: Array) -> Array:
        """The covariance, from the curves' second moments."""
        sizes = np.sqrt(np.diag(moments))
        # Where nothing ever happens, as at night, a value says nothing of the others.
        sizes = np.where(sizes > 1e-6 * sizes.max(), sizes, sizes.max() or 1.0)
        shared = moments / np.outer(sizes, sizes)
        np.fill_diagonal(shared, 1)
        if self.factors:
            values, vectors = (a[..., -self.factors :] for a in np.linalg.eigh(shared))
            shared = (1 - min(_NUGGETS)) * (vectors * values) @ vectors.T
        else:
            shared = (1 - self.nugget) * _slid(shared, self.reach)
        np.fill_diagonal(shared, 1)
        return shared * np.outer(sizes, sizes)


def moments(curves: Array) -> Array:
    """The second moments of complete curves."""
    return curves.T @ curves / max(len(curves), 1)


def best_form(curves: Array, folds: Array, widths: tuple[int, ...]) -> Form:
    """The form that best predicts stretches of held-out curves from the rest of them.

    The curves consist of outputs of these ``widths``, side by side.
    """
    splits = [(moments(curves[folds != k]), curves[folds == k]) for k in np.unique(folds)]
    gaps, costs = list(stretches(widths)), {}

    def cost(form: Form) -> float:
        errors = np.full(len(gaps), 1e-300)
        for own, held in splits:
            precision = np.linalg.inv(form(own))
            pulls = precision @ held.T
            for k, gap in enumerate(gaps):
                errors[k] += np.sum(np.linalg.solve(precision[np.ix_(gap, gap)], pulls[gap]) ** 2)
        return float(np.log(errors).mean())

    def best(forms: list[Form]) -> Form:
        costs.update({form: cost(form) for form in forms if form not in costs})
        least = min(costs.values())
        return next(form for form, value in costs.items() if value <= least + _TIE)

    form = best([Form(nugget) for nugget in _NUGGETS])
    form = best([form._replace(reach=reach) for reach in _REACHES])
    form = best([form._replace(nugget=nugget) for nugget in _NUGGETS])
    return best([Form(factors=count) for count in _FACTORS if 2 * count < min(curves.shape)])


def regression(covariance: Array, seen: Array) -> Array:
    """B such that z[seen] @ B is the expected curve. A seen value is expected from the others."""
    precision = np.linalg.inv(covariance[np.ix_(seen, seen)])
    slopes = precision @ covariance[seen]
    slopes[:, seen] = np.eye(len(precision)) - precision / np.diag(precision)
    return slopes


def completed(curves: Array, folds: Array, widths: tuple[int, ...]) -> Array:
    """The curves with each gap drawn from its law given the rest, by stochastic EM."""
    if not (gaps := np.isnan(curves)).any():
        return curves
    filled, counts = np.nan_to_num(curves), (~gaps).T @ (~gaps * 1.0)
    # Each pair's own moment is unbiased, but together they need not be a covariance.
    values, vectors = np.linalg.eigh(filled.T @ filled / np.maximum(counts, 1))
    estimate, form = (vectors * np.abs(values)) @ vectors.T, Form(nugget=0.01)
    quiet, rng = ~filled.any(axis=0), np.random.default_rng(0)
    for step in range(_FILLINGS):
        covariance = form(estimate)
        draws = rng.standard_normal(curves.shape) @ np.linalg.cholesky(covariance).T
        filled = draws + expected(curves - draws, covariance)
        filled[:, quiet] = 0
        estimate = moments(filled)
        form = form if step else best_form(filled, folds, widths)
    return filled


def expected(curves: Array, covariance: Array) -> Array:
    """The curves with each gap at its expected value."""
    filled, precision = np.nan_to_num(curves), np.linalg.inv(covariance)
    for gap, rows in patterns(np.isnan(curves)):
        pulls = precision[gap] @ filled[rows].T
        filled[np.ix_(rows, gap)] = -np.linalg.solve(precision[np.ix_(gap, gap)], pulls).T
    return filled


def patterns(table: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of a boolean table, and the numbers of the rows that equal it."""
    rows: dict[bytes, list[int]] = {}
    for k, packed in enumerate(np.packbits(table, axis=1)):
        rows.setdefault(packed.tobytes(), []).append(k)
    return ((table[same[0]], np.array(same)) for same in rows.values())


def _slid(correlation: Array, reach: float) -> Array:
    """The correlation of the same curves, shifted by s places with a weight that falls in |s|."""
    if not reach:
        return correlation
    decay = np.exp(-1 / (reach * len(correlation)))
    down, up = correlation.copy(), correlation.copy()
    for k in range(1, len(correlation)):
        down[k, 1:] += decay * down[k - 1, :-1]
        up[-1 - k, :-1] += decay * up[-k, 1:]
    total = down + up - correlation
    return total / np.sqrt(np.outer(np.diag(total), np.diag(total)))


def stretches(widths: tuple[int, ...]) -> Iterator[Array]:
    """The halves and the quarters of all outputs, and each whole output."""
    way = np.concatenate([np.arange(width) / width for width in widths])
    owners = np.repeat(np.arange(len(widths)), widths)
    for parts in (np.floor(2 * way), np.floor(4 * way), owners):
        if parts is not owners or len(widths) > 1:
            yield from (parts == part for part in np.unique(parts))
