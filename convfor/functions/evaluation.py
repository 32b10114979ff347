"""Values and splits that have no closed form, from the conic form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from convfor.functions.conic import Split, cp
from convfor.functions.cvxpy_solve import minimise
from convfor.numerics import Array

if TYPE_CHECKING:
    from convfor.functions.node import Node

_BATCH = 5000  # entries in one program; beyond that, a solver's time grows faster than its size


def evaluate(function: Node, R: Array, mu: Array) -> Array:
    """The value of each row; a convolution is valued at a feasible split."""
    mu = np.broadcast_to(mu, R.shape)
    if function.has_value:
        form = function.form(cp.Constant(R), mu)
        if not (form.constraints or form.value.variables()):
            return np.reshape(form.value.value, len(R))
    values = np.where(R.any(axis=1) | (not _is_centred(function)), np.inf, 0.0)
    for rows, f, size, unit, split in solved_batches(function, R, mu):
        # A finite function has an exactly feasible split near the solver's, and so a true bound.
        bounded = function.built_in and split.parts and f.traits.finite
        cost = f.upper_bound(R[rows] / size, mu[rows], split)[1] if bounded else split.cost
        values[rows] = unit * np.asarray(cost)
    return values


def feasible(
    function: Node, R: Array, mu: Array, split: Split | None = None, slope: float = 1.0
) -> tuple[Array, Array]:
    """Rows near ``R`` at which a simplified function is finite, and bounds on its values there.

    ``split`` is a solver's split near ``R``. If a function with no closed form comes without one,
    CVXPY finds it, and needs ``slope``, the rough size of the function's gradient.
    """
    if split is not None or function.has_value:
        R = function.into_domain(R, mu, split)
        factor, values = function.upper_bound(R, mu, split)
        return factor[:, None] * R, values
    from convfor.functions.atoms.norms import Norm
    from convfor.functions.calculus.convolution import InfConv

    # In a convolution with a steep norm, the norm takes only what lies outside the domain.
    padded = InfConv(function, Norm(1).rescaled(1e4 * slope))
    mu = np.broadcast_to(mu, R.shape)
    near = np.zeros(R.shape)
    values = np.zeros(len(R))
    for rows, f, size, unit, found in solved_batches(padded, R, mu, slope):
        share = found.parts[0]
        start = np.where(mu[rows] > 0, share.argument, 0.0)
        point, bound = feasible(f.children()[0], start, mu[rows], share)
        near[rows] = size * point
        values[rows] = unit * bound
    return near, values


def prox_by_definition(
    function: Node, R: Array, step: float, mu: Array, sizes: Array, solver: str | None = None
) -> tuple[Array, Array] | None:
    """The minimiser of step·f(u) + ½‖u − r‖² for each row, and f there; None if CVXPY fails.

    Each row's cost is divided by its squared size, so that all rows are solved as accurately.
    """
    U = cp.Variable(R.shape)
    form = function.form(U, mu)
    costs = step * form.value + cp.sum(cp.multiply(mu / 2, cp.square(U - R)), axis=1)
    gaps = [U[np.nonzero(mu == 0)] == 0] if (mu == 0).any() else []
    solved = minimise(costs @ sizes**-2.0, form.constraints + gaps, solver)
    return (U.value * (mu > 0), form.value.value) if solved else None


def _is_centred(function: Node) -> bool:
    """Whether f is known to be zero at 0."""
    return function.built_in and not function.sees_y


def solved_batches(
    function: Node, R: Array, mu: Array, slope: float | None = None
) -> Iterator[tuple[Array, Node, float, float, Split]]:
    """Solve the conic form for batches of rows of like size, leaving out infeasible rows.

    Rows of zeros are left out too, if f is known to be zero there.

    Solvers like numbers of order one, so each batch comes as its rows, the function
    g = f(size·)/unit on those rows, the size, the unit, and g's split of R/size.
    """
    sizes = np.abs(R).max(axis=1)
    n_rows = np.count_nonzero(sizes) if _is_centred(function) else len(R)
    order = np.argsort(-sizes, kind="stable")[:n_rows]
    batches = []
    while len(order):
        alike = np.count_nonzero(sizes[order] >= sizes[order[0]] / 100)
        count = max(min(alike, _BATCH // R.shape[1]), 1)
        batches.append(np.sort(order[:count]))
        order = order[count:]
    while batches:
        rows = batches.pop()
        f = function.rows(rows)
        size = 1.0 if f.likelihood else float(sizes[rows].max()) or 1.0
        # An atom's `slope` would call its `value`, which may be this very function.
        steepness = slope or (f.slope(size) if f.built_in else 1.0)
        unit = size * steepness if 0 < steepness < np.inf else 1.0
        f = f.rescaled(1 / unit, 1 / size)
        form = f.form(cp.Constant(R[rows] / size), mu[rows])
        if minimise(cp.sum(form.value), form.constraints):
            cost = form.value.value.max()
            if not function.built_in and 1e-9 < cost < 1e-2:
                # The unit of a user's atom was a guess, so solve again in a better one.
                minimise(cp.sum(form.value) / cost, form.constraints)
            yield rows, f, size, unit, form.solved()
        elif len(rows) > 1:  # some row is infeasible, and bisection finds it
            batches += np.array_split(rows, 2)
