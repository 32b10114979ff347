"""Low-rank kernels, and the limit on memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from convfor import FunctionalRegressor, FunctionalRegressorCV, Huber, cross_check
from convfor.datasets import make_curves
from convfor.kernels import Gaussian
from convfor.metrics import nmse


def test_a_low_rank_fit_solves_the_nystrom_problem():
    X, Y = make_curves(300, 10, noise=0.1, random_state=0)
    plain = {"output_kernel": "identity", "fit_intercept": False, "lam": 1e-3}
    model = FunctionalRegressor(kernel="laplacian", gamma=0.01, n_components=40, **plain).fit(X, Y)
    anchors = model._model.predictor.inputs.anchors
    cross = laplacian_kernel(X, anchors, gamma=0.01)
    gram = cross @ np.linalg.solve(laplacian_kernel(anchors, gamma=0.01), cross.T)
    assert model.n_components_ == 40
    assert_allclose(model.approximation_error_, 1 - gram.diagonal().mean())
    assert_allclose(
        model.predict(X), KernelRidge(0.3, kernel="precomputed").fit(gram, Y).predict(gram)
    )


@pytest.mark.parametrize("n", [80, 300, 1200])
def test_a_kernel_of_full_rank_is_factored_in_full(n):
    X, Y = make_curves(n + 20, 5, noise=0.1, random_state=0)
    kernel = {"kernel": "laplacian", "gamma": 0.01}
    model = FunctionalRegressor(output_kernel="identity", fit_intercept=False, lam=1e-3, **kernel)
    expected = KernelRidge(n * 1e-3, **kernel).fit(X[:n], Y[:n]).predict(X)
    assert_allclose(model.fit(X[:n], Y[:n]).predict(X), expected, atol=1e-9)
    assert model.n_components_ == n


def test_every_solver_certifies_the_same_low_rank_problem(gappy):
    model = FunctionalRegressor(Huber(0.2), n_components=4, n_output_components=3, random_state=1)
    assert cross_check(model, *gappy).ok
    assert model.fit(*gappy).output_approximation_error_ > 1e-3


@pytest.mark.parametrize("kernel", ["rbf", RBF(1.0)], ids=str)
def test_many_curves_are_solved_exactly_if_their_kernel_has_low_rank(kernel, rng):
    X = rng.uniform(-1, 1, (2000, 2))
    Y = np.sin(3 * X) + 0.1 * rng.normal(size=X.shape)
    plain = {"output_kernel": "identity", "fit_intercept": False, "lam": 1e-5, "gamma": 0.5}
    model = FunctionalRegressor(kernel=kernel, max_memory=1e7, tol=1e-10, **plain).fit(X, Y)
    assert_allclose(
        model.predict(X), KernelRidge(0.02, kernel="rbf", gamma=0.5).fit(X, Y).predict(X), atol=1e-7
    )


@pytest.fixture
def largest_block(monkeypatch):
    """The most kernel values that were asked for at once."""
    sizes, evaluate = [], Gaussian.__call__

    def counted(self, points, anchors):
        sizes.append(len(points) * len(anchors))
        return evaluate(self, points, anchors)

    monkeypatch.setattr(Gaussian, "__call__", counted)
    return lambda: max(sizes)


def test_too_large_a_fit_is_refused_before_it_starts(largest_block, rng):
    X = rng.normal(size=(60_000, 10))
    with pytest.raises(ValueError, match=r"max_memory.*Pass n_components=\d+"):
        FunctionalRegressor().fit(X, X[:, :2])
    with pytest.raises(ValueError, match=r"Pass n_output_components=\d+"):
        FunctionalRegressor(output_gamma=1e9).fit(X[:10], X.T)
    assert largest_block() < 1e6
    with pytest.raises(ValueError, match="GB of working memory.*max_memory"):
        FunctionalRegressor().fit(X, np.broadcast_to(0.0, (60_000, 100_000)))


@pytest.mark.parametrize("shape", [(20_000, 20), (50, 10_000)])
def test_no_square_matrix_is_formed(shape, largest_block):
    X, Y = make_curves(*shape, random_state=0)
    model = FunctionalRegressor(
        Huber(0.1),
        lam=1e-7,
        gamma=0.002,
        output_gamma=200,
        n_components=100,
        n_output_components=50,
    )
    assert nmse(Y, model.fit(X, Y).predict(X)) < 2e-3 * Y.var()
    assert largest_block() < 1e6


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_very_many_curves_reach_the_stationary_point(gaps, rng):
    """The condition F = K_X (Ω∘ψ(Y − F)) K_Θ / λ is checked on a kernel that is easy to apply."""
    X = rng.normal(size=(30_000, 30))
    Y = np.sin(X[:, :1] + np.linspace(0, 5, 80)) + 0.1 * rng.standard_t(2, (30_000, 80))
    Y[rng.random(Y.shape) < gaps] = np.nan
    model = FunctionalRegressor(Huber(0.1), kernel="linear", output_gamma=30, fit_intercept=False)
    F = model.set_params(tol=1e-14).fit(X, Y).predict(X)
    B = np.nan_to_num(np.clip(Y - F, -0.1, 0.1)) / np.count_nonzero(~np.isnan(Y))
    K = rbf_kernel(np.linspace(0, 1, 80)[:, None], gamma=30)
    assert_allclose(X @ (X.T @ B) @ K / 1e-3, F, atol=1e-5)


def test_all_different_locations(largest_block, rng):
    X, locations = rng.uniform(-1, 1, (2000, 2)), rng.random((2000, 30))

    def truth(theta):
        return np.sin(4 * theta + X[:, :1]) + X[:, 1:] * theta

    Y, grid = truth(locations) + 0.1 * rng.normal(size=locations.shape), np.linspace(0, 1, 50)
    model = FunctionalRegressor(Huber(0.2), lam=1e-6).fit(X, Y, locations=locations)
    assert nmse(truth(grid), model.predict(X, grid)) < 1e-3
    assert largest_block() < 1e6


def test_the_search_reports_the_rank_that_it_chose(largest_block, rng):
    X = rng.uniform(-1, 1, (3500, 2))
    Y = np.sin(2 * X @ rng.normal(size=(2, 4)))
    model = FunctionalRegressorCV(cv=2, gamma=1.0).fit(X, Y + 0.1 * rng.normal(size=Y.shape))
    assert model.n_components_ <= model.best_params_["n_components"] < 3500
    assert nmse(Y, model.predict(X)) < 1e-3
    assert largest_block() < 1e6
