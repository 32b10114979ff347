"""The L-BFGS iteration. It knows a problem only through a function that sweeps it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convfor.fit.problem.certificate import Sweep
from convfor.fit.problem.hessian import Operator
from convfor.fit.solvers.curvature import InverseHessian
from convfor.numerics import Array

_RENEW = 20  # steps between two exact Hessians


def descend(
    evaluate: Callable[[Array], Sweep],
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    *,
    single: bool = False,
    newton: Callable[[Array, int], Operator | None] | None = None,
    wait: int = 0,
    record: Callable[[float], None] | None = None,
) -> tuple[Array, Sweep, int]:
    """Take quasi-Newton steps to a relative gap of ``tol``; return C, its state and the count.

    The last call of ``evaluate`` is at the C returned. ``single`` says that it works in single
    precision, which only leads the way and so gives up early. After ``wait`` steps,
    ``newton(C, steps)`` may offer an exact inverse Hessian that costs less than so many steps.
    ``record`` is told each gap.
    """
    state = evaluate(C)
    best, last_gain = state, 0
    patience, trials, rounding = (8, 6, 1e-5) if single else (200, 50, 1e-12)
    for n_iter in range(max_iter):
        if state.relative_gap <= tol or n_iter - last_gain > patience:
            return C, state, n_iter
        hessian.age += 1
        slow = (hessian.exact or hessian.age >= wait) and hessian.age % _RENEW == 0
        if slow and newton and (exact := newton(C, 3 * hessian.age)):
            hessian.forget()
            hessian.exact, hessian.age = exact, 0
        direction = hessian.direction(state.gradient)
        found = _line_search(evaluate, C, state, direction, trials, rounding)
        if found is None:
            if not single and hessian.forget():
                state = evaluate(C)
                continue
            return C, evaluate(C), n_iter + 1
        step, C, trial = found
        hessian.update(step, trial.gradient - state.gradient)
        state = trial
        if record:
            record(state.relative_gap)
        if state.gap < 0.9 * best.gap or state.objective < best.objective * (1 - rounding / 10):
            best, last_gain = state, n_iter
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
    low, low_slope, high, high_slope = 0.0, slope, np.inf, 0.0
    t, step = 1.0, direction
    for _ in range(trials):
        moved = C + step
        trial = evaluate(moved)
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
