"""Conic forms of functions, and their solution. CVXPY is imported only when it is used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..numerics import Array

if TYPE_CHECKING:
    from .base import ConvexFunction

_SCS_INTERRUPTED = -5


@dataclass
class Form:
    """f(argument) for CVXPY: the least ``value`` of each row under the ``constraints``."""

    argument: Any
    value: Any
    constraints: list[Any]
    parts: list[Form] = field(default_factory=list)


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


def evaluate(function: ConvexFunction, R: Array, mu: Array) -> Array:
    """The value of each row from the conic form; a convolution is valued at a feasible split."""
    import cvxpy as cp

    mu = np.broadcast_to(mu, R.shape)
    size = unit = 1.0
    if not function.has_value:  # a solver is needed, and solvers like numbers of order one
        sizes = np.abs(R).max(axis=1)
        size = float(sizes.max())
        if not size:
            return np.zeros(len(R))
        if (small := sizes < size / 100).any():
            values = np.empty(len(R))
            for rows in (small, ~small):
                values[rows] = evaluate(function, R[rows], mu[rows])
            return values
        slope = function.slope(size)
        unit = size * slope if 0 < slope < np.inf else 1.0
        function, R = function.rescaled(1 / unit, 1 / size), R / size
    form = function.form(cp.Constant(R), mu)
    if not (form.constraints or form.value.variables()):
        return unit * np.reshape(form.value.value, len(R))
    solved = minimise(cp.sum(form.value), form.constraints)
    if solved and form.parts and function.finite:
        return unit * function.upper_bound(R, mu, form)[1]
    if solved:
        return unit * np.reshape(form.value.value, len(R))
    if len(R) == 1:
        return np.array([np.inf])
    return unit * np.concatenate([evaluate(function, R[[i]], mu[[i]]) for i in range(len(R))])


def solve_quietly(program: Any, **options: Any) -> None:
    """`solve`, leaving `solver_stats` on the program."""
    from cvxpy.problems.problem import SolverStats

    program._solver_stats = SolverStats(options["solver"], num_iters=solve(program, **options))
