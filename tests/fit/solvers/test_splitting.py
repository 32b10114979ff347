"""The fast path of the expressions that no rule covers."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from convfor import (
    Ball,
    Box,
    FunctionalRegressor,
    Huber,
    Logistic,
    Norm,
    Poisson,
    SquaredNorm,
    TotalVariation,
    Trend,
    inf,
    load,
)
from convfor.datasets import add_shifted_stretches, make_curves
from convfor.functions.proximal import BallTracker
from convfor.kernels import Concurrent, Gaussian

TV = TotalVariation()
BERHU, CVAR = 0.2 * Norm(1) + (SquaredNorm() | Ball(inf, 0.2)), Norm(inf) | 3 * Norm(1)
LOSSES = [
    BERHU,
    CVAR,
    SquaredNorm() | (0.02 * TV + 0.05 * Norm(1)),
    Huber(0.2) | Trend(1),
    Norm(1.5).weighted([1, 2, 3, 1, 2, 3, 0.5]) + 0.01 * Huber(1).of_derivative(),
    SquaredNorm() | TV.conjugate() + Ball(2, 0.1) | Box(-0.1, 1e17).conjugate(),
    Norm(2) | (Norm(3).of_derivative().conjugate() + Trend(0).conjugate() + Norm(1)),
]
SETTINGS = {"lam": 0.01, "gamma": 0.3, "output_gamma": 10}
FAST = SETTINGS | {"solver": "splitting"}  # "auto" would hand such small problems to CVXPY


@pytest.mark.parametrize("loss", LOSSES[:5], ids=repr)
def test_the_gap_is_true_at_every_stage(loss, gappy):
    least = oracle.primal(loss, *gappy, **SETTINGS)[1]
    for max_iter in (1, 10):
        model = FunctionalRegressor(loss, fit_intercept=False, max_iter=max_iter, **FAST)
        with pytest.warns(ConvergenceWarning):
            model.fit(*gappy)
        assert model.n_iter_ == max_iter
        assert model.objective_ * (1 - model.duality_gap_) <= least <= model.objective_
    model.set_params(max_iter=None).fit(*gappy)
    assert (model.solver_, model.duality_gap_ <= 1e-8) == ("splitting", True)
    assert_allclose(model.objective_, least, rtol=1e-7)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_model_is_saved_with_its_loss(loss, gappy, tmp_path):
    model = FunctionalRegressor(loss, **FAST).fit(*gappy)
    model.save(tmp_path / "model")
    twin = load(tmp_path / "model")
    assert twin.loss == loss
    assert_allclose(twin.fit(*gappy).predict(gappy[0]), model.predict(gappy[0]), atol=1e-3)


def test_a_weight_that_is_code_is_refused_at_save(data, tmp_path):
    model = FunctionalRegressor(SquaredNorm().weighted(np.exp)).fit(*data)
    with pytest.raises(TypeError, match="one value for each location"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize(
    "loss",
    [*LOSSES[2:4], Norm(2).weighted(np.exp) + 0.01 * SquaredNorm().of_derivative()],
    ids=repr,
)
def test_own_locations_give_the_fit_on_their_union(loss, rng):
    """Enough rows for several blocks, each of which must get its own locations."""
    X, Y = make_curves(900, 60, n_features=3, noise=0.1, random_state=0)
    grid, order = np.sort(rng.random(60)), rng.permuted(np.tile(np.arange(60), (900, 1)), axis=1)
    Y[rng.random(Y.shape) < 0.5] = np.nan
    model = FunctionalRegressor(loss, kernel="linear", output_gamma=10, fit_intercept=False)
    common = model.set_params(grid=grid, tol=1e-4).fit(X, Y).objective_
    model.set_params(grid=None).fit(X, np.take_along_axis(Y, order, 1), locations=grid[order])
    assert_allclose(model.objective_, common, rtol=2e-4)


def test_a_free_drift_does_not_slow_a_concurrent_term():
    X, Y = make_curves(25, 20, n_features=20, noise=0.1, random_state=0)
    Y[::3, 4:8] = np.nan
    model = FunctionalRegressor(LOSSES[3], kernel=Gaussian() + Concurrent({range(20): 1}))
    assert model.set_params(solver="splitting").fit(X, Y).n_iter_ < 150
    assert_allclose(model.objective_, clone(model).set_params(solver="cvxpy").fit(X, Y).objective_)


def test_weights_follow_their_columns(gappy, rng):
    X, Y, order = gappy[0], gappy[1].copy(), rng.permutation(7)
    Y[:, 3], w, grid = np.nan, rng.uniform(0.3, 3, 7), np.sort(rng.random(7))
    a, b = (
        FunctionalRegressor(Huber(0.2).weighted(w[k]) + 0.01 * TV, grid=grid[k], **FAST).fit(
            X, Y[:, k]
        )
        for k in (np.arange(7), order)
    )
    assert_allclose(a.predict(X)[:, order], b.predict(X), atol=1e-9)


def test_a_loss_that_is_always_zero_gives_no_fit(data):
    loss = Norm(1) | Box(0, inf) | Trend(0)
    model = FunctionalRegressor(loss, solver="splitting", fit_intercept=False).fit(*data)
    assert model.objective_ == 0 and not model.predict(data[0]).any()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_units_of_y_do_not_matter(scale, gappy):
    X, Y = gappy
    plain = FunctionalRegressor(CVAR, solver="splitting").fit(X, Y)
    scaled = FunctionalRegressor(scale * CVAR, solver="splitting").fit(X, scale * Y)
    assert_allclose(scaled.objective_, scale**2 * plain.objective_, rtol=1e-7)


def test_gaps_at_a_small_lam(gappy):
    settings = SETTINGS | {"lam": 1e-7}
    model = FunctionalRegressor(BERHU, solver="splitting", fit_intercept=False, **settings).fit(
        *gappy
    )
    assert_allclose(model.objective_, oracle.primal(BERHU, *gappy, **settings)[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "edge"),
    [
        (Poisson() | 0.05 * TV, np.zeros(12)),
        (Poisson() | Trend(1), 5 * np.eye(12)[-1]),
        (Logistic() | 0.05 * TV, np.ones(12)),
    ],
    ids=["no counts", "one count at the end", "only events"],
)
def test_a_curve_whose_loss_has_no_minimum_is_fitted_as_if_absent(loss, edge, rng):
    """Its loss falls to zero along the null space, so it weighs on the fit only through n."""
    X, F = make_curves(15, 12, n_features=3, noise=0.1, random_state=0)
    Y = rng.poisson(np.exp(F + 1)).clip(0, 1 if edge.all() else None).astype(float)
    model = FunctionalRegressor(loss, solver="splitting", fit_intercept=False, **SETTINGS)
    without = model.fit(X[1:], Y[1:]).objective_
    model.set_params(lam=model.lam * 14 / 15, max_iter=4 * model.n_iter_)
    Y[0] = edge
    assert_allclose(model.fit(X, Y).objective_, without * 14 / 15, rtol=1e-6)


def test_a_surface_takes_what_needs_no_line(data, rng):
    grid, loss = rng.random((7, 2)), Huber(0.2).weighted(lambda p: 1 + p[:, 0]) | Trend(0)
    model = FunctionalRegressor(loss, grid=grid, fit_intercept=False, **FAST).fit(*data)
    assert_allclose(model.objective_, oracle.primal(loss, *data, grid=grid, **SETTINGS)[1], 1e-6)
    with pytest.raises(ValueError, match="needs locations on a line"):
        model.set_params(loss=SquaredNorm() | TV).fit(*data)


def test_total_variation_takes_out_shifted_stretches():
    """With each loss at its best setting, in a size that CVXPY is not given."""
    X, truth = make_curves(320, 50, random_state=1)
    Y = make_curves(320, 50, noise=0.1, random_state=1)[1]
    Y = add_shifted_stretches(Y[:220], 1, random_state=1)[0]

    def least_error(losses):
        fits = (
            FunctionalRegressor(
                loss, kernel="linear", lam=lam, output_gamma=300, fit_intercept=False, tol=1e-4
            )
            for loss in losses
            for lam in (1e-6, 1e-5, 1e-4, 1e-3)
        )
        return min(np.mean((f.fit(X[:220], Y).predict(X[220:]) - truth[220:]) ** 2) for f in fits)

    ours = least_error([SquaredNorm() | (0.004 * TV + 0.02 * Norm(1))])
    assert ours < 0.6 * least_error([Huber(kappa) for kappa in (0.03, 0.1, 0.3)])


@pytest.mark.parametrize("q", [1, 1.1, 1.5, 3, 20])
def test_a_warm_projection_is_the_cold_one(q, rng):
    mu = rng.random((8, 30)) * (rng.random((8, 30)) > 0.2)
    mu /= mu.sum(axis=1, keepdims=True)
    R, project = rng.normal(size=mu.shape) * np.geomspace(0.1, 1e6, 8)[:, None], BallTracker(q, mu)
    for change in (0, 1e-3, 0.1, 3, 1e-6):
        R = R * (1 + change * rng.normal(size=R.shape)) * (mu > 0)
        assert_allclose(project(R, 0.5), Ball(q, 0.5).prox(R, weights=mu), atol=1e-10)


def test_the_splitting_is_refused_beyond_max_memory():
    X, Y = make_curves(100, 100, n_features=2, random_state=0)
    model = FunctionalRegressor(Huber(0.1), max_memory=3e6).fit(X, Y)
    with pytest.raises(ValueError, match="max_memory"):
        model.set_params(loss=Norm(1) + Norm(inf)).fit(X, Y)
