"""The gap is true for the exact kernel, whatever its scale or rank; or else the fit warns."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from convfor import FunctionalRegressor, Huber, cross_check, load
from convfor.datasets import make_curves
from convfor.estimators.regressor import recipe_of
from convfor.fit.posing import pose
from convfor.fit.problem.design import TriangularDesign
from convfor.fit.training import TrainingSet
from convfor.kernels import Concurrent, Gaussian, Linear, Matern

N, LAM = 50, 1e-3
RNG = np.random.default_rng(5)
LEVEL = RNG.normal(size=N)
CURVES = np.outer(LEVEL, [1, 2, -1, 0.5]) + RNG.normal(0, 0.05, (N, 4))
PLAIN = {"output_kernel": "identity", "fit_intercept": False, "lam": LAM}


def beside(offset):
    return np.c_[offset * (1 + np.arange(N) / 1e3), LEVEL]


def best_objective(features, Y):
    """Ridge regression by least squares on equilibrated columns, which loses no digits."""
    (n, d), m = features.shape, Y.shape[1]
    stacked = np.vstack([features, np.sqrt(n * LAM) * np.eye(d)])
    stacked /= np.linalg.norm(stacked, axis=0)
    target = np.vstack([Y, np.zeros((d, m))])
    fitted = stacked @ np.linalg.lstsq(stacked, target, rcond=None)[0]
    return ((fitted - target) ** 2).sum() / (2 * n * m)


def fitted(model, *data, **more):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(*data, **more)
    return model, [str(each.message) for each in caught]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("loss", [None, Huber(1e3)])
def test_linear_kernels_are_solved_beside_a_huge_column(offset, intercept, loss, tmp_path):
    X, settings = beside(offset), PLAIN | {"fit_intercept": intercept, "tol": 1e-6}
    model = FunctionalRegressor(*[loss] * bool(loss), kernel="linear", **settings).fit(X, CURVES)
    features = np.c_[X, np.ones(N)] if intercept else X
    assert_allclose(model.objective_, best_objective(features, CURVES - model.intercept_), 1e-6)
    assert model.score(X, CURVES) > 0.98
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(X), model.predict(X), rtol=0)


def test_a_cubic_kernel_is_solved_far_from_the_origin():
    X = 290 + LEVEL[:, None]
    model = FunctionalRegressor(kernel="poly", gamma=1.0, **PLAIN).fit(X, CURVES**2)
    features = np.sqrt([1, 3, 3, 1]) * X ** np.arange(4)
    assert_allclose(model.objective_, best_objective(features, CURVES**2), 1e-8)


@pytest.mark.parametrize("offset", [1, 1e3, 1e5, 1e7, 1e9])
@pytest.mark.parametrize("kind", ["precomputed", "process", "product", "rank"])
def test_a_gram_matrix_gives_a_true_gap_or_a_warning(kind, offset):
    X = beside(offset)
    inputs, settings = {
        "precomputed": (X @ X.T, {"kernel": "precomputed"}),
        "process": (X, {"kernel": DotProduct(0)}),
        "product": (X, {"kernel": Gaussian(1e-300) * Linear()}),
        "rank": (X, {"kernel": DotProduct(0), "n_components": 10}),
    }[kind]
    model, said = fitted(FunctionalRegressor(**PLAIN, **settings), inputs, CURVES)
    best = best_objective(X - X.mean(axis=0) * (kind == "product"), CURVES)
    assert 1 - best / model.objective_ <= model.duality_gap_ + 1e-11
    assert bool(said) == (model.duality_gap_ > model.tol)
    assert offset > 1 or not said
    assert offset < 1e9 or "Centre and scale" in said[0]


@pytest.mark.parametrize("ragged", [False, True])
def test_the_output_kernel_counts_too(ragged):
    grid, Y = beside(1e9), CURVES.T
    where = {"locations": np.tile(grid, (4, 1, 1))} if ragged else {}
    settings = {"kernel": "precomputed", "grid": grid, "fit_intercept": False, "lam": LAM}
    best = best_objective(grid / 2, CURVES)  # with K_X = I, each curve is a ridge problem
    exact = FunctionalRegressor(output_kernel="linear", tol=1e-6, **settings)
    assert_allclose(exact.fit(np.eye(4), Y, **where).objective_, best, 1e-6)
    model, said = fitted(exact.set_params(output_kernel=DotProduct(0)), np.eye(4), Y, **where)
    assert said
    assert 1 - best / model.objective_ <= model.duality_gap_


def noisy_inputs(n):
    X, Y = make_curves(n, 12, noise=0.1, random_state=0)
    X = X + np.random.default_rng(1).normal(0, 0.1, X.shape)
    X[-3:] = X[:3]  # repeated inputs make the Gram matrix singular
    return X, Y


@pytest.mark.parametrize(("lam", "triangular"), [(1e-3, True), (1e-7, False)])
@pytest.mark.parametrize("uneven", [False, True])
def test_full_rank_fits_close_the_gap_of_the_dense_problem(lam, triangular, uneven):
    (X, Y), rng = noisy_inputs(420), np.random.default_rng(2)
    weights = rng.uniform(0.2, 3, len(X)) if uneven else np.ones(len(X))
    seen = rng.random(Y.shape) > 0.1 * uneven
    settings = {"kernel": "laplacian", "gamma": 0.01, "output_gamma": 30, "fit_intercept": False}
    model, given = FunctionalRegressor(Huber(0.1), lam=lam, **settings), np.where(seen, Y, np.nan)
    data = TrainingSet(model._read(X, given, weights, None)[0])
    assert isinstance(pose(recipe_of(model), data).problem.design, TriangularDesign) == triangular

    A = model.fit(X, given, weights).dual_coef_
    omega = seen * weights[:, None] / (seen * weights[:, None]).sum()
    B, grid = omega * A, np.linspace(0, 1, 12)[:, None]
    energy = np.vdot(B, laplacian_kernel(X, gamma=0.01) @ B @ rbf_kernel(grid, gamma=30))
    dual = np.vdot(B, Y - A / 2) - energy / (2 * lam)
    assert -1e-12 <= 1 - dual / model.objective_ <= model.duality_gap_ + 1e-12
    assert_allclose((Y - model.predict(X)).clip(-0.1, 0.1) * seen, A, atol=1e-8)


@pytest.mark.parametrize("solver", ["ridge", "lbfgs"])
def test_full_rank_fits_predict_as_kernel_ridge_does(solver):
    X, Y = noisy_inputs(450)
    model = FunctionalRegressor(gamma=0.002, solver=solver, tol=1e-14, **PLAIN)
    peer = KernelRidge(alpha=420 * LAM, kernel="rbf", gamma=0.002).fit(X[:420], Y[:420])
    assert_allclose(model.fit(X[:420], Y[:420]).predict(X), peer.predict(X), atol=1e-6)


def test_all_solvers_agree_on_features_for_each_entry():
    X, Y = make_curves(15, 8, noise=0.1, random_state=0)
    Y[2, 3:5] = np.nan
    kernel = Matern() + Concurrent({range(8): 1})
    assert cross_check(FunctionalRegressor(Huber(0.1), kernel=kernel), X[:, :8], Y).ok


@pytest.mark.parametrize("solver", ["lbfgs", "fista"])
def test_a_history_has_a_row_for_each_iteration(solver):
    model = FunctionalRegressor(Huber(0.1), solver=solver, record_history=True)
    seconds, gaps = model.fit(beside(1), CURVES).history_.T
    assert len(gaps) == model.n_iter_
    assert gaps[-1] == model.duality_gap_ < gaps[0]
    assert (np.diff(seconds) > 0).all()


@pytest.mark.parametrize("name", ["OSQP", "HIGHS"])
def test_limits_reach_other_conic_solvers(name):
    model = FunctionalRegressor(Huber(0.1), solver="cvxpy", cvxpy_solver=name, tol=1e-7)
    data = beside(1)[:12], CURVES[:12]
    assert model.fit(*data).duality_gap_ <= 1e-7
    with pytest.warns(ConvergenceWarning, match="ran out of iterations"):
        model.set_params(max_iter=1).fit(*data)
