"""A function of a linear image of the curve, and its conjugate. One rule serves every map."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array

from convfor.functions.atoms.norms import ORIGIN
from convfor.functions.atoms.shapes import Span
from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.maps import (
    GraphProjection,
    LinearMap,
    Slopes,
    Weighting,
    hinge_rates,
)
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.calculus.sum import Operation, Sum
from convfor.functions.conic import Expression, Form, Split, adjoint_tie, cp, inner, mapped_table
from convfor.functions.evaluation import evaluate
from convfor.functions.measure import agree, beyond_rounding
from convfor.functions.node import Node, ProxMap, Wrapper
from convfor.functions.notation import RECEIVER, Style
from convfor.functions.parameters import Number
from convfor.functions.sites import Rows, Sites
from convfor.functions.traits import SET, Traits
from convfor.numerics import Array


class Link(NamedTuple):
    """How a curve r and its image s are tied under a given measure, for a splitting solver.

    ``projection(k)(r₀, s₀)`` is the tied pair that minimises ‖r − r₀‖² + k‖s − s₀‖².
    """

    function: Node  # of s, bound to its locations
    nu: Array  # the measure of s
    gain: float  # the rough size of s over that of r
    projection: Callable[[float], GraphProjection]
    nodes: tuple[Mapped, ...]  # the rules that lie between s and r, the innermost first


@dataclass(frozen=True)
class Mapped(Wrapper):
    """A rule that joins a ``function`` of an image to a linear ``map``."""

    function: ConvexFunction
    map: LinearMap

    located = True

    @abstractmethod
    def link(self, mu: Array) -> Link:
        """The tie between the argument and that of ``function``, under a table of weights."""

    @abstractmethod
    def transposed(self, conjugate: Node) -> Mapped:
        """The conjugate of this function, given the conjugate of ``function``."""

    @abstractmethod
    def _with_free_image(self, f: Node) -> Node:
        """``f``, extended to allow for the directions that the gaps leave free."""

    def conjugate(self) -> Node:
        return self.transposed(self.inner.conjugate()).simplify()

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        # A linear map commutes with a change of scale.
        return self.mapped(lambda f: f.rescaled(factor, stretch))

    def bound_to(self, sites: Sites) -> Node:
        f = self.inner
        if f.sees_y and not isinstance(self.map, Weighting):
            raise ValueError(
                f"{f!r} sees y, which has no value at a slope or at a row of a matrix. Apply the "
                "linear map to a function of the residuals alone."
            )
        M = self.map.bound_to(sites)
        # The map returns an image that is orthogonal to the free directions. A radial function is
        # already least there, so only the others have to minimise over those directions.
        if M.has_free_image and not (self.map.has_free_image or f.traits.radial):
            f = self._with_free_image(f)
        return replace(self, function=f.bound_to(M.image_sites) if M.image_sites else f, map=M)

    def rows(self, index: Rows) -> Node:
        return replace(self, function=self.inner.rows(index), map=self.map.rows(index))

    def under(self, mu: Array, shape: tuple[int, ...]) -> tuple[LinearMap, Node]:
        """The map under a measure, and the function bound to the sites of that map's image."""
        if self.map.sites is None:
            sites = Sites.even(shape[1], gaps=not mu.all())
            return self.bound_to(sites).under(mu, shape)  # type: ignore[attr-defined]
        M = self.map.under(np.broadcast_to(mu, shape))
        # A solver asks again and again under one measure.
        if vars(self).get("_last", (None,))[0] is not M:
            known = M.image_sites is self.map.sites  # then the function is bound to them already
            vars(self)["_last"] = M, self.inner if known else self.inner.bound_to(M.image_sites)  # type: ignore[arg-type]
        return vars(self)["_last"]


