"""What every search of a self-tuning fit shares: the data's scales, its folds and the workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..fitting import Recipe, TrainingSet
from ..fitting.intercept import deviations, typical_curve
from ..fitting.memory import largest_rank
from ..fitting.outputs import OutputSide, spare_memory
from ..functions import ConvexFunction
from ..kernels import Identity
from ..numerics import Array, typical_size
from ..tables.sample import Sample
from .folds import Split
from .pattern import Search, out_of_fold
from .progress import Progress
from .space import Axis, Space, make_space

_SEARCH_RANK = 400  # the kernels' largest rank while searching
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low rank too
_FINAL_RANK = 1000


@dataclass(frozen=True)
class Tuner:
    """Searches variants of ``template`` on a sample.

    ``combinations`` are the user's candidates, and ``free`` the parameters to find besides,
    where "kappa" stands for the threshold of a Huber loss. ``splits`` score the candidates, and
    ``partition`` holds out each curve exactly once.
    """

    template: Recipe
    combinations: list[dict[str, Any]]
    free: set[str]
    sample: Sample
    splits: list[Split]
    partition: list[Split]
    parallel: Callable[..., Any]
    progress: Progress

    @cached_property
    def data(self) -> TrainingSet:
        """All that carries weight."""
        return TrainingSet(self.sample)

    @cached_property
    def period(self) -> float | None:
        """That of the output kernel."""
        return OutputSide.of(self.template.k_theta, self.data).period

    @cached_property
    def deviations(self) -> Array:
        """Y less its median curve, for `data`: exactly zero at gaps, and where Y is that curve."""
        data = self.data
        values = deviations(data, data.Y, typical_curve(data, data.Y, 0.5, self.period))
        return np.where(np.abs(values) <= 1e-14 * np.abs(data.Y), 0.0, values)

    @cached_property
    def spread(self) -> float:
        """The size of Y. A value that most curves share, like no power at night, is left out."""
        return typical_size(self.deviations)

    def spaces(
        self, combinations: list[dict[str, Any]], free: set[str], threshold: Axis | None = None
    ) -> list[Space]:
        """One space for each combination of candidates."""
        spaces = []
        for chosen in combinations:
            recipe = self.template.updated(**chosen)
            recipe = recipe.updated(**self.ranks(recipe, _SEARCH_RANK, _SEARCH_RANK))
            left = free - {"kappa" if key in ("loss", "loss__kappa") else key for key in chosen}
            spaces.append(make_space(recipe, chosen, left, self.data, self.spread, threshold))
        return spaces

    def ranks(
        self, recipe: Recipe, most: int = _MAX_EXACT, rank: int = _FINAL_RANK
    ) -> dict[str, int]:
        """Ranks for the kernels of more than ``most`` points, where the user gave none."""
        data = self.data
        counts = {"n_components": len(data.X), "n_output_components": len(data.points)}
        if recipe.n_basis or recipe.output_kernel == Identity():
            del counts["n_output_components"]
        return {
            name: min(rank, largest_rank(spare_memory(recipe, data) / 3, 3 * count))
            for name, count in counts.items()
            if count > most and not getattr(recipe, name)
        }

    def search(self, mask: Array, score: ConvexFunction) -> Search:
        """A new search on all that is not masked."""
        return Search(self.sample.without(mask), self.splits, score, self.parallel, self.progress)

    def predict(self, recipe: Recipe, mask: Array) -> Array:
        """Out-of-fold predictions of all entries, from fits to those that are not masked."""
        return out_of_fold(recipe, self.sample.without(mask), self.partition, self.parallel)
