"""The exact reference: the dual as a CVXPY program, assembled from the symbolic conjugate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..functions import ConvexFunction, Envelope, feasible
from ..functions.conic import Form
from ..functions.conic import solve as solve_program
from ..numerics import Array
from ..problem import Problem, Progress, Settings, Solution, certify, conjugate_at, smooth_solution

_MAX_ITER = {"SCS": 20_000, "CLARABEL": 200, "OSQP": 100_000, "HIGHS": 100_000}


@dataclass(frozen=True)
class DualProgram:
    """The dual of a problem in which Y is measured in ``size`` and A in ``unit``."""

    program: Any  # cvxpy.Problem
    dual: Any  # A / unit
    coef: Any  # C · λ^½ / (size · unit)^½, times a gain
    conjugate: ConvexFunction
    form: Form


def assemble(
    problem: Problem,
    size: float = 1.0,
    unit: float = 1.0,
    gain: float = 1.0,
    columns: Array | None = None,
) -> DualProgram:
    """Build the program that maximises gain·D(A) / (size·unit).

    Its variable "A" has its columns in the order of the numbers ``columns``, if they are given.
    """
    import cvxpy as cp

    shape, weights = problem.Y.shape, problem.weights
    omega = weights.table()
    conjugate = problem.loss.rescaled(1 / (size * unit), 1 / size).conjugate().simplify()
    A: Any = cp.Variable(shape, name="A")
    if columns is not None and (np.diff(columns) < 0).any():
        A = A[:, np.argsort(np.argsort(columns))]
    form = conjugate.form(A, np.broadcast_to(weights.mu, shape))

    n, C = shape[0], cp.Variable(problem.shape, name="C")
    strength = np.sqrt(gain * unit / (problem.lam * size))
    pull, constraints = problem.design.adjoint_conic(cp.multiply(n * omega, A), strength / n)
    constraints += [pull == C, *form.constraints]
    if weights.observed is not None and not weights.observed.all():
        constraints.append(A[np.nonzero(~weights.observed)] == 0)
    data = cp.sum(cp.multiply(gain / size * omega * problem.Y, A))
    objective = data - (gain * weights.curves) @ form.value - cp.sum_squares(C) / 2
    return DualProgram(cp.Problem(cp.Maximize(objective), constraints), A, C, conjugate, form)


def solve(problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """Solve the dual, tightening the conic solver's tolerance until the gap meets ``tol``."""
    import cvxpy as cp

    name = check_installed(settings.cvxpy_solver)
    progress = Progress(settings, _MAX_ITER.get(name, _MAX_ITER["SCS"]))
    size, unit, gain = problem.size, problem.loss.slope(problem.size), float(problem.Y.size)
    if not (problem.envelope or problem.loss.has_value):
        costs = problem.loss.value(problem.Y, problem.weights.mu)
        if costs.max() <= 1e-11 * size * unit:  # zero, to a solver's accuracy
            return progress.finish(problem.zero(), 1)
    dual = assemble(problem, size, unit, gain)
    best, n_iter = None, 0
    for options in _attempts(name, settings.tol, progress.max_iter):
        try:
            # HiGHS also counts the pivots that find its first point, which no limit applies to.
            n_iter += min(solve_program(dual.program, name, **options), progress.max_iter)
        except cp.SolverError as error:
            if best is not None:
                break
            raise ValueError(
                f"cvxpy_solver={name!r} failed on this problem ({error}). Try 'SCS' or 'CLARABEL'."
            ) from error
        if dual.dual.value is None:
            break
        C = dual.coef.value * np.sqrt(size * unit / (gain * problem.lam))
        solution = _certified(problem, dual, C, size, unit)
        progress.record(solution.relative_gap)
        if best is None or solution.relative_gap < best.relative_gap:
            best = solution
        if best.relative_gap <= settings.tol or dual.program.status != cp.OPTIMAL:
            break
    if best is None:
        zero = problem.zero()
        best = certify(problem, zero.coef, zero.dual, np.zeros(len(problem.Y)))
    return progress.finish(best, n_iter)


def check_installed(name: Any) -> str:
    """CVXPY's spelling of a conic solver's name."""
    import cvxpy as cp

    if str(name).upper() not in ("SCS", *(installed := cp.installed_solvers())):
        raise ValueError(f"cvxpy_solver={name!r} is not installed. Pass one of {installed}.")
    return str(name).upper()


def _attempts(name: str, tol: float, max_iter: int) -> list[dict[str, Any]]:
    """Options for the conic solver, each tighter than the one before."""
    first = min(max(tol / 10, 1e-9), 1e-5)
    if name in ("SCS", "OSQP"):
        limit = {"max_iters" if name == "SCS" else "max_iter": max_iter}
        return [{"eps_abs": e, "eps_rel": e, **limit} for e in (first, first / 30, first / 1000)]
    if name == "CLARABEL":
        return [
            {"tol_gap_abs": eps, "tol_gap_rel": eps, "tol_feas": eps, "max_iter": max_iter}
            for eps in (1e-10, 1e-13)
        ]
    if name == "HIGHS":
        limits = {f"{method}_iteration_limit": max_iter for method in ("qp", "simplex", "ipm")}
        return [
            {f"{side}_feasibility_tolerance": eps for side in ("primal", "dual")} | limits
            for eps in (first, 1e-10)
        ]
    return [{}]


def _certified(problem: Problem, dual: DualProgram, C: Array, size: float, unit: float) -> Solution:
    """Certify the program's C with the best feasible A at hand."""
    mu, loss = problem.weights.mu, problem.loss
    scaled = problem.weights.mask(np.array(dual.dual.value))
    candidates = [smooth_solution(problem, C)] if problem.envelope else []
    if loss.has_prox and loss.has_value:
        # One proximal step lands on an exact pair of a point and a subgradient.
        delta = size / unit
        shifted = problem.residuals(C) + size * scaled
        Z = Envelope(delta, loss).inlier_part(shifted, mu)
        A, conjugates = Z / delta, conjugate_at(problem, Z / delta, shifted - Z)
    else:
        scaled, conjugates = feasible(dual.conjugate, scaled, mu, dual.form.solved())
        A, conjugates = unit * scaled, size * unit * conjugates
    candidates.append(certify(problem, C, A, conjugates))
    return min(candidates, key=lambda candidate: candidate.relative_gap)
