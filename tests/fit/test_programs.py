"""The editable primal, and the judging of users' solvers."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import huber
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from convfor import (
    ConvexFunction,
    FunctionalRegressor,
    Huber,
    Norm,
    SquaredNorm,
    TotalVariation,
    cross_check,
    load,
    plot,
)
from convfor.kernels import Concurrent, Gaussian

SMALL = {"lam": 1e-2, "gamma": 0.3, "output_gamma": 10, "fit_intercept": False}
GRID = np.array([0.5, 0.1, 0.9, 0.0, 0.3, 1.0, 0.75])


@pytest.fixture
def holes(gappy):
    """Gaps, an empty curve, and a location that no curve observes."""
    Y = gappy[1].copy()
    Y[4] = Y[:, 2] = np.nan
    return gappy[0], Y


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": Huber(0.2)},
        {"loss": Norm(1), "output_kernel": "identity"},
        {"loss": SquaredNorm() | 0.02 * TotalVariation(), "grid": GRID},
        {"kernel": Gaussian() + Concurrent({range(3): 1}, n_components=9), "grid": GRID},
        {"n_components": 5, "output_kernel": np.eye(7) + 1, "quadrature": np.arange(7)},
    ],
    ids=lambda settings: "-".join(settings),
)
@pytest.mark.parametrize("scale", [1, 1e5])
def test_unedited_it_is_the_fit(settings, scale, holes):
    X, Y = holes[0], scale * holes[1]
    model = FunctionalRegressor(**settings).fit(X, Y)
    solved = model.primal(X, Y, at=X[:2] + 1).solve()
    assert_allclose(solved.objective_, model.objective_, rtol=1e-6)
    assert_allclose(solved.predict(X), model.predict(X), atol=2e-3 * scale)
    assert_allclose(solved.dual_coef_, model.dual_coef_, atol=0.01 * abs(model.dual_coef_).max())


@pytest.mark.parametrize("kernel", ["rbf", Gaussian() + Concurrent({range(3): 1}, n_components=9)])
def test_the_primal_problem_has_the_objective_and_the_coefficients(kernel, gappy):
    X, Y = gappy[0], 30 * gappy[1]
    model = FunctionalRegressor(Huber(6), kernel=kernel, tol=1e-12, **SMALL).fit(X, Y)
    program = model.primal(X, Y)
    assert_allclose(program.problem.solve("CLARABEL"), model.objective_, rtol=1e-7)
    assert_allclose(program.fitted.value, model.predict(X), atol=1e-2)
    cost = np.nanmean(huber(6, Y - model.predict(X)))
    C = program.problem.var_dict["C"]
    assert_allclose(cost + 1e-2 / 2 * np.sum(C.value**2), model.objective_, rtol=1e-5)
    # A further penalty on ‖C‖² is a larger λ.
    shrunk = program.solve(penalty=0.01 * cp.sum_squares(C))
    assert_allclose(shrunk.objective_, model.set_params(lam=0.03).fit(X, Y).objective_, rtol=1e-6)


def test_edits_at_new_inputs_and_unseen_locations_are_exact(holes, rng, tmp_path):
    """The truth is a program over the values at all inputs, on the whole grid."""
    (X, Y), new = holes, rng.normal(size=(2, 3))

    def edits(fitted, predicted):
        rules = [predicted[0] >= 2, fitted[:, 2] == 0.5, fitted[4] <= 0.5]
        return rules, 0.1 * cp.norm1(predicted[1] - 1)

    left, right = (
        np.linalg.cholesky(rbf_kernel(points, gamma=width))
        for points, width in ((np.vstack([X, new]), 0.3), (GRID[:, None], 10))
    )
    C, seen = cp.Variable((14, 7)), np.nonzero(~np.isnan(Y))
    F = left @ C @ right.T
    rules, penalty = edits(F[:12], F[12:])
    cost = cp.mean(cp.huber(Y[seen] - F[seen], 0.2)) / 2 + 1e-2 / 2 * cp.sum_squares(C)
    objective = oracle.minimum(cost + penalty, rules)

    original = FunctionalRegressor(Huber(0.2), grid=GRID, **SMALL)
    program = original.primal(X, Y, at=new)
    program.solve(*edits(program.fitted, program.predicted)).save(tmp_path / "edited")
    model = load(tmp_path / "edited")
    assert_allclose(model.predict(np.vstack([X, new])), F.value, atol=1e-4)
    assert_allclose(model.objective_, objective, rtol=1e-7)
    assert np.isnan(model.duality_gap_)
    assert not hasattr(original, "dual_coef_")


def test_own_locations_are_constrained_on_the_grid(gappy, rng):
    (X, Y), locations = gappy, rng.random((12, 7))
    program = FunctionalRegressor(grid=[0, 0.5], output_gamma=9).primal(X, Y, locations=locations)
    assert_allclose(program.solve([program.fitted[:, 0] == 3]).predict(X)[:, 0], 3, atol=1e-6)


def test_bad_edits_are_named(data):
    program = FunctionalRegressor().primal(*data)
    free = cp.Variable()
    for edit, message in [
        (([program.fitted >= 1, program.fitted[0, 0] <= 0],), "infeasible"),
        (([program.fitted >= 0, cp.abs(program.fitted) >= 1],), "Constraint 1 is not convex"),
        (((), -cp.sum_squares(program.fitted)), "penalty is not convex"),
        (((), cp.abs(program.fitted)), "penalty has shape"),
        (((), free), "unbounded"),
    ]:
        with pytest.raises(ValueError, match=message):
            program.solve(*edit)
    with pytest.raises(ValueError, match="at=X_new"):
        _ = program.predicted
    assert program.solve().score(*data) > 0.5


def ascent(problem, steps=1500):
    K, T, weights = problem.input_gram, problem.output_gram, problem.weights
    step = problem.lam / (np.linalg.norm(K, 2) * np.linalg.norm(T, 2) * weights.max())
    A = np.zeros(problem.Y.shape)
    for _ in range(steps):
        slope = problem.Y - K @ (weights * A) @ T / problem.lam
        A = np.clip((A + step * slope) / (1 + step), -0.2, 0.2)
    return A


def test_the_arrays_are_whole_and_the_certificate_is_p_and_d(holes, rng):
    X, Y = holes
    model = FunctionalRegressor(Huber(0.2), grid=GRID, **SMALL | {"fit_intercept": True})
    problem, seen = model.problem(X, Y), ~np.isnan(Y)
    K, T = rbf_kernel(X, gamma=0.3) + 1, rbf_kernel(GRID[:, None], gamma=10)
    assert_allclose(problem.input_gram, K, atol=1e-9)
    assert_allclose(problem.output_gram, T, atol=1e-9)
    assert_allclose(problem.weights, seen / seen.sum())
    assert_allclose(problem.Y, np.nan_to_num(Y - model.fit(X, Y).intercept_))

    A = rng.uniform(-0.2, 0.2, Y.shape)
    B = A * problem.weights
    F = K @ B @ T / 1e-2
    P = cp.huber((problem.Y - F)[seen], 0.2).value.mean() / 2 + np.vdot(B, F) / 2
    D = np.vdot(B, problem.Y - A / 2 - F / 2)
    objective, gap = problem.certify(A)
    assert_allclose(objective, P)
    assert (P - D) / P <= gap < 50 * (P - D) / P
    with pytest.raises(ValueError, match="A has shape"):
        problem.certify(A.T)


def test_a_concurrent_term_is_among_the_arrays(holes):
    kernel = Gaussian() + Concurrent({range(3): 1}, n_components=9)
    p = FunctionalRegressor(kernel=kernel).problem(*holes)
    extra = p.concurrent.reshape(-1, 9)
    K = np.kron(p.input_gram, p.output_gram) + extra @ extra.T
    A = np.linalg.solve(np.eye(84) + K * p.weights.ravel() / p.lam, p.Y.ravel())
    assert p.certify(A.reshape(12, 7)).gap < 1e-10


def test_users_solvers_are_judged(holes):
    def vandal(problem):
        problem.Y *= 2
        return ascent(problem)

    own = {
        "right": ascent,
        "vandal": vandal,
        "hasty": lambda problem: ascent(problem, 5),
        "outside": lambda problem: 1.001 * ascent(problem),
        "lost": lambda problem: np.nan * problem.Y,
        "again": ascent,
    }
    report = cross_check(FunctionalRegressor(Huber(0.2), **SMALL), *holes, solvers=own)
    passed = [row.solver for row in report.results if row.converged and row.agrees]
    assert passed == ["cvxpy", "lbfgs", "fista", "right", "again"]
    assert str(report).count("INFEASIBLE") == 2
    line = plot.convergence(report).lines[3]
    assert_array_equal(
        line.get_xydata(), [[report.results[3].seconds, max(report.results[3].gap, 1e-17)]]
    )


@dataclass(frozen=True)
class Quartic(ConvexFunction):
    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu, cp.power(R, 4)), axis=1)


class Misdeclared(Quartic):
    def conjugate(self):
        return SquaredNorm()


@pytest.mark.parametrize("atom", [Quartic, Misdeclared])
def test_a_loss_that_only_cvxpy_takes_is_checked_against_the_primal(atom, gappy):
    report = cross_check(FunctionalRegressor(atom(), tol=1e-6, **SMALL), *gappy)
    assert [line.split()[0] for line in str(report).splitlines()[1:]] == ["cvxpy", "primal"]
    assert_allclose(
        report.primal.objective,
        oracle.primal(Quartic(), *gappy, lam=1e-2, gamma=0.3, output_gamma=10)[1],
        rtol=1e-6,
    )
    assert report.ok == (atom is Quartic)


def test_an_edit_of_another_program_is_refused(data):
    first, second = (FunctionalRegressor().primal(*data) for _ in range(2))
    with pytest.raises(ValueError, match="curves of another program"):
        first.solve([second.fitted >= 0])


def test_a_program_that_stops_short_warns_once(data):
    program = FunctionalRegressor(Huber(0.1), max_iter=3).primal(*data)
    with pytest.warns(ConvergenceWarning, match="may break the constraints") as seen:
        program.solve([program.fitted >= 0.5])
    assert len(seen) == 1


def test_integer_variables_are_refused_by_name(data):
    program = FunctionalRegressor().primal(*data)
    with pytest.raises(ValueError, match="no integer variables"):
        program.solve([program.fitted <= cp.Variable(boolean=True)])


def test_a_penalty_can_take_the_place_of_the_loss(data):
    program = FunctionalRegressor(0 * SquaredNorm(), fit_intercept=False).primal(*data)
    edited = program.solve(penalty=cp.mean(cp.square(program.fitted - data[1])) / 2)
    plain = FunctionalRegressor(fit_intercept=False).fit(*data)
    assert_allclose(edited.objective_, plain.objective_, rtol=1e-7)


@pytest.mark.parametrize("loss", [Huber(0.1), Norm(1), Norm(1) + Norm(2)], ids=repr)
def test_a_models_own_dual_passes_as_a_users(loss, gappy):
    model = FunctionalRegressor(loss, max_iter=50_000, tol=1e-7).fit(*gappy)
    solvers = {"own": lambda p: model.dual_coef_, "near": lambda p: 0.99 * model.dual_coef_}
    own, near = cross_check(model, *gappy, solvers=solvers).results[-2:]
    assert own.converged and own.agrees and not near.converged
    assert model.problem(*gappy).certify(model.dual_coef_).gap <= 1e-7


@pytest.mark.parametrize("lam", [1e-3, 1e-8])
@pytest.mark.parametrize("loss", [Huber(0.1), Norm(1)], ids=repr)
def test_a_certificate_bounds_the_excess_of_its_own_objective(loss, lam, gappy, rng):
    model = FunctionalRegressor(loss, lam=lam, tol=1e-7, solver="lbfgs").fit(*gappy)
    problem = model.problem(*gappy)
    for noise in (0, 1e-6, 1e-2):
        objective, gap = problem.certify(model.dual_coef_ * (1 - noise * rng.random((12, 7))))
        assert -2e-7 <= 1 - model.objective_ / objective <= gap + 1e-12
