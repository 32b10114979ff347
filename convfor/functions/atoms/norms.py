"""The atoms made of a p-norm: its square, the norm itself and its ball."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from convfor.functions.conic import Conic, Constraints, Expression, Split, cp, observed
from convfor.functions.measure import dual_exponent, integral, norm
from convfor.functions.node import Indicator, Node, ProxMap
from convfor.functions.notation import Style, indicator_symbol, norm_symbol, number
from convfor.functions.parameters import Number, Scalar, checked, close, multiple
from convfor.functions.proximal import BallTracker, project_ball
from convfor.functions.traits import SET, Traits
from convfor.numerics import Array, check_number


@dataclass(frozen=True)
class SquaredNorm(Node):
    """The square loss ½‖r‖² = ½ ∫ r² dμ, which is its own conjugate.

    Examples
    --------
    >>> from convfor import SquaredNorm
    >>> float(SquaredNorm()([0, 2]))
    1.0
    """

    traits = Traits(separable=True, radial=True, degree=2, rates=(np.inf, np.inf), symmetric=True)
    curvature = 1.0

    def value(self, R: Array, mu: Array) -> Array:
        return integral(R * R, mu) / 2

    def conjugate(self) -> Node:
        return SquaredNorm()  # the only function that is its own conjugate (Rockafellar, §12)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return R / (1 + step)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return cp.sum(cp.multiply(mu / 2, cp.square(R)), axis=1)

    def _written(self, style: Style) -> str:
        return {"code": "SquaredNorm()", "text": "½‖·‖²", "latex": r"\tfrac12\|\cdot\|^2"}[style]


@dataclass(frozen=True)
class Norm(Node):
    """The norm ‖r‖_p = (∫ |r|^p dμ)^(1/p); its conjugate is ``Ball(q)``, 1/p + 1/q = 1.

    Parameters
    ----------
    p : float
        The exponent, in [1, ∞]. ‖r‖_∞ is the largest |r| where μ is positive.

    Examples
    --------
    >>> from convfor import Norm
    >>> float(Norm(1)([1, -3])), Norm(1).conjugate()
    (2.0, Ball(inf))
    """

    p: float

    def __post_init__(self) -> None:
        check_number(self.p, "p", 1, ends="[]")
        p = float(self.p)
        vars(self).update(p=p, single_precision=p in (1, 2), measure_free=p == np.inf)

    @property
    def traits(self) -> Traits:
        p = self.p
        return Traits(
            separable=p == 1,
            radial=p == 2,
            degree=1,
            rates=(1, 1) if p == 1 else None,
            symmetric=True,
        )

    def value(self, R: Array, mu: Array) -> Array:
        return norm(R, self.p, mu)

    def conjugate(self) -> Node:
        # A norm is the support function of the dual norm's ball (Rockafellar, Theorem 13.2).
        return Ball(dual_exponent(self.p))

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        # Moreau's decomposition (Rockafellar, Theorem 31.5).
        return R - project_ball(R, dual_exponent(self.p), step, mu)

    def prox_map(self, mu: Array) -> ProxMap:
        project = BallTracker(dual_exponent(self.p), mu)
        return lambda R, step: R - project(R, step)

    def conic(self, R: Expression, mu: Array) -> Conic:
        if self.p == 1:
            return cp.sum(cp.multiply(mu, cp.abs(R)), axis=1)
        size = cp.Variable(len(mu), name="norm")
        return size, _norm_at_most(R, self.p, size, mu)

    def matches(self, other: Node) -> bool:
        return type(other) is type(self) and _same_exponent(self.p, other.p)

    def _written(self, style: Style) -> str:
        return f"Norm({number(self.p)})" if style == "code" else norm_symbol(self.p, style)


@dataclass(frozen=True)
class Ball(Indicator):
    """The indicator of {‖r‖_p ≤ radius}: 0 inside, ∞ outside.

    Its conjugate is ``radius * Norm(q)``, 1/p + 1/q = 1. Convolving a loss with a ball gives
    the loss a dead zone.

    Parameters
    ----------
    p : float
        The exponent, in [1, ∞].
    radius : float, default=1
        Non-negative, in the units of the curves. It may be a `Parameter`.

    Examples
    --------
    >>> from convfor import Ball, inf
    >>> Ball(inf, radius=2)([[1, -2], [1, 3]])
    array([ 0., inf])
    """

    p: float
    radius: Scalar = 1

    def __post_init__(self) -> None:
        check_number(self.p, "p", 1, ends="[]")
        p = float(self.p)
        radius = checked(self.radius, "radius")
        bounds = (-radius, radius) if p == np.inf or radius == 0 else None
        vars(self).update(p=p, radius=radius, bounds=bounds, single_precision=p in (2, np.inf))

    @property
    def traits(self) -> Traits:
        is_box = self.bounds is not None
        return SET._replace(separable=is_box, radial=self.p == 2, interior=self.radius != 0)

    def conjugate(self) -> Node:
        # The conjugate of an indicator is the set's support function (Rockafellar, Theorem 13.2).
        return (self.radius * Norm(dual_exponent(self.p))).simplify()

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return project_ball(R, self.p, self.radius, mu)

    def prox_map(self, mu: Array) -> ProxMap:
        project = BallTracker(self.p, mu)
        return lambda R, step: project(R, self.radius)

    def conic(self, R: Expression, mu: Array) -> Conic:
        ties: Constraints = []
        radius = multiple(self.radius, 1, ties)
        if self.bounds:
            entries = R if mu.all() else observed(R, mu)
            return 0, [entries <= radius, -entries <= radius, *ties]
        return 0, _norm_at_most(R, self.p, cp.multiply(radius, np.ones(len(mu))), mu) + ties

    def simplify(self) -> Node:
        return super().simplify() if self.radius else ORIGIN

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        return self if stretch == 1 else Ball(self.p, self.radius * stretch)

    def merged(self, other: Node) -> Node | None:
        if type(other) is type(self) and _same_exponent(self.p, other.p):
            return self if self.radius <= other.radius else other
        return None

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return R.clip(*self.bounds) if self.bounds else R * self.shrinkage(R, mu)[:, None]

    def shrinkage(self, R: Array, mu: Array) -> Array:
        sizes = norm(R, self.p, mu)
        return np.divide(self.radius, sizes, out=np.ones(len(R)), where=sizes > self.radius)

    def matches(self, other: Node) -> bool:
        return (
            isinstance(other, Ball)
            and close(self.radius, other.radius)
            and _same_exponent(self.p, other.p)
        )

    def _written(self, style: Style) -> str:
        if style != "code":
            return indicator_symbol([norm_symbol(self.p, style), number(self.radius, style)], style)
        radius = "" if self.radius == 1 else f", radius={number(self.radius)}"
        return f"Ball({number(self.p)}{radius})"


ORIGIN = Ball(2, radius=0)  # the normal form of the indicator of {0}


def _same_exponent(a: float, b: float) -> bool:
    # Taking the dual exponent twice keeps 1/p up to rounding, but may change a large p by more.
    return abs(1 / a - 1 / b) <= 1e-12


def _norm_at_most(R: Expression, p: float, sizes: Expression, mu: Array) -> Constraints:
    """The constraints ‖r_i‖_p ≤ sizes_i."""
    if p < 1 + 1e-12:
        return [cp.sum(cp.multiply(mu, cp.abs(R)), axis=1) <= sizes]
    if p == 2:
        return [cp.SOC(sizes, cp.multiply(np.sqrt(mu), R), axis=1)]
    rows, columns = np.nonzero(mu)
    integrate = csr_array((mu[rows, columns], (rows, np.arange(len(rows)))), (len(mu), len(rows)))
    entries = observed(R, mu)
    limits = integrate.sign().T @ sizes  # for each entry, the size of its row
    if p > 1e12:
        return [entries <= limits, -entries <= limits, sizes >= 0]
    # |r|^p ≤ z·size^(p−1) with ∫ z dμ ≤ size. cp.pnorm would round p to a fraction.
    z = cp.Variable(len(rows), name="powers")
    return [cp.PowCone3D(z, limits, entries, 1 / p), integrate @ z <= sizes, sizes >= 0]
