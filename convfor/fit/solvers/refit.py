"""The kernel model's part in a splitting: one step towards a ridge fit whose target moves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.problem.design import Design, ExtendedDesign
from convfor.fit.problem.hessian import BorderedHessian, Hessian, Operator
from convfor.fit.problem.problem import Problem
from convfor.functions.measure import orthonormal
from convfor.numerics import Array

_MAX_STEPS = 100


@dataclass(frozen=True)
class _Rotated:
    """A stand-in for the Hessian that is given for rotated output features."""

    design: Design
    hessian: Hessian
    rotation: Array

    @classmethod
    def of(cls, problem: Problem, basis: list[Array]) -> _Rotated:
        """The Hessian of the fitted values less their part in an orthonormal basis of each row."""
        design, weights = problem.design, problem.weights
        gram = np.diag(design.output_spectrum)
        for q in basis:
            B = design.outputs.contract(weights.mu * q)
            gram -= B.T @ (weights.curves[:, None] * B)
        values, rotation = np.linalg.eigh(gram)
        values = values.clip(1e-14 * design.output_spectrum.max())
        rest = replace(design, output_spectrum=values)
        if not isinstance(rest, ExtendedDesign):
            return cls(design, Hessian(rest.spectrum), rotation)
        extra = rest.extra * (weights.mu > 0)[..., None]
        for q in basis:
            extra = extra - q[:, :, None] * ((weights.mu * q)[:, None] @ extra)
        hessian = replace(rest, extra=extra).hessian(weights)
        assert isinstance(hessian, BorderedHessian)
        border = rotation.T @ hessian.border.reshape(*design.ranks, -1)
        return cls(design, replace(hessian, border=border.reshape(hessian.border.shape)), rotation)

    def inverse(self, lam: float) -> Operator:
        """The map (λ + Hessian)⁻¹."""
        inverse, design = self.hessian.inverse(lam), self.design

        def rotated(V: Array, rotation: Array) -> Array:
            matrix, others = design.split(V)
            return design.join(matrix @ rotation, others)

        return lambda V: rotated(inverse(rotated(V, self.rotation)), self.rotation.T)


class Refit:
    """Steps on stiffness·‖E‖²/2 + λ‖C‖²/2, where E is the residual less a given table.

    What the loss forgives, such as an offset for each curve, is taken out of E. Otherwise the
    stiffness would hold C still in directions where only λ has a say.

    On complete curves the Hessian is known, and one step is exact. Elsewhere its stand-in
    preconditions conjugate gradients. One step of them mostly does, as the next call goes on from
    there. But at a small λ, the directions that only gaps would fix take more.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.steps, self.all_steps = problem, 1, 0
        mu = np.broadcast_to(problem.weights.mu, problem.Y.shape)
        basis = orthonormal(problem.loss.forgiven(mu), mu)
        self.forgives = bool(basis)
        self.hessian = _Rotated.of(problem, basis) if basis else problem.hessian
        if basis:
            self.basis = np.stack(basis, axis=1)
            self.weighted = np.stack([mu * q for q in basis], axis=2)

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
            self.all_steps += 1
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
