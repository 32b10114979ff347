"""A pattern search over cross-validated scores: quick fits to folds, spread by joblib."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from convfor.data.holdout import Split
from convfor.data.sample import Sample
from convfor.fit.fit import Fit, fit
from convfor.fit.posing import Cache
from convfor.fit.problem.problem import WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.functions.base import ConvexFunction
from convfor.numerics import Array, scattered
from convfor.tuned.search.plan import Score
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.space import Point, Space, Trial

_GAIN = 2e-3  # a move must lower the error by this share; less is noise
_ROUND_GAIN = 0.02  # a round of all moves that gains less is the last

# At this gap, fitted values err by a few hundredths of the residuals, and a score by far less.
_TOL = 1e-3
_SMALL = 1000  # values; a smaller fit is quick anyway, and is solved more closely
_MAX_CURVES = 3000  # that a fold trains on
_ENOUGH_CURVES = 250  # to hold out; more would not change which candidate wins
_MOST_HELD_OUT = 2000  # in one fold
_COPIES = 12  # of a fold's curves: the data, its targets and weights, and the duals of its starts
_MOST_CACHED = 20_000_000  # numbers, in one fold


@dataclass(frozen=True, eq=False)
class Selection:
    """The winner, all trials, and each curve as the winner predicts it when it is held out."""

    best: Trial
    trials: list[Trial]
    predicted: Array  # NaN for a curve that carries no weight


@dataclass(frozen=True, eq=False)
class Fold:
    """Training and held-out curves, and what the fit of one candidate has left for the next."""

    split: Split
    data: TrainingSet
    held_out: Sample
    cache: Cache
    start: WarmStart | None = None
    predicted: Array | None = None  # the held-out curves, if that candidate's were kept

    @classmethod
    def of(cls, sample: Sample, split: Split, spare: float) -> Fold:
        """A fold of about ``spare`` numbers, half for curves and half for the cache."""
        train, test = split
        room = spare / 2 / (_COPIES * sample.Y.shape[1] + 2 * sample.X.shape[1])
        kept = scattered(train, int(np.clip(room, 100, _MAX_CURVES)))
        cache = Cache(min(spare / 2, _MOST_CACHED))
        return cls(split, TrainingSet(sample[kept]), sample[test], cache)

    def fit(self, recipe: Recipe) -> tuple[Array, Fit]:
        """Predictions for the held-out curves, and the fit to the others."""
        tol = max(_TOL * min(self.data.Y.size / _SMALL, 1), recipe.tol)
        # nλ is the strength of the prior, which must not change if only some curves were kept.
        thinning = len(self.split[0]) / len(self.data.X)
        quick = replace(recipe, lam=recipe.lam * thinning, tol=tol, max_iter=None)
        result = fit(quick, self.data, self.cache, self.start)
        return result.predictor(self.held_out.X, self.held_out.domain), result

    def predict(self, recipe: Recipe) -> Array:
        """The held-out curves as the fold's candidate predicts them, given its recipe."""
        return self.fit(recipe)[0] if self.predicted is None else self.predicted

    def errors(
        self, recipes: list[Recipe], score: Score
    ) -> tuple[list[float], tuple[WarmStart | None, Array | None]]:
        """Each recipe's held-out error; and the warm start and the predictions of the best.

        The error of a fit that did not converge is infinite.
        """
        scored = self.held_out.mass > 0
        best: tuple[WarmStart | None, Array | None] = self.start, None
        errors: list[float] = []
        for recipe in recipes:
            predicted, result = self.fit(recipe)
            error = score(self.held_out[scored], predicted[scored]) if result.converged else np.inf
            if error < min(errors, default=np.inf):
                best = result.start, predicted
            errors.append(error)
        return errors, best


