"""solver="auto" converges where CVXPY does, and leaves it the problems that it solves sooner."""

import sys

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from convfor import FunctionalRegressor, Huber, Norm, SquaredNorm, TotalVariation
from convfor.datasets import make_curves

KINKS, CVAR = TotalVariation().of_derivative(), Norm(np.inf) | 3 * Norm(1)
SETTINGS = {"lam": 1e-5, "gamma": 0.5, "output_gamma": 10}


def kinks(**settings):
    return FunctionalRegressor(KINKS, fit_intercept=False, tol=1e-7, **SETTINGS, **settings)


def test_a_slow_problem_goes_to_cvxpy(gappy):
    model = kinks(warm_start=True, record_history=True).fit(*gappy)
    assert model.solver_ == "cvxpy"
    assert model.n_iter_ < 2000 and model.history_[-1, 1] == model.duality_gap_
    assert_allclose(model.objective_, oracle.primal(KINKS, *gappy, **SETTINGS)[1], rtol=1e-6)
    assert model.fit(*gappy).n_iter_ == 1


@pytest.mark.parametrize("loss", [Huber(0.1), Norm(1)], ids=repr)
def test_a_quick_problem_stays(loss):
    X, Y = make_curves(40, 30, noise=0.1, random_state=0)
    assert FunctionalRegressor(loss, tol=1e-6).fit(X, Y).solver_ != "cvxpy"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("limit", [{"max_iter": 300}, {"max_cvxpy_size": 50, "lam": 1e-1}])
def test_a_limit_keeps_cvxpy_out(limit, gappy):
    assert kinks().set_params(**limit).fit(*gappy).solver_ == "splitting"


def test_the_fast_solver_goes_on_if_cvxpy_fails(gappy):
    model = FunctionalRegressor(CVAR, lam=1e-4).fit(*gappy)
    assert model.solver_ == "cvxpy"
    alone = FunctionalRegressor(CVAR, lam=1e-4, cvxpy_solver="SCIPY").fit(*gappy)  # takes no QP
    assert alone.solver_ == "splitting"
    assert_allclose(alone.objective_, model.objective_, rtol=2e-8)


def test_a_small_problem_soon_gets_the_exact_hessian(gappy):
    assert FunctionalRegressor(Huber(0.1), lam=1e-7, solver="lbfgs").fit(*gappy).n_iter_ < 100


@pytest.mark.parametrize("tol", np.geomspace(1e-8, 1e-7, 5))
def test_the_solver_makes_room_for_rounding_that_takes_most_of_tol(tol, data, monkeypatch):
    monkeypatch.setattr(sys.modules["convfor.fit.fit"], "rounding_gap", lambda *_: 0.9 * tol)
    assert 0.9 * tol <= FunctionalRegressor(Huber(0.1), tol=tol).fit(*data).duality_gap_ <= tol


def test_rounding_is_blamed_on_a_steep_loss_or_on_large_inputs():
    X, Y = make_curves(12, 100, noise=0.1, random_state=0)
    steep = SquaredNorm() + SquaredNorm().of_derivative().of_derivative()
    with pytest.warns(ConvergenceWarning, match="slope of the loss"):
        FunctionalRegressor(steep).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="Centre and scale"):
        FunctionalRegressor(kernel=lambda a, b: a @ b).fit(np.c_[X, 1e7 + np.arange(12)], Y)
