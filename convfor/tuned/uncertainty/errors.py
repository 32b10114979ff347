"""How large the errors of one output are: their scales, and the conformal calibration of a band.

All of it is learned from held-out residuals, and needs no predictor.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.data.notice import warn
from convfor.data.sample import Sample
from convfor.numerics import Array, evenly, first_least, row_blocks, weighted_quantile
from convfor.tuned.inputs import InputRange, InputSpace
from convfor.tuned.record import Record, as_read, weighted_entries
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.scale import Spread, curve_scores, fit_spread

RECENT = 50  # in time order, a curve's weight falls by e over so many steps
_BY_RECENT = 0.95  # the highest coverage that rests on the recent curves alone
_MOST_ROWS = 2000  # held-out curves behind a distribution
_MOST_CALIBRATED = 5000  # held-out curves behind a conformal band
_ENOUGH_COMPLETE = 50  # rows without gaps in X, to do without the others
_MOST_SCORES = 5000  # that a calibration keeps
_FEWEST_ALIKE = 10  # rows, to tell how large their errors are
_NO_MASS = 1e-6
_EXPOSURE_SHARES = np.linspace(1, 0, 11)  # of the variance, that falls with the exposure


class TooFewCurves(ValueError):
    """There are too few held-out curves for the coverage that was asked for."""


def steps_of(holdout: Holdout) -> Array:
    """Each row's step in time, from 0. Neighbouring rows of one unit share a step."""
    return np.cumsum(np.diff(holdout.codes, prepend=0) != 0)


def curve_weights(holdout: Holdout) -> Array:
    """How much each held-out curve counts, where a new one counts 1.

    The curves of a unit share one weight (Lee, Barber and Willett 2023). In time order it fades
    with the age of the unit's latest curve.
    """
    units = holdout.codes
    fading = np.ones(len(units))
    if holdout.in_order:
        steps = steps_of(holdout)
        fading = np.exp((steps - steps[-1]) / RECENT) + 1e-150
    latest = np.zeros(len(units))
    np.maximum.at(latest, units, fading)
    return fading / np.bincount(units, fading)[units] * latest[units]


def check_enough(n: int, n_groups: int | None, level: float, what: str, refuse: bool) -> None:
    """Warn if so few curves say nothing of this level; with ``refuse`` and no groups, raise."""
    count = n_groups or n
    needed = math.ceil(level / (1 - level) - 1e-9)  # the least n with (n + 1)·level ≤ n
    if count >= needed:
        return
    things = "groups" if n_groups else "curves"
    cause = f"Too few {things} for {what}: that takes at least {needed}, and there are {count}."
    if refuse and not n_groups:
        most = math.floor(1000 * n / (n + 1)) / 1000
        less = f", or ask for a coverage of at most {most:g}" if n else ""
        raise TooFewCurves(f"{cause} Add good training curves{less}.")
    warn(
        f"{cause} The held-out errors do not go so far, so the result may not hold. "
        f"Add {things}, or ask for less."
    )


def group_count(holdout: Holdout) -> int | None:
    """The number of units, unless each curve stands alone."""
    return holdout.count if holdout.count < len(holdout.units) else None


@dataclass(frozen=True)
class Calibration:
    """The distribution of a conformity score, as the number of curves at or below each value."""

    scores: Array
    counts: Array
    n_curves: int
    exponent: float = 1.0  # the share of a whole curve that the scores have seen
    n_groups: int | None = None
    width: float | None = None  # the points of the curves that it is for; None for any number

    def multiplier(self, coverage: float) -> float:
        """The score of rank (n + 1)·coverage: how many units the band extends."""
        check_enough(self.n_curves, self.n_groups, coverage, f"coverage={coverage:g}", refuse=True)
        rank = min((self.n_curves + 1) * coverage**self.exponent, self.counts[-1])
        return float(self.scores[np.searchsorted(self.counts, rank - 1e-9)])

    @property
    def typical_score(self) -> float:
        """The geometric mean of the scores."""
        masses = np.diff(self.counts, prepend=0)
        return float(np.exp(np.average(np.log(self.scores + 1e-3), weights=masses)))


