"""``f.of(M)``, and losses that are finite only as a whole, against CVXPY on their definitions."""

import pickle

import cvxpy as cp
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convfor
from convfor import (
    Ball,
    Box,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Parameter,
    Pinball,
    Poisson,
    SquaredNorm,
    TotalVariation,
    Trend,
    check_function,
    cross_check,
    from_cvxpy,
    inf,
    load,
)
from convfor.kernels import Concurrent, Gaussian

SQUARE = SquaredNorm()
TALL = np.random.default_rng(1).normal(size=(9, 7)).round(2)
WIDE = TALL[:3]
SQUARE_MATRIX = TALL[:7]
SUMS = np.tri(7) / 7
DIFFERENCES = np.diff(np.eye(7), axis=0)
GRID = np.array([0.3, 0, 0.1, 0.95, 0.45, 0.5, 1])  # uneven, and not in order
SETTINGS = {"lam": 0.01, "gamma": 0.3, "output_gamma": 10, "grid": GRID}


def integrals(theta):
    """The running integral of a curve, at all but its first location."""
    return (np.tri(len(theta)) * np.diff(theta, prepend=0))[1:]


LOSSES = {
    "Mahalanobis": SQUARE.of(SQUARE_MATRIX),
    "Huber": Huber(0.2).of(SQUARE_MATRIX),
    "Huber of the norm": Huber(0.2, 2).of(TALL),
    "Wasserstein": Norm(1).of(SUMS),
    "by a function": Norm(1).of(integrals),
    "few rows": Pinball(0.8).of(WIDE) + 0.1 * SQUARE,
    "many rows": Norm(inf).of(TALL) | 3 * Norm(1),
    "smooth": SQUARE | SQUARE.of(TALL),
    "with a trend": Huber(0.2).of(DIFFERENCES) | Trend(1),
    "a dead zone": SQUARE | Ball(inf, 0.2).of(TALL),
    "nested": (0.1 * TotalVariation() + Norm(1)).of(SUMS).weighted(np.arange(1, 8)),
    "two maps": SQUARE.of(integrals) + Norm(1).of(SQUARE_MATRIX) | 2 * Norm(2),
}
EVERY = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@EVERY
def test_value_and_conjugate_are_the_definitions(loss, rng):
    R = rng.normal(size=(3, 7))
    weights = rng.uniform(0.2, 2, (3, 7))
    weights[1, [0, 3]] = 0
    weights[2, 2:] = 0
    expected = [oracle.value(loss, r, w, GRID) for r, w in zip(R, weights, strict=True)]
    assert_allclose(loss(R, weights, GRID), expected, atol=1e-7)
    check_function(loss, grid=GRID)


@EVERY
def test_a_fit_is_the_primal_optimum(loss, gappy):
    X, Y = gappy
    Y = np.where(np.arange(7) == 4, np.nan, Y)  # a location that no curve observes
    settings = SETTINGS | {"quadrature": np.arange(1, 8)}
    fitted, least = oracle.primal(loss, X, Y, **settings)
    for solver in ("splitting", "cvxpy"):
        model = FunctionalRegressor(loss, solver=solver, fit_intercept=False, **settings).fit(X, Y)
        assert_allclose(model.objective_, least, rtol=1e-6)
        assert_allclose(model.predict(X), fitted, atol=1e-3)


def test_gaps_give_the_marginal_mahalanobis_distance(rng):
    covariance = np.cov(rng.normal(size=(7, 20)))
    loss = SQUARE.of(np.linalg.inv(np.linalg.cholesky(covariance)))
    r = rng.normal(size=7)
    seen = np.array([1, 0, 1, 1, 0, 0, 1], dtype=bool)
    expected = r[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], r[seen]) / 14
    assert_allclose(loss(r, seen), expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["Wasserstein", "many rows"])
def test_an_unfinished_gap_is_true(name, gappy):
    least = oracle.primal(LOSSES[name], *gappy, **SETTINGS)[1]
    model = FunctionalRegressor(LOSSES[name], fit_intercept=False, tol=0.05, **SETTINGS)
    model.set_params(solver="splitting").fit(*gappy)
    assert model.objective_ * (1 - model.duality_gap_) <= least < model.objective_


def test_every_program_agrees(gappy):
    model = FunctionalRegressor(Huber(0.5).of(SQUARE_MATRIX), **SETTINGS)
    least = model.fit(*gappy).objective_
    assert_allclose(model.to_cvxpy(*gappy).solve("CLARABEL"), least, rtol=1e-6)
    assert_allclose(model.primal(*gappy).solve().objective_, least, rtol=1e-6)
    assert "splitting" in str(cross_check(model, *gappy))


