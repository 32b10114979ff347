"""The held-out residual curves as the errors that a new curve may have."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.numerics import Array, evenly, first_least, row_blocks, weighted_quantile
from convfor.tuned.faults import rules
from convfor.tuned.uncertainty.calibration import CalibrationWeights, calibrate
from convfor.tuned.uncertainty.covariance import (
    Form,
    best_form,
    completed,
    moments,
    regression,
    stretches,
)
from convfor.tuned.uncertainty.neighbours import STRENGTHS, Neighbours

_FOLDS = 5
_TRIED = 300  # curves, to choose how much the neighbours count
_ODDEST = 0.99  # a value that fits its neighbours worse than this share of whole curves do is odd


@dataclass(frozen=True, eq=False)
class Scenarios:
    """Complete residual curves at the knots, each divided by its σ.

    Several outputs stand side by side, and ``widths`` counts the knots of each.
    """

    curves: Array
    inputs: Array
    tally: CalibrationWeights
    folds: Array  # curves of one fold are not used to predict each other
    widths: tuple[int, ...]

    @classmethod
    def of(
        cls, curves: Array, inputs: Array, tally: CalibrationWeights, widths: tuple[int, ...]
    ) -> Scenarios:
        """From curves with gaps."""
        # Neighbouring rows are often alike, so a fold is a block of them.
        folds = tally.units * _FOLDS // (tally.units.max() + 1)
        return cls(completed(curves, folds, widths), inputs, tally, folds, widths)

    @cached_property
    def form(self) -> Form:
        """That of their covariance."""
        return best_form(self.curves, self.folds, self.widths)

    @cached_property
    def covariance(self) -> Array:
        """That of all curves."""
        return self.form(moments(self.curves))

    def expected(self, values: Array, seen: Array, X: Array) -> Array:
        """The errors to expect of rows with the inputs X, whose ``seen`` parts are ``values``."""
        slopes = regression(self.covariance, seen)
        errors = values @ slopes
        for rows in row_blocks(len(X), len(self.inputs)) if self._strength else ():
            near = Neighbours.of(X[rows], self.inputs)
            errors[rows] += near.changes(self.curves, values[rows], seen, slopes, self._strength)
        return errors

    def given(self, seen: Array) -> Scenarios:
        """What is left of each curve, once it has been predicted from its ``seen`` values."""
        if not seen.any():
            return self
        left = self.curves.copy()
        for own, covariance in self._without_each_fold:
            left[own] -= left[own][:, seen] @ regression(covariance, seen)
        return replace(self, curves=left)

    def believed(self, values: Array) -> Array:
        """One partly seen curve, without the values that the others make far too unlikely."""
        values = values.copy()
        for _ in range((~np.isnan(values)).sum() // 2):
            seen = np.flatnonzero(~np.isnan(values))
            oddness = _oddness(values[None, seen], self.covariance[np.ix_(seen, seen)])[0]
            if oddness.max() <= self._oddest:
                break
            values[seen[oddness.argmax()]] = np.nan
        return values

    def drawn(self, shape: tuple[int, int], rng: np.random.RandomState) -> Array:
        """Curves at random, stratified so that each row's draws spread evenly over all."""
        edges = np.cumsum(self.tally.weights)
        places = (np.argsort(rng.random(shape), axis=1) + rng.random(shape)) / shape[1]
        return self.curves[np.searchsorted(edges, places * edges[-1]).clip(max=len(edges) - 1)]

    def quantiles(self, values: Array, levels: Array, outwards: bool = False) -> Array:
        """Those of a table with a row for each curve, at ranks that hold for a new curve.

        The rank (n + 1)·level is rounded to the nearest, or for an interval ``outwards``.
        """
        n, weights = self.tally.worth, np.broadcast_to(self.tally.weights, values.T.shape).T
        ranks = ((n + 1) * levels - 0.5 + 0.499 * outwards * np.sign(levels - 0.5)) / n
        return np.array([weighted_quantile(values, weights, rank) for rank in ranks])

    def band(self, whole: Scenarios, open_: Array, coverage: float, pointwise: bool) -> Array:
        """The edges that hold these curves at the ``open_`` knots; they are left of ``whole``."""
        before, after = (np.sqrt(np.mean(each.curves**2, axis=0)) for each in (whole, self))
        shape = np.divide(after, before, out=np.ones_like(after), where=after * before > 0)
        signed = np.where(open_, self.curves / shape, 0.0)
        # Each output has a unit on each side, so that about as many curves leave by each edge.
        starts = np.cumsum([0, *self.widths[:-1]])
        peaks = np.maximum.reduceat([-signed, signed], starts, axis=2)
        units = np.quantile(peaks, rules.BALANCE, axis=1)
        units = np.maximum(units, units.max(axis=0) / 10 + 1e-300).repeat(self.widths, axis=1)
        sizes = np.maximum(-signed / units[0], signed / units[1])[:, open_]
        calibration = calibrate(sizes, 0 * sizes, open_.sum(), self.tally)[pointwise]
        return calibration.multiplier(coverage) * shape * units * [[-1], [1]]

    @cached_property
    def _without_each_fold(self) -> list[tuple[Array, Array]]:
        members = self.folds == np.unique(self.folds)[:, None]
        return [(own, self.form(moments(self.curves[~own]))) for own in members]

    @cached_property
    def _strength(self) -> float:
        """That of the neighbours which best predicts stretches of curves from other folds."""
        rows, costs = evenly(np.arange(len(self.curves)), _TRIED), np.zeros(len(STRENGTHS))
        near = Neighbours.of(self.inputs[rows], self.inputs, self.folds[rows, None] == self.folds)
        for seen in (~gap for gap in stretches(self.widths) if not gap.all()):
            values, slopes = self.curves[rows][:, seen], regression(self.covariance, seen)
            left = (self.curves[rows] - values @ slopes) * ~seen
            for k, strength in enumerate(STRENGTHS):
                changes = strength and near.changes(self.curves, values, seen, slopes, strength)
                costs[k] += np.log(np.sum((left - changes) ** 2) + 1e-300)
        return STRENGTHS[first_least(costs, 1e-3)]

    @cached_property
    def _oddest(self) -> float:
        each = [_oddness(self.curves[own], matrix) for own, matrix in self._without_each_fold]
        return float(np.quantile(np.vstack(each).max(axis=1), _ODDEST))


def _oddness(curves: Array, covariance: Array) -> Array:
    """How far each value is from what the others predict, allowing for a curve that is noisy."""
    precision = np.linalg.inv(covariance)
    misses = np.abs(curves @ precision) / np.sqrt(np.diag(precision))
    return misses / np.maximum(np.quantile(misses, 0.5, 1, method="lower", keepdims=True), 1)
