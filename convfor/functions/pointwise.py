"""The asymmetric pointwise atoms: a box and the quantile loss."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics import Array, check_number
from .base import ConvexFunction
from .measure import ROUNDING, integral
from .norms import ORIGIN
from .notation import Style, indicator_symbol, number


@dataclass(frozen=True)
class Box(ConvexFunction):
    """The indicator of {lower ≤ r ≤ upper at every location}: 0 inside, ∞ outside.

    Its conjugate is ``w * Pinball(upper / w)``, with w = upper − lower.

    Parameters
    ----------
    lower, upper : float
        Finite bounds with lower ≤ 0 ≤ upper.
    """

    lower: float
    upper: float

    finite = False
    indicator = True
    separable = True
    single_precision = True

    def __post_init__(self) -> None:
        check_number(self.lower, "lower", -np.inf, 0, ends="(]")
        check_number(self.upper, "upper")
        lower, upper = float(self.lower), float(self.upper)
        vars(self).update(lower=lower, upper=upper, bounds=(lower, upper))

    def value(self, R: Array, mu: Array) -> Array:
        excess = np.abs(R - R.clip(self.lower, self.upper)).max(axis=1)
        return np.where(excess <= ROUNDING * (self.upper - self.lower), 0.0, np.inf)

    def conjugate(self) -> ConvexFunction:
        width = self.upper - self.lower
        return Pinball(self.upper / width).rescaled(width) if width else ORIGIN.conjugate()

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R.clip(self.lower, self.upper)

    def conic(self, R: Any, mu: Array) -> Any:
        import cvxpy as cp

        entries = R[np.nonzero(mu)]
        return cp.Constant(np.zeros(len(mu))), [entries >= self.lower, entries <= self.upper]

    def simplify(self) -> ConvexFunction:
        return self if self.lower < self.upper else ORIGIN

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        return self if stretch == 1 else Box(self.lower * stretch, self.upper * stretch)

    def merged(self, other: ConvexFunction) -> ConvexFunction | None:
        if type(other) is not type(self):
            return None
        return Box(max(self.lower, other.lower), min(self.upper, other.upper)).simplify()

    def into_domain(self, R: Array, mu: Array) -> Array:
        return R.clip(self.lower, self.upper)

    def matches(self, other: ConvexFunction) -> bool:
        # Relative to the width, as the conjugate keeps it.
        return type(other) is type(self) and (
            abs(self.lower - other.lower) + abs(self.upper - other.upper)
            <= 1e-12 * (self.upper - self.lower)
        )

    def written(self, style: Style) -> str:
        lower, upper = number(self.lower, style), number(self.upper, style)
        if style == "code":
            return f"Box({lower}, {upper})"
        return indicator_symbol([lower, "·" if style == "text" else r"\cdot", upper], style)


@dataclass(frozen=True)
class Pinball(ConvexFunction):
    """The quantile loss ∫ max(τr, (τ − 1)r) dμ; its conjugate is ``Box(tau - 1, tau)``.

    Parameters
    ----------
    tau : float
        The share of points that a fit leaves below it, in [0, 1].
    """

    tau: float

    separable = True
    single_precision = True
    degree = 1

    def __post_init__(self) -> None:
        check_number(self.tau, "tau", 0, 1, ends="[]")
        vars(self).update(tau=float(self.tau), quantile=float(self.tau))

    def value(self, R: Array, mu: Array) -> Array:
        return integral(np.maximum(self.tau * R, (self.tau - 1) * R), mu)

    def conjugate(self) -> ConvexFunction:
        return Box(self.tau - 1, self.tau)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R - R.clip(step * (self.tau - 1), step * self.tau)

    def conic(self, R: Any, mu: Array) -> Any:
        import cvxpy as cp

        return cp.sum(cp.multiply(mu, cp.maximum(self.tau * R, (self.tau - 1) * R)), axis=1)

    def written(self, style: Style) -> str:
        tau = number(self.tau, style)
        return {"code": f"Pinball({tau})", "text": f"ρ_{tau}", "latex": rf"\rho_{{{tau}}}"}[style]
