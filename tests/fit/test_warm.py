"""Paths, warm starts and refits, against fits that start from nothing."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from convfor import FunctionalRegressor, Huber, Norm, SquaredNorm, TotalVariation, Trend, inf
from convfor.datasets import make_curves
from convfor.estimators.regressor import recipe_of, training_set, with_fit
from convfor.fit.fit import refit as refit_on
from convfor.fit.linalg.gram import Gram
from convfor.kernels import Concurrent, Gaussian

CVAR = Norm(inf) | 5 * Norm(1)
TERM = {"kernel": Gaussian() + Concurrent({0: 1}, n_components=5)}


@pytest.fixture
def factored(monkeypatch):
    """The kernels that have been factored so far, by name."""
    names, factor = [], Gram.factor
    monkeypatch.setattr(Gram, "factor", lambda g, *a: names.append(g.name) or factor(g, *a))
    return names


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        (SquaredNorm(), {}),
        (Huber(0.1), TERM),
        (Norm(1), {}),
        (CVAR, {"n_components": 6, "solver": "splitting"}),
    ],
    ids=repr,
)
def test_a_path_holds_the_single_fits(loss, settings, gaps, data, gappy):
    (X, Y), lams = gappy if gaps else data, [1e-2, 3e-3, 1.0, 1e-2]
    model = FunctionalRegressor(loss, **settings)
    for lam, each in zip(lams, model.path(X, Y, lams, np.arange(12)), strict=True):
        alone = clone(model).set_params(lam=lam).fit(X, Y, np.arange(12))
        assert each.lam == lam and each.duality_gap_ <= 1e-8
        assert_allclose(each.objective_, alone.objective_, rtol=2e-8)
        assert_allclose(each.predict(X), alone.predict(X), atol=2 * alone.error_bound_ + 1e-3)
    assert not hasattr(model, "objective_")


def test_a_path_factors_once_and_saves_steps(factored, data):
    model, lams = FunctionalRegressor(Huber(0.1)), np.geomspace(1e-2, 1e-4, 20)
    steps = sum(each.n_iter_ for each in model.path(*data, lams))
    assert sorted(factored) == ["kernel", "output_kernel"]
    assert steps < sum(model.set_params(lam=lam).fit(*data).n_iter_ for lam in lams)


@pytest.mark.parametrize("lams", [[], 0.1, [[0.1]], [0.1, 0], [np.nan], ["0.1"]], ids=repr)
def test_bad_lams_are_refused(lams, data):
    with pytest.raises((TypeError, ValueError), match="lams"):
        FunctionalRegressor().path(*data, lams)


def test_a_path_warns_of_each_unfinished_fit(data):
    with pytest.warns(ConvergenceWarning) as seen:
        FunctionalRegressor(Huber(0.01), max_iter=1).path(*data, [1e-3, 1e-4])
    assert [warning.filename for warning in seen] == [__file__] * 2


@pytest.mark.parametrize("settings", [{}, TERM], ids=["separable", "concurrent"])
@pytest.mark.parametrize(
    ("loss", "solver"),
    [
        *((Huber(0.1), solver) for solver in ("lbfgs", "fista", "cvxpy")),
        *((loss, solver) for loss in (Norm(1), CVAR) for solver in ("splitting", "cvxpy")),
        (Norm(1), "lagrangian"),
        (SquaredNorm() | 0.005 * TotalVariation(), "auto"),
        (Norm(1) | Trend(1), "splitting"),
    ],
    ids=repr,
)
def test_a_warm_refit_stops_at_once_but_follows_a_change(loss, solver, settings, gappy):
    X, Y = gappy
    model = FunctionalRegressor(loss, solver=solver, tol=1e-6, warm_start=True, **settings)
    assert model.fit(X, Y).n_iter_ > 5
    assert model.fit(X, Y).n_iter_ <= 3
    moved = Y + np.eye(12, 7)
    assert_allclose(model.fit(X, moved).objective_, clone(model).fit(X, moved).objective_, 2e-6)


def refit(model, X, Y, earlier=None):
    data, tables = training_set(model, X, Y)
    result, basis = refit_on(recipe_of(model), data, earlier._basis if earlier else None)
    fitted = with_fit(clone(model), result, tables)
    fitted._basis = basis
    return fitted


@pytest.mark.parametrize("loss", [SquaredNorm(), Huber(0.1), Norm(1)], ids=repr)
def test_a_refit_keeps_the_features_and_finds_the_optimum_on_them(loss, factored):
    X, Y = make_curves(400, 8, n_features=3, noise=0.1, random_state=0)
    model = FunctionalRegressor(loss, gamma=0.01, output_gamma=20, n_components=25, tol=1e-7)
    model.set_params(fit_intercept=False)
    first = refit(model, X[:395], Y[:395])
    X, Y = np.r_[X[:7], X[8:9], X[8:]], np.where(np.arange(400)[:, None] == 3, np.nan, Y)
    second = refit(model, X, Y, copy.deepcopy(first))
    assert factored.count("kernel") == 1

    features = first._basis.inputs.map(X)
    linear = clone(model).set_params(kernel="linear", n_components=None).fit(features, Y)
    assert_allclose(second.objective_, linear.objective_, rtol=2e-7)
    assert_allclose(second.predict(X), linear.predict(features), atol=2e-3)


@pytest.mark.parametrize("cause", ["many rows", "a novel row", "pickled", "exact"])
def test_a_refit_factors_anew_when_the_features_do_not_serve(cause):
    X, Y = make_curves(400, 8, n_features=3, noise=0.1, random_state=0)
    model = FunctionalRegressor(n_components=None if cause == "exact" else 25)
    n = 300 if cause == "many rows" else 399
    first = refit(model, X[:n], Y[:n])
    X[-1] += 100 * (cause == "a novel row")
    second = refit(model, X, Y, pickle.loads(pickle.dumps(first)) if cause == "pickled" else first)
    assert_allclose(second.predict(X), clone(model).fit(X, Y).predict(X), atol=1e-12)
