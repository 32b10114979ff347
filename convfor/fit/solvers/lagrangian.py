"""Losses that are not smooth: L-BFGS inside an augmented Lagrangian."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.fit.problem.certificate import certify, conjugate_at
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.fit.solvers.lbfgs import InverseHessian, minimise
from convfor.fit.solvers.ridge import starting_point
from convfor.functions.calculus.convolution import Envelope

_MAX_ROUNDS = 2000
# The smoothing δ, in units of `Problem.delta`. A smaller one takes fewer rounds, and more steps in
# each. It falls from the first value to the usual one, and further only if the gap stalls.
_FIRST_DELTA = 0.16
_USUAL_DELTA = 0.03
_LEAST_DELTA = 1e-5


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """Fit Y + δA under the smooth loss (1/2δ)‖·‖² □ L, take its gradient as the new A, and repeat.

    Each round is a step of the proximal point method on the dual.
    """
    unit = problem.delta
    delta = (_USUAL_DELTA if start and start.settled else _FIRST_DELTA) * unit
    A = np.zeros(problem.Y.shape) if start is None else start.dual
    C = starting_point(problem, delta) if start is None else start.coef
    hessian = InverseHessian(problem.hessian, problem.lam, delta)
    inner_tol = 1e-2
    last_gap = np.inf
    spent = 0
    for _ in range(_MAX_ROUNDS):
        smoothed = replace(problem, Y=problem.Y + delta * A, envelope=Envelope(delta, problem.loss))
        inner = minimise(smoothed, C, hessian, inner_tol, monitor.max_iter - spent)
        C = inner.coef
        A = inner.dual
        spent += max(inner.n_iter, 1)
        # A is a subgradient of L at the part of the residuals that the square leaves to it.
        witness = smoothed.residuals(C) - delta * A
        solution = certify(problem, C, A, conjugate_at(problem, A, witness))
        monitor.record(solution.relative_gap)
        if solution.relative_gap <= monitor.tol or spent >= monitor.max_iter:
            break
        stalled = solution.relative_gap > last_gap / 2 and inner.n_iter < 20
        if delta > (_LEAST_DELTA if stalled else _USUAL_DELTA) * unit:
            delta /= 2
            hessian = InverseHessian(problem.hessian, problem.lam, delta, hessian.rho / 2)
        last_gap = solution.relative_gap
        inner_tol = min(inner_tol, last_gap / 10)
    return replace(solution, n_iter=spent)
