"""The exact reference: the dual as a CVXPY program, assembled from the symbolic conjugate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.problem.certificate import certify, conjugate_at, smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Settings, Solution, WarmStart
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.conic import Form, cp
from convfor.functions.cvxpy_solve import attempts, iteration_limit
from convfor.functions.evaluation import feasible
from convfor.functions.node import Node
from convfor.numerics import Array


@dataclass(frozen=True)
class DualProgram:
    """The dual of a problem in which Y is measured in ``size`` and A in ``unit``."""

    program: cp.Problem
    dual: cp.Expression  # A / unit
    coef: cp.Variable  # C · λ^½ / (size · unit)^½, times a gain
    conjugate: Node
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
    shape = problem.Y.shape
    weights = problem.weights
    omega = weights.table()
    conjugate = problem.loss.rescaled(1 / (size * unit), 1 / size).conjugate().simplify()
    A: cp.Expression = cp.Variable(shape, name="A")
    if columns is not None and (np.diff(columns) < 0).any():
        A = A[:, np.argsort(np.argsort(columns))]
    form = conjugate.form(A, np.broadcast_to(weights.mu, shape))

    n = shape[0]
    C = cp.Variable(problem.shape, name="C")
    strength = np.sqrt(gain * unit / (problem.lam * size))
    pullback, constraints = problem.design.adjoint_conic(cp.multiply(n * omega, A), strength / n)
    constraints += [pullback == C, *form.constraints]
    if weights.observed is not None and not weights.observed.all():
        constraints.append(A[np.nonzero(~weights.observed)] == 0)
    data = cp.sum(cp.multiply(gain / size * omega * problem.Y, A))
    objective = data - (gain * weights.curves) @ form.value - cp.sum_squares(C) / 2
    return DualProgram(cp.Problem(cp.Maximize(objective), constraints), A, C, conjugate, form)


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Solve the dual, tightening the conic solver's tolerance until the gap meets ``tol``."""
    name = _installed(settings.cvxpy_solver)
    monitor = Monitor(settings, iteration_limit(name))
    size = problem.size
    unit = problem.loss.slope(size)
    gain = float(problem.Y.size)
    if not (problem.envelope or problem.loss.has_value):
        costs = problem.loss.value(problem.Y, problem.weights.mu)
        if costs.max() <= 1e-11 * size * unit:  # zero, to a solver's accuracy
            return monitor.finish(problem.zero(), 1)
    dual = assemble(problem, size, unit, gain)
    accuracy = 1e-10 if name == "CLARABEL" else min(max(settings.tol / 10, 1e-9), 1e-5)
    best = None
    n_iter = 0
    for outcome in attempts(dual.program, [name], accuracy, monitor.max_iter):
        n_iter += outcome.n_iter
        if not outcome.has_point:
            break
        C = dual.coef.value * np.sqrt(size * unit / (gain * problem.lam))
        solution = _certified(problem, dual, C, size, unit)
        monitor.record(solution.relative_gap)
        if best is None or solution.relative_gap < best.relative_gap:
            best = solution
        if best.relative_gap <= settings.tol:
            break
    if best is None:
        if outcome.status == "solver_error":
            raise ValueError(
                f"cvxpy_solver={name!r} failed on this problem ({outcome.reason}). "
                "Try 'SCS' or 'CLARABEL'."
            )
        zero = problem.zero()
        best = certify(problem, zero.coef, zero.dual, np.zeros(len(problem.Y)))
    return monitor.finish(replace(best, reason=outcome.reason), n_iter)


def _installed(name: object) -> str:
    """CVXPY's spelling of a conic solver's name."""
    installed = cp.installed_solvers()
    if str(name).upper() not in installed:
        raise ValueError(f"cvxpy_solver={name!r} is not installed. Pass one of {installed}.")
    return str(name).upper()


def _certified(problem: Problem, dual: DualProgram, C: Array, size: float, unit: float) -> Solution:
    """Certify the program's C with the best feasible A at hand."""
    mu = problem.weights.mu
    loss = problem.loss
    scaled = problem.weights.mask(np.array(dual.dual.value))
    candidates = [smooth_solution(problem, C)] if problem.envelope else []
    if loss.has_prox and loss.has_value:
        # One proximal step lands on an exact pair of a point and a subgradient.
        delta = size / unit
        shifted = problem.residuals(C) + size * scaled
        Z = Envelope(delta, loss).inlier_part(shifted, mu)
        conjugates = conjugate_at(problem, Z / delta, shifted - Z)
        candidates.append(certify(problem, C, Z / delta, conjugates))
    else:
        scaled, conjugates = feasible(dual.conjugate, scaled, mu, dual.form.solved())
        candidates.append(certify(problem, C, unit * scaled, size * unit * conjugates))
    return min(candidates, key=lambda candidate: candidate.relative_gap)
