"""The whole search: learn a kernel, tune what is left on the folds, and try a concurrent term."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..fitting import Recipe, TrainingSet
from ..fitting.intercept import deviations, typical_curve
from ..fitting.memory import largest_rank
from ..fitting.outputs import OutputSide, spare_memory
from ..fitting.terms import memory_for
from ..functions import ConvexFunction, Norm, Pinball, SquaredNorm
from ..kernels import Concurrent, Identity, Precomputed
from ..losses import Huber
from ..numerics import Array, evenly, typical_size
from ..tables.sample import Sample
from ..transforms import TRANSFORMS
from .concurrent import propose_concurrent
from .folds import Folds, Split
from .learning import Learned, learn
from .pattern import Search
from .plan import Plan
from .progress import Progress
from .results import Trial
from .space import Axis, Space, make_space, threshold_axis
from .survey import FOLDS, Survey

_SEARCH_RANK = 400  # the kernels' largest rank while searching
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low rank too
_FINAL_RANK = 1000
_LEARNING_CURVES = 600
_LEARNING_COPIES = 16  # of their Gram matrix, that learning holds at once
_MOST_CONCURRENT = 5e7  # entries of Ψ; beyond it the term would take most of the time


@dataclass(frozen=True)
class Tuner:
    """Carries out a plan on a sample.

    ``splits`` score the candidates, and ``partition`` holds out each curve exactly once.
    """

    plan: Plan
    sample: Sample
    splits: list[Split]
    partition: list[Split]
    parallel: Callable[..., Any]
    progress: Progress
    reserved: int = 0  # numbers that the caller holds, and that count against max_memory

    @cached_property
    def template(self) -> Recipe:
        """The recipe with all that the user fixed."""
        return Recipe().updated(**self.plan.fixed)

    @cached_property
    def data(self) -> TrainingSet:
        """All that carries weight."""
        return TrainingSet(self.sample)

    @cached_property
    def period(self) -> float | None:
        """That of the output kernel."""
        return OutputSide.of(self.template.k_theta, self.data).period

    @cached_property
    def spread(self) -> float:
        """The size of Y. A value that most curves share, like no power at night, is left out."""
        data = TrainingSet(self.sample[evenly(self.data.rows, _MAX_EXACT)])
        values = deviations(data, data.Y, typical_curve(data, data.Y, 0.5, self.period))
        return typical_size(np.where(np.abs(values) <= 1e-14 * np.abs(data.Y), 0.0, values))

    @cached_property
    def spare(self) -> float:
        """How many numbers fit in ``max_memory`` beside the working copies of the data."""
        return spare_memory(self.template, self.data) - self.reserved

    def search(
        self, mask: Array, scale: float | None, wild: float = 0.0
    ) -> tuple[Trial, list[Trial], Array]:
        """The best trial on what is not masked, all trials, and the best one's predictions.

        ``scale`` is the size of a residual once outliers are masked, and None if they are still
        in. ``wild`` is the share of values masked as far off. Each curve is predicted by a fit
        without it, and is NaN if no split holds it out.
        """
        sample, cases = self.sample.without(mask), self.plan.cases()
        recipes = [self.template.updated(**chosen) for chosen, _ in cases]
        # With the outliers gone, a score near the square aims at the mean. But where many
        # points were far off, many more are off by too little to be masked.
        masked = scale and Huber(scale / max(0.1, 5 * wild)).simplify()
        score = _quantile_score(recipes) or masked or Norm(1)
        names, learned = self._transforms(cases), None
        if self.splits and (len(names) > 1 or any("kernel" in free for _, free in cases)):
            self.progress.begin("learning the kernel")
            most = min(_LEARNING_CURVES, max(50, np.sqrt(max(self.spare, 0) / _LEARNING_COPIES)))
            learned = learn(sample, int(most), names, scale is not None, self.progress)

        self.progress.begin("tuning")
        spaces = [self._space(*case, learned, len(names) > 1, scale) for case in cases]
        folds = Folds.for_scoring(sample, self.splits, self.spare, self.parallel, self.progress)
        search = Search(folds, score)
        survey = self._survey(learned, spaces[0]) if learned else None
        best = search.run(spaces, survey.origin(spaces[0]) if survey else {})
        if learned and survey and best.parameters.get("kernel") == learned.kernel[0]:
            best = self._with_concurrent(best, learned, survey, search)
        self.progress.begin("predicting held-out curves")
        return best, search.trials, folds.out_of_fold(best.recipe, self.partition, search.known)

    def ranks(
        self, recipe: Recipe, most: int = _MAX_EXACT, rank: int = _FINAL_RANK
    ) -> dict[str, int]:
        """Ranks for the kernels of more than ``most`` points, where the user gave none."""
        data = self.data
        counts = {"n_components": len(data.X), "n_output_components": len(data.points)}
        if recipe.n_basis or recipe.output_kernel == Identity():
            del counts["n_output_components"]
        rooms = {name: largest_rank(self.spare / 3, 3 * count) for name, count in counts.items()}
        return {
            name: min(rank, rooms[name])
            for name, count in counts.items()
            if count > min(most, rooms[name]) and not getattr(recipe, name)
        }

    def _transforms(self, cases: list[tuple[dict[str, Any], set[str]]]) -> list[str | None]:
        """The transforms to choose among: only the given one, if anything given has Y's units."""
        for chosen, free in cases:
            recipe = self.template.updated(**chosen)
            loss, kernel = recipe.simplified_loss, recipe.kernel
            unitless = "kappa" in free or loss == SquaredNorm() or loss.quantile is not None
            if (
                not (unitless and {"output_transform", "lam"} <= free)
                or kernel.linear
                or isinstance(kernel, Precomputed)
                or (self.sample.Y < 0).any()
            ):
                return [self.template.output_transform.name]
        return list(TRANSFORMS)

    def _space(
        self,
        chosen: dict[str, Any],
        free: set[str],
        learned: Learned | None,
        transforming: bool,
        scale: float | None,
    ) -> Space:
        axes: dict[str, Axis] = {}
        if learned and transforming:
            chosen = chosen | {"output_transform": learned.transform}
        if learned and "kernel" in free:
            kernel, gamma = learned.kernel
            # The width stays as it was learned: a search over it would follow the folds' noise.
            chosen, axes["gamma"] = chosen | {"kernel": kernel}, Axis(gamma, 0, 0, 0)
        recipe = self.template.updated(**chosen)
        recipe = recipe.updated(**self.ranks(recipe, _SEARCH_RANK, _SEARCH_RANK))
        stretch = self._stretch(recipe)
        if "kappa" in free:
            axes["kappa"] = threshold_axis(stretch * self.spread, scale and stretch * scale)
        return make_space(recipe, chosen, free, self.data, stretch * self.spread, axes)

    def _stretch(self, recipe: Recipe) -> float:
        """The size of Y after a recipe's transform, over its size before."""
        if not recipe.output_transform.name:
            return 1.0
        values = self.sample.Y[evenly(self.data.rows, _MAX_EXACT)]
        tables = (
            np.nan_to_num(np.diff(Y, axis=0)) for Y in (values, recipe.output_transform(values))
        )
        before, after = map(typical_size, tables)
        return after / before

    def _survey(self, learned: Learned, space: Space) -> Survey | None:
        """The closed form of a space's first candidate, if it has one."""
        recipe = space.candidate(space.start({})).recipe
        if len(learned.overview.Y) < 2 * FOLDS or recipe.output_kernel.grid_only:
            return None
        if space.chosen.get("kernel") != learned.kernel[0]:
            return None
        return Survey.of(learned.overview, recipe.k_x)

    def _with_concurrent(
        self, best: Trial, learned: Learned, survey: Survey, search: Search
    ) -> Trial:
        """The best trial, or the same with a concurrent term if that scores better."""
        recipe, rank = best.recipe, Concurrent.n_components
        if (
            self.data.Y.size * rank > _MOST_CONCURRENT
            or memory_for(self.data, rank) > self.spare / 2
            or self.data.domain.dimension > 1
            or self.period
            or recipe.output_kernel.grid_only
            or recipe.n_basis
        ):
            return best
        self.progress.begin("trying a concurrent term")
        if not (term := propose_concurrent(learned, survey, recipe)):
            return best
        change: dict[str, Any] = {"kernel": recipe.kernel + term}
        variant = replace(
            best, recipe=recipe.updated(**change), parameters=best.parameters | change
        )
        return search.challenge(best, variant)


def _quantile_score(recipes: list[Recipe]) -> ConvexFunction | None:
    """The pinball loss that scores the candidates, if they estimate a quantile."""
    levels = {recipe.simplified_loss.quantile for recipe in recipes}
    if len(levels) > 1 and levels != {None, 0.5}:
        raise ValueError(
            "The candidate losses estimate different quantiles, so no one score can compare "
            "them. Fit one model for each quantile."
        )
    level = None if None in levels else levels.pop()
    return None if level is None else Pinball(level)
