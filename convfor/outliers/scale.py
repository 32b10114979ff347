"""How large a residual usually is, given its location and the predicted level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..domain import Domain
from ..fitting.intercept import TypicalCurve, pooled_curve
from ..numerics import Array, weighted_quantile

MEDIAN_TO_SIGMA = 1.4826  # for the absolute value of a normal variable
_FLOOR = 0.1  # of the mean σ; where all curves agree exactly, σ would otherwise be 0
_POOLED = 300  # the fewest residuals behind one estimate
_MAX_ENTRIES = 200_000  # more would not sharpen the estimates


@dataclass(frozen=True)
class NoiseScale:
    """σ(θ, ŷ) = profile(θ)·gain(ŷ), and at least a floor."""

    profile: TypicalCurve
    levels: Array
    gains: Array
    floor: float

    def __call__(self, domain: Domain, predicted: Array) -> Array:
        """σ at each entry."""
        gain = np.interp(predicted, self.levels, self.gains)
        return np.maximum(domain.tabulate(self.profile) * gain, self.floor)


def fit_noise(
    domain: Domain, residuals: Array, predicted: Array, used: Array, least: float
) -> NoiseScale:
    """Estimate σ by medians of the ``used`` residuals, never below ``least``."""
    rows = np.flatnonzero(used.any(axis=1))
    rows = rows[:: 1 + np.count_nonzero(used) // _MAX_ENTRIES]
    used, predicted = used[rows], predicted[rows]
    sizes = np.where(used, MEDIAN_TO_SIGMA * np.abs(residuals[rows]), 0.0)
    points, places = domain[rows].index(used)
    taken, place = np.unique(np.broadcast_to(places, used.shape)[used], return_inverse=True)
    points, places = points[taken], np.zeros(used.shape, dtype=int)
    places[used] = place
    # Neighbours along a curve err alike, so few curves need a wide window.
    wanted = max(_POOLED, len(place) * np.clip(6 / len(rows), 0.01, 0.5))

    def profile_of(values: Array) -> tuple[TypicalCurve, Array]:
        curve = pooled_curve(values, used * 1.0, points, places, 0.5, domain.period, wanted)
        return curve, curve(points)[place]

    along = profile_of(sizes)[1]
    floor = max(_FLOOR * along.mean(), least)
    levels, gains = _gains(predicted[used], sizes[used] / np.maximum(along, floor))
    profile = profile_of(sizes / np.interp(predicted, levels, gains))[0]
    return NoiseScale(profile, levels, gains, float(floor))


def cross_fitted_sizes(
    domain: Domain, Y: Array, predicted: Array, mask: Array, noise: NoiseScale | None
) -> Array:
    """|residual| / σ, with each curve's σ estimated from other curves, as a new curve's is."""
    residuals = Y - predicted
    sizes, used = np.abs(residuals), ~(np.isnan(residuals) | mask)
    if noise is None:
        return sizes
    parts = min(max(3, 200 // len(Y)), 10, len(Y))  # few curves can spare few
    for part in np.arange(len(Y)) % parts == np.arange(parts)[:, None]:
        others = used & ~part[:, None]
        scale = (
            fit_noise(domain, residuals, predicted, others, noise.floor) if others.any() else noise
        )
        sizes[part] /= scale(domain, predicted)[part]
    return sizes


def _gains(levels: Array, ratios: Array) -> tuple[Array, Array]:
    """The median ratio in bins of the level that hold equal counts."""
    bins = np.array_split(np.argsort(levels), min(8, max(1, len(levels) // _POOLED)))
    centres = np.array([levels[rows[len(rows) // 2]] for rows in bins])
    gains = np.array([weighted_quantile(ratios[rows], None, 0.5) for rows in bins])
    centres, first = np.unique(centres, return_index=True)
    return centres, np.maximum(gains[first], _FLOOR)
