"""What a search returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.fit.recipe import Recipe
from convfor.numerics import Array


@dataclass(frozen=True)
class Trial:
    """A candidate, and its error on each fold: infinite where the fit did not converge."""

    recipe: Recipe
    parameters: dict[str, object]
    ticks: dict[str, int]
    errors: Array
    error: float


@dataclass(frozen=True, eq=False)
class Selection:
    """The winner, all trials, and each curve as the winner predicts it when it is held out."""

    best: Trial
    trials: list[Trial]
    predicted: Array  # NaN for a curve that carries no weight
    residuals: Array  # Y less that, in Y's units; NaN also where Y is missing or masked


def as_cv_results(trials: list[Trial]) -> dict[str, object]:
    """The trials in the layout of scikit-learn's ``cv_results_``."""
    scores = -np.array([trial.errors for trial in trials])
    means = -np.array([trial.error for trial in trials])
    results: dict[str, object] = {"params": [trial.parameters for trial in trials]}
    for name in dict.fromkeys(name for trial in trials for name in trial.parameters):
        values = [trial.parameters.get(name) for trial in trials]
        numeric = name != "output_transform" and all(
            isinstance(value, float) or value is None or type(value) is int for value in values
        )
        values = [np.nan if numeric and value is None else value for value in values]
        results[f"param_{name}"] = np.fromiter(values, dtype=float if numeric else object)
    results |= {f"split{k}_test_score": column for k, column in enumerate(scores.T)}
    finite = np.where(np.isfinite(scores), scores, np.nan)
    return results | {
        "mean_test_score": means,
        "std_test_score": finite.std(axis=1) if scores.size else means,
        "rank_test_score": 1 + (means[None] > means[:, None]).sum(axis=1),
    }
