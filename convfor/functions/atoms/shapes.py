"""The atoms that read the locations of a curve: trends, total variation and their conjugates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from scipy.sparse import block_diag, csr_array

from convfor.functions.conic import (
    Conic,
    Expression,
    Split,
    adjoint_tie,
    cp,
    mapped_table,
    observed,
)
from convfor.functions.measure import agree, beyond_rounding, norm, orthogonal_part, projection
from convfor.functions.node import Indicator, Located, Node, ProxMap, Wrapper
from convfor.functions.notation import RECEIVER, Style, indicator_symbol, number
from convfor.functions.parameters import Number, Scalar, multiple
from convfor.functions.proximal import Fusion
from convfor.functions.sites import Polyline
from convfor.functions.traits import SET, Traits
from convfor.numerics import Array


@dataclass(frozen=True)
class Span(Located, Indicator):
    """The indicator of a subspace for each row. By default it is `Sites.free`."""

    traits = SET._replace(degree=1, rates=None)
    needs_line = False

    def basis(self, mu: Array) -> Array:
        """An orthonormal basis of each row's subspace, of shape (n, d, m)."""
        assert self.sites is not None and self.sites.free is not None
        return self.sites.free

    def conjugate(self) -> Node:
        # The conjugate of a subspace is its orthogonal complement (Rockafellar, Theorem 14.1).
        return Complement(self)

    def prox_map(self, mu: Array) -> ProxMap:
        basis = self.basis(mu)
        return lambda R, step: projection(R, mu, basis)

    def null_space(self, mu: Array) -> list[Array]:
        return list(self.basis(mu).swapaxes(0, 1))

    def conic(self, R: Expression, mu: Array) -> Conic:
        basis = self.basis(mu)
        coefficients = cp.Variable(basis.shape[:2], name="coefficients")
        curves = mapped_table(csr_array(block_diag(list(basis.swapaxes(1, 2)))), coefficients)
        return 0, [observed(R - curves, mu) == 0]

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        return self

    def shrinkage(self, R: Array, mu: Array) -> Array:
        return agree(self.proximal(R, 1.0, mu), R).astype(float)


@dataclass(frozen=True)
class Trend(Span):
    """The indicator of the polynomials in the location: 0 on them, ∞ elsewhere.

    Under ``loss | Trend(0)`` each curve may have an offset at no cost, and under
    ``loss | Trend(1)`` a drift as well. The conjugate is the indicator of the curves that are
    orthogonal to those polynomials.

    Parameters
    ----------
    degree : int, default=0
        The highest degree. Above 0, the locations must lie on a line.

    Examples
    --------
    >>> from convfor import SquaredNorm, Trend
    >>> (SquaredNorm() | Trend(0)).split([4, 6])  # noise and offset
    (array([-1.,  1.]), array([5., 5.]))
    """

    degree: int = 0  # of the polynomials, unlike the trait of this name

    traits = SET._replace(degree=1, rates=(0, 0))
    measure_free = True

    def __post_init__(self) -> None:
        degree = self.degree
        if isinstance(degree, bool) or not isinstance(degree, Integral) or degree < 0:
            raise ValueError(f"degree must be a non-negative integer, got {degree!r}.")
        vars(self).update(degree=int(degree), needs_line=degree > 0)

    def basis(self, mu: Array) -> Array:
        basis = ((mu > 0) / np.sqrt(np.maximum(mu.sum(axis=1, keepdims=True), 1e-300)))[:, None]
        if self.degree:
            line = Polyline(self.sites, mu, mu.shape)
            counts = np.bincount(line.row, minlength=len(mu))
            theta = line.curves(line.place - line.place[line.row.searchsorted(line.row)])
            # θ times the last polynomial keeps the digits that powers of θ would lose.
            for k in range(1, min(self.degree + 1, counts.max())):
                fresh = orthogonal_part(theta * basis[:, -1], mu, basis)
                size = np.where(counts > k, norm(fresh, 2, mu), np.inf)  # k points carry no more
                basis = np.hstack([basis, (fresh / size[:, None])[:, None]])
        return basis

    def merged(self, other: Node) -> Node | None:
        return min(self, other, key=lambda f: f.degree) if isinstance(other, Trend) else None

    def _written(self, style: Style) -> str:
        terms = [r"\deg" if style == "latex" else "deg", str(self.degree)]
        return f"Trend({self.degree})" if style == "code" else indicator_symbol(terms, style)


