"""The model of the noise, fitted to held-out residuals, and its verdict on any curves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..numerics import Array
from . import rules
from .chain import Chain, fit_chain
from .curves import Curves
from .mixture import Mixture, fit_mixture
from .scale import MEDIAN_TO_SIGMA, InputFactor, NoiseScale, curve_scores, fit_factor, fit_scale

_INDEPENDENT = (1, 2, 4, 10, 30, 100)  # how many independent values a curve may be worth


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the model says of each curve and each point."""

    sizes: Array  # of each curve's residuals, over the size that is usual for its input
    curves: Array  # the bad ones
    chances: Array  # that each point of the other curves is bad

    @property
    def mask(self) -> Array:
        """The entries that are more likely bad than good."""
        return (self.chances > 0.5) | self.curves[:, None]


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """residual = scale(θ, ŷ) · factor(x) · the curve's own size · a correlated process."""

    scale: NoiseScale
    factor: InputFactor
    usual: float  # the usual scale, in the units of Y
    sizes: Mixture  # the law of the curves' own sizes
    chain: Chain

    def judge(self, curves: Curves, predicted: Array) -> Verdict:
        """Compare curves with predictions that were made without them."""
        sigma = self.scale(curves.domain, predicted) * self.factor(curves.inputs)[:, None]
        z = (curves.Y - predicted) / sigma
        sizes = curve_sizes(curves, z, sigma)
        bad = self.sizes.chance(np.nan_to_num(sizes)) > 0.5
        own = np.fmax(sizes, 1)[:, None]
        tables = z / own, sigma * own / self.usual, curves.tied
        chances = curves.back(self.chain.chances(*map(curves.along, tables)))
        return Verdict(sizes, bad, np.where(curves.seen & ~bad[:, None], chances, 0.0))


def fit_noise(
    curves: Curves, predicted: Array, suspects: Array, least: float, by_input: bool = True
) -> NoiseModel:
    """Fit the model. The scale is taken from what is not suspect, and is at least ``least``."""
    residuals, everyone = curves.Y - predicted, curves.seen.any(axis=1)
    used = curves.seen & ~suspects if (curves.seen & ~suspects).any() else curves.seen
    scale, usual = _fit_scale(curves, residuals, predicted, used, least)
    sigma = scale(curves.domain, predicted)

    sizes = curve_sizes(curves, residuals / sigma, sigma)
    known = ~np.isnan(sizes)
    members = known & (sizes < rules.NOISIEST) & by_input
    for _ in range(2):  # the second time without the curves that the first found bad
        factor = fit_factor(curves.inputs, sizes, members)
        relative = sizes / factor(curves.inputs)
        law = fit_mixture(relative[known], _INDEPENDENT)
        bad = law.chance(np.nan_to_num(relative)) > 0.5
        if np.array_equal(members, members := known & ~bad & by_input) or not by_input:
            break

    own = (factor(curves.inputs) * np.fmax(relative, 1))[:, None]
    tables = residuals / (sigma * own), sigma * own / usual, curves.tied, used
    chain = fit_chain(*(curves.along(table)[everyone & ~bad] for table in tables))
    return NoiseModel(scale, factor, usual, law, chain)


def usual_scale(
    curves: Curves, residuals: Array, predicted: Array, used: Array, least: float
) -> tuple[NoiseScale, float]:
    """The scale of the ``used`` residuals, and its usual value where a curve is not at rest."""
    sizes, free = MEDIAN_TO_SIGMA * np.abs(residuals), used & ~curves.tied
    typical = max(float(np.median(sizes[free])), least) if free.any() else least
    floor = max(min(rules.FLOORS) * typical, least)
    scale = fit_scale(curves.domain, sizes, predicted, used, floor)
    return scale, max(typical, float(scale(curves.domain, predicted)[used].mean()))


def _fit_scale(
    curves: Curves, residuals: Array, predicted: Array, used: Array, least: float
) -> tuple[NoiseScale, float]:
    """The scale, with its likeliest floor, and its usual value.

    Where most curves rest at one value, the median residual is nothing. At night all else is then
    a fault, but in counts or rain it is an event as large as any other. The likelihood tells which.
    """
    scale, usual = usual_scale(curves, residuals, predicted, used, least)
    free = curves.seen & ~curves.tied
    sigma, sizes = scale(curves.domain, predicted), np.abs(residuals[free])

    def likelihood(floor: float) -> float:
        scales = np.maximum(sigma[free], floor)
        law = fit_mixture(sizes / scales)
        good = np.log1p(-law.share) + law.good(sizes / scales) - np.log(scales)
        return float(np.logaddexp(good, np.log(law.share / usual) + law.bad(sizes / usual)).sum())

    floors = {max(share * usual, sigma[used].min()) for share in rules.FLOORS}
    return replace(scale, floor=max(sorted(floors), key=likelihood)), usual


def curve_sizes(curves: Curves, z: Array, sigma: Array) -> Array:
    """Each curve's score, drawn towards 1 as if by one more ordinary point. Ties do not count."""
    sizes = np.where(curves.tied, np.nan, np.abs(z))
    counts = np.count_nonzero(~np.isnan(sizes), axis=1)
    return np.maximum(curve_scores(sizes, sigma), 1e-3) ** (counts / (counts + 1))
