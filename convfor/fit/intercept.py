"""The typical curve that a fit subtracts first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import distinct_points
from convfor.fit.training import TrainingSet
from convfor.functions.node import Node
from convfor.numerics import Array, evenly, fingerprints, weighted_quantile

_MOST_POOLED = 500  # so many curves at a location are never too few
_MAX_KNOTS = 2000


@dataclass(frozen=True)
class TypicalCurve:
    """Values at knots, interpolated between them and held constant beyond them."""

    knots: Array  # sorted and distinct, with a column for each dimension
    values: Array
    period: float | None = None

    def __call__(self, points: Array) -> Array:
        """The value at each point."""
        if len(self.values) == 1:
            return np.full(len(points), self.values[0])
        if self.knots.shape[1] == 1:
            return np.interp(points[:, 0], self.knots[:, 0], self.values, period=self.period)
        # Shepard's weights, tapered to zero at the first neighbour left out: so they are
        # continuous, and exact at the knots.
        count = min(len(self.knots), 2 ** self.knots.shape[1] + 2)
        distances, nearest = KDTree(self.knots).query(points, k=list(range(1, count + 2)))
        closeness = (distances[:, :1] + 1e-300) / (distances + 1e-300)
        weights = (closeness[:, :-1] - (1 - 1e-9) * closeness[:, -1:]) ** 2
        return (weights * self.values[nearest[:, :-1]]).sum(axis=1) / weights.sum(axis=1)


def typical_level(loss: Node) -> float | None:
    """The quantile that is typical under a loss, or None for the mean."""
    return None if loss.curvature else 0.5 if loss.quantile is None else loss.quantile


def typical_curve(
    data: TrainingSet, Y: Array, level: float | None, period: float | None = None
) -> TypicalCurve:
    """The pointwise mean or quantile of a table of ``data``'s shape."""
    if data.complete and not period:
        line = data.domain.dimension == 1 and (data.points[1:] > data.points[:-1]).all()
        knots, place = (data.points, data.place[0]) if line else distinct_points(data.points)
        if len(knots) == len(data.points):
            values = np.empty(len(knots))
            values[place] = centre(Y, data.weights.curves, level)
            return TypicalCurve(knots, values)
    omega = data.weights.table()
    place = np.broadcast_to(data.place, omega.shape)
    return pooled_curve(Y, omega, data.points, place, level, period)


def find_intercept(
    data: TrainingSet, Y: Array, mode: bool | str, level: float | None, period: float | None
) -> TypicalCurve:
    """What ``fit_intercept=mode`` subtracts."""
    if mode == "constant":
        omega = data.weights.table()
        value = centre(Y[omega > 0], omega[omega > 0], level)
        return TypicalCurve(data.points[:1], np.reshape(value, 1))
    if mode:
        return typical_curve(data, Y, level, period)
    return TypicalCurve(data.points[:1], np.zeros(1))


def deviations(data: TrainingSet, Y: Array, curve: TypicalCurve) -> Array:
    """Y less a curve, and zero at gaps."""
    Y = Y - curve(data.points)[data.place]
    return Y if data.weights.observed is None else np.where(data.weights.observed, Y, 0.0)


def centre(values: Array, weights: Array, level: float | None) -> Array:
    """The mean or a quantile along the first axis, with one weight for each row."""
    if level is None:
        # Relative to one row, the mean of a constant is exact.
        return values[0] + weights @ (values - values[0]) / weights.sum()
    if (weights == weights[0]).all():
        return weighted_quantile(values, None, level)
    return weighted_quantile(values, np.broadcast_to(weights, values.T.shape).T, level)


def pooled_curve(
    Y: Array,
    omega: Array,
    points: Array,
    place: Array,
    level: float | None,
    period: float | None,
    wanted: float | None = None,
) -> TypicalCurve:
    """The typical curve of incomplete data. Entry (i, j) lies at ``points[place[i, j]]``.

    A location with ``wanted`` observations, by default half of the curves, stands alone. Any
    other pools its nearest neighbours until they hold that many. Equal curves count once, so
    that repeating a curve is the same as weighting it.
    """
    observed = omega > 0
    if period:
        points = np.round(points / period, 12) % 1 * period
    points, merged = distinct_points(points)
    keys = fingerprints(np.where(observed, Y, 0)) + 1j * fingerprints(observed * (place + 1.0))
    _, twin, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    wanted = (wanted or min(max(len(repeats) / 2, min(len(repeats), 3)), _MOST_POOLED)) - 1e-6

    place = merged[place[observed]]
    counts = np.bincount(place, (1 / repeats[twin])[np.nonzero(observed)[0]], len(points))
    order = np.argsort(place, kind="stable")
    values, weights = Y[observed][order], omega[observed][order]
    starts = np.searchsorted(place[order], np.arange(len(points) + 1))

    pools = {int(k): np.arange(starts[k], starts[k + 1]) for k in np.flatnonzero(counts >= wanted)}
    for k, near in _neighbourhoods(points, counts, wanted, period):
        sizes = starts[near + 1] - starts[near]
        pools[k] = np.repeat(starts[near + 1] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    knots = sorted(pools)
    typical = [centre(values[pools[k]], weights[pools[k]], level) for k in knots]
    return TypicalCurve(points[knots], np.array(typical), period)


def _neighbourhoods(
    points: Array, counts: Array, wanted: float, period: float | None
) -> list[tuple[int, Array]]:
    """Knots among the sparse points, each with the points that it pools."""
    sparse = np.flatnonzero(counts < wanted)
    if not len(sparse):
        return []
    # Four knots to a neighbourhood's width resolve all that pooling leaves.
    knots = evenly(sparse, min(_MAX_KNOTS, 2 + int(4 * counts[sparse].sum() / wanted)))
    tree = KDTree(points, boxsize=period)
    reach = min(len(points), int(np.searchsorted(np.sort(counts).cumsum(), wanted)) + 1)
    distances, nearest = tree.query(points[knots], k=list(range(1, reach + 1)))
    last = np.minimum((counts[nearest].cumsum(axis=1) < wanted).sum(axis=1), reach - 1)
    radii = distances[np.arange(len(knots)), last] * (1 + 1e-7)  # keeps ties together
    pools = tree.query_ball_point(points[knots], radii)
    return [(int(k), np.array(pool)) for k, pool in zip(knots, pools, strict=True)]
