"""Ridge regressions whose held-out predictions come in closed form.

They find the faults before any search, so the flags do not depend on the user's loss or λ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...numerics import Array, evenly
from .. import rules

_PENALTIES = np.logspace(-6, 1, 12)  # for weights that sum to 1
_PROBES = 24  # columns that choose the penalty


@dataclass(frozen=True, eq=False)
class Ridge:
    """A fitted ridge regression, with the leave-one-out predictions of its own rows."""

    coef: Array
    intercept: Array
    held_out: Array

    def __call__(self, features: Array) -> Array:
        """Predict other rows."""
        return features @ self.coef + self.intercept


def ridge(features: Array, Y: Array, weights: Array, guess: Array | float = 0.0) -> Ridge:
    """Fit with the penalty of least leave-one-out error. Gaps in Y start at ``guess``."""
    weights, gaps = weights / weights.sum(), np.isnan(Y)
    centre, spectrum, axes, scores = _diagonalise(features, weights)
    Y = np.where(gaps, guess, Y)

    shares = np.maximum(weights @ ~gaps, 1 / len(Y))

    def solve(Y: Array, shares: Array, penalty: float) -> tuple[Array, Array, Array]:
        coef = (scores.T * weights) @ Y / (spectrum + penalty)[:, None]
        fitted = scores @ coef + weights @ Y
        leverage = weights * (1 + scores**2 @ (1 / (spectrum + penalty)))
        # Where a column has gaps, each of its other entries pulls the fit the harder.
        pull = (leverage / np.maximum(1 - leverage, 1e-9))[:, None] / shares
        return coef, fitted, fitted - pull * (Y - fitted)

    probes = evenly(np.argsort(-(weights @ Y**2), kind="stable"), _PROBES)
    probed, seen = Y[:, probes], ~gaps[:, probes]
    penalty = min(
        _PENALTIES[::-1],
        key=lambda p: weights @ ((probed - solve(probed, shares[probes], p)[2]) ** 2 * seen).sum(1),
    )
    coef, fitted, held_out = solve(Y, shares, penalty)
    for filling in range(3 if gaps.any() else 0):  # expectation–maximisation, from a long step
        Y = np.where(gaps, fitted if filling else held_out, Y)
        coef, fitted, held_out = solve(Y, shares, penalty)
    coef = axes @ coef
    return Ridge(coef, weights @ Y - centre @ coef, held_out)


def from_distant_rows(features: Array, Y: Array) -> Array:
    """Predict each row of a complete table from rows far from it in the table.

    A run of faulty rows cannot then vouch for itself, even with time among the inputs.
    """
    n, penalties = len(Y), _PENALTIES[2::3]
    blocks = np.arange(n) // max(round(rules.DISTANT * n), 1)
    predicted = np.zeros((len(penalties), *Y.shape))
    for block in range(blocks[-1] + 1):
        far, own = np.abs(blocks - block) > 1, blocks == block
        if count := np.count_nonzero(far):
            centre, spectrum, axes, scores = _diagonalise(features[far], np.full(count, 1 / count))
            left, right = (features[own] - centre) @ axes, scores.T @ Y[far] / count
            predicted[:, own] = left / (spectrum + penalties[:, None, None]) @ right
            predicted[:, own] += Y[far].mean(axis=0)
    return min(predicted, key=lambda candidate: np.sum((candidate - Y) ** 2))


def _diagonalise(features: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    centre = weights @ features
    centred = features - centre
    spectrum, axes = np.linalg.eigh((centred.T * weights) @ centred)
    return centre, np.maximum(spectrum, 0), axes, centred @ axes
