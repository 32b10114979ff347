"""The folds of a cross-validation: quick fits on shared factors, from warm starts."""

from __future__ import annotations

from dataclasses import dataclass, replace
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
from convfor.numerics import Array, scattered
from convfor.tuned.search.plan import Score
from convfor.tuned.search.progress import ProgressBar

# At this gap, fitted values err by a few hundredths of the residuals, and a score by far less.
_TOL = 1e-3
_SMALL = 1000  # values; a smaller fit is quick anyway, and is solved more closely
_MAX_CURVES = 3000  # that a fold trains on
_ENOUGH_CURVES = 250  # to hold out; more would not change which candidate wins
_MOST_HELD_OUT = 2000  # in one fold
_COPIES = 12  # of a fold's curves: the data, its targets and weights, and the duals of its starts
_MOST_CACHED = 20_000_000  # numbers, in one fold


class EarlierFit(NamedTuple):
    """What earlier fits to a fold leave for a candidate."""

    start: WarmStart | None = None
    predicted: Array | None = None  # for the held-out curves, by this very candidate


@dataclass(frozen=True)
class Fold:
    """Training and held-out curves."""

    data: TrainingSet
    held_out: Sample
    thinning: float  # how many training curves each one here stands for
    cache: Cache

    @classmethod
    def of(cls, sample: Sample, train: Array, test: Array, spare: float) -> Fold:
        """A fold of about ``spare`` numbers, half for curves and half for the cache."""
        room = spare / 2 / (_COPIES * sample.Y.shape[1] + 2 * sample.X.shape[1])
        kept = scattered(train, int(np.clip(room, 100, _MAX_CURVES)))
        cache = Cache(min(spare / 2, _MOST_CACHED))
        return cls(TrainingSet(sample[kept]), sample[test], len(train) / len(kept), cache)

    def fit(self, recipe: Recipe, start: WarmStart | None) -> tuple[Array, Fit]:
        """Predictions for the held-out curves, and the fit to the others."""
        tol = max(_TOL * min(self.data.Y.size / _SMALL, 1), recipe.tol)
        # nλ is the strength of the prior, which thinning must not change.
        quick = replace(recipe, lam=recipe.lam * self.thinning, tol=tol, max_iter=None)
        result = fit(quick, self.data, self.cache, start)
        return result.predictor(self.held_out.X, self.held_out.domain), result

    def predict(self, recipe: Recipe, earlier: EarlierFit) -> Array:
        """Predictions for the held-out curves, unless an ``earlier`` fit has made them."""
        known = earlier.predicted
        return self.fit(recipe, earlier.start)[0] if known is None else known

    def errors(
        self, recipes: list[Recipe], start: WarmStart | None, score: Score
    ) -> tuple[list[float], EarlierFit]:
        """Each recipe's held-out error, infinite if it did not converge; and the best fit."""
        scored = self.held_out.mass > 0
        best = EarlierFit(start)
        errors: list[float] = []
        for recipe in recipes:
            predicted, result = self.fit(recipe, start)
            error = score(self.held_out[scored], predicted[scored]) if result.converged else np.inf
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
        progress: ProgressBar,
    ) -> None:
        self.sample = sample
        self.parallel = parallel
        self.progress = progress
        splits = [(train, scattered(test, _MOST_HELD_OUT)) for train, test in self._in_use(splits)]
        splits = [(train, test) for train, test in splits if sample[test].mass.any()]
        # The last splits of a time series have the most, and the newest, data.
        held = np.cumsum([len(test) for _, test in reversed(splits)])
        self.splits = splits[-max(2, int(np.searchsorted(held, _ENOUGH_CURVES)) + 1) :]
        self.spare = spare / (len(self.splits) + 1)  # the numbers that one fold may hold
        self.each = [Fold.of(sample, *split, self.spare) for split in self.splits]

    def out_of_fold(self, recipe: Recipe, splits: list[Split], known: list[EarlierFit]) -> Array:
        """Each curve as predicted by the recipe fitted without it; NaN if no split holds it out.

        ``known`` has the recipe's fit to each of the folds that scored it.
        """

        def task(split: Split) -> object:
            for scored, fold, earlier in zip(self.splits, self.each, known, strict=True):
                if all(map(np.array_equal, scored, split)):
                    return delayed(fold.predict)(recipe, earlier)
            return delayed(Fold.of(self.sample, *split, self.spare).predict)(recipe, EarlierFit())

        splits = self._in_use(splits)
        predicted = np.full(self.sample.Y.shape, np.nan)
        for (_, test), values in zip(splits, self.parallel(map(task, splits)), strict=True):
            predicted[test] = values
        self.progress.advance(len(splits))
        return predicted

    def _in_use(self, splits: list[Split]) -> list[Split]:
        """The splits without the training curves that masking has emptied."""
        used = self.sample.mass > 0
        return [(train[used[train]], test) for train, test in splits if used[train].any()]
