"""The one way from data to a model: the intercept, shared factors, threads and dependencies."""

import ast
import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_info

import convfor
from convfor import FunctionalRegressor, Huber, Pinball, SquaredNorm
from convfor.data.sample import read_sample
from convfor.fit.fit import fit
from convfor.fit.posing import Cache
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet

GRID = np.array([0.5, 0.1, 0.9, 0.0, 0.3, 1.0, 0.75])
CASES = {
    "square": (SquaredNorm(), np.nanmean, cp.square, 0.5),
    "huber": (Huber(0.2), np.nanmedian, lambda r: cp.huber(r, 0.2), 0.5),
    "median": (Pinball(0.5), np.nanmedian, cp.abs, 0.5),
}


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("intercept", [True, "constant"])
@pytest.mark.parametrize("case", CASES)
def test_the_intercept_is_a_typical_curve_and_one_more_in_the_kernel(case, intercept, solver, data):
    (X, Y), (loss, typical, cost, factor) = data, CASES[case]
    Y = np.where(np.eye(12, 7) > 0, np.nan, Y)
    centre, seen = typical(Y, axis=0 if intercept is True else None), np.nonzero(~np.isnan(Y))
    left = np.linalg.cholesky(rbf_kernel(X, gamma=0.3) + 1)
    right = np.linalg.cholesky(rbf_kernel(GRID[:, None], gamma=10))
    C = cp.Variable((12, 7))
    F = left @ C @ right.T + np.broadcast_to(centre, Y.shape)
    total = factor * cp.mean(cost(Y[seen] - F[seen])) + 1e-2 / 2 * cp.sum_squares(C)
    objective = oracle.minimum(total, [])

    settings = {"lam": 1e-2, "gamma": 0.3, "output_gamma": 10, "grid": GRID, "solver": solver}
    model = FunctionalRegressor(loss, fit_intercept=intercept, **settings).fit(X, Y)
    assert_allclose(model.objective_, objective, rtol=2e-8)
    assert np.abs(model.predict(X) - F.value).max() <= model.error_bound_ + 1e-6


def test_a_cache_and_a_start_change_no_result(gappy):
    data, cache, start = TrainingSet(read_sample(*gappy)[0]), Cache(), None
    changes = [
        {"lam": 1e-4},
        {"gamma": 0.3},
        {"gamma": 0.3 + 1e-3, "loss": Huber(0.1)},
        {"fit_intercept": False},
        {"output_kernel": np.eye(7) + 1},
        {"output_kernel": np.eye(7) + 2},
        {"kernel": "laplacian", "output_kernel": "identity"},
    ]
    recipe = Recipe(tol=1e-14)
    for change in changes:
        recipe = recipe.updated(**change)
        shared, alone = fit(recipe, data, cache, start), fit(recipe, data)
        start = shared.start
        assert_allclose(*(f.predictor(data.X, data.domain) for f in (shared, alone)), atol=1e-6)
    assert len(pickle.dumps(cache)) < 200


def test_no_warning_filter_is_ever_set():
    """Filters are global, so one thread's would swallow another's warnings."""
    setters = {"catch_warnings", "filterwarnings", "simplefilter"}
    for path in Path(convfor.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert not setters & {getattr(node, "attr", None) for node in nodes}, path


def test_threadpoolctl_sees_the_blas():
    assert any(pool["user_api"] == "blas" for pool in threadpool_info())