@dataclass(frozen=True)
class Complement(Wrapper, Indicator):
    """The indicator of the curves that are orthogonal to a `Span`."""

    function: Span

    traits = SET._replace(degree=1)
    rescaled = Span.rescaled
    shrinkage = Span.shrinkage

    def conjugate(self) -> Node:
        return self.function  # the complement of the complement (Rockafellar, Theorem 14.1)

    def prox_map(self, mu: Array) -> ProxMap:
        basis = self.function.basis(mu)
        return lambda R, step: beyond_rounding(orthogonal_part(R, mu, basis), R)

    def conic(self, R: Expression, mu: Array) -> Conic:
        normals = self.function.null_space(mu)
        return 0, [cp.sum(cp.multiply(mu * q, R), axis=1) == 0 for q in normals]

    def merged(self, other: Node) -> Node | None:
        # Of two nested subspaces, the larger has the smaller complement.
        smaller = self.function.merged(other.inner) if isinstance(other, Complement) else None
        if smaller is None:
            return None
        return other if smaller is self.function else self

    def _written(self, style: Style) -> str:
        if style == "code" or not isinstance(self.function, Trend):
            return f"{self.function!r}.conjugate()"
        orthogonal = r"\cdot \perp \deg" if style == "latex" else "· ⊥ deg"
        return indicator_symbol([orthogonal, str(self.function.degree)], style)


@dataclass(frozen=True)
class TotalVariation(Located):
    """The total variation Σ |r(θ_{j+1}) − r(θ_j)|, over consecutive observed locations.

    It is not weighted by μ, so a stretch that is shifted by s costs 2|s| whatever its length.
    Entries at one location count as their weighted mean. The locations must lie on a line.

    The conjugate is 0 where the running integral of a stays in [−1, 1] and ends at 0, else ∞.

    Examples
    --------
    >>> from convfor import TotalVariation
    >>> float(TotalVariation()([0, 2, 2, 0]))
    4.0
    >>> float(TotalVariation()([0, 2, 2, 0], grid=[0, 2, 3, 1]))
    2.0
    """

    traits = Traits(degree=1, rates=(0, 0), symmetric=True)

    @property
    def fuses(self) -> bool:  # type: ignore[override]
        # Entries at one location count as their mean, which depends on the measure.
        return not (self.sites and self.sites.repeated)

    measure_free = fuses

    def value(self, R: Array, mu: Array) -> Array:
        line = Polyline(self.sites, mu, R.shape)
        return line.table(np.abs(line.jumps(R))).sum(axis=1)

    def conjugate(self) -> Node:
        # TV is the 1-norm of the jumps. So its conjugate is the indicator of the unit box's image
        # under their adjoint (Rockafellar, Theorem 16.3).
        return Tube(1.0, sites=self.sites)

    def prox_map(self, mu: Array) -> ProxMap:
        return Fusion(Polyline(self.sites, mu, mu.shape), -1.0, 1.0)

    def null_space(self, mu: Array) -> list[Array]:
        return [(mu > 0).astype(float)]

    def conic(self, R: Expression, mu: Array) -> Conic:
        jumps = mapped_table(Polyline(self.sites, mu, mu.shape).jump_matrix(), R)
        return cp.sum(cp.abs(jumps), axis=1)

    def slope(self, size: float) -> float:
        return float(self.sites.points.shape[1]) if self.sites else 1.0

    def _written(self, style: Style) -> str:
        return {"code": "TotalVariation()", "text": "TV", "latex": r"\mathrm{TV}"}[style]


@dataclass(frozen=True)
class Tube(Located, Indicator):
    """The conjugate of radius·TV: the running integral stays within ± radius, and ends at 0."""

    radius: Scalar

    traits = SET

    def conjugate(self) -> Node:
        # f** = f for a closed convex f (Rockafellar, Theorem 12.2).
        return TotalVariation(sites=self.sites).rescaled(self.radius)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        # Moreau's decomposition (Rockafellar, Theorem 31.5).
        rest = R - TotalVariation(sites=self.sites).proximal(R, self.radius, mu)
        return self.into_domain(rest, mu, None)

    def conic(self, R: Expression, mu: Array) -> Conic:
        flows = cp.Variable(mu.shape, name="flows")
        constraints = [flows <= 1, flows >= -1]
        jumps = Polyline(self.sites, mu, mu.shape).jump_matrix()
        ties = adjoint_tie(R, mu, jumps, multiple(self.radius, flows, constraints))
        return 0, ties + constraints

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        return replace(self, radius=self.radius * stretch)

    def merged(self, other: Node) -> Node | None:
        return min(self, other, key=lambda f: f.radius) if isinstance(other, Tube) else None

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return Polyline(self.sites, mu, R.shape).balanced(R)

    def shrinkage(self, R: Array, mu: Array) -> Array:
        line = Polyline(self.sites, mu, R.shape)
        largest = line.table(np.abs(line.flows(R))).max(axis=1)
        return self.radius / np.maximum(largest, self.radius) * agree(line.balanced(R), R)

    def _written(self, style: Style) -> str:
        if style == "code":
            return self.conjugate()._within(style, RECEIVER) + ".conjugate()"
        running = r"\|\textstyle\int^\theta \cdot\|_\infty" if style == "latex" else "‖∫ᶿ·‖_∞"
        total = r",\ \textstyle\int \cdot = 0" if style == "latex" else ", ∫· = 0"
        return indicator_symbol([running, number(self.radius, style) + total], style)