def calibrate(
    sizes: Array, chances: Array, width: float, holdout: Holdout
) -> tuple[Calibration, Calibration]:
    """Calibrate for whole curves of ``width`` points, and for single points.

    ``sizes`` holds |residual| / σ with NaN at gaps, and ``chances`` the probability that each
    point is a fault. Cutting the flagged points off would cut off the good points' own tail, so
    each point counts with its probability of being good. Without faults this is plain conformal
    calibration.
    """
    order = np.argsort(-sizes, axis=1)
    values = np.take_along_axis(sizes, order, axis=1)
    good = np.where(np.isnan(values), 0.0, 1 - np.take_along_axis(chances, order, axis=1))
    # A point is its curve's largest good one if it is good and all larger ones are faults.
    largest = good * np.cumprod(np.c_[np.ones(len(good)), 1 - good[:, :-1]], axis=1)
    whole = _counted(values, largest, holdout)
    share_seen = min(1.0, float(good.sum(axis=1).mean()) / width)
    return replace(whole, exponent=share_seen, width=width), _counted(values, good, holdout)


def _counted(values: Array, masses: Array, holdout: Holdout) -> Calibration:
    """The distribution of a table of values with these masses, with room left for a new curve."""
    counted = masses > _NO_MASS
    order = np.argsort(values[counted])
    scores = values[counted][order]

    def shares(weights: Array) -> Array:
        """The share of the curves, a new one among them, that is at or below each score."""
        total = np.cumsum((masses * weights[:, None])[counted][order])
        return total / total[-1] * weights.sum() / (weights.sum() + 1)

    below = shares(curve_weights(holdout))
    ever = shares(curve_weights(Holdout(holdout.units)))
    if holdout.in_order and ever[-1] > _BY_RECENT:
        # The recent curves set the band's size, but are too few for the shape of the far tail.
        end = min(int(np.searchsorted(below, _BY_RECENT)), len(below) - 1)
        start = np.searchsorted(ever, _BY_RECENT)
        scores = np.r_[scores[:end], scores[start:] * scores[end] / (scores[start] or 1.0)]
        below = np.r_[below[:end], ever[start:]]
    # Thinning keeps the largest scores whole, as a high coverage rests on them.
    ranks = np.geomspace(1, len(below), _MOST_SCORES).round().astype(int)
    kept = len(below) - np.unique(ranks)[::-1]
    n = len(values)
    return Calibration(scores[kept], (n + 1) * below[kept], n, 1.0, group_count(holdout))


