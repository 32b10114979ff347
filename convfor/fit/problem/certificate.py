"""The duality gap. Every solver's result is certified by the one formula here.

For any C and any feasible A,

    P(C) − D(A) = Σ_i c_i [L(r_i) + L*(a_i) − ⟨a_i, r_i⟩] + ‖G‖² / 2λ + ⟨Ω∘A, E (Ω∘A)⟩ / 2λ

with G = λC − Φᵀ (Ω∘A), and E the part of the kernel that the features leave out. The first
term, the *slack*, is zero where A is the gradient of the loss. E is positive semidefinite, so by
Cauchy–Schwarz the last term is at most ``problem.neglected`` · ΣΩA² / 2λ.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from operator import add, mul
from typing import NamedTuple

import numpy as np

from convfor.fit.problem.problem import Block, Problem
from convfor.fit.problem.solution import Solution
from convfor.functions.calculus.envelope import Envelope
from convfor.functions.measure import integral
from convfor.numerics import Array

# Residuals beyond this many times the typical size of Y add nothing to the gap's divisor.
_CAP = 10.0


class Sweep(NamedTuple):
    """A smooth problem at one C, with A the gradient of the loss there."""

    objective: float
    gradient: Array
    gap: float
    relative_gap: float


class Sums(NamedTuple):
    """What some rows add to a sweep. Z is the inlier part of the residuals, and A = Z/δ."""

    floor: float  # δ times the loss of the smooth term
    outliers: float  # δ times the rest of the loss
    energy: float  # Σ Ω Z²
    pull: Array  # Φᵀ (Ω∘Z)

    def plus(self, other: Sums) -> Sums:
        """The sums over the rows of both."""
        return Sums(*map(add, self, other))

    def scaled(self, factor: float) -> Sums:
        """The sums if the weights were so many times larger."""
        return Sums(*map(partial(mul, factor), self))

    def at(self, C: Array, lam: float, delta: float, neglected: float = 0.0) -> Sweep:
        """The state of a problem at C, given that these are its sums over all rows."""
        gradient = lam * C
        gradient -= self.pull if delta == 1 else self.pull / delta
        floor = self.floor / delta + lam / 2 * float(np.vdot(C, C))
        gaps = _gaps(lam, 0.0, gradient, neglected * self.energy / delta**2, floor)
        return Sweep(floor + self.outliers / delta, gradient, *gaps)


def block_sums(
    blocks: Iterable[Block], envelope: Envelope, C: Array, dual: Array | None = None
) -> Sums:
    """One pass over some blocks, in their precision, writing A to ``dual`` if that is given."""
    floor, outliers, energies, pull = 0.0, 0.0, 0.0, None
    for rows, Y, weights, design in blocks:
        C, own = np.asarray(C, Y.dtype), envelope.rows(rows)
        R = design.apply(C)
        Z = own.inlier_part(weights.mask(np.subtract(Y, R, out=R)), weights.mu)
        B = weights.weigh(Z)
        energy = float(np.vdot(B, Z))
        energies += energy
        floor += energy / 2 * own.is_moreau
        if not own.is_moreau:
            smooth, rest = own.delta * (np.array(own.costs(R, weights.mu)) @ weights.curves)
            floor, outliers = floor + smooth, outliers + rest
        elif own.dual.traits.indicator:
            outliers += float(np.vdot(B, R)) - energy
        elif not own.outer.traits.indicator:
            outliers += float(weights.curves @ own.outer_cost(R, Z, weights.mu))
        if pull is None:
            pull = design.adjoint(B).astype(float, copy=False)
        else:
            design.add_adjoint(B, pull)
        if dual is not None:
            np.multiply(Z, 1 / own.delta, out=dual[rows])
    return Sums(floor, outliers, energies, np.zeros(C.shape) if pull is None else pull)


def sweep(problem: Problem, C: Array, dual: Array | None = None) -> Sweep:
    """Evaluate a smooth problem in one pass over its rows, writing A to ``dual`` if given."""
    envelope = problem.envelope
    assert envelope is not None
    sums = block_sums(problem.blocks, envelope, C, dual)
    return sums.at(C, problem.lam, envelope.delta, problem.neglected)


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
    R, c, mu = problem.residuals(C), problem.weights.curves, problem.weights.mu
    if problem.envelope:
        floors, rest = problem.envelope.costs(R, mu)
        losses = floors + rest
    else:
        losses, sizes = problem.loss.value(R, mu) if losses is None else losses, np.abs(R)
        capped = integral(np.minimum(sizes, _CAP * problem.size), mu)
        floors = losses * capped / np.maximum(integral(sizes, mu), 1e-300)
    assert losses is not None
    penalty = problem.lam / 2 * float(np.vdot(C, C))
    gaps = _gaps(
        problem.lam,
        # A slack below zero is rounding, or else proof of a wrong conjugate: never a good sign.
        slack=abs(float(c @ (losses + conjugates - integral(A * R, mu)))),
        gradient=problem.lam * C - problem.pullback(A),
        beyond=problem.neglected * float(c @ integral(A * A, mu)),
        floor=float(c @ floors) + penalty,
    )
    return Solution(C, A, float(c @ losses) + penalty, *gaps)


def conjugate_at(problem: Problem, A: Array, witness: Array) -> Array:
    """L*(a_i) = ⟨a_i, u_i⟩ − L(u_i), for a witness u_i at which a_i is a subgradient of L."""
    mu = problem.weights.mu
    return integral(A * witness, mu) - (problem.envelope or problem.loss).value(witness, mu)


def _gaps(
    lam: float, slack: float, gradient: Array, beyond: float, floor: float
) -> tuple[float, float]:
    """P − D, and its ratio to ``floor``: a part of P that gross outliers do not inflate."""
    gap = slack + (float(np.vdot(gradient, gradient)) + beyond) / (2 * lam)
    return gap, gap / floor if floor > 0 else 0.0 if gap == 0 else np.inf
