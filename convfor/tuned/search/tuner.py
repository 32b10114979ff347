"""The whole search: learn a kernel, tune what is left on the folds, and try a concurrent term."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from joblib import Parallel

from convfor.data.sample import Sample
from convfor.fit.intercept import deviations, sites_of, typical_curve
from convfor.fit.memory import concurrent_memory, largest_rank, spare_memory
from convfor.fit.outputs import OutputSide
from convfor.fit.recipe import TRANSFORMS, Recipe
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import Norm, SquaredNorm
from convfor.functions.atoms.pointwise import Pinball
from convfor.functions.calculus.convolution import LikelihoodEnvelope, as_envelope
from convfor.functions.losses import Huber, typical_values
from convfor.functions.node import Node
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.given import Precomputed
from convfor.kernels.standard import Identity
from convfor.numerics import evenly, typical_size
from convfor.tuned.search.closed_form import best_point, propose_concurrent, rounded
from convfor.tuned.search.learning import LearnedKernel, learn, residual_size
from convfor.tuned.search.pattern import PatternSearch, Selection
from convfor.tuned.search.plan import THRESHOLD, Case, Plan, Score, bounded_error, mean_loss
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.space import DECADE, Axis, Space, Trial, model_axes, threshold_axis
from convfor.tuned.search.validation import Validation

_SEARCH_RANK = 400  # the kernels' largest rank while searching
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low rank too
_FINAL_RANK = 1000
_LEAST_CURVES = 8  # for the closed forms
_LEARNING_CURVES = 600
_LEARNING_COPIES = 16  # of their Gram matrix, that learning holds at once
_BOUND = 4  # residuals count less and less beyond so many times their typical size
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

    def select(self, scale: float | None = None, spike_share: float = 0.0) -> Selection:
        """Search, and predict each curve by the winner fitted without it.

        ``scale`` is the size of a residual once outliers are masked, and None if they are still
        in. ``spike_share`` is the share of values that were masked as spikes.
        """
        cases = self.plan.cases
        splits, partition = self.validation.splits(self.sample)
        learned = None
        if splits and (len(self.transforms) > 1 or any("kernel" in case.free for case in cases)):
            self.progress.begin("learning the kernel")
            learned = learn(
                self.sample,
                self.validation.holdout,
                self.learning_curves,
                self.transforms,
                clean=scale is not None,
                # Where the middle of the data is linear in X, its other quantiles need not be.
                plain=self.symmetric or self.likelihood is not None,
                progress=self.progress,
            )

        self.progress.begin("tuning")
        spaces = [self._space(case, learned, scale) for case in cases]
        start = {}
        closed = len(self.data.X) >= _LEAST_CURVES and not spaces[0].recipe.output_kernel.grid_only
        if learned and closed and "kernel" in cases[0].free:
            start = best_point(learned.subsample.transformed(learned.transform), spaces[0])
            strength = 10 ** (start["lam"] / DECADE) / _MILD
            if strength > 1 and {THRESHOLD, "lam", "fit_intercept"} <= cases[0].free:
                # Huber's intercept is a median, which the kernel's constant must move to the mean.
                learned = replace(learned, kernel=learned.kernel + rounded(strength))
                spaces = [self._space(case, learned, scale) for case in cases]

        score = self.plan.score or self._score(spaces, scale, spike_share)
        strictness = 1.0
        if self.symmetric and not (scale or self.plan.score) and any(s.blanks for s in spaces):
            # The loss's weights decide how far outliers pull the fit, so outliers must not pull
            # the score as well. They still add to every score alike, and make all gains look small.
            score = partial(bounded_error, _BOUND * self.noise)
            strictness = 0.1
        search = PatternSearch(
            self.sample, splits, self.spare, score, strictness, self.parallel, self.progress
        )
        best = search.run(spaces, start)
        if learned and start and best.parameters.get("kernel") == learned.kernel:
            best = self._with_concurrent(best, learned, search)

        self.progress.begin("predicting held-out curves")
        return search.selection(best, partition)

    # The data

    @cached_property
    def template(self) -> Recipe:
        """The recipe with all that the user fixed."""
        return Recipe().updated(**self.plan.fixed)

    @cached_property
    def data(self) -> TrainingSet:
        """The curves and locations of the sample that carry weight."""
        return TrainingSet(self.sample)

    @cached_property
    def period(self) -> float | None:
        """The period of the output kernel, if it has one."""
        return OutputSide.of(self.template.k_theta, self.data).period

    @cached_property
    def spread(self) -> float:
        """The size of Y. A value that most curves share, like no power at night, is left out."""
        data = TrainingSet(self.sample[evenly(self.data.rows, _MAX_EXACT)])
        values = deviations(data, data.Y, typical_curve(data, data.Y, 0.5, self.period))
        return typical_size(np.where(np.abs(values) <= 1e-14 * np.abs(data.Y), 0.0, values))

    @property
    def spare(self) -> float:
        """How many numbers fit in ``max_memory`` beside the working copies of the data."""
        return spare_memory(self.template, self.data) - self.reserved

    @property
    def learning_curves(self) -> int:
        """The most curves that a closed form may take."""
        return int(np.clip(np.sqrt(max(self.spare, 0) / _LEARNING_COPIES), 50, _LEARNING_CURVES))

    @cached_property
    def noise(self) -> float:
        """The size of a residual, for when no masking has measured it."""
        if len(self.data.X) < _LEAST_CURVES:
            return self.spread
        return residual_size(self.sample, self.validation.holdout, self.learning_curves)

    # What the candidate losses estimate

    @cached_property
    def losses(self) -> list[Node]:
        """The loss of each case, with some value in each blank: a `Parameter` that has none."""
        recipes = [self.template.updated(**case.chosen) for case in self.plan.cases]
        return [self._filled(recipe, 1.0)[0].simplified_loss for recipe in recipes]

    @cached_property
    def likelihood(self) -> Likelihood | None:
        """The likelihood that all candidates share, if any has one."""
        likelihood, *others = {loss.likelihood for loss in self.losses}
        if others:
            raise ValueError(
                "The candidate losses do not all have the same likelihood, so no one deviance can "
                "compare them. Fit one model for each."
            )
        return likelihood

    @cached_property
    def quantile(self) -> float | None:
        """The quantile that all candidates estimate, if there is one."""
        level, *others = {loss.quantile for loss in self.losses}
        if others and not (self.symmetric or self.plan.score):
            raise ValueError(
                "The candidate losses estimate different quantiles, so no one score can compare "
                "them. Fit one model for each quantile, or pass scoring."
            )
        return None if others else level

    @property
    def symmetric(self) -> bool:
        """Whether all candidates cost an error the same on both sides."""
        return all(loss.symmetric for loss in self.losses)

    def _score(self, spaces: list[Space], scale: float | None, spike_share: float) -> Score:
        """One loss that compares all candidates, and that is least at what they estimate.

        If each candidate were scored by its own loss, the smallest weights would always win. So
        the first stands for all, with its blanks at the values that the search starts from.
        """
        loss: Any = spaces[0].recipe.simplified_loss
        single = len(set(self.losses)) == 1
        transform = TRANSFORMS[None]
        if self.likelihood:
            # The deviance. While outliers are in, a robust likelihood keeps its bound on them.
            robust = single and not scale and isinstance(as_envelope(loss), LikelihoodEnvelope)
            loss = 2 * (loss if robust else self.likelihood)
        elif self.quantile is not None and (self.symmetric or not single):
            loss = Pinball(self.quantile)
        elif self.symmetric:
            # With the outliers gone, a score near the square aims at the mean. But where many
            # points were spikes, many more are off by too little to be masked.
            loss = Huber(scale / max(0.1, 5 * spike_share)) if scale else Norm(1)
        elif any(each.symmetric for each in self.losses):
            raise ValueError(
                "Some candidate losses are symmetric and some are not, so they estimate different "
                "curves. Fit one model for each kind, or pass scoring."
            )
        elif self.quantile is None:  # only a quantile is the same curve under every transform
            transform = spaces[0].recipe.output_transform
        return partial(mean_loss, loss.simplify(), transform)

    # The spaces to search

    @cached_property
    def transforms(self) -> list[str | None]:
        """The transforms to choose among: only the given one, if anything given has Y's units."""
        if self.likelihood:
            # It serves only to learn the kernel. Roots even out a variance that grows as fast as
            # the mean, as that of counts does.
            low, high = self.likelihood.variance(np.array([0.25, 0.5]))
            return ["sqrt" if high >= 2 * low else None]
        for (chosen, free), loss in zip(self.plan.cases, self.losses, strict=True):
            kernel = self.template.updated(**chosen).kernel
            unitless = THRESHOLD in free or loss == SquaredNorm() or loss.quantile is not None
            if (
                not (unitless and {"output_transform", "lam"} <= free)
                or kernel.linear
                or isinstance(kernel, Precomputed)
                or (self.sample.Y < 0).any()
            ):
                return [self.template.output_transform.name]
        return list(TRANSFORMS)

    def _space(self, case: Case, learned: LearnedKernel | None, scale: float | None) -> Space:
        """A case with what was learned, and an axis for each parameter that is still free."""
        chosen = dict(case.chosen)
        if learned and len(self.transforms) > 1:
            chosen["output_transform"] = learned.transform
        if learned and "kernel" in case.free:
            chosen |= {"kernel": learned.kernel, "gamma": learned.gamma}
        recipe = self.template.updated(**chosen)
        low_ranks = ranks(recipe, self.data, self.reserved, _SEARCH_RANK, _SEARCH_RANK)

        stretch = self._stretch(recipe)
        noise = stretch * (scale or self.noise)
        recipe, blanks = self._filled(recipe.updated(**low_ranks), noise)
        axes = model_axes(recipe, case.free, self.data, noise)
        axes |= {name: Axis(value, 0, -4 * DECADE, 4 * DECADE) for name, value in blanks.items()}
        if THRESHOLD in case.free:
            axes[THRESHOLD] = threshold_axis(stretch * self.spread, scale and stretch * scale)
        return Space(recipe, chosen, axes, list(blanks))

    def _filled(self, recipe: Recipe, noise: float) -> tuple[Recipe, dict[str, float]]:
        """The recipe with its blanks filled in to suit residuals of this size, and their values."""
        if None not in getattr(recipe.loss, "parameters", {}).values():
            return recipe, {}
        values = typical_values(recipe.loss, noise, sites_of(self.data))
        blanks = {f"loss__{name}": value for name, value in values.items()}
        return recipe.updated(**blanks), blanks

    def _stretch(self, recipe: Recipe) -> float:
        """The size of Y after a recipe's transform, over its size before."""
        Y = self.sample.Y[evenly(self.data.rows, _MAX_EXACT)]
        before, after = (typical_size(np.diff(t, axis=0)) for t in (Y, recipe.output_transform(Y)))
        return after / before

    def _with_concurrent(self, best: Trial, learned: LearnedKernel, search: PatternSearch) -> Trial:
        """The best trial, with a concurrent term added if that scores better."""
        recipe = best.recipe
        if (
            self.data.Y.size * Concurrent.n_components > _MOST_CONCURRENT
            or concurrent_memory(self.data, Concurrent.n_components) > self.spare / 2
            or self.data.domain.dimension > 1
            or self.period
            or recipe.output_kernel.grid_only
            or recipe.n_basis
        ):
            return best
        self.progress.begin("trying a concurrent term")
        term = propose_concurrent(
            learned.subsample.transformed(learned.transform), learned.relevance, recipe
        )
        if term is None:
            return best
        change = {"kernel": recipe.kernel + term}
        variant = Trial(recipe.updated(**change), best.parameters | change, best.point)
        return search.challenge(best, [variant])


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
