"""The solvers, one module each, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..functions import ConvexFunction, Envelope
from ..numerics import Array
from ..problem import Problem, Settings, Solution
from . import conic, fista, lagrangian, lbfgs, ridge


@dataclass(frozen=True)
class Solver:
    """A solver, and what it requires of the loss, of its envelope and of the data."""

    solve: Callable[[Problem, Settings, Array | None], Solution]
    accepts: Callable[[ConvexFunction, Envelope | None, bool], bool]
    requirement: str


def _quasi_newton(problem: Problem, settings: Settings, start: Array | None) -> Solution:
    return (lbfgs if problem.envelope else lagrangian).solve(problem, settings, start)


# The fastest comes first.
SOLVERS = {
    "ridge": Solver(
        ridge.solve,
        lambda loss, envelope, complete: complete and loss.curvature > 0,
        "the square loss, and complete curves on one grid",
    ),
    "lbfgs": Solver(
        _quasi_newton,
        lambda loss, envelope, complete: bool(envelope) or (loss.has_prox and loss.has_value),
        "a loss whose value and proximal map have closed forms",
    ),
    "fista": Solver(
        fista.solve,
        lambda loss, envelope, complete: bool(envelope),
        "a loss SquaredNorm() | g where g has a proximal map",
    ),
    "cvxpy": Solver(conic.solve, lambda loss, envelope, complete: True, "nothing"),
}


def applicable(loss: ConvexFunction, envelope: Envelope | None, complete: bool) -> list[str]:
    """The names of the solvers that can take a problem, the fastest first."""
    return [name for name, solver in SOLVERS.items() if solver.accepts(loss, envelope, complete)]


def choose(name: str, loss: ConvexFunction, envelope: Envelope | None, complete: bool) -> str:
    """Resolve "auto", and refuse a solver that cannot take the problem."""
    if not isinstance(name, str) or name not in ("auto", *SOLVERS):
        raise ValueError(f"Unknown solver {name!r}. Pass 'auto' or one of {list(SOLVERS)}.")
    able = applicable(loss, envelope, complete)
    if name != "auto" and name not in able:
        raise ValueError(
            f"solver={name!r} cannot fit {loss!r} here: it needs {SOLVERS[name].requirement}. "
            f"Use solver={able[0]!r} or 'auto'."
        )
    return able[0] if name == "auto" else name


def solve(name: str, problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """Run a solver, from the coefficients ``start`` if they are given."""
    if problem.is_trivial():
        return Solution.zero(problem)
    return SOLVERS[name].solve(problem, settings, start)
