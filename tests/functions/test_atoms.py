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
    Poisson,
    SquaredNorm,
    TotalVariation,
    Trend,
    check_function,
    cross_check,
    from_cvxpy,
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
        (Slopes(0.1, 0.4), ["cvxpy", "lagrangian"]),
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
    assert (report.primal is not None) == (solvers == ["cvxpy"])
    objective = oracle.primal(loss, *gappy, **settings)[1]
    assert_allclose([row.objective for row in report.results], objective, rtol=1e-6)


class Zone(ConvexFunction):
    """An indicator, written with no allowance for rounding."""

    finite = False
    symmetric = True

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


class Offset(ConvexFunction):
    finite = False

    def conic(self, R, mu):
        return 0, [cp.diff(R, axis=1) == 0]


class Jumps(ConvexFunction):
    """Its NumPy methods take the zeros at gaps for data."""

    def conic(self, R, mu):
        return cp.sum(cp.abs(cp.diff(R, axis=1)), axis=1)

    def value(self, R, mu):
        return np.abs(np.diff(R)).sum(axis=1)

    def proximal(self, R, step, mu):
        return TotalVariation().prox(R, step, np.broadcast_to(mu, R.shape) + 1e-300)


class Bends(ConvexFunction):
    """Closing up the gaps would give another function than minimising them out."""

    def conic(self, R, mu):
        return cp.sum(cp.square(cp.diff(R, 2, axis=1)), axis=1)

    def value(self, R, mu):
        return (np.diff(R, 2) ** 2).sum(axis=1)


@dataclass(frozen=True)
class PerLocation(ConvexFunction):
    scales: tuple

    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu * np.array(self.scales), cp.abs(R)), axis=1)


def test_gaps_are_minimised_out():
    assert (SquaredNorm() | Offset())([3, 3, 3, 3], weights=[1, 1, 0, 1]) < 1e-9
    assert Jumps()([3, 9, 4], weights=[1, 0, 1]) == 1
    assert Bends()([0, 9, 2, 3], weights=[1, 0, 1, 1]) < 1e-9
    assert_allclose(Bends()([[5.0]]), 0, atol=1e-9)


GRID = np.array([0.9, 0.1, 0.5, 0.0, 0.35, 1.0, 0.6])
SCALES = (1, 2, 0.5, 3, 1, 0.2, 1.5)


@pytest.mark.parametrize(
    ("atom", "twin", "grid"),
    [
        (Offset(), Trend(0), GRID),
        (0.05 * Jumps(), 0.05 * TotalVariation(), GRID),
        (from_cvxpy(lambda r, mu: 0.05 * cp.norm1(cp.diff(r))), 0.05 * TotalVariation(), GRID),
        (from_cvxpy(lambda r, mu: (0, [cp.diff(r) == 0])), Trend(0), GRID),
        (0.1 * PerLocation(SCALES), 0.1 * Norm(1).weighted(SCALES), np.sort(GRID)),
    ],
    ids=["offset", "jumps", "declared jumps", "declared offset", "per location"],
)
def test_an_atom_sees_the_observed_points_in_order(atom, twin, grid, gappy):
    X, Y = gappy[0], gappy[1].copy()
    Y[:, 2] = Y[0, 1:] = Y[1, 2:] = np.nan
    Y[0, 0] = Y[1, 0] = Y[1, 1] = 1.5
    check_function(atom)
    settings = {"lam": 0.01, "gamma": 0.3, "output_gamma": 10, "grid": grid}
    model = FunctionalRegressor(SquaredNorm() | atom, fit_intercept=False, tol=1e-7, **settings)
    objective = oracle.primal(SquaredNorm() | twin, X, Y, **settings)[1]
    assert_allclose(model.fit(X, Y).objective_, objective, rtol=1e-6)


def test_values_for_each_location_must_fit_the_grid(data):
    with pytest.raises(ValueError, match="fails on curves of 7 points"):
        FunctionalRegressor(PerLocation((1, 2, 3))).fit(*data)
    with pytest.raises(ValueError, match="grid is not in that order"):
        FunctionalRegressor(PerLocation(SCALES), grid=GRID).fit(*data)


