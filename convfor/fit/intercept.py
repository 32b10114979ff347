"""The typical curve that a fit subtracts first, and the targets that it leaves for the kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.spatial import KDTree

from convfor.data.domains import distinct_points
from convfor.fit.problem.design import Design
from convfor.fit.problem.problem import Problem
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import usable_solver
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.calculus.convolution import InfConv, as_envelope
from convfor.functions.losses import loss_on
from convfor.functions.node import Node
from convfor.functions.sites import Sites
from convfor.numerics import Array, evenly, fingerprints, typical_size, weighted_quantile

_MOST_POOLED = 500  # a location that this many curves observe is never pooled with others
_MARGIN = 1e-6  # for rounding in a count of curves
_MAX_KNOTS = 2000
# At a location with no event, such as counts that are all zero, a likelihood's mean is this share
# of the mean over all locations.
_RARE = 1e-3
_LEAST = 1e-9  # the mean if no location has any event
_PASSES = 3  # of a robust mean, which is only a start
_FAINT_PENALTY = 1e-6  # on an intercept's offsets, beside the typical curvature of the loss
# Under so faint a penalty, the offsets settle long before their gap closes. And the gap of a fit
# holds whatever its intercept is, so they may stop short in silence.
_OFFSET_LIMITS = Recipe(tol=1e-6, max_iter=200, cvxpy_solver="CLARABEL")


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
    """All of a recipe that `find_targets` depends on."""
    loss = recipe.simplified_loss
    typical = typical_level(loss) if recipe.has_symmetric_loss else loss
    return recipe.output_kernel, recipe.fit_intercept, recipe.scale, typical, loss.sees_y


def find_targets(recipe: Recipe, data: TrainingSet, period: float | None) -> Targets:
    """The targets of a fit, whose output kernel has this period.

    Under a symmetric loss the intercept is the mean or the median. Under any other it minimises
    the loss, as such a loss aims at something else than the middle of the curves.
    """
    loss = recipe.simplified_loss
    likelihood = loss.likelihood
    if likelihood:
        likelihood.check(data.sample.Y)
    Y = data.select(recipe.output_transform(data.sample.Y))
    sites = sites_of(data)
    if loss.sees_y:
        sites = replace(sites, y=np.where(data.observed, Y, np.nan))

    def targets(intercept: TypicalCurve) -> Targets:
        if not likelihood:
            return Targets(intercept, deviations(data, Y, intercept), sites)
        values = intercept(data.points)[data.place]
        return Targets(intercept, *working_values(likelihood, sites, values))

    if not recipe.fit_intercept:
        return targets(TypicalCurve(data.points[:1], np.zeros(1)))
    if likelihood:
        curve = _mean_curve(data, Y, recipe.fit_intercept, loss, period)
        curve = replace(curve, values=_finite_link(likelihood, curve.values))
    else:
        curve = typical_curve(data, Y, typical_level(loss), period, recipe.fit_intercept)
    # The mean minimises a likelihood, and a quantile minimises a multiple of the pinball loss.
    is_pinball = loss.separable and loss.degree == 1 and loss.quantile and not loss.located
    if recipe.has_symmetric_loss or is_pinball or loss.unscaled()[1] is likelihood:
        return targets(curve)
    values = curve.values + _best_offsets(recipe, data, targets(curve))
    if likelihood:
        values = _finite_link(likelihood, likelihood.mean(values))
    return targets(replace(curve, values=values))


def _best_offsets(recipe: Recipe, data: TrainingSet, start: Targets) -> Array:
    """What to add to the intercept at each knot, so that it minimises the loss.

    That is a fit with one constant input, so the usual solvers find it. A knot that enough curves
    observe has an offset of its own. All others share one, or single curves would decide theirs;
    and if even together they are too few, they stay as they are.
    """
    curve = start.intercept
    nearest = KDTree(curve.knots, boxsize=curve.period).query(data.points)[1]
    shares = _shares(start.Y, data.observed, data.place)
    entry_shares = shares[np.nonzero(data.observed)[0]]
    counts = np.bincount(nearest[data.places], entry_shares, len(curve.knots))
    enough = _enough_curves(shares.sum())
    labels = np.where(counts >= enough, np.arange(len(counts)), -1)
    groups = np.unique(labels, return_inverse=True)[1]
    # A feature for each group, scaled to a mean square of 1.
    scales = np.bincount(groups[nearest], data.point_weights, groups.max() + 1).clip(1e-300) ** -0.5
    indicators = diags_array(scales, format="csr")[groups[nearest]]
    design = Design(
        np.ones((len(data.Y), 1)), data.features(indicators), np.ones(1), np.ones(len(scales))
    )

    size = typical_size(start.Y)
    loss = loss_on(recipe.loss, start.sites, size)
    envelope = as_envelope(loss)
    solver = usable_solver(replace(recipe, solver="auto"), data, loss, envelope, complete=False)
    problem = Problem(start.Y, data.weights, loss, envelope, 1.0, size, design, False, 0.0)
    # A faint penalty gives the problem a duality gap, and holds still what the loss leaves free.
    problem = replace(problem, lam=_FAINT_PENALTY / problem.delta)
    try:
        solution = solver.run(problem, _OFFSET_LIMITS)
    except ValueError:  # Clarabel has failed, as it can on power cones. SCS is slower but surer.
        solution = solver.run(problem, Recipe(tol=_OFFSET_LIMITS.tol))
    offsets = solution.coef[0] * scales
    return np.where(np.bincount(groups, counts) >= enough, offsets, 0.0)[groups]


def _finite_link(likelihood: Likelihood, means: Array) -> Array:
    """The link of some means, which are first kept off the ends of the likelihood's support."""
    low, high = likelihood.support
    margins = [_RARE * abs(means.mean() - end) or _LEAST for end in likelihood.support]
    below, above = np.nan_to_num(margins, posinf=0)
    return likelihood.finite_link(means.clip(low + below, high - above))