def test_own_locations_give_the_fit_on_their_union(gappy, rng):
    X, Y = gappy
    order = rng.permuted(np.tile(np.arange(7), (12, 1)), axis=1)
    model = FunctionalRegressor(Huber(0.05).of(integrals), fit_intercept=False, **SETTINGS)
    common = model.fit(X, Y).objective_
    own = np.take_along_axis(Y, order, 1)
    model.set_params(grid=None).fit(X, own, locations=GRID[order])
    assert_allclose(model.objective_, common, rtol=1e-6)
    with pytest.raises(ValueError, match="Pass a function of the locations"):
        model.set_params(loss=LOSSES["Huber"]).fit(X, own, locations=GRID[order])


def test_a_concurrent_term_and_a_declared_atom(gappy, rng):
    X = rng.normal(size=(12, 7))
    kernel = Gaussian() + Concurrent({range(7): 1})
    declared = from_cvxpy(lambda r, mu: mu @ cp.huber(r, 0.2) / 2).of(SQUARE_MATRIX)
    fast = FunctionalRegressor(LOSSES["Huber"], kernel=kernel, solver="splitting").fit(X, gappy[1])
    reference = FunctionalRegressor(declared, kernel=kernel, tol=1e-7).fit(X, gappy[1])
    assert_allclose(fast.objective_, reference.objective_, rtol=1e-6)


def test_a_model_is_tuned_and_saved(gappy, tmp_path):
    X, Y = gappy
    loss = Huber(Parameter("kappa")).of(np.eye(7) + SUMS)
    model = FunctionalRegressorCV(loss, gamma=0.3, output_gamma=10, cv=2).fit(X, Y)
    assert model.score(X, Y) > 0.5
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").best_params_["loss"] == model.best_params_["loss"] != loss
    with pytest.raises(TypeError, match="holds no Python code"):
        FunctionalRegressor(SQUARE.of(integrals)).fit(X, Y).save(tmp_path / "other")


def test_the_function_is_a_value():
    given = WIDE.copy()
    f = Norm(1).of(given)
    given[:] = 0
    for g in (f, f.conjugate()):
        copies = (
            g.conjugate().conjugate(),
            eval(repr(g), vars(convfor)),
            pickle.loads(pickle.dumps(g)),
        )
        assert {*copies} == {g}
    assert f == Norm(1).of(sparse.csr_array(WIDE)) == Norm(1).of(pd.DataFrame(WIDE))
    assert f != Norm(1).of(2 * WIDE)
    assert repr(SQUARE.of(np.eye(55))) == "SquaredNorm().of(<55 × 55 matrix>)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SQUARE.of([1, 2]), "use weighted"),
        (lambda: SQUARE.of([[1, np.nan]]), "finite real numbers"),
        (lambda: SQUARE.of([[1j]]), "finite real numbers"),
        (lambda: SQUARE.of(np.ma.masked_equal([[1, 2]], 2)), "finite real numbers"),
        (lambda: SQUARE.of(WIDE)([1, 2]), "7 columns, but the grid has 2"),
        (lambda: SQUARE.of(lambda theta: WIDE)([1, 2]), "one column for each location"),
        (lambda: Poisson().of([[1]])([1], y=[1]), "sees y"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_cramer_loss_as_a_conjugate(data):
    """The H⁻¹ norm: ½ the mean square of the running integral of r less its mean."""
    centred_sums = SUMS[:-1] @ (np.eye(7) - 1 / 7)
    settings = SETTINGS | {"grid": None}
    least = oracle.primal(SQUARE.of(centred_sums), *data, **settings)[1]
    loss = SQUARE.of_derivative().conjugate() | Trend(0)
    for solver in ("splitting", "cvxpy"):
        model = FunctionalRegressor(loss, solver=solver, fit_intercept=False, **settings)
        assert_allclose(model.fit(*data).objective_, least, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "equal"),
    [
        ((SQUARE + Trend(1).conjugate()) | Trend(1), SQUARE | Trend(1)),
        ((SQUARE + Box(0, inf)) | (Norm(1) + Box(-inf, 0)), None),
        ((Norm(1) + Box(0, inf)) | Trend(0), None),
        (SQUARE.of(SQUARE_MATRIX).conjugate(), SQUARE.of(np.linalg.inv(SQUARE_MATRIX).T)),
    ],
    ids=range(4),
)
def test_a_loss_may_be_finite_when_no_term_is(loss, equal, data):
    assert loss.finite
    model = FunctionalRegressor(loss, fit_intercept=False, tol=1e-7, **SETTINGS).fit(*data)
    assert_allclose(model.objective_, oracle.primal(equal or loss, *data, **SETTINGS)[1], rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        Ball(2, 1e9) | Trend(3),
        (SQUARE + Trend(1).conjugate()) | Trend(0),
        (SQUARE + Box(0, inf)) | (Norm(1) + Box(-1e12, 0)),
        (SQUARE + Ball(2)) | Trend(9),
        SQUARE.of(WIDE).conjugate(),
    ],
    ids=range(5),
)
def test_a_loss_that_misses_some_curve_is_refused(loss, data):
    with pytest.raises(ValueError, match="not finite everywhere"):
        FunctionalRegressor(loss).fit(*data)
