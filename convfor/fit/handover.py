"""``solver="auto"``: the fast solver hands a small problem to CVXPY if that would be quicker."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from convfor.fit.audit import resumed
from convfor.fit.posing import Posed
from convfor.fit.problem.solution import Settings, Solution, Stop, WarmStart
from convfor.fit.solvers.choice import REFERENCE

# SCS takes at least as long as so many fast steps: some for any program, and one more for so many
# non-zero coefficients.
_OVERHEAD, _COEFFICIENTS_A_STEP = 30, 50
_EXPONENTIAL = 3  # times as long on a likelihood's cones
_BYTES = 1000  # for each coefficient, with its share of SCS's factors


def run(posed: Posed, settings: Settings, guess: WarmStart | None) -> Solution:
    """Solve by the solver that was chosen. It goes on alone if CVXPY does not converge either."""
    solver, problem = posed.solver, posed.problem
    if not (rival := _rival(posed)):
        return solver.run(problem, settings, guess)
    if guess and guess.settled and guess.state == REFERENCE.name:
        return replace(REFERENCE.run(problem, settings, guess), state=REFERENCE.name)
    first = solver.run(problem, replace(settings, handover_steps=rival), guess)
    if first.stop is Stop.CONVERGED:
        return first
    second = first
    with suppress(ValueError):  # the conic solver failed
        second = resumed(first, replace(REFERENCE.run(problem, settings), state=REFERENCE.name))
    if second.stop is Stop.CONVERGED:
        return second
    third = resumed(
        second, solver.run(problem, settings, WarmStart(first.coef, first.dual, first.state))
    )
    return min(third, second, key=lambda found: found.relative_gap)


def _rival(posed: Posed) -> int | None:
    """The steps that CVXPY is worth; None if it is no option."""
    recipe, problem, solver = posed.recipe, posed.problem, posed.solver
    (n, m), (r, s) = problem.Y.shape, problem.design.ranks
    count = n * s * (r + m) + n * m * posed.terms.rank
    free = recipe.solver == "auto" and not recipe.max_iter
    fits = n * m <= recipe.max_cvxpy_size and _BYTES * count <= recipe.max_memory
    if free and fits and solver.name not in ("ridge", "cvxpy"):
        steps = _OVERHEAD + count // _COEFFICIENTS_A_STEP
        return steps * _EXPONENTIAL if problem.loss.likelihood else steps
    return None
