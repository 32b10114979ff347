"""Any expression of simple terms: Douglas–Rachford splitting (ADMM) over its `Network`.

Each port holds a point s = x + y/ρ, where x is its argument, y its subgradient and ρ its
stiffness. A step takes the proximal map at every port, and then restores the linear ties and fits
the kernel model, both at once. No step has an inner loop.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convfor.fit.problem.certificate import certify, smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Settings, Solution, WarmStart
from convfor.fit.solvers.anderson import Anderson
from convfor.fit.solvers.network import Network, count_ports
from convfor.fit.solvers.refit import Refit
from convfor.fit.solvers.ridge import starting_point
from convfor.functions.atoms.trend import Trend
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.sum import Sum
from convfor.functions.conic import Split
from convfor.functions.evaluation import feasible
from convfor.functions.node import Node
from convfor.numerics import Array

_MAX_ITER = 50_000
_PATIENCE = 2000  # steps without progress, beyond twice as many as went before
_RELAXATION = 1.8
_STEPS = 3  # in a round; Anderson's mixing and all checks come between rounds
_PERIOD = 9  # the fewest steps between two changes of the stiffnesses
_DAMPING, _BOLDEST = 0.6, 30.0  # one change is by a factor of _BOLDEST ** _DAMPING at most
# Beside its first value. A slack port lets a gross outlier through; a rigid one magnifies rounding.
_SLACKEST, _STIFFEST = 1e-12, 1e3
_NEGLIGIBLE = 1e-11  # a loss this small beside that of a typical residual counts as zero
_SLOPPINESS = 0.03  # the share of the present gap that an unfinished refit may add
_REFITS_A_STEP = 6  # so many steps of the refit take as long as the rest of a step
_TABLES = 24  # of Y's size for each port, most of them Anderson's


def tables(loss: Node) -> int:
    """How many arrays of Y's size the splitting holds."""
    return _TABLES * count_ports(loss)


class State(NamedTuple):
    """The arguments x of all ports, and the subgradients y of their terms there."""

    arguments: Array
    pulls: Array
    residuals: Array  # at which the ties hold
    rho: Array


