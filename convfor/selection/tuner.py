"""What every stage of a self-tuning fit shares: the data's scales, its folds and the workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..estimator import FunctionalRegressor
from ..estimator.intercept import pooled_curve
from ..estimator.memory import largest_rank, spare_doubles
from ..estimator.sample import Sample
from ..estimator.training import Training
from ..functions import ConvexFunction
from ..numerics import Array, typical_size
from .noise import MEDIAN_TO_SIGMA, Layout
from .outliers import Verdict, judge
from .progress import Progress
from .search import Search, out_of_fold
from .space import Axis, Space, make_space
from .splits import Split

_SEARCH_RANK = 400  # the kernels' largest rank while searching
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low rank too
_FINAL_RANK = 1000


@dataclass
class Tuner:
    """Searches and judges variants of ``template`` on a sample.

    ``combinations`` are the user's candidates, and ``free`` the parameters to find besides,
    where "kappa" stands for the threshold of a Huber loss. ``splits`` score the candidates, and
    ``partition`` holds out each curve exactly once.
    """

    template: FunctionalRegressor
    combinations: list[dict[str, Any]]
    free: set[str]
    sample: Sample
    splits: list[Split]
    partition: list[Split]
    parallel: Callable[..., Any]
    progress: Progress

    def __post_init__(self) -> None:
        self.data = data = Training(self.sample)
        gram = data.output_gram(self.template.output_kernel, self.template.output_gamma)
        typical = data.typical_curve(0.5, gram.kernel if gram else None, True)
        assert typical is not None
        deviations = data.targets(typical)
        # A value that most curves share, like no power at night, says nothing about the spread,
        # and is never an outlier.
        shared = np.abs(deviations) <= 1e-14 * np.abs(data.Y)
        self.ordinary = data.scatter(shared) > 0
        self.spread = typical_size(np.where(shared, 0.0, deviations))
        self.counted = data.counted()
        self.Y = np.where(self.counted, self.sample.Y, np.nan)
        layout = Layout.of(self.sample.grid, self.sample.locations, len(self.Y))
        self.layout = replace(layout, period=typical.period)
        # Where counts or rain keep returning to one value, a median residual is about zero, and
        # every event would be an outlier. The events themselves then set the scale.
        self.eventful = _is_intermittent(data, shared, typical.period)
        self.least_sigma = (MEDIAN_TO_SIGMA if self.eventful else 1e-6) * self.spread

    def spaces(
        self, combinations: list[dict[str, Any]], free: set[str], threshold: Axis | None = None
    ) -> list[Space]:
        """One space for each combination of candidates."""
        spaces = []
        for chosen in combinations:
            model = clone(self.template).set_params(**clone(chosen, safe=False))
            model.set_params(**self.ranks(model, _SEARCH_RANK, _SEARCH_RANK))
            left = free - {"kappa" if key in ("loss", "loss__kappa") else key for key in chosen}
            spaces.append(make_space(model, chosen, left, self.data, self.spread, threshold))
        return spaces

    def ranks(
        self, model: FunctionalRegressor, most: int = _MAX_EXACT, rank: int = _FINAL_RANK
    ) -> dict[str, int]:
        """Ranks for the kernels of more than ``most`` points, where the user gave none."""
        data = self.data
        counts = {"n_components": len(data.X), "n_output_components": len(data.points)}
        if model.n_basis or str(model.output_kernel) == "identity":
            del counts["n_output_components"]
        spare = spare_doubles(data.X.size, data.Y.size, model.max_memory)
        return {
            name: min(rank, largest_rank(spare / 3, 3 * count))
            for name, count in counts.items()
            if count > most and not getattr(model, name)
        }

    def masked(self, mask: Array) -> Sample:
        """The sample with gaps at ``mask``."""
        return replace(self.sample, Y=np.where(mask, np.nan, self.sample.Y))

    def search(self, mask: Array, score: ConvexFunction) -> Search:
        """A new search on all that is not masked."""
        return Search(self.masked(mask), self.splits, score, self.parallel, self.progress)

    def predict(self, model: FunctionalRegressor, mask: Array) -> Array:
        """Out-of-fold predictions of all entries, from fits to those that are not masked."""
        return out_of_fold(model, self.masked(mask), self.partition, self.parallel)

    def judge(self, predicted: Array, mask: Array) -> Verdict:
        """Flag afresh, with σ taken from the entries that are not masked."""
        return judge(
            self.layout, self.Y, predicted, self.ordinary, self.spread, self.least_sigma, mask
        )


def _is_intermittent(data: Training, shared: Array, period: float | None) -> bool:
    """Whether most values that differ from the typical one lie where many others equal it."""
    seen = ~np.isnan(data.Y)
    if not (events := seen & ~shared).any() or shared.sum() < 0.1 * seen.sum():
        return False
    place, rows = np.broadcast_to(data.place, seen.shape), slice(None, None, 1 + len(seen) // 2000)
    # Each curve's own offset keeps equal patterns of ties from counting as one curve.
    ties = shared[rows] + 1e-9 * np.random.default_rng(0).random((len(seen[rows]), 1))
    share = pooled_curve(ties, seen[rows] * 1.0, data.points, place[rows], None, period)
    return bool(np.median(share(data.points)[place[events]]) > max(0.2, 2.5 / len(seen)))
