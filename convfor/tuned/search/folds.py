"""The folds of a cross-validation: quick fits on shared factors, from warm starts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from convfor.data.holdout import Split
from convfor.data.sample import Sample
from convfor.fit.fit import Fit, fit
from convfor.fit.posing import Cache
from convfor.fit.problem.problem import WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.fit.transforms import LINKS
from convfor.functions.base import ConvexFunction
from convfor.kernels.points import scattered
from convfor.numerics import Array
from convfor.tuned.search.progress import ProgressBar

# Fitted values then err by a few hundredths of the residuals at most, and a score by far less.
_TOL = 1e-3
_SMALL = 1000  # values; a smaller fit is quick anyway, and is solved more closely
_MAX_CURVES = 3000
_ENOUGH_CURVES = 250  # to hold out; more would not change which candidate wins
_MOST_HELD_OUT = 2000  # in one fold
_COPIES = 12  # of a fold's curves: the data, its targets and weights, and the duals of its starts
_MOST_CACHED = 20_000_000


class EarlierFit(NamedTuple):
    """What earlier fits to a fold leave for a candidate."""

    start: WarmStart | None = None
    predicted: Array | None = None  # the candidate's own, for the held-out curves


@dataclass(frozen=True)
class Fold:
    """Training and held-out curves."""

    data: TrainingSet
    held_out: Sample
    thinning: float  # how many training curves each one here stands for
    cache: Cache = field(default_factory=Cache)

    @classmethod
    def of(cls, sample: Sample, train: Array, test: Array, spare: float = np.inf) -> Fold:
        """A fold that takes about ``spare`` numbers. Of very many curves it keeps a spread."""
        room = spare / 2 / (_COPIES * sample.Y.shape[1] + 2 * sample.X.shape[1])
        kept = scattered(train, int(np.clip(room, 100, _MAX_CURVES)))
        cache = Cache(min(spare / 2, _MOST_CACHED))
        return cls(TrainingSet(sample[kept]), sample[test], len(train) / len(kept), cache)

    def fit(self, recipe: Recipe, start: WarmStart | None) -> tuple[Array, Fit]:
        """Predictions for the held-out curves, and the fit to the others."""
        # nλ is the strength of the prior, which must stay the same.
        lam = recipe.lam * self.thinning
        tol = max(_TOL * min(self.data.Y.size / _SMALL, 1), recipe.tol)
        quick = replace(recipe, lam=lam, tol=tol, max_iter=None)
        result = fit(quick, self.data, self.cache, start)
        return result.predictor(self.held_out.X, self.held_out.domain), result

    def errors(
        self, recipes: list[Recipe], start: WarmStart | None, score: ConvexFunction
    ) -> tuple[list[float], EarlierFit]:
        """Each recipe's held-out error, infinite if it did not converge; and the best fit."""
        held = self.held_out
        weights = held.weights()
        seen = weights > 0
        mu, best = weights[seen] / weights.sum(), EarlierFit(start)
        errors: list[float] = []
        for recipe in recipes:
            predicted, result = self.fit(recipe, start)
            error = _error(score, held.Y[seen], predicted[seen], mu) if result.converged else np.inf
            if error < min(errors, default=np.inf):
                best = EarlierFit(result.start, predicted)
            errors.append(error)
        return errors, best


class Folds:
    """The folds that score candidates: the last splits, as many as hold out enough curves."""

    def __init__(
        self,
        sample: Sample,
        splits: list[Split],
        spare: float,
        parallel: Parallel,
        bar: ProgressBar,
    ) -> None:
        self.sample, self.parallel, self.progress = sample, parallel, bar
        splits = [(a, scattered(b, _MOST_HELD_OUT)) for a, b in _in_use(sample, splits)]
        splits = [(train, test) for train, test in splits if sample[test].mass.any()]
        held = np.cumsum([len(test) for _, test in reversed(splits)])
        # The last splits are those of a time series that have the most, and the newest, data.
        self.splits = splits[-max(2, int(np.searchsorted(held, _ENOUGH_CURVES)) + 1) :]
        self.spare = spare / (len(self.splits) + 1)  # the numbers that one fold may hold
        self.each = [Fold.of(sample, *split, self.spare) for split in self.splits]

    def out_of_fold(self, recipe: Recipe, splits: list[Split], known: list[EarlierFit]) -> Array:
        """Each curve as predicted by the recipe fitted without it; NaN if no split holds it out."""

        def task(split: Split) -> object:
            for own, fold, earlier in zip(self.splits, self.each, known, strict=True):
                if all(map(np.array_equal, own, split)):
                    return delayed(_predict)(fold, recipe, earlier)
            return delayed(_predict)(Fold.of(self.sample, *split, self.spare), recipe, EarlierFit())

        splits, predicted = _in_use(self.sample, splits), np.full(self.sample.Y.shape, np.nan)
        for (_, test), values in zip(splits, self.parallel(map(task, splits)), strict=True):
            predicted[test] = values
        self.progress.advance(len(splits))
        return predicted


def _error(score: ConvexFunction, y: Array, predicted: Array, mu: Array) -> float:
    if likelihood := score.simplify().likelihood:
        return float(score(y - LINKS[likelihood.link_name].forward(predicted), mu, y=y))
    return float(score.value((y - predicted)[None], mu)[0])


def _predict(fold: Fold, recipe: Recipe, known: EarlierFit) -> Array:
    return fold.fit(recipe, known.start)[0] if known.predicted is None else known.predicted


def _in_use(sample: Sample, splits: list[Split]) -> list[Split]:
    """The splits without the training curves that masking has emptied."""
    used = sample.mass > 0
    return [(train[used[train]], test) for train, test in splits if used[train].any()]
