"""One fold of a cross-validation: quick fits on shared factors, from warm starts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..fitting import Cache, Recipe, Start, TrainingSet, fit
from ..numerics import Array, evenly
from ..tables.sample import Sample

Split = tuple[Array, Array]  # the rows to train on, and those held out

# Fitted values then err by a few hundredths of the residuals at most, and a score by far less.
_TOL = 1e-3
_MAX_CURVES = 3000


class Outcome(NamedTuple):
    """A candidate's predictions for the held-out curves, and the solution behind them."""

    predicted: Array
    start: Start
    converged: bool


@dataclass(frozen=True)
class Fold:
    """Training and held-out curves."""

    data: TrainingSet
    held_out: Sample
    thinning: float  # how many training curves each one here stands for
    cache: Cache = field(default_factory=Cache)

    @classmethod
    def of(cls, sample: Sample, train: Array, test: Array) -> Fold:
        """A fold of a sample; of very many training curves it keeps an even spread."""
        kept = evenly(train, _MAX_CURVES)
        return cls(TrainingSet(sample[kept]), sample[test], len(train) / len(kept))

    def fit(self, recipe: Recipe, start: Start | None) -> Outcome:
        """Fit the training curves, and predict the rest."""
        # nλ is the strength of the prior, which must stay the same.
        lam = recipe.lam * self.thinning
        quick = replace(recipe, lam=lam, tol=max(_TOL, recipe.tol), max_iter=None)
        result = fit(quick, self.data, self.cache, start)
        predicted = result.predictor(self.held_out.X, self.held_out.domain)
        return Outcome(predicted, result.start, result.converged)
