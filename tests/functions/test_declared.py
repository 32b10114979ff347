"""Atoms that act point by point, that hold CVXPY's parameters, or that ask for y and theta."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from convfor import (
    ConvexFunction,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Pinball,
    SquaredNorm,
    check_function,
    from_cvxpy,
)

SETTINGS = {"lam": 0.01, "gamma": 0.3, "output_gamma": 10}
POINTWISE = {
    "Huber": lambda r, mu: mu @ cp.huber(r, 0.1) / 2,
    "log cosh": lambda r, mu: mu @ (cp.logistic(2 * r) - r) - np.log(2),
    "log cosh, stacked": lambda r, mu: mu @ cp.log_sum_exp(cp.vstack([r, -r]), axis=0) - np.log(2),
    "pseudo-Huber": lambda r, mu: mu @ (cp.norm(cp.vstack([r, np.ones(r.size)]), 2, axis=0) - 1),
    "power": lambda r, mu: cp.sum(cp.multiply(mu, cp.abs(r) ** 1.5)),
    "kinks": lambda r, mu: 0.5 * mu @ cp.pos(r - 0.1) + cp.neg(r) @ mu,
    "censored": lambda r, mu, y: mu @ cp.pos(r) ** 2 + (mu * (y < 1.5)) @ cp.neg(r) ** 2,
    "located": lambda r, mu, theta: mu @ cp.square(r / (1 + theta)),
}
COUPLED = {
    "largest": lambda r, mu: mu @ cp.abs(r) + cp.pos(cp.max(r) - 1e6),
    "square of a sum": lambda r, mu: mu @ cp.abs(r) + cp.pos(mu @ r - 1e6) ** 2,
    "matrix": lambda r, mu: mu @ cp.abs(np.tri(r.size) @ r),
    "unweighted": lambda r, mu: cp.sum(cp.abs(r)),
    "by rank": lambda r, mu: (mu * np.linspace(1, 2, r.size)) @ cp.abs(r),
    "mean of y": lambda r, mu, y: mu @ cp.square(r / y.mean()),
}


@pytest.mark.parametrize("name", POINTWISE)
def test_a_pointwise_atom_needs_no_conic_solver(name, gappy):
    loss = from_cvxpy(POINTWISE[name])
    check_function(loss)
    model = FunctionalRegressor(loss, max_iter=10_000, **SETTINGS).fit(*gappy)
    assert model.solver_ == "lagrangian"
    assert_allclose(model.objective_, model.primal(*gappy).solve().objective_, rtol=1e-6)


@pytest.mark.parametrize("name", COUPLED)
def test_an_atom_that_only_looks_pointwise_is_left_to_cvxpy(name, gappy):
    with pytest.raises(ValueError, match="Use solver='cvxpy'"):
        FunctionalRegressor(from_cvxpy(COUPLED[name]), solver="lagrangian").fit(*gappy)


@pytest.mark.parametrize("gross", [3, 1e6, -1e9])
def test_a_declared_huber_loss_is_the_built_in_one(gross, gappy):
    X, Y = gappy[0], gappy[1].copy()
    Y[0, 0] = gross
    declared, built_in = (
        FunctionalRegressor(loss, **SETTINGS).fit(X, Y).predict(X)
        for loss in (from_cvxpy(POINTWISE["Huber"]), Huber(0.1))
    )
    assert_allclose(declared, built_in, atol=1e-3)


def test_the_proximal_map_is_exact_at_kinks(rng):
    R = rng.normal(size=(4, 30)) * [[1e-8], [1], [30], [1e8]]
    declared = from_cvxpy(lambda r, mu: mu @ cp.maximum(0.8 * r, -0.2 * r))
    assert_allclose(declared.prox(R, 0.7), Pinball(0.8).prox(R, 0.7), rtol=1e-13)


@pytest.mark.parametrize(
    "declare",
    [
        lambda p: SquaredNorm() | from_cvxpy(lambda r, mu: p * (mu @ cp.abs(r))),
        lambda p: 2 * from_cvxpy(lambda r, mu: mu @ cp.huber(r, p)) | Norm(2),
        lambda p: from_cvxpy(lambda r, mu: mu @ (p * cp.pos(r) ** 2 + 0.5 * cp.neg(r) ** 2)),
    ],
)
def test_a_cvxpy_parameter_stays_live(declare, gappy):
    parameter = cp.Parameter(nonneg=True, value=0.5)
    program = FunctionalRegressor(declare(parameter), **SETTINGS).to_cvxpy(*gappy)
    assert program.is_dpp()
    parameter.value = 0.05
    fitted = FunctionalRegressor(declare(0.05), **SETTINGS).fit(*gappy)
    assert_allclose(program.solve("CLARABEL"), fitted.objective_, rtol=1e-4)


def test_a_parameter_that_cannot_stay_live_is_fitted_but_gives_no_program(gappy):
    p = cp.Parameter(nonneg=True, value=0.5)
    model = FunctionalRegressor(from_cvxpy(lambda r, mu: p * p * cp.norm(cp.multiply(mu**0.5, r))))
    same = FunctionalRegressor(0.25 * Norm(2))
    assert_allclose(model.fit(*gappy).objective_, same.fit(*gappy).objective_, rtol=1e-6)
    with pytest.raises(ValueError, match="cannot stay live"):
        model.to_cvxpy(*gappy)


@dataclass(frozen=True)
class Censored(ConvexFunction):
    limit: float

    def conic(self, R, mu, y):
        below = cp.multiply(mu * (y < self.limit), cp.neg(R) ** 2)
        return cp.sum(below + cp.multiply(mu, cp.pos(R) ** 2), axis=1)


class FastCensored(Censored):
    def value(self, R, mu, y):
        return (mu * R * self.gradient(R, mu, y)).sum(axis=1) / 2

    def gradient(self, R, mu, y):
        return 2 * R * ((R > 0) | (y < self.limit))


class Located(ConvexFunction):
    def conic(self, R, mu, *, theta):
        return cp.sum(cp.multiply(mu / (1 + theta) ** 2, R**2), axis=1)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("atom", "name"),
    [(Censored(1.5), "censored"), (FastCensored(1.5), "censored"), (Located(), "located")],
    ids=repr,
)
def test_a_class_may_ask_for_y_and_theta(atom, name, own, gappy, rng):
    check_function(atom)
    locations = rng.random((12, 7)) if own else None
    found, expected = (
        FunctionalRegressor(loss, fit_intercept=False, **SETTINGS).fit(*gappy, locations=locations)
        for loss in (atom, from_cvxpy(POINTWISE[name]))
    )
    assert_allclose(found.objective_, expected.objective_, rtol=1e-6)


def test_a_censored_loss_is_tuned_to_see_above_the_limit(rng):
    X = rng.uniform(size=(40, 1))
    F = 2 * X * np.ones(5)
    Y = (F + rng.normal(0, 0.05, F.shape)).clip(max=1.5)
    model = FunctionalRegressorCV(FastCensored(1.5), kernel="linear", output_gamma=0.1, cv=3)
    assert_allclose(model.fit(X, Y).predict([[1.0]]), 2, atol=0.2)


def test_a_cvxpy_parameter_without_a_value_is_named(data):
    program = FunctionalRegressor().primal(*data)
    weight = cp.Parameter(name="weight", nonneg=True)
    with pytest.raises(cp.error.ParameterError, match="weight"):
        program.solve(penalty=weight * cp.sum_squares(program.fitted))
