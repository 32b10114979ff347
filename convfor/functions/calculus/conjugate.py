"""The conjugate of an atom that states none, derived from its conic form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from convfor.functions.base import ConvexFunction, parameters_in
from convfor.functions.conic import Conic, Constraints, Expression, cp
from convfor.functions.node import Node, Wrapper
from convfor.functions.notation import RECEIVER, Style, starred
from convfor.functions.parameters import Number
from convfor.functions.traits import Traits
from convfor.numerics import Array

if TYPE_CHECKING:
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims


@dataclass(frozen=True)
class Conjugate(Wrapper):
    """f*(a) = sup_r ⟨a, r⟩ − f(r), for an f with no closed form for it.

    The conic form comes from conic duality, and the proximal map from Moreau's decomposition
    (Rockafellar, Theorem 31.5).
    """

    function: ConvexFunction

    has_value = False

    @property
    def traits(self) -> Traits:
        return Traits(
            finite=False, separable=self.inner.traits.separable, radial=self.inner.traits.radial
        )

    def conjugate(self) -> Node:
        return self.inner  # f** = f for a closed convex f (Rockafellar, Theorem 12.2)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R - step * self.inner.proximal(R / step, 1 / step, mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        value = cp.Variable(len(mu), name="conjugate")
        constraints = []
        # Rows with the same measure share one cone program.
        measures, group = np.unique(mu, axis=0, return_inverse=True)
        if self.located:  # each row has a function of its own
            measures = mu
            group = np.arange(len(mu))
        for k, measure in enumerate(measures):
            rows = np.flatnonzero(group.ravel() == k)
            terms, embedding, cones = _standard_form(self.inner.rows(rows), measure)
            # sup ⟨a, x⟩ − cᵀx over b − Ax ∈ K  =  inf bᵀy over Aᵀy + c = a, y ∈ K*.
            y = cp.Variable((len(rows), terms[0][1].shape[0] - 1), name=f"multipliers_{k}")
            padded = cp.hstack([y, np.ones((len(rows), 1))])
            image: Expression = sum(factor * (padded @ data) for factor, data in terms)
            constraints += [
                image[:, :-1] == R[rows] @ embedding,
                image[:, -1] == value[rows],
                *_in_dual_cones(y, cones),
            ]
        return value, constraints

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        if parameters_in([factor, stretch]):
            return super().rescaled(factor, stretch)
        # Scale f instead (Rockafellar, Theorem 16.1), so that a well-scaled form is dualised.
        return self.around(self.inner.rescaled(factor, factor / stretch))

    def _written(self, style: Style) -> str:
        return starred(self.function._within(style, RECEIVER), style)


def _standard_form(
    function: Node, mu: Array
) -> tuple[list[tuple[Expression | float, sparse.sparray]], Array, ConeDims]:
    """Write f(r) as the least cᵀx with b − Ax in a product of cones, where r is a part of x.

    Returns
    -------
    terms : list of (factor, matrix)
        The sum of their products is the matrix [[A, b], [c, 0]]. Within CVXPY's rules (DPP) it
        is affine in a user's parameters, so each is a factor and stays live.
    embedding : ndarray
        The matrix for which ⟨a, r⟩ under μ is ``a @ embedding @ x``.
    cones : ConeDims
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

    def data_at(values: dict[int, Array]) -> sparse.sparray:
        c, _, A, b = compiled.apply_parameters(zeros | values)
        return sparse.block_array([[-A, b[:, None]], [c[None], None]], format="csr")

    fixed = data_at({})
    terms = [(1.0, fixed)]
    for parameter in (each for each in compiled.parameters if each.id != marks.id):
        for index in np.ndindex(parameter.shape):
            unit = np.zeros(parameter.shape)
            unit[index] = 1
            factor = parameter[index] if index else parameter
            terms.append((factor, data_at({parameter.id: unit}) - fixed))
    # The j-th entry of r is the entry of x whose cost rises by j if the marks are 1, 2, 3, ...
    labels = np.arange(1.0, len(mu) + 1)
    rise = (data_at({marks.id: labels}) - fixed)[[-1], :-1].toarray()
    return terms, mu[:, None] * (rise.round() == labels[:, None]), data["dims"]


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
