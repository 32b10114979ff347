"""Conic forms of functions, and their solution. CVXPY is imported only when it is used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..numerics import Array

_SCS_INTERRUPTED = -5


@dataclass
class Form:
    """f(argument) for CVXPY: the least ``value`` of each row under the ``constraints``."""

    argument: Any
    value: Any
    constraints: list[Any]
    parts: list[Form] = field(default_factory=list)

    def solved(self) -> Split:
        """The numbers that a solver has left in the form."""
        parts = [part.solved() for part in self.parts]
        return Split(_numbers(self.argument), parts, _numbers(self.value))


@dataclass
class Split:
    """A solver's work on a function: the argument of each node, nearly feasible."""

    argument: Array
    parts: list[Split] = field(default_factory=list)
    cost: Array | None = None  # of each row, as the solver has it


def inner(split: Split | None) -> Split | None:
    """The split of a node's only child."""
    return split.parts[0] if split and split.parts else None


def _numbers(expression: Any) -> Array:
    value = expression.value  # None if the program had no use for one of its variables
    return np.zeros(expression.shape) if value is None else np.reshape(value, expression.shape)


def minimise(objective: Any, constraints: list[Any], solver: str | None = None) -> bool:
    """Solve a small program to high accuracy, and say whether it has a solution."""
    import cvxpy as cp

    program = cp.Problem(cp.Minimize(objective), constraints)
    attempts: list[dict[str, Any]] = [
        {"solver": "CLARABEL", "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
        {"solver": "SCS", "eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 20_000},
    ]
    for options in attempts:
        if solver not in (None, options["solver"]):
            continue
        try:
            solve(program, **options)
        except cp.SolverError:
            continue
        if program.status in (cp.OPTIMAL, cp.INFEASIBLE):
            break
    return program.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)


def solve(program: Any, solver: str, **options: Any) -> int:
    """Solve a CVXPY program, from its last solution if it has one, and count the iterations.

    These are the steps of ``program.solve``, but for two things. An inaccurate result brings no
    warning, because callers measure the accuracy themselves. And Ctrl-C, which SCS catches and
    CVXPY reports as a failure, is raised again.
    """
    import cvxpy as cp

    data, chain, inverse = program.get_problem_data(solver, solver_opts=options)
    result = chain.solve_via_data(program, data, warm_start=True, solver_opts=options)
    if solver == "SCS" and result["info"]["status_val"] == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    solution = chain.invert(result, inverse)
    if solution.status in cp.settings.ERROR:
        raise cp.SolverError(f"{solver} ended with the status {solution.status!r}")
    program.unpack(solution)
    return int(solution.attr.get("num_iters") or 1)
