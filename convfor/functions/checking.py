"""Test what a function claims about itself against CVXPY on its conic form."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from convfor.functions.base import ConvexFunction, defines
from convfor.functions.custom.adapter import user_atoms
from convfor.functions.custom.probing import WIDTH, is_convex, probe_width
from convfor.functions.evaluation import feasible, prox_by_definition
from convfor.functions.losses import held_width
from convfor.functions.measure import integral, norm
from convfor.functions.node import Node
from convfor.functions.sites import Sites, location_order
from convfor.numerics import Array

_SIZES = np.array([0.02, 0.1, 0.3, 1.0, 3.0, 10.0])[:, None]  # of the curves that are tested


def check_function(
    function: ConvexFunction,
    *,
    grid: ArrayLike | None = None,
    tol: float = 1e-4,
    random_state: int | np.random.Generator | None = 0,
) -> None:
    """Test a function's value, proximal map, conjugate and traits, with uneven weights and gaps.

    The conic form is the definition. CVXPY finds x = argmin t·f(u) + ½‖u − r‖² from it, and then
    a = (r − x)/t must be the same kind of minimiser for the conjugate (Moreau), with
    f(x) + f*(a) = ⟨a, x⟩ (Fenchel–Young).

    Parameters
    ----------
    function : ConvexFunction
    grid : array-like of shape (m,) or (m, d), optional
        The locations to test on. By default a few uneven ones in [0, 1], or as many as the
        function holds values for.
    tol : float, default=1e-4
        The relative mismatch that is put down to the conic solver.
    random_state : int or Generator, default=0

    Raises
    ------
    AssertionError
        On a mismatch; the message names the method at fault.

    Examples
    --------
    >>> from convfor import Huber, check_function
    >>> check_function(Huber(0.5))
    """
    function = function.resolved() if function.parameters else function
    seed = np.random.default_rng(random_state).integers(2**32)
    plain = function.simplify()
    if grid is None:
        grid = np.linspace(0, 1, held_width(plain) or WIDTH) ** 1.5
    points = np.asarray(grid, dtype=float).reshape(len(grid), -1)  # type: ignore[arg-type]
    for atom in (node.on_trial for node in user_atoms(plain)):
        if not is_convex(atom, probe_width(atom, len(points))):
            raise AssertionError(f"{atom!r} is not convex.")
    try:
        _check(function, points, tol, np.random.default_rng(seed), "CLARABEL")
    except AssertionError:  # each solver is inaccurate on some cones, but a real fault fails both
        _check(function, points, tol, np.random.default_rng(seed), "SCS")


def _check(
    function: ConvexFunction, grid: Array, tol: float, rng: np.random.Generator, solver: str
) -> None:
    """Run all tests of `check_function` with one conic solver."""
    plain = function.simplify()
    shape = len(_SIZES), len(grid)
    scale = _SIZES + 0.1  # of the errors in each row
    area = scale[:, 0] ** 2  # of the errors in each value
    by_gradient = any(defines(node.atom, "gradient") for node in user_atoms(plain))
    gappy = rng.uniform(0.2, 1, shape) * (np.eye(*shape) * (len(grid) > 1) == 0)

    def expect(claim: str, got: Array, wanted: Array, unit: Array) -> None:
        if np.shape(got) != np.shape(wanted):
            raise AssertionError(
                f"{function!r}: {claim} has shape {np.shape(got)}, not {np.shape(wanted)}."
            )
        error = np.max(np.abs(got - wanted) / unit)
        if not error <= tol:
            raise AssertionError(f"{function!r}: {claim} is wrong, by a relative {error:.2g}.")

    def reference(g: Node, R: Array, step: float, mu: Array) -> tuple[Array, Array]:
        found = prox_by_definition(g, R, step, mu, scale[:, 0], solver)
        if found is None:
            raise AssertionError(f"{g!r}: CVXPY finds no minimum of its conic form.")
        return found

    for step, weights in ((0.4, rng.uniform(0.2, 1, len(grid))), (2.5, gappy)):
        row_mu = weights / weights.sum(axis=-1, keepdims=True)
        mu = np.broadcast_to(row_mu, shape)
        R = _SIZES * rng.standard_normal(shape) * (mu > 0)
        sites = Sites.of(grid, location_order(grid), gaps=not mu.all())
        if plain.sees_y:  # values that suit counts and events alike
            sites = replace(sites, y=np.where(mu > 0, rng.uniform(0.1, 0.9, shape), np.nan))
        f = plain.bound_to(sites)
        conjugate = f.conjugate().simplify()
        x, values = reference(f, R, step, mu)
        a, conjugate_values = reference(conjugate, R / step, 1 / step, mu)
        expect("the conjugate (Moreau's identity)", step * a, R - x, scale)
        expect("the conjugate's value", conjugate_values, integral(a * x, mu) - values, area)
        for g, name, rows, t, point, level in (
            (f, "the", R, step, x, values),
            (conjugate, "the conjugate's", R / step, 1 / step, a, conjugate_values),
        ):
            claim = f"{name} proximal map" + (" (or the gradient)" if by_gradient else "")
            # The value is tested inside the domain, which the solver's point may miss by a hair.
            inside = point * (1 - tol / 10)
            if g.has_prox:
                untouched = rows.copy()
                inside = g.proximal(untouched, t, row_mu)
                expect(f"{claim}, which must leave R as it is,", untouched, rows, scale)
                expect(claim, inside, point, scale)
            elif g.has_value and g.built_in:
                inside = feasible(g, point, mu)[0]
            if g.finite or (g.has_value and (g.has_prox or g.built_in)):
                expect(f"{name} value", g.value(inside, row_mu), level, area)

    if f.finite:
        values = f.value(R, mu)
        level = np.abs(values) + 1e-6
        if f.traits.degree is not None:
            expect("the trait `degree`", f.value(2 * R, mu) / 2**f.traits.degree, values, level)
        if f.radial:
            expect("the trait `radial`", plain(norm(R, 2, mu)[:, None]), values, level)
        if f.separable:
            pointwise = plain(R.reshape(-1, 1)).reshape(shape)
            expect("the trait `separable`", integral(pointwise, mu), values, level)
