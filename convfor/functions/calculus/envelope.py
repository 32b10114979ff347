"""Smooth losses: a square convolved with a function whose proximal map is known."""

from __future__ import annotations

import copy

from ...numerics import Array
from ..measure import integral
from ..node import Node
from ..sites import Rows
from .conjugate import Conjugate


class Envelope:
    """The Moreau envelope L = (1/2δ)‖·‖² □ g = (½‖·‖² □ δg) / δ.

    A residual splits as r = z + u. The square takes z = prox_{(δg)*}(r), the *inlier part*, and
    g takes the rest. The gradient of L is z/δ.
    """

    def __init__(self, delta: float, g: Node) -> None:
        self.delta = delta
        self.outer = g.rescaled(delta)
        self.dual = self.outer.conjugate().simplify()
        if self.outer.has_prox and not self.dual.has_prox:
            self.dual = Conjugate(self.outer)
        self.is_square = g.bounds == (0, 0)

    def rows(self, index: Rows) -> Envelope:
        """The envelope for some of the rows."""
        if not self.outer.located:
            return self
        part = copy.copy(self)
        part.outer, part.dual = self.outer.rows(index), self.dual.rows(index)
        return part

    def inlier_part(self, R: Array, mu: Array) -> Array:
        """The part z of each residual, which is δ times the gradient."""
        return R if self.is_square else self.dual.proximal(R, 1.0, mu)

    def outer_cost(self, R: Array, Z: Array, mu: Array) -> Array:
        """δ·g(r − z) for each row, at its inlier part z."""
        if self.outer.traits.indicator:
            return 0.0 * R[:, 0]
        if self.dual.has_value and not (self.outer.traits.finite and self.outer.has_value):
            # z is a subgradient at r − z, so Fenchel–Young holds with equality.
            pairing = integral(Z * (R - Z), mu)
            return pairing if self.dual.traits.indicator else pairing - self.dual.value(Z, mu)
        if self.outer.traits.finite or not self.outer.has_prox:
            return self.outer.value(R - Z, mu)
        # Rounding must not carry the point out of g's domain.
        return self.outer.value(self.outer.proximal(R, 1.0, mu) * (1 - 1e-14), mu)

    def value(self, R: Array, mu: Array) -> Array:
        """L(r) for each row."""
        Z = self.inlier_part(R, mu)
        return (integral(Z * Z, mu) / 2 + self.outer_cost(R, Z, mu)) / self.delta
