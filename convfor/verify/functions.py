"""Test what a function claims about itself against CVXPY on its conic form."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..functions import ConvexFunction
from ..functions.conic import minimise
from ..functions.measure import integral
from ..numerics import Array

_SIZES = np.array([0.02, 0.1, 0.3, 1.0, 3.0, 10.0])[:, None]  # one row of each
_WIDTH = 5


def check_function(function: ConvexFunction, *, tol: float = 1e-4, random_state: Any = 0) -> None:
    """Test a function's value, proximal map, conjugate and traits, with uneven weights.

    The conic form is the definition. CVXPY finds x = argmin t·f(u) + ½‖u − r‖² from it, and then
    a = (r − x)/t must be the same kind of minimiser for the conjugate (Moreau), with
    f(x) + f*(a) = ⟨a, x⟩ (Fenchel–Young).

    Parameters
    ----------
    function : ConvexFunction
    tol : float, default=1e-4
        The relative mismatch that is put down to the conic solver.
    random_state : int or Generator, default=0

    Raises
    ------
    AssertionError
        On a mismatch; the message names the method at fault.
    """
    seed = np.random.default_rng(random_state).integers(2**32)
    try:
        _check(function, tol, np.random.default_rng(seed), "CLARABEL")
    except AssertionError:  # each solver is inaccurate on some cones, but a real fault fails both
        _check(function, tol, np.random.default_rng(seed), "SCS")


def _check(function: ConvexFunction, tol: float, rng: np.random.Generator, solver: str) -> None:
    conjugate = function.conjugate()
    shape = (len(_SIZES), _WIDTH)
    uneven = rng.uniform(0.2, 1, shape) * (np.eye(*shape) == 0)  # with some weights of zero

    def expect(claim: str, got: Array, wanted: Array, scale: Array) -> None:
        if np.shape(got) != np.shape(wanted):
            raise AssertionError(
                f"{function!r}: {claim} has shape {np.shape(got)}, not {np.shape(wanted)}."
            )
        if not (error := np.max(np.abs(got - wanted) / scale)) <= tol:
            raise AssertionError(f"{function!r}: {claim} is wrong, by a relative {error:.2g}.")

    for step, weights in ((0.4, np.ones(_WIDTH)), (2.5, uneven)):
        mu = np.broadcast_to(weights / weights.sum(axis=-1, keepdims=True), shape)
        R = _SIZES * rng.standard_normal(shape) * (mu > 0)
        scale = _SIZES + 0.1
        x, values = _prox_by_definition(function, R, step, mu, solver)
        a, conjugate_values = _prox_by_definition(conjugate, R / step, 1 / step, mu, solver)
        area = scale[:, 0] ** 2
        expect("the conjugate (Moreau's identity)", step * a, R - x, scale)
        expect("the conjugate's value", conjugate_values, integral(a * x, mu) - values, area)
        for f, name, rows, t, point, level in (
            (function, "the", R, step, x, values),
            (conjugate, "the conjugate's", R / step, 1 / step, a, conjugate_values),
        ):
            if f.has_prox:
                expect(f"{name} proximal map", f.prox(rows, t, weights), point, scale)
            # The solver's point may lie a hair outside the domain; its own projection may not.
            inside = f.prox(rows, t, weights) if f.has_prox else point * (1 - tol / 10)
            if f.simplify().has_value or f.simplify().finite:
                expect(f"{name} value", f(inside, weights), level, area)

    f, untouched = function.simplify(), R.copy()
    if f.has_prox:
        f.proximal(untouched, 1.0, mu)
        expect("the proximal map, which must leave R as it is,", untouched, R, scale)
    if f.finite:
        values = f(R, mu)
        level = np.abs(values) + 1e-6
        if f.degree is not None:
            expect("the trait `degree`", f(2 * R, mu) / 2**f.degree, values, level)
        if f.radial:
            expect("the trait `radial`", f(np.sqrt(integral(R * R, mu))[:, None]), values, level)
        if f.separable:
            pointwise = f(R.reshape(-1, 1)).reshape(shape)
            expect("the trait `separable`", integral(pointwise, mu), values, level)


def _prox_by_definition(
    function: ConvexFunction, R: Array, step: float, mu: Array, solver: str
) -> tuple[Array, Array]:
    """The minimiser of step·f(u) + ½‖u − r‖² for each row, and f there."""
    import cvxpy as cp

    U = cp.Variable(R.shape)
    form = function.simplify().form(U, mu)
    costs = step * form.value + cp.sum(cp.multiply(mu / 2, cp.square(U - R)), axis=1)
    gaps = [U[np.nonzero(mu == 0)] == 0] if (mu == 0).any() else []
    if not minimise(costs @ (1 / (_SIZES[:, 0] + 0.1) ** 2), form.constraints + gaps, solver):
        raise AssertionError(f"{function!r}: CVXPY finds no minimum of its conic form.")
    return U.value * (mu > 0), form.value.value
