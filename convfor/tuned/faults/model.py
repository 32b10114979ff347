"""The model of the noise, fitted to held-out residuals, and its verdict on any curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.numerics import Array, first_least, weighted_quantile
from convfor.tuned.faults import rules
from convfor.tuned.faults.flags import RESCALED, WILD, Flags
from convfor.tuned.faults.jumps import abrupt
from convfor.tuned.faults.mixture import MEDIAN_TO_SIGMA, Mixture, fit_mixture, valley
from convfor.tuned.faults.pilot import from_distant_rows
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import InputFactor, NoiseScale, curve_scores, fit_factor, fit_scale

_INDEPENDENT = (1, 2, 4, 10, 30, 100)  # how many independent values a curve may be worth


@dataclass(frozen=True, eq=False)
class FaultModel:
    """residual = scale(θ, ŷ) · factor(x) · z, with one law for each curve's size and one for z."""

    scale: NoiseScale
    factor: InputFactor
    usual: float  # the usual scale, in the units of Y
    sizes: Mixture  # the law of the curves' own sizes
    valley: float  # the size beyond which curves stand apart from the others
    step: float  # the usual change of a residual from one point to the next
    sides: tuple[Mixture, Mixture]  # that of single values, downwards and upwards
    spared: tuple[float, float]  # no residual between them is a fault

    def judge(self, curves: Residuals, predicted: Array) -> Flags:
        """Compare curves with predictions that were made without them."""
        factors, residuals = self.factor(curves.inputs), curves.against(predicted).values
        sigma = self.scale(curves.domain, predicted) * factors[:, None]
        sizes = curve_sizes(curves, residuals / sigma, sigma)
        beyond = (residuals < self.spared[0]) | (residuals > self.spared[1])
        bad = _bad(self.sizes, self.valley, sizes)
        bad &= 2 * beyond.sum(axis=1) >= curves.free.sum(axis=1)

        # A wrong unit can leave modest residuals. Its sign is that one factor undoes them,
        # and that it scales the steps along the curve too.
        ratios = _multiples(curves, predicted)
        rescaled = np.abs(np.log(ratios)) > np.log(rules.UNITS) + 1e-9
        found, expected = _steps(curves, curves.Y), np.hypot(_steps(curves, predicted), self.step)
        rescaled &= (found > rules.UNITS * expected) | (rules.UNITS * found < expected)
        undone = curve_sizes(curves, (curves.Y / ratios[:, None] - predicted) / sigma, sigma)
        rescaled &= (sizes > rules.WIDER / 2) & (bad | (undone < rules.WIDER / 2))
        bad |= rescaled

        z, scales = _standardised(curves, predicted, self.scale, factors, sizes, self.usual)
        down, up = (side.chance(np.abs(np.nan_to_num(z)), scales) for side in self.sides)
        judged = beyond & ~bad[:, None]
        chances = np.where(z < 0, down, up) * judged
        chances = (chances * abrupt(curves, residuals, chances > 0.5)).astype(np.float32)
        kinds = np.where(rescaled[:, None] & curves.seen, RESCALED, WILD * (chances > 0.5))
        return Flags(bad, kinds.astype(np.int8), chances, kinds > 0)


def fit_faults(
    curves: Residuals,
    predicted: Array,
    suspects: Array,
    least: float,
    quantile: float | None,
    by_input: bool = True,
) -> FaultModel:
    """Fit the model. The scale is taken from what is not suspect, and is at least ``least``.

    ``quantile`` is the one that the loss estimates, if any.
    """
    residuals = curves.against(predicted).values
    used = curves.seen & ~suspects
    if (used & ~curves.ceiling).any():  # a ceiling hides the noise of the values just below it
        used &= ~curves.ceiling
    if curves.intermittent:  # the events are the noise, however many entries rest between them
        least = max(least, MEDIAN_TO_SIGMA * float(np.quantile(abs(residuals[curves.free]), 0.75)))
    scale, usual = fit_scale(curves.against(predicted), used, least)
    sigma = scale(curves.domain, predicted)

    sizes = curve_sizes(curves, residuals / sigma, sigma)
    known = ~np.isnan(sizes)
    factor, law = _fit_sizes(curves[known], sizes[known], by_input)
    relative = sizes / (factors := factor(curves.inputs))
    z, scales = _standardised(curves, predicted, scale, factors, relative, usual)
    cut = valley(relative[known])
    counted = curves.free & ~_bad(law, cut, relative)[:, None]
    down, up = (_fit_side(abs(z[own]), scales[own]) for own in counted & [z < 0, z > 0])

    spared = _spared(residuals[curves.seen], (1 + 1e-6) * least, quantile)
    step = float(np.median(_steps(curves, residuals)[curves.seen.any(axis=1)]))
    return FaultModel(scale, factor, usual, law, cut, step, (down, up), spared)