@dataclass(frozen=True, eq=False)
class Bands:
    """The scales of a model's errors. With its calibrations, it gives a band without any data."""

    space: InputSpace
    spread: Spread | None  # None if no curve could be held out
    extent: InputRange | None = None
    calibrations: tuple[Calibration, Calibration] | None = None  # None until they are saved

    def sigma(self, X: Array, domain: Domain, predicted: Array) -> Array:
        """The usual size of a residual."""
        return self.fitted_spread.sigma(domain, predicted, self.space(X))

    def sides(self, X: Array, domain: Domain, predicted: Array, variance: Array | float) -> Array:
        """The units of a band below and above a prediction that has this ``variance`` itself."""
        inputs = self.space(X)
        sigma = self.fitted_spread.sigma(domain, predicted, inputs)
        growth = np.hypot(1, np.sqrt(variance) / sigma)
        return growth * self.fitted_spread.sides(domain, predicted, inputs)

    def scores(self, X: Array, Y: Array, domain: Domain, predicted: Array) -> Array:
        """Each curve's residual over the usual one."""
        sigma = self.sigma(X, domain, predicted)
        with np.errstate(over="ignore"):
            return curve_scores(np.abs(Y - predicted) / sigma, sigma)

    def scores_of(self, record: Record) -> Array:
        """The score of each held-out curve of a record; NaN if there is nothing to compare."""
        sample = record.sample
        Y = np.where(weighted_entries(sample), sample.Y, np.nan)
        scores = np.full(len(Y), np.nan)
        if self.spread:
            for rows in row_blocks(*Y.shape):
                predicted = record.predicted[rows]
                scores[rows] = self.scores(sample.X[rows], Y[rows], sample.domain[rows], predicted)
        return scores

    @property
    def fitted_spread(self) -> Spread:
        """The scales, which must exist."""
        if self.spread is None:
            raise TooFewCurves("Too few curves: one cannot tell how large a residual is.")
        return self.spread


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """What a record's held-out residuals say of new errors. Each part is fitted when needed.

    Scales are fitted without any outlier. Everything else counts unusual values as they were read.
    """

    record: Record
    given_bands: Bands | None = None  # if the scales have been fitted already
    by_exposure: bool = False  # the errors are those of rates whose exposure is known
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)  # for `ErrorCurves`

    @property
    def space(self) -> InputSpace:
        """The space in which the scales read the inputs."""
        return self.given_bands.space if self.given_bands else self.record.space

    @cached_property
    def bands(self) -> Bands:
        """The scales."""
        record = self.record
        if self.given_bands or not len(record.good_rows):
            return self.given_bands or Bands(record.space, None, None)
        part = record[evenly(self._with_known_inputs(record.good_rows), _MOST_CALIBRATED)]
        table = self._table(part).without(~part.good)
        spread = fit_spread(table[table.thinned(np.arange(len(table.Y)))])
        extent = InputRange.of(record.sample.X[record.good.any(axis=1)], record.holdout.count)
        return Bands(record.space, spread, extent)

    @cached_property
    def calibrations(self) -> tuple[Calibration, Calibration]:
        """The calibrations for whole curves and for points.

        Each curve is measured in scales that were fitted without it, as a new curve will be.
        """
        if self.bands.calibrations:
            return self.bands.calibrations
        part = self.record[self.rows(_MOST_CALIBRATED)]
        table = self._table(part)
        good = table.without(~part.good)
        # With few curves use ten folds, so that each fit keeps most of them.
        folds = part.holdout.codes % (10 if part.holdout.count < 200 else 3)
        sizes = np.empty(table.Y.shape)
        for fold in np.unique(folds):
            held = folds == fold
            others = good.thinned(np.flatnonzero(~held))
            spread = fit_spread(good[others]) if len(others) else self.bands.fitted_spread
            sizes[held] = spread.sizes(table[held])
        return _calibrated(part, sizes)

    @cached_property
    def optimism(self) -> float:
        """How much larger a new curve's errors are, in σ, than those that σ was fitted to."""
        part = self.record[self.rows(_MOST_CALIBRATED)]
        own = _calibrated(part, self.bands.fitted_spread.sizes(self._table(part)))[0]
        return max(self.calibrations[0].typical_score / own.typical_score, 1.0)

    def rows(self, count: int = _MOST_ROWS) -> Array:
        """At most ``count`` rows whose errors stand for new ones: in time order, the latest."""
        record = self.record
        counted = weighted_entries(record.sample) & ~record.faults.faulty
        usable = (counted & ~np.isnan(record.predicted)).any(axis=1)
        rows = self._with_known_inputs(np.flatnonzero(usable & record.originals))
        if not (len(rows) and self.bands.spread):
            raise TooFewCurves("Too few curves: one cannot tell how large a residual is.")
        if record.holdout.in_order:  # with many rows a day, thin them and keep enough days
            steps = steps_of(record.holdout[rows])
            rows = rows[min(max(len(rows) - count, 0), np.sum(steps < steps[-1] - 3 * RECENT)) :]
        return evenly(rows, count)

    def standardised(self, rows: Array) -> Array:
        """The residuals of some rows at the knots, over the mean of the two one-sided scales."""
        part = self.record[rows]
        table = self._table(part).without(part.faults.faulty)
        sides = self.bands.fitted_spread.sides(table.domain, table.predicted, table.inputs)
        return self.record.knots.gather(table.values / sides.mean(axis=0), table.domain)

    def exposure_factor(self, exposure: Array) -> Array:
        """The factor on σ of rates with this exposure."""
        return _exposure_factor(*self._exposure_law, exposure)

    def warning(self) -> str | None:
        """The warning that unusual curves widen the 90 % band more than twofold, if they do."""
        if not (self.bands.spread and self.record.faults.unusual.any()):
            return None
        part = self.record[self.rows()]
        sizes = np.nan_to_num(self.bands.spread.sizes(self._table(part))) * ~part.faults.faulty
        unusual = part.faults.unusual.any(axis=1)
        peaks = sizes.max(axis=1)
        weights = curve_weights(part.holdout)
        width = weighted_quantile(peaks, weights, 0.9)
        without = weighted_quantile(peaks, weights * ~unusual, 0.9)
        if unusual.all() or not width > 2 * without > 0:
            return None
        return (
            f"{unusual.sum()} of {len(peaks)} curves are unusual, with no sign of a fault, and "
            f"make the 90 % band {width / without:.1f} times as wide. The fit leaves them out, but "
            "bands and samples count them, as they may be real. See model.outliers(). If they are "
            "faults, pass mask_outliers='all'; if not, add an input that foretells them."
        )

    def _with_known_inputs(self, rows: Array) -> Array:
        """The rows without gaps in X, if they are enough. A gap adds an error that is drawn."""
        complete = rows[~np.isnan(as_read(self.record.sample)[rows]).any(axis=1)]
        return complete if len(complete) >= min(_ENOUGH_COMPLETE, len(rows) / 2) else rows

    def _table(self, part: Record) -> Residuals:
        """The residuals of part of the record; by exposure, as they would be at the usual one."""
        table = part.residuals(self.space)
        if not self.by_exposure:
            return table
        residuals = table.values / self.exposure_factor(table.exposure)
        return replace(table, Y=table.predicted + residuals)

    @cached_property
    def _exposure_law(self) -> tuple[float, float]:
        """The likeliest share of the variance that falls with exposure, and the usual exposure."""
        blind = ErrorModel(self.record).bands.fitted_spread
        part = self.record[evenly(self.record.good_rows, ENOUGH_ENTRIES // 50)]
        table = part.residuals(self.space)
        used = part.good & ~np.isnan(part.predicted)
        units = sum(side(table.domain, table.predicted) for side in (blind.below, blind.above))
        squares = (table.values / units)[used] ** 2
        exposure = np.broadcast_to(table.exposure, used.shape)[used]
        usual = 1 / np.mean(1 / exposure)
        variances = _exposure_factor(_EXPOSURE_SHARES[:, None], usual, exposure) ** 2
        costs = np.log(np.mean(squares / variances, axis=1) + 1e-300) + np.log(variances).mean(1)
        return _EXPOSURE_SHARES[first_least(costs)], usual


def _exposure_factor(share: Array | float, usual: float, exposure: Array) -> Array:
    """The factor on σ, if this share of σ² at the ``usual`` exposure falls as 1 / exposure."""
    return np.sqrt(1 - share + share * usual / exposure)


def _calibrated(record: Record, sizes: Array) -> tuple[Calibration, Calibration]:
    """Calibrate on the sizes of a record's residuals. See `calibrate` for how faults count."""
    flags = record.faults
    chances = np.where(flags.faulty & (flags.chances <= 0.5), 1.0, flags.chances)
    seen = ~np.isnan(sizes)
    # A new curve has the whole grid, or else as many points as these.
    width = seen.any(axis=0).sum() if record.sample.domain.shared else seen.sum() / len(seen)
    return calibrate(sizes, chances, float(width), record.holdout)


def weighted_for_gaps(record: Record) -> Sample:
    """What the fit sees, with less weight on the rows that lack an input that matters.

    A filled-in input adds an error. Where the rows that lack a variable have over twice the squared
    error of complete rows, they are weighted by the inverse of that ratio.
    """
    sample = record.unmasked
    guessed = sample.guessed
    squares = np.ma.masked_invalid(sample.Y - record.predicted) ** 2
    errors = squares.mean(axis=1).filled(np.nan)
    complete = errors[~guessed.any(axis=1) & (errors > 0)]
    ratios = np.ones(len(errors))
    for lacking in guessed.T[guessed.any(axis=0)]:
        theirs = errors[lacking & (errors > 0)]
        if min(len(theirs), len(complete)) >= _FEWEST_ALIKE:
            ratios[lacking] = np.maximum(ratios[lacking], np.median(theirs) / np.median(complete))
    return replace(sample, sample_weight=sample.sample_weight / np.where(ratios > 2, ratios, 1))
