"""Every solver against an independent primal program, and against the reference predictions."""

import dataclasses
from itertools import product

import cvxpy as cp
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from convfor import (
    Ball,
    EpsilonInsensitive,
    FunctionalRegressor,
    Huber,
    Norm,
    Pinball,
    SquaredNorm,
    TotalVariation,
    Trend,
    cross_check,
    from_cvxpy,
    inf,
)
from convfor.datasets import add_local_outliers, make_curves
from convfor.fit.solvers import choice as solvers

SMALL = {"lam": 1e-2, "gamma": 0.3, "output_gamma": 10}
DTI = {"gamma": 1.25, "output_gamma": 100}
ITERATIVE = ["lbfgs", "fista", "cvxpy"]
CONIC_ONLY = from_cvxpy(lambda r, mu: cp.max(r**2))
FAMILIES = [SquaredNorm()]
FAMILIES += [family(0.2, p) for family in (Huber, EpsilonInsensitive) for p in (1, 1.5, 2, 3, inf)]


def fit(loss, X, Y, sample_weight=None, **settings):
    model = FunctionalRegressor(loss, **{"fit_intercept": False, **SMALL, **settings})
    return model.fit(X, Y, sample_weight)


@pytest.mark.parametrize(
    ("loss", "weighted"), [*product(FAMILIES, [True]), *product(FAMILIES[::2], [False])], ids=repr
)
def test_solvers_match_the_primal(loss, weighted, data, gappy, rng):
    X, Y = gappy if weighted else data
    extra = {"quadrature": rng.uniform(0.2, 2, 7), "sample_weight": rng.uniform(0.2, 2, 12)}
    extra = extra if weighted else {}
    expected, objective = oracle.primal(loss, X, Y, **SMALL, **extra)
    for solver in ITERATIVE:
        model = fit(loss, X, Y, solver=solver, tol=1e-14, **extra)
        assert_allclose(model.predict(X), expected, atol=1e-6, err_msg=solver)
        assert_allclose(model.objective_, objective, rtol=1e-8)
        assert not model.dual_coef_[np.isnan(Y)].any()


@pytest.mark.parametrize(
    ("loss", "solver"),
    [
        (3 * SquaredNorm(), "ridge"),
        (SquaredNorm() | 0.2 * Norm(1) | 0.15 * Norm(2), "lbfgs"),
        (0.15 * Norm(2) | (0.2 * Norm(1) | SquaredNorm()), "lbfgs"),
        (3 * Huber(0.2, 1.5), "lbfgs"),
        (SquaredNorm() | 0.5 * Pinball(0.8), "lbfgs"),
        (Huber(0.2) | Ball(inf, 0.1), "lbfgs"),
        (Norm(1), "splitting"),
        (Pinball(0.9), "splitting"),
        (Norm(1) | Ball(inf, 0.1), "splitting"),
        (Norm(2), "lagrangian"),
        (Huber(0.2) + Huber(0.1, 2), "splitting"),
        (Huber(0.2) + 0.1 * Norm(1), "splitting"),
        (Huber(0.2) | Ball(3, 0.1), "splitting"),
        (Norm(1) | 0.9 * Norm(2), "splitting"),
    ],
    ids=repr,
)
def test_composed_losses_take_the_fastest_solver(loss, solver, data):
    model = fit(loss, *data, max_iter=50_000)  # with a limit, it hands nothing to CVXPY
    expected, objective = oracle.primal(loss, *data, **SMALL)
    assert model.solver_ == solver
    assert_allclose(model.objective_, objective, rtol=2e-8)
    assert np.abs(model.predict(data[0]) - expected).max() <= model.error_bound_ + 1e-7


@pytest.mark.parametrize(
    ("loss", "solver"),
    [(Huber(0.2), solver) for solver in ITERATIVE]
    + [(Norm(1), "lagrangian"), (Norm(1), "cvxpy"), (Huber(0.2) + Norm(3), "cvxpy")],
)
def test_an_early_stop_warns_and_its_gap_is_a_true_bound(loss, solver, data):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = fit(loss, *data, solver=solver, max_iter=3 if solver != "cvxpy" else 12)
    optimum = oracle.primal(loss, *data, **SMALL)[1]
    assert 1e-8 < model.objective_ - optimum <= model.duality_gap_ * model.objective_


