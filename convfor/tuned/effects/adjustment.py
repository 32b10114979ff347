"""Holding the other variables fixed: how much freedom their effect needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csc_array
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from convfor.data.holdout import Holdout
from convfor.data.variables import Variable
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, first_least, standardiser
from convfor.tuned.baselines import components

_PENALTIES = np.logspace(1, -6, 8)
_UNDERSMOOTHING = 0.2
_ANCHORS = 100
_KNOTS, _UNITS_A_KNOT = (6, 14), 4
_MOST_PAIRED = 12  # columns that are multiplied with each other
_MOST_CURVED = 20  # numbers that get a curve of their own; more are replaced by their components
_DETERMINED = 0.01  # the share of a variable's variance that the others must leave


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The features of the other variables that a regression on some columns must include."""

    features: Array
    penalties: Array  # over each feature's own sum of squares
    correlation: float  # of the errors of two rows of one unit
    free: Array  # the combinations of the columns that the other variables do not determine

    @classmethod
    def of(
        cls,
        D: Array,
        Y: Array,
        X: Array,
        others: Sequence[Variable],
        weights: Array,
        holdout: Holdout,
    ) -> Adjustment:
        """The ridge regression that best predicts both D and the complete Y for held-out units.

        The slope's bias is the product of what that misses of the two, and no band allows for it.
        So the ridge gets less penalty than predicts best, and is applied again to its residuals.
        """
        k, roots = D.shape[1], np.sqrt(weights)[:, None]
        centred = D - np.average(D, axis=0, weights=weights)
        spread = (roots * centred).T @ (roots * centred)
        main, free = np.c_[D, components(Y, 8)], np.eye(k)
        candidates, costs = [], []
        for ridge in _ridges(X, others, weights, holdout):
            for penalty in _PENALTIES if others else _PENALTIES[:1]:
                own, errors = np.hsplit(roots * ridge.residuals(main, penalty, holdout), [k])
                errors = errors - own @ np.linalg.lstsq(own, errors, rcond=None)[0]
                shares, axes = eigh(own.T @ own, spread)
                if (shares > _DETERMINED).sum() < free.shape[1]:
                    free = axes[:, shares > _DETERMINED]
                candidates.append((ridge, _UNDERSMOOTHING * penalty, _correlation(errors, holdout)))
                costs.append(np.log([*shares.clip(1e-12), np.sum(errors**2) + 1e-300]).sum())
        ridge, penalty, correlation = candidates[first_least(costs)]
        shrunk = (penalty / (ridge.spectrum[1:] + penalty)) ** 2
        used = shrunk < 0.98
        return cls(
            ridge.scores[:, 1:][:, used], shrunk[used] / (1 - shrunk[used]), correlation, free
        )


def totals(units: Array) -> csc_array:
    """The matrix that adds up the rows of each unit."""
    return csc_array((np.ones(len(units)), units, np.arange(len(units) + 1)))


def _correlation(errors: Array, holdout: Holdout) -> float:
    sizes, squares = np.bincount(holdout.codes), np.sum(errors**2)
    if sizes.max() == 1 or not squares:
        return 0.0
    products = np.sum((totals(holdout.codes) @ errors) ** 2) - squares
    return float(np.clip(products / (sizes @ (sizes - 1)) / (squares / len(errors)), 0, 0.9))


def _ridges(
    X: Array, variables: Sequence[Variable], weights: Array, holdout: Holdout
) -> Iterator[SpectralRidge]:
    """Regressions on the variables: straight, bent, freely curved, and with interactions.

    A few units could not tell the freer ones apart, and would pay for them with a wide band.
    """
    room = (len(X) if holdout.in_order else holdout.count) / _UNITS_A_KNOT
    blocks = [_standard(X[:, each.columns]) for each in variables]
    tables = [straight := np.hstack([np.zeros((len(X), 1)), *blocks])]
    numbers = [
        components(block, 2)
        for block, each in zip(blocks, variables, strict=True)
        if each.levels is None and len(np.unique(block)) > 2
    ]
    bent = straight
    if numbers:
        curved = components(np.hstack(numbers), _MOST_CURVED)
        tables.append(bent := np.c_[straight, curved**2])
        for knots in (count for count in _KNOTS if count <= room):
            tables.append(np.c_[bent, 3 * SplineTransformer(knots).fit_transform(curved)])
    if room >= _KNOTS[0] and (len(blocks) > 1 or numbers and straight.shape[1] > 2):
        main = components(straight[:, 1:], _MOST_PAIRED)
        pairs = PolynomialFeatures(include_bias=False).fit_transform(main)
        anchors = min(_ANCHORS, len(X))
        kernel = Nystroem(gamma=0.5 / len(blocks), n_components=anchors, random_state=0)
        tables += [
            np.c_[straight, pairs],
            np.c_[bent, pairs / 2, 4 * kernel.fit_transform(straight)],
        ]
    return (SpectralRidge.of_features(table, weights) for table in tables)


def _standard(block: Array) -> Array:
    centre, factors = standardiser(block, None, [range(block.shape[1])])
    return (block - centre) * factors
