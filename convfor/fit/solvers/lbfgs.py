"""The fast path: L-BFGS on the smooth primal, whose gradient is a proximal map.

From the top: the solver and its two stages, the iteration, the estimate of the inverse Hessian,
and the exact Hessian that takes over where that estimate fails.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from convfor.fit.problem.certificate import block_sums, smooth_solution
from convfor.fit.problem.design import Hessian, Operator, resized
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.fit.solvers.ridge import starting_point
from convfor.numerics import Array

_STRIDE = 16  # on many curves, the start is a fit to one block of rows in so many
_LARGE = 1_000_000  # multiplications in one pass, from which a second stage pays for itself
_PAIRS = 8  # of a step and a change of the gradient, that L-BFGS remembers
_ADAPTATION = 0.2  # the weight of the newest secant in ρ; a faster ρ overshoots after flat steps
_RENEW = 20  # steps between two exact Hessians
_MAX_CURVED = 3000  # the most entries that an exact Hessian is formed for
_STEP_OVERHEAD = 3e6  # what a step costs in Python, in multiplications


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """Solve on the features that matter at this λ and ``tol``, then certify on all of them."""
    staged = _multiplications(problem) >= _LARGE and problem.design.separable
    core = _core(problem, monitor.tol) if staged else problem
    if start is None:
        C, rho = _cold_start(core)
    else:
        C = resized(start.coef, core.shape)
        rho = start.state if isinstance(start.state, float) else 1.0
    hessian = InverseHessian(core.hessian, core.lam, core.delta, rho)
    spent = 0
    if staged:
        single = core.Y.dtype == np.float32
        found = descend(
            _evaluator_around(C, core, problem),
            C,
            hessian,
            monitor.tol,
            monitor.max_iter,
            single=single,
            problem=None if single else core,
            record=monitor.record,
        )
        spent = found.n_iter
        C = found.coef
        # One more step costs no evaluation, and leaves a margin for the features left out.
        if found.relative_gap <= monitor.tol:
            C = C + hessian.direction(found.gradient)
        C = resized(C, problem.shape)
        hessian = InverseHessian(problem.hessian, problem.lam, problem.delta, hessian.rho)
        del core  # frees its copies of the data before the dual is allocated
    found = minimise(problem, C, hessian, monitor.tol, monitor.max_iter - spent, monitor.record)
    return replace(found, state=float(hessian.rho), n_iter=spent + found.n_iter)


def minimise(
    problem: Problem,
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    record: Callable[[float], None] | None = None,
) -> Solution:
    """Descend from C on a whole smooth problem. All steps write their dual to one array."""
    evaluate = partial(smooth_solution, problem, dual=np.empty(problem.Y.shape))
    return descend(evaluate, C, hessian, tol, max_iter, problem=problem, record=record)


def _multiplications(problem: Problem) -> int:
    """The cost of one product with the design."""
    n, m = problem.Y.shape
    input_rank, output_rank = problem.design.ranks
    return n * (m + input_rank) * output_rank


def _cold_start(problem: Problem) -> tuple[Array, float]:
    """A first C and ρ: from the ridge solution, and on many curves from a fit to some of them."""
    # Outside its quadratic zone a loss is flatter than the square, as if λ were larger.
    delta = problem.delta if problem.smooth_loss.is_square else 3 * problem.delta
    if len(problem.blocks) < 4 * _STRIDE or len(problem.Y) < 8 * _STRIDE * problem.design.ranks[0]:
        return starting_point(problem, delta), 1.0
    blocks = problem.blocks[::_STRIDE]
    share = sum(float(block.weights.curves.sum()) for block in blocks)

    def evaluate(C: Array) -> Solution:
        return block_sums(blocks, problem.smooth_loss, C, factor=1 / share).solution(problem, C)

    hessian = InverseHessian(problem.hessian, problem.lam, problem.delta)
    C = starting_point(problem, delta, _STRIDE)
    return descend(evaluate, C, hessian, 1e-2, 15, single=True).coef, hessian.rho


def _core(problem: Problem, tol: float) -> Problem:
    """A cheaper problem with nearly the same solution, in single precision where that is safe."""
    spectra = (problem.design.input_spectrum.max(), problem.design.output_spectrum.max())
    scales = (problem.size, max(problem.Y.max(), -problem.Y.min()), *spectra)
    # Root searches, and a user's own proximal map, may count on double precision.
    simple = all(atom.single_precision for atom in problem.smooth_loss.dual.atoms())
    single = simple and all(1e-6 < scale < 1e9 for scale in scales)
    return problem.leading(tol, np.float32 if single else float)


def _evaluator_around(origin: Array, core: Problem, exact: Problem) -> Callable[[Array], Solution]:
    """A function that evaluates ``core``, with the fit of ``origin`` taken out of Y beforehand.

    ``exact`` takes it out in double precision. Single precision then carries only the small
    change from the origin, and its rounding no longer limits the gap.
    """
    whole = resized(origin, exact.shape)
    blocks = [
        block._replace(Y=weights.mask(Y - design.apply(whole)).astype(core.Y.dtype))
        for block, (_, Y, weights, design) in zip(core.blocks, exact.blocks, strict=True)
    ]
    return lambda C: block_sums(blocks, core.smooth_loss, C - origin).solution(core, C)


def descend(
    evaluate: Callable[[Array], Solution],
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    *,
    single: bool = False,
    problem: Problem | None = None,
    record: Callable[[float], None] | None = None,
) -> Solution:
    """Take quasi-Newton steps from C to a relative gap of ``tol``. There may be none to take.

    The last call of ``evaluate`` is at the point returned. ``single`` says that it works in single
    precision. Such a descent only finds a start, so it gives up early. If the ``problem`` that is
    evaluated is given, a slow descent turns to its exact Hessian. ``record`` is told each gap.
    """
    state = best = evaluate(C)
    last_gain = 0
    # Steps without progress, trials of a line search, and the relative error of the objective.
    patience, trials, rounding = (8, 6, 1e-5) if single else (200, 50, 1e-12)
    # The cheaper the exact Hessian is sure to be, the sooner it is tried.
    wait = min(int(10 * _exact_hessian_cost(problem, problem.Y.size)), 200) if problem else 0
    for n_iter in range(max_iter):
        if state.relative_gap <= tol or n_iter - last_gain > patience:
            return replace(state, n_iter=n_iter)
        hessian.age += 1
        if problem and (hessian.exact or hessian.age >= wait) and hessian.age % _RENEW == 0:
            exact = _exact_inverse(problem, state.coef, 3 * hessian.age)
            if exact:
                hessian.exact = exact
                hessian.age = hessian.count = 0
        trial = _line_search(evaluate, state, hessian.direction(state.gradient), trials, rounding)
        if trial is None:
            state = evaluate(state.coef)
            if single or not hessian.count:  # without old pairs there is nothing left to try
                return replace(state, n_iter=n_iter + 1)
            hessian.count = 0
            continue
        hessian.update(state, trial)
        state = trial
        if record:
            record(state.relative_gap)
        if state.gap < 0.9 * best.gap or state.objective < best.objective * (1 - rounding / 10):
            best = state
            last_gain = n_iter
    return replace(state, n_iter=max_iter)


def _line_search(
    evaluate: Callable[[Array], Solution],
    state: Solution,
    direction: Array,
    trials: int,
    rounding: float,
) -> Solution | None:
    """A point along ``direction`` that meets Wolfe's conditions, or None if none is found.

    Near the solution the objective changes by less than its rounding error, so the search is led
    by the slope, which is monotone along the line.
    """
    slope = float(np.vdot(state.gradient, direction))
    if not slope < 0:
        return None
    # The minimum lies between the lengths `low` and `high`.
    low = high_slope = 0.0
    low_slope = slope
    high = np.inf
    length = 1.0
    for _ in range(trials):
        trial = evaluate(state.coef + (direction if length == 1 else length * direction))
        new_slope = float(np.vdot(trial.gradient, direction))
        # While the slope is negative, the step is a descent whatever rounding did to the objective.
        descends = new_slope < 0 or trial.objective <= state.objective * (1 + rounding)
        if descends and abs(new_slope) <= -0.9 * slope:
            return trial
        if new_slope < 0:
            low = length
            low_slope = new_slope
        else:
            high = length
            high_slope = new_slope
        if high == np.inf:
            length *= 5
        else:
            secant = low_slope / (low_slope - high_slope)  # NaN after an overflow
            length = low + (high - low) * (min(secant, 0.9) if secant > 0.1 else 0.1)
    return None


class InverseHessian:
    """L-BFGS in compact form, around the Hessian λ + ρM/δ, where M is the square loss's.

    ρ in (0, 1] is a running geometric mean of the loss's secant curvature: roughly the share of
    residuals in its quadratic zone. The pairs (s, y) lie in a ring, beside the inverse of the
    upper triangle of SYᵀ, so a direction costs four matrix–vector products.
    """

    def __init__(self, square: Hessian, lam: float, delta: float, rho: float = 1.0) -> None:
        self.square = square
        self.lam = lam
        self.delta = delta
        self.rho = self.base_rho = rho
        self.base = square.inverse(lam, rho / delta)  # the inverse that the pairs correct
        self.steps, self.changes = np.empty((2, _PAIRS, square.diagonal.size))
        self.curvatures = np.zeros(_PAIRS)
        self.inverse = np.zeros((_PAIRS, _PAIRS))
        self.count = 0  # of the pairs so far; setting it to zero drops them all
        self.exact: Operator | None = None  # takes the place of `base`
        self.age = 0  # steps since that was last renewed

    def direction(self, gradient: Array) -> Array:
        """−H·gradient."""
        if max(self.rho / self.base_rho, self.base_rho / self.rho) > self.square.drift:
            self.base = self.square.inverse(self.lam, self.rho / self.delta)
            self.base_rho = self.rho
        k = min(self.count, _PAIRS)
        inverse = self.inverse[:k, :k]
        # The two loops of L-BFGS, each as a product with that triangular inverse.
        alpha = inverse.dot(self.steps[:k].dot(gradient.ravel()))
        direction = (self.exact or self.base)(alpha.dot(self.changes[:k]) - gradient.ravel())
        beta = (self.curvatures[:k] * alpha + self.changes[:k].dot(direction)).dot(inverse)
        direction -= beta.dot(self.steps[:k])
        return direction.reshape(gradient.shape)

    def update(self, before: Solution, after: Solution) -> None:
        """Take in a step s between two points, and the change y of the gradient along it."""
        s = (after.coef - before.coef).ravel()
        y = (after.gradient - before.gradient).ravel()
        curvature = s.dot(y)
        if not curvature > 0:
            return
        quadratic = self.square.energy(s) / self.delta
        if quadratic > 0:
            secant = (curvature - self.lam * s.dot(s)) / quadratic
            self.rho *= (min(max(secant, 1e-3 * self.rho, 1e-12), 1.0) / self.rho) ** _ADAPTATION
        slot = self.count % _PAIRS
        self.count += 1
        k = min(self.count, _PAIRS)
        self.steps[slot] = s
        self.changes[slot] = y
        self.curvatures[slot] = curvature
        self.inverse[slot] = 0  # drops the oldest pair, whose column holds only its diagonal
        self.inverse[:k, slot] = self.inverse[:k, :k].dot(self.steps[:k].dot(y)) / -curvature
        self.inverse[slot, slot] = 1 / curvature


def _exact_hessian_cost(problem: Problem, count: int) -> float:
    """The cost of the exact inverse Hessian, in steps, if the loss is curved at so many entries."""
    step = _STEP_OVERHEAD + 2 * _multiplications(problem)
    return count**2 * (count / 6 + sum(problem.design.ranks)) / step


def _exact_inverse(problem: Problem, C: Array, steps: int) -> Operator | None:
    """The inverse Hessian at C, if it costs less than so many steps. It acts on flat vectors.

    With few observations and a tiny λ, most directions that look steep to the diagonal Hessian
    meet no data, or only residuals at which the loss is flat. But few observations also mean that
    the true Hessian λ + JᵀWJ has low rank beside λ, so Woodbury's identity inverts it.
    """
    weights = problem.weights
    design = problem.design
    R = problem.residuals(C)
    # One finite difference in all entries at once gives the curvature of a pointwise loss, and
    # the diagonal's size for any other.
    nudge = 1e-7 * problem.size * np.random.default_rng(0).choice([-1.0, 1.0], R.shape)
    before, after = (
        problem.smooth_loss.inlier_part(weights.mask(r), weights.mu) for r in (R, R + nudge)
    )
    curvature = weights.weigh(np.clip((after - before) / nudge, 0, 1)) / problem.delta
    curved = np.nonzero(curvature > 1e-4 * weights.table() / problem.delta)
    roots = np.sqrt(curvature[curved])
    if len(roots) > _MAX_CURVED or _exact_hessian_cost(problem, len(roots)) > steps:
        return None
    if not len(roots):
        return lambda vector: vector / problem.lam
    gram = roots[:, None] * design.gram(*curved) * roots
    try:
        factor = cho_factor(gram + problem.lam * np.eye(len(roots)))
    except LinAlgError:
        return None

    def inverse(vector: Array) -> Array:
        values = design.apply(vector.reshape(design.shape))[curved]
        B = np.zeros(R.shape)
        B[curved] = roots * cho_solve(factor, roots * values, check_finite=False)
        return (vector - design.adjoint(B).ravel()) / problem.lam

    return inverse