@dataclass(frozen=True)
class Composed(Mapped):
    """r ↦ f(M r), which `ConvexFunction.of`, `weighted` and `of_derivative` build."""

    @cached_property
    def traits(self) -> Traits:
        return self.map.traits(self.inner.traits)

    def transposed(self, conjugate: Node) -> Mapped:
        # (f∘M)* is the image of f* under M* (Rockafellar, Theorem 16.3). For weights, which are
        # invertible and their own adjoint, that is f*∘M⁻¹.
        if isinstance(self.map, Weighting):
            return Composed(conjugate, self.map.inverse())
        return Transposed(conjugate, self.map)

    def _with_free_image(self, f: Node) -> Node:
        return InfConv.of_terms([f, Span()])

    def simplify(self) -> Node:
        f = self.inner.simplify()
        unchanged = f.matches(ZERO) or (f.matches(ORIGIN) and isinstance(self.map, Weighting))
        return f if unchanged else self.around(f)

    def summands(self) -> tuple[ConvexFunction, ...]:
        if not isinstance(self.map, Weighting):  # a split of the image does not split the curve
            return (self,)
        return tuple(self.around(term) for term in self.function.summands())

    @property
    def measure_free(self) -> bool:  # type: ignore[override]
        return self.map.measure_free

    @cached_property
    def fuses(self) -> bool:  # type: ignore[override]
        return self.measure_free and isinstance(self.map, Slopes) and bool(hinge_rates(self.inner))

    @cached_property
    def has_prox(self) -> bool:
        return self.map.has_prox(self.inner)

    def prox_map(self, mu: Array) -> ProxMap:
        M, f = self.under(mu, mu.shape)
        return M.prox_map(f)

    def _image(self, R: Array, mu: Array, split: Split | None) -> tuple[Node, Array, Array]:
        """The function, its argument and its measure."""
        M, f = self.under(mu, R.shape)
        S = M.apply(R)
        if not f.traits.finite:
            S = f.snapped(S, M.nu, split, np.abs(R).max(axis=1) * M.amplification()[0])
        return f, S, M.nu

    def value(self, R: Array, mu: Array) -> Array:
        f, S, nu = self._image(R, mu, None)
        return f.value(S, nu)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        f, S, nu = self._image(R, mu, inner(split))
        return f.upper_bound(S, nu, inner(split))

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        # If not every table is an image, shrinking the curve is the surer way in.
        if self.traits.finite or (self.traits.solid and not self.map.onto):
            return R
        M, f = self.under(mu, R.shape)
        S = M.apply(R)
        inside = f.into_domain(S, M.nu, inner(split))
        # The part of R in the kernel of the map stays as it is.
        return R + M.preimage(inside - S) if M.kernel() else M.preimage(inside)

    def null_space(self, mu: Array) -> list[Array]:
        M, f = self.under(mu, mu.shape)
        curves = M.kernel()
        for image in f.null_space(M.nu):
            curve = M.preimage(image)
            curves.append(curve if M.onto else curve * agree(M.apply(curve), image)[:, None])
        return curves

    def form(self, R: Expression, mu: Array) -> Form:
        M, f = self.under(mu, mu.shape)
        part = f.form(mapped_table(M.as_sparse(), R), M.nu)
        return Form(R, part.value, part.constraints, [part])

    def slope(self, size: float) -> float:
        return self.map.gain * self.inner.slope(self.map.gain * size)

    def link(self, mu: Array) -> Link:
        M, f = self.under(mu, mu.shape)
        if not (isinstance(M, Weighting) and isinstance(f, Mapped) and f.measure_free):
            return Link(f, M.nu, M.gain, M.graph_projection, (self,))
        # Weights only change the measure, to μ/w². So one link serves them and the next map.
        # The map is copied, as it keeps what it has worked out for one measure only.
        link = replace(f, map=replace(f.map)).link(mu / M.w**2)

        def projection(k: float) -> GraphProjection:
            project = link.projection(k)

            def weighted(R: Array, S: Array) -> tuple[Array, Array]:
                curves, image = project(M.apply(R), S)
                return M.preimage(curves), image

            return weighted

        return Link(link.function, link.nu, M.gain * link.gain, projection, (f, self))

    def distributed(self) -> Node:
        """An equal function with the weights moved onto the terms, if that needs no more links."""
        if not isinstance(self.map, Weighting):
            return self
        f = self.inner.distributed() if isinstance(self.inner, Composed) else self.inner
        if not isinstance(f, Operation):
            return self
        spread = f.mapped(lambda term: self.around(term).distributed())
        return spread if _count_links(spread) <= 1 + _count_links(f) else self

    def _written(self, style: Style) -> str:
        if style == "code" and getattr(self.map, "inverted", False):
            return f"{self.conjugate()!r}.conjugate()"
        return self.function._within(style, RECEIVER) + self.map.written(style)


def linear_maps(f: Node) -> list[LinearMap]:
    """All maps in an expression."""
    inner_maps = [M for child in f.children() for M in linear_maps(child)]
    return [f.map, *inner_maps] if isinstance(f, Mapped) else inner_maps


def _count_links(f: Node) -> int:
    """How many linear maps in an expression need a `Link` of their own."""
    needs_link = isinstance(f, Mapped) and not f.has_prox
    if isinstance(f, Mapped) and isinstance(f.map, Weighting) and f.inner.measure_free:
        needs_link = False  # the weights share the link of the map inside them
    return needs_link + sum(map(_count_links, f.children()))


