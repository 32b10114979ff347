"""How large a residual usually is: σ = profile(θ)·gain(ŷ)·factor(x)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..domain import Domain
from ..fitting.intercept import TypicalCurve
from ..numerics import Array, weighted_quantile
from . import rules
from .curves import cells
from .inputs import Placed
from .mixture import MEDIAN_TO_SIGMA
from .pilot import ridge

_MAX_LEVELS = 12


@dataclass(frozen=True)
class NoiseScale:
    """profile(θ)·gain(ŷ), and at least a floor."""

    profile: TypicalCurve
    levels: Array
    gains: Array
    floor: float

    def __call__(self, domain: Domain, predicted: Array) -> Array:
        """The scale at each entry."""
        gain = np.interp(predicted, self.levels, self.gains)
        return np.maximum(domain.tabulate(self.profile) * gain, self.floor)


def fit_scale(
    domain: Domain, sizes: Array, predicted: Array, used: Array, floor: float, level: float = 0.5
) -> NoiseScale:
    """A quantile of the ``used`` sizes, by location and by predicted level in turn."""
    logs, heights = np.log(np.maximum(sizes[used], floor)), predicted[used]
    # Neighbours along a curve err alike, so few curves allow few groups.
    count = max(1, min(len(logs) // rules.POOLED, int(used.any(axis=1).sum()) // 3))
    knots, place = cells(domain, used, count)
    place = place[used]
    # Rounding keeps the noise of arithmetic from ordering equal predictions.
    keys = np.round((heights - heights.min()) / floor, 3)
    edges = np.quantile(keys, np.linspace(0, 1, min(count, _MAX_LEVELS) + 1)[1:-1], method="lower")
    bins = np.unique(np.searchsorted(edges, keys), return_inverse=True)[1]
    gains = np.zeros(bins.max() + 1)
    for _ in range(3):
        profile = _quantiles(logs - gains[bins], place, level)
        gains = _quantiles(logs - profile[place], bins, level)
    curve = TypicalCurve(knots, np.exp(profile), domain.period)
    return NoiseScale(curve, _quantiles(heights, bins, 0.5), np.exp(gains), floor)


def _quantiles(values: Array, groups: Array, level: float) -> Array:
    """The quantile of each group; none may be empty."""
    counts, low, span = np.bincount(groups), values.min(), 2 * np.ptp(values) or 1.0
    ordered = np.sort(groups + (values - low) / span)
    chosen = ordered[counts.cumsum() - counts + (level * counts).astype(int)]
    return low + span * (chosen - np.arange(len(counts)))


def curve_scores(sizes: Array, sigma: Array) -> Array:
    """The median |residual| / σ of each curve, scaled to be about 1; NaN for an empty curve.

    Entries count in proportion to σ, so stretches where nothing ever happens do not decide it.
    """
    seen = ~np.isnan(sizes)
    medians = weighted_quantile(np.where(seen, sizes, 0.0).T, np.where(seen, sigma, 0.0).T, 0.5)
    return np.where(seen.any(axis=1), MEDIAN_TO_SIGMA * medians, np.nan)


@dataclass(frozen=True, eq=False)
class InputFactor:
    """How much noisier than usual an input's curve is, and how unsure the fit is there.

    It is exp(a regression on x) · √(1 − doubt + doubt·novelty²).
    """

    doubt: float
    slopes: Array  # on the standardised columns
    coef: Array  # on the kernel's features
    intercept: float
    limits: tuple[float, float]  # the regression does not extrapolate

    def __call__(self, inputs: Placed) -> Array:
        """The factor of each input."""
        logs = inputs.standard @ self.slopes + inputs.features @ self.coef + self.intercept
        return np.exp(logs.clip(*self.limits) + _log_doubt(self.doubt, inputs.novelty))


def fit_factor(inputs: Placed, scores: Array, used: Array) -> InputFactor:
    """Regress the logarithm of the ``used`` curves' scores on their inputs.

    A term enters only if it gains more likelihood than chance would give it.
    """
    slopes, coef = np.zeros(inputs.standard.shape[1]), np.zeros(inputs.features.shape[1])
    inputs, n = inputs[used], np.count_nonzero(used)
    if n < 3:
        return InputFactor(rules.LEAST_DOUBT, slopes, coef, 0.0, (0.0, 0.0))
    logs = np.log(scores[used])
    # A curve that happens to be met exactly would otherwise outweigh all the others.
    logs = np.maximum(logs, np.median(logs) - np.log(rules.NOISIEST))
    doubts = np.linspace(rules.LEAST_DOUBT, 0.9, 5)
    doubt = min(doubts, key=lambda each: np.var(logs - _log_doubt(each, inputs.novelty)))
    logs = logs - _log_doubt(doubt, inputs.novelty)

    def pays(before: Array, after: Array, choices: int) -> bool:
        return bool(np.var(after) * (n * choices**2) ** (1 / n) < np.var(before) - 1e-12)

    # One column among hundreds can name a noisy group, and a kernel would hardly see it.
    chosen: list[int] = []
    columns, left = inputs.standard - inputs.standard.mean(axis=0), logs
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-9)
    while len(chosen) < np.log(n):
        chosen.append(int(np.argmax(np.abs(left @ columns) / norms)))
        fitted = np.linalg.lstsq(columns[:, chosen], logs)[0]
        if not pays(left, after := logs - columns[:, chosen] @ fitted, len(slopes)):
            break
        slopes[chosen], left = fitted, after
    smooth = ridge(inputs.features, left[:, None], np.ones(n))
    if pays(left, left - smooth.held_out[:, 0], 1):
        coef = smooth.coef[:, 0]
    values = inputs.standard @ slopes + inputs.features @ coef
    middle = float(np.median(values))
    limits = (float(values.min() - middle), float(values.max() - middle))
    return InputFactor(float(doubt), slopes, coef, -middle, limits)


def _log_doubt(doubt: float, novelty: Array) -> Array:
    return np.log(1 - doubt + doubt * novelty**2) / 2
