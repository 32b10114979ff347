"""The typical curve that a fit subtracts first, and the targets that it leaves for the kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import distinct_points
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.node import Node
from convfor.functions.sites import Sites
from convfor.numerics import Array, evenly, fingerprints, weighted_quantile

_MOST_POOLED = 500  # so many curves at a location are never too few
_MAX_KNOTS = 2000
# Where nothing ever happens, the intercept takes this share of the mean over all locations.
_RARE = 1e-3
_LEAST = 1e-9  # and where nothing happens anywhere, this mean
_PASSES = 10  # of a robust mean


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


class Targets(NamedTuple):
    """The intercept, the table that the residuals are taken from, and its sites."""

    intercept: TypicalCurve
    Y: Array  # zero at gaps
    sites: Sites


def targets_key(recipe: Recipe) -> tuple[object, ...]:
    """All of a recipe that `find_targets` reads."""
    loss = recipe.simplified_loss
    typical = _limits(loss) if loss.likelihood else typical_level(loss)
    return recipe.output_kernel, recipe.fit_intercept, recipe.scale, typical, loss.sees_y


def find_targets(recipe: Recipe, data: TrainingSet, period: float | None) -> Targets:
    """The targets of a fit, whose output kernel has this period."""
    loss = recipe.simplified_loss
    sites = sites_of(data)
    likelihood = loss.likelihood
    if likelihood:
        likelihood.check(data.sample.Y)
    Y = data.select(recipe.output_transform(data.sample.Y))
    if loss.sees_y:
        sites = replace(sites, y=np.where(data.observed, Y, np.nan))
    if not likelihood:
        intercept = find_intercept(data, Y, recipe.fit_intercept, typical_level(loss), period)
        return Targets(intercept, deviations(data, Y, intercept), sites)
    intercept = _mean_curve(data, Y, recipe.fit_intercept, _limits(loss), period)
    if recipe.fit_intercept:
        low, high = (
            max(_RARE * float(rest.mean()), _LEAST)
            for rest in (intercept.values, np.minimum(likelihood.top - intercept.values, 1))
        )
        means = intercept.values.clip(low, likelihood.top - high)
        intercept = replace(intercept, values=likelihood.link(means))
    return Targets(
        intercept, *working_values(likelihood, sites, intercept(data.points)[data.place])
    )


def working_values(likelihood: Likelihood, sites: Sites, intercept: Array) -> tuple[Array, Sites]:
    """A table from which a likelihood's residuals are taken, and the sites with its origin.

    Any would give the same fit. The solvers start from a ridge fit to it, so it is y on the
    link's scale, drawn halfway to the intercept, where it is finite.
    """
    y = np.asarray(sites.y)
    usual = likelihood.mean(intercept)
    exact = np.abs(y - usual) <= 1e-13 * y  # but for rounding
    origin = likelihood.link(np.where(exact, y, (y + usual) / 2))
    origin = np.where(np.isnan(y), intercept, origin)
    return np.where(exact, 0.0, origin - intercept), replace(sites, origin=origin)


def sites_of(data: TrainingSet) -> Sites:
    """The locations of the training entries."""
    gaps = not data.complete or data.Y.shape[1] < data.sample.Y.shape[1]
    if data.domain.shared:
        return Sites.of(data.sample.domain.locations, data.columns, gaps)
    return Sites.of(data.domain.locations, gaps=gaps)


def _limits(loss: Node) -> tuple[float, float]:
    """The limits that a robust likelihood sets on y less its mean."""
    terms = loss.parts if isinstance(loss, InfConv) else [loss]
    factor = next(term.unscaled()[0] for term in terms if term.sees_y)
    down, up = loss.traits.rates or (np.inf, np.inf)
    return -down / factor, up / factor


def _mean_curve(
    data: TrainingSet, Y: Array, mode: bool | str, limits: tuple[float, float], period: float | None
) -> TypicalCurve:
    """The pointwise mean, of values that are clipped to within the limits of it (Huber's M-estimate)."""
    robust = bool(mode) and np.isfinite(limits).any()
    curve = find_intercept(data, Y, mode, 0.5 if robust else None, period)
    for _ in range(_PASSES if robust else 0):
        means = curve(data.points)[data.place]
        curve = find_intercept(data, means + (Y - means).clip(*limits), mode, None, period)
    return curve


def typical_level(loss: Node) -> float | None:
    """The quantile that is typical under a loss, or None for the mean."""
    if loss.curvature:
        return None
    return 0.5 if loss.quantile is None else loss.quantile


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
    _, original, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    half = max(len(repeats) / 2, min(len(repeats), 3))  # but at least three curves
    wanted = (wanted or min(half, _MOST_POOLED)) - 1e-6  # a margin for rounding in the counts

    place = merged[place[observed]]
    counts = np.bincount(place, (1 / repeats[original])[np.nonzero(observed)[0]], len(points))
    order = np.argsort(place, kind="stable")
    values = Y[observed][order]
    weights = omega[observed][order]
    # The values at point k are values[starts[k]:starts[k + 1]].
    starts = np.searchsorted(place[order], np.arange(len(points) + 1))

    pools = {int(k): np.arange(starts[k], starts[k + 1]) for k in np.flatnonzero(counts >= wanted)}
    for k, near in _neighbourhoods(points, counts, wanted, period):
        sizes = starts[near + 1] - starts[near]
        # The ranges of all those points, end to end.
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
    most = min(len(points), int(np.searchsorted(np.sort(counts).cumsum(), wanted)) + 1)
    distances, nearest = tree.query(points[knots], k=list(range(1, most + 1)))
    last = np.minimum((counts[nearest].cumsum(axis=1) < wanted).sum(axis=1), most - 1)
    radii = distances[np.arange(len(knots)), last] * (1 + 1e-7)  # keeps ties together
    pools = tree.query_ball_point(points[knots], radii)
    return [(int(k), np.array(pool)) for k, pool in zip(knots, pools, strict=True)]
