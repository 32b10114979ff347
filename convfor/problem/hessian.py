"""Cheap stand-ins for the square loss's Hessian M = Φᵀ Ω Φ, which precondition the solvers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..numerics import Array

Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Hessian:
    """A diagonal M. Its methods take coefficients in their own shape, or flat."""

    diagonal: Array

    drift = 1.0  # an `inverse` is worth renewing once the stiffness has moved by this factor

    def energy(self, C: Array) -> float:
        """⟨C, MC⟩."""
        return float(np.vdot(C, self.diagonal.reshape(C.shape) * C))

    def inverse(self, lam: float, stiffness: float = 1.0) -> Operator:
        """The map (λ + stiffness·M)⁻¹."""
        return partial(_divided, lam + stiffness * self.diagonal)


@dataclass(frozen=True)
class BorderedHessian(Hessian):
    """A diagonal M with q full rows and columns at its end, inverted by their Schur complement."""

    border: Array  # the last q columns, above the corner
    corner: Array

    drift = 1.5

    def energy(self, C: Array) -> float:
        k = len(self.border)
        head, tail = C[:k], C[k:]
        energy = head @ (self.diagonal[:k] * head + 2 * (self.border @ tail))
        return float(energy + tail @ self.corner @ tail)

    def inverse(self, lam: float, stiffness: float = 1.0) -> Operator:
        k = len(self.border)
        pivots = lam + stiffness * self.diagonal[:k]
        roots = np.sqrt(pivots)
        scaled = self.border * (stiffness / roots)[:, None]
        values, vectors = np.linalg.eigh(stiffness * self.corner - scaled.T @ scaled)
        # Where the diagonal is only near the truth, the complement can come out negative.
        complement = (vectors / (lam + np.abs(values))) @ vectors.T

        def solve(V: Array) -> Array:
            head = V[:k] / roots
            tail = complement @ (V[k:] - head @ scaled)
            return np.concatenate([(head - scaled @ tail) / roots, tail])

        return solve


def _divided(divisor: Array, V: Array) -> Array:
    return V / divisor.reshape(V.shape)