@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_the_gap_covers_truncated_kernels(tol):
    """D(A) is recomputed here on the full Gram matrices, which the solver never forms."""
    X, Y = make_curves(600, 150, noise=0.1, random_state=0)
    model = fit(Huber(0.1), X, Y, lam=1e-3, gamma=0.001, output_gamma=50, tol=tol)
    assert model.n_components_ < 300
    A, theta = model.dual_coef_, np.linspace(0, 1, 150)[:, None]
    F = oracle.rbf_kernel(X, gamma=0.001) @ A @ oracle.rbf_kernel(theta, gamma=50) / 1e-3 / Y.size
    dual = np.mean(A * Y - A**2 / 2 - A * F / 2)
    assert np.abs(A).max() <= 0.1
    assert 0 <= model.objective_ - dual <= model.duality_gap_ * model.objective_


@pytest.mark.parametrize("loss", [Huber(0.1), EpsilonInsensitive(0.1, 2), Huber(0.1, 3)], ids=repr)
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_staged_path_of_large_problems_matches_fista(loss, gaps, rng):
    X, Y = make_curves(300, 80, noise=0.1, random_state=0)
    Y = np.where(rng.random(Y.shape) < gaps, np.nan, add_local_outliers(Y, random_state=0)[0])
    settings = {"lam": 1e-2, "gamma": 0.01, "output_gamma": 100, "tol": 1e-12}
    fast, plain = (fit(loss, X, Y, solver=name, **settings) for name in ("lbfgs", "fista"))
    assert_allclose(fast.predict(X), plain.predict(X), atol=2e-6)


