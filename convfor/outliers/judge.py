"""What the flags are judged against: the curves, and the least that a residual can mean."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..domain import Domain
from ..fitting import TrainingSet
from ..fitting.intercept import pooled_curve
from ..numerics import Array
from ..search.tuner import Tuner
from .scale import MEDIAN_TO_SIGMA
from .verdict import Verdict, judge


@dataclass(frozen=True)
class Judge:
    """Flags the residuals of a sample."""

    Y: Array  # NaN wherever it has no weight
    domain: Domain
    exempt: Array  # values that most curves share, which are never flagged
    spread: float
    intermittent: bool  # like counts or rain, the curves keep returning to one value
    least_sigma: float

    @classmethod
    def of(cls, tuner: Tuner) -> Judge:
        """The judge of a tuner's sample."""
        data, spread = tuner.data, tuner.spread
        shared = (tuner.deviations == 0) & ~np.isnan(data.Y)
        # In intermittent data a median residual is about zero, and every event would be an
        # outlier. The events themselves then set the scale.
        intermittent = _is_intermittent(data, shared, tuner.period)
        return cls(
            np.where(data.has_weight, data.sample.Y, np.nan),
            data.sample.domain.with_period(tuner.period),
            data.scatter(shared),
            spread,
            intermittent,
            (MEDIAN_TO_SIGMA if intermittent else 1e-6) * spread,
        )

    def __call__(self, predicted: Array, mask: Array) -> Verdict:
        """Flag afresh, with σ taken from the entries that are not masked."""
        return judge(
            self.domain, self.Y, predicted, self.exempt, self.spread, self.least_sigma, mask
        )

    def share(self, mask: Array) -> float:
        """The share of the observed entries that a mask holds."""
        return float(mask[~np.isnan(self.Y)].mean())


def _is_intermittent(data: TrainingSet, shared: Array, period: float | None) -> bool:
    """Whether most values that differ from the typical one lie where many others equal it."""
    seen = ~np.isnan(data.Y)
    if not (events := seen & ~shared).any() or shared.sum() < 0.1 * seen.sum():
        return False
    place, rows = np.broadcast_to(data.place, seen.shape), slice(None, None, 1 + len(seen) // 2000)
    # Each curve's own offset keeps equal patterns of ties from counting as one curve.
    ties = shared[rows] + 1e-9 * np.random.default_rng(0).random((len(seen[rows]), 1))
    share = pooled_curve(ties, seen[rows] * 1.0, data.points, place[rows], None, period)
    return bool(np.median(share(data.points)[place[events]]) > max(0.2, 2.5 / len(seen)))
