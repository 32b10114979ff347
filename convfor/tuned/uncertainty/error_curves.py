"""The held-out residual curves as the errors that a new curve may have, and draws from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True, eq=False)
class ErrorCurves:
    """Complete residual curves at the knots, in units of σ. Several outputs stand side by side."""

    models: Sequence[ErrorModel]
    curves: Array  # less their bias
    bias: Array  # their mean, as far as it is no chance: that of a quantile's residuals, say
    usual: Array  # the curves with nothing unusual in them
    taming: Array  # for each curve, a factor that leaves none larger than the usual ones
    inputs: Array
    holdout: Holdout

    @classmethod
    def of(cls, models: Sequence[ErrorModel]) -> ErrorCurves:
        """The joint errors of outputs that were fitted to the same rows. They are found once."""
        first = models[0]
        key = tuple(models[1:])
        if key in first.memo:
            return first.memo[key]
        rows = np.unique(np.concatenate([model.rows() for model in models]))
        table = np.hstack([model.standardised(rows) for model in models])
        holdout = first.record.holdout[rows]
        usual = ~np.any([m.record.faults.unusual[rows].any(axis=1) for m in models], axis=0)
        usual |= not usual.any()
        # An unusual curve may show how errors go together, but must not drown out the others.
        sizes = np.sqrt(np.nanmean(table**2, axis=1, keepdims=True)) + 1e-300
        taming = np.minimum(sizes[usual].max() / sizes, 1)
        widths = tuple(len(model.record.knots) for model in models)
        parts = np.hsplit(table[usual], np.cumsum(widths)[:-1])
        bias = np.concatenate([_bias(part, _folds(holdout[usual])) for part in parts])
        curves = conditioning.completed((table - bias) * taming, _folds(holdout), widths) / taming
        inputs = first.record.sample.X[rows]
        first.memo[key] = cls(models, curves, bias, usual, taming, inputs, holdout)
        return first.memo[key]

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of knots of each output."""
        return tuple(len(model.record.knots) for model in self.models)

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the curves."""
        return self._form(moments(self._tamed))

    @cached_property
    def white_variance(self) -> Array:
        """At each knot, the variance of the noise that not even the closest location shares."""
        variances = np.diag(self.covariance)
        shares = np.repeat([_nugget(model) for model in self.models], self.widths)
        # What remains must be a covariance.
        most = np.linalg.eigvalsh(self.covariance / np.sqrt(np.outer(variances, variances)))[0]
        return np.minimum(shares, most) * variances * self._tamed.any(axis=0)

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
                    self._tamed, numbers, self._strength * weights, values[rows], seen, slopes
                )
        # A jump unlike any in training must not be extrapolated beyond all that has been seen.
        limit = np.abs(values).max(axis=1, keepdims=True) + np.abs(self.curves).max()
        return errors.clip(-limit, limit)

    def remainders(self, seen: Array, white: Array) -> tuple[Array, Array]:
        """What the ``seen`` knots leave unexplained of each curve, less white noise; that noise."""
        noise = np.zeros(self.curves.shape)
        if white.any():  # a draw of it, given the curve
            gain = np.linalg.solve(self.covariance, np.diag(white))
            values, vectors = np.linalg.eigh(np.diag(white) - white[:, None] * gain)
            normal = RandomState(0).standard_normal(noise.shape)
            noise = self._tamed @ gain + (normal * np.sqrt(values.clip(0))) @ vectors.T
        left = self.curves - noise
        if seen.any():
            for held, covariance in self._without_each_fold:
                left[held] -= self.curves[held][:, seen] @ regression(covariance, seen, white)
        return left * self._optimism, noise * self._optimism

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
    def _tamed(self) -> Array:
        return self.curves * self.taming

    @cached_property
    def _form(self) -> Form:
        return conditioning.best_form(self._tamed, _folds(self.holdout), self.widths)

    @cached_property
    def _strength(self) -> float:
        folds = _folds(self.holdout)
        return conditioning.best_strength(self._tamed, self.inputs, folds, self.widths, self._form)

    @cached_property
    def _without_each_fold(self) -> list[tuple[Array, Array]]:
        """Each fold's rows, and the covariance of the others."""
        folds = _folds(self.holdout)
        members = folds == np.unique(folds)[:, None]
        return [(held, self._form(moments(self._tamed[~held]))) for held in members]

    @cached_property
    def _optimism(self) -> Array:
        return np.repeat([model.optimism for model in self.models], self.widths)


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
