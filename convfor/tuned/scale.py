"""How large a residual usually is: σ = profile(θ)·gain(ŷ)·factor(x)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convfor.data.domains import Domain
from convfor.fit.intercept import TypicalCurve
from convfor.numerics import Array, first_least, weighted_quantile
from convfor.tuned.faults import rules
from convfor.tuned.faults.curves import Curves, cells
from convfor.tuned.faults.mixture import MEDIAN_TO_SIGMA
from convfor.tuned.faults.pilot import fit_pilot
from convfor.tuned.inputs import InputFeatures

_MAX_LEVELS = 12
_PARTS = 4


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

    def times(self, factor: float) -> NoiseScale:
        """A multiple of this scale."""
        return replace(self, gains=factor * self.gains, floor=factor * self.floor)


def fit_scale(
    curves: Curves, predicted: Array, used: Array, least: float
) -> tuple[NoiseScale, float]:
    """The scale of the ``used`` residuals, and its usual value where a curve is not at rest."""
    sizes, free = np.abs(curves.residuals(predicted)), curves.free
    usual = MEDIAN_TO_SIGMA * float(np.median(sizes[free & used])) if (free & used).any() else 0.0
    floor = max(rules.FLOOR * usual, least)
    scale = by_place_and_level(curves.domain, MEDIAN_TO_SIGMA * sizes, predicted, used, floor)
    usual = max(usual, float(scale(curves.domain, predicted)[used].mean()))
    return replace(scale, floor=max(rules.FLOOR * usual, least)), usual


def medians(sizes: Array, groups: Array, count: int, floor: Array) -> Array:
    """The median size in each group, or NaN. Faults hardly move it."""
    logs, counts = np.log(np.maximum(sizes, floor)), np.bincount(groups, minlength=count)
    low, span = logs.min(), 2 * np.ptp(logs) or 1.0
    ordered = np.sort(groups + (logs - low) / span)
    middles = ordered[counts.cumsum() - counts // 2 - 1] - np.arange(count)
    return np.exp(np.where(counts, low + span * middles, np.nan))


def reaches(sizes: Array, groups: Array, count: int, floor: Array) -> Array:
    """The mean size in each group, weighted by the root of the size, or NaN.

    Zeros weigh nothing, so this is the size of the events however rare they are.
    """
    counts = np.bincount(groups, minlength=count)
    roots = np.sqrt(sizes)
    least = np.bincount(groups, floor, count) / np.where(counts, counts, np.nan)
    total = np.bincount(groups, roots * sizes, count) + least**1.5
    return np.maximum(total / (np.bincount(groups, roots, count) + least**0.5), least)


def by_place_and_level(
    domain: Domain,
    sizes: Array,
    predicted: Array,
    used: Array,
    floor: float,
    statistic: Callable[[Array, Array, int, Array], Array] = medians,
) -> NoiseScale:
    """A ``statistic`` of the ``used`` sizes, by location and by predicted level in turn."""
    sizes, heights, rows = sizes[used], predicted[used], np.nonzero(used)[0]
    count = max(1, len(sizes) // rules.POOLED)
    knots, place = cells(domain, used, count)
    # Rounding keeps the noise of arithmetic from ordering equal predictions.
    keys = np.floor(1000 * (heights - heights.min()) / floor + np.pi)
    edges = np.quantile(keys, np.linspace(0, 1, min(count, _MAX_LEVELS) + 1)[1:-1], method="lower")
    bins, place = np.unique(np.searchsorted(edges, keys), return_inverse=True)[1], place[used]

    def factors(groups: Array, others: Array) -> Array:
        """Shrunk towards their mean, as far as separate parts of the curves disagree on them."""
        count, values, least = groups.max() + 1, sizes / others, floor / others
        logs = np.log(statistic(values, groups, count, least))
        parts = np.log(statistic(values, _PARTS * groups + rows % _PARTS, _PARTS * count, least))
        parts = np.nan_to_num(parts.reshape(count, _PARTS) - logs[:, None])
        noise = np.var(parts - parts.mean(axis=0), axis=1, ddof=1).mean() / _PARTS
        trust = max(0.0, 1 - rules.SHRINKAGE * noise / (np.var(logs) or np.inf))
        return np.exp(logs.mean() + trust * (logs - logs.mean()))

    gains = np.ones(bins.max() + 1)
    for _ in range(2):
        profile = factors(place, gains[bins])
        gains = factors(bins, profile[place])
    levels = np.bincount(bins, heights) / np.bincount(bins)
    if len(levels) > 1:  # noise that grows towards the highest level goes on growing up to it
        rise = max(gains[-1] - gains[-2], 0) / (levels[-1] - levels[-2])
        gains = np.r_[gains, gains[-1] + rise * (heights.max() - levels[-1])]
        levels = np.r_[levels, max(heights.max(), levels[-1])]
    return NoiseScale(TypicalCurve(knots, profile, domain.period), levels, gains, floor)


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

    def __call__(self, inputs: InputFeatures) -> Array:
        """The factor of each input."""
        logs = inputs.standard @ self.slopes + inputs.features @ self.coef + self.intercept
        return np.exp(logs.clip(*self.limits) + _log_doubt(self.doubt, inputs.novelty))


def fit_factor(curves: Curves, scores: Array, used: Array) -> InputFactor:
    """Regress the logarithm of the ``used`` curves' scores on their inputs.

    A term enters only if it gains more likelihood than chance would give it.
    """
    inputs, n = curves.inputs[used], np.count_nonzero(used)
    slopes, coef = np.zeros(inputs.standard.shape[1]), np.zeros(inputs.features.shape[1])
    if n < 3:
        return InputFactor(rules.LEAST_DOUBT, slopes, coef, 0.0, (0.0, 0.0))
    logs = np.log(scores[used])
    # A curve that happens to be met exactly would otherwise outweigh all the others.
    logs = np.maximum(logs, np.median(logs) - np.log(rules.WIDER))
    doubts = np.linspace(rules.LEAST_DOUBT, 0.9, 5)
    doubt = doubts[first_least([np.var(logs - _log_doubt(d, inputs.novelty)) for d in doubts])]
    logs = logs - _log_doubt(doubt, inputs.novelty)

    def pays(before: Array, after: Array, choices: int) -> bool:
        return bool(np.var(after) * (n * choices**2) ** (1 / n) < np.var(before) - 1e-12)

    # One column among hundreds can name a noisy group, and a kernel would hardly see it.
    chosen: list[int] = []
    columns, left = inputs.standard - inputs.standard.mean(axis=0), logs
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-9)
    while len(chosen) < np.log(n):
        chosen.append(first_least(-np.abs(left @ columns) / norms))
        fitted = np.linalg.lstsq(columns[:, chosen], logs, rcond=None)[0]
        if not pays(left, after := logs - columns[:, chosen] @ fitted, len(slopes)):
            break
        slopes[chosen], left = fitted, after
    smooth = fit_pilot(inputs.features, left[:, None], curves.holdout[used])
    if pays(left, left - smooth.held_out[:, 0], 1):
        coef = smooth.coef[:, 0]
    values = inputs.standard @ slopes + inputs.features @ coef
    middle = float(np.median(values))
    limits = (float(values.min() - middle), float(values.max() - middle))
    return InputFactor(float(doubt), slopes, coef, -middle, limits)


def _log_doubt(doubt: float, novelty: Array) -> Array:
    return np.log(1 - doubt + doubt * novelty**2) / 2
