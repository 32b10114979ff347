"""The asymmetric pointwise atoms: a box and the quantile loss."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...numerics import Array, check_number
from ..base import ConvexFunction
from ..calculus.scaled import ZERO
from ..conic import Split
from ..measure import ROUNDING, integral
from ..notation import Style, indicator_symbol, number
from .norms import ORIGIN


@dataclass(frozen=True)
class Box(ConvexFunction):
    """The indicator of {lower ≤ r ≤ upper at every location}: 0 inside, ∞ outside.

    Its conjugate is ∫ max(lower·a, upper·a) dμ. For finite bounds that is
    ``w * Pinball(upper / w)``, with w = upper − lower.

    Parameters
    ----------
    lower, upper : float
        Bounds with lower ≤ 0 ≤ upper. Either may be infinite.

    Examples
    --------
    >>> from convfor import Box, SquaredNorm, inf
    >>> (SquaredNorm() | Box(0, inf))([[5.0], [-2.0]])  # only a negative residual costs
    array([0., 2.])
    """

    lower: float
    upper: float

    finite = False
    indicator = True
    separable = True

    def __post_init__(self) -> None:
        check_number(self.lower, "lower", -np.inf, 0, ends="[]")
        check_number(self.upper, "upper", 0, ends="[]")
        lower, upper = float(self.lower) + 0.0, float(self.upper) + 0.0
        vars(self).update(lower=lower, upper=upper, bounds=(lower, upper))
        vars(self).update(single_precision=not any(1e30 < abs(b) < np.inf for b in (lower, upper)))

    @property
    def solid(self) -> bool:
        return self.lower < 0 < self.upper

    def value(self, R: Array, mu: Array) -> Array:
        return np.where(self.upper_bound(R, mu, None)[0] >= 1 - ROUNDING, 0.0, np.inf)

    def conjugate(self) -> ConvexFunction:
        lower, upper, width = self.lower, self.upper, self.upper - self.lower
        if not width or lower == -upper == -np.inf:
            return self.simplify().conjugate()
        if {lower, upper} <= {-np.inf, 0, np.inf}:
            return Box(-np.inf, 0) if upper else Box(0, np.inf)
        # τ − 1 cannot hold a lower bound that the upper one dwarfs.
        if width < np.inf and _same_bound((upper / width - 1) * width, lower):
            return Pinball(upper / width).rescaled(width)
        return Hinges(lower, upper)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R.clip(self.lower, self.upper)

    def conic(self, R: Any, mu: Array) -> Any:
        entries = R[np.nonzero(mu)]
        lower = [entries >= self.lower] if self.lower > -np.inf else []
        return 0, lower + ([entries <= self.upper] if self.upper < np.inf else [])

    def simplify(self) -> ConvexFunction:
        if self.lower == -self.upper == -np.inf:
            return ZERO
        return self if self.lower < self.upper else ORIGIN

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        return self if stretch == 1 else Box(self.lower * stretch, self.upper * stretch)

    def merged(self, other: ConvexFunction) -> ConvexFunction | None:
        if type(other) is not type(self):
            return None
        return Box(max(self.lower, other.lower), min(self.upper, other.upper)).simplify()

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return R.clip(self.lower, self.upper)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        below, above, factor = -R.min(axis=1), R.max(axis=1), np.ones(len(R))
        noise = ROUNDING * np.minimum(np.maximum(below, above), self.upper - self.lower)
        for reach, room in ((below, -self.lower), (above, self.upper)):
            outside = reach > (room or noise)
            factor[outside] = np.minimum(factor[outside], room / reach[outside])
        return factor, np.zeros(len(R))

    def matches(self, other: ConvexFunction) -> bool:
        return (
            type(other) is type(self)
            and _same_bound(self.lower, other.lower)
            and _same_bound(self.upper, other.upper)
        )

    def written(self, style: Style) -> str:
        lower, upper = number(self.lower, style), number(self.upper, style)
        if style == "code":
            return f"Box({lower}, {upper})"
        terms = [lower, "·" if style == "text" else r"\cdot", upper]
        return indicator_symbol(terms[self.lower == -np.inf : 3 - (self.upper == np.inf)], style)


@dataclass(frozen=True)
class Hinges(ConvexFunction):
    """∫ max(lower·r, upper·r) dμ: the conjugate of a `Box` that no `Pinball` can stand for."""

    lower: float
    upper: float

    separable = True
    degree = 1

    def __post_init__(self) -> None:
        if (width := self.upper - self.lower) < np.inf:
            vars(self).update(quantile=self.upper / width)
        vars(self).update(finite=width < np.inf)

    @cached_property
    def _domain(self) -> Box:
        """An infinite rate forbids its side."""
        return Box(0 if self.lower == -np.inf else -np.inf, 0 if self.upper == np.inf else np.inf)

    @cached_property
    def _rates(self) -> list[float]:
        return [rate if abs(rate) < np.inf else 0.0 for rate in (self.lower, self.upper)]

    def value(self, R: Array, mu: Array) -> Array:
        factor, values = self.upper_bound(R, mu, None)
        return np.where(factor > 0, values, np.inf)

    def conjugate(self) -> ConvexFunction:
        return Box(self.lower, self.upper)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R - R.clip(step * self.lower, step * self.upper)

    def conic(self, R: Any, mu: Array) -> Any:
        import cvxpy as cp

        costs = cp.maximum(self._rates[0] * R, self._rates[1] * R)
        return cp.sum(cp.multiply(mu, costs), axis=1), self._domain.conic(R, mu)[1]

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        return Hinges(self.lower * factor / stretch, self.upper * factor / stretch)

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return self._domain.into_domain(R, mu, split)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        factor = self._domain.upper_bound(R, mu, split)[0]
        return factor, factor * integral(np.maximum(self._rates[0] * R, self._rates[1] * R), mu)

    def matches(self, other: ConvexFunction) -> bool:
        return type(other) is type(self) and self.conjugate().matches(other.conjugate())

    def written(self, style: Style) -> str:
        mark = {"code": ".conjugate()", "text": "*", "latex": "^*"}[style]
        return self.conjugate().written(style) + mark


def _same_bound(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-10)  # τ − 1 has fewer digits than τ


@dataclass(frozen=True)
class Pinball(ConvexFunction):
    """The quantile loss ∫ max(τr, (τ − 1)r) dμ; its conjugate is ``Box(tau - 1, tau)``.

    Parameters
    ----------
    tau : float
        The share of points that a fit leaves below it, in [0, 1].

    Examples
    --------
    >>> from convfor import Pinball
    >>> Pinball(0.75)([[1.0], [-1.0]])
    array([0.75, 0.25])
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
