"""The limited-memory BFGS estimate of the inverse Hessian."""

from __future__ import annotations

import numpy as np

from convfor.fit.problem.hessian import Hessian, Operator
from convfor.numerics import Array

MEMORY = 8
_ADAPTATION = 0.2  # the weight of the newest secant in ρ; a faster ρ overshoots after flat steps


class InverseHessian:
    """L-BFGS in compact form, around the Hessian λ + ρM/δ, where M is the square loss's.

    ρ in (0, 1] is a running geometric mean of the loss's secant curvature: roughly the share of
    residuals in its quadratic zone. The pairs (s, y) lie in a ring, beside the inverse of the
    upper triangle of SYᵀ, so a direction costs four matrix–vector products.
    """

    def __init__(self, square: Hessian, lam: float, delta: float, rho: float = 1.0) -> None:
        self.square, self.lam, self.delta, self.rho = square, lam, delta, rho
        self.base, self.base_rho = square.inverse(lam, rho / delta), rho
        self.steps = np.empty((MEMORY, square.diagonal.size))
        self.changes = np.empty((MEMORY, square.diagonal.size))
        self.curvatures = np.zeros(MEMORY)
        self.inverse = np.zeros((MEMORY, MEMORY))
        self.count = 0
        self.exact: Operator | None = None  # takes the place of `base`
        self.age = 0  # steps since that was last renewed

    def direction(self, gradient: Array) -> Array:
        """−H·gradient."""
        g, k = gradient.ravel(), min(self.count, MEMORY)
        steps, changes, inverse = self.steps[:k], self.changes[:k], self.inverse[:k, :k]
        alpha = inverse.dot(steps.dot(g))
        direction = alpha.dot(changes)
        direction -= g
        if max(self.rho / self.base_rho, self.base_rho / self.rho) > self.square.drift:
            self.base = self.square.inverse(self.lam, self.rho / self.delta)
            self.base_rho = self.rho
        direction = (self.exact or self.base)(direction)
        direction -= (self.curvatures[:k] * alpha + changes.dot(direction)).dot(inverse).dot(steps)
        return direction.reshape(gradient.shape)

    def update(self, step: Array, change: Array) -> None:
        """Take in a step and the change of the gradient along it."""
        s, y = step.ravel(), change.ravel()
        curvature = s.dot(y)
        if not curvature > 0:
            return
        if (quadratic := self.square.energy(s) / self.delta) > 0:
            secant = (curvature - self.lam * s.dot(s)) / quadratic
            self.rho *= (min(max(secant, 1e-3 * self.rho, 1e-12), 1.0) / self.rho) ** _ADAPTATION
        slot = self.count % MEMORY
        self.count += 1
        k = min(self.count, MEMORY)
        self.steps[slot], self.changes[slot], self.curvatures[slot] = s, y, curvature
        self.inverse[slot] = 0  # drops the oldest pair, whose column holds only its diagonal
        self.inverse[:k, slot] = self.inverse[:k, :k].dot(self.steps[:k].dot(y)) / -curvature
        self.inverse[slot, slot] = 1 / curvature

    def forget(self) -> bool:
        """Drop all pairs, and say whether there were any."""
        had_pairs, self.count = self.count > 0, 0
        self.inverse[:] = 0
        return had_pairs
