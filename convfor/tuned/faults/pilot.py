"""The pilot: a small, robust regression that predicts each curve without it.

Outliers are found from its residuals before any search, so they do not depend on the user's loss
or λ. It joins the two remedies of Lambert et al. (2022): far-off points are clipped, and far-off
curves get small weights.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, evenly, first_least, weighted_quantile
from convfor.tuned.inputs import MAX_ANCHORS, InputFeatures
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import curve_scores, medians

_PENALTIES = np.logspace(0, -8, 9)  # for weights that sum to 1
_PROBES = 32  # columns that choose the kernel and the penalty
_MAX_ROUNDS = 12
_CLIPPED_ROUNDS = 2  # after them, a far-off value is replaced by its prediction
_LIMIT = 3.5  # times the median residual: a value beyond it is far off
_CORE = 0.4  # the share of a location's values whose densest range gives the start
_MEDIAN_OVER_QUARTILE = 2.1  # of |z|, for a normal z
_PROGRESS = 0.01  # the rounds end once the residuals shrink by less than this share


@dataclass(frozen=True, eq=False)
class Pilot:
    """A ridge regression of the curves' deviations from their median curve."""

    table: Residuals  # the curves, against the median curve
    least: float  # the smallest residual that matters
    basis: Array  # the principal axes of the inputs, which span the linear kernel's features
    predicted: Array  # each curve's prediction by the fit without it
    kernel: int = 0  # the chosen one among `_features`
    coef: Array | None = None  # the first row is the intercept
    cost: float = np.inf  # the mean logarithm of the curves' held-out errors

    @classmethod
    def of(cls, table: Residuals, least: float) -> Pilot:
        """Start from the most common value at each location, and refit until that gains nothing.

        X plays no part in the start, so a run of gross faults cannot pass for a season. The median
        would be a worse start: many spikes to one side drag it out of the good values.
        """
        anchors = evenly(table.inputs.standard, MAX_ANCHORS)
        basis = np.linalg.svd(anchors, full_matrices=False)[2].T
        modes = _modes(table.gather(table.Y - table.predicted))
        pilot = cls(table, least, basis, table.predicted + modes[table.place])
        for count in range(_MAX_ROUNDS):
            previous = pilot
            pilot = pilot._robust_step(count)
            if count > _CLIPPED_ROUNDS and pilot.cost > previous.cost - _PROGRESS:
                break
        return pilot

    def refitted(self, mask: Array, start: Array) -> Pilot:
        """The fit to all entries outside ``mask``. ``start`` is a guess at its predictions."""
        pilot = replace(self, predicted=start)
        kept = self.table.seen & ~mask
        for _ in range(2):  # the first fit only sets the weights of the second
            residuals = np.where(kept, self.table.Y - pilot.predicted, np.nan)
            errors = _row_means(np.abs(residuals)) + self.least
            usual = np.median(errors[kept.any(axis=1)])
            weights = kept.any(axis=1) * np.minimum(1, usual / errors) ** 2
            pilot = pilot._step(residuals, weights, np.where(kept, np.inf, np.nan))
        return pilot

    @property
    def held_out(self) -> Array:
        """The held-out deviations from the median curve, on the common columns."""
        return np.nan_to_num(self.table.gather(self.predicted - self.table.predicted))

    @property
    def suspects(self) -> Array:
        """The far-off points, and the curves that it misses by far more than its best ones."""
        distances = np.abs(self.table.Y - self.predicted)
        untied = np.where(self.table.free, distances, np.nan)
        errors = np.nan_to_num(curve_scores(untied, np.ones(untied.shape))) + self.least
        far_curves = errors > _LIMIT * np.quantile(errors, 0.25)
        return (far_curves[:, None] | (distances > self._limits()[0])) & self.table.seen

    def __call__(self, inputs: InputFeatures) -> Array:
        """The deviations from the median curve that it predicts for other inputs."""
        assert self.coef is not None
        return self.coef[0] + self._features(inputs)[self.kernel] @ self.coef[1:]

    def _features(self, inputs: InputFeatures) -> tuple[Array, Array]:
        """The features of a linear kernel, and of a Matérn plus a linear kernel."""
        return inputs.standard @ self.basis, inputs.features

    def _robust_step(self, count: int) -> Pilot:
        """Refit with far-off points and curves tamed: gently at first, as the fit is still poor."""
        residuals = self.table.Y - self.predicted
        limits, excess = self._limits()
        tamed = residuals.clip(-limits, limits)
        if count >= _CLIPPED_ROUNDS:
            tamed[np.abs(residuals) > limits] = np.nan
        return self._step(tamed, excess ** (-4.0 if count else -2.0), limits)

    def _limits(self) -> tuple[Array, Array]:
        """The residual beyond which each value is far off, and each curve's size over the usual."""
        table = self.table
        distances = np.abs(table.Y - self.predicted)
        seen = table.seen
        by_place = medians(distances[seen], table.place[seen], table.width, np.array(self.least))
        # Where about half of the values are spikes, the median is one of them. The quartile is not.
        untied = table.gather(np.where(table.free, distances, np.nan))
        quartiles = weighted_quantile(np.nan_to_num(untied), 1.0 * ~np.isnan(untied), 0.25)
        by_place = (_MEDIAN_OVER_QUARTILE * quartiles).clip(self.least, by_place)
        usual = by_place[table.place]
        sizes = curve_scores(distances / usual, usual)
        excess = np.fmax(sizes / (np.median(sizes) or 1.0), 1)
        return _LIMIT * excess[:, None] * usual, excess

    def _step(self, residuals: Array, weights: Array, limits: Array) -> Pilot:
        """Fit the predictions plus ``residuals``, with the best kernel and penalty.

        A candidate is judged by the logarithm of each curve's mean error, in which no entry counts
        for more than its limit. So a few curves cannot decide, however far off they are.
        """
        table = self.table
        targets = self.predicted - table.predicted + np.nan_to_num(residuals)
        targets = table.gather(targets)
        if self.coef is not None:  # a gap holds what the last fit put there
            targets = np.where(np.isnan(targets), self(table.inputs), targets)
        targets = np.nan_to_num(targets)

        probes = evenly(np.arange(table.width), _PROBES)
        misfits = (table.gather(table.Y - table.predicted) - targets)[:, probes]
        caps = table.gather(limits)[:, probes]
        ridges = [SpectralRidge.of_features(each, weights) for each in self._features(table.inputs)]
        costs = [
            np.log(_row_means(np.minimum(np.abs(misfits + left), caps)) + self.least).mean()
            for ridge in ridges
            for left in ridge.residual_path(targets[:, probes], _PENALTIES, table.holdout)
        ]
        kernel, choice = divmod(first_least(costs), len(_PENALTIES))

        ridge = ridges[kernel]
        held_out = targets - ridge.residuals(targets, _PENALTIES[choice], table.holdout)
        slopes = ridge.axes @ ridge.coefficients(targets, _PENALTIES[choice])[1:]
        coef = np.vstack([ridge.weights @ targets - ridge.centre @ slopes, slopes])
        predicted = table.predicted + table.scatter(held_out)
        return replace(self, predicted=predicted, kernel=kernel, coef=coef, cost=min(costs))


def _modes(table: Array) -> Array:
    """The median of the shortest range that holds `_CORE` of each column; 0 for an empty one."""
    ordered = np.sort(table, axis=0)  # gaps come last
    spans = (_CORE * np.sum(~np.isnan(table), axis=0)).astype(int)
    ends = np.arange(len(table))[:, None] + spans
    padded = np.vstack([ordered, np.full(table.shape, np.nan)])
    lengths = np.nan_to_num(np.take_along_axis(padded, ends, axis=0) - ordered, nan=np.inf)
    # Rounded readings tie, and the noise of arithmetic must not choose among them.
    starts = np.argmax(lengths <= (1 + 1e-6) * lengths.min(axis=0), axis=0)
    return np.nan_to_num(ordered[starts + spans // 2, np.arange(table.shape[1])])


def _row_means(values: Array) -> Array:
    """The mean along the last axis without NaN; 0 where there is nothing else."""
    known = ~np.isnan(values)
    return np.where(known, values, 0.0).sum(axis=-1) / np.maximum(known.sum(axis=-1), 1)
