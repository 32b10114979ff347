"""Conformal calibration of prediction bands on out-of-fold residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..numerics import Array, check_number, evenly, row_blocks

_MAX_STEPS = 5000
_ENOUGH_POINTS = 100_000
_NO_MASS = 1e-6


@dataclass(frozen=True)
class Calibration:
    """The distribution of a conformity score, as the number of curves at or below each value."""

    scores: Array
    counts: Array
    n_curves: int
    exponent: float = 1.0  # the share of a whole curve that the scores have seen

    def reaches(self, coverage: float) -> bool:
        """Whether there are curves enough for this coverage."""
        check_number(coverage, "coverage", 0, 1, ends="()")
        return (self.n_curves + 1) * coverage <= self.n_curves + 1e-9

    def multiplier(self, coverage: float) -> float:
        """The score of rank (n + 1)·coverage: how many units the band extends."""
        n = self.n_curves
        if not self.reaches(coverage):
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            most = math.floor(1000 * n / (n + 1)) / 1000
            raise ValueError(
                f"Too few curves for coverage={coverage:g}: that takes at least {needed} good "
                f"training curves, and there are {n}. Add curves"
                + (f", or ask for a coverage of at most {most:g}." if n else ".")
            )
        rank = min((n + 1) * coverage**self.exponent, self.counts[-1])
        return float(self.scores[np.searchsorted(self.counts, rank - 1e-9)])


def calibrate(
    sizes: Array, chances: Array, width: float, memory: float = np.inf
) -> tuple[Calibration, Calibration]:
    """Calibrate for whole curves and for single points.

    ``sizes`` holds |residual| / σ for the good curves, with NaN at gaps, ``chances`` the
    probability that each point is bad, and ``width`` the number of points of a whole curve.
    Cutting the flagged points off would cut off the good points' own tail, so each point counts
    with its probability of being good. Without bad points this is plain conformal calibration.
    A curve that lies k rows before the last has the weight exp(−k / ``memory``).
    """
    rows, m = np.flatnonzero((~np.isnan(sizes)).any(axis=1)), sizes.shape[1]
    if not len(rows):
        return (Calibration(np.zeros(0), np.zeros(0), 0),) * 2
    weights, peaks, total = np.exp((np.arange(len(sizes)) - rows[-1]) / memory)[:, None], [], 0.0
    for block in row_blocks(len(rows), m, _ENOUGH_POINTS):
        values, good = _largest_first(sizes[rows[block]], chances[rows[block]])
        # A point is its curve's largest good one if it is good and all larger ones are bad.
        masses = good * np.cumprod(np.c_[np.ones(len(good)), 1 - good[:, :-1]], axis=1)
        masses *= weights[rows[block]]
        peaks.append(np.stack([values[masses > _NO_MASS], masses[masses > _NO_MASS]]))
        total += good.sum()
    some = evenly(rows, max(_ENOUGH_POINTS // m, 100))
    values, good = _largest_first(sizes[some], chances[some])
    (tops, masses), n, worth = np.hstack(peaks), len(rows), weights[rows].sum()
    return (
        _tally(tops, masses, n, worth, min(1.0, total / max(n * width, 1))),
        _tally(values, good * weights[some], n, worth, 1.0),
    )


def _largest_first(sizes: Array, chances: Array) -> Array:
    """Each curve's sizes in falling order, and the chance that each of them is good."""
    pairs = np.where(np.isnan(sizes), 0.0, [sizes, 1 - chances.astype(float)])
    return np.take_along_axis(pairs, np.argsort(-pairs[:1], axis=2), 2)


def _tally(sizes: Array, masses: Array, n: int, worth: float, exponent: float) -> Calibration:
    """The n curves have the weight ``worth`` together, and a new one has 1."""
    kept = masses > _NO_MASS
    if not kept.any():
        return Calibration(np.zeros(0), np.zeros(0), 0)
    order = np.argsort(sizes[kept])
    scores, counts = sizes[kept][order], masses[kept][order].cumsum()
    thinned = np.arange(len(scores) - 1, -1, -1 - len(scores) // _MAX_STEPS)[::-1]
    factor = (n + 1) * worth / (worth + 1) / counts[-1]
    return Calibration(scores[thinned], counts[thinned] * factor, n, exponent)
