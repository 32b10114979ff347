"""The model of the noise, fitted to held-out residuals, and its verdict on any curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...numerics import Array, first_least
from .. import rules
from ..curves import Curves
from ..scale import MEDIAN_TO_SIGMA, InputFactor, NoiseScale, curve_scores, fit_factor, fit_scale
from .chain import FaultChain, fit_chain
from .flags import WILD, Flags
from .mixture import Mixture, fit_mixture

_LOG_MEDIAN_VARIANCE = 1.36  # of the median size of m normal values, times m
_INDEPENDENT = (1, 2, 4, 10, 30, 100)  # how many independent values a curve may be worth


@dataclass(frozen=True, eq=False)
class FaultModel:
    """residual = scale(θ, ŷ) · factor(x) · the curve's own size · a correlated process."""

    scale: NoiseScale
    factor: InputFactor
    usual: float  # the usual scale, in the units of Y
    sizes: Mixture  # the law of the curves' own sizes
    step: float  # the usual change of a residual from one point to the next
    chain: FaultChain
    least: float  # no smaller residual is a fault

    def judge(self, curves: Curves, predicted: Array) -> Flags:
        """Compare curves with predictions that were made without them."""
        sigma = self.scale(curves.domain, predicted) * self.factor(curves.inputs)[:, None]
        z = curves.residuals(predicted) / sigma
        sizes = curve_sizes(curves, z, sigma)
        # A wrong unit can leave modest residuals, but it also scales every step along the curve.
        found, expected = _steps(curves, curves.Y), np.hypot(_steps(curves, predicted), self.step)
        rescaled = (found > rules.UNITS * expected) | (found > 0) & (rules.UNITS * found < expected)
        bad = _bad(self.sizes, sizes) | rescaled & (sizes > rules.WIDER / 2)
        own = self.factor(curves.inputs) * _own(curves, sizes, self.sizes)
        tables = *_standardised(curves, predicted, self.scale, own, self.usual), curves.resting
        chances = curves.back(self.chain.chances(*map(curves.along, tables)))
        judged = (np.abs(curves.Y - predicted) > (1 + 1e-6) * self.least) & ~bad[:, None]
        chances = np.where(judged, chances, 0).astype(np.float32)
        return Flags(bad, np.int8(WILD) * (chances > 0.5), chances)


def fit_faults(
    curves: Curves, predicted: Array, suspects: Array, least: float, by_input: bool = True
) -> FaultModel:
    """Fit the model. The scale is taken from what is not suspect, and is at least ``least``."""
    residuals, everyone = curves.residuals(predicted), curves.seen.any(axis=1)
    used = curves.seen & ~suspects
    if curves.intermittent:  # the events are the noise, however many entries rest between them
        events = np.abs(residuals[curves.seen & ~curves.tied])
        least = max(least, MEDIAN_TO_SIGMA * float(np.quantile(events, 0.75)))
    scale, usual = fit_scale(curves, predicted, used, least)
    sigma = scale(curves.domain, predicted)

    sizes = curve_sizes(curves, residuals / sigma, sigma)
    known = ~np.isnan(sizes)
    factor, law = _fit_sizes(curves[known], sizes[known], by_input)
    relative = sizes / factor(curves.inputs)
    bad = _bad(law, relative)
    own = factor(curves.inputs) * _own(curves, relative, law)
    tables = *_standardised(curves, predicted, scale, own, usual), curves.resting, used
    chain = fit_chain(*(curves.along(table)[everyone & ~bad] for table in tables))
    step = float(np.median(_steps(curves, residuals)[everyone]))
    return FaultModel(scale, factor, usual, law, step, chain, least)


def _fit_sizes(curves: Curves, sizes: Array, by_input: bool) -> tuple[InputFactor, Mixture]:
    """The factor of each input, and the law of what it leaves of the curves' sizes.

    Large curves are either faults or a noisy group. The likelier of the two readings wins.
    """

    def fitted(members: Array) -> tuple[float, InputFactor, Mixture]:
        factor = fit_factor(curves, sizes, members)
        factors = factor(curves.inputs)
        law = fit_mixture(sizes / factors, _INDEPENDENT)
        return float(np.sum(law.either(sizes / factors) - np.log(factors))), factor, law

    def good(factor: InputFactor, law: Mixture) -> Array:
        return ~_bad(law, sizes / factor(curves.inputs))

    plain = fitted(np.zeros(len(sizes), dtype=bool))[1:]
    if not by_input:
        return plain
    as_faults = fitted(members := good(*plain))
    if np.array_equal(members, members := sizes < rules.NOISIEST):
        return as_faults[1:]
    as_group = fitted(good(*fitted(members)[1:]))
    return (as_faults, as_group)[first_least([-as_faults[0], -as_group[0]])][1:]


def _own(curves: Curves, sizes: Array, law: Mixture) -> Array:
    """How much noisier than usual each curve really is: its size, less what chance accounts for."""
    chance = _LOG_MEDIAN_VARIANCE / np.maximum(np.sum(curves.seen & ~curves.tied, axis=1), 1)
    return np.fmax(sizes, 1) ** np.maximum(1 - chance / law.log_variance, 0)


def _bad(law: Mixture, sizes: Array) -> Array:
    return (sizes > rules.WIDER / 2) & (law.chance(np.nan_to_num(sizes)) > 0.5)


def _steps(curves: Curves, table: Array) -> Array:
    """The mean change between the neighbouring observed points of each curve."""
    steps = np.abs(np.diff(curves.along(np.where(curves.seen, table, np.nan)), axis=1))
    return np.nansum(steps, axis=1) / np.maximum(curves.seen.sum(axis=1) - 1, 1)


def _standardised(
    curves: Curves, predicted: Array, scale: NoiseScale, own: Array, usual: float
) -> tuple[Array, Array]:
    """Each residual over its σ, and that σ over the usual one. ``own`` is each curve's factor.

    A prediction that is far too low also makes σ too small, so the level halfway counts too.
    """
    levels = predicted, (predicted + curves.Y) / 2
    sigma = np.maximum(*(scale(curves.domain, level) for level in levels)) * own[:, None]
    return curves.residuals(predicted) / sigma, np.nan_to_num(sigma / usual, nan=1.0)


def curve_sizes(curves: Curves, z: Array, sigma: Array) -> Array:
    """Each curve's score, drawn towards 1 as if by one more ordinary point. Ties do not count."""
    sizes = np.where(curves.tied, np.nan, np.abs(z))
    counts = np.count_nonzero(~np.isnan(sizes), axis=1)
    return np.maximum(curve_scores(sizes, sigma), 1e-3) ** (counts / (counts + 1))
