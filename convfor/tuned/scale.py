"""How large a residual usually is: σ = profile(θ)·gain(ŷ)·factor(x). It is fitted only here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convfor.data.domains import Domain
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, first_least, typical_size, weighted_quantile
from convfor.tuned.inputs import InputFeatures
from convfor.tuned.knots import Knots
from convfor.tuned.residuals import Residuals

MEDIAN_TO_SIGMA = 1.4826  # σ over the median of |z|, for a normal z
BALANCE = 0.8  # the quantile of the curves' peaks at which the two edges of a band are matched

_POOLED = 150  # the fewest residuals behind one estimate of σ
_MAX_LEVELS = 12  # bins of the predicted level
_PARTS = 4  # sets of curves, whose disagreement gives the sampling variance of an estimate
_SHRINKAGE = 1.5  # differences in σ must pass so many times their sampling variance
_FLOOR = 0.05  # the least σ, as a share of the usual σ
_NOVELTY_SHARES = np.linspace(0.1, 0.9, 5)  # of σ², that may grow with the novelty of the input
_CLOSEST = 4.0  # no curve counts as more than so many times closer than the median curve
_PENALTIES = np.logspace(1, -6, 12)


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


def fit_scale(table: Residuals, used: Array, least: float) -> tuple[NoiseScale, float]:
    """The scale of the ``used`` residuals, and its usual value where a curve is not at rest."""
    sizes = MEDIAN_TO_SIGMA * np.abs(table.values)
    moving = table.free & used
    usual = float(np.median(sizes[moving])) if moving.any() else 0.0
    floor = max(_FLOOR * usual, least)
    scale = by_place_and_level(table.domain, sizes, table.predicted, used, floor)
    usual = max(usual, float(scale(table.domain, table.predicted)[used].mean()))
    return replace(scale, floor=max(_FLOOR * usual, least)), usual


def medians(sizes: Array, groups: Array, count: int, floor: Array) -> Array:
    """The median size in each of ``count`` groups, or NaN. Faults hardly move it."""
    logs = np.log(np.maximum(sizes, floor))
    counts = np.bincount(groups, minlength=count)
    low = logs.min()
    span = 2 * (logs.max() - low) or 1.0
    # With the group as its whole part and the size as its fraction, one sort orders all groups.
    ordered = np.sort(groups + (logs - low) / span)
    middles = ordered[counts.cumsum() - counts // 2 - 1] - np.arange(count)
    return np.exp(np.where(counts, low + span * middles, np.nan))


def event_sizes(sizes: Array, groups: Array, count: int, floor: Array) -> Array:
    """The mean size in each of ``count`` groups, weighted by the root of the size, or NaN.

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
    """Fit profile(θ)·gain(ŷ) to a ``statistic`` of the ``used`` sizes, one factor at a time."""
    sizes = sizes[used]
    heights = predicted[used]
    parts = np.nonzero(used)[0] % _PARTS
    count = max(1, len(sizes) // _POOLED)
    knots = Knots.of(domain, used, count)
    places = np.broadcast_to(knots.nearest(domain), used.shape)[used]
    # Rounding keeps the noise of arithmetic from ordering equal predictions.
    keys = np.floor(1000 * (heights - heights.min()) / floor + np.pi)
    n_bins = min(count, _MAX_LEVELS)
    edges = np.sort(keys)[np.arange(1, n_bins) * (len(keys) - 1) // n_bins]
    bins = np.unique(np.searchsorted(edges, keys), return_inverse=True)[1]

    def factors(groups: Array, others: Array) -> Array:
        """Each group's factor, shrunk to their mean as far as sets of curves disagree on it."""
        count = groups.max() + 1
        values = sizes / others
        least = floor / others
        logs = np.log(statistic(values, groups, count, least))
        in_parts = np.log(statistic(values, _PARTS * groups + parts, _PARTS * count, least))
        offsets = in_parts.reshape(count, _PARTS) - logs[:, None]
        offsets[np.isnan(offsets)] = 0
        sampling_variance = (offsets - offsets.mean(axis=0)).var(axis=1, ddof=1).mean() / _PARTS
        kept = max(0.0, 1 - _SHRINKAGE * sampling_variance / (logs.var() or np.inf))
        return np.exp(logs.mean() + kept * (logs - logs.mean()))

    gains = np.ones(bins.max() + 1)
    for _ in range(2):
        profile = factors(places, gains[bins])
        gains = factors(bins, profile[places])
    levels = np.bincount(bins, heights) / np.bincount(bins)
    if len(levels) > 1:  # noise that grows towards the highest level goes on growing up to it
        rise = max(gains[-1] - gains[-2], 0) / (levels[-1] - levels[-2])
        gains = np.append(gains, gains[-1] + rise * (heights.max() - levels[-1]))
        levels = np.append(levels, max(heights.max(), levels[-1]))
    return NoiseScale(TypicalCurve(knots.points, profile, domain.period), levels, gains, floor)


def curve_scores(sizes: Array, sigma: Array) -> Array:
    """The median |residual| / σ of each curve, scaled to be about 1; NaN for an empty curve.

    Entries count in proportion to σ, so stretches where nothing ever happens do not decide it.
    """
    seen = ~np.isnan(sizes)
    middle = weighted_quantile(np.where(seen, sizes, 0.0).T, np.where(seen, sigma, 0.0).T, 0.5)
    return np.where(seen.any(axis=1), MEDIAN_TO_SIGMA * middle, np.nan)


@dataclass(frozen=True, eq=False)
class InputFactor:
    """How much noisier than usual an input's curve is, and how unsure the fit is there.

    It is exp(a regression on x) · √(1 − s + s·novelty²), where s is the ``novelty_share``.
    """

    novelty_share: float
    slopes: Array  # on the standardised columns
    coef: Array  # on the kernel's features
    intercept: float
    limits: tuple[float, float]  # the regression does not extrapolate

    def __call__(self, inputs: InputFeatures) -> Array:
        """The factor of each input."""
        logs = inputs.standard @ self.slopes + inputs.features @ self.coef + self.intercept
        return np.exp(logs.clip(*self.limits) + _log_growth(self.novelty_share, inputs.novelty))


def fit_factor(table: Residuals, scores: Array, used: Array) -> InputFactor:
    """Regress the logarithm of the ``used`` curves' scores on their inputs.

    A term enters only if it gains more likelihood than chance would give it.
    """
    inputs = table.inputs[used]
    n = np.count_nonzero(used)
    slopes = np.zeros(inputs.standard.shape[1])
    coef = np.zeros(inputs.features.shape[1])
    if n < 3:
        return InputFactor(float(_NOVELTY_SHARES[0]), slopes, coef, 0.0, (0.0, 0.0))
    logs = np.log(scores[used])
    # A curve that happens to be met exactly would otherwise outweigh all the others.
    logs = np.maximum(logs, np.median(logs) - np.log(_CLOSEST))
    growths = _log_growth(_NOVELTY_SHARES[:, None], inputs.novelty)
    best = first_least((logs - growths).var(axis=1))
    logs = logs - growths[best]

    def pays(before: Array, after: Array, choices: int) -> bool:
        """The extended Bayesian information criterion, for one term among so many."""
        return bool(after.var() * (n * choices**2) ** (1 / n) < before.var() - 1e-12)

    # Forward selection: one column among hundreds can name a noisy group, and a kernel would
    # hardly see it.
    chosen: list[int] = []
    columns = inputs.standard - inputs.standard.mean(axis=0)
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-9)
    left = logs
    while len(chosen) < np.log(n):
        chosen.append(first_least(-np.abs(left @ columns) / norms))
        fitted = np.linalg.lstsq(columns[:, chosen], logs, rcond=None)[0]
        after = logs - columns[:, chosen] @ fitted
        if not pays(left, after, len(slopes)):
            break
        slopes[chosen] = fitted
        left = after

    ridge = SpectralRidge.of_features(inputs.features)
    penalty = ridge.best_penalty(left[:, None], table.holdout[used], _PENALTIES)
    if pays(left, ridge.residuals(left[:, None], penalty, table.holdout[used]), 1):
        coef = ridge.axes @ ridge.coefficients(left[:, None], penalty)[1:, 0]
    values = inputs.standard @ slopes + inputs.features @ coef
    middle = float(np.median(values))
    limits = (float(values.min() - middle), float(values.max() - middle))
    return InputFactor(float(_NOVELTY_SHARES[best]), slopes, coef, -middle, limits)


def _log_growth(share: Array | float, novelty: Array) -> Array:
    """The logarithm of the factor on σ, if this share of σ² grows with the squared novelty."""
    return np.log(1 - share + share * novelty**2) / 2


@dataclass(frozen=True, eq=False)
class Spread:
    """The scale of the noise, and the one-sided scales of its lower and its upper tail."""

    middle: NoiseScale
    below: NoiseScale
    above: NoiseScale
    factor: InputFactor

    def sigma(self, domain: Domain, predicted: Array, inputs: InputFeatures) -> Array:
        """The usual size of a residual."""
        return self.middle(domain, predicted) * self.factor(inputs)[:, None]

    def sides(self, domain: Domain, predicted: Array, inputs: InputFeatures) -> Array:
        """The units in which a band extends downwards and upwards: shape (2, n, m)."""
        scales = [self.below(domain, predicted), self.above(domain, predicted)]
        return np.array(scales) * self.factor(inputs)[:, None]

    def sizes(self, table: Residuals) -> Array:
        """Each residual's size, in the unit of its side."""
        residuals = table.Y - table.predicted
        below, above = self.sides(table.domain, table.predicted, table.inputs)
        return np.abs(residuals) / np.where(residuals < 0, below, above)


def fit_spread(table: Residuals) -> Spread:
    """Fit all scales to a table without outliers."""
    used = table.seen
    least = 1e-7 * typical_size(table.Y)  # no fit is closer, even to exact data
    middle, usual = fit_scale(table, used, least)

    def peaks(sizes: Array, scale: NoiseScale) -> Array:
        return np.where(used, sizes / scale(table.domain, table.predicted), 0.0).max(axis=1)

    # A band must hold each curve's largest residual, so the factor is fitted to those.
    scores = np.maximum(peaks(np.abs(table.values), middle), 1e-3)
    factor = fit_factor(table, scores, np.any(used, axis=1))
    residuals = table.values / factor(table.inputs)[:, None]

    def side(sizes: Array) -> NoiseScale:
        one_group = np.zeros(used.sum(), int)
        overall = event_sizes(sizes[used], one_group, 1, np.full(used.sum(), least))[0]
        # Each side's floor is the same share of its overall size as that of the middle scale.
        floor = max(overall * middle.floor / usual, least)
        scale = by_place_and_level(table.domain, sizes, table.predicted, used, floor, event_sizes)
        # The heavier tail gets the longer unit, so that about as many curves leave by each edge.
        length = max(float(np.quantile(peaks(sizes, scale), BALANCE)), 1.0)
        return replace(scale, gains=length * scale.gains, floor=length * scale.floor)

    return Spread(middle, side(np.maximum(-residuals, 0)), side(np.maximum(residuals, 0)), factor)
