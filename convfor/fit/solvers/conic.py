"""The exact reference: the dual as a CVXPY program, assembled from the symbolic conjugate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convfor.fit.problem.certificate import certify, conjugate_at, smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.conic import cp
from convfor.functions.cvxpy_solve import attempts, iteration_limit
from convfor.functions.evaluation import feasible


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """Solve the dual, tightening the conic solver's tolerance until the gap meets ``tol``."""
    recipe = monitor.recipe
    name = str(recipe.cvxpy_solver).upper()  # as CVXPY spells it
    installed = cp.installed_solvers()
    if name not in installed:
        raise ValueError(
            f"cvxpy_solver={recipe.cvxpy_solver!r} is not installed. Pass one of {installed}."
        )
    monitor.max_iter = recipe.max_iter or iteration_limit(name)
    if not (problem.envelope or problem.loss.has_value):
        costs = problem.loss.value(problem.Y, problem.weights.mu)
        if costs.max() <= 1e-11 * problem.size**2 / problem.delta:  # zero, to a solver's accuracy
            return problem.zero()
    program, certified = _scaled_dual(problem)
    accuracy = 1e-10 if name == "CLARABEL" else min(max(recipe.tol / 10, 1e-9), 1e-5)
    found = []
    n_iter = 0
    for outcome in attempts(program, [name], accuracy, monitor.max_iter):
        n_iter += outcome.n_iter
        if not outcome.has_point:
            break
        found.append(certified())
        monitor.record(found[-1].relative_gap)
        if found[-1].relative_gap <= recipe.tol:
            break
    if not found:
        if outcome.status == "solver_error":
            raise ValueError(
                f"cvxpy_solver={name!r} failed on this problem ({outcome.reason}). "
                "Try 'SCS' or 'CLARABEL'."
            )
        zero = problem.zero()
        found = [certify(problem, zero.coef, zero.dual, np.zeros(len(problem.Y)))]
    best = min(found, key=lambda solution: solution.relative_gap)
    return replace(best, reason=outcome.reason, n_iter=n_iter)


def _scaled_dual(problem: Problem) -> tuple[cp.Problem, Callable[[], Solution]]:
    """The dual in numbers of order one, and a function that certifies what a solver leaves in it.

    Y is measured in its typical size, and A in the slope of the loss there. The objective is
    multiplied by the number of entries, so that each of them weighs about 1.
    """
    size = problem.size
    slope = problem.loss.slope(size)
    weights = problem.weights
    n, m = problem.Y.shape
    conjugate = problem.loss.rescaled(1 / (size * slope), 1 / size).conjugate().simplify()
    A = cp.Variable((n, m), name="A")
    form = conjugate.form(A, np.broadcast_to(weights.mu, (n, m)))
    # The coefficients are scaled so that their penalty is ‖C‖²/2.
    C = cp.Variable(problem.shape, name="C")
    gain = np.sqrt(n * m * slope / (problem.lam * size))
    omega = weights.table()
    pullback, constraints = problem.design.adjoint_conic(cp.multiply(n * omega, A), gain / n)
    constraints += [pullback == C, *form.constraints]
    if not omega.all():
        constraints.append(A[np.nonzero(omega == 0)] == 0)
    data = cp.sum(cp.multiply(n * m / size * omega * problem.Y, A))
    objective = data - (n * m * weights.curves) @ form.value - cp.sum_squares(C) / 2

    def certified() -> Solution:
        """The program's C, with the best feasible A at hand."""
        coef = C.value * slope / (gain * problem.lam)
        scaled = weights.mask(np.array(A.value))
        candidates = [smooth_solution(problem, coef)] if problem.envelope else []
        if problem.loss.has_prox and problem.loss.has_value:
            # One proximal step lands on an exact pair of a point and a subgradient.
            shifted = problem.residuals(coef) + size * scaled
            Z = Envelope(size / slope, problem.loss).inlier_part(shifted, weights.mu)
            dual = Z * (slope / size)
            conjugates = conjugate_at(problem, dual, shifted - Z)
            candidates.append(certify(problem, coef, dual, conjugates))
        else:
            scaled, conjugates = feasible(conjugate, scaled, weights.mu, form.solved())
            candidates.append(certify(problem, coef, slope * scaled, size * slope * conjugates))
        return min(candidates, key=lambda candidate: candidate.relative_gap)

    return cp.Problem(cp.Maximize(objective), constraints), certified