@pytest.mark.parametrize(
    ("case", "solver"), [*product(range(7), ["lbfgs", "fista"]), (1, "cvxpy"), (6, "cvxpy")]
)
def test_reference_predictions(case, solver, dti, shared):
    table = pd.read_csv(shared / "reference" / "dti_predictions.csv").iloc[10 * case :][:10]
    name, p, threshold, n_basis = table.iloc[0, :4]
    family = {"huber": Huber, "epsilon_insensitive": EpsilonInsensitive}.get(name)
    loss, (X, Y) = family(threshold, p) if family else SquaredNorm(), dti
    n_basis = None if np.isnan(n_basis) else int(n_basis)
    model = fit(loss, X[:70], Y[:70], lam=1e-4, solver=solver, tol=1e-13, n_basis=n_basis, **DTI)
    assert_allclose(model.predict(X[70:80]), table.iloc[:, 5:], atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", [Huber, EpsilonInsensitive])
@pytest.mark.parametrize("p", [1.1, 1.5, 3, 10, inf])
def test_every_exponent_on_dti(family, p, dti):
    model = FunctionalRegressor(family(0.03, p), lam=1e-3, tol=1e-11, **DTI)
    report = cross_check(model, dti[0][:12], dti[1][:12, :10])
    assert [row.solver for row in report.results] == ["cvxpy", "lbfgs", "fista"]
    assert report.ok
    assert report.max_difference < 1e-5


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_quantile_fit_leaves_its_share_below(dti, fit_intercept):
    model = FunctionalRegressor(Pinball(0.9), lam=1e-3, fit_intercept=fit_intercept).fit(*dti)
    residuals = dti[1] - model.predict(dti[0])
    assert 0.87 <= np.mean(residuals < -1e-6) + np.mean(np.abs(residuals) <= 1e-6) / 2 <= 0.93


@pytest.mark.parametrize("solver", ["lbfgs", "fista"])
def test_dead_zones_give_exact_zeros(solver, data):
    X, Y = data
    model = fit(EpsilonInsensitive(0.3), X, Y, solver=solver, tol=1e-12)
    inside = np.abs(Y - model.predict(X)) < 0.3
    assert np.array_equal(model.dual_coef_ == 0, inside)
    assert 0 < model.sparsity_ == pytest.approx(inside.mean())

    model = fit(EpsilonInsensitive(0.5, 2), X, Y, solver=solver, tol=1e-12)
    outside = np.sqrt(np.mean((Y - model.predict(X)) ** 2, axis=1)) > 0.5
    assert np.array_equal(model.support_, np.flatnonzero(outside))
    assert not outside.all()


@pytest.mark.parametrize(
    "loss",
    [Huber(0), EpsilonInsensitive(50), Norm(1) | Ball(inf, 50), Huber(1) | Ball(3, 50)],
    ids=repr,
)
def test_a_loss_of_zero_gives_the_zero_function(loss, data):
    for solver in ("splitting", "cvxpy"):
        model = fit(loss, *data, solver=solver)
        assert not model.predict(data[0]).any()
        assert (model.duality_gap_, model.objective_, model.n_iter_) == (0, 0, 1)


@pytest.mark.parametrize(
    "loss", [SquaredNorm(), Huber(0.1), EpsilonInsensitive(0.1), Norm(1)], ids=repr
)
@pytest.mark.parametrize("layout", ["grid", "identity", "own"])
def test_few_observations_at_a_tiny_lambda(loss, layout, rng):
    X, Y = make_curves(30, 15, noise=0.1, random_state=0)
    Y[rng.random(Y.shape) < 0.9] = np.nan
    model = FunctionalRegressor(
        loss, lam=1e-7, max_iter=50_000, output_kernel="identity" if layout == "identity" else "rbf"
    )
    locations = rng.random(Y.shape) if layout == "own" else None
    objective = model.fit(X, Y, locations=locations).objective_
    model.set_params(solver="cvxpy", tol=1e-4).fit(X, Y, locations=locations)
    assert_allclose(objective, model.objective_, rtol=1e-4)


@pytest.mark.parametrize("solver", ["splitting", "cvxpy"])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_composed_losses_give_exact_zeros_too(solver, scale, data):
    X, Y = data[0], scale * data[1]
    model = fit(EpsilonInsensitive(0.2 * scale) | Trend(0), X, Y, solver=solver)
    residuals = Y - model.predict(X)
    # Each curve's offset minimises its loss, and then the residuals in the dead zone cost nothing.
    offsets = [
        minimize_scalar(lambda b, r=r: np.sum((abs(r - b) - 0.2).clip(0) ** 2), tol=1e-12).x
        for r in residuals / scale
    ]
    inside = np.abs(residuals / scale - np.c_[offsets]) < 0.2 + 1e-4
    assert np.array_equal(model.dual_coef_ == 0, inside)
    assert 0.2 < model.sparsity_ == pytest.approx(inside.mean())
    assert model.problem(X, Y).certify(model.dual_coef_).gap < 1e-6

    model = fit(Huber(0.1 * scale) | Ball(2, 0.8 * scale), X, Y, solver=solver)
    outside = np.sqrt(np.mean((Y - model.predict(X)) ** 2, axis=1)) > 0.8 * scale * (1 + 1e-4)
    assert np.array_equal(model.support_, np.flatnonzero(outside))
    assert not outside.all()


@pytest.mark.parametrize(("lam", "tol"), [(1e-2, 1e-4), (1e-10, 1e-8)])
def test_small_entries_of_the_dual_are_no_zeros(lam, tol, rng):
    X, Y = rng.normal(size=(30, 3)), rng.normal(size=(30, 20))
    Y[0, 0] = 1e5
    settings = {"lam": lam, "tol": tol, "solver": "splitting", "output_kernel": "identity"}
    assert fit(Huber(0.5) | Trend(0), X, Y, output_gamma=None, **settings).sparsity_ == 0


def test_auto_takes_splitting_for_corners_unless_gaps_or_memory_forbid(rng):
    X, Y = make_curves(30, 15, noise=0.1, random_state=0)
    model = FunctionalRegressor(Pinball(0.8), lam=1e-5, tol=1e-3, max_iter=50_000)
    assert model.fit(X, Y).solver_ == "splitting"
    assert model.fit(X, np.where(rng.random(Y.shape) < 0.8, np.nan, Y)).solver_ == "lagrangian"
    X, Y = make_curves(12, 400, n_features=2, noise=0.1, random_state=0)
    model.set_params(output_gamma=100, n_output_components=20)
    assert model.fit(X, Y).solver_ == "splitting"
    assert model.set_params(max_memory=9e5).fit(X, Y).solver_ == "lagrangian"


@pytest.mark.parametrize(
    ("loss", "asked", "ran"),
    [
        *((Huber(0.2), name, name) for name in ("lbfgs", "splitting", "fista", "cvxpy")),
        *((Pinball(0.7), name, name) for name in ("lagrangian", "splitting")),
        (Pinball(0.7), "lbfgs", "lagrangian"),
    ],
    ids=repr,
)
def test_the_solver_that_ran_is_named(loss, asked, ran, data):
    assert fit(loss, *data, solver=asked, tol=1e-4).solver_ == ran


def test_another_conic_solver(data):
    exact = fit(Huber(0.2), *data, solver="cvxpy", cvxpy_solver="clarabel")
    assert_allclose(exact.predict(data[0]), oracle.primal(Huber(0.2), *data, **SMALL)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "settings", "message"),
    [
        (Huber(1), {"solver": "cvxpy", "max_cvxpy_size": 50}, "max_cvxpy_size=50.*Raise.*lbfgs"),
        (CONIC_ONLY, {"max_cvxpy_size": 50}, "max_cvxpy_size=50.*lbfgs"),
        (Huber(1), {"solver": "cvxpy", "cvxpy_solver": "nope"}, "not installed.*SCS"),
        (Huber(1), {"solver": "ridge"}, "needs the square loss.*'lbfgs'"),
        (Norm(1), {"solver": "fista"}, "Use solver='lagrangian'"),
        (Norm(1) + Norm(inf), {"solver": "lbfgs"}, "needs a smooth loss.*Use solver='splitting'"),
        (TotalVariation() + Norm(1), {"solver": "lbfgs"}, "Use solver='splitting'"),
        (Norm(1).of_derivative(), {"solver": "lagrangian"}, "no slopes.*Use solver='splitting'"),
        (CONIC_ONLY, {"solver": "lbfgs"}, "Use solver='cvxpy'"),
        (Huber(1), {"solver": "newton"}, "Unknown solver"),
        (Ball(2), {}, "not finite everywhere"),
        (Huber(1).conjugate(), {}, "not finite everywhere"),
    ],
)
def test_refusals_name_a_remedy(loss, settings, message, data):
    with pytest.raises(ValueError, match=message):
        fit(loss, *data, **settings)