class Splitting:
    """The map whose fixed points solve a problem. A point is the ports' s, then C, flat."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.refit, shape = problem, Refit(problem), problem.Y.shape
        # The refit takes out a trend that the loss is convolved with, which then needs no port.
        terms = problem.loss.parts if isinstance(problem.loss, InfConv) else [problem.loss]
        self.trendless = [term.conjugate() for term in terms if isinstance(term, Trend)]
        rest = InfConv.of(term for term in terms if not isinstance(term, Trend))
        self.network = Network(rest, np.broadcast_to(problem.weights.mu, shape))
        self.delta = problem.delta
        ports, self.count = self.network.ports, self.network.active
        self.first = np.array([p.curvature or 1 / (self.delta * p.gain**2) for p in ports])
        self.roots = np.empty((self.count, *shape), dtype=np.float32)
        for root, port in zip(self.roots, ports, strict=False):
            root[:] = np.sqrt(problem.weights.curves[:, None] * port.mu)
        # The last step: the points s, their proximal points x, and the misfit of the kernel model.
        self.tables = np.zeros((2 * self.count + 1, *shape))
        self.flat = self.tables.reshape(len(self.tables), -1)
        self.stiffen(self.first)

    def stiffen(self, rho: Array) -> None:
        """Set the stiffnesses, and with them the matrices that act on ``tables``."""
        self.rho, wiring, k = rho, self.network.wiring(rho), self.count
        self.refit.stiffen(wiring.stiffness)
        # The ties are restored nearest to the reflections 2x − s.
        self.rest = np.concatenate([-wiring.rest, 2 * wiring.rest])
        self.tied = np.c_[-wiring.spread, 2 * wiring.spread, wiring.stiffness * wiring.give]
        s, x = np.eye(k, 2 * k + 1), np.eye(k, 2 * k + 1, k)
        self.update = s + _RELAXATION * (self.tied[:k] - x)

    def recalled(self, start: WarmStart | None) -> State | None:
        """The state that an earlier run left, if it had as many ports."""
        state, shape = start and start.state, (len(self.first), *self.problem.Y.shape)
        return state if isinstance(state, State) and state.pulls.shape == shape else None

    def resume(self, C: Array, state: State, rho: Array) -> Array:
        """The point of a state, under the stiffnesses ``rho`` or the nearest that are allowed."""
        k, squares = self.count, self.first[self.count :]
        self.stiffen(rho := np.r_[self._allowed(rho)[:k], squares])
        return np.append(state.arguments[:k] + state.pulls[:k] / rho[:k, None, None], C)

    def _allowed(self, rho: Array) -> Array:
        return rho.clip(_SLACKEST * self.first, _STIFFEST * self.first)

    def start(self, C: Array) -> Array:
        """The point at which the ports share the residuals of C as if they were squares."""
        R = self.refit.unforgiven(self.problem.residuals(C))
        return np.append(np.multiply.outer(self.tied[: self.count, -1], R), C)

    def parts(self, point: Array) -> tuple[Array, Array]:
        """Views of the ports' points, one a row, and of C."""
        size = self.roots.size
        S = point[:size].reshape(self.count, self.problem.Y.size)
        return S, point[size:].reshape(self.problem.shape)

    def advance(self, point: Array, steps: int, allowance: float) -> Array:
        """Take some steps, whose refits may add ``allowance`` to the gap."""
        k, tables, flat, point = self.count, self.tables, self.flat, point.copy()
        (S, C), E = self.parts(point), tables[-1]
        R = self.refit.unforgiven(self.problem.residuals(C))
        for step in range(steps):
            flat[:k] = S
            for element in self.network.elements:
                element(tables, self.rho, tables[k:])
            rest = self.refit.unforgiven((self.rest @ flat[:-1]).reshape(E.shape))
            np.subtract(R, rest, out=E)
            self.refit.improve(C, E, None if step else allowance)
            np.add(E, rest, out=R)
            np.dot(self.update, flat, out=S)
        return point

    def weighted(self, move: Array) -> Array:
        """The ports' part of a move, rescaled in place to the norm in which the steps contract."""
        S = self.parts(move)[0]
        S *= self.roots.reshape(S.shape)
        S *= np.sqrt(self.rho[: self.count, None] * self.delta)
        return S.ravel()

    def state(self) -> State:
        """Where the last step left the ports."""
        k, tables = self.count, self.tables
        arguments = np.tensordot(self.tied, tables, 1)
        pulls = arguments.copy()
        arguments[:k], pulls[:k] = tables[k:-1], tables[:k] - tables[k:-1]
        pulls *= self.rho[:, None, None]
        return State(arguments, pulls, np.tensordot(np.append(self.rest, 1), tables, 1), self.rho)

    def losses(self, C: Array, state: State) -> Array:
        """Bounds on the loss of each curve, from a feasible split of its residual."""
        root, R = self.network.root, self.problem.residuals(C)
        if self.refit.forgives:  # what the loss forgives may change at no cost
            R = state.residuals + self.refit.unforgiven(R - state.residuals)
        split = root.split(state.arguments, dual=False)
        return root.function.upper_bound(R, self.problem.weights.mu, split)[1]

    def certificate(self, C: Array, state: State) -> Solution:
        """The gap, from feasible splits of the residuals and of a dual point."""
        problem, root = self.problem, self.network.root
        if problem.envelope:
            return replace(smooth_solution(problem, C.copy()), state=state)
        split, losses = root.split(state.pulls, dual=True), self.losses(C, state)
        conjugate = root.conjugate
        for term in self.trendless:
            conjugate, split = Sum(conjugate, term), Split(split.argument, [split, split])
        A, conjugates = feasible(conjugate, split.argument, problem.weights.mu, split)
        solution = certify(problem, C.copy(), A, conjugates, losses)
        zero = _NEGLIGIBLE * problem.size**2 / self.delta
        if solution.objective <= zero and self.losses(0 * C, state).max() <= zero:
            return problem.zero()
        return replace(solution, state=state)

    def rebalanced(self, C: Array, state: State, before: State) -> Array | None:
        """Move each stiffness towards the ratio at which its y and x have lately changed.

        So a port whose term is flat there goes slack, and one that sits in a kink grows rigid.
        The result is the point under the new stiffnesses, or None if they were good enough.
        """
        k, rho = self.count, self.rho.copy()
        noise = 1e-14 * self._norms(self.tables) + 1e-200
        moved = self._norms(state.arguments - before.arguments) + noise
        pulled = self._norms(state.pulls - before.pulls) / rho[:k]
        ratio = np.where(moved + pulled > 4 * noise, pulled / moved, 1.0)
        rho[:k] *= ratio.clip(1 / _BOLDEST, _BOLDEST) ** _DAMPING
        if np.abs(np.log(self._allowed(rho) / self.rho)).max() < 0.4:
            return None
        return self.resume(C, state, rho)

    def _norms(self, tables: Array) -> Array:
        return np.sqrt(np.square(tables[: self.count] * self.roots).sum(axis=(1, 2)))


