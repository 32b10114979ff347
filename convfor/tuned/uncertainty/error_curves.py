"""The held-out residual curves as the errors that a new curve may have, and draws from them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.random import RandomState

from convfor.data.holdout import Holdout
from convfor.numerics import Array, row_blocks
from convfor.tuned.uncertainty import conditioning
from convfor.tuned.uncertainty.conditioning import Form, moments, regression
from convfor.tuned.uncertainty.errors import ErrorModel, curve_weights, steps_of

_FOLDS = 5
_CHANCE = 4.0  # a mean within so many times its sampling variance is taken for chance
_SURPRISES = 15  # among as many draws as there are curves, so many are sums of two
_MOST_SURPRISES = 0.1  # their share, at most
_SURPRISE_SIZE = 1.25  # their standard deviation, over that of one curve
_TAIL = 0.05  # the share of the curves from which the tail's index is estimated
_HEAVIEST = 1 / 3  # that index, at most: the tail then has a variance


class ErrorCurves:
    """Complete residual curves at the knots, in units of σ. Several outputs stand side by side.

    Attributes
    ----------
    widths, columns
        The number of knots of each output, and their place among the knots of all.
    usual : ndarray of bool
        The curves with nothing unusual in them.
    bias : ndarray
        The curves' mean, as far as it is more than chance: that of a quantile's residuals, say.
    curves : ndarray
        The curves less their bias, with their gaps filled in.
    capped : ndarray
        The same curves, each scaled down until it is no larger than the usual ones. An unusual
        curve may show how errors go together, but must not drown out the others.
    """

    def __init__(self, models: Sequence[ErrorModel]) -> None:
        self.models = models
        self.widths = tuple(len(model.record.knots) for model in models)
        self.columns = consecutive(self.widths)
        rows = np.unique(np.concatenate([model.rows() for model in models]))
        self.inputs = models[0].record.sample.X[rows]
        self.holdout = models[0].record.holdout[rows]
        self.folds = _folds(self.holdout)
        unusual = np.any([m.record.faults.unusual[rows].any(axis=1) for m in models], axis=0)
        self.usual = ~unusual | unusual.all()

        table = np.hstack([model.standardised(rows) for model in models])
        folds = _folds(self.holdout[self.usual])
        self.bias = np.concatenate([_bias(table[self.usual, each], folds) for each in self.columns])
        sizes = np.sqrt(np.nanmean(table**2, axis=1, keepdims=True)) + 1e-300
        factors = np.minimum(sizes[self.usual].max() / sizes, 1)
        self.capped = conditioning.completed((table - self.bias) * factors, self.folds, self.widths)
        self.curves = self.capped / factors

    @classmethod
    def of(cls, models: Sequence[ErrorModel]) -> ErrorCurves:
        """The joint errors of outputs that were fitted to the same rows. They are found once."""
        first, *others = models
        if tuple(others) not in first.memo:
            first.memo[tuple(others)] = cls(models)
        return first.memo[tuple(others)]

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the curves."""
        return self._form(moments(self.capped))

    @cached_property
    def white_variance(self) -> Array:
        """At each knot, the variance of the noise that not even the closest location shares."""
        variances = np.diag(self.covariance)
        shares = np.repeat([_nugget(model) for model in self.models], self.widths)
        # What remains must be a covariance.
        most = np.linalg.eigvalsh(self.covariance / np.sqrt(np.outer(variances, variances)))[0]
        return np.minimum(shares, most) * variances * self.capped.any(axis=0)

    def expected(self, values: Array, seen: Array, X: Array, white: Array) -> Array:
        """The errors to expect of rows with the inputs X, whose ``seen`` knots have ``values``.

        White noise of the variance ``white`` is left out, as other locations do not share it.
        """
        slopes = regression(self.covariance, seen, white)
        errors = values @ slopes
        if self._strength:
            for rows in row_blocks(len(X), len(self.inputs)):
                numbers, weights = conditioning.nearest_curves(X[rows], self.inputs)
                errors[rows] += conditioning.local_correction(
                    self.capped, numbers, self._strength * weights, values[rows], seen, slopes
                )
        # A jump unlike any in training must not be extrapolated beyond all that has been seen.
        limit = np.abs(values).max(axis=1, keepdims=True) + np.abs(self.curves).max()
        return errors.clip(-limit, limit)

    def remainders(self, seen: Array, white: Array) -> tuple[Array, Array]:
        """What the ``seen`` knots leave unexplained of each curve, and the curve's white noise.

        The first is without the second, whose variance at each knot is ``white``.
        """
        noise = np.zeros(self.curves.shape)
        if white.any():  # draw the noise from its law given the curve
            gain = np.linalg.solve(self.covariance, np.diag(white))
            values, vectors = np.linalg.eigh(np.diag(white) - white[:, None] * gain)
            normal = RandomState(0).standard_normal(noise.shape)
            noise = self.capped @ gain + (normal * np.sqrt(values.clip(0))) @ vectors.T
        left = self.curves - noise
        if seen.any():
            for held, covariance in self._without_each_fold:
                left[held] -= self.curves[held][:, seen] @ regression(covariance, seen, white)
        optimism = np.repeat([model.optimism for model in self.models], self.widths)
        return left * optimism, noise * optimism

    def picks(self, steps: Array, count: int, rng: RandomState) -> tuple[Array, ...]:
        """The random part of ``count`` draws for rows at these steps in time; see `drawn`.

        Each result has the shape (rows, count).
        """
        n = len(self.curves)
        # In time order, one draw is one course of events for all rows.
        courses = (1 if self.holdout.in_order else len(steps), count)
        surprising = _stratified(courses, rng) < min(_SURPRISES / n, _MOST_SURPRISES)
        drifts = rng.standard_normal(courses)
        numbers = self._numbers(steps, count, rng)
        partners = np.where(surprising, self._numbers(steps, count, rng), -1)
        return numbers, partners, np.broadcast_to(drifts, numbers.shape)

    def drawn(self, left: Array, picks: Sequence[Array], rng: RandomState) -> Array:
        """Errors of shape (rows, count, knots), from `remainders` and `picks`.

        The past is a sample, so the draws go beyond it in three ways. A few are sums of two curves,
        which extends a normal tail. The largest curves vary in size as the largest of a new sample
        would, which extends a heavy one. And the curves' own mean, which is chance, is replaced by
        a random multiple of itself.
        """
        numbers, partners, drifts = picks
        mean = np.average(left, axis=0, weights=curve_weights(self.holdout) * self.usual)
        centred = left - mean
        errors = centred[numbers]
        sums = partners >= 0
        errors[sums] = (errors[sums] + centred[partners[sums]]) * _SURPRISE_SIZE / np.sqrt(2)
        # The k-th largest of n lies at the tail chance Gamma(k) / n, and size ∝ chance^(−index).
        peaks = np.abs(centred).max(axis=1)
        ranks = (1 + np.argsort(np.argsort(-peaks)))[numbers]
        errors *= ((rng.standard_gamma(ranks) / ranks) ** -_tail_index(peaks))[..., None]
        return errors + drifts[..., None] * mean

    def _numbers(self, steps: Array, count: int, rng: RandomState) -> Array:
        """Which curve each draw takes. In time order, consecutive rows take consecutive ones."""
        weights = curve_weights(self.holdout)
        if not self.holdout.in_order:
            return _by_weight(weights, _stratified((len(steps), count), rng))
        past = steps_of(self.holdout)
        sizes = np.bincount(past)
        weights = np.bincount(past, weights)
        # Walk back from the last step, and jump to the latest curves as fast as the weights fade.
        # Every step then takes each curve with its weight.
        staying = np.r_[0, weights[:-1] / weights[1:]]
        current = _by_weight(weights, _stratified((1, count), rng))[0]
        offsets = rng.randint(len(past), size=count)
        numbers = np.empty((len(steps), count), int)
        for step in np.unique(steps)[::-1]:
            rows = np.flatnonzero(steps == step)
            within = (np.arange(len(rows))[:, None] + offsets) % sizes[current]
            numbers[rows] = np.searchsorted(past, current) + within
            current = np.where(rng.random(count) < staying[current], current - 1, past[-1])
        return numbers

    @cached_property
    def _form(self) -> Form:
        """The form of covariance that predicts best."""
        return conditioning.best_form(self.capped, self.folds, self.widths)

    @cached_property
    def _strength(self) -> float:
        """The factor on the weights of the curves with the nearest inputs."""
        return conditioning.best_strength(
            self.capped, self.inputs, self.folds, self.widths, self._form
        )

    @cached_property
    def _without_each_fold(self) -> list[tuple[Array, Array]]:
        """Each fold's rows, and the covariance of the others."""
        members = self.folds == np.unique(self.folds)[:, None]
        return [(held, self._form(moments(self.capped[~held]))) for held in members]