def _fit_side(z: Array, scales: Array) -> Mixture:
    """The law of single values. Faults do not follow σ, so they are measured in the usual one."""
    return fit_mixture(np.where(fit_mixture(z).chance(z) > 0.5, z * scales, z))


def _spared(residuals: Array, least: float, quantile: float | None) -> tuple[float, float]:
    """The residuals that are too small to matter, and the tail that a quantile lies in.

    That tail looks just like faults. Only what dwarfs nine tenths of it can be told from it.
    """
    if quantile is None or quantile == 0.5:
        return -least, least
    tail = min(quantile, 1 - quantile) / 10
    low, middle, high = np.quantile(residuals, [tail, 0.5, 1 - tail])
    if quantile > 0.5:
        return -least, max(middle + rules.WIDER * (high - middle), least)
    return min(middle + rules.WIDER * (low - middle), -least), least


def _fit_sizes(curves: Residuals, sizes: Array, by_input: bool) -> tuple[InputFactor, Mixture]:
    """The factor of each input, and the law of what it leaves of the curves' sizes.

    Large curves are either faults or a noisy group. The likelier of the two readings wins.
    """

    def fitted(members: Array) -> tuple[float, InputFactor, Mixture]:
        factor = fit_factor(curves, sizes, members)
        factors = factor(curves.inputs)
        law = fit_mixture(sizes / factors, _INDEPENDENT)
        return float(np.sum(law.either(sizes / factors) - np.log(factors))), factor, law

    def good(factor: InputFactor, law: Mixture) -> Array:
        return ~_bad(law, rules.WIDER / 2, sizes / factor(curves.inputs))

    plain = fitted(np.zeros(len(sizes), dtype=bool))[1:]
    if not by_input:
        return plain
    as_faults = fitted(members := good(*plain))
    if (large := sizes >= rules.WIDER).any():  # unless X foretells them, as it may a weekend
        chances = from_distant_rows(curves.inputs.features, 1.0 * large[:, None], curves.holdout)
        large &= chances[:, 0] < 0.5 - 1e-9
    if np.array_equal(members, members := ~large):
        return as_faults[1:]
    as_group = fitted(good(*fitted(members)[1:]))
    return (as_faults, as_group)[first_least([-as_faults[0], -as_group[0]])][1:]


def _bad(law: Mixture, cut: float, sizes: Array) -> Array:
    return (sizes > cut) & (law.chance(np.nan_to_num(sizes)) > 0.5)


def _steps(curves: Residuals, table: Array) -> Array:
    """The mean change between the neighbouring observed points of each curve."""
    steps = np.abs(np.diff(curves.along(np.where(curves.seen, table, np.nan)), axis=1))
    return np.nansum(steps, axis=1) / np.maximum(curves.seen.sum(axis=1) - 1, 1)


def _multiples(curves: Residuals, predicted: Array) -> Array:
    """How many times its prediction each curve is, in the median; 1 if there is no telling."""
    weights = np.where(curves.free & (curves.Y != 0), np.abs(predicted), 0.0)
    ratios = np.divide(np.abs(curves.Y), weights, out=np.ones(weights.shape), where=weights > 0)
    return weighted_quantile(ratios.T, weights.T, 0.5)


def _standardised(
    curves: Residuals,
    predicted: Array,
    scale: NoiseScale,
    factors: Array,
    sizes: Array,
    usual: float,
) -> tuple[Array, Array]:
    """Each residual over its σ, and that σ over the usual one.

    A curve that is large as a whole sets its own σ: its single values are then no news.
    A prediction that is far too low also makes σ too small, so the level halfway counts too.
    """
    factors = factors * np.fmax(sizes / (rules.WIDER / 2), 1)
    levels = predicted, (predicted + curves.Y) / 2
    sigma = np.maximum(*(scale(curves.domain, level) for level in levels)) * factors[:, None]
    return curves.against(predicted).values / sigma, np.nan_to_num(sigma / usual, nan=1.0)


def curve_sizes(curves: Residuals, z: Array, sigma: Array) -> Array:
    """Each curve's score, drawn towards 1 as if by one more ordinary point. Ties do not count."""
    sizes = np.where(curves.tied, np.nan, np.abs(z))
    counts = np.count_nonzero(~np.isnan(sizes), axis=1)
    return np.maximum(curve_scores(sizes, sigma), 1e-3) ** (counts / (counts + 1))
