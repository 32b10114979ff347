"""Any expression of simple terms: Douglas–Rachford splitting (ADMM) over its `Network`.

Each block holds a point s = x + y/ρ, where x is its argument, y its subgradient and ρ its ADMM
penalty. A step takes the proximal map in every block, and then restores the linear ties and fits
the kernel model, both at once. No step has an inner loop.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convfor.fit.problem.certificate import certify, smooth_solution
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.fit.solvers.anderson import Anderson
from convfor.fit.solvers.network import Network, count_blocks
from convfor.fit.solvers.refit import Refit
from convfor.fit.solvers.ridge import starting_point
from convfor.functions.atoms.shapes import Span
from convfor.functions.calculus.composition import linear_maps
from convfor.functions.calculus.sum import Sum
from convfor.functions.conic import Split
from convfor.functions.evaluation import feasible
from convfor.functions.node import Node
from convfor.functions.sites import Sites
from convfor.numerics import Array, typical_size

_PATIENCE = 2000  # steps without progress, beyond twice as many as went before
_RELAXATION = 1.8
_STEPS = 3  # in a round; Anderson's mixing and all checks come between rounds
_PERIOD = 9  # the fewest steps between two changes of the penalties
# One change of a penalty is by a factor of _LARGEST_RATIO ** _DAMPING at most.
_LARGEST_RATIO = 30.0
_DAMPING = 0.6
# Limits on each penalty ρ, relative to its start. A small ρ suits gross outliers, and a large one
# amplifies rounding.
_LEAST_PENALTY = 1e-12
_GREATEST_PENALTY = 1e3
_NEGLIGIBLE = 1e-11  # a loss this small beside that of a typical residual counts as zero
_REFIT_SHARE = 0.03  # of the present gap, which an unfinished refit may add to it
_REFITS_A_STEP = 6  # so many steps of the refit take as long as the rest of a step
_TABLES = 24  # of Y's size for each block, most of them Anderson's
_NEWTON_STEPS = 30  # along the null space; each divides a likelihood without a minimum by e


def tables(loss: Node) -> int:
    """How many arrays of Y's size the splitting holds."""
    return _TABLES * count_blocks(loss) + sum(M.tables for M in linear_maps(loss))


class State(NamedTuple):
    """The arguments x of all blocks, and the subgradients y of their terms there."""

    arguments: Array
    subgradients: Array
    residuals: Array  # at which the ties hold
    rho: Array


