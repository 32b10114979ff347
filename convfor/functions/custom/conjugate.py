"""The conjugate of an atom that states none, derived from its conic form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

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
        value = cp.Variable(len(mu), name="conjugate")
        constraints = []
        measures, group = np.unique(mu, axis=0, return_inverse=True)
        if self.located:  # each row has a function of its own
            measures = mu
            group = np.arange(len(mu))
        for k, measure in enumerate(measures):
            rows = np.flatnonzero(group.ravel() == k)
            terms, columns, cones = _standard_form(self.inner.rows(rows), measure)
            # sup ⟨a, x⟩ − cᵀx over b − Ax ∈ K  =  inf bᵀy over Aᵀy = a − c, y ∈ K*.
            y = cp.Variable((len(rows), len(terms[0].b)), name=f"multipliers_{k}")
            embed = np.zeros((len(measure), len(terms[0].c)))
            embed[np.arange(len(measure)), columns] = measure
            pullback = sum(t.factor * (y @ t.A + np.tile(t.c, (len(rows), 1))) for t in terms)
            constraints += [
                pullback == R[rows] @ embed,
                sum(t.factor * (y @ t.b) for t in terms) == value[rows],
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


class _Term(NamedTuple):
    """A part of a cone program's data, which ``factor`` multiplies: 1, or a user's parameter."""

    factor: Expression | float
    A: spmatrix
    b: Array
    c: Array


def _standard_form(function: Node, mu: Array) -> tuple[list[_Term], Array, ConeDims]:
    """Write f(r) as the least cᵀx with b − Ax in a product of cones and x[columns] = r.

    Within CVXPY's rules for parameters (DPP), the data is affine in them, and they stay live.
    """
    r = cp.Variable((1, len(mu)))
    top = cp.Variable(1)
    marks = cp.Parameter(len(mu), value=np.zeros(len(mu)))
    form = function.form(r, mu[None])
    constraints = [form.value <= top, *form.constraints]
    if not all(constraint.is_dpp() for constraint in constraints):
        constraints = [
            constraint.copy(list(map(_frozen, constraint.args))) for constraint in constraints
        ]
    program = cp.Problem(cp.Minimize(cp.sum(top) + marks @ r[0]), constraints)
    data = program.get_problem_data("SCS")[0]
    if data["dims"].psd:
        raise NotImplementedError(
            f"The conjugate of {function!r} cannot be derived, because its conic form holds a "
            "semidefinite cone. Define its conjugate() method."
        )
    compiled = data[cp.settings.PARAM_PROB]
    zeros = {parameter.id: np.zeros(parameter.shape) for parameter in compiled.parameters}

    def at(values: dict[int, Array]) -> _Term:
        c, _, A, b = compiled.apply_parameters(zeros | values)
        return _Term(1.0, -A, b, c)

    fixed = at({})
    terms = [fixed]
    for parameter in (each for each in compiled.parameters if each.id != marks.id):
        for index in np.ndindex(parameter.shape):
            unit = np.zeros(parameter.shape)
            unit[index] = 1
            moved = at({parameter.id: unit})
            factor = parameter[index] if index else parameter
            terms.append(_Term(factor, moved.A - fixed.A, moved.b - fixed.b, moved.c - fixed.c))
    # The columns of r are those whose cost follows the marks.
    marked = at({marks.id: np.arange(1.0, len(mu) + 1)})
    return terms, np.argsort(marked.c - fixed.c)[-len(mu) :], data["dims"]


def _frozen(expression: Expression) -> Expression:
    """An expression with the values of its parameters in their place."""
    return expression.tree_copy({id(p): cp.Constant(p.value) for p in expression.parameters()})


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