class PatternSearch:
    """Find the parameters of least cross-validated error, by moves along one axis at a time.

    Candidates are scored on the last ``splits``, as many as hold out enough curves. All folds
    together hold about ``spare`` numbers. With a ``strictness`` below 1, the search follows gains
    that are smaller by that factor.
    """

    def __init__(
        self,
        sample: Sample,
        splits: list[Split],
        spare: float,
        score: Score,
        strictness: float,
        parallel: Parallel,
        progress: ProgressBar,
    ) -> None:
        self.sample = sample
        self.score = score
        self.strictness = strictness
        self.parallel = parallel
        self.progress = progress
        self.trials: list[Trial] = []
        splits = [(train, scattered(test, _MOST_HELD_OUT)) for train, test in self._in_use(splits)]
        splits = [(train, test) for train, test in splits if sample[test].mass.any()]
        # The last splits of a time series have the most, and the newest, data.
        held = np.cumsum([len(test) for _, test in reversed(splits)])
        splits = splits[-max(2, int(np.searchsorted(held, _ENOUGH_CURVES)) + 1) :]
        self.spare = spare / (len(splits) + 1)  # the numbers that one fold may hold
        # From here on, the folds are those that the best candidate has left.
        self.folds = [Fold.of(sample, split, self.spare) for split in splits]

    def run(self, spaces: list[Space], origin: Point) -> Trial:
        """Search the first space from ``origin``, and each other from the best point so far."""
        best = self._descend(spaces[0], origin)
        folds = self.folds
        for space in spaces[1:]:
            found = self._descend(space, best.point)
            if found.error < best.error:
                best = found
                folds = self.folds
        self.folds = folds
        return best

    def challenge(self, best: Trial, candidates: list[Trial]) -> Trial:
        """Score the candidates. The best of them wins if it is clearly better than ``best``."""
        winner, folds = self._best_of(candidates)
        if not _gains(winner, best, self.strictness * _GAIN):
            return best
        self.folds = folds
        return winner

    def selection(self, best: Trial, partition: list[Split]) -> Selection:
        """The result, with each curve predicted by the fit to the split that holds it out."""

        def fold_of(split: Split) -> Fold:
            scored = [fold for fold in self.folds if all(map(np.array_equal, fold.split, split))]
            return scored[0] if scored else Fold.of(self.sample, split, self.spare)

        splits = self._in_use(partition)
        answers = self.parallel(delayed(fold_of(split).predict)(best.recipe) for split in splits)
        predicted = np.full(self.sample.Y.shape, np.nan)
        for (_, test), values in zip(splits, answers, strict=True):
            predicted[test] = values
        self.progress.advance(len(splits))
        return Selection(best, self.trials, predicted)

    def _descend(self, space: Space, origin: Point) -> Trial:
        """Move from ``origin`` for as long as a round of all moves pays."""
        best, self.folds = self._best_of([space.candidate(origin)])
        tried = [best.point]
        while True:
            before = best
            for moves in space.moves():
                while moves:
                    points = [space.moved(best.point, move) for move in moves]
                    # At the end of an axis, two moves may lead to the same point.
                    untried = [to for k, to in enumerate(points) if to not in tried + points[:k]]
                    tried += untried
                    candidates = [space.candidate(point) for point in untried]
                    winner = self.challenge(best, candidates) if candidates else best
                    # Go on with the move that paid, if any did.
                    pairs = zip(moves, points, strict=True)
                    moves = [move for move, to in pairs if to == winner.point != best.point]
                    best = winner
            if not _gains(best, before, self.strictness * _ROUND_GAIN):
                return best

    def _best_of(self, candidates: list[Trial]) -> tuple[Trial, list[Fold]]:
        """Score and record the candidates. Gives the best, and the folds as it has left them."""
        recipes = [candidate.recipe for candidate in candidates]
        # Candidates of one width share the input kernel's factor, and so a task.
        widths = dict.fromkeys(recipe.gamma for recipe in recipes)
        batches = [[k for k, recipe in enumerate(recipes) if recipe.gamma == w] for w in widths]
        tasks = [(f, batch) for f in range(len(self.folds)) for batch in batches]
        answers = self.parallel(
            delayed(self.folds[f].errors)([recipes[k] for k in batch], self.score)
            for f, batch in tasks
        )
        errors = np.empty((len(recipes), len(self.folds)))
        for (f, batch), (found, _) in zip(tasks, answers, strict=True):
            errors[batch, f] = found
        self.progress.advance(errors.size)

        shares = [fold.held_out.mass.sum() for fold in self.folds]
        means = [float(np.average(row, weights=shares)) if shares else np.nan for row in errors]
        trials = [
            replace(candidate, errors=row, error=mean)
            for candidate, row, mean in zip(candidates, errors, means, strict=True)
        ]
        self.trials += trials
        winner = int(np.argmin(means))
        # A task hands back only its best fit. If that is not the winner's, it is still a start.
        folds = [
            replace(
                self.folds[f],
                start=start,
                predicted=predicted if winner == batch[np.argmin(found)] else None,
            )
            for (f, batch), (found, (start, predicted)) in zip(tasks, answers, strict=True)
            if winner in batch
        ]
        return trials[winner], folds

    def _in_use(self, splits: list[Split]) -> list[Split]:
        """The splits without the training curves that masking has emptied."""
        used = self.sample.mass > 0
        return [(train[used[train]], test) for train, test in splits if used[train].any()]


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
