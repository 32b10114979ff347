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


class Sweep(NamedTuple):
    """What one pass over a smooth problem finds at C, with A the gradient of the loss there."""

    objective: float
    gradient: Array
    gap: float
    relative_gap: float


class Sums(NamedTuple):
    """What some rows add to a sweep. Z is the inlier part of the residuals, and A = Z/δ."""

    smooth: float  # δ times the loss of the smooth term
    outliers: float  # δ times the rest of the loss
    energy: float  # Σ Ω Z²
    pullback: Array  # Φᵀ (Ω∘Z)

    def plus(self, other: Sums) -> Sums:
        """The sums over the rows of both."""
        return Sums(*map(add, self, other))

    def scaled(self, factor: float) -> Sums:
        """The sums if the weights were so many times larger."""
        return Sums._make(factor * np.asarray(each) for each in self)

    def at(self, C: Array, lam: float, delta: float, neglected: float = 0.0) -> Sweep:
        """The state of a problem at C, given that these are its sums over all rows."""
        gradient = lam * C
        gradient -= self.pullback if delta == 1 else self.pullback / delta
        divisor = self.smooth / delta + lam / 2 * float(np.vdot(C, C))
        gaps = _gaps(lam, 0.0, gradient, neglected * self.energy / delta**2, divisor)
        return Sweep(divisor + self.outliers / delta, gradient, *gaps)


def block_sums(
    blocks: Iterable[Block], envelope: Envelope, C: Array, dual: Array | None = None
) -> Sums:
    """One pass over some blocks, in their precision, writing A to ``dual`` if that is given."""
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
    return Sums(smooth, outliers, total_energy, pullback)


def sweep(problem: Problem, C: Array, dual: Array | None = None) -> Sweep:
    """Evaluate a smooth problem in one pass over its rows, writing A to ``dual`` if given."""
    assert problem.envelope is not None
    sums = block_sums(problem.blocks, problem.envelope, C, dual)
    return sums.at(C, problem.lam, problem.envelope.delta, problem.neglected)


def smooth_solution(problem: Problem, C: Array) -> Solution:
    """Certify C for a smooth loss, with the gradient of the loss as the dual point."""
    dual = np.empty(problem.Y.shape)
    state = sweep(problem, C, dual)
    return Solution(C, dual, state.objective, state.gap, state.relative_gap)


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
    penalty = problem.lam / 2 * float(np.vdot(C, C))
    gaps = _gaps(
        problem.lam,
        # A slack below zero is rounding, or else proof of a wrong conjugate: never a good sign.
        slack=abs(float(c @ (costs + conjugates - integral(A * R, mu)))),
        gradient=problem.lam * C - problem.pullback(A),
        left_out=problem.neglected * float(c @ integral(A * A, mu)),
        divisor=float(c @ ordinary) + penalty,
    )
    return Solution(C, A, float(c @ costs) + penalty, *gaps)


def conjugate_at(problem: Problem, A: Array, witness: Array) -> Array:
    """L*(a_i) = ⟨a_i, u_i⟩ − L(u_i), for a witness u_i at which a_i is a subgradient of L."""
    mu = problem.weights.mu
    return integral(A * witness, mu) - (problem.envelope or problem.loss).value(witness, mu)


def _gaps(
    lam: float, slack: float, gradient: Array, left_out: float, divisor: float
) -> tuple[float, float]:
    """P − D from its three terms, and its ratio to ``divisor``."""
    gap = slack + (float(np.vdot(gradient, gradient)) + left_out) / (2 * lam)
    if divisor > 0:
        return gap, gap / divisor
    return gap, 0.0 if gap == 0 else np.inf
