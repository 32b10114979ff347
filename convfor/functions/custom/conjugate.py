"""The conjugate of an atom that states none, derived from its conic form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import spmatrix

from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Conic, Constraints, Expression, Split, cp
from convfor.functions.node import Node, Wrapper
from convfor.functions.notation import RECEIVER, Style, starred
from convfor.functions.parameters import Number, parameters_in
from convfor.functions.traits import Traits
from convfor.numerics import Array

if TYPE_CHECKING:
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims


@dataclass(frozen=True)
class Conjugate(Wrapper):
    """f*(a) = sup_r ⟨a, r⟩ − f(r), for an f with no closed form for it.

    The conic form comes from conic duality, and the proximal map from Moreau's identity.
    """

    function: ConvexFunction

    has_value = False

    @property
    def traits(self) -> Traits:
        traits = self.inner.traits
        return Traits(False, traits.separable, traits.radial, symmetric=traits.symmetric)

    def conjugate(self) -> Node:
        return self.inner

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R - step * self.inner.proximal(R / step, 1 / step, mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        value, constraints = cp.Variable(len(mu)), []
        measures, group = np.unique(mu, axis=0, return_inverse=True)
        if self.located:  # each row has a function of its own
            measures, group = mu, np.arange(len(mu))
        for k, measure in enumerate(measures):
            rows = np.flatnonzero(group.ravel() == k)
            A, b, c, columns, cones = _standard_form(self.inner.rows(rows), measure)
            # sup ⟨a, x⟩ − cᵀx over b − Ax ∈ K  =  inf bᵀy over Aᵀy = a − c, y ∈ K*.
            y = cp.Variable((len(rows), len(b)))
            embed = np.zeros((len(measure), len(c)))
            embed[np.arange(len(measure)), columns] = measure
            constraints += [
                y @ A == R[rows] @ embed - np.tile(c, (len(rows), 1)),
                y @ b == value[rows],
                *_in_dual_cones(y, cones),
            ]
        return value, constraints

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        if parameters_in([factor, stretch]):
            return super().rescaled(factor, stretch)
        # Inside, so that the form which is dualised is the well-scaled one.
        return self.around(self.inner.rescaled(factor, factor / stretch))

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        if split is None or split.cost is None:
            return super().upper_bound(R, mu, split)
        # With no closed form, the bound is as accurate as the conic solver.
        return np.ones(len(R)), split.cost

    def _written(self, style: Style) -> str:
        return starred(self.function._within(style, RECEIVER), style)


def _standard_form(function: Node, mu: Array) -> tuple[spmatrix, Array, Array, Array, ConeDims]:
    """Write f(r) as the least cᵀx with b − Ax in a product of cones and x[columns] = r."""
    r, top, marks = cp.Variable((1, len(mu))), cp.Variable(1), cp.Parameter(len(mu))
    form = function.form(r, mu[None])
    program = cp.Problem(
        cp.Minimize(cp.sum(top) + marks @ r[0]), [form.value <= top, *form.constraints]
    )
    # The columns of r are those whose cost follows the marks.
    marks.value = np.arange(1.0, len(mu) + 1)
    marked = np.array(program.get_problem_data("SCS")[0]["c"])
    marks.value = np.zeros(len(mu))
    data = program.get_problem_data("SCS")[0]
    if data["dims"].psd:
        raise NotImplementedError(
            f"The conjugate of {function!r} cannot be derived, because its conic form holds a "
            "semidefinite cone. Define its conjugate() method."
        )
    columns = np.argsort(marked - data["c"])[-len(mu) :]
    return data["A"], data["b"], data["c"], columns, data["dims"]


def _in_dual_cones(y: Expression, cones: ConeDims) -> Constraints:
    """Put each row of y in the dual of SCS's cones: zero, orthant, second-order, exp, power."""

    def flat(columns: Array) -> Expression:
        return cp.vec(y[:, columns], order="F")

    start = cones.zero + cones.nonneg
    constraints = [y[:, cones.zero : start] >= 0] if cones.nonneg else []
    sizes = np.array(cones.soc, dtype=int)
    heads = start + sizes.cumsum() - sizes
    for size in np.unique(sizes):
        first = heads[sizes == size]
        rest = cp.vstack([flat(first + k) for k in range(1, size)])
        constraints.append(cp.SOC(flat(first), rest, axis=0))
    start += sizes.sum()
    if cones.exp:
        u, v, w = (flat(start + 3 * np.arange(cones.exp) + k) for k in range(3))
        constraints.append(cp.ExpCone(u - v, -u, w))
    start += 3 * cones.exp
    if len(cones.p3d):
        u, v, w = (flat(start + 3 * np.arange(len(cones.p3d)) + k) for k in range(3))
        alpha = np.repeat(cones.p3d, y.shape[0])
        constraints.append(cp.PowCone3D(u / alpha, v / (1 - alpha), w, alpha))
    return constraints
