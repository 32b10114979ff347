"""Losses without a square part: the fast path inside an augmented Lagrangian."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.fit.problem.certificate import certify, conjugate_at
from convfor.fit.problem.problem import Problem
from convfor.fit.problem.solution import Monitor, Settings, Solution, WarmStart
from convfor.fit.solvers.curvature import InverseHessian
from convfor.fit.solvers.lbfgs import minimise
from convfor.fit.solvers.ridge import starting_point
from convfor.functions.calculus.envelope import Envelope

_MAX_ITER = 50_000
_MAX_ROUNDS = 2000
# δ, in units of Y's size. A smaller one takes fewer rounds, and more steps in each.
_FIRST_DELTA, _USUAL_DELTA, _LEAST_DELTA = 0.16, 0.03, 1e-5


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Fit Y + δA under (1/2δ)‖·‖² □ L, take its gradient as the new A, and repeat."""
    monitor, unit = Monitor(settings, _MAX_ITER), problem.delta
    delta, budget, A = _FIRST_DELTA * unit, monitor.max_iter, np.zeros(problem.Y.shape)
    if start and start.dual is not None:
        A, delta = start.dual, (_USUAL_DELTA * unit if start.settled else delta)
    C = starting_point(problem, delta) if start is None else start.coef
    inner_tol, spent, last_gap = 1e-2, 0, np.inf
    hessian = InverseHessian(problem.hessian, problem.lam, delta)
    for _ in range(_MAX_ROUNDS):
        smoothed = replace(problem, Y=problem.Y + delta * A, envelope=Envelope(delta, problem.loss))
        inner = minimise(smoothed, C, hessian, inner_tol, budget - spent)
        C, A, steps = inner.coef, inner.dual, inner.n_iter
        spent += max(steps, 1)
        witness = smoothed.residuals(C) - delta * A
        solution = certify(problem, C, A, conjugate_at(problem, A, witness))
        monitor.record(solution.relative_gap)
        gap = solution.relative_gap
        if gap <= settings.tol or spent >= budget:
            break
        stalled = gap > last_gap / 2 and steps < 20
        if delta > (_LEAST_DELTA if stalled else _USUAL_DELTA) * unit:
            delta /= 2
            hessian = InverseHessian(problem.hessian, problem.lam, delta, hessian.rho / 2)
        last_gap, inner_tol = gap, min(inner_tol, gap / 10)
    return monitor.finish(solution, spent)
