"""Multiples of a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...numerics import Array, check_number
from ..atoms.norms import ORIGIN, Norm
from ..base import ConvexFunction
from ..conic import Form, Split, inner
from ..node import ProxMap
from ..notation import Style, number


@dataclass(frozen=True)
class Scaled(ConvexFunction):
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

    def __post_init__(self) -> None:
        check_number(self.factor, "The factor of a convex function")
        check_number(self.stretch, "stretch", ends="()")
        f, factor, stretch = self.function, float(self.factor), float(self.stretch)
        vars(self).update(
            factor=factor,
            stretch=stretch,
            finite=f.finite,
            separable=f.separable or not factor,
            radial=f.radial,
            degree=f.homogeneity,
            quantile=f.quantile,
            indicator=f.indicator,
            curvature=f.curvature * factor / stretch**2,
            located=f.located,
        )

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self.function.has_value

    @property
    def solid(self) -> bool:
        return self.function.solid

    @property
    def fuses(self) -> bool:  # type: ignore[override]
        return self.function.fuses

    @property
    def measure_free(self) -> bool:  # type: ignore[override]
        return self.function.measure_free

    def conjugate(self) -> ConvexFunction:
        if not self.factor:
            return ORIGIN
        conjugate = self.function.conjugate().simplify()
        return conjugate.rescaled(self.factor, self.factor / self.stretch)

    def value(self, R: Array, mu: Array) -> Array:
        return self.factor * self.function.value(R / self.stretch, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        step = step * (self.factor / self.stretch**2)
        if self.stretch == 1:
            return self.function.proximal(R, step, mu)
        return self.stretch * self.function.proximal(R / self.stretch, step, mu)

    def forgiven(self, mu: Array) -> list[Array]:
        return self.function.forgiven(mu)

    def prox_map(self, mu: Array) -> ProxMap:
        prox, stretch = self.function.prox_map(mu), self.stretch
        if stretch == 1:
            return lambda R, step: prox(R, step * self.factor)
        return lambda R, step: stretch * prox(R / stretch, step * self.factor / stretch**2)

    @property
    def has_prox(self) -> bool:
        return self.function.has_prox

    def conic(self, R: Any, mu: Array) -> Any:
        form = self.form(R, mu)
        return form.value, form.constraints

    def form(self, R: Any, mu: Array) -> Form:
        part = self.function.form(R if self.stretch == 1 else R / self.stretch, mu)
        return Form(R, self.factor * part.value, part.constraints, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.finite:
            return R
        return self.stretch * self.function.into_domain(R / self.stretch, mu, inner(split))

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        shrinkage, values = self.function.upper_bound(R / self.stretch, mu, inner(split))
        return shrinkage, self.factor * values

    def slope(self, size: float) -> float:
        if not self.factor:
            return np.inf
        return self.factor / self.stretch * self.function.slope(size / self.stretch)

    def simplify(self) -> ConvexFunction:
        return self.function.simplify().rescaled(self.factor, self.stretch) if self.factor else ZERO

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        if not self.factor:
            return ZERO
        return self.function.rescaled(self.factor * factor, self.stretch * stretch)

    def unscaled(self) -> tuple[float, ConvexFunction, float]:
        return self.factor, self.function, self.stretch

    def children(self) -> tuple[ConvexFunction, ...]:
        return (self.function,)

    def summands(self) -> tuple[ConvexFunction, ...]:
        return tuple(replace(self, function=term) for term in self.function.summands())

    def mapped(self, change: Callable[[ConvexFunction], ConvexFunction]) -> ConvexFunction:
        function = change(self.function)
        return self if function is self.function else replace(self, function=function)

    def receiver(self, style: Style) -> str:
        return f"({self.written(style)})"

    def written(self, style: Style) -> str:
        factor, stretch = number(self.factor, style), number(self.stretch, style)
        if style == "code" and self.stretch != 1:
            return f"Scaled({factor}, {self.function!r}, stretch={stretch})"
        times = {"code": " * ", "text": "·", "latex": r" \cdot "}[style]
        argument = "" if self.stretch == 1 else f"({times.strip()} / {stretch})"
        return factor + times + self.function.operand(style) + argument


ZERO = Scaled(0, Norm(2))  # the normal form of the zero function