class Splitting:
    """The map whose fixed points solve a problem. A point is the blocks' s, then C, flat."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.refit = refit = Refit(problem)
        self.network = Network(refit.loss, refit.mu)
        self.count = self.network.active
        self.width = refit.mu.shape[1]
        # The typical size of the argument of the loss, and its ratio to a subgradient.
        self.size = typical_size(refit.image(problem.Y)) if refit.maps else problem.size
        self.delta = self.size / refit.loss.slope(self.size) if refit.maps else problem.delta
        self.initial_rho = np.array(
            [
                getattr(block.function, "curvature", 0) or 1 / (self.delta * block.gain**2)
                for block in self.network.blocks
            ]
        )
        shape = len(problem.Y), self.network.width
        self.root_weights = np.zeros((self.count, *shape), dtype=np.float32)
        for root, block in zip(self.root_weights, self.network.blocks, strict=False):
            root[:, : block.mu.shape[1]] = np.sqrt(problem.weights.curves[:, None] * block.mu)
        # The last step: the points s, their proximal points x, and the misfit of the kernel model.
        self.tables = np.zeros((2 * self.count + 1, *shape))
        self.set_penalties(self.initial_rho)

    def set_penalties(self, rho: Array) -> None:
        """Set the penalties, and with them the matrices that combine the ``tables``."""
        self.rho = rho
        k = self.count
        penalty, target, spread, response = self.network.ties(rho)
        self.refit.set_penalty(penalty)
        # The ties are restored nearest to the reflections 2x − s.
        self.to_target = np.concatenate([-target, 2 * target])
        self.to_tied = np.c_[-spread, 2 * spread, penalty * response]
        s = np.eye(k, 2 * k + 1)
        x = np.eye(k, 2 * k + 1, k)
        self.to_next = s + _RELAXATION * (self.to_tied[:k] - x)

    def recalled(self, start: WarmStart | None) -> State | None:
        """The state that an earlier run left, if it had blocks of the same shape."""
        state = start.state if start else None
        shape = len(self.initial_rho), *self.tables.shape[1:]
        return state if isinstance(state, State) and state.subgradients.shape == shape else None

    def resume(self, C: Array, state: State, rho: Array) -> Array:
        """The point of a state, under the penalties ``rho`` or the nearest that are allowed."""
        k = self.count
        self.set_penalties(np.r_[self._allowed(rho)[:k], self.initial_rho[k:]])
        return np.append(state.arguments[:k] + state.subgradients[:k] / self.rho[:k, None, None], C)

    def _allowed(self, rho: Array) -> Array:
        """The nearest penalties within their limits."""
        return rho.clip(_LEAST_PENALTY * self.initial_rho, _GREATEST_PENALTY * self.initial_rho)

    def _residuals(self, C: Array) -> Array:
        """The argument of the loss that the network holds, at the coefficients C."""
        return self.refit.image(self.problem.residuals(C))

    def start(self, C: Array) -> Array:
        """The point at which the blocks share the residuals of C as if they were squares."""
        R = self.refit.outside_null_space(self._residuals(C))
        S = np.zeros(self.root_weights.shape)
        S[:, :, : self.width] = np.multiply.outer(self.to_tied[: self.count, -1], R)
        for s, block in zip(S[:, :, : self.width], self.network.blocks, strict=False):
            if block.function and block.function.likelihood and self.refit.null_space.size:
                s[:] = _least_along(block.function.likelihood, s, block.mu, self.refit.null_space)
        return np.append(S, C)

    def parts(self, point: Array) -> tuple[Array, Array]:
        """Views of the blocks' points, one a row, and of C."""
        size = self.root_weights.size
        S = point[:size].reshape(self.count, self.tables[0].size)
        return S, point[size:].reshape(self.problem.shape)

    def advance(self, point: Array, steps: int, allowance: float) -> Array:
        """Take some steps, whose refits may add ``allowance`` to the gap."""
        k = self.count
        flat = self.tables.reshape(len(self.tables), -1)
        E = self.tables[-1, :, : self.width]
        point = point.copy()
        S, C = self.parts(point)
        R = self.refit.outside_null_space(self._residuals(C))
        for step in range(steps):
            flat[:k] = S
            for prox_step in self.network.prox_steps:
                prox_step(self.tables, self.rho, self.tables[k:])
            target = (self.to_target @ flat[:-1]).reshape(len(E), -1)[:, : self.width]
            np.subtract(R, self.refit.outside_null_space(target), out=E)
            self.refit.improve(C, E, None if step else allowance)
            np.add(E, target, out=R)
            np.dot(self.to_next, flat, out=S)
        return point

    def weighted(self, move: Array) -> Array:
        """The blocks' part of a move, rescaled in place to the norm in which the steps contract."""
        S = self.parts(move)[0]
        S *= self.root_weights.reshape(S.shape)
        S *= np.sqrt(self.rho[: self.count, None] * self.delta)
        return S.ravel()

    def state(self) -> State:
        """Where the last step left the blocks."""
        k = self.count
        # The subgradient of a square is ρ·x, and that of any other term is ρ·(s − x).
        arguments = np.tensordot(self.to_tied, self.tables, 1)
        subgradients = arguments.copy()
        arguments[:k] = self.tables[k:-1]
        subgradients[:k] = self.tables[:k] - arguments[:k]
        subgradients *= self.rho[:, None, None]
        residuals = np.tensordot(np.append(self.to_target, 1), self.tables, 1)
        return State(arguments, subgradients, residuals[:, : self.width], self.rho)

    def losses(self, C: Array, state: State) -> Array:
        """Bounds on the loss of each curve, from a feasible split of its residual."""
        root = self.network.root
        R = self._residuals(C)
        if self.refit.null_space.size:  # the part in the null space may change at no cost
            R = state.residuals + self.refit.outside_null_space(R - state.residuals)
        split = root.split(state.arguments, dual=False)
        factor, values = root.function.upper_bound(R, self.refit.mu, split)
        if factor.min() < 1:  # no term is finite everywhere, and no feasible split was found
            return self.problem.loss.value(self.problem.residuals(C), self.problem.weights.mu)
        return values

    def certificate(self, C: Array, state: State) -> Solution:
        """The gap, from feasible splits of the residuals and of a dual point."""
        problem = self.problem
        if problem.envelope:
            return replace(smooth_solution(problem, C.copy()), state=state)
        conjugate = self.network.root.conjugate
        split = self.network.root.split(state.subgradients, dual=True)
        if self.refit.subspace.size:  # the dual point must be orthogonal to it
            subspace = Span(sites=replace(Sites.even(self.width), free=self.refit.subspace))
            conjugate = Sum(conjugate, subspace.conjugate())
            split = Split(split.argument, [split, split])
        B, conjugates = feasible(conjugate, split.argument, self.refit.mu, split)
        losses = self.losses(C, state)
        solution = certify(problem, C.copy(), self.refit.adjoint(B), conjugates, losses)
        zero = _NEGLIGIBLE * self.size**2 / self.delta
        if solution.objective <= zero and self.losses(0 * C, state).max() <= zero:
            return problem.zero()
        return replace(solution, state=state)

    def rebalanced(self, C: Array, state: State, before: State) -> Array | None:
        """Move each penalty towards the ratio at which its block's y and x have lately changed.

        So the penalty falls where a term is flat, and rises where it sits in a kink. The result
        is the point under the new penalties, or None if they were good enough.
        """
        k = self.count
        rho = self.rho.copy()
        noise = 1e-14 * self._norms(self.tables) + 1e-200
        x_change = self._norms(state.arguments - before.arguments) + noise
        y_change = self._norms(state.subgradients - before.subgradients) / rho[:k]
        ratio = np.where(x_change + y_change > 4 * noise, y_change / x_change, 1.0)
        rho[:k] *= ratio.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO) ** _DAMPING
        if np.abs(np.log(self._allowed(rho) / self.rho)).max() < 0.4:
            return None
        return self.resume(C, state, rho)

    def _norms(self, tables: Array) -> Array:
        """The weighted norm of each active block's table."""
        return np.sqrt(np.square(tables[: self.count] * self.root_weights).sum(axis=(1, 2)))