@dataclass
class _Checks:
    """The certificates so far. One costs a few steps, so they are due only now and then."""

    best: Solution | None = None
    due: int = _PERIOD
    promising: float = 0.0  # a move this short may mean that the gap meets tol
    rate: float = np.inf  # the gap for each unit of a round's move
    enough: float = 0.0  # the gap that meets tol
    gained: int = 0  # when the gap last fell by a good part
    past: list[tuple[float, float]] = field(default_factory=lambda: [(0, 1)])  # work and gap

    def add(self, solution: Solution, n_iter: int, length: float, tol: float) -> Solution:
        """Take in a certificate after a move of this length, and return the best."""
        if self.best is None or solution.gap < 0.8 * self.best.gap:
            self.gained = n_iter
        if self.best is None or solution.gap < self.best.gap or solution.relative_gap <= tol:
            self.best = solution
        self.due, self.rate = n_iter + max(_PERIOD, n_iter // 2), solution.gap / (length or 1.0)
        self.enough = tol * solution.gap / max(solution.relative_gap, tol)
        self.promising = length * min((tol / max(solution.relative_gap, tol)) ** 0.6, 0.8)
        return self.best

    def is_outrun(self, work: float, rival: float, tol: float) -> bool:
        """Whether the gap, falling as it lately has, would meet ``tol`` after the rival's work."""
        assert self.best is not None
        self.past.append((work, gap := min(self.best.relative_gap, self.past[-1][1])))
        if 3 * work < rival or gap <= tol:
            return False
        then, earlier = next(row for row in reversed(self.past) if 2 * row[0] <= work)
        return gap * (gap / earlier) ** (max(rival - work, 0) / (work - then)) > tol


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Take rounds of steps until the gap meets ``tol``."""
    monitor, splitting, checks = Monitor(settings, _MAX_ITER), Splitting(problem), _Checks()
    C = start.coef if start else starting_point(problem, splitting.delta)
    if start and (state := splitting.recalled(start)):
        if (
            start.settled
            and (found := splitting.certificate(C, state)).relative_gap <= settings.tol
        ):
            return monitor.finish(found, 1)
        point = splitting.resume(C, state, state.rho)
    else:
        point = splitting.start(C)
    mixer, budget = Anderson(len(point), splitting.roots.size), monitor.max_iter
    n_iter, balance_due, length = 0, _PERIOD, 1.0
    before: State | None = None
    while True:
        steps = min(_STEPS, budget - n_iter)
        allowance = max(_SLOPPINESS * checks.rate * length, checks.enough / 10)
        image = splitting.advance(point, steps, allowance)
        move, C = splitting.weighted(image - point), splitting.parts(image)[1]
        n_iter, length = n_iter + steps, float(np.sqrt(move @ move))
        work = n_iter + splitting.refit.all_steps / _REFITS_A_STEP
        due = n_iter >= min(checks.due, budget) or work >= settings.handover_steps
        if due or length <= checks.promising:
            solution = splitting.certificate(C, splitting.state())
            monitor.record(solution.relative_gap)
            best = checks.add(solution, n_iter, length, settings.tol)
            last = min(budget, _PATIENCE + 3 * checks.gained)
            outrun = checks.is_outrun(work, settings.handover_steps, settings.tol)
            if best.relative_gap <= settings.tol or n_iter >= last or outrun:
                # Every solver reports h = 0, at no loss, as one iteration.
                return monitor.finish(best, n_iter if best.objective else 1)
        elif monitor.recording:
            monitor.record(splitting.certificate(C, splitting.state()).relative_gap)
        if n_iter >= balance_due:
            balance_due = n_iter + max(_PERIOD, n_iter // 4)
            earlier, before = before, splitting.state()
            if earlier and (moved := splitting.rebalanced(C, before, earlier)) is not None:
                point = moved
                mixer.forget()
                continue
        point = mixer.next_point(image, move, length)
