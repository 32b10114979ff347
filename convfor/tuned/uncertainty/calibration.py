"""Conformal calibration of prediction bands on out-of-fold residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convfor.data.holdout import Holdout
from convfor.data.notice import warn
from convfor.numerics import Array, check_number, evenly, row_blocks
from convfor.tuned.faults import rules

_MAX_STEPS = 5000
_ENOUGH_POINTS = 100_000
_NO_MASS = 1e-6


@dataclass(frozen=True, eq=False)
class CalibrationWeights:
    """How much each held-out curve counts, where a new one counts 1.

    The curves of a group share one weight (Lee, Barber and Willett 2023). In time order it fades
    with the age of the group's latest curve.
    """

    units: Array  # numbered from 0
    weights: Array

    @classmethod
    def of(cls, holdout: Holdout) -> CalibrationWeights:
        """Of the rows of a holdout."""
        units = holdout.codes
        fading = np.exp(-np.arange(len(units))[::-1] * holdout.in_order / rules.RECENT) + 1e-300
        latest = np.zeros(len(units))
        np.maximum.at(latest, units, fading)
        return cls(units, fading / np.bincount(units, fading)[units] * latest[units])

    @property
    def worth(self) -> float:
        """The weight of all curves."""
        return float(self.weights.sum())

    @property
    def n_groups(self) -> int | None:
        """The number of groups, unless each curve stands alone."""
        count = len(np.unique(self.units))
        return count if count < len(self.units) else None

    def warn_beyond(self, level: float, what: str) -> None:
        """Warn if a new curve may well lie beyond all of these, at this level."""
        count = self.n_groups or len(self.units)
        _warn_if_few(count, "groups" if self.n_groups else "curves", level, what)


@dataclass(frozen=True)
class Calibration:
    """The distribution of a conformity score, as the number of curves at or below each value."""

    scores: Array
    counts: Array
    n_curves: int
    exponent: float = 1.0  # the share of a whole curve that the scores have seen
    n_groups: int | None = None

    @classmethod
    def none(cls) -> Calibration:
        """That of no curves."""
        return cls(np.zeros(0), np.zeros(0), 0)

    def multiplier(self, coverage: float) -> float:
        """The score of rank (n + 1)·coverage: how many units the band extends."""
        n = self.n_curves
        check_number(coverage, "coverage", 0, 1, ends="()")
        if self.n_groups:
            _warn_if_few(self.n_groups, "groups", coverage, f"coverage={coverage:g}")
        elif n < (needed := _needed(coverage)):
            most = math.floor(1000 * n / (n + 1)) / 1000
            raise ValueError(
                f"Too few curves for coverage={coverage:g}: that takes at least {needed} good "
                f"training curves, and there are {n}. Add curves"
                + (f", or ask for a coverage of at most {most:g}." if n else ".")
            )
        rank = min((n + 1) * coverage**self.exponent, self.counts[-1])
        return float(self.scores[np.searchsorted(self.counts, rank - 1e-9)])


def _needed(level: float) -> int:
    """The least n with (n + 1)·level ≤ n."""
    return math.ceil(level / (1 - level) - 1e-9)


def _warn_if_few(count: int, things: str, level: float, what: str) -> None:
    if count < _needed(level):
        warn(
            f"Too few {things} for {what}: that takes at least {_needed(level)}, and there are "
            f"{count}. The result reaches as far as the largest held-out error, which may not be "
            f"far enough. Add {things}, or ask for less."
        )


def calibrate(
    sizes: Array, chances: Array, width: float, tally: CalibrationWeights
) -> tuple[Calibration, Calibration]:
    """Calibrate for whole curves and for single points.

    ``sizes`` holds |residual| / σ for the good curves, with NaN at gaps, ``chances`` the
    probability that each point is bad, and ``width`` the number of points of a whole curve.
    Cutting the flagged points off would cut off the good points' own tail, so each point counts
    with its probability of being good. Without bad points this is plain conformal calibration.
    """
    rows, m = np.flatnonzero((~np.isnan(sizes)).any(axis=1)), sizes.shape[1]
    if not len(rows):
        return Calibration.none(), Calibration.none()
    weights, peaks, total = tally.weights[:, None], [], 0.0
    for block in row_blocks(len(rows), m, _ENOUGH_POINTS):
        values, good = _largest_first(sizes[rows[block]], chances[rows[block]])
        # A point is its curve's largest good one if it is good and all larger ones are bad.
        masses = good * np.cumprod(np.c_[np.ones(len(good)), 1 - good[:, :-1]], axis=1)
        masses *= weights[rows[block]]
        peaks.append(np.stack([values[masses > _NO_MASS], masses[masses > _NO_MASS]]))
        total += good.sum()
    some = evenly(rows, max(_ENOUGH_POINTS // m, 100))
    values, good = _largest_first(sizes[some], chances[some])
    (tops, masses), tally = (
        np.hstack(peaks),
        CalibrationWeights(tally.units[rows], tally.weights[rows]),
    )
    return (
        _counted(tops, masses, tally, min(1.0, total / max(len(rows) * width, 1))),
        _counted(values, good * weights[some], tally, 1.0),
    )


def _largest_first(sizes: Array, chances: Array) -> Array:
    """Each curve's sizes in falling order, and the chance that each of them is good."""
    pairs = np.where(np.isnan(sizes), 0.0, [sizes, 1 - chances.astype(float)])
    return np.take_along_axis(pairs, np.argsort(-pairs[:1], axis=2), 2)


def _counted(
    sizes: Array, masses: Array, tally: CalibrationWeights, exponent: float
) -> Calibration:
    """The distribution of the sizes, with room left for a new curve."""
    kept, n, worth = masses > _NO_MASS, len(tally.units), tally.worth
    if not kept.any():
        return Calibration.none()
    order = np.argsort(sizes[kept])
    scores, counts = sizes[kept][order], masses[kept][order].cumsum()
    thinned = np.arange(len(scores) - 1, -1, -1 - len(scores) // _MAX_STEPS)[::-1]
    factor = (n + 1) * worth / (worth + 1) / counts[-1]
    return Calibration(scores[thinned], counts[thinned] * factor, n, exponent, tally.n_groups)
