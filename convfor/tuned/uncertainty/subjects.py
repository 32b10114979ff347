"""The own curves of the groups that were seen in training.

A model for new groups is judged between groups, and what X does within one may differ. So for row
i of group g, on the scale that was fitted, the prediction f becomes

    f + β·(f − the mean curve) + h(x_i) + b_g.

β and the ridge regression h are fitted within groups, jointly with their means. The offset b_g is
the group's mean residual, shrunk in each direction as far as groups are alike in it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.data.rows import Groups
from convfor.fit.intercept import TypicalCurve, pooled_curve
from convfor.fit.linalg.ridge import PENALTIES, SpectralRidge
from convfor.fit.predictor import Predictor
from convfor.numerics import Array
from convfor.tuned.knots import Knots
from convfor.tuned.record import Record
from convfor.tuned.residuals import Residuals
from convfor.tuned.uncertainty.bands import Bands
from convfor.tuned.uncertainty.covariance import Form, expected, moments

_FEWEST = 10  # rows that share their group: enough for a band of 90 %


@dataclass(frozen=True, eq=False)
class OwnCurves:
    """What knowing its group adds to a row's prediction."""

    knots: Knots
    mean: TypicalCurve
    gain: float  # β
    slopes: Array  # of h, on the features of the inputs
    offsets: Array  # of each group, at the knots
    doubts: Array  # the variance of each offset, beyond that of the usual one

    def __call__(self, predicted: Array, features: Array, groups: Array, domain: Domain) -> Array:
        """The curves of rows from known groups, which are given by number."""
        own = self.knots.spread((features @ self.slopes + self.offsets[groups])[:, None], domain)
        return predicted + self.gain * (predicted - domain.tabulate(self.mean)) + own[:, 0]


@dataclass(frozen=True, eq=False)
class Subjects:
    """The own curves of a record's groups, and the record of how well they predict."""

    own: OwnCurves
    record: Record  # each of its rows is predicted from the rest of its group

    @classmethod
    def of(cls, record: Record, groups: Groups, predictor: Predictor) -> Subjects | None:
        """None if too few rows share their group to tell what that is worth."""
        rows = record.good_rows[groups.numbers[record.good_rows] >= 0]
        sizes = np.bincount(groups.numbers[rows])
        if sizes[sizes > 1].sum() < _FEWEST or np.sum(sizes > 1) < 2:
            return None
        part, predicted = record[rows], np.full(record.predicted.shape, np.nan)
        good = part.residuals(record.space).without(part.faults.mask)
        fitted, numbers = predictor(part.sample.X, good.domain), groups.numbers[rows]
        own, apart = _fit(good, fitted, part.predicted, numbers, len(groups.names))
        predicted[rows] = predictor.allowed(apart, good.domain)
        each = Holdout(np.arange(len(predicted)), record.holdout.in_order)
        return cls(own, replace(record, predicted=predicted, holdout=each))

    @cached_property
    def bands(self) -> Bands:
        """Those of a new row from a known group."""
        return self.record.bands()

    def predicted(self, curves: Array, X: Array, domain: Domain, groups: Array) -> Array:
        """The predicted ``curves`` of rows, once their groups are given by number."""
        return self.own(curves, self.record.space(X).features, groups, domain)

    def doubt(self, domain: Domain, groups: Array) -> Array:
        """The variance of those curves, beyond the usual one."""
        return self.own.knots.spread(self.own.doubts[groups, None], domain)[:, 0]


