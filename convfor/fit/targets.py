"""What the kernel model aims at: Y on the loss's scale, less the intercept."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convfor.fit.intercept import TypicalCurve, deviations, find_intercept, typical_level
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.node import Node
from convfor.functions.sites import Sites
from convfor.numerics import Array

# Where nothing ever happens, the intercept takes this share of the mean over all locations.
_RARE = 1e-3
_LEAST = 1e-9  # and where nothing happens anywhere, this mean
_PASSES = 10  # of a robust mean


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
    loss, sites = recipe.simplified_loss, sites_of(data)
    if likelihood := loss.likelihood:
        likelihood.check(data.sample.Y)
    Y = data.select(recipe.output_transform(data.sample.Y))
    if loss.sees_y:
        observed = data.weights.observed
        sites = replace(sites, y=Y if observed is None else np.where(observed, Y, np.nan))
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
    y, usual = np.asarray(sites.y), likelihood.mean(intercept)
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
    """How far below and above its mean a value can pull."""
    terms = loss.parts if isinstance(loss, InfConv) else [loss]
    factor = next(term.unscaled()[0] for term in terms if term.sees_y)
    down, up = loss.traits.rates or (np.inf, np.inf)
    return -down / factor, up / factor


def _mean_curve(
    data: TrainingSet, Y: Array, mode: bool | str, limits: tuple[float, float], period: float | None
) -> TypicalCurve:
    """The pointwise mean, in which no value pulls beyond the limits: Huber's fixed point."""
    robust = bool(mode) and np.isfinite(limits).any()
    curve = find_intercept(data, Y, mode, 0.5 if robust else None, period)
    for _ in range(_PASSES * robust):
        means = curve(data.points)[data.place]
        curve = find_intercept(data, means + (Y - means).clip(*limits), mode, None, period)
    return curve
