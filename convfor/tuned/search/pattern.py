"""A pattern search over cross-validated scores, with its fits spread by joblib; and its result."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from joblib import delayed

from convfor.functions.base import ConvexFunction
from convfor.numerics import Array
from convfor.tuned.search.folds import EarlierFit, Folds
from convfor.tuned.search.plan import Score
from convfor.tuned.search.space import Point, Space, Trial

_GAIN = 2e-3  # a move must lower the error by this share; less is noise
_ROUND_GAIN = 0.02  # a round of all moves that gains less is the last


@dataclass(frozen=True, eq=False)
class Selection:
    """The winner, all trials, and each curve as the winner predicts it when it is held out."""

    best: Trial
    trials: list[Trial]
    predicted: Array  # NaN for a curve that carries no weight


class PatternSearch:
    """Find the parameters of least cross-validated error, by moves along one axis at a time.

    With a ``strictness`` below 1, it follows gains that are smaller by that factor.
    """

    def __init__(self, folds: Folds, score: Score, strictness: float = 1.0) -> None:
        self.strictness = strictness
        self.folds = folds
        self.score = score
        self.trials: list[Trial] = []
        self.known = [EarlierFit()] * len(folds.each)  # the best candidate's fit to each fold

    def run(self, spaces: list[Space], origin: Point) -> Trial:
        """Search the first space from ``origin``, and each other from the best point so far."""
        best = self._descend(spaces[0], origin)
        known = self.known
        for space in spaces[1:]:
            found = self._descend(space, best.point)
            if found.error < best.error:
                best = found
                known = self.known
        self.known = known
        return best

    def challenge(self, best: Trial, candidates: list[Trial]) -> Trial:
        """Score the candidates. The best of them wins if it is clearly better than ``best``."""
        trials, known = self._score(candidates)
        winner = int(np.argmin([trial.error for trial in trials]))
        if not _gains(trials[winner], best, self.strictness * _GAIN):
            return best
        self.known = known[winner]
        return trials[winner]

    def _descend(self, space: Space, origin: Point) -> Trial:
        (best,), (self.known,) = self._score([space.candidate(origin)])
        tried = [best.point]
        while True:
            before = best
            for moves in space.moves():
                while moves:
                    neighbours = [space.moved(best.point, move) for move in moves]
                    untried = []
                    for neighbour in neighbours:
                        if neighbour.point not in tried:
                            tried.append(neighbour.point)
                            untried.append(neighbour)
                    winner = self.challenge(best, untried) if untried else best
                    # Go on with the move that paid, if any did.
                    pairs = zip(moves, neighbours, strict=True)
                    moves = [move for move, to in pairs if to.point == winner.point != best.point]
                    best = winner
            if not _gains(best, before, self.strictness * _ROUND_GAIN):
                return best

    def _score(self, candidates: list[Trial]) -> tuple[list[Trial], list[list[EarlierFit]]]:
        """The candidates with their errors, and what is known of each in every fold."""
        folds = self.folds.each
        recipes = [candidate.recipe for candidate in candidates]
        # Candidates of one width share the input kernel's factor, and so a task.
        widths = dict.fromkeys(recipe.gamma for recipe in recipes)
        batches = [[k for k, recipe in enumerate(recipes) if recipe.gamma == w] for w in widths]
        tasks = [(f, batch) for f in range(len(folds)) for batch in batches]
        answers = self.folds.parallel(
            delayed(folds[f].errors)([recipes[k] for k in batch], self.known[f].start, self.score)
            for f, batch in tasks
        )
        errors = np.empty((len(recipes), len(folds)))
        known = [list(self.known) for _ in recipes]
        for (f, batch), (found, best) in zip(tasks, answers, strict=True):
            errors[batch, f] = found
            for k in batch:  # a task hands back one fit, from which the others can start
                known[k][f] = best if k == batch[np.argmin(found)] else EarlierFit(best.start)
        shares = [fold.held_out.mass.sum() for fold in folds]
        trials = [
            replace(
                trial, errors=row, error=float(np.average(row, weights=shares)) if folds else np.nan
            )
            for trial, row in zip(candidates, errors, strict=True)
        ]
        self.trials += trials
        self.folds.progress.advance(errors.size)
        return trials, known


def _gains(new: Trial, old: Trial, share: float) -> bool:
    """Whether the error fell by this share of its size. A user's score may be negative."""
    return bool(new.error < old.error * (1 - share * np.sign(old.error)))


def as_cv_results(trials: list[Trial]) -> dict[str, object]:
    """The trials in the layout of scikit-learn's ``cv_results_``."""
    results: dict[str, object] = {"params": [trial.parameters for trial in trials]}
    rows = [trial.parameters | _loss_parameters(trial.parameters.get("loss")) for trial in trials]
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        numeric = name != "output_transform" and all(
            isinstance(value, float) or value is None or type(value) is int for value in values
        )
        # As a float, a missing value becomes NaN.
        results[f"param_{name}"] = np.fromiter(values, object).astype(float if numeric else object)
    scores = -np.array([trial.errors for trial in trials])
    means = -np.array([trial.error for trial in trials])
    finite = np.where(np.isfinite(scores), scores, np.nan)
    return results | {
        **{f"split{k}_test_score": column for k, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": finite.std(axis=1) if scores.size else means,
        "rank_test_score": 1 + (means[None] > means[:, None]).sum(axis=1),
    }


def _loss_parameters(loss: ConvexFunction | None) -> dict[str, float | None]:
    """The value of each `Parameter` in a loss, under the name that reaches it."""
    return {f"loss__{name}": value for name, value in loss.parameters.items()} if loss else {}