def _least_along(likelihood: Node, R: Array, mu: Array, basis: Array) -> Array:
    """``R``, moved within the span of ``basis`` to where a likelihood is least, by Newton's method.

    A curve on the edge of the support, such as counts of zero with a free offset, has its infimum
    infinitely far away. ADMM would creep towards it for ever, so it starts out there.
    """
    lengths = np.ones(len(R))
    for _ in range(_NEWTON_STEPS):
        gradient = likelihood.gradient(R, mu)
        curvature = mu * (likelihood.gradient(R + 1e-3, mu) - gradient) / 1e-3
        hessian = (basis * curvature[:, None]) @ basis.swapaxes(1, 2)
        coordinates = np.linalg.pinv(hessian, hermitian=True) @ basis @ (mu * gradient)[:, :, None]
        step = lengths[:, None] * (coordinates * basis).sum(axis=1)
        if np.abs(step).max() < 0.1:
            break
        better = likelihood.value(R - step, mu) < likelihood.value(R, mu)
        R = np.where(better[:, None], R - step, R)
        lengths = np.where(better, 1.0, lengths / 4)
    return R


@dataclass
class _Checks:
    """The certificates so far. One costs a few steps, so they are due only now and then."""

    best: Solution | None = None
    due: int = _PERIOD
    promising: float = 0.0  # a move this short may mean that the gap meets tol
    rate: float = np.inf  # the gap for each unit of a round's move
    enough: float = 0.0  # the gap that meets tol
    gained: int = 0  # the step at which the gap last fell by a good part
    past: list[tuple[float, float]] = field(default_factory=lambda: [(0, 1)])  # work and gap

    def add(self, solution: Solution, n_iter: int, length: float, tol: float) -> Solution:
        """Take in a certificate after a move of this length, and return the best."""
        if self.best is None or solution.gap < 0.8 * self.best.gap:
            self.gained = n_iter
        if self.best is None or solution.gap < self.best.gap or solution.relative_gap <= tol:
            self.best = solution
        shortfall = tol / max(solution.relative_gap, tol)
        self.due = n_iter + max(_PERIOD, n_iter // 2)
        self.rate = solution.gap / (length or 1.0)
        self.enough = shortfall * solution.gap
        # The gap is between linear and quadratic in the move.
        self.promising = length * min(shortfall**0.6, 0.8)
        return self.best

    def is_too_slow(self, work: float, budget: float, tol: float) -> bool:
        """Whether the gap, falling as it lately has, would miss ``tol`` after ``budget`` work."""
        assert self.best is not None
        gap = min(self.best.relative_gap, self.past[-1][1])
        self.past.append((work, gap))
        if 3 * work < budget or gap <= tol:
            return False
        then, earlier = next(row for row in reversed(self.past) if 2 * row[0] <= work)
        return gap * (gap / earlier) ** (max(budget - work, 0) / (work - then)) > tol


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """Take rounds of steps until the gap meets ``tol``."""
    splitting = Splitting(problem)
    C = start.coef if start else starting_point(problem, problem.delta)
    state = splitting.recalled(start)
    if start and state and start.settled:
        found = splitting.certificate(C, state)
        if found.relative_gap <= monitor.tol:
            return found
    point = splitting.resume(C, state, state.rho) if state else splitting.start(C)

    mixer = Anderson(len(point), splitting.root_weights.size)
    checks = _Checks()
    n_iter = 0
    length = 1.0  # of the last round's move
    balance_due = _PERIOD
    balanced: State | None = None  # when the penalties were last looked at
    while True:
        steps = min(_STEPS, monitor.max_iter - n_iter)
        allowance = max(_REFIT_SHARE * checks.rate * length, checks.enough / 10)
        image = splitting.advance(point, steps, allowance)
        C = splitting.parts(image)[1]
        move = splitting.weighted(image - point)
        length = float(np.sqrt(move @ move))
        n_iter += steps

        work = n_iter + splitting.refit.all_steps / _REFITS_A_STEP
        due = n_iter >= min(checks.due, monitor.max_iter) or work >= monitor.budget
        if due or length <= checks.promising:
            solution = splitting.certificate(C, splitting.state())
            monitor.record(solution.relative_gap)
            best = checks.add(solution, n_iter, length, monitor.tol)
            last = min(monitor.max_iter, _PATIENCE + 3 * checks.gained)
            too_slow = checks.is_too_slow(work, monitor.budget, monitor.tol)
            if best.relative_gap <= monitor.tol or n_iter >= last or too_slow:
                # Every solver reports h = 0, at no loss, as one iteration.
                return replace(best, n_iter=n_iter if best.objective else 1)
        elif monitor.recipe.record_history:
            monitor.record(splitting.certificate(C, splitting.state()).relative_gap)

        if n_iter >= balance_due:
            balance_due = n_iter + max(_PERIOD, n_iter // 4)
            earlier = balanced
            balanced = splitting.state()
            moved = splitting.rebalanced(C, balanced, earlier) if earlier else None
            if moved is not None:
                point = moved
                mixer.forget()
                continue
        point = mixer.next_point(image, move, length)
