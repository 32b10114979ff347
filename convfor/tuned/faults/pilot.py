"""Ridge regressions on tables with gaps, whose held-out predictions come in closed form.

They find the faults before any search, so the flags do not depend on the user's loss or λ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.holdout import Holdout
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, evenly, first_least
from convfor.tuned.faults import rules

_PENALTIES = np.logspace(1, -6, 12)  # for weights that sum to 1
_PROBES = 24  # columns that choose the penalty


@dataclass(frozen=True, eq=False)
class Pilot:
    """A fitted ridge regression, with the held-out predictions of its own rows."""

    coef: Array
    intercept: Array
    held_out: Array

    def __call__(self, features: Array) -> Array:
        """Predict other rows."""
        return features @ self.coef + self.intercept


def fit_pilot(
    features: Array,
    Y: Array,
    holdout: Holdout,
    weights: Array | None = None,
    guess: Array | float = 0.0,
) -> Pilot:
    """Fit with the penalty of least held-out error. Gaps in Y start at ``guess``."""
    ridge, gaps = SpectralRidge.of_features(features, weights), np.isnan(Y)
    span = Y[~gaps].min(initial=0), Y[~gaps].max(initial=0)  # or a sparse column may run away
    Y, shares = np.where(gaps, guess, Y), np.maximum(ridge.weights @ ~gaps, 1 / len(Y))

    def solve(Y: Array, shares: Array, penalty: float) -> tuple[Array, Array]:
        fitted = ridge.predict(Y, penalty)
        # Where a column has gaps, each of its other entries pulls the fit the harder.
        return fitted, fitted + (Y - fitted - ridge.residuals(Y, penalty, holdout)) / shares

    probes = evenly(np.arange(Y.shape[1]), _PROBES)
    misses = ((Y[:, probes] - solve(Y[:, probes], shares[probes], p)[1]) for p in _PENALTIES)
    errors = [ridge.weights @ (miss**2 * ~gaps[:, probes]).sum(axis=1) for miss in misses]
    penalty = _PENALTIES[first_least(errors, 1e-6 * min(errors))]
    fitted, held_out = solve(Y, shares, penalty)
    for filling in range(3 if gaps.any() else 0):  # expectation–maximisation, from a long step
        Y = np.where(gaps, np.clip(fitted if filling else held_out, *span), Y)
        fitted, held_out = solve(Y, shares, penalty)
    coef = ridge.axes @ ridge.coefficients(Y, penalty)[1:]
    return Pilot(coef, ridge.weights @ Y - ridge.centre @ coef, held_out)


def from_distant_rows(features: Array, Y: Array, holdout: Holdout) -> Array:
    """Predict each row of a complete table from rows far from it in the table.

    A run of faulty rows cannot then vouch for itself, even with time among the inputs.
    """
    penalties = _PENALTIES[::3]
    blocks = holdout.codes // max(round(rules.DISTANT * holdout.count), 1)
    predicted = np.zeros((len(penalties), *Y.shape))
    for block in range(blocks.max() + 1):
        if (far := np.abs(blocks - block) > 1).any():
            ridge, own = SpectralRidge.of_features(features[far]), blocks == block
            predicted[:, own] = [ridge.predict(Y[far], p, features[own]) for p in penalties]
    errors = np.sum((predicted - Y) ** 2, axis=(1, 2))
    return predicted[first_least(errors, 1e-6 * errors.min())]
