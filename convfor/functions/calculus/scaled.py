"""Multiples of a function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics import Array, check_number
from ..atoms.norms import ORIGIN, Norm
from ..base import ConvexFunction
from ..conic import Expression, Form, Split, inner
from ..node import Node, ProxMap
from ..notation import OPERAND, Style, number
from ..traits import Traits
from .wrapper import Wrapper


@dataclass(frozen=True)
class Scaled(Wrapper):
    """The function factor·f(·/stretch); ``c * f`` is ``Scaled(c, f)``.

    The stretch closes the family under conjugation: (c·f)* = c·f*(·/c). Built-in atoms absorb
    it, so it shows only around a user's atom.

    Parameters
    ----------
    factor : float
        Non-negative. Zero gives the zero function.
    function : ConvexFunction
    stretch : float, default=1
        Positive.

    Examples
    --------
    >>> from convfor import Norm, Scaled
    >>> Scaled(6, Norm(1), stretch=2) == 3 * Norm(1)
    True
    """

    factor: float
    function: ConvexFunction
    stretch: float = 1

    _binding = OPERAND

    def __post_init__(self) -> None:
        check_number(self.factor, "The factor of a convex function")
        check_number(self.stretch, "stretch", ends="()")
        factor, stretch = float(self.factor), float(self.stretch)
        curvature = self.inner.curvature * factor / stretch**2
        vars(self).update(factor=factor, stretch=stretch, curvature=curvature)

    @cached_property
    def traits(self) -> Traits:
        if not self.factor:
            return Traits(separable=True, radial=True, degree=1, rates=(0, 0))
        traits, gain = self.inner.traits, self.factor / self.stretch
        rates = traits.rates and (gain * traits.rates[0], gain * traits.rates[1])
        return traits._replace(rates=rates)

    @property
    def fuses(self) -> bool:
        return self.inner.fuses

    @property
    def measure_free(self) -> bool:
        return self.inner.measure_free

    def conjugate(self) -> Node:
        if not self.factor:
            return ORIGIN
        conjugate = self.inner.conjugate().simplify()
        return conjugate.rescaled(self.factor, self.factor / self.stretch)

    def value(self, R: Array, mu: Array) -> Array:
        return self.factor * self.inner.value(R / self.stretch, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        step = step * (self.factor / self.stretch**2)
        if self.stretch == 1:
            return self.inner.proximal(R, step, mu)
        return self.stretch * self.inner.proximal(R / self.stretch, step, mu)

    def forgiven(self, mu: Array) -> list[Array]:
        return self.inner.forgiven(mu)

    def prox_map(self, mu: Array) -> ProxMap:
        prox, stretch = self.inner.prox_map(mu), self.stretch
        if stretch == 1:
            return lambda R, step: prox(R, step * self.factor)
        return lambda R, step: stretch * prox(R / stretch, step * self.factor / stretch**2)

    def form(self, R: Expression, mu: Array) -> Form:
        part = self.inner.form(R if self.stretch == 1 else R / self.stretch, mu)
        return Form(R, self.factor * part.value, part.constraints, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.traits.finite:
            return R
        return self.stretch * self.inner.into_domain(R / self.stretch, mu, inner(split))

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        shrinkage, values = self.inner.upper_bound(R / self.stretch, mu, inner(split))
        return shrinkage, self.factor * values

    def slope(self, size: float) -> float:
        if not self.factor:
            return np.inf
        return self.factor / self.stretch * self.inner.slope(size / self.stretch)

    def simplify(self) -> Node:
        return self.inner.simplify().rescaled(self.factor, self.stretch) if self.factor else ZERO

    def rescaled(self, factor: float, stretch: float = 1.0) -> Node:
        if not self.factor:
            return ZERO
        return self.inner.rescaled(self.factor * factor, self.stretch * stretch)

    def unscaled(self) -> tuple[float, Node, float]:
        return self.factor, self.inner, self.stretch

    def summands(self) -> tuple[ConvexFunction, ...]:
        return tuple(self.around(term) for term in self.function.summands())

    def _written(self, style: Style) -> str:
        factor, stretch = number(self.factor, style), number(self.stretch, style)
        if style == "code" and self.stretch != 1:
            return f"Scaled({factor}, {self.function!r}, stretch={stretch})"
        times = {"code": " * ", "text": "·", "latex": r" \cdot "}[style]
        argument = "" if self.stretch == 1 else f"({times.strip()} / {stretch})"
        return factor + times + self.function._within(style, OPERAND) + argument


ZERO = Scaled(0, Norm(2))  # the normal form of the zero function
