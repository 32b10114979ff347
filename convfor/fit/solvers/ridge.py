"""The square loss in closed form, which is also where the iterative solvers start."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.fit.problem.certificate import smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.numerics import Array

# A start ignores what lies beyond this many times the typical size of Y.
_GROSS = 10.0
_REFINEMENTS = 5


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """C = (λδ + ΦᵀΩΦ)⁻¹ Φᵀ (Ω∘Y), on orthogonal features."""
    inverse = problem.hessian.inverse(problem.lam * problem.delta)
    C = start.coef if start and not start.settled else inverse(problem.pullback(problem.Y))
    solution = smooth_solution(problem, C)
    for _ in range(_REFINEMENTS):  # at a tiny λ, they remove the rounding error of the Hessian
        if solution.relative_gap <= monitor.tol:
            break
        C = solution.coef - problem.delta * inverse(solution.gradient)
        solution = min(solution, smooth_solution(problem, C), key=lambda candidate: candidate.gap)
    return replace(solution, n_iter=0)  # so that a closed form never runs out of iterations


def starting_point(problem: Problem, delta: float, stride: int = 1) -> Array:
    """The ridge coefficients for the loss ‖·‖²/2δ, with gross values clipped.

    They are estimated from one in every ``stride`` blocks of rows.
    """
    limit = _GROSS * problem.size
    total = np.zeros(problem.shape)
    share = 0.0
    for _, Y, weights, design in problem.blocks[::stride]:
        design.add_adjoint(weights.weigh(Y.clip(-limit, limit)), total)
        share += float(weights.curves.sum())
    return problem.hessian.inverse(problem.lam * delta)(total / share)
