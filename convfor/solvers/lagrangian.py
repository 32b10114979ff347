"""Losses without a square part: the fast path inside an augmented Lagrangian."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..functions import Envelope
from ..numerics import Array
from ..problem import Problem, Settings, Solution, certify, conjugate_at
from .curvature import InverseHessian
from .lbfgs import descend
from .ridge import starting_point

_MAX_ITER = 50_000
_MAX_ROUNDS = 2000
D0,D1,DS,IT=0.3,0.05,2,0.1

def solve(problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """Fit Y + δA under (1/2δ)‖·‖² □ L, take its gradient as the new A, and repeat."""
    unit = problem.size / problem.loss.slope(problem.size)
    delta, budget = D0 * unit, settings.max_iter or _MAX_ITER
    C = starting_point(problem, delta) if start is None else start
    A, inner_tol, spent = np.zeros(problem.Y.shape), 1e-2, 0
    hessian = InverseHessian(problem, delta)
    for _ in range(_MAX_ROUNDS):
        smoothed = replace(problem, Y=problem.Y + delta * A, envelope=Envelope(delta, problem.loss))
        A = np.empty(problem.Y.shape)
        C, _, steps = descend(smoothed, C, hessian, inner_tol, budget - spent, A)
        spent += max(steps, 1)
        witness = smoothed.residuals(C) - delta * A
        solution = certify(problem, C, A, conjugate_at(problem, A, witness))
        if solution.relative_gap <= settings.tol or spent >= budget:
            break
        inner_tol = min(inner_tol, IT * solution.relative_gap)
        if delta > D1 * unit:
            delta /= DS
            hessian = InverseHessian(problem, delta, hessian.rho / DS)
    return replace(solution, n_iter=spent)
