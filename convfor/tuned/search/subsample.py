"""A few hundred of the training curves, completed on one grid, where fits have a closed form."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.fit.intercept import typical_curve
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.training import TrainingSet
from convfor.fit.transforms import TRANSFORMS
from convfor.kernels.base import Kernel
from convfor.kernels.points import TrainingPoints, scattered
from convfor.numerics import Array, evenly, fingerprints, typical_size

_MOST_POINTS = 400
_FEW_POINTS = 24  # enough to choose a penalty


@dataclass(frozen=True)
class Subsample:
    """Inputs, and their curves at ``points``, with no gaps and no copies."""

    inputs: TrainingPoints  # its weights are the mass of each curve, with a mean of 1
    Y: Array
    points: Array
    measure: Array  # of the points; it sums to 1
    holdout: Holdout
    thinning: float  # how many distinct curves each one here stands for

    @classmethod
    def of(cls, sample: Sample, holdout: Holdout, most: int) -> Subsample:
        """The subsample of at most so many curves."""
        rows = scattered(np.flatnonzero(sample.mass > 0), most)
        keys = fingerprints(sample.X[rows]) + 1j * fingerprints(np.nan_to_num(sample.Y[rows]))
        _, first, twins = np.unique(keys, return_index=True, return_inverse=True)
        summed, order = np.bincount(twins, sample.sample_weight[rows]), np.argsort(first)
        data = TrainingSet(replace(sample[rows[first[order]]], sample_weight=summed[order]))
        most_points = _MOST_POINTS if data.domain.shared else min(data.Y.shape[1], _MOST_POINTS)
        kept = evenly(np.arange(len(data.points)), most_points)
        weights, measure = data.weights.curves, data.point_weights[kept]
        return cls(
            replace(data.inputs, weights=weights / weights.mean()),
            data.Y[:, kept] if data.complete else _completed(data, data.points[kept]),
            data.points[kept],
            measure / measure.sum(),
            holdout[rows[first[order]]],
            np.count_nonzero(sample.mass) / len(rows),
        )

    def on_fewer_points(self, most: int) -> Subsample:
        """The subsample at an even spread of its points."""
        kept = evenly(np.arange(len(self.points)), most)
        measure = self.measure[kept] / self.measure[kept].sum()
        return replace(self, Y=self.Y[:, kept], points=self.points[kept], measure=measure)

    def transformed(self, name: str | None) -> Subsample:
        """The curves on a scale. Interpolation may have taken some values below zero."""
        return replace(self, Y=TRANSFORMS[name](np.maximum(self.Y, 0))) if name else self

    def ridge(self, kernel: Kernel, intercept: bool = True) -> SpectralRidge:
        """Ridge regression with a kernel of the inputs."""
        bound, weights = kernel.bind(self.inputs), self.inputs.weights
        points = bound.prepare(self.inputs.values)
        if intercept and (features := bound.features(points)) is not None:
            return SpectralRidge.of_features(features, weights)
        return SpectralRidge.of_gram(bound.gram(points, np.arange(len(points))), weights, intercept)

    def left_out(self, ridge: SpectralRidge) -> Array:
        """Each curve as a ridge predicts it without its unit, at the best penalty."""
        coarse = self.on_fewer_points(_FEW_POINTS)
        penalty = ridge.best_penalty(coarse.Y * np.sqrt(coarse.measure), self.holdout)
        return self.Y - ridge.residuals(self.Y, penalty, self.holdout)

    def tamed(self, gram: Array) -> Subsample:
        """The subsample with outliers pulled in to where kernel ridge expects the curves."""
        ridge, expected = (
            SpectralRidge.of_gram(gram, self.inputs.weights),
            np.median(self.Y, axis=0),
        )
        for _ in range(4):
            residuals = self.Y - expected
            limit = 4 * typical_size(residuals)
            Y = expected + residuals.clip(-limit, limit)
            expected = replace(self, Y=Y).left_out(ridge)
        # A curve that is off for the most part counts for less.
        sizes = np.median(np.abs(residuals), axis=1)
        weights = self.inputs.weights / np.maximum(sizes / (2 * typical_size(sizes)), 1) ** 2
        return replace(self, inputs=replace(self.inputs, weights=weights / weights.mean()), Y=Y)


def _completed(data: TrainingSet, points: Array) -> Array:
    """The mean curve at the points, plus each curve's interpolated deviation from it."""
    mean, seen = typical_curve(data, data.Y, None), data.weights.table() > 0
    places, at_points = np.broadcast_to(data.place, seen.shape), mean(data.points)
    Y = np.tile(mean(points), (len(seen), 1))
    for i, own in enumerate(seen):
        where, deviation = data.points[places[i, own]], data.Y[i, own] - at_points[places[i, own]]
        if points.shape[1] == 1:
            Y[i] += np.interp(points[:, 0], where[:, 0], deviation)
        else:
            Y[i] += deviation[KDTree(where).query(points)[1]]
    return Y
