"""Cheap approximations of the square loss's Hessian M = Φᵀ Ω Φ, which precondition the solvers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from convfor.numerics import Array

Operator = Callable[[Array], Array]
_SINGLE_RANGE = 1e4  # single precision serves along axes up to this many times the level


@dataclass(frozen=True)
class Hessian:
    """A diagonal M. Its methods take coefficients in their own shape, or flat."""

    diagonal: Array

    drift = 1.0  # an `inverse` is worth renewing once the curvature has moved by this factor

    def energy(self, C: Array) -> float:
        """⟨C, MC⟩."""
        flat = C.ravel()
        return flat.dot(self.diagonal.ravel() * flat)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        """The map (λ + curvature·M)⁻¹."""
        divisor = lam + curvature * self.diagonal
        return lambda V: V / divisor.reshape(V.shape)


@dataclass(frozen=True)
class BorderedHessian(Hessian):
    """A diagonal M with q full rows and columns at its end, inverted by their Schur complement."""

    border: Array  # the last q columns, above the corner
    corner: Array

    drift = 1.5

    def energy(self, C: Array) -> float:
        head = C[: len(self.border)]
        tail = C[len(head) :]
        energy = head @ (self.diagonal[: len(head)] * head + 2 * (self.border @ tail))
        return float(energy + tail @ self.corner @ tail)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        k = len(self.border)
        pivots = lam + curvature * self.diagonal[:k]
        roots = np.sqrt(pivots)
        scaled = self.border * (curvature / roots)[:, None]
        values, vectors = np.linalg.eigh(curvature * self.corner - scaled.T @ scaled)
        # Where the diagonal is only near the truth, the complement can come out negative.
        complement = (vectors / (lam + np.abs(values))) @ vectors.T

        def solve(V: Array) -> Array:
            head = V[:k] / roots
            tail = complement @ (V[k:] - head @ scaled)
            return np.concatenate([(head - scaled @ tail) / roots, tail])

        return solve


@dataclass(frozen=True)
class LowRankHessian(Hessian):
    """M = M_X ⊗ diag(t), where M_X is known along some axes, and has one level in all others."""

    axes: tuple[Array, ...]  # in groups, each in the precision that it needs
    along: tuple[Array, ...]  # the diagonal of M on each group: its variances ⊗ t
    across: Array  # the level times t

    @classmethod
    def of(cls, diagonal: Array, axes: Array, variances: Array, level: float, t: Array) -> Self:
        """The inverse cancels along an axis, so those far above the level keep double precision."""
        k = int(np.count_nonzero(variances > _SINGLE_RANGE * level))
        groups = np.ascontiguousarray(axes[:, :k]), axes[:, k:].astype(np.float32)
        return cls(diagonal, groups, tuple(np.split(np.outer(variances, t), [k])), level * t)

    def energy(self, C: Array) -> float:
        C = C.reshape(self.diagonal.shape)
        energy = np.vdot(C, self.across * C)
        for axes, along in zip(self.axes, self.along, strict=True):
            inside = _coordinates(axes, C)
            energy += np.vdot(inside, (along - self.across) * inside)
        return float(energy)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        # Divide as if M had its level everywhere, after a correction along each known axis.
        outside = 1 / (lam + curvature * self.across)
        shares = [1 / (outside * (lam + curvature * along)) - 1 for along in self.along]

        def solve(V: Array) -> Array:
            G = V.reshape(self.diagonal.shape).copy()
            # The largest axes come last, and so also take out what the others' rounding added.
            for axes, share in zip(self.axes[::-1], shares[::-1], strict=True):
                G += axes @ (share * _coordinates(axes, G)).astype(axes.dtype, copy=False)
            G *= outside
            return G.reshape(V.shape)

        return solve


def _coordinates(axes: Array, C: Array) -> Array:
    """The coordinates of C along some axes, in their precision."""
    return axes.T @ C.astype(axes.dtype, copy=False)
