"""Flag bad curves and bad points from out-of-fold residuals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..domain import Domain
from ..numerics import Array, weighted_quantile
from .mixture import chance_of_bad
from .scale import MEDIAN_TO_SIGMA, NoiseScale, fit_noise

# A bad curve scores this many robust deviations above the median, on a log scale,
_CURVE_DEVIATIONS = 3.5
_CURVE_RATIO = (2.0, 4.0)  # which is held within these multiples of the median.
# On noise-free data, harmless errors are many times the usual one. So a residual must also be
# at least this share of the spread of Y, for a whole curve and for a point.
_CURVE_SPREAD, _POINT_SPREAD = 0.25, 0.1


@dataclass(frozen=True)
class Verdict:
    """What the residuals say about each curve and each point."""

    noise: NoiseScale | None  # None without residuals
    sigma: float  # its root mean square
    scores: Array  # of each curve
    curves: Array
    chances: Array  # that each point is bad

    @property
    def points(self) -> Array:
        """The points that are more likely bad than good."""
        return self.chances > 0.5

    @property
    def mask(self) -> Array:
        """All entries that a fit should leave out."""
        return self.points | self.curves[:, None]


def curve_scores(sizes: Array, sigma: Array) -> Array:
    """The median |residual| / σ of each curve, scaled to be about 1; NaN for an empty curve.

    Entries count in proportion to σ, so stretches where nothing ever happens do not decide it.
    """
    seen = ~np.isnan(sizes)
    medians = weighted_quantile(np.where(seen, sizes, 0.0).T, np.where(seen, sigma, 0.0).T, 0.5)
    return np.where(seen.any(axis=1), MEDIAN_TO_SIGMA * medians, np.nan)


def judge(
    domain: Domain,
    Y: Array,
    predicted: Array,
    exempt: Array,
    spread: float,
    least: float,
    excluded: Array,
) -> Verdict:
    """Estimate σ without the ``excluded`` entries, and flag afresh.

    ``exempt`` marks entries that are never flagged, ``spread`` is the size of Y, and ``least``
    the smallest σ.
    """
    residuals = Y - predicted
    seen = ~np.isnan(residuals)
    if not seen.any():
        return Verdict(None, spread, np.full(len(Y), np.nan), seen.any(axis=1), np.zeros(Y.shape))
    used = seen & ~excluded if (seen & ~excluded).any() else seen
    noise = fit_noise(domain, residuals, predicted, used, least)
    sigma = noise(domain, predicted)
    sizes = np.abs(residuals) / sigma
    scores = curve_scores(sizes, sigma)
    large = curve_scores(np.abs(residuals), sigma) > _CURVE_SPREAD * spread
    trusted = used.sum(axis=1) > 0.5 * used.sum() / seen.sum() * seen.sum(axis=1)
    by_chance = 1 + 5 / np.sqrt(np.maximum(seen.sum(axis=1), 1))  # a short curve's score scatters
    curves = (scores > np.maximum(_curve_threshold(scores[trusted]), by_chance)) & large

    # A curve that is noisy, or hard to predict, throughout has no bad points for that reason.
    usual = max(float(np.median(scores[seen.any(axis=1) & ~curves])), 1.0)
    relative = sizes / np.fmax(scores / usual, 1.0)[:, None]
    judged = seen & ~exempt & ~curves[:, None]
    chances = np.zeros(Y.shape)
    if judged.any():
        z = np.copysign(relative, residuals)[judged]
        chances[judged] = chance_of_bad(z, sigma[judged] / sigma[judged].mean())
    chances[~(np.abs(residuals) > _POINT_SPREAD * spread)] = 0
    return Verdict(noise, float(np.sqrt(np.mean(sigma[used] ** 2))), scores, curves, chances)


def _curve_threshold(scores: Array) -> float:
    """The score beyond which a curve is bad, from the scores of curves that are mostly good."""
    logs = np.log(np.maximum(scores, 1e-9))
    threshold = np.quantile(logs, 0.6)
    for _ in range(8):  # from below, so that the bad curves never enter the estimates
        good = logs[logs <= threshold]
        middle = np.median(good)
        margin = _CURVE_DEVIATIONS * MEDIAN_TO_SIGMA * np.median(np.abs(good - middle))
        threshold = middle + np.clip(margin, *np.log(_CURVE_RATIO))
    return float(np.exp(threshold))