def test_cross_check_passes_a_fit_under_total_variation(gappy):
    report = cross_check(FunctionalRegressor(TotalVariation()), *gappy)
    assert report.ok and [row.solver for row in report.results] == ["cvxpy", "splitting"]


def test_cross_check_reports_every_solver(gappy):
    X, Y = gappy
    model = make_pipeline(StandardScaler(), FunctionalRegressor())
    report = cross_check(model, X, np.nan_to_num(Y))
    assert report.ok
    assert [line.split()[0] for line in str(report).splitlines()[1:]] == [
        "cvxpy",
        "ridge",
        "lbfgs",
        "fista",
    ]
    assert not hasattr(model[-1], "dual_coef_")


def test_cross_check_fails_for_a_wrong_solver(data, monkeypatch):
    right = solvers.SOLVERS["fista"]

    def wrong(problem, monitor, start):  # it converges, on a slightly different problem
        return right.solve(dataclasses.replace(problem, lam=1.02 * problem.lam), monitor, start)

    monkeypatch.setitem(solvers.SOLVERS, "fista", dataclasses.replace(right, solve=wrong))
    report = cross_check(FunctionalRegressor(Huber(0.2), **SMALL), *data)
    assert not report.ok
    assert [row.solver for row in report.results if not row.agrees] == ["fista"]
    assert "DISAGREES" in str(report)


def test_cross_check_fails_without_convergence(data):
    report = cross_check(FunctionalRegressor(Huber(0.2), max_iter=2, **SMALL), *data)
    assert not report.ok
    assert "NOT CONVERGED" in str(report)
