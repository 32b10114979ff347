"""What is added to the fitted curve: the own curve of a known group, and a lasting change.

A model for new groups is judged between groups, and what X does within one may differ. So for row
i of group g the prediction f becomes

    f + β·(f − the mean curve) + h(x_i) + b_g.

β and the ridge regression h are fitted within groups, jointly with their means. The offset b_g is
the group's mean residual, shrunk in each direction as far as groups are alike in it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.data.rows import Groups
from convfor.fit.intercept import TypicalCurve, pooled_curve
from convfor.fit.linalg.ridge import PENALTIES, SpectralRidge
from convfor.fit.predictor import Predictor
from convfor.numerics import Array, condition, evenly, first_least, typical_size
from convfor.tuned.faults.kinds import fault_codes
from convfor.tuned.knots import Knots
from convfor.tuned.record import Record
from convfor.tuned.scale import fit_scale
from convfor.tuned.uncertainty.conditioning import Form, moments
from convfor.tuned.uncertainty.errors import RECENT

_FEWEST = 10  # rows that share their group: enough for a band of 90 %
_LONGEST_CHANGE = 1000  # rows
_LASTING = 4  # more steps in time than this that are far off make a change
_FAR = 4.0  # in σ: a residual that counts in full towards a change
_OFF = 2.5  # and one that counts neither for nor against it
_IMPOSSIBLE = 5.0  # times the largest good value: no change goes so far
_NO_LEVEL = ("sentinel", "stuck", "dropout", "unit")  # the kinds of outlier that no change makes


@dataclass(frozen=True, eq=False)
class Subjects:
    """What knowing its group adds to a row's prediction."""

    record: Record  # each of its rows is predicted from the rest of its group
    knots: Knots
    mean: TypicalCurve
    gain: float  # β
    slopes: Array  # of h, on the features of the inputs
    offsets: Array  # of each group, at the knots
    variances: Array  # of each offset, beyond that of the usual one

    @classmethod
    def of(cls, record: Record, groups: Groups, predictor: Predictor) -> Subjects | None:
        """Fit the groups' own curves; None if too few rows share a group to tell their worth."""
        sizes = np.bincount(groups.numbers[record.good_rows] + 1)[1:]
        if sizes[sizes > 1].sum() < _FEWEST or np.sum(sizes > 1) < 2:
            return None
        held_out = ~np.isnan(record.predicted).all(axis=1)
        rows = np.flatnonzero(held_out & record.originals & (groups.numbers >= 0))
        numbers = groups.numbers[rows]
        table = record[rows].residuals(record.space).without(record.faults.mask[rows])
        domain = table.domain
        features = table.inputs.features
        knots = Knots.of(domain, table.seen)
        points, place = domain.index(table.seen)
        place = np.broadcast_to(place, table.Y.shape)
        mean = pooled_curve(table.Y, 1.0 * table.seen, points, place, None, domain.period)
        entries = np.ones(len(rows)), (numbers, np.arange(len(rows)))
        members = sparse.csr_array(entries, (len(groups.names), len(rows)))

        def at_knots(curves: Array) -> Array:
            centred = np.where(table.seen, curves - domain.tabulate(mean), np.nan)
            return knots.gather(centred, domain)

        def within(values: Array) -> Array:
            return np.nan_to_num(values - _means(*_sums(members, values))[numbers])

        # β and h, from the changes within groups.
        Y = at_knots(table.Y)
        forecast = at_knots(table.predicted)
        power = np.sum(within(forecast) ** 2) + 1e-9 * np.sum(within(Y) ** 2) or 1.0
        gain = float(np.clip(np.sum(within(Y - forecast) * within(forecast)) / power, -1, 0))
        changes = within(np.where(table.seen.any(axis=1, keepdims=True), features, np.nan))
        changes = changes.round(9)  # a trait of the group leaves only rounding
        slopes, held_out_h = _within_groups(changes, within(Y - (1 + gain) * forecast), numbers)

        # The offsets, from all rows of each group.
        left = Y - (1 + gain) * at_knots(predictor(record.sample.X[rows], domain))
        left -= features @ slopes
        offsets, variances = _offsets(left, members, numbers, *_sums(members, left))

        # Each row as the rest of its group predicts it, which gives the errors of known groups.
        explained = (features - changes) @ slopes + held_out_h
        left = Y - (1 + gain) * forecast - explained
        sums, counts = _sums(members, left)
        others = sums[numbers] - np.nan_to_num(left), counts[numbers] - ~np.isnan(left)
        apart, usual = _offsets(left, members, numbers, *others)
        curves = table.predicted + gain * (table.predicted - domain.tabulate(mean))
        curves = predictor.allowed(curves + knots.spread(explained + apart, domain), domain)
        accompanied = np.bincount(numbers)[numbers] > 1
        predicted = np.full(record.predicted.shape, np.nan)
        predicted[rows[accompanied]] = curves[accompanied]
        variances = np.maximum(variances - usual[accompanied].mean(axis=0), 0)
        single = Holdout(np.arange(len(predicted)), record.holdout.in_order)
        known = replace(record, predicted=predicted, holdout=single)
        return cls(known, knots, mean, gain, slopes, offsets, variances)

    def adjusted(self, curves: Array, X: Array, domain: Domain, groups: Array) -> Array:
        """The predicted ``curves`` of rows, once their groups are given by number."""
        added = self.record.space(X).features @ self.slopes + self.offsets[groups]
        centred = curves - domain.tabulate(self.mean)
        return curves + self.gain * centred + self.knots.spread(added, domain)

    def variance(self, domain: Domain, groups: Array) -> Array:
        """The variance of those curves, beyond the usual one."""
        return self.knots.spread(self.variances[groups], domain)


