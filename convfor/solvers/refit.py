"""The kernel model's part in a splitting: one step towards a ridge fit whose target moves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..functions.measure import orthonormal
from ..numerics import Array
from ..problem import Problem
from ..problem.hessian import Hessian, Operator

_MAX_STEPS = 100


@dataclass(frozen=True)
class _Rotated(Hessian):
    """A Hessian that is diagonal once the output features are rotated."""

    rotation: Array

    def energy(self, C: Array) -> float:
        return super().energy(C @ self.rotation)

    def inverse(self, lam: float, stiffness: float = 1.0) -> Operator:
        inverse = super().inverse(lam, stiffness)
        return lambda V: inverse(V @ self.rotation) @ self.rotation.T


class Refit:
    """Steps on stiffness·‖E‖²/2 + λ‖C‖²/2, where E is the residual less a given table.

    What the loss forgives, such as an offset for each curve, is taken out of E. Otherwise the
    stiffness would hold C still in directions where only λ has a say.

    On complete curves the Hessian is known, and one step is exact. Elsewhere its stand-in
    preconditions conjugate gradients. One step of them mostly does, as the next call goes on from
    there. But at a small λ, the directions that only gaps would fix take more.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.hessian, self.steps = problem, problem.hessian, 1
        mu, design = np.broadcast_to(problem.weights.mu, problem.Y.shape), problem.design
        basis = orthonormal(problem.loss.forgiven(mu), mu)
        self.forgives = bool(basis)
        if basis:
            self.basis = np.stack(basis, axis=1)
            self.weighted = np.stack([mu * q for q in basis], axis=2)
        if basis and design.separable:
            gram = np.diag(design.output_spectrum)
            for q in basis:
                B = design.outputs.contract(mu * q)
                gram -= B.T @ (problem.weights.curves[:, None] * B)
            top = design.output_spectrum.max()
            values, rotation = np.linalg.eigh(gram)
            self.hessian = _Rotated(
                np.outer(design.input_spectrum, values.clip(1e-14 * top)), rotation
            )

    def stiffen(self, stiffness: float) -> None:
        """Set the stiffness."""
        self.stiffness, self.ridge = stiffness, self.problem.lam / stiffness
        self.inverse = self.hessian.inverse(self.ridge)

    def unforgiven(self, E: Array) -> Array:
        """Take out of E, in place, what the loss forgives."""
        if self.forgives:
            E -= (E[:, None] @ self.weighted @ self.basis)[:, 0]
        return E

    def improve(self, C: Array, E: Array, allowance: float | None) -> None:
        """Move C towards the minimum, and E with it, both in place.

        The steps go on until the gradient would add at most ``allowance`` to a duality gap.
        Without one, they are as many as last time.
        """
        design, weights = self.problem.design, self.problem.weights
        descent = design.adjoint(weights.weigh(E)) - self.ridge * C
        direction, last = np.zeros(()), 1.0
        for step in range(1, 1 + (self.steps if allowance is None else _MAX_STEPS)):
            preferred = self.inverse(descent)
            if not (slope := np.vdot(descent, preferred)) > 0:
                return
            direction, last = preferred + (slope / last) * direction, slope
            F = self.unforgiven(weights.mask(design.apply(direction)))
            B = weights.weigh(F)
            length = slope / (np.vdot(B, F) + self.ridge * np.vdot(direction, direction))
            C += length * direction
            E -= np.multiply(F, length, out=F)
            if allowance is None and step == self.steps:
                return
            descent -= length * (design.adjoint(B) + self.ridge * direction)
            if allowance is not None:
                self.steps = step
                if self.stiffness * np.vdot(descent, descent) <= 2 * self.ridge * allowance:
                    return
