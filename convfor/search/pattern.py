"""A pattern search over cross-validated scores, with its fits spread by joblib."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import delayed

from ..fitting import Recipe, Start
from ..functions import ConvexFunction
from ..numerics import Array, evenly
from ..tables.sample import Sample
from .folds import Fold, Split
from .progress import Progress
from .space import Point, Space

_GAIN = 2e-3  # a move must lower the error by this share; less is noise
_ENOUGH_CURVES = 400  # further folds would not change which candidate wins


@dataclass(frozen=True)
class Trial:
    """A candidate, and its error on each fold."""

    recipe: Recipe
    parameters: dict[str, Any]
    ticks: dict[str, int]
    errors: Array
    error: float


class Search:
    """Find the parameters of least cross-validated error under the loss ``score``."""

    def __init__(
        self,
        sample: Sample,
        splits: list[Split],
        score: ConvexFunction,
        parallel: Callable[..., Any],
        progress: Progress,
    ) -> None:
        self.score, self.parallel, self.progress = score, parallel, progress
        splits = [
            (train, evenly(test, 5 * _ENOUGH_CURVES)) for train, test in _in_use(sample, splits)
        ]
        splits = [(train, test) for train, test in splits if sample[test].mass.any()]
        held = np.cumsum([len(test) for _, test in reversed(splits)])
        needed = max(2, int(np.searchsorted(held, _ENOUGH_CURVES)) + 1)
        # The last splits are those of a time series that have the most, and the newest, data.
        self.folds = [Fold.of(sample, *split) for split in splits[-needed:]]
        self.shares = np.array([fold.held_out.mass.sum() for fold in self.folds])
        self.trials: list[Trial] = []
        self.starts: list[Start | None] = [None] * len(self.folds)

    def run(self, spaces: list[Space], step: int, origin: dict[str, int]) -> Trial:
        """Search each space in moves of ``step`` ticks, from ``origin`` or the best so far."""
        best = None
        for space in spaces:
            found = self._descend(space, step, best.ticks if best else origin)
            best = found if best is None or found.error < best.error else best
        assert best is not None
        return best

    def _descend(self, space: Space, step: int, origin: dict[str, int]) -> Trial:
        axes = list(space.axes.values())
        here = space.start(origin)
        known: dict[Point, Trial] = {}

        def shifted(move: Point, step: int) -> Point:
            return tuple(a.clip(k + step * d) for a, k, d in zip(axes, here, move, strict=True))

        def advance(points: list[Point]) -> bool:
            """Try new points, and move to the best of them if it is clearly better."""
            nonlocal here
            points = [point for point in dict.fromkeys(points) if point not in known]
            if not points:
                return False
            to_beat = known[here].error * (1 - _GAIN) if known else np.inf
            trials, starts = self._evaluate(space, points)
            known.update(zip(points, trials, strict=True))
            winner = int(np.argmin([trial.error for trial in trials]))
            if not trials[winner].error < to_beat:
                return False
            here, self.starts = points[winner], starts[winner]
            return True

        advance([here])
        while True:
            before = here
            if not advance([shifted(move, step) for move in space.moves()]):
                return known[here]
            direction = tuple(now - then for now, then in zip(here, before, strict=True))
            while advance([shifted(direction, 1)]):  # keep going while it pays
                pass

    def _evaluate(self, space: Space, points: list[Point]) -> tuple[list[Trial], list[Any]]:
        recipes = [space.candidate(point) for point in points]
        # Candidates that share an input factor share a task.
        widths = dict.fromkeys(recipe.gamma for recipe in recipes)
        batches = [[k for k, recipe in enumerate(recipes) if recipe.gamma == w] for w in widths]
        tasks = [(f, batch) for f in range(len(self.folds)) for batch in batches]
        answers = self.parallel(
            delayed(_try)(self.folds[f], [recipes[k] for k in batch], self.starts[f], self.score)
            for f, batch in tasks
        )
        results = {
            (k, f): result
            for (f, batch), answer in zip(tasks, answers, strict=True)
            for k, result in zip(batch, answer, strict=True)
        }
        trials, starts = [], []
        for k, (point, recipe) in enumerate(zip(points, recipes, strict=True)):
            errors = np.array([results[k, f][0] for f in range(len(self.folds))])
            error = float(np.average(errors, weights=self.shares)) if self.folds else np.nan
            ticks = dict(zip(space.axes, point, strict=True))
            trials.append(Trial(recipe, space.parameters(point), ticks, errors, error))
            starts.append([results[k, f][1] for f in range(len(self.folds))])
        self.trials += trials
        self.progress.advance(len(trials))
        return trials, starts


def _try(
    fold: Fold, recipes: list[Recipe], start: Start | None, score: ConvexFunction
) -> list[tuple[float, Start]]:
    """Each recipe's held-out error, infinite if it did not converge, and its solution."""
    held = fold.held_out
    weights = ~np.isnan(held.Y) * held.domain.measure * held.sample_weight[:, None]
    seen = weights > 0
    mu, results = weights[seen] / weights.sum(), []
    for recipe in recipes:
        outcome = fold.fit(recipe, start)
        residuals = (held.Y - outcome.predicted)[seen]
        error = float(score.value(residuals[None], mu)[0]) if outcome.converged else np.inf
        results.append((error, outcome.start))
    return results


def out_of_fold(
    recipe: Recipe, sample: Sample, splits: list[Split], parallel: Callable[..., Any]
) -> Array:
    """Each curve as predicted by the recipe fitted without it; NaN if no split holds it out."""
    splits, predicted = _in_use(sample, splits), np.full(sample.Y.shape, np.nan)
    outcomes = parallel(delayed(_predict)(Fold.of(sample, *split), recipe) for split in splits)
    for (_, test), values in zip(splits, outcomes, strict=True):
        predicted[test] = values
    return predicted


def _predict(fold: Fold, recipe: Recipe) -> Array:
    return fold.fit(recipe, None).predicted


def _in_use(sample: Sample, splits: list[Split]) -> list[Split]:
    """The splits without the training curves that masking has emptied."""
    used = sample.mass > 0
    return [(train[used[train]], test) for train, test in splits if used[train].any()]
