"""The square loss in closed form, which is also where the iterative solvers start."""

from __future__ import annotations

from ..numerics import Array
from ..problem import Problem, Settings, Solution, smooth_solution

# A start ignores what lies beyond this many times the typical size of Y.
_GROSS = 10.0


def solve(problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """C = Φ_Xᵀ (Ω∘Y) Φ_Θ / (S + λ), on orthogonal features."""
    assert problem.orthogonal
    hessian = problem.spectrum + problem.lam / problem.loss.curvature
    solution = smooth_solution(problem, problem.pullback(problem.Y) / hessian)
    for _ in range(5):  # at a tiny λ, refinement removes the rounding error of S
        if solution.relative_gap <= settings.tol:
            break
        gradient = problem.lam * solution.coef - problem.pullback(solution.dual)
        refined = smooth_solution(
            problem, solution.coef - gradient / (problem.loss.curvature * hessian)
        )
        solution = min(solution, refined, key=lambda candidate: candidate.gap)
    return solution


def starting_point(problem: Problem, delta: float) -> Array:
    """The ridge coefficients for the loss ‖·‖²/2δ, with gross values clipped."""
    target = problem.pullback(problem.Y, limit=_GROSS * problem.size)
    return target / (problem.spectrum + problem.lam * delta)