def working_values(likelihood: Likelihood, sites: Sites, intercept: Array) -> tuple[Array, Sites]:
    """A table from which a likelihood's residuals are taken, and the sites with its origin.

    The solution does not depend on that table, but the solvers start from a ridge fit to it. So it
    is y on the link's scale, after y is moved halfway to the intercept's mean to keep it finite.
    """
    y = np.asarray(sites.y)
    usual = likelihood.mean(intercept)
    exact = np.abs(y - usual) <= 1e-13 * np.abs(y)  # but for rounding
    origin = likelihood.link(np.where(exact, y, (y + usual) / 2))
    origin = np.where(np.isnan(y), intercept, origin)
    return np.where(exact, 0.0, origin - intercept), replace(sites, origin=origin)


def sites_of(data: TrainingSet) -> Sites:
    """The locations of the training entries."""
    gaps = not data.complete or data.Y.shape[1] < data.sample.Y.shape[1]
    if data.domain.shared:
        return Sites.of(data.sample.domain.locations, data.columns, gaps)
    return Sites.of(data.domain.locations, gaps=gaps)


def _mean_curve(
    data: TrainingSet, Y: Array, mode: bool | str, loss: Node, period: float | None
) -> TypicalCurve:
    """The pointwise mean; under a likelihood with a bounded slope, Huber's M-estimate of it."""
    terms = loss.parts if isinstance(loss, InfConv) else [loss]
    factor = next(term.unscaled()[0] for term in terms if term.sees_y)
    down, up = np.divide(loss.traits.rates or (np.inf, np.inf), factor)
    if min(down, up) == np.inf:
        return typical_curve(data, Y, None, period, mode)
    curve = typical_curve(data, Y, 0.5, period, mode)
    for _ in range(_PASSES):
        means = curve(data.points)[data.place]
        curve = typical_curve(data, means + (Y - means).clip(-down, up), None, period, mode)
    return curve


def typical_level(loss: Node) -> float | None:
    """The quantile that is typical under a loss, or None for the mean."""
    if loss.curvature:
        return None
    return 0.5 if loss.quantile is None else loss.quantile


def typical_curve(
    data: TrainingSet,
    Y: Array,
    level: float | None,
    period: float | None = None,
    mode: bool | str = True,
) -> TypicalCurve:
    """The mean or a quantile of a table of ``data``'s shape.

    It is taken at each location, or over all values if ``mode`` is "constant".
    """
    if mode == "constant":
        omega = data.weights.table()
        value = centre(Y[omega > 0], omega[omega > 0], level)
        return TypicalCurve(data.points[:1], np.reshape(value, 1))
    if data.complete and not period:
        line = data.domain.dimension == 1 and (data.points[1:] > data.points[:-1]).all()
        knots, place = (data.points, data.place[0]) if line else distinct_points(data.points)
        if len(knots) == len(data.points):  # each column stands alone, so nothing is pooled
            return TypicalCurve(knots, centre(Y, data.weights.curves, level)[np.argsort(place)])
    omega = data.weights.table()
    place = np.broadcast_to(data.place, omega.shape)
    return pooled_curve(Y, omega, data.points, place, level, period)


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
    shares = _shares(Y, observed, place)
    wanted = wanted - _MARGIN if wanted else _enough_curves(shares.sum())

    place = merged[place[observed]]
    counts = np.bincount(place, shares[np.nonzero(observed)[0]], len(points))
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


def _shares(Y: Array, observed: Array, place: Array) -> Array:
    """How much each curve counts, if equal curves count once in all."""
    keys = fingerprints(np.where(observed, Y, 0)) + 1j * fingerprints(observed * (place + 1.0))
    _, original, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    return 1 / repeats[original]


def _enough_curves(n_curves: float) -> float:
    """How many curves a location needs in order to stand alone: half of them, but at least 3."""
    return min(max(n_curves / 2, min(n_curves, 3)), _MOST_POOLED) - _MARGIN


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
