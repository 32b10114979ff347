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
from convfor.fit.intercept import pooled_curve
from convfor.fit.linalg.ridge import PENALTIES, SpectralRidge
from convfor.fit.predictor import Predictor
from convfor.numerics import Array, condition, evenly, first_least, typical_size
from convfor.tuned.faults.kinds import fault_codes
from convfor.tuned.knots import Knots
from convfor.tuned.record import Record
from convfor.tuned.scale import fit_scale
from convfor.tuned.uncertainty.conditioning import Form, moments
from convfor.tuned.uncertainty.errors import RECENT, steps_of

_FEWEST = 10  # rows that share their group: enough for a band of 90 %
_LONGEST_CHANGE = 1000  # rows
_LASTING = 4  # more steps in time than this that are far off make a change
_FAR = 4.0  # in σ: a residual that counts in full towards a change
_OFF = 2.5  # in σ: a residual that counts neither for nor against it
_IMPOSSIBLE = 5.0  # times the largest good value: no change goes so far
_NO_LEVEL = ("sentinel", "stuck", "dropout", "unit")  # the kinds of outlier that no change makes


class Subjects:
    """What knowing its group adds to a row's prediction.

    Attributes
    ----------
    gain : float
        β.
    slopes : ndarray
        The coefficients of h on the features of the inputs.
    offsets, variances : ndarray
        Each group's offset at the knots, and its variance beyond that of the usual offset.
    record : Record
        The training rows, each predicted with the help of the rest of its group.
    """

    @classmethod
    def of(cls, record: Record, groups: Groups, predictor: Predictor) -> Subjects | None:
        """Fit the groups' own curves; None if too few rows share a group to tell their worth."""
        sizes = np.bincount(groups.numbers[record.good_rows] + 1)[1:]
        enough = sizes[sizes > 1].sum() >= _FEWEST and np.sum(sizes > 1) >= 2
        return cls(record, groups, predictor) if enough else None

    def __init__(self, record: Record, groups: Groups, predictor: Predictor) -> None:
        held_out = ~np.isnan(record.predicted).all(axis=1)
        rows = np.flatnonzero(held_out & record.originals & (groups.numbers >= 0))
        numbers = groups.numbers[rows]
        table = record[rows].residuals(record.space).without(record.faults.mask[rows])
        domain = table.domain
        features = table.inputs.features
        self.knots = Knots.of(domain, table.seen)
        points, place = domain.index(table.seen)
        place = np.broadcast_to(place, table.Y.shape)
        self.mean = pooled_curve(table.Y, 1.0 * table.seen, points, place, None, domain.period)
        entries = np.ones(len(rows)), (numbers, np.arange(len(rows)))
        members = sparse.csr_array(entries, (len(groups.names), len(rows)))

        def at_knots(curves: Array) -> Array:
            """The curves less the mean curve, at the knots where their rows were observed."""
            centred = np.where(table.seen, curves - domain.tabulate(self.mean), np.nan)
            return self.knots.gather(centred, domain)

        def within(values: Array) -> Array:
            """Each row less the mean of its group, with zero at gaps."""
            return np.nan_to_num(values - _means(*_sums(members, values))[numbers])

        # β and h, from the changes within groups.
        Y = at_knots(table.Y)
        forecast = at_knots(table.predicted)
        power = np.sum(within(forecast) ** 2) + 1e-9 * np.sum(within(Y) ** 2) or 1.0
        self.gain = float(np.clip(np.sum(within(Y - forecast) * within(forecast)) / power, -1, 0))
        changes = within(np.where(table.seen.any(axis=1, keepdims=True), features, np.nan))
        changes = changes.round(9)  # a trait of the group leaves only rounding
        left = Y - (1 + self.gain) * forecast
        self.slopes, held_out_h = _within_groups(changes, within(left), numbers)

        # Each row as the rest of its group predicts it, which gives the errors of known groups.
        explained = (features - changes) @ self.slopes + held_out_h
        apart, usual = _offsets(left - explained, members, numbers, leave_out=True)
        curves = table.predicted + self.gain * (table.predicted - domain.tabulate(self.mean))
        curves = predictor.allowed(curves + self.knots.spread(explained + apart, domain), domain)
        accompanied = np.bincount(numbers)[numbers] > 1
        predicted = np.full(record.predicted.shape, np.nan)
        predicted[rows[accompanied]] = curves[accompanied]
        single = Holdout(np.arange(len(predicted)), record.holdout.in_order)
        self.record = replace(record, predicted=predicted, holdout=single)

        # The offsets, from all rows of each group.
        left = Y - (1 + self.gain) * at_knots(predictor(record.sample.X[rows], domain))
        self.offsets, variances = _offsets(left - features @ self.slopes, members, numbers)
        self.variances = np.maximum(variances - usual[accompanied].mean(axis=0), 0)

    def adjusted(self, curves: Array, X: Array, domain: Domain, groups: Array) -> Array:
        """The predicted ``curves`` of rows, once their groups are given by number."""
        added = self.record.space(X).features @ self.slopes + self.offsets[groups]
        centred = curves - domain.tabulate(self.mean)
        return curves + self.gain * centred + self.knots.spread(added, domain)

    def variance(self, domain: Domain, groups: Array) -> Array:
        """The variance of the adjusted curves of these groups, beyond the usual one."""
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
    residuals: Array, members: sparse.csr_array, groups: Array, leave_out: bool = False
) -> tuple[Array, Array]:
    """Each group's offset and its variance; or, to ``leave_out`` each row, those of its others.

    It is a random-effects model in each principal direction of the groups' mean ``residuals``.
    """
    sums, sizes = _sums(members, residuals)
    means = _means(sums, sizes)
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
    if leave_out:
        sizes = sizes[groups] - ~np.isnan(residuals)
        means = _means(sums[groups] - np.nan_to_num(residuals), sizes)
    signal = _visits(sizes)[:, None] * between
    trust = signal / (signal + within + 1e-300)
    offsets = centre + (trust * scores(means)) @ axes.T
    return offsets, ((1 - trust) * between) @ axes.T**2


def _sums(members: sparse.csr_array, table: Array) -> tuple[Array, Array]:
    """Each group's sum in each column, and the number of values in it."""
    return members @ np.nan_to_num(table), members @ (1.0 * ~np.isnan(table))


def _means(sums: Array, counts: Array) -> Array:
    """The means of so many values with these sums; NaN where there are none."""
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
        """Find a change in a record that is in time order, by Page's cumulative sums."""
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
        ages = steps_of(part.holdout[::-1])
        sums = np.nancumsum(evidence / np.bincount(ages)[ages, None], axis=1)
        going_on = sums[:, np.sum(ages < _LASTING) - 1] > 0
        found = going_on & (sums.max(axis=1) > _LASTING + 1e-6)
        if not found.any():
            return None
        rows = first_least(-sums.swapaxes(0, 1)[:, found].sum(axis=1)) + 1

        # The level is measured against today's fit, which may have followed it part of the way.
        latest = slice(-min(rows, int(np.sum(ages < RECENT))), None)
        table = table[latest]
        curves = predictor(part.sample.X[latest], table.domain)
        residuals = np.ma.masked_invalid(knots.gather(table.Y - curves, table.domain))
        fitted = np.ma.masked_invalid(knots.gather(curves + 0 * table.Y, table.domain))
        gain = _gain(residuals, fitted)
        offsets = np.ma.median(residuals - gain * fitted, axis=0).filled(0)
        change = cls(rows, found.any(axis=0), knots, offsets, gain, 0.0)

        level = change.adjusted(curves, table.domain)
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
