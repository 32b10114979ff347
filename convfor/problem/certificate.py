"""The duality gap. Every solver's result is certified by the one formula here.

For any C and any feasible A,

    P(C) − D(A) = Σ_i c_i [L(r_i) + L*(a_i) − ⟨a_i, r_i⟩] + ‖G‖² / 2λ + ⟨Ω∘A, E (Ω∘A)⟩ / 2λ

with G = λC − Φ_Xᵀ (Ω∘A) Φ_Θ, and E the part of the kernel that the features leave out. The first
term, the *slack*, is zero where A is the gradient of the loss. E is positive semidefinite, so by
Cauchy–Schwarz the last term is at most ``problem.neglected`` · ΣΩA² / 2λ.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..functions.measure import integral
from ..numerics import Array
from .problem import Problem, Solution

# Residuals beyond this many times the typical size of Y add nothing to the gap's divisor.
_CAP = 10.0


class Sweep(NamedTuple):
    """A smooth problem at one C, with A the gradient of the loss there."""

    objective: float
    gradient: Array
    gap: float
    relative_gap: float


def sweep(problem: Problem, C: Array, dual: Array | None = None) -> Sweep:
    """Evaluate a smooth problem in one pass over its rows, writing A to ``dual`` if given."""
    envelope = problem.envelope
    assert envelope is not None
    delta, inliers, outliers = envelope.delta, 0.0, 0.0
    gradient = (problem.lam * delta) * C
    change = np.asarray(C if problem.origin is None else C - problem.origin, problem.Y.dtype)
    for rows, Y, weights, inputs, outputs in problem.blocks:
        R = outputs.expand(inputs @ change)
        Z = envelope.inlier_part(weights.mask(np.subtract(Y, R, out=R)), weights.mu)
        B = weights.weigh(Z)
        energy = float(np.vdot(B, Z))
        inliers += energy
        if envelope.dual.indicator:
            outliers += float(np.vdot(B, R)) - energy
        elif not envelope.outer.indicator:
            outliers += float(weights.curves @ envelope.outer_cost(R, Z, weights.mu))
        gradient -= inputs.T @ outputs.contract(B)
        if dual is not None:
            np.multiply(Z, 1 / delta, out=dual[rows])
    if delta != 1:
        gradient /= delta
    floor = inliers / (2 * delta) + problem.lam / 2 * float(np.vdot(C, C))
    gaps = _gaps(problem, 0.0, gradient, inliers / delta**2, floor)
    return Sweep(floor + outliers / delta, gradient, *gaps)


def smooth_solution(problem: Problem, C: Array) -> Solution:
    """Certify C for a smooth loss, with the gradient of the loss as the dual point."""
    dual = np.empty(problem.Y.shape)
    state = sweep(problem, C, dual)
    return Solution(C, dual, state.objective, state.gap, state.relative_gap)


def certify(problem: Problem, C: Array, A: Array, conjugates: Array) -> Solution:
    """Certify C with a feasible A, given upper bounds on L*(a_i), for any loss."""
    R, c, mu = problem.residuals(C), problem.weights.curves, problem.weights.mu
    if problem.envelope:
        losses, Z = problem.envelope.value(R, mu), problem.envelope.inlier_part(R, mu)
        floors = integral(Z * Z, mu) / (2 * problem.envelope.delta)
    else:
        losses, sizes = problem.loss.value(R, mu), np.abs(R)
        capped = integral(np.minimum(sizes, _CAP * problem.size), mu)
        floors = losses * capped / np.maximum(integral(sizes, mu), 1e-300)
    penalty = problem.lam / 2 * float(np.vdot(C, C))
    gaps = _gaps(
        problem,
        # A slack below zero is rounding, or else proof of a wrong conjugate: never a good sign.
        slack=abs(float(c @ (losses + conjugates - integral(A * R, mu)))),
        gradient=problem.lam * C - problem.pullback(A),
        energy=float(c @ integral(A * A, mu)),
        floor=float(c @ floors) + penalty,
    )
    return Solution(C, A, float(c @ losses) + penalty, *gaps)


def conjugate_at(problem: Problem, A: Array, witness: Array) -> Array:
    """L*(a_i) = ⟨a_i, u_i⟩ − L(u_i), for a witness u_i at which a_i is a subgradient of L."""
    mu = problem.weights.mu
    return integral(A * witness, mu) - (problem.envelope or problem.loss).value(witness, mu)


def _gaps(
    problem: Problem, slack: float, gradient: Array, energy: float, floor: float
) -> tuple[float, float]:
    """P − D, and its ratio to ``floor``: a part of P that gross outliers do not inflate."""
    stationarity = float(np.vdot(gradient, gradient)) + problem.neglected * energy
    gap = slack + stationarity / (2 * problem.lam)
    return gap, gap / floor if floor > 0 else 0.0 if gap == 0 else np.inf
