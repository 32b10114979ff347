"""How far good residuals reach on each side of a prediction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.domains import Domain
from convfor.numerics import Array, typical_size
from convfor.tuned.faults import rules
from convfor.tuned.inputs import InputFeatures
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import (
    InputFactor,
    NoiseScale,
    by_place_and_level,
    curve_scores,
    event_sizes,
    fit_factor,
    fit_scale,
)


@dataclass(frozen=True, eq=False)
class Spread:
    """The scale of the noise, and that of its lower and its upper tail."""

    middle: NoiseScale
    below: NoiseScale
    above: NoiseScale
    factor: InputFactor | None  # None in a model saved in format 1

    def reach(
        self, domain: Domain, predicted: Array, inputs: InputFeatures | None
    ) -> tuple[Array, Array]:
        """The unit in which a band extends downwards, and upwards."""
        factor = self._factor(inputs)
        return self.below(domain, predicted) * factor, self.above(domain, predicted) * factor

    def sizes(self, curves: Residuals, predicted: Array) -> Array:
        """Each residual in the unit of its side."""
        residuals, reach = curves.Y - predicted, self.reach(curves.domain, predicted, curves.inputs)
        return np.abs(residuals) / np.where(residuals < 0, *reach)

    def sigma(self, domain: Domain, predicted: Array, inputs: InputFeatures | None) -> Array:
        """The usual size of a residual."""
        return self.middle(domain, predicted) * self._factor(inputs)

    def scores(
        self, Y: Array, domain: Domain, predicted: Array, inputs: InputFeatures | None
    ) -> Array:
        """Each curve's residual over the usual one."""
        sigma = self.sigma(domain, predicted, inputs)
        with np.errstate(over="ignore"):
            return curve_scores(np.abs(Y - predicted) / sigma, sigma)

    def _factor(self, inputs: InputFeatures | None) -> Array | float:
        return 1.0 if self.factor is None or inputs is None else self.factor(inputs)[:, None]


def fit_spread(curves: Residuals, predicted: Array) -> Spread:
    """Fit to good curves and their held-out predictions."""
    domain, used, residuals = curves.domain, curves.seen, curves.against(predicted).values
    least = 1e-7 * typical_size(curves.Y)  # no fit is closer, even to exact data
    middle, usual = fit_scale(curves.against(predicted), used, least)
    sigma = middle(domain, predicted)
    # A band must hold each curve's largest residual, so the factor is fitted to those.
    peaks = np.where(used, np.abs(residuals) / sigma, 0.0).max(axis=1)
    factor = fit_factor(curves, np.maximum(peaks, 1e-3), used.sum(axis=1) > 0)
    residuals = residuals / factor(curves.inputs)[:, None]
    # The floor holds only where it was needed, and on each side in proportion to that side.
    share = middle.floor / usual

    def side(sizes: Array) -> NoiseScale:
        overall = event_sizes(
            sizes[used], np.zeros(used.sum(), int), 1, np.full(used.sum(), least)
        )[0]
        scale = by_place_and_level(
            domain, sizes, predicted, used, max(share * overall, least), event_sizes
        )
        # The heavier tail gets the longer unit, so that about as many curves leave by each edge.
        peaks = np.where(used, sizes / scale(domain, predicted), 0.0).max(axis=1)
        return scale.times(max(float(np.quantile(peaks, rules.BALANCE)), 1.0))

    return Spread(middle, side(np.maximum(-residuals, 0)), side(np.maximum(residuals, 0)), factor)
