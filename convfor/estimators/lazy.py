"""`FunctionalRegressorCV.fit` for Dask arrays: tune on a sample, flag every block, fit to all."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from convfor.estimators.regressor import FunctionalRegressor, recipe_of
from convfor.fit.cluster import rounds
from convfor.fit.cluster.arrays import weighted_blocks
from convfor.fit.cluster.rounds import refusal
from convfor.fit.memory import check_data_size
from convfor.tuned import workers
from convfor.tuned.model import TunedModel, fitted, tuned
from convfor.tuned.search.plan import Plan

if TYPE_CHECKING:
    from convfor.estimators.tuned import FunctionalRegressorCV

_SEARCHED = ("best_score_", "best_index_", "cv_results_")


def fit_on_workers(
    search: FunctionalRegressorCV,
    plan: Plan,
    inputs: ArrayLike,
    outputs: ArrayLike,
    sample_weight: ArrayLike | None,
    **others: ArrayLike | None,
) -> tuple[TunedModel, dict[str, object]]:
    """The model and the attributes. ``others`` are the arguments of ``fit`` that cannot be used."""
    import dask
    import dask.array as da

    own, cases = search.get_params(deep=False), plan.cases()
    _refuse(own, others)
    arrays = X, Y, weights = weighted_blocks(0, inputs, outputs, sample_weight)
    for chosen, _ in cases:
        candidate = clone(FunctionalRegressor().set_params(**plan.fixed)).set_params(**chosen)
        recipe = recipe_of(candidate).updated(n_components=candidate.n_components or 1)
        measure = rounds.check(recipe, partial(candidate._read, locations=None), arrays)

    size = workers.sample_size(len(Y), X.shape[1], len(measure))
    check_data_size(X[:size], Y[:size], search.max_memory)
    # Every k-th row could be the same site or weekday throughout.
    small = clone(search).fit(*rounds.draw(arrays, measure, size, at_random=True)[1])
    model, best, changes = tuned(small), small.best_estimator_, {}
    if all("lam" in free for _, free in cases):  # it is weighed against the mean loss
        changes["lam"] = best.lam * len(model.record.labels) / len(Y)
    quick = model.predictor
    if not any("n_components" in plan.fixed | chosen for chosen, _ in cases):
        recipe = recipe_of(best).updated(**changes)
        changes["n_components"], quick = workers.enough_rank(model, recipe, len(Y))
    searched = {name: getattr(small, name) for name in _SEARCHED}
    searched["best_params_"] = chosen = small.best_params_ | changes
    best, model = clone(best).set_params(**changes), workers.thinned(model)
    del small

    curves, points, scores = workers.flag_blocks(replace(model, predictor=quick), arrays)
    if own["mask_outliers"] and own["mask_outliers"] != "report":
        (masked,) = dask.persist((curves[:, None] | points).reshape(Y.shape))
        Y = da.where(masked, np.nan, Y)
    if chosen.get("output_transform"):  # as in memory, a negative value then counts as 0
        Y = da.maximum(Y, 0)
    final = fitted(best.fit(X, Y, weights))
    attributes = {
        "best_estimator_": best,
        "n_iter_": best.n_iter_,
        "n_components_": best.n_components_,
        "outlier_curves_": curves,
        "outlier_points_": points,
        "outlier_scores_": scores,
    }
    return replace(model, tables=final.tables, predictor=final.predictor), attributes | searched


def _refuse(own: dict[str, object], others: dict[str, ArrayLike | None]) -> None:
    obstacles = {f"cannot take {name}": value is not None for name, value in others.items()}
    obstacles["cannot take time_ordered=True"] = bool(own["time_ordered"])
    obstacles["takes a number as cv"] = not isinstance(own["cv"], Integral | None)
    for obstacle, present in obstacles.items():
        if present:
            raise refusal(obstacle)
