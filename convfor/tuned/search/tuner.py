"""The whole search: learn a kernel, tune what is left on the folds, and try a concurrent term."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from joblib import Parallel

from convfor.data.sample import Sample
from convfor.fit.intercept import deviations, typical_curve
from convfor.fit.memory import concurrent_memory, largest_rank, spare_memory
from convfor.fit.outputs import OutputSide
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.fit.transforms import TRANSFORMS
from convfor.functions.atoms.likelihood import Likelihood, Poisson
from convfor.functions.atoms.norms import Norm, SquaredNorm
from convfor.functions.atoms.pointwise import Pinball
from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.convolution import as_envelope
from convfor.functions.calculus.envelope import LikelihoodEnvelope
from convfor.functions.losses import Huber
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.given import Precomputed
from convfor.kernels.standard import Identity
from convfor.numerics import evenly, typical_size
from convfor.tuned.search.closed_form import best_ticks
from convfor.tuned.search.concurrent import propose_concurrent
from convfor.tuned.search.evidence import rounded
from convfor.tuned.search.folds import Folds
from convfor.tuned.search.learning import LearnedKernel, learn
from convfor.tuned.search.pattern import PatternSearch
from convfor.tuned.search.plan import Plan
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.results import Selection, Trial
from convfor.tuned.search.space import TICKS, Axis, Space, make_space, threshold_axis
from convfor.tuned.search.validation import Validation

_SEARCH_RANK = 400  # the kernels' largest rank while searching
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low rank too
_FINAL_RANK = 1000
_LEAST_CURVES = 8  # for the closed forms
_LEARNING_CURVES = 600
_LEARNING_COPIES = 16  # of their Gram matrix, that learning holds at once
_MILD = 1e-3  # a λ that hardly shrinks what all curves share
_MOST_CONCURRENT = 5e7  # entries of Ψ; beyond it the term would take most of the time


@dataclass(frozen=True)
class Tuner:
    """Carries out a plan on a sample, in which what is masked is a gap."""

    plan: Plan
    sample: Sample
    validation: Validation
    parallel: Parallel
    progress: ProgressBar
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

    @cached_property
    def likelihood(self) -> Likelihood | None:
        """The one that all candidates share, if any has one."""
        recipes = (self.template.updated(**chosen) for chosen, _ in self.plan.cases())
        likelihood, *others = {recipe.simplified_loss.likelihood for recipe in recipes}
        if others:
            raise ValueError(
                "The candidate losses do not all have the same likelihood, so no one deviance can "
                "compare them. Fit one model for each."
            )
        return likelihood

    @cached_property
    def quantile(self) -> float | None:
        """The one that the candidates estimate, if any."""
        recipes = [self.template.updated(**chosen) for chosen, _ in self.plan.cases()]
        levels = {recipe.simplified_loss.quantile for recipe in recipes}
        if len(levels) > 1 and levels != {None, 0.5}:
            raise ValueError(
                "The candidate losses estimate different quantiles, so no one score can compare "
                "them. Fit one model for each quantile."
            )
        return None if None in levels else levels.pop()

    def select(self, scale: float | None = None, wild: float = 0.0) -> Selection:
        """Search, and predict each curve by the winner fitted without it.

        ``scale`` is the size of a residual once outliers are masked, and None if they are still
        in. ``wild`` is the share of values masked as far off.
        """
        sample, cases, holdout = self.sample, self.plan.cases(), self.validation.holdout
        splits, partition = self.validation.splits(sample)
        recipes = [self.template.updated(**chosen) for chosen, _ in cases]
        # With the outliers gone, a score near the square aims at the mean. But where many
        # points were far off, many more are off by too little to be masked.
        masked = scale and Huber(scale / max(0.1, 5 * wild)).simplify()
        pinball = None if self.quantile is None else Pinball(self.quantile)
        score = pinball or self._deviance(recipes, scale) or masked or Norm(1)
        names, learned = self._transforms(cases), None
        if splits and (len(names) > 1 or any("kernel" in free for _, free in cases)):
            self.progress.begin("learning the kernel")
            most = min(_LEARNING_CURVES, max(50, np.sqrt(max(self.spare, 0) / _LEARNING_COPIES)))
            # Where the middle of the data is linear in X, its other quantiles need not be.
            plain = self.quantile in (None, 0.5)
            clean = scale is not None
            learned = learn(sample, holdout, int(most), names, clean, plain, self.progress)

        self.progress.begin("tuning")
        spaces = [self._space(*case, learned, len(names) > 1, scale) for case in cases]
        folds = Folds(sample, splits, self.spare, self.parallel, self.progress)
        search = PatternSearch(folds, score)
        closed = len(self.data.X) >= _LEAST_CURVES and not spaces[0].recipe.output_kernel.grid_only
        if learned and closed and spaces[0].chosen.get("kernel") == learned.kernel:
            start = best_ticks(learned.subsample, spaces[0])
            strength = 10 ** (start["lam"] / TICKS) / _MILD
            if strength > 1 and {"kappa", "lam", "fit_intercept"} <= cases[0][1]:
                # Huber's intercept is a median, which the kernel's constant must move to the mean.
                learned = replace(learned, kernel=learned.kernel + rounded(strength))
                spaces = [self._space(*case, learned, len(names) > 1, scale) for case in cases]
            best = search.run(spaces, start)
            if best.parameters.get("kernel") == learned.kernel:
                best = self._with_concurrent(best, learned, search)
        else:
            best = search.run(spaces, {})
        self.progress.begin("predicting held-out curves")
        predicted = folds.out_of_fold(best.recipe, partition, search.known)
        return Selection(best, search.trials, predicted, sample.Y - predicted)

    def _deviance(self, recipes: list[Recipe], scale: float | None) -> ConvexFunction | None:
        """The score under a likelihood. While outliers are in, a robust one keeps its bound."""
        loss, *others = {recipe.simplified_loss for recipe in recipes}
        own = not (scale or others) and isinstance(as_envelope(loss), LikelihoodEnvelope)
        return self.likelihood and 2 * (loss if own else self.likelihood)

    def _transforms(self, cases: list[tuple[dict[str, object], set[str]]]) -> list[str | None]:
        """The transforms to choose among: only the given one, if anything given has Y's units."""
        if self.likelihood:  # only to learn the kernel on: roots even out the variance of counts
            return ["sqrt" if self.likelihood == Poisson() else None]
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
        chosen: dict[str, object],
        free: set[str],
        learned: LearnedKernel | None,
        transforming: bool,
        scale: float | None,
    ) -> Space:
        axes: dict[str, Axis] = {}
        if learned and transforming:
            chosen = chosen | {"output_transform": learned.transform}
        if learned and "kernel" in free:
            # The width stays as it was learned: a search over it would follow the folds' noise.
            chosen, axes["gamma"] = (
                chosen | {"kernel": learned.kernel},
                Axis(learned.gamma, 0, 0, 0),
            )
        recipe = self.template.updated(**chosen)
        recipe = recipe.updated(
            **ranks(recipe, self.data, self.reserved, _SEARCH_RANK, _SEARCH_RANK)
        )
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

    def _with_concurrent(self, best: Trial, learned: LearnedKernel, search: PatternSearch) -> Trial:
        """The best trial, or the same with a concurrent term if that scores better."""
        recipe, rank = best.recipe, Concurrent.n_components
        if (
            self.data.Y.size * rank > _MOST_CONCURRENT
            or concurrent_memory(self.data, rank) > self.spare / 2
            or self.data.domain.dimension > 1
            or self.period
            or recipe.output_kernel.grid_only
            or recipe.n_basis
        ):
            return best
        self.progress.begin("trying a concurrent term")
        if not (term := propose_concurrent(learned, recipe)):
            return best
        change: dict[str, object] = {"kernel": recipe.kernel + term}
        variant = replace(
            best, recipe=recipe.updated(**change), parameters=best.parameters | change
        )
        return search.challenge(best, variant)


def ranks(
    recipe: Recipe,
    data: TrainingSet,
    reserved: int,
    most: int = _MAX_EXACT,
    rank: int = _FINAL_RANK,
) -> dict[str, int]:
    """Ranks for the kernels of more than ``most`` points, where the user gave none."""
    spare = spare_memory(recipe, data) - reserved
    counts = {"n_components": len(data.X), "n_output_components": len(data.points)}
    if recipe.n_basis or recipe.output_kernel == Identity():
        del counts["n_output_components"]
    rooms = {name: largest_rank(spare / 3, 3 * count) for name, count in counts.items()}
    return {
        name: min(rank, rooms[name])
        for name, count in counts.items()
        if count > min(most, rooms[name]) and not getattr(recipe, name)
    }
