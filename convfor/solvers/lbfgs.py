"""The fast path: L-BFGS on the smooth primal, whose gradient is a proximal map."""

from __future__ import annotations

import numpy as np

from ..numerics import Array
from ..problem import Problem, Settings, Solution, Sweep, sweep
from .curvature import InverseHessian
from .ridge import starting_point

MAX_ITER = 10_000


def solve(problem: Problem, settings: Settings, start: Array | None = None) -> Solution:
    """Solve on the features that matter at this λ and ``tol``, then certify on all of them."""
    assert problem.envelope is not None
    delta, budget = problem.envelope.delta, settings.max_iter or MAX_ITER
    core = _core(problem, settings.tol)
    C = starting_point(core, delta) if start is None else start[: core.shape[0], : core.shape[1]]
    hessian, spent = InverseHessian(core, delta), 0
    if core is not problem:
        leading, _, spent = descend(core, C, hessian, settings.tol / 2, budget)
        C = np.zeros(problem.shape)
        C[: core.shape[0], : core.shape[1]] = leading
        hessian = InverseHessian(problem, delta, hessian.rho)
    dual = np.empty(problem.Y.shape)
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
    for n_iter in range(max_iter):
        if state.relative_gap <= tol or n_iter - last_gain > 200:
            return C, state, n_iter
        found = _line_search(problem, C, state, hessian.direction(state.gradient), dual)
        if found is None:
            if hessian.forget():
                continue
            return C, sweep(problem, C, dual), n_iter + 1
        step, C, trial = found
        hessian.update(step, trial.gradient - state.gradient)
        state = trial
        if state.gap < 0.9 * best.gap or state.objective < best.objective * (1 - 1e-14):
            best, last_gain = state, n_iter
    return C, state, max_iter


def _line_search(
    problem: Problem, C: Array, state: Sweep, direction: Array, dual: Array | None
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
    for _ in range(50):
        moved = C + step
        trial = sweep(problem, moved, dual)
        new_slope = float(np.vdot(trial.gradient, direction))
        if abs(new_slope) <= -0.9 * slope and trial.objective <= state.objective * (1 + 1e-12):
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
            share = low_slope / (low_slope - high_slope)
            t = low + (high - low) * (min(max(share, 0.1), 0.9) if share == share else 0.1)
        step = t * direction
    return None


def _core(problem: Problem, tol: float) -> Problem:
    """The problem without the features whose share of the gap should stay well below ``tol``.

    A feature of spectrum s adds about s·t_max / (nλ) to the relative gap while it is left at
    zero, because residuals spread evenly over the n curves; likewise for the locations.
    """
    assert problem.envelope is not None
    s, t = problem.input_spectrum, problem.output_spectrum
    n, m = problem.Y.shape
    if n * m * len(s) < 500_000:  # the overhead of a second stage would outweigh its gain
        return problem
    allowance = 0.2 * tol * problem.lam * problem.envelope.delta
    ranks = [
        max(1, int(np.count_nonzero(own[::-1].cumsum() * other.max() > allowance * count)))
        for own, other, count in ((s, t, n), (t, s, m))
    ]
    return problem.leading(*ranks) if ranks[0] * ranks[1] < 0.8 * len(s) * len(t) else problem
