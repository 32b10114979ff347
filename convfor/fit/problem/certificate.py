"""The duality gap. Every solver's result is certified by the one formula here.

For any C and any feasible A,

    P(C) − D(A) = Σ_i c_i [L(r_i) + L*(a_i) − ⟨a_i, r_i⟩] + ‖G‖² / 2λ + ⟨Ω∘A, E (Ω∘A)⟩ / 2λ

with G = λC − Φᵀ (Ω∘A), and E the part of the kernel that the features leave out. The first
term, the *slack*, is non-negative by the Fenchel–Young inequality, and zero where A is the gradient
of the loss. E is positive semidefinite, so by Cauchy–Schwarz the last term is at most
``problem.neglected`` · ΣΩA² / 2λ.

The *relative* gap divides this by a part of P that gross outliers do not inflate. Divided by all of
P, one wild value would let any fit pass.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import add
from typing import NamedTuple

import numpy as np

from convfor.fit.problem.problem import Block, Problem, Solution
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.measure import integral
from convfor.numerics import Array

# Residuals beyond this many times the typical size of Y add nothing to the gap's divisor.
_CAP = 10.0
_NO_DUAL = np.empty(0)  # stands for a dual point that was not kept


class Sums(NamedTuple):
    """What some rows add to the terms of the gap, at given C and A."""

    loss: float  # Σ c_i L(r_i)
    ordinary: float  # the part of that which gross outliers do not inflate
    energy: float  # Σ Ω A²
    pullback: Array  # Φᵀ (Ω∘A)

    def plus(self, other: Sums) -> Sums:
        """The sums over the rows of both."""
        return Sums(*map(add, self, other))

    def solution(
        self, problem: Problem, C: Array, A: Array = _NO_DUAL, slack: float = 0.0
    ) -> Solution:
        """C with its objective and its gap, given that these are the sums over all rows."""
        lam = problem.lam
        penalty = lam / 2 * float(np.vdot(C, C))
        G = lam * C - self.pullback
        gap = slack + (float(np.vdot(G, G)) + problem.neglected * self.energy) / (2 * lam)
        divisor = self.ordinary + penalty
        if divisor > 0:
            return Solution(C, A, self.loss + penalty, gap, gap / divisor, divisor, G)
        return Solution(C, A, self.loss + penalty, gap, 0.0 if gap == 0 else np.inf, gradient=G)


def block_sums(
    blocks: Iterable[Block],
    envelope: Envelope,
    C: Array,
    dual: Array | None = None,
    factor: float = 1.0,
) -> Sums:
    """One pass over some blocks, in their precision, with their weights times ``factor``.

    A is the gradient of the smooth loss, so there is no slack. It is written to ``dual``, if given.
    """
    # The loop works with Z = δA, the inlier part of the residuals, and with δ times the loss.
    smooth = outliers = total_energy = 0.0
    pullback = np.zeros(C.shape)
    for rows, Y, weights, design in blocks:
        C = np.asarray(C, Y.dtype)
        loss = envelope.rows(rows)
        R = design.apply(C)
        Z = loss.inlier_part(weights.mask(np.subtract(Y, R, out=R)), weights.mu)
        B = weights.weigh(Z)
        energy = float(np.vdot(B, Z))
        total_energy += energy
        if loss.is_moreau:
            smooth += energy / 2
            if loss.dual.traits.indicator:  # then the other term is ⟨z, r − z⟩, by Fenchel–Young
                outliers += float(np.vdot(B, R)) - energy
            elif not loss.outer.traits.indicator:
                outliers += float(weights.curves @ loss.outer_cost(R, Z, weights.mu))
        else:
            costs = loss.delta * (np.array(loss.costs(R, weights.mu)) @ weights.curves)
            smooth += costs[0]
            outliers += costs[1]
        design.add_adjoint(B, pullback)
        if dual is not None:
            np.multiply(Z, 1 / loss.delta, out=dual[rows])
    k = factor / envelope.delta
    pullback = pullback if k == 1 else k * pullback
    return Sums(k * (smooth + outliers), k * smooth, k * total_energy / envelope.delta, pullback)


def smooth_solution(problem: Problem, C: Array, dual: Array | None = None) -> Solution:
    """Certify C for a smooth loss, with the gradient of the loss as the dual point.

    The dual point is written to the array ``dual``, if that is given.
    """
    dual = np.empty(problem.Y.shape) if dual is None else dual
    return block_sums(problem.blocks, problem.smooth_loss, C, dual).solution(problem, C, dual)


def certify(
    problem: Problem, C: Array, A: Array, conjugates: Array, losses: Array | None = None
) -> Solution:
    """Certify C with a feasible A, for any loss.

    ``conjugates`` are upper bounds on L*(a_i). So are ``losses`` on L(r_i), if they are given.
    """
    R = problem.residuals(C)
    c = problem.weights.curves
    mu = problem.weights.mu
    if problem.envelope:
        ordinary, rest = problem.envelope.costs(R, mu)
        costs = ordinary + rest
    else:
        costs = problem.loss.value(R, mu) if losses is None else losses
        # The ordinary part of a curve's loss is in proportion to its capped residuals.
        capped = integral(np.minimum(np.abs(R), _CAP * problem.size), mu)
        ordinary = costs * capped / np.maximum(integral(np.abs(R), mu), 1e-300)
    # A slack below zero is rounding, or else proof of a wrong conjugate: never a good sign.
    slack = abs(float(c @ (costs + conjugates - integral(A * R, mu))))
    energy = float(c @ integral(A * A, mu))
    sums = Sums(float(c @ costs), float(c @ ordinary), energy, problem.pullback(A))
    return sums.solution(problem, C, A, slack)


def conjugate_at(problem: Problem, A: Array, witness: Array) -> Array:
    """L*(a_i) = ⟨a_i, u_i⟩ − L(u_i), for a witness u_i at which a_i is a subgradient of L."""
    mu = problem.weights.mu
    return integral(A * witness, mu) - (problem.envelope or problem.loss).value(witness, mu)
