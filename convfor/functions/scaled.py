"""Multiples of a function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics import Array, check_number
from .base import ConvexFunction
from .conic import Form
from .norms import ORIGIN, Norm
from .notation import Style, number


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
            degree=f.degree,
            quantile=f.quantile,
            indicator=f.indicator,
            curvature=f.curvature * factor / stretch**2,
            has_value=f.has_value,
        )

    def conjugate(self) -> ConvexFunction:
        if not self.factor:
            return ORIGIN
        conjugate = self.function.conjugate().simplify()
        return conjugate.rescaled(self.factor, self.factor / self.stretch)

    def value(self, R: Array, mu: Array) -> Array:
        return self.factor * self.function.value(R / self.stretch, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        step *= self.factor / self.stretch**2
        if self.stretch == 1:
            return self.function.proximal(R, step, mu)
        return self.stretch * self.function.proximal(R / self.stretch, step, mu)

    @property
    def has_prox(self) -> bool:
        return self.function.has_prox

    def conic(self, R: Any, mu: Array) -> Any:
        form = self.form(R, mu)
        return form.value, form.constraints

    def form(self, R: Any, mu: Array) -> Form:
        inner = self.function.form(R if self.stretch == 1 else R / self.stretch, mu)
        return Form(R, self.factor * inner.value, inner.constraints, [inner])

    def into_domain(self, R: Array, mu: Array) -> Array:
        return self.stretch * self.function.into_domain(R / self.stretch, mu)

    def upper_bound(self, R: Array, mu: Array, form: Form) -> tuple[Array, Array]:
        shrinkage, values = self.function.upper_bound(R / self.stretch, mu, form.parts[0])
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

    def atoms(self) -> list[ConvexFunction]:
        return self.function.atoms()

    def written(self, style: Style) -> str:
        factor, stretch = number(self.factor, style), number(self.stretch, style)
        if style == "code" and self.stretch != 1:
            return f"Scaled({factor}, {self.function!r}, stretch={stretch})"
        times = {"code": " * ", "text": "·", "latex": r" \cdot "}[style]
        argument = "" if self.stretch == 1 else f"({times.strip()} / {stretch})"
        return factor + times + self.function.operand(style) + argument


ZERO = Scaled(0, Norm(2))  # the normal form of the zero function