def test_a_declared_atom_knows_whether_it_is_finite():
    def with_a_helper(r, mu):
        top = cp.Variable()
        return top, [cp.abs(r) <= top]

    assert_allclose(from_cvxpy(with_a_helper)([1, -4]), 4)
    assert from_cvxpy(with_a_helper).finite
    assert from_cvxpy(lambda r, mu: mu @ (r**6 + cp.exp(r**2) - 1)).finite
    assert not from_cvxpy(lambda r, mu: (0, [r <= 100])).finite
    assert not from_cvxpy(lambda r, mu: -mu @ cp.log(1 - cp.square(r))).finite
    with pytest.raises(TypeError, match="one number for the curve"):
        from_cvxpy(lambda r, mu: cp.abs(r))([1, 2])


class LogCosh(ConvexFunction):
    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu, cp.logistic(2 * R) - R - np.log(2)), axis=1)

    def value(self, R, mu):
        return (mu * (np.logaddexp(R, -R) - np.log(2))).sum(axis=1)

    def gradient(self, R, mu):
        return np.tanh(R)


class SteepExponential(Exponential):
    def gradient(self, R, mu):
        return np.expm1(R)


@pytest.mark.parametrize("loss", [LogCosh(), SquaredNorm() | 30 * LogCosh()], ids=repr)
def test_a_gradient_gives_the_fast_path(loss, gappy):
    check_function(loss)
    settings = {"lam": 0.02, "gamma": 0.3, "output_gamma": 10}
    model = FunctionalRegressor(loss, fit_intercept=False, **settings).fit(*gappy)
    assert model.solver_ in ("lbfgs", "lagrangian")
    assert_allclose(model.objective_, oracle.primal(loss, *gappy, **settings)[1], rtol=1e-6)


@pytest.mark.parametrize("atom", [LogCosh(), SteepExponential()], ids=repr)
@pytest.mark.parametrize("step", [1e-3, 1, 1e3])
def test_a_gradient_gives_the_proximal_map(atom, step, rng):
    R = rng.normal(size=(5, 30)) * [[0], [1e-6], [1], [30], [1000]]
    U = atom.prox(R, step)
    assert_allclose(U + step * atom.gradient(U, None), R, rtol=1e-7, atol=1e-7)


def test_check_function_finds_a_wrong_gradient():
    class Halved(LogCosh):
        def gradient(self, R, mu):
            return np.tanh(R) / 2

    with pytest.raises(AssertionError, match="gradient"):
        check_function(Halved())


@pytest.mark.parametrize("cap", [1e-3, 1, 1e4])
def test_an_atom_that_is_not_convex_is_refused(cap, data):
    class Capped(Cubic):
        def value(self, R, mu):
            return (mu * np.minimum(R**2, cap**2)).sum(axis=1) / 2

        def proximal(self, R, step, mu):
            return np.where(cap**2 * (1 + step) >= R**2, R / (1 + step), R)

    for atom in (Capped(), from_cvxpy(lambda r, mu: mu @ cp.sqrt(cp.abs(r)))):
        with pytest.raises(ValueError, match="not convex"):
            FunctionalRegressor(SquaredNorm() | atom).fit(*data)
        with pytest.raises(AssertionError, match="not convex"):
            check_function(atom)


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


def above(r, mu, a):
    t = cp.Variable(len(mu))
    return a * a * (mu @ t), [t >= cp.exp(r / a) - r / a - 1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda r, mu, a: mu @ (0.9 * cp.pos(r) ** 2 + 0.1 * cp.neg(r) ** 2),
        lambda r, mu, a: mu @ (cp.huber(r, 0.1 * a) + a * cp.abs(r)),
        lambda r, mu, a: cp.sum_squares(cp.diff(r)) + cp.quad_form(r, np.diag(mu)),
        above,
    ],
)
def test_an_atom_gives_the_same_fit_in_any_unit(fn, data):
    def predicted(a):
        loss = from_cvxpy(lambda r, mu: fn(r, mu, a))
        return FunctionalRegressor(loss, tol=1e-7).fit(X, a * Y).predict(X) / a

    X, Y = data[0][:6], data[1][:6]
    assert_allclose([predicted(1e-4), predicted(1e4)], [predicted(1)] * 2, atol=1e-4)


def test_an_atom_whose_value_overflows_is_still_finite(data):
    class Steep(ConvexFunction):
        def conic(self, R, mu):
            return cp.sum(cp.multiply(mu, cp.exp(90 * R) - 90 * R - 1), axis=1)

    X, Y = data[0][:4], data[1][:4]
    assert FunctionalRegressor(Steep() | Norm(1), tol=1e-6).fit(X, Y).duality_gap_ < 1e-6


