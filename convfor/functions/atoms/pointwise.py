"""The asymmetric pointwise atoms: a box and the quantile loss."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from convfor.functions.atoms.norms import ORIGIN
from convfor.functions.base import parameters_in
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.conic import Conic, Constraints, Expression, Split, cp, observed
from convfor.functions.measure import ROUNDING, integral
from convfor.functions.node import Indicator, Node
from convfor.functions.notation import Style, indicator_symbol, number, starred
from convfor.functions.parameters import Number, Scalar, checked, close, multiple
from convfor.functions.traits import SET, Traits
from convfor.numerics import Array, check_number


@dataclass(frozen=True)
class Box(Indicator):
    """The indicator of {lower ≤ r ≤ upper at every location}: 0 inside, ∞ outside.

    Its conjugate is ∫ max(lower·a, upper·a) dμ. For finite bounds that is
    ``w * Pinball(upper / w)``, with w = upper − lower.

    Parameters
    ----------
    lower, upper : float
        Bounds with lower ≤ 0 ≤ upper. Either may be infinite, or a `Parameter`.

    Examples
    --------
    >>> from convfor import Box, SquaredNorm, inf
    >>> (SquaredNorm() | Box(0, inf))([[5.0], [-2.0]])  # only a negative residual costs
    array([0., 2.])
    """

    lower: Scalar
    upper: Scalar

    if TYPE_CHECKING:
        bounds: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        lower = checked(self.lower, "lower", -np.inf, 0, ends="[]")
        upper = checked(self.upper, "upper", 0, ends="[]")
        single = not self._parameters and not any(
            1e30 < abs(bound) < np.inf for bound in (lower, upper)
        )
        vars(self).update(lower=lower, upper=upper, bounds=(lower, upper), single_precision=single)

    @property
    def traits(self) -> Traits:
        down, up = (0 if bound in (-np.inf, np.inf) else np.inf for bound in self.bounds)
        return SET._replace(
            separable=True,
            rates=(down, up),
            interior=0 not in self.bounds,
            symmetric=_same_bound(-self.lower, self.upper),
        )

    def conjugate(self) -> Node:
        # The conjugate of an indicator is the set's support function (Rockafellar, Theorem 13.2).
        lower, upper = self.bounds
        if self._parameters:
            unit = upper or -lower
            if np.inf in (-lower, upper) or parameters_in([lower / unit]):
                return Hinges(lower, upper)
            return Box(lower / unit, upper / unit).conjugate().rescaled(unit)
        width = upper - lower
        if not width or lower == -upper == -np.inf:
            return self.simplify().conjugate()
        if {lower, upper} <= {-np.inf, 0, np.inf}:
            # The conjugate of a cone is its polar cone (Rockafellar, Theorem 14.1).
            return Box(-np.inf, 0) if upper else Box(0, np.inf)
        # If the upper bound is far larger than the lower one, τ − 1 loses the lower one's digits.
        if width < np.inf and _same_bound((upper / width - 1) * width, lower):
            return Pinball(upper / width).rescaled(width)
        return Hinges(lower, upper)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R.clip(self.lower, self.upper)

    def conic(self, R: Expression, mu: Array) -> Conic:
        entries = R if mu.all() else observed(R, mu)
        constraints: Constraints = []
        if self.lower != -np.inf:
            constraints.append(entries >= multiple(self.lower, 1, constraints))
        if self.upper != np.inf:
            constraints.append(entries <= multiple(self.upper, 1, constraints))
        return 0, constraints

    def simplify(self) -> Node:
        if self.lower == -self.upper == -np.inf:
            return ZERO
        return super().simplify() if self.bounds != (0, 0) else ORIGIN

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        return self if stretch == 1 else Box(self.lower * stretch, self.upper * stretch)

    def merged(self, other: Node) -> Node | None:
        if type(other) is type(self):
            return Box(max(self.lower, other.lower), min(self.upper, other.upper)).simplify()
        return None

    def shrinkage(self, R: Array, mu: Array) -> Array:
        below = -R.min(axis=1)
        above = R.max(axis=1)
        factor = np.ones(len(R))
        # No shrinking helps at a bound of zero, so there a row may be outside by rounding.
        noise = ROUNDING * np.minimum(np.maximum(below, above), self.upper - self.lower)
        for extent, bound in ((below, -self.lower), (above, self.upper)):
            outside = extent > (bound or noise)
            factor[outside] = np.minimum(factor[outside], bound / extent[outside])
        return factor

    def matches(self, other: Node) -> bool:
        return type(other) is type(self) and all(map(_same_bound, self.bounds, other.bounds))

    def _written(self, style: Style) -> str:
        lower, upper = (number(bound, style) for bound in self.bounds)
        if style == "code":
            return f"Box({lower}, {upper})"
        terms = [lower, "·" if style == "text" else r"\cdot", upper]
        shown = [self.lower != -np.inf, True, self.upper != np.inf]
        return indicator_symbol(list(compress(terms, shown)), style)


@dataclass(frozen=True)
class Hinges(Node):
    """∫ max(lower·r, upper·r) dμ: the conjugate of a `Box` that no `Pinball` can stand for."""

    lower: Scalar
    upper: Scalar

    @property
    def traits(self) -> Traits:
        finite = np.inf not in (-self.lower, self.upper)
        rates = None if self._parameters else (-self.lower, self.upper)
        symmetric = _same_bound(-self.lower, self.upper)
        return Traits(finite, separable=True, degree=1, rates=rates, symmetric=symmetric)

    @cached_property
    def _domain(self) -> Box:
        """Where the function is finite: an infinite slope forbids residuals of its sign."""
        return Box(0 if self.lower == -np.inf else -np.inf, 0 if self.upper == np.inf else np.inf)

    @cached_property
    def _rates(self) -> list[float]:
        """The two slopes, with zero on a forbidden side."""
        return [0.0 if rate in (-np.inf, np.inf) else rate for rate in (self.lower, self.upper)]

    def value(self, R: Array, mu: Array) -> Array:
        factor, values = self.upper_bound(R, mu, None)
        return np.where(factor > 0, values, np.inf)

    def conjugate(self) -> Node:
        return Box(self.lower, self.upper)  # f is its support function (Rockafellar, Theorem 13.2)

    def simplify(self) -> Node:
        return self.conjugate().conjugate()

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        # Moreau's decomposition (Rockafellar, Theorem 31.5).
        return R - R.clip(step * self.lower, step * self.upper)

    def conic(self, R: Expression, mu: Array) -> Conic:
        constraints = self._domain.conic(R, mu)[1]
        below, above = (cp.sum(cp.multiply(mu, side(R)), axis=1) for side in (cp.neg, cp.pos))
        cost = multiple(-self._rates[0], below, constraints)
        return cost + multiple(self._rates[1], above, constraints), constraints

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        return Hinges(self.lower * factor / stretch, self.upper * factor / stretch)

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return self._domain.into_domain(R, mu, split)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        factor = self._domain.shrinkage(R, mu)
        return factor, factor * integral(np.maximum(self._rates[0] * R, self._rates[1] * R), mu)

    def slope(self, size: float) -> float:
        return (self._rates[1] - self._rates[0]) / 2 or np.inf

    def _written(self, style: Style) -> str:
        return starred(self.conjugate()._written(style), style)


def _same_bound(a: Number, b: Number) -> bool:
    return close(a, b, 1e-10)  # τ − 1 has fewer digits than τ


@dataclass(frozen=True)
class Pinball(Node):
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

    single_precision = True

    def __post_init__(self) -> None:
        check_number(self.tau, "tau", 0, 1, ends="[]")
        vars(self).update(tau=float(self.tau))

    @property
    def traits(self) -> Traits:
        return Traits(
            separable=True, degree=1, rates=(1 - self.tau, self.tau), symmetric=self.tau == 0.5
        )

    def value(self, R: Array, mu: Array) -> Array:
        return integral(np.maximum(self.tau * R, (self.tau - 1) * R), mu)

    def conjugate(self) -> Node:
        # The loss is the support function of this box (Rockafellar, Theorem 13.2).
        return Box(self.tau - 1, self.tau)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        # Moreau's decomposition (Rockafellar, Theorem 31.5).
        return R - R.clip(step * (self.tau - 1), step * self.tau)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return cp.sum(cp.multiply(mu, cp.maximum(self.tau * R, (self.tau - 1) * R)), axis=1)

    def _written(self, style: Style) -> str:
        tau = number(self.tau, style)
        return {"code": f"Pinball({tau})", "text": f"ρ_{tau}", "latex": rf"\rho_{{{tau}}}"}[style]
