"""The solvers, one module each, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from convfor.fit.problem.certificate import certify, smooth_solution
from convfor.fit.problem.problem import Problem
from convfor.fit.problem.solution import Guess, Monitor, Settings, Solution
from convfor.fit.solvers import conic, fista, lagrangian, lbfgs, ridge, splitting
from convfor.fit.solvers.network import has_network
from convfor.functions.calculus.envelope import Envelope
from convfor.functions.evaluation import feasible
from convfor.functions.node import Node


@dataclass(frozen=True)
class Solver:
    """A method, what it accepts, and what it needs of the problem that is posed for it."""

    name: str  # as users choose it; "lbfgs" stands for three methods
    method: str
    solve: Callable[[Problem, Settings, Guess | None], Solution]
    accepts: Callable[[Node, Envelope | None, bool], bool]  # the last: Y is complete
    needs_orthogonal: bool = True  # all features rotated, so that their Hessian is diagonal
    iterates: bool = True  # so that a start is of use
    is_reference: bool = False  # it needs whole factors, and takes max_cvxpy_size values at most
    tables: Callable[[Node], int] = lambda loss: 0  # of Y's size, beyond the usual few

    def run(self, problem: Problem, settings: Settings, start: Guess | None = None) -> Solution:
        """Solve a problem, from ``start`` if that is given."""
        if problem.is_trivial():
            solution = Monitor(settings).finish(problem.zero(), 1)
        elif start and start.settled and (found := self._confirmed(problem, start, settings.tol)):
            solution = Monitor(settings).finish(replace(found, memory=start.memory), 1)
        else:
            solution = self.solve(problem, settings, start)
        return replace(solution, method=self.method)

    def _confirmed(self, problem: Problem, start: Guess, tol: float) -> Solution | None:
        """The start, if its gap is cheap to find and meets ``tol``."""
        C, A, loss = start.coef, start.dual, problem.loss
        if problem.envelope and (found := smooth_solution(problem, C)).relative_gap <= tol:
            return found
        conjugate = loss.conjugate().simplify()
        closed = conjugate.has_value and (problem.envelope or loss.has_value)
        if A is None or not (closed or self.is_reference):
            return None
        found = certify(problem, C, *feasible(conjugate, A, problem.weights.mu, slope=problem.size))
        return found if found.relative_gap <= tol else None


def _is_square(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    return complete and loss.curvature > 0


def _is_smooth(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    return bool(envelope)


def _has_square(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    return bool(envelope and envelope.is_moreau)


def _has_closed_forms(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    return loss.has_prox and loss.has_value


def _needs_splitting(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    if envelope and not envelope.is_moreau:
        return False
    plain = envelope or (loss.separable or loss.radial) and loss.has_prox and loss.has_value
    # The splitting also wins on a smooth loss that reads locations: it starts each proximal map
    # from the last, and is not held back by the directions that the loss forgives.
    return (loss.located or not plain) and has_network(loss)


_FASTEST_FIRST = (
    Solver("ridge", "ridge", ridge.solve, _is_square, iterates=False),
    Solver("lbfgs", "splitting", splitting.solve, _needs_splitting, tables=splitting.tables),
    Solver("lbfgs", "lbfgs", lbfgs.solve, _is_smooth, needs_orthogonal=False),
    Solver("lbfgs", "lagrangian", lagrangian.solve, _has_closed_forms),
    Solver("fista", "fista", fista.solve, _has_square),
    Solver("cvxpy", "cvxpy", conic.solve, lambda *_: True, is_reference=True),
)
SOLVERS = {solver.method: solver for solver in _FASTEST_FIRST}
REFERENCE = SOLVERS["cvxpy"]
_REQUIREMENTS = {
    "ridge": "the square loss, and complete curves on one grid with one weight each",
    "lbfgs": "built-in atoms, or a loss whose value and proximal map have closed forms",
    "fista": "a loss SquaredNorm() | g where g has a proximal map",
    "cvxpy": "nothing",
}


def applicable(loss: Node, envelope: Envelope | None, complete: bool) -> list[Solver]:
    """Of each name, the method that takes a problem, if one does; the fastest first."""
    able: dict[str, Solver] = {}
    for solver in SOLVERS.values():
        if solver.name not in able and solver.accepts(loss, envelope, complete):
            able[solver.name] = solver
    return list(able.values())


def choose(name: str, loss: Node, envelope: Envelope | None, complete: bool) -> Solver:
    """Resolve "auto", and refuse a solver that cannot take the problem."""
    if not isinstance(name, str) or name not in ("auto", *_REQUIREMENTS):
        raise ValueError(f"Unknown solver {name!r}. Pass 'auto' or one of {list(_REQUIREMENTS)}.")
    able = applicable(loss, envelope, complete)
    for solver in able:
        if name in ("auto", solver.name):
            return solver
    raise ValueError(
        f"solver={name!r} cannot fit {loss!r} here: it needs {_REQUIREMENTS[name]}. "
        f"Use solver={able[0].name!r} or 'auto'."
    )
