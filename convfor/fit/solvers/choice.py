"""The six solvers, what each of them takes, and the one that ``solver="auto"`` chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.memory import check_data_size
from convfor.fit.problem.certificate import certify, smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.solvers import conic, fista, lagrangian, lbfgs, ridge, splitting
from convfor.fit.solvers.network import has_network
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.shapes import TotalVariation
from convfor.functions.calculus.composition import linear_maps
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.calculus.maps import Slopes
from convfor.functions.evaluation import feasible
from convfor.functions.node import Node

_LEAST_FREEDOM = 0.025  # degrees of freedom for each value, at which splitting breaks even


@dataclass(frozen=True)
class Solver:
    """A method, what it takes, and what it needs of the problem that is posed for it."""

    name: str
    solve: Callable[[Problem, Monitor, WarmStart | None], Solution]
    # Whether it takes a loss, given the loss's envelope and whether the curves are complete.
    accepts: Callable[[Node, Envelope | None, bool], object]
    requirement: str  # what `accepts` asks for, in words
    max_iter: int = 1  # unless the user sets a limit
    tables: Callable[[Node], int] = lambda loss: 0  # of Y's size that it holds, beyond the usual

    def run(
        self,
        problem: Problem,
        recipe: Recipe,
        start: WarmStart | None = None,
        budget: float = np.inf,
    ) -> Solution:
        """Solve a problem within the recipe's limits, from ``start`` if that is given.

        After ``budget`` steps it stops, so that CVXPY can take the problem over.
        """
        monitor = Monitor(recipe, self.max_iter, budget)
        known = problem.zero() if problem.is_trivial() else None
        if not known and start and start.settled:
            known = self._confirmed(problem, start, recipe.tol)
        return monitor.finish(known or self.solve(problem, monitor, start), self.name)

    def _confirmed(self, problem: Problem, start: WarmStart, tol: float) -> Solution | None:
        """The start as a solution, if its gap is cheap to find and meets ``tol``."""
        found = smooth_solution(problem, start.coef) if problem.envelope else None
        if not (found and found.relative_gap <= tol):
            conjugate = problem.loss.conjugate().simplify()
            closed = conjugate.has_value and (problem.envelope or problem.loss.has_value)
            if closed or self is REFERENCE:  # beside a conic solve, any evaluation is cheap
                dual = feasible(conjugate, start.dual, problem.weights.mu, slope=problem.size)
                found = certify(problem, start.coef, *dual)
        return replace(found, state=start.state) if found and found.relative_gap <= tol else None


def _suits_lagrangian(loss: Node, envelope: Envelope | None, complete: bool) -> bool:
    """Whether the augmented Lagrangian takes a loss.

    On a loss of the slopes it needs hundreds of times as long as splitting, so it leaves those.
    """
    if envelope or not (loss.has_prox and loss.has_value):
        return False
    of_slopes = any(isinstance(M, Slopes) for M in linear_maps(loss))
    of_slopes |= any(isinstance(atom, TotalVariation) for atom in loss.atoms())
    return not (of_slopes and has_network(loss))


RIDGE = Solver(
    "ridge",
    ridge.solve,
    lambda loss, envelope, complete: complete and loss.curvature > 0,
    "the square loss, and complete curves on one grid with one weight each",
)
LBFGS = Solver(
    "lbfgs",
    lbfgs.solve,
    lambda loss, envelope, complete: envelope,
    "a smooth loss with a known gradient, such as Huber",
    max_iter=10_000,
)
LAGRANGIAN = Solver(
    "lagrangian",
    lagrangian.solve,
    _suits_lagrangian,
    "a loss with corners that reads no slopes, and whose value and proximal map have closed forms",
    max_iter=50_000,
)
SPLITTING = Solver(
    "splitting",
    splitting.solve,
    lambda loss, envelope, complete: has_network(loss),
    "a loss that is built from atoms with closed forms",
    max_iter=50_000,
    tables=splitting.tables,
)
FISTA = Solver(
    "fista",
    fista.solve,
    lambda loss, envelope, complete: envelope and envelope.is_moreau,
    "a loss SquaredNorm() | g where g has a proximal map",
    max_iter=100_000,
)
REFERENCE = Solver("cvxpy", conic.solve, lambda loss, envelope, complete: True, "any usable loss")
SOLVERS = {each.name: each for each in (RIDGE, LBFGS, LAGRANGIAN, SPLITTING, FISTA, REFERENCE)}


def applicable(loss: Node, envelope: Envelope | None, complete: bool) -> Iterator[Solver]:
    """The solvers that suit a loss, the fastest first."""
    order = list(SOLVERS.values())
    if envelope and not (envelope.is_moreau and loss.located):
        # Splitting would take a smooth loss apart, where L-BFGS has its gradient as a whole.
        order.remove(SPLITTING)
    elif loss.located or not (loss.separable or loss.radial):
        # Splitting starts each proximal map from the last one, and is not held back by the null
        # space of the loss. So it is the faster even on a smooth loss that reads the locations.
        order.sort(key=lambda solver: solver is not SPLITTING)
    return (solver for solver in order if solver.accepts(loss, envelope, complete))


def usable_solver(
    recipe: Recipe, data: TrainingSet, loss: Node, envelope: Envelope | None, complete: bool
) -> Solver:
    """The solver that a recipe asks for. It is refused if it cannot take the loss or the data."""
    name = recipe.solver
    if not isinstance(name, str) or name not in ("auto", *SOLVERS):
        raise ValueError(f"Unknown solver {name!r}. Pass 'auto' or one of {list(SOLVERS)}.")
    fastest = next(applicable(loss, envelope, complete))
    solver = SOLVERS.get(name, fastest)
    if solver is LBFGS and LAGRANGIAN.accepts(loss, envelope, complete):
        solver = LAGRANGIAN  # it is how L-BFGS takes a loss with corners
    if not solver.accepts(loss, envelope, complete):
        raise ValueError(
            f"solver={name!r} cannot fit {loss!r} here: it needs {solver.requirement}. "
            f"Use solver={fastest.name!r} or 'auto'."
        )
    if solver is REFERENCE and data.Y.size > recipe.max_cvxpy_size:
        other = f"use the fast solver={fastest.name!r}"
        if fastest is REFERENCE:
            other = "choose a loss that a fast solver takes, as solver='lbfgs' takes Huber"
        raise ValueError(
            f"The problem has {len(data.Y)} × {data.Y.shape[1]} = {data.Y.size} dual variables, "
            f"above the CVXPY limit max_cvxpy_size={recipe.max_cvxpy_size}. Raise max_cvxpy_size, "
            f"or {other}."
        )
    check_data_size(data.X, data.Y, recipe.max_memory, solver.tables(loss) * data.Y.size)
    return solver


def faster_for_corners(problem: Problem, spare: float) -> Solver:
    """Splitting or the Lagrangian, for a loss like Pinball, with room for ``spare`` numbers.

    It depends on the degrees of freedom of a ridge fit, for each observed value. With very few,
    few residuals sit in the corner of the loss, and the Lagrangian soon finds them. With many,
    the coefficients can change in ways that move the fit only at gaps. Splitting is slow to settle
    those, while the Lagrangian's exact Hessian is not.
    """
    loss = problem.loss
    if (
        not (loss.separable and has_network(loss))
        or SPLITTING.tables(loss) * problem.Y.size > spare
    ):
        return LAGRANGIAN
    spectrum = problem.hessian.diagonal
    freedom = np.sum(spectrum / (spectrum + problem.lam * problem.delta))
    share = freedom / np.count_nonzero(problem.weights.table())
    return (
        SPLITTING if share > _LEAST_FREEDOM and (share < 0.5 or problem.orthogonal) else LAGRANGIAN
    )
