"""A function of a linear image of the curve."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...numerics import Array
from ..atoms.norms import ORIGIN
from ..base import ConvexFunction
from ..located import Located
from .scaled import ZERO

Projection = Callable[[Array, Array], tuple[Array, Array]]


class Link(NamedTuple):
    """How a curve r and its image s are tied, under a given measure.

    ``projection(k)(r₀, s₀)`` is the tied pair that minimises ‖r − r₀‖² + k‖s − s₀‖².
    """

    function: ConvexFunction  # of s, bound to its locations
    mu: Array  # the measure of s
    gain: float  # the rough size of s over that of r
    projection: Callable[[float], Projection]
    through: Mapped | None = None  # a second map, which the link takes in


@dataclass(frozen=True)
class Mapped(Located):
    """r ↦ function(s), where s is a linear image of r."""

    function: ConvexFunction

    @abstractmethod
    def link(self, mu: Array) -> Link:
        """The tie between r and s, for a measure of the shape of the table."""

    @abstractmethod
    def transposed(self, conjugate: ConvexFunction) -> Mapped:
        """The conjugate of this function, given that of ``function``."""

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self.function.has_value

    def conjugate(self) -> ConvexFunction:
        return self.transposed(self.function.conjugate()).simplify()

    def mapped(self, change: Callable[[ConvexFunction], ConvexFunction]) -> Mapped:
        return replace(self, function=change(self.function))

    def simplify(self) -> ConvexFunction:
        mapped = self.mapped(lambda f: f.simplify())
        return mapped.function if mapped.function.matches(self.absorbing) else mapped

    @property
    def absorbing(self) -> ConvexFunction:
        """The function that the map leaves as it is."""
        return ZERO if self.function.finite else ORIGIN

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        return self.mapped(lambda f: f.rescaled(factor, stretch))

    def children(self) -> tuple[ConvexFunction, ...]:
        return (self.function,)
