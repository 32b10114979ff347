"""The one way in which a CVXPY program is solved: in attempts, at changing accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convfor.functions.conic import Constraints, cp

_RATIO = 30.0  # the ratio of one attempt's accuracy to the next
_FINEST = 1e-13
_COARSEST = 1e-6
_SCS_INTERRUPTED = -5
_MAX_ITER = {"CLARABEL": 200, "OSQP": 100_000, "HIGHS": 100_000}
# For each solver, the options that take the accuracy, and those that take the iteration limit.
_OPTIONS = {
    "SCS": ("eps_abs eps_rel", "max_iters"),
    "OSQP": ("eps_abs eps_rel", "max_iter"),
    # With the reduced tolerances as strict, Clarabel fails where it would be "almost" done.
    "CLARABEL": (
        "tol_gap_abs tol_gap_rel tol_feas reduced_tol_gap_abs reduced_tol_gap_rel reduced_tol_feas",
        "max_iter",
    ),
    "HIGHS": (
        "primal_feasibility_tolerance dual_feasibility_tolerance",
        "qp_iteration_limit simplex_iteration_limit ipm_iteration_limit",
    ),
}


class Outcome(NamedTuple):
    """How an attempt ended."""

    status: str  # CVXPY's
    reason: str  # the same in a sentence, with the solver's own words if it failed
    n_iter: int

    @property
    def optimal(self) -> bool:
        """Whether the solver reached the accuracy that it was asked for."""
        return self.status == "optimal"

    @property
    def has_point(self) -> bool:
        """Whether the variables hold the solver's last point, finished or not."""
        return self.status in ("optimal", "optimal_inaccurate", "user_limit")


def iteration_limit(solver: str) -> int:
    """How many iterations a solver gets by default."""
    return _MAX_ITER.get(solver, 20_000)


def attempts(
    program: cp.Problem,
    solvers: Sequence[str],
    accuracy: float,
    max_iter: int | None = None,
    coarsest: float = _COARSEST,
) -> Iterator[Outcome]:
    """Solve a program again for as long as the caller asks for more.

    After a success the accuracy is tightened. After a failure it is loosened, and in the end the
    next solver takes over. A solver that runs out of iterations would only do so again.
    """
    for parameter in program.parameters():
        if parameter.value is None:
            raise cp.error.ParameterError(
                f"The cp.Parameter {parameter.name()!r} has no value. Give it one before solving."
            )
    for solver in solvers:
        asked = accuracy
        tunable = solver in _OPTIONS
        outcome = _attempt(program, solver, asked, max_iter)
        while outcome.status == "solver_error" and tunable and asked * _RATIO <= coarsest:
            asked *= _RATIO
            outcome = _attempt(program, solver, asked, max_iter)
        yield outcome
        # An accuracy that had to be loosened is not tightened again.
        while outcome.optimal and tunable and _RATIO * _FINEST <= asked <= accuracy:
            asked /= _RATIO
            outcome = _attempt(program, solver, asked, max_iter)
            yield outcome


def solve(
    program: cp.Problem,
    solver: str | None = None,
    accuracy: float = 1e-11,
    max_iter: int | None = None,
    coarsest: float = _COARSEST,
) -> Outcome:
    """Solve by an interior-point method, which proves infeasibility best, or else by SCS."""
    n_iter = 0
    solvers = [solver] if solver else ["CLARABEL", "SCS"]
    for outcome in attempts(program, solvers, accuracy, max_iter, coarsest):
        n_iter += outcome.n_iter
        if outcome.status in ("optimal", "infeasible", "unbounded"):
            break
    return outcome._replace(n_iter=n_iter)


def minimise(objective: cp.Expression, constraints: Constraints, solver: str | None = None) -> bool:
    """Solve a small program to high accuracy, and say whether it has a solution."""
    program = cp.Problem(cp.Minimize(objective), constraints)
    return solve(program, solver, coarsest=_COARSEST if solver else 0).has_point


def _attempt(program: cp.Problem, solver: str, accuracy: float, max_iter: int | None) -> Outcome:
    limit = max_iter or iteration_limit(solver)
    tolerances, limits = _OPTIONS.get(solver, ("", ""))
    if solver == "HIGHS":  # it refuses a smaller tolerance
        accuracy = max(accuracy, 1e-10)
    options = dict.fromkeys(tolerances.split(), accuracy) | dict.fromkeys(limits.split(), limit)
    # These are the steps of `program.solve`, without its warning of an inaccurate solution.
    try:
        data, chain, inverse_data = program.get_problem_data(solver, solver_opts=options)
        raw = chain.solve_via_data(
            program, data, warm_start=solver != "CLARABEL", solver_opts=options
        )
        solution = chain.invert(raw, inverse_data)
    except cp.SolverError as error:
        return Outcome(cp.SOLVER_ERROR, str(error).strip(), 0)
    if solver == "SCS" and raw["info"]["status_val"] == _SCS_INTERRUPTED:
        raise KeyboardInterrupt  # SCS catches Ctrl-C, and reports a failure
    if solution.status == cp.SOLVER_ERROR:
        reason = f"{solver} failed: {getattr(raw, 'status', 'no reason')}."
        return Outcome(cp.SOLVER_ERROR, reason, 0)
    program.unpack(solution)
    # HiGHS also counts the pivots that find its first point, which no limit applies to.
    n_iter = min(int(solution.attr.get("num_iters") or 1), limit)
    return Outcome(solution.status, f"{solver} ended with the status {solution.status!r}.", n_iter)
