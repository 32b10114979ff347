"""A pattern search over cross-validated scores, with its fits spread by joblib."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from joblib import delayed

from convfor.functions.base import ConvexFunction
from convfor.tuned.search.folds import EarlierFit, Folds
from convfor.tuned.search.results import Trial
from convfor.tuned.search.space import Point, Space

_GAIN = 2e-3  # a move must lower the error by this share; less is noise
_ROUND_GAIN = 0.02  # a round of all moves that gains less is the last


class PatternSearch:
    """Find the parameters of least cross-validated error under the loss ``score``."""

    def __init__(self, folds: Folds, score: ConvexFunction) -> None:
        self.folds, self.score = folds, score
        self.shares = np.array([fold.held_out.mass.sum() for fold in folds.each])
        self.trials: list[Trial] = []
        self.known = [EarlierFit()] * len(folds.each)  # of the best candidate

    def run(self, spaces: list[Space], origin: dict[str, int]) -> Trial:
        """Search each space, from ``origin`` or the best point so far."""
        best = None
        for space in spaces:
            found = self._descend(space, best.ticks if best else origin)
            if best is None or found.error < best.error:
                best, known = found, self.known
        assert best is not None
        self.known = known
        return best

    def challenge(self, best: Trial, *candidates: Trial) -> Trial:
        """Score the candidates. The best of them wins if it is clearly better than ``best``."""
        trials, known = self._score(candidates)
        winner = int(np.argmin([trial.error for trial in trials]))
        if trials[winner].error < best.error * (1 - _GAIN):
            best, self.known = trials[winner], known[winner]
        return best

    def _descend(self, space: Space, origin: dict[str, int]) -> Trial:
        first = space.start(origin)
        (best,), (self.known,) = self._score((space.candidate(first),))
        tried = {first}

        def advance(moves: list[Point]) -> Point | None:
            """Try the moves that lead to new points. Take the one that pays, and return it."""
            nonlocal best
            here = tuple(best.ticks.values())
            new = {p: m for m in moves if (p := space.moved(here, m)) not in tried}
            tried.update(new)
            if new:
                best = self.challenge(best, *map(space.candidate, new))
            return new.get(tuple(best.ticks.values()))

        while True:
            before = best.error
            for moves in space.moves():
                if move := advance(moves):
                    while advance([move]):  # keep going while it pays
                        pass
            if not best.error < before * (1 - _ROUND_GAIN):
                return best

    def _score(self, candidates: tuple[Trial, ...]) -> tuple[list[Trial], list[list[EarlierFit]]]:
        """The candidates with their errors, and what is known of each in every fold."""
        folds, recipes = self.folds.each, [candidate.recipe for candidate in candidates]
        # Candidates that share an input factor share a task.
        widths = dict.fromkeys(recipe.gamma for recipe in recipes)
        batches = [[k for k, recipe in enumerate(recipes) if recipe.gamma == w] for w in widths]
        tasks = [(f, batch) for f in range(len(folds)) for batch in batches]
        answers = self.folds.parallel(
            delayed(folds[f].errors)([recipes[k] for k in batch], self.known[f].start, self.score)
            for f, batch in tasks
        )
        errors, known = np.empty((len(recipes), len(folds))), [[*self.known] for _ in recipes]
        for (f, batch), (own, best) in zip(tasks, answers, strict=True):
            errors[batch, f] = own
            for k in batch:
                known[k][f] = best if k == batch[np.argmin(own)] else EarlierFit(best.start)
        means = errors @ self.shares / self.shares.sum() if folds else np.full(len(errors), np.nan)
        trials = [
            replace(candidate, errors=row, error=float(mean))
            for candidate, row, mean in zip(candidates, errors, means, strict=True)
        ]
        self.trials += trials
        self.folds.progress.advance(errors.size)
        return trials, known
