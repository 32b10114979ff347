"""The solvers, one module each, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..functions import ConvexFunction, Envelope
from ..numerics import Array
from ..problem import Problem, Progress, Settings, Solution
from . import conic, fista, lagrangian, lbfgs, ridge, splitting
from .network import has_network


@dataclass(frozen=True)
class Solver:
    """A solver, what it accepts, and what it needs of the problem that is posed for it."""

    name: str
    solve: Callable[[Problem, Settings, Array | None], Solution]
    accepts: Callable[[ConvexFunction, Envelope | None, bool], bool]  # the last: Y is complete
    requirement: str  # what `accepts` asks, in words
    needs_orthogonal: bool = True  # all features rotated, so that their Hessian is diagonal
    is_reference: bool = False  # it needs whole factors, and takes max_cvxpy_size values at most

    def run(self, problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
        """Solve a problem, from the coefficients ``start`` if they are given."""
        if problem.is_trivial():
            return Progress(settings).finish(problem.zero(), 1)
        return self.solve(problem, settings, start)


def _quasi_newton(problem: Problem, settings: Settings, start: Array | None) -> Solution:
    """L-BFGS on a smooth loss or on smoothed versions of a simple one, and else the splitting."""
    loss = problem.loss
    plain = problem.envelope or (loss.separable or loss.radial) and loss.has_prox and loss.has_value
    # The splitting also wins on a smooth loss that reads locations: it starts each proximal map
    # from the last, and is not held back by the directions that the loss forgives.
    if (loss.located or not plain) and has_network(loss):
        return splitting.solve(problem, settings, start)
    return (lbfgs if problem.envelope else lagrangian).solve(problem, settings, start)


def _has_fast_path(loss: ConvexFunction, envelope: Envelope | None, complete: bool) -> bool:
    return bool(envelope) or (loss.has_prox and loss.has_value) or has_network(loss)


_FASTEST_FIRST = (
    Solver(
        "ridge",
        ridge.solve,
        lambda loss, envelope, complete: complete and loss.curvature > 0,
        "the square loss, and complete curves on one grid",
    ),
    Solver(
        "lbfgs",
        _quasi_newton,
        _has_fast_path,
        "built-in atoms, or a loss whose value and proximal map have closed forms",
        needs_orthogonal=False,
    ),
    Solver(
        "fista",
        fista.solve,
        lambda loss, envelope, complete: bool(envelope),
        "a loss SquaredNorm() | g where g has a proximal map",
    ),
    Solver(
        "cvxpy", conic.solve, lambda loss, envelope, complete: True, "nothing", is_reference=True
    ),
)
SOLVERS = {solver.name: solver for solver in _FASTEST_FIRST}
REFERENCE = next(solver for solver in _FASTEST_FIRST if solver.is_reference)


def applicable(loss: ConvexFunction, envelope: Envelope | None, complete: bool) -> list[Solver]:
    """The solvers that can take a problem, the fastest first."""
    return [solver for solver in SOLVERS.values() if solver.accepts(loss, envelope, complete)]


def choose(name: str, loss: ConvexFunction, envelope: Envelope | None, complete: bool) -> Solver:
    """Resolve "auto", and refuse a solver that cannot take the problem."""
    if not isinstance(name, str) or name not in ("auto", *SOLVERS):
        raise ValueError(f"Unknown solver {name!r}. Pass 'auto' or one of {list(SOLVERS)}.")
    able = applicable(loss, envelope, complete)
    if name != "auto" and SOLVERS[name] not in able:
        raise ValueError(
            f"solver={name!r} cannot fit {loss!r} here: it needs {SOLVERS[name].requirement}. "
            f"Use solver={able[0].name!r} or 'auto'."
        )
    return able[0] if name == "auto" else SOLVERS[name]
