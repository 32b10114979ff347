"""Users' own atoms."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from convfor import (
    Ball,
    ConvexFunction,
    FunctionalRegressor,
    Huber,
    Loss,
    Norm,
    SquaredNorm,
    check_function,
    cross_check,
)


class Cubic(ConvexFunction):
    """Only the required method."""

    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu / 3, cp.abs(R) ** 3), axis=1)


class Exponential(ConvexFunction):
    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu, cp.exp(R) - R - 1), axis=1)


@dataclass(frozen=True)
class Slopes(ConvexFunction):
    """With a proximal map, but no value and no conjugate."""

    down: float
    up: float

    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu, self.up * cp.pos(R) + self.down * cp.neg(R)), axis=1)

    def proximal(self, R, step, mu):
        return R - R.clip(-step * self.down, step * self.up)


@pytest.mark.parametrize(
    ("loss", "solvers"),
    [
        (Cubic(), ["cvxpy"]),
        (Exponential(), ["cvxpy"]),
        (2 * Cubic() | 0.3 * Norm(1), ["cvxpy"]),
        (Slopes(0.1, 0.4), ["cvxpy", "lbfgs"]),
        (SquaredNorm() | 0.5 * Slopes(0.1, 0.4), ["cvxpy", "lbfgs", "fista"]),
    ],
    ids=repr,
)
def test_an_atom_works_everywhere(loss, solvers, gappy):
    check_function(loss)
    assert loss.conjugate().conjugate() == loss
    settings = {"lam": 0.02, "gamma": 0.3, "output_gamma": 10}
    report = cross_check(
        FunctionalRegressor(loss, fit_intercept=False, tol=1e-7, **settings), *gappy
    )
    assert report.ok
    assert [row.solver for row in report.results] == solvers
    objective = oracle.primal(loss, *gappy, **settings)[1]
    assert_allclose([row.objective for row in report.results], objective, rtol=1e-6)


class Zone(ConvexFunction):
    """An indicator, written with no allowance for rounding."""

    finite = False

    def conic(self, R, mu):
        return 0, [cp.abs(R) <= 0.1]

    def value(self, R, mu):
        return np.where(np.abs(R).max(axis=1) <= 0.1, 0, np.inf)

    def proximal(self, R, step, mu):
        return R.clip(-0.1, 0.1)


def test_an_indicator_atom(gappy):
    report = cross_check(FunctionalRegressor(SquaredNorm() | Zone()), *gappy)
    built_in = FunctionalRegressor(SquaredNorm() | Ball(np.inf, 0.1)).fit(*gappy)
    assert report.ok
    assert_allclose([row.objective for row in report.results], built_in.objective_, rtol=1e-7)


def test_an_atom_that_couples_locations(gappy):
    class Range(ConvexFunction):
        def conic(self, R, mu):
            return cp.max(R, axis=1) - cp.min(R, axis=1)

    check_function(Range())
    assert FunctionalRegressor(SquaredNorm() + 0.1 * Range()).fit(*gappy).duality_gap_ < 1e-8


def test_a_conjugate_that_is_too_small_gets_no_certificate(data):
    class Loose(Cubic):
        def conjugate(self):
            return 0.5 * Cubic().conjugate()

    with pytest.warns(ConvergenceWarning):
        FunctionalRegressor(Loose()).fit(*data)


def test_a_derived_conjugate_has_its_closed_form(rng):
    A, w = rng.normal(size=(3, 4)), rng.uniform(0.2, 1, 4)
    assert_allclose(Cubic().conjugate()(A, w), np.average(np.abs(A) ** 1.5, 1, w) / 1.5, rtol=1e-6)


class WrongProx(Slopes):
    def proximal(self, R, step, mu):
        return super().proximal(R, 1.0, mu)


class WrongConjugate(Slopes):
    def conjugate(self):
        return Ball(np.inf, self.up)


class UnweightedValue(Slopes):
    def value(self, R, mu):
        return np.mean(np.maximum(self.up * R, -self.down * R), axis=1)


class InPlace(Slopes):
    def proximal(self, R, step, mu):
        R -= R.clip(-step * self.down, step * self.up)
        return R


class WrongTrait(Slopes):
    radial = True


@pytest.mark.parametrize(
    ("atom", "fault"),
    [
        (WrongProx, "proximal map"),
        (WrongConjugate, "conjugate"),
        (UnweightedValue, "value"),
        (InPlace, "proximal map"),
        (WrongTrait, "radial"),
    ],
)
def test_check_function_names_the_fault(atom, fault):
    with pytest.raises(AssertionError, match=fault):
        check_function(atom(0.3, 0.4))


def test_an_atom_that_is_no_loss_is_refused(data):
    class Raised(Cubic):
        def conic(self, R, mu):
            return super().conic(R, mu) + 1

    with pytest.raises(ValueError, match="not zero, at 0"):
        FunctionalRegressor(Raised()).fit(*data)
    with pytest.raises(ValueError, match="negative values"):
        FunctionalRegressor(Slopes(-0.1, 0.4)).fit(*data)


def test_a_users_name_for_an_expression():
    @dataclass(frozen=True)
    class Mine(Loss):
        width: float

        def expression(self):
            return self.width * Norm(1) | SquaredNorm()

    assert {Mine(0.1)} == {Huber(0.1)}
    assert FunctionalRegressor(Mine(0.1)).set_params(loss__width=2).loss == Huber(2)
