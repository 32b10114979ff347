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

from convfor.fit.problem.certificate import Sweep, block_sums, sweep
from convfor.fit.problem.hessian import Hessian, Operator
from convfor.fit.problem.problem import Monitor, Problem, Settings, Solution, WarmStart
from convfor.fit.solvers.ridge import clipped_pullback, starting_point
from convfor.functions.calculus.convolution import Envelope
from convfor.numerics import Array

_MAX_ITER = 10_000
_STRIDE = 16  # on many curves, the start is a fit to one block of rows in so many
_LARGE = 1_000_000  # multiplications in a sweep, from which a second stage pays for itself
_PAIRS = 8  # of a step and a change of the gradient, that L-BFGS remembers
_ADAPTATION = 0.2  # the weight of the newest secant in ρ; a faster ρ overshoots after flat steps
_RENEW = 20  # steps between two exact Hessians
_MAX_CURVED = 3000  # the most entries that an exact Hessian is formed for
_STEP_OVERHEAD = 3e6  # what a step costs in Python, in multiplications


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Solve on the features that matter at this λ and ``tol``, then certify on all of them."""
    monitor = Monitor(settings, _MAX_ITER)
    design = problem.design
    envelope = problem.envelope
    assert envelope is not None
    staged = _multiplications(problem) >= _LARGE and design.separable
    core = _core(problem, envelope, settings.tol) if staged else problem
    if start is None:
        C, rho = _cold_start(core, envelope)
    else:
        C = core.design.carried(start.coef, design)
        rho = start.state if isinstance(start.state, float) else 1.0
    hessian = InverseHessian(core.hessian, core.lam, core.delta, rho)
    spent = 0
    if staged:
        single = core.Y.dtype == np.float32
        C, state, spent = descend(
            _sweep_around(C, core, problem, envelope) if single else partial(sweep, core),
            C,
            hessian,
            settings.tol,
            monitor.max_iter,
            single=single,
            problem=None if single else core,
            record=monitor.record,
        )
        if state.relative_gap <= settings.tol:  # a step for free, to make room for the rest
            C = C + hessian.direction(state.gradient)
        C = design.carried(C, core.design)
        hessian = InverseHessian(problem.hessian, problem.lam, problem.delta, hessian.rho)
        del core  # its copies make way for the dual
    found = minimise(problem, C, hessian, settings.tol, monitor.max_iter - spent, monitor.record)
    return monitor.finish(replace(found, state=float(hessian.rho)), spent + found.n_iter)


def minimise(
    problem: Problem,
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    record: Callable[[float], None] | None = None,
) -> Solution:
    """Descend from C on a whole smooth problem. The solution's ``n_iter`` may be zero."""
    dual = np.empty(problem.Y.shape)
    evaluate = partial(sweep, problem, dual=dual)
    C, state, steps = descend(evaluate, C, hessian, tol, max_iter, problem=problem, record=record)
    return Solution(C, dual, state.objective, state.gap, state.relative_gap, steps)


def _multiplications(problem: Problem) -> int:
    """The cost of one product with the design."""
    n, m = problem.Y.shape
    input_rank, output_rank = problem.design.ranks
    return n * (m + input_rank) * output_rank


def _cold_start(problem: Problem, envelope: Envelope) -> tuple[Array, float]:
    """A first C and ρ: from the ridge solution, and on many curves from a fit to some of them."""
    # Outside its quadratic zone a loss is flatter than the square, as if λ were larger.
    flat = problem.delta if envelope.is_square else 3 * problem.delta
    if len(problem.blocks) < 4 * _STRIDE or len(problem.Y) < 8 * _STRIDE * problem.design.ranks[0]:
        return starting_point(problem, flat), 1.0
    blocks = problem.blocks[::_STRIDE]
    share = sum(float(block.weights.curves.sum()) for block in blocks)

    def evaluate(C: Array) -> Sweep:
        return block_sums(blocks, envelope, C).scaled(1 / share).at(C, problem.lam, problem.delta)

    C = problem.hessian.inverse(problem.lam * flat)(clipped_pullback(blocks, problem.size) / share)
    hessian = InverseHessian(problem.hessian, problem.lam, problem.delta)
    return descend(evaluate, C, hessian, 1e-2, 15, single=True)[0], hessian.rho


def _core(problem: Problem, envelope: Envelope, tol: float) -> Problem:
    """A cheaper problem with nearly the same solution, in single precision where that is safe."""
    spectra = (problem.design.input_spectrum.max(), problem.design.output_spectrum.max())
    scales = (problem.size, max(problem.Y.max(), -problem.Y.min()), *spectra)
    # Root searches, and a user's own proximal map, may count on double precision.
    simple = all(atom.single_precision for atom in envelope.dual.atoms())
    single = simple and all(1e-6 < scale < 1e9 for scale in scales)
    return problem.leading(tol, np.float32 if single else float)


def _sweep_around(
    origin: Array, core: Problem, exact: Problem, envelope: Envelope
) -> Callable[[Array], Sweep]:
    """A sweep of ``core`` with the values of ``origin`` taken out of Y beforehand.

    ``exact`` takes them out in double precision. Single precision then carries only the small
    change from the origin, and its rounding no longer limits the gap.
    """
    whole = exact.design.carried(origin, core.design)
    blocks = [
        block._replace(Y=weights.mask(Y - design.apply(whole)).astype(core.Y.dtype))
        for block, (_, Y, weights, design) in zip(core.blocks, exact.blocks, strict=True)
    ]
    return lambda C: block_sums(blocks, envelope, C - origin).at(C, core.lam, core.delta)