@dataclass(frozen=True)
class Transposed(Mapped):
    """a ↦ inf {g(b) : M* b = a}, the conjugate of g*∘M (Rockafellar, Theorem 16.3)."""

    @property
    def traits(self) -> Traits:
        return SET._replace(degree=self.inner.traits.degree, indicator=self.inner.traits.indicator)

    def transposed(self, conjugate: Node) -> Mapped:
        return Composed(conjugate, self.map)  # Rockafellar, Theorem 16.3

    def _with_free_image(self, f: Node) -> Node:
        return Sum.of_terms([f, Span().conjugate()])

    def simplify(self) -> Node:
        g = self.inner.simplify()
        return g if g.matches(ORIGIN) else self.around(g)

    @property
    def has_value(self) -> bool:
        return self.map.onto and self.inner.has_value

    @cached_property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def prox_map(self, mu: Array) -> ProxMap:
        # Moreau's decomposition (Rockafellar, Theorem 31.5), less its rounding error.
        M = self.under(mu, mu.shape)[0]
        prox = self.conjugate().prox_map(mu)
        return lambda A, step: beyond_rounding(
            M.row_space_part(A - step * prox(A / step, 1 / step)), A
        )

    def _preimage(self, A: Array, mu: Array, split: Split | None) -> Array:
        """A table b for which M* b = a. If there are many, the one nearest to the solver's."""
        M, g = self.under(mu, A.shape)
        if M.onto or split is None:
            return M.adjoint_preimage(A)
        start = g.into_domain(np.where(M.nu > 0, split.argument, 0.0), M.nu, split)
        return start + M.adjoint_preimage(A - M.adjoint(start))

    def _argument(
        self, A: Array, mu: Array, split: Split | None
    ) -> tuple[Node, Array, Array, Array]:
        """The function, its argument and measure, and which rows are in the range of M*."""
        M, g = self.under(mu, A.shape)
        sizes = np.abs(A).max(axis=1) * M.amplification()[1]
        B = g.snapped(self._preimage(A, mu, split), M.nu, split, sizes)
        return g, B, M.nu, agree(M.row_space_part(A), A)

    def value(self, R: Array, mu: Array) -> Array:
        if not self.map.onto:
            return evaluate(self, R, mu)
        g, B, nu, in_range = self._argument(R, mu, None)
        return np.where(in_range, g.value(B, nu), np.inf)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        g, B, nu, in_range = self._argument(R, mu, inner(split))
        factor, values = g.upper_bound(B, nu, inner(split))
        return factor * in_range, values * in_range

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        M, g = self.under(mu, R.shape)
        A = M.row_space_part(R)
        if g.traits.solid:  # shrinking the curve changes it less than clipping b would
            return A
        part = inner(split)
        A = M.adjoint(g.into_domain(self._preimage(A, mu, part), M.nu, part))
        if M.onto or part is None:
            return A
        # In a row where the preimage of A is still not feasible, start from the solver's b.
        feasible = self.upper_bound(A, mu, split)[0] > 0.5
        start = g.into_domain(np.where(M.nu > 0, part.argument, 0.0), M.nu, part)
        return np.where(feasible[:, None], A, M.adjoint(start))

    def form(self, R: Expression, mu: Array) -> Form:
        M, g = self.under(mu, mu.shape)
        B = cp.Variable(M.nu.shape, name="image_dual")
        part = g.form(B, M.nu)
        ties = adjoint_tie(R, mu, diags_array(M.nu.ravel()) @ M.as_sparse(), B)
        return Form(R, part.value, [*part.constraints, *ties], [part])

    def slope(self, size: float) -> float:
        return self.inner.slope(size / self.map.gain) / self.map.gain

    def link(self, mu: Array) -> Link:
        M, g = self.under(mu, mu.shape)

        def projection(k: float) -> GraphProjection:
            complement = M.graph_projection(1 / k)

            def project(A: Array, B: Array) -> tuple[Array, Array]:
                # The pairs (M* b, b) are orthogonal to the pairs (r, −M r).
                curves, image = complement(A, -k * B)
                return A - curves, B + image / k

            return project

        return Link(g, M.nu, 1 / M.gain, projection, (self,))

    def _written(self, style: Style) -> str:
        if style == "code":
            return f"{self.conjugate()!r}.conjugate()"
        return self.function._within(style, RECEIVER) + self.map.written(style, adjoint=True)