def _fit(
    curves: Residuals, fitted: Array, held_out: Array, groups: Array, count: int
) -> tuple[OwnCurves, Array]:
    """Fit to good curves, given the predictions of a fit with their group and of one without.

    It also returns each row as predicted from the rest of its group, or NaN if that is empty.
    """
    domain, features = curves.domain, curves.inputs.features
    knots, (points, place) = Knots.of(domain, curves.seen), domain.index(curves.seen)
    place = np.broadcast_to(place, curves.Y.shape)
    mean = pooled_curve(curves.Y, curves.seen * 1.0, points, place, None, domain.period)
    members = sparse.csr_array(
        (np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups))
    )

    def gathered(table: Array) -> Array:
        return knots.gather(np.where(curves.seen, table - domain.tabulate(mean), np.nan), domain)

    def within(table: Array) -> Array:
        return np.nan_to_num(table - _means(*_sums(members, table))[groups])

    Y, honest = gathered(curves.Y), gathered(held_out)
    change = within(honest)
    power = np.sum(change**2) + 1e-9 * np.sum(within(Y) ** 2) or 1.0
    gain = float(np.clip(np.sum(within(Y - honest) * change) / power, -1, 0))
    changes = within(features).round(9)  # a trait of the group leaves only rounding
    slopes, honest_h = _within_groups(changes, within(Y - (1 + gain) * honest), groups)

    left = Y - (1 + gain) * gathered(fitted) - features @ slopes
    prior = _Prior.of(left, members, groups)
    offsets, doubts = prior.posterior(*_sums(members, left))

    explained = (features - changes) @ slopes + honest_h
    left = Y - (1 + gain) * honest - explained
    sums, counts = _sums(members, left)
    others = counts[groups] - ~np.isnan(left)
    apart, usual = _Prior.of(left, members, groups).posterior(
        sums[groups] - np.nan_to_num(left), others
    )
    accompanied = others.any(axis=1) & curves.seen.any(axis=1)
    predicted = held_out + gain * (held_out - domain.tabulate(mean))
    predicted += knots.spread((explained + apart)[:, None], domain)[:, 0]
    predicted[~accompanied] = np.nan
    doubts = np.maximum(doubts - usual[accompanied].mean(axis=0), 0)
    return OwnCurves(knots, mean, gain, slopes, offsets, doubts), predicted


def _within_groups(features: Array, Y: Array, groups: Array) -> tuple[Array, Array]:
    """The slopes of h, and each row's value of h in the fit without its group."""
    ridge, holdout = SpectralRidge.of_features(features), Holdout(groups)
    if len(ridge.spectrum) == 1:  # nothing varies within groups
        return np.zeros((features.shape[1], Y.shape[1])), np.zeros_like(Y)
    penalty = ridge.best_penalty(Y, holdout, 100 * ridge.spectrum[1:].max() * PENALTIES[:-4])
    slopes = ridge.axes @ ridge.coefficients(Y, penalty)[1:]
    return slopes, Y - ridge.residuals(Y, penalty, holdout)


@dataclass(frozen=True, eq=False)
class _Prior:
    """The law of the offsets and of the rows around them, in directions that are independent."""

    centre: Array
    covariance: Array  # of the groups' means
    axes: Array
    between: Array  # the variances of an offset
    within: Array  # and of a row around it

    @classmethod
    def of(cls, residuals: Array, members: sparse.csr_array, groups: Array) -> _Prior:
        sums, counts = _sums(members, residuals)
        means, present = _means(sums, counts), counts.any(axis=1)
        centre = np.nansum(means, axis=0) / np.maximum(np.sum(counts > 0, axis=0), 1)
        around = np.nan_to_num(residuals - means[groups])
        around *= np.sqrt(len(around) / np.maximum(np.maximum(counts - 1, 0).sum(axis=0), 1))
        covariance = Form()(moments(np.nan_to_num(means - centre)))
        axes = np.linalg.eigh(covariance)[1]
        total = np.mean((expected(means - centre, covariance)[present] @ axes) ** 2, axis=0)
        within = np.mean((around @ axes) ** 2, axis=0)
        between = np.maximum(total - within * np.mean(1 / _visits(counts[present])), 0)
        return cls(centre, covariance, axes, between, within)

    def posterior(self, sums: Array, counts: Array) -> tuple[Array, Array]:
        """The offsets, given sums of so many residuals at each knot; and their variances."""
        scores = expected(_means(sums, counts) - self.centre, self.covariance) @ self.axes
        signal = _visits(counts)[:, None] * self.between
        trust = signal / (signal + self.within + 1e-300)
        offsets = self.centre + (trust * scores) @ self.axes.T
        return offsets, ((1 - trust) * self.between) @ self.axes.T**2


def _sums(members: sparse.csr_array, table: Array) -> tuple[Array, Array]:
    """Each group's sum in each column, and the number of values in it."""
    return members @ np.nan_to_num(table), members @ (~np.isnan(table) * 1.0)


def _means(sums: Array, counts: Array) -> Array:
    return sums / np.where(counts, counts, np.nan)


def _visits(counts: Array) -> Array:
    """The mean number of values at the knots that have any."""
    return counts.sum(axis=1) / np.maximum(np.count_nonzero(counts, axis=1), 1)
