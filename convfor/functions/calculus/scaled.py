"""Multiples of a function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from convfor.functions.atoms.norms import ORIGIN, Norm
from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Constraints, Expression, Form, Split, inner
from convfor.functions.custom.balance import balanced
from convfor.functions.node import Node, ProxMap, Wrapper
from convfor.functions.notation import OPERAND, TIMES, Style, number
from convfor.functions.parameters import Number, Product, Scalar, checked, multiple
from convfor.functions.traits import Traits
from convfor.numerics import Array


@dataclass(frozen=True)
class Scaled(Wrapper):
    """The function factor·f(·/stretch); ``c * f`` is ``Scaled(c, f)``.

    The stretch closes the family under conjugation: (c·f)* = c·f*(·/c). Built-in atoms absorb
    it, so it shows only around a user's atom.

    Parameters
    ----------
    factor : float or Parameter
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

    factor: Scalar
    function: ConvexFunction
    stretch: Scalar = 1

    _binding = OPERAND

    def __post_init__(self) -> None:
        factor = checked(self.factor, "The factor of a convex function")
        stretch = checked(self.stretch, "stretch", ends="()")
        curvature = 0.0 if self._parameters else self.inner.curvature * factor / stretch**2
        vars(self).update(factor=factor, stretch=stretch, curvature=curvature)
        vars(self).update(fuses=self.inner.fuses, measure_free=self.inner.measure_free)

    @cached_property
    def traits(self) -> Traits:
        if not self.factor:
            return Traits(separable=True, radial=True, degree=1, rates=(0, 0))
        traits = self.inner.traits
        if traits.rates is None or self._parameters:
            return traits._replace(rates=None)
        down, up = (rate * self.factor / self.stretch for rate in traits.rates)
        return traits._replace(rates=(down, up))

    def conjugate(self) -> Node:
        if not self.factor:
            return ORIGIN
        # (c·f)* = c·f*(·/c), and f(·/s)* = f*(s·) (Rockafellar, Theorem 16.1).
        conjugate = self.inner.conjugate().simplify()
        return conjugate.rescaled(self.factor, self.factor / self.stretch)

    def value(self, R: Array, mu: Array) -> Array:
        return self.factor * self.inner.value(R / self.stretch, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return self._through(partial(self.inner.proximal, mu=mu), R, step)

    def _through(self, prox: ProxMap, R: Array, step: float) -> Array:
        """The proximal map, from ``prox``, which is the inner function's."""
        # Substitute u = stretch·v in the definition of the proximal map.
        step = step * (self.factor / self.stretch**2)
        return prox(R, step) if self.stretch == 1 else self.stretch * prox(R / self.stretch, step)

    def null_space(self, mu: Array) -> list[Array]:
        return self.inner.null_space(mu)

    def prox_map(self, mu: Array) -> ProxMap:
        return partial(self._through, self.inner.prox_map(mu))

    def form(self, R: Expression, mu: Array) -> Form:
        ties: Constraints = []
        part = self.inner.form(multiple(1 / self.stretch, R, ties), mu)
        if self.stretch != 1 and not (self.inner.built_in or self._parameters):
            part = balanced(part, 1 / self.stretch)
        value = multiple(self.factor, part.value, ties)
        return Form(R, value, part.constraints + ties, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.traits.finite:
            return R
        return self.stretch * self.inner.into_domain(R / self.stretch, mu, inner(split))

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        shrinkage, values = self.inner.upper_bound(R / self.stretch, mu, inner(split))
        return shrinkage, self.factor * values

    def slope(self, size: float) -> float:
        gain = self.factor / self.stretch
        return gain * self.inner.slope(size / self.stretch) if gain else np.inf

    def simplify(self) -> Node:
        return self.inner.simplify().rescaled(self.factor, self.stretch) if self.factor else ZERO

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        factor = self.factor * factor
        return self.inner.rescaled(factor, self.stretch * stretch) if factor else ZERO

    def unscaled(self) -> tuple[float, Node, float]:
        return self.factor, self.inner, self.stretch

    def summands(self) -> tuple[ConvexFunction, ...]:
        return tuple(self.around(term) for term in self.function.summands())

    def _written(self, style: Style) -> str:
        factor = number(self.factor, style)
        stretch = number(self.stretch, style)
        if style == "code" and self.stretch != 1:
            return f"Scaled({factor}, {self.function!r}, stretch={stretch})"
        times = TIMES[style]
        if isinstance(self.stretch, Product):
            stretch = f"({stretch})"
        argument = "" if self.stretch == 1 else f"({times.strip()} / {stretch})"
        return factor + times + self.function._within(style, OPERAND) + argument


ZERO = Scaled(0, Norm(2))  # the normal form of the zero function