def consecutive(widths: Sequence[int]) -> list[slice]:
    """The columns of tables with these widths, when they stand side by side."""
    return [slice(start, end) for start, end in pairwise(np.cumsum([0, *widths]))]


def _folds(holdout: Holdout) -> Array:
    """Each row's fold. Neighbouring rows are often alike, so a fold is a block of them."""
    return holdout.codes * _FOLDS // holdout.count


def _bias(table: Array, folds: Array) -> Array:
    """The mean of curves with gaps, shrunk to zero as far as the folds disagree on it."""
    known = np.ma.masked_invalid(table)
    mean = known.mean(axis=0).filled(0)
    means = np.ma.array([known[folds == k].mean(axis=0) for k in np.unique(folds)])
    variance = np.sum(((means - mean) ** 2).filled(0)) / max(len(means) * (len(means) - 1), 1)
    return mean * max(0.0, 1 - _CHANCE * variance / (np.sum(mean**2) + 1e-300))


def _nugget(model: ErrorModel) -> float:
    """The share of the variance that is white noise: the variogram, extrapolated to distance 0."""
    part = model.record[model.rows()]
    table = part.residuals(model.space).without(~part.good)
    z = table.values / model.bands.fitted_spread.sigma(table.domain, table.predicted, table.inputs)
    z = table.along(z - np.ma.masked_invalid(z).mean(axis=0).filled(0) * table.domain.shared)
    places = np.broadcast_to(table.domain.locations, (*z.shape, table.domain.dimension))
    places = np.take_along_axis(places, table.order[..., None], axis=1)
    halves = np.hstack([(z[:, lag:] - z[:, :-lag]) ** 2 / 2 for lag in (1, 2)])
    distances = np.hstack([np.linalg.norm(places[:, k:] - places[:, :-k], axis=2) for k in (1, 2)])
    known = ~np.isnan(halves)
    if not known.any():
        return 0.0
    near = known & (distances <= 2.5 * np.quantile(distances[known], 0.1))
    design = np.c_[np.ones(near.sum()), distances[near] / (distances[near].max() or 1.0)]
    intercept = np.linalg.lstsq(design, halves[near], rcond=None)[0][0]
    return float(np.clip(intercept / (np.nanmean(z**2) or 1.0), 0, 1))


def _tail_index(peaks: Array) -> float:
    """Hill's estimate of ξ, where a peak with the tail chance p has a size ∝ p^(−ξ)."""
    largest = np.sort(peaks)[-max(round(_TAIL * len(peaks)), 5) - 1 :] + 1e-300
    return min(float(np.mean(np.log(largest / largest[0]))), _HEAVIEST)


def _stratified(shape: tuple[int, int], rng: RandomState) -> Array:
    """Uniform numbers that spread evenly over [0, 1) in each row."""
    return (np.argsort(rng.random(shape), axis=1) + rng.random(shape)) / shape[1]


def _by_weight(weights: Array, uniform: Array) -> Array:
    """Turn uniform numbers into indices that are as frequent as their weights."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, uniform * edges[-1]).clip(max=len(edges) - 1)
