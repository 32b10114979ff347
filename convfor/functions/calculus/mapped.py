"""A function of a linear image of the curve."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from convfor.functions.atoms.norms import ORIGIN
from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.located import Located
from convfor.functions.node import Node, Wrapper
from convfor.numerics import Array

Projection = Callable[[Array, Array], tuple[Array, Array]]


class Link(NamedTuple):
    """How a curve r and its image s are tied, under a given measure.

    ``projection(k)(r₀, s₀)`` is the tied pair that minimises ‖r − r₀‖² + k‖s − s₀‖².
    """

    function: Node  # of s, bound to its locations
    mu: Array  # the measure of s
    gain: float  # the rough size of s over that of r
    projection: Callable[[float], Projection]
    through: Mapped | None = None  # a second map, which the link takes in


@dataclass(frozen=True)
class Mapped(Wrapper, Located):
    """r ↦ function(s), where s is a linear image of r."""

    function: ConvexFunction

    @abstractmethod
    def link(self, mu: Array) -> Link:
        """The tie between r and s, for a measure of the shape of the table."""

    @abstractmethod
    def transposed(self, conjugate: Node) -> Mapped:
        """The conjugate of this function, given that of ``function``."""

    def conjugate(self) -> Node:
        return self.transposed(self.inner.conjugate()).simplify()

    def simplify(self) -> Node:
        inner = self.inner.simplify()
        return inner if inner.matches(self.absorbing) else self.around(inner)

    @property
    def absorbing(self) -> Node:
        """The function that the map leaves as it is."""
        return ZERO if self.inner.traits.finite else ORIGIN

    def rescaled(self, factor: float, stretch: float = 1.0) -> Node:
        return self.mapped(lambda f: f.rescaled(factor, stretch))
