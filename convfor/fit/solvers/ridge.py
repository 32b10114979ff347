"""The square loss in closed form, which is also where the iterative solvers start."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfor.fit.problem.certificate import smooth_solution
from convfor.fit.problem.problem import Block, Monitor, Problem, Settings, Solution, WarmStart
from convfor.numerics import Array

# A start ignores what lies beyond this many times the typical size of Y.
_GROSS = 10.0
_REFINEMENTS = 5


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """C = (λδ + ΦᵀΩΦ)⁻¹ Φᵀ (Ω∘Y), on orthogonal features."""
    # A closed form cannot run out of iterations, so its one step stays below the limit.
    monitor = Monitor(Settings(settings.tol, record_history=settings.record_history), 2)
    inverse = problem.hessian.inverse(problem.lam * problem.delta)
    C = start.coef if start and not start.settled else inverse(problem.pullback(problem.Y))
    solution = smooth_solution(problem, C)
    for _ in range(_REFINEMENTS):  # at a tiny λ, they remove the rounding error of the Hessian
        if solution.relative_gap <= settings.tol:
            break
        gradient = problem.lam * solution.coef - problem.pullback(solution.dual)
        refined = smooth_solution(problem, solution.coef - problem.delta * inverse(gradient))
        solution = min(solution, refined, key=lambda candidate: candidate.gap)
    return monitor.finish(solution, 1)


def starting_point(problem: Problem, delta: float) -> Array:
    """The ridge coefficients for the loss ‖·‖²/2δ, with gross values clipped."""
    target = clipped_pullback(problem.blocks, problem.size)
    return problem.hessian.inverse(problem.lam * delta)(target)


def clipped_pullback(blocks: Sequence[Block], size: float) -> Array:
    """Φᵀ (Ω∘Y) over some blocks, without what is gross beside the typical ``size`` of Y."""
    total = np.zeros(blocks[0].design.shape)
    for _, Y, weights, design in blocks:
        design.add_adjoint(weights.weigh(Y.clip(-_GROSS * size, _GROSS * size)), total)
    return total