def _within_groups(features: Array, Y: Array, groups: Array) -> tuple[Array, Array]:
    """The slopes of h, and each row's value of h in the fit without its group."""
    ridge = SpectralRidge.of_features(features)
    if len(ridge.spectrum) == 1:  # nothing varies within groups
        return np.zeros((features.shape[1], Y.shape[1])), np.zeros_like(Y)
    holdout = Holdout(groups)
    penalty = ridge.best_penalty(Y, holdout, 100 * ridge.spectrum[1:].max() * PENALTIES[:-4])
    slopes = ridge.axes @ ridge.coefficients(Y, penalty)[1:]
    return slopes, Y - ridge.residuals(Y, penalty, holdout)


def _offsets(
    residuals: Array, members: sparse.csr_array, groups: Array, sums: Array, counts: Array
) -> tuple[Array, Array]:
    """The offsets of groups with these ``sums`` of so many residuals, and their variances.

    It is a random-effects model in each principal direction of the groups' mean ``residuals``.
    """
    totals, sizes = _sums(members, residuals)
    means = _means(totals, sizes)
    present = sizes.any(axis=1)
    centre = np.nansum(means, axis=0) / np.maximum(np.sum(sizes > 0, axis=0), 1)
    covariance = Form()(moments(np.nan_to_num(means - centre)[present]))
    axes = np.linalg.eigh(covariance)[1]

    def scores(curves: Array) -> Array:
        return condition(curves - centre, np.linalg.inv(covariance))[0] @ axes

    freedom = np.maximum(np.maximum(sizes - 1, 0).sum(axis=0), 1)
    around = np.nan_to_num(residuals - means[groups]) / np.sqrt(freedom)
    within = np.sum((around @ axes) ** 2, axis=0)
    total = np.mean(scores(means[present]) ** 2, axis=0)
    between = np.maximum(total - within * np.mean(1 / _visits(sizes[present])), 0)
    signal = _visits(counts)[:, None] * between
    trust = signal / (signal + within + 1e-300)
    offsets = centre + (trust * scores(_means(sums, counts))) @ axes.T
    return offsets, ((1 - trust) * between) @ axes.T**2


def _sums(members: sparse.csr_array, table: Array) -> tuple[Array, Array]:
    """Each group's sum in each column, and the number of values in it."""
    return members @ np.nan_to_num(table), members @ (1.0 * ~np.isnan(table))


def _means(sums: Array, counts: Array) -> Array:
    return sums / np.where(counts, counts, np.nan)


def _visits(counts: Array) -> Array:
    """The mean number of values at the knots that have any."""
    return counts.sum(axis=1) / np.maximum(np.count_nonzero(counts, axis=1), 1)


