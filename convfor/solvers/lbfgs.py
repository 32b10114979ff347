"""The fast path: L-BFGS on the smooth primal, whose gradient is a proximal map."""

from __future__ import annotations

import numpy as np

from ..numerics import Array
from ..problem import Problem, Settings, Solution, Sweep, sweep
from .curvature import InverseHessian
from .newton import exact_inverse
from .ridge import starting_point

_MAX_ITER = 10_000
_STRIDE = 16
_SLOW, _RENEW = 200, 20  # steps before an exact Hessian is tried, and between its renewals
_LARGE = 1_000_000  # multiplications in a sweep, from which a second stage pays for itself


def solve(problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """Solve on the features that matter at this λ and ``tol``, then certify on all of them."""
    assert problem.envelope is not None
    delta, budget = problem.envelope.delta, settings.max_iter or _MAX_ITER
    (n, m), (rows, columns) = problem.Y.shape, problem.shape
    core = _core(problem, settings.tol) if n * (m + rows) * columns >= _LARGE else problem
    C, rho = _start(core) if start is None else (start[: core.shape[0], : core.shape[1]], 1.0)
    hessian, spent = InverseHessian(core, delta, rho), 0
    if core is not problem:
        core = core.around(C, problem) if core.Y.dtype == np.float32 else core
        C, state, spent = descend(core, C, hessian, settings.tol, budget)
        if state.relative_gap <= settings.tol:  # a step for free, to make room for the rest
            C = C + hessian.direction(state.gradient)
        C, hessian = problem.padded(C), InverseHessian(problem, delta, hessian.rho)
        del core  # its copies make way for the dual
    dual = np.empty((n, m))
    C, state, steps = descend(problem, C, hessian, settings.tol, budget - spent, dual)
    return Solution(C, dual, state.objective, state.gap, state.relative_gap, max(spent + steps, 1))


def descend(
    problem: Problem,
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    dual: Array | None = None,
) -> tuple[Array, Sweep, int]:
    """Take quasi-Newton steps to a relative gap of ``tol``; return C, its state and the count."""
    state = sweep(problem, C, dual)
    best, last_gain = state, 0
    single = problem.Y.dtype == np.float32  # it only leads the way, so it gives up early
    patience, trials, rounding = (8, 6, 1e-5) if single else (200, 50, 1e-12)
    for n_iter in range(max_iter):
        if state.relative_gap <= tol or n_iter - last_gain > patience:
            return C, state, n_iter
        hessian.age += 1
        slow = hessian.age >= (_RENEW if hessian.exact else _SLOW) and hessian.age % _RENEW == 0
        if slow and not single and (exact := exact_inverse(problem, C, 3 * hessian.age)):
            hessian.forget()
            hessian.exact, hessian.age = exact, 0
        direction = hessian.direction(state.gradient)
        found = _line_search(problem, C, state, direction, dual, trials, rounding)
        if found is None:
            if not single and hessian.forget():
                continue
            return C, sweep(problem, C, dual), n_iter + 1
        step, C, trial = found
        hessian.update(step, trial.gradient - state.gradient)
        state = trial
        if state.gap < 0.9 * best.gap or state.objective < best.objective * (1 - rounding / 10):
            best, last_gain = state, n_iter
    return C, state, max_iter


def _line_search(
    problem: Problem,
    C: Array,
    state: Sweep,
    direction: Array,
    dual: Array | None,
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
    low, low_slope, high, high_slope = 0.0, slope, np.inf, 0.0
    t, step = 1.0, direction
    for _ in range(trials):
        moved = C + step
        trial = sweep(problem, moved, dual)
        new_slope = float(np.vdot(trial.gradient, direction))
        if abs(new_slope) <= -0.9 * slope and trial.objective <= state.objective * (1 + rounding):
            return step, moved, trial
        if new_slope < 0:
            if new_slope >= 0.9 * slope:  # a descent, whatever rounding did to the objective
                return step, moved, trial
            low, low_slope = t, new_slope
        else:
            high, high_slope = t, new_slope
        if high == np.inf:
            t *= 5
        else:
            secant = low_slope / (low_slope - high_slope)  # NaN after an overflow
            t = low + (high - low) * (min(secant, 0.9) if secant > 0.1 else 0.1)
        step = t * direction
    return None


def _start(problem: Problem) -> tuple[Array, float]:
    """A first C and ρ: from the ridge solution, and on many curves from a fit to some of them."""
    assert problem.envelope is not None
    many = len(problem.blocks) >= 4 * _STRIDE and len(problem.Y) >= 8 * _STRIDE * problem.shape[0]
    part = problem.thinned(_STRIDE) if many else problem
    # Outside its quadratic zone a loss is flatter than the square, as if λ were larger.
    C = starting_point(part, part.delta if problem.envelope.is_square else 3 * part.delta)
    if not many:
        return C, 1.0
    hessian = InverseHessian(part, part.delta)
    return descend(part, C, hessian, 1e-2, 15)[0], hessian.rho


def _core(problem: Problem, tol: float) -> Problem:
    """A cheaper problem with nearly the same solution, in single precision where that is safe."""
    assert problem.envelope is not None
    spectra = (problem.input_spectrum.max(), problem.output_spectrum.max())
    scales = (problem.size, max(problem.Y.max(), -problem.Y.min()), *spectra)
    # Root searches, and a user's own proximal map, may count on double precision.
    simple = all(atom.single_precision for atom in problem.envelope.dual.atoms())
    single = simple and all(1e-6 < scale < 1e9 for scale in scales)
    return problem.leading(tol, np.float32 if single else float)
