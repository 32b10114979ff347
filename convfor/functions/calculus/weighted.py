"""A function of a curve that is multiplied by a weight at each location."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.mapped import Link, Mapped, Projection
from convfor.functions.calculus.operation import Operation
from convfor.functions.conic import Expression, Form, Split, cp, inner
from convfor.functions.node import Node, ProxMap
from convfor.functions.notation import RECEIVER, Style, number
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

Profile = Callable[[Array], ArrayLike]  # a function of the location


@dataclass(frozen=True)
class Weighted(Mapped):
    """r ↦ f(w·r), as `ConvexFunction.weighted` builds it. Its conjugate is a ↦ f*(a/w)."""

    weight: Profile | tuple[float, ...]  # values of any kind become a tuple

    needs_line = False

    def __post_init__(self) -> None:
        if not callable(weight := self.weight):
            if np.ndim(weight) != 1 or not np.size(weight):
                raise ValueError(
                    "weighted takes a function of the location, or one value for each location "
                    f"of the grid; got an array of shape {np.shape(weight)}."
                )
            vars(self).update(weight=tuple(_positive(weight).tolist()))

    @property
    def traits(self) -> Traits:
        return self.inner.traits._replace(separable=False, radial=False)

    @cached_property
    def values(self) -> Array:
        """The weight at each site, of shape (1, m) or (n, m)."""
        sites = self.sites
        if callable(self.weight):
            assert sites is not None
            values, known = np.ones(sites.points.shape[:2]), ~np.isnan(sites.points).any(axis=2)
            values[known] = _at(self.weight, sites.points[known])
            return values
        if sites is None:
            return np.array([self.weight])
        if sites.columns is None:
            raise ValueError(
                "weighted was given one value for each location of a grid, but these curves, or "
                "their slopes, have locations of their own. Pass a function of the location."
            )
        if len(self.weight) != sites.width:
            raise ValueError(
                f"weighted was given {len(self.weight)} values, but the grid has {sites.width} "
                "locations. Pass one value for each, or a function of the location."
            )
        return np.array(self.weight)[None, sites.columns]

    def _w(self, mu: Array) -> Array:
        return (self if self.sites else replace(self, sites=Sites.even(mu.shape[-1]))).values

    def bound_to(self, sites: Sites) -> Node:
        bound = replace(self, function=self.inner.bound_to(sites), sites=sites)
        _ = bound.values  # so that a bad weight is refused here, and not inside a solver
        return bound

    def transposed(self, conjugate: Node) -> Mapped:
        if isinstance(w := self.weight, Reciprocal):
            return Weighted(conjugate, w.function, sites=self.sites)
        inverse = Reciprocal(w) if callable(w) else tuple(1 / value for value in w)
        return Weighted(conjugate, inverse, sites=self.sites)

    def summands(self) -> tuple[ConvexFunction, ...]:
        return tuple(self.around(term) for term in self.function.summands())

    def value(self, R: Array, mu: Array) -> Array:
        return self.inner.value(self._w(mu) * R, mu)

    @property
    def _entrywise(self) -> bool:
        """Whether the function's proximal map takes a step for each entry, as built-in ones do."""
        f = self.inner
        if isinstance(f, Weighted):
            return f._entrywise
        return f.traits.separable and f.has_prox and all(atom.built_in for atom in f.atoms())

    @property
    def has_prox(self) -> bool:
        return self._entrywise or (self.inner.measure_free and self.inner.has_prox)

    def prox_map(self, mu: Array) -> ProxMap:
        # In terms of w·r, distances are measured under μ/w².
        w = np.broadcast_to(self._w(mu), mu.shape).copy()
        f, inverse, squares = self.inner, 1 / w, w * w
        if self._entrywise:
            return lambda R, step: f.proximal(w * R, step * squares, mu) * inverse
        prox = f.prox_map(mu / squares)
        return lambda R, step: prox(w * R, step) * inverse

    def forgiven(self, mu: Array) -> list[Array]:
        return [q / self._w(mu) for q in self.inner.forgiven(mu)]

    def link(self, mu: Array) -> Link:
        f, w = self.inner, np.broadcast_to(self._w(mu), mu.shape).copy()
        gain = float(np.median(w))
        if isinstance(f, Mapped) and f.measure_free:
            link = f.link(mu / w**2)

            def through(k: float) -> Projection:
                project = link.projection(k)
                return lambda R, S: ((pair := project(w * R, S))[0] / w, pair[1])

            return Link(link.function, link.mu, gain * link.gain, through, f)

        def projection(k: float) -> Projection:
            own = 1 / (1 + k * w * w)
            other = k * w * own
            return lambda R, S: (near := own * R + other * S, w * near)

        return Link(f, mu, gain, projection)

    def distributed(self) -> Node:
        """The same function with the weights on the terms, if that needs no more links."""
        f = self.inner.distributed() if isinstance(self.inner, Weighted) else self.inner
        if not isinstance(f, Operation):
            return self
        spread = f.mapped(lambda term: self.around(term).distributed())
        return spread if _links(spread) <= 1 + _links(f) else self

    def form(self, R: Expression, mu: Array) -> Form:
        part = self.inner.form(cp.multiply(np.broadcast_to(self._w(mu), mu.shape), R), mu)
        return Form(R, part.value, part.constraints, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        w = self._w(mu)
        return R if self.traits.finite else self.inner.into_domain(w * R, mu, inner(split)) / w

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        return self.inner.upper_bound(self._w(mu) * R, mu, inner(split))

    def slope(self, size: float) -> float:
        known = self.sites or not callable(self.weight)
        gain = float(np.median(self.values)) if known else 1.0
        return gain * self.inner.slope(gain * size)

    def matches(self, other: Node) -> bool:
        if not (isinstance(other, Weighted) and self.inner.matches(other.inner)):
            return False
        a, b = self.weight, other.weight
        if callable(a) or callable(b):
            return bool(a == b)
        return len(a) == len(b) and np.allclose(a, b, rtol=1e-12, atol=0)

    def _written(self, style: Style) -> str:
        f, weight = self.function._within(style, RECEIVER), self.weight
        if style != "code":
            dot = r"\cdot" if style == "latex" else "·"
            argument = f"{dot}/w" if isinstance(weight, Reciprocal) else f"w {dot}"
            return f"{f}({argument})"
        if isinstance(weight, Reciprocal):
            return f"{self.conjugate()!r}.conjugate()"
        if callable(weight):
            return f"{f}.weighted({getattr(weight, '__name__', repr(weight))})"
        return f"{f}.weighted([{', '.join(map(number, weight))}])"


@dataclass(frozen=True)
class Reciprocal:
    """One over a function of the location."""

    function: Profile

    def __call__(self, locations: Array) -> Array:
        return 1 / _at(self.function, locations.reshape(len(locations), -1))


def _links(f: Node) -> int:
    free = f.has_prox or (isinstance(f, Weighted) and f.inner.measure_free)
    return (isinstance(f, Mapped) and not free) + sum(map(_links, f.children()))


def _at(weight: Profile, points: Array) -> Array:
    """A user's function at some points of shape (k, d), whether or not it takes arrays."""
    if not len(points):
        return np.ones(0)
    points = points[:, 0].copy() if points.shape[1] == 1 else points.copy()
    try:
        values = np.broadcast_to(weight(points), len(points))
    except (TypeError, ValueError):
        values = np.array([weight(point) for point in points])
    if values.size != len(points):
        raise ValueError("The function given to weighted must return one number for each location.")
    return _positive(values.ravel())


def _positive(weights: ArrayLike) -> Array:
    values = np.asarray(weights, dtype=float)
    if not (good := np.isfinite(values) & (values > 0)).all():
        raise ValueError(
            f"weighted needs positive, finite weights, but one is {values[~good][0]:g}. "
            "To leave a location out, give it a quadrature weight of zero."
        )
    return values