def descend(
    evaluate: Callable[[Array], Sweep],
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    *,
    single: bool = False,
    problem: Problem | None = None,
    record: Callable[[float], None] | None = None,
) -> tuple[Array, Sweep, int]:
    """Take quasi-Newton steps to a relative gap of ``tol``; return C, its state and the count.

    The last call of ``evaluate`` is at the C returned. ``single`` says that it works in single
    precision, which only leads the way and so gives up early. If the ``problem`` behind it is
    given, a slow descent turns to its exact Hessian. ``record`` is told each gap.
    """
    state = best = evaluate(C)
    last_gain = 0
    patience, trials, rounding = (8, 6, 1e-5) if single else (200, 50, 1e-12)
    # The cheaper the exact Hessian is sure to be, the sooner it is tried.
    wait = min(int(10 * exact_hessian_cost(problem, problem.Y.size)), 200) if problem else 0
    for n_iter in range(max_iter):
        if state.relative_gap <= tol or n_iter - last_gain > patience:
            return C, state, n_iter
        hessian.age += 1
        if problem and (hessian.exact or hessian.age >= wait) and hessian.age % _RENEW == 0:
            exact = _exact_inverse(problem, C, 3 * hessian.age)
            if exact:
                hessian.forget()
                hessian.exact = exact
                hessian.age = 0
        direction = hessian.direction(state.gradient)
        found = _line_search(evaluate, C, state, direction, trials, rounding)
        if found is None:
            state = evaluate(C)
            if single or not hessian.forget():  # without old pairs there is nothing left to try
                return C, state, n_iter + 1
            continue
        step, C, trial = found
        hessian.update(step, trial.gradient - state.gradient)
        state = trial
        if record:
            record(state.relative_gap)
        if state.gap < 0.9 * best.gap or state.objective < best.objective * (1 - rounding / 10):
            best = state
            last_gain = n_iter
    return C, state, max_iter


def _line_search(
    evaluate: Callable[[Array], Sweep],
    C: Array,
    state: Sweep,
    direction: Array,
    trials: int,
    rounding: float,
) -> tuple[Array, Array, Sweep] | None:
    """A step along ``direction`` that meets Wolfe's conditions, the new C and its state.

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
        step = direction if length == 1 else length * direction
        moved = C + step
        trial = evaluate(moved)
        new_slope = float(np.vdot(trial.gradient, direction))
        # While the slope is negative, the step is a descent whatever rounding did to the objective.
        descends = new_slope < 0 or trial.objective <= state.objective * (1 + rounding)
        if descends and abs(new_slope) <= -0.9 * slope:
            return step, moved, trial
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
        self.count = 0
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
        direction = alpha.dot(self.changes[:k])
        direction -= gradient.ravel()
        direction = (self.exact or self.base)(direction)
        beta = (self.curvatures[:k] * alpha + self.changes[:k].dot(direction)).dot(inverse)
        direction -= beta.dot(self.steps[:k])
        return direction.reshape(gradient.shape)

    def update(self, step: Array, change: Array) -> None:
        """Take in a step and the change of the gradient along it."""
        s = step.ravel()
        y = change.ravel()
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

    def forget(self) -> bool:
        """Drop all pairs, and say whether there were any."""
        had_pairs = self.count > 0
        self.count = 0
        self.inverse[:] = 0
        return had_pairs


def exact_hessian_cost(problem: Problem, count: int) -> float:
    """The cost of the exact inverse Hessian, in steps, if the loss is curved at so many entries."""
    step = _STEP_OVERHEAD + 2 * _multiplications(problem)
    return count**2 * (count / 6 + sum(problem.design.ranks)) / step


def _exact_inverse(problem: Problem, C: Array, steps: int) -> Operator | None:
    """The inverse Hessian at C, if it costs less than so many steps. It acts on flat vectors.

    With few observations and a tiny λ, most directions that look steep to the diagonal Hessian
    meet no data, or only residuals at which the loss is flat. But few observations also mean that
    the true Hessian λ + JᵀWJ has low rank beside λ, so Woodbury's identity inverts it.
    """
    envelope = problem.envelope
    assert envelope is not None
    weights = problem.weights
    design = problem.design
    R = problem.residuals(C)
    # One finite difference in all entries at once gives the curvature of a pointwise loss, and
    # the diagonal's size for any other.
    nudge = 1e-7 * problem.size * np.random.default_rng(0).choice([-1.0, 1.0], R.shape)
    before, after = (envelope.inlier_part(weights.mask(r), weights.mu) for r in (R, R + nudge))
    curvature = weights.weigh(np.clip((after - before) / nudge, 0, 1)) / envelope.delta
    curved = np.nonzero(curvature > 1e-4 * weights.table() / envelope.delta)
    roots = np.sqrt(curvature[curved])
    if len(roots) > _MAX_CURVED or exact_hessian_cost(problem, len(roots)) > steps:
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
