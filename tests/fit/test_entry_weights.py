"""A weight for each entry of Y."""

import cvxpy as cp
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from convfor import (
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Poisson,
    SquaredNorm,
    load,
)
from convfor.datasets import make_curves

GRID = np.array([0.5, 0.1, 0.9, 0.0, 0.3, 1.0, 0.75])
PLAIN = {"lam": 1e-2, "gamma": 0.3, "output_gamma": 10, "fit_intercept": False}


@pytest.fixture
def weights(rng):
    table = rng.uniform(0.1, 5, (12, 7)) * (rng.random((12, 7)) > 0.1)
    table[4] = 0
    return table


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        (SquaredNorm(), lambda y, f: cp.square(y - f) / 2),
        (Huber(0.2), lambda y, f: cp.huber(y - f, 0.2) / 2),
        (Norm(1), lambda y, f: cp.abs(y - f)),
        (Poisson(), lambda y, f: cp.exp(f) - cp.multiply(y, f) - y + y * np.log(y)),
    ],
    ids=["square", "huber", "absolute", "poisson"],
)
def test_the_fit_minimises_the_weighted_mean(loss, cost, solver, gappy, weights):
    X, Y = gappy[0], np.abs(gappy[1])
    seen = np.nonzero(~np.isnan(Y))
    left = np.linalg.cholesky(rbf_kernel(X, gamma=0.3))
    right = np.linalg.cholesky(rbf_kernel(GRID[:, None], gamma=10))
    C = cp.Variable((12, 7))
    mean = weights[seen] @ cost(Y[seen], (left @ C @ right.T)[seen]) / weights[seen].sum()
    model = FunctionalRegressor(loss, grid=GRID, solver=solver, tol=1e-7, **PLAIN)
    model.fit(X, Y, np.where(np.isnan(Y), np.nan, weights))
    assert_allclose(model.objective_, oracle.minimum(mean + 1e-2 / 2 * cp.sum_squares(C), []), 1e-6)


def test_a_weight_of_two_is_a_repeated_observation(data, rng):
    (X, Y), twice = data, rng.random((12, 7)) < 0.5
    model, locations = FunctionalRegressor(Huber(0.2), tol=1e-14, **PLAIN), np.tile(GRID, (12, 1))
    weighted = model.fit(X, Y, 1 + twice, locations).predict(X, GRID)
    model.fit(X, np.c_[Y, np.where(twice, Y, np.nan)], locations=np.c_[locations, locations])
    assert_allclose(weighted, model.predict(X, GRID), atol=1e-6)


def test_even_rows_are_weights_of_curves(data):
    rows = np.linspace(0, 0.3, 12)
    model = FunctionalRegressor().fit(*data, np.tile(rows[:, None], 7))
    assert model.solver_ == "ridge"
    assert_allclose(model.dual_coef_, FunctionalRegressor().fit(*data, rows).dual_coef_)


def test_weights_follow_their_labels_into_fit_and_score(data, weights):
    X, (Y, W) = data[0], (pd.DataFrame(t, columns=list("abcdefg")) for t in (data[1], weights))
    model = FunctionalRegressor().fit(X, Y, W[list("cabgfed")])
    assert_allclose(model.predict(X), FunctionalRegressor().fit(*data, weights).predict(X))
    errors = np.average((Y - model.predict(X)) ** 2, weights=weights)
    spread = np.average((Y - np.average(Y, weights=weights)) ** 2, weights=weights)
    assert_allclose(model.score(X, Y[list("gabcdef")], W), 1 - errors / spread)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((12, 6)), "Y's shape"),
        (-np.ones((12, 7)), "non-negative"),
        (np.zeros((12, 7)), "zero"),
    ],
)
def test_bad_tables_are_refused(table, message, data):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor().fit(*data, table)


def test_the_tuned_model_keeps_them_through_saving_and_updates(rng, tmp_path):
    X, Y = make_curves(46, 8, n_features=3, noise=0.1, random_state=0)
    W = np.r_[rng.uniform(0.1, 5, (43, 8)), np.ones((3, 8))]
    FunctionalRegressorCV(mask_outliers=False).fit(X[:40], Y[:40], W[:40]).save(tmp_path / "m")
    model = load(tmp_path / "m").update(X[40:43], Y[40:43], W[40:43]).update(X[43:], Y[43:])
    rebuilt = FunctionalRegressor(**model.best_params_).fit(X, Y, W)
    assert_allclose(model.predict(X), rebuilt.predict(X), atol=1e-6)
    assert np.isfinite(model.predict(X[:2], observed=np.where(np.eye(2, 8), Y[:2], np.nan))).all()
