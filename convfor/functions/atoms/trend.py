"""Polynomial trends, and the curves that have none."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from convfor.functions.atoms.indicator import SET, Indicator
from convfor.functions.conic import Conic, Expression, cp
from convfor.functions.located import Located
from convfor.functions.measure import agree, beyond_rounding, integral, orthogonal_part
from convfor.functions.node import Node, ProxMap
from convfor.functions.notation import Style, indicator_symbol
from convfor.numerics import Array


@dataclass(frozen=True)
class _Subspace(Located, Indicator):
    """The indicator of the polynomials of some degree, or of their orthogonal complement."""

    degree: int = 0

    traits = SET._replace(degree=1)  # the field `degree` is that of the polynomials

    def __post_init__(self) -> None:
        degree = self.degree
        if isinstance(degree, bool) or not isinstance(degree, Integral) or degree < 0:
            raise ValueError(f"degree must be a non-negative integer, got {degree!r}.")
        vars(self).update(degree=int(degree), needs_line=degree > 0)

    @abstractmethod
    def _projected(self, R: Array, mu: Array, basis: list[Array]) -> Array:
        """The nearest curves in the subspace."""

    def basis(self, mu: Array) -> list[Array]:
        """Polynomials that are orthonormal on each row, and zero once it has too few points."""
        basis = [(mu > 0) / np.sqrt(np.maximum(mu.sum(axis=1, keepdims=True), 1e-300))]
        if self.degree:
            line = self.line(mu, mu.shape)
            counts = np.bincount(line.row, minlength=len(mu))
            theta = line.curves(line.place - line.place[line.row.searchsorted(line.row)])
            for k in range(1, min(self.degree + 1, counts.max())):
                fresh = orthogonal_part(theta * basis[-1], mu, basis)
                size = np.sqrt(integral(fresh * fresh, mu))
                basis.append(fresh / np.where(counts > k, size, np.inf)[:, None])
        return basis

    def prox_map(self, mu: Array) -> ProxMap:
        basis = self.basis(mu)
        return lambda R, step: self._projected(R, mu, basis)

    def rescaled(self, factor: float, stretch: float = 1.0) -> Node:
        return self

    def room(self, R: Array, mu: Array) -> Array:
        return agree(self.proximal(R, 1.0, mu), R).astype(float)


@dataclass(frozen=True)
class Trend(_Subspace):
    """The indicator of the polynomials in the location: 0 on them, ∞ elsewhere.

    ``loss | Trend(0)`` forgives each curve an offset, and ``loss | Trend(1)`` a drift as well.
    The conjugate is the indicator of the curves that are orthogonal to those polynomials.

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

    traits = SET._replace(degree=1, rates=(0, 0))
    measure_free = True

    def _projected(self, R: Array, mu: Array, basis: list[Array]) -> Array:
        return np.sum([integral(R * q, mu)[:, None] * q for q in basis], axis=0)

    def forgiven(self, mu: Array) -> list[Array]:
        return self.basis(mu)

    def conjugate(self) -> Node:
        return Trendless(self.degree, sites=self.sites)

    def conic(self, R: Expression, mu: Array) -> Conic:
        rows, columns = np.nonzero(mu)
        terms = [
            cp.multiply(q[rows, columns], cp.Variable(len(mu), name="trend")[rows])
            for q in self.basis(mu)
        ]
        return 0, [R[rows, columns] == sum(terms)]

    def merged(self, other: Node) -> Node | None:
        return min(self, other, key=lambda f: f.degree) if isinstance(other, Trend) else None

    def _written(self, style: Style) -> str:
        terms = [r"\deg" if style == "latex" else "deg", str(self.degree)]
        return f"Trend({self.degree})" if style == "code" else indicator_symbol(terms, style)


@dataclass(frozen=True)
class Trendless(_Subspace):
    """The conjugate of `Trend`: the indicator of the curves orthogonal to the polynomials."""

    def _projected(self, R: Array, mu: Array, basis: list[Array]) -> Array:
        return beyond_rounding(orthogonal_part(R, mu, basis), R)

    def conjugate(self) -> Node:
        return Trend(self.degree, sites=self.sites)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return 0, [cp.sum(cp.multiply(mu * q, R), axis=1) == 0 for q in self.basis(mu)]

    def merged(self, other: Node) -> Node | None:
        return max(self, other, key=lambda f: f.degree) if isinstance(other, Trendless) else None

    def _written(self, style: Style) -> str:
        if style == "code":
            return f"Trend({self.degree}).conjugate()"
        inner = r"\cdot \perp \deg" if style == "latex" else "· ⊥ deg"
        return indicator_symbol([inner, str(self.degree)], style)