def test_a_declared_atom_sees_y_and_theta(gappy, rng):
    (X, Y), grid = gappy, rng.permutation(7) / 7
    settings = {"lam": 1e-2, "gamma": 0.5, "output_gamma": 10, "grid": grid, "fit_intercept": False}
    located = from_cvxpy(lambda r, mu, theta: mu @ cp.square(cp.multiply(1 + theta, r)) / 2)
    counted = from_cvxpy(lambda r, mu, y: mu @ (cp.exp(y - r) - cp.multiply(y, y - r) + y * y))
    for loss, same, scale in (
        (located, SquaredNorm().weighted(1 + grid), np.asarray),
        (counted | Norm(1), Poisson() | Norm(1), np.exp),
    ):
        F = FunctionalRegressor(loss, **settings).fit(X, Y * Y).predict(X)
        expected = FunctionalRegressor(same, **settings).fit(X, Y * Y).predict(X)
        assert_allclose(scale(F), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(ValueError, match="Pass them as y="):
        counted([1, 2])


def test_a_refusal_names_the_true_cause(data):
    class WorstCurve(ConvexFunction):
        def conic(self, R, mu):
            return cp.max(cp.abs(R)) * np.ones(len(mu))

    class PerEntry(ConvexFunction):
        def conic(self, R, mu):
            return cp.sum(cp.multiply(mu * np.ones((12, 7)), cp.square(R)), axis=1)

    for atom, cause in ((WorstCurve(), "the other curves"), (PerEntry(), "any number of curves")):
        with pytest.raises(ValueError, match=cause):
            FunctionalRegressor(atom).fit(*data)


@pytest.mark.parametrize("fn", [lambda r: 0, lambda r, mu, t: 0, lambda r, y, t: 0])
def test_a_function_with_other_parameters_is_refused_at_once(fn):
    with pytest.raises(TypeError, match="parameters y and theta"):
        from_cvxpy(fn)


@pytest.mark.parametrize(
    "fn",
    [
        lambda r, mu, y=None: mu @ cp.square(r / y),
        lambda r, *, y: cp.sum_squares(r / y) / 2,
        lambda r, y, mu: mu @ cp.square(r / y),
        lambda r, weights, y: weights @ cp.square(r / y),
    ],
)
def test_y_is_passed_by_its_name_wherever_it_stands(fn):
    assert from_cvxpy(fn)([1.0, 1.0], y=[10, 10]) == pytest.approx(0.01)


def test_a_constant_named_theta_or_y_is_kept():
    atom = from_cvxpy(lambda r, mu, theta=0.9, y=2: theta * y * (mu @ cp.abs(r)))
    assert atom([1.0, -3.0]) == pytest.approx(0.9 * 2 * 2)


@pytest.mark.parametrize("fn", [lambda r, y: y @ cp.abs(r), lambda r, theta: theta @ cp.abs(r)])
def test_the_second_of_two_parameters_gets_the_weights_under_any_name(fn):
    with pytest.warns(UserWarning, match="gets the weights"):
        atom = from_cvxpy(fn)
    assert atom([1.0, -3.0], weights=[3, 1]) == pytest.approx(1.5)


def test_a_quantile_atom_may_need_a_solver_for_its_value():
    class Check(ConvexFunction):
        quantile = 0.7

        def conic(self, R, mu):
            top = cp.Variable(R.shape)
            return cp.sum(cp.multiply(mu, top), axis=1), [top >= 0.7 * R, top >= -0.3 * R]

    assert_allclose(Check()([1, -2]), (0.7 + 0.6) / 2, rtol=1e-7)
    assert (2 * Check()).quantile == pytest.approx(0.7)


def test_symmetry_is_tried_only_when_it_is_asked_for():
    tables = []

    class Watched(LogCosh):
        def value(self, R, mu):
            tables.append(R)
            return super().value(R, mu)

    f = (SquaredNorm() | 2 * Watched()).simplify()
    assert f.finite and not tables
    assert f.symmetric
    assert not (SquaredNorm() | 2 * Slopes(0.1, 0.4)).symmetric


def test_a_conjugate_is_derived_through_power_cones(rng):
    class Power(ConvexFunction):
        def conic(self, R, mu):
            top = cp.Variable(R.shape)
            cone = cp.PowCone3D(cp.vec(top, "C"), np.ones(R.size), cp.vec(R, "C"), 1 / 3)
            return cp.sum(cp.multiply(mu / 3, top), axis=1), [cone]

    A = rng.normal(size=(2, 4))
    assert_allclose(Power().conjugate()(A), np.mean(np.abs(A) ** 1.5, axis=1) / 1.5, rtol=1e-6)