@dataclass(frozen=True, eq=False)
class Change:
    """A new level that lasts through the latest rows: f becomes f + offset(θ) + gain·f."""

    rows: int  # the latest so many
    changed: Array  # the knots at which it shows
    knots: Knots
    offsets: Array  # at the knots
    gain: float
    excess: float  # the variance that it adds to an error, as a share of σ²

    @classmethod
    def of(cls, record: Record, predictor: Predictor) -> Change | None:
        """Find one in a record that is in time order, by Page's cumulative sums."""
        if not (record.holdout.in_order and len(record.good_rows)):
            return None
        knots = record.knots
        usual = record[evenly(record.good_rows, _LONGEST_CHANGE)]
        good = usual.residuals(record.space).without(~usual.good)
        scale = fit_scale(good, good.seen, max(good.resolution, 1e-9 * typical_size(good.Y)))[0]
        part = record[np.arange(len(record.labels))[-_LONGEST_CHANGE:]]
        table = part.residuals(record.space)
        impossible = np.abs(table.Y) > _IMPOSSIBLE * np.nanmax(np.abs(good.Y))
        table = table.without(impossible | np.isin(part.faults.kinds, fault_codes(_NO_LEVEL)))
        z = knots.gather(table.values / scale(table.domain, table.predicted), table.domain)[::-1]

        # For each side and knot, from the latest row back. No single row or date decides.
        evidence = (np.stack([-z, z]).clip(-_FAR, _FAR) - _OFF) / (_FAR - _OFF)
        runs = np.cumsum(np.diff(part.holdout.codes[::-1], prepend=-1) != 0) - 1
        sums = np.nancumsum(evidence / np.bincount(runs)[runs, None], axis=1)
        going_on = sums[:, np.sum(runs < _LASTING) - 1] > 0
        found = going_on & (sums.max(axis=1) > _LASTING + 1e-6)
        if not found.any():
            return None
        rows = first_least(-sums.swapaxes(0, 1)[:, found].sum(axis=1)) + 1

        # The level is measured against today's fit, which may have followed it part of the way.
        latest = slice(-min(rows, np.sum(runs < RECENT)), None)
        table = table[latest]
        fitted = predictor(part.sample.X[latest], table.domain)
        residuals = np.ma.masked_invalid(knots.gather(table.Y - fitted, table.domain))
        fitted = np.ma.masked_invalid(knots.gather(fitted + 0 * table.Y, table.domain))
        gain = _gain(residuals, fitted)
        offsets = np.ma.median(residuals - gain * fitted, axis=0).filled(0)
        change = cls(rows, found.any(axis=0), knots, offsets, gain, 0.0)

        level = change.adjusted(predictor(part.sample.X[latest], table.domain), table.domain)
        after = np.nanmean(np.abs(table.Y - level) / scale(table.domain, level))
        before = np.nanmean(np.abs(good.values) / scale(good.domain, good.predicted))
        # A median of k values has π / 2k times their variance, and they lie closer to it as well.
        count = len(table.Y)
        noise = max(float(after / (before or 1.0)) ** 2 * (1 + 2 / count), 1.0)
        return replace(change, excess=noise * (1 + np.pi / 2 / count) - 1)

    def adjusted(self, curves: Array, domain: Domain) -> Array:
        """Predicted curves at the new level."""
        return (1 + self.gain) * curves + self.knots.spread(self.offsets[None], domain)

    def warning(self, labels: Array) -> str:
        """What was seen in the rows with these labels, and what to do about it."""
        first, last = (str(labels[k]).removesuffix(" 00:00:00") for k in (-self.rows, -1))
        return (
            f"A lasting change: the latest {self.rows} rows, {first} to {last}, keep far to one "
            f"side of their forecasts at {self.changed.sum()} of {len(self.knots)} locations. "
            "Forecasts follow the new level while it lasts. If the change is real, let the fit "
            "learn it: fit again with these rows as trusted= and an input that tells them apart, "
            "such as the date, or fit to these rows alone. If it is a fault, set the values to NaN."
        )


def _gain(residuals: np.ma.MaskedArray, fitted: np.ma.MaskedArray) -> float:
    """How a change grows with the prediction: between not at all, and in proportion to it."""
    ratio = np.ma.sum(residuals * fitted) / (np.ma.sum(fitted**2) + 1e-300)
    varying = fitted - fitted.mean(axis=0)
    slope = np.ma.sum(residuals * varying) / (np.ma.sum(varying**2) + 1e-300)
    return float(np.clip(slope, min(ratio, 0), max(ratio, 0)))
