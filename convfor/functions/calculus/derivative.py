"""A function of the slopes of a curve, and its conjugate, a function of the running integral."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from convfor.functions.atoms.indicator import SET
from convfor.functions.atoms.norms import ORIGIN
from convfor.functions.calculus.mapped import Link, Mapped, Projection
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.conic import Expression, Form, Split, cp, inner
from convfor.functions.measure import agree, beyond_rounding
from convfor.functions.node import Node, ProxMap
from convfor.functions.notation import RECEIVER, Style
from convfor.functions.polyline import Polyline
from convfor.functions.proximal.fusion import Fusion
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array


@dataclass(frozen=True)
class _OnIntervals(Mapped):
    """A function of one value for each interval, which lies at its middle and weighs its length."""

    def bound_to(self, sites: Sites) -> Node:
        sites.require_line(self)
        # The middles depend on the gaps, so `_parts` binds the function once more.
        return replace(self, function=self.inner.bound_to(Sites(sites.points)), sites=sites)

    def _parts(self, mu: Array, shape: tuple[int, ...]) -> tuple[Polyline, Node, Array]:
        """The line, the function on its intervals, and their measure."""
        line, f = self.line(mu, shape), self.inner
        if f.located:
            middles = line.table(line.place[line.left] + line.lengths / 2, np.nan)
            f = f.bound_to(Sites(middles[..., None]))
        return line, f, line.table(line.lengths / line.spans)

    @property
    def gain(self) -> float:
        """The rough size of the slopes of noise of size 1."""
        return 1 / self.sites.spacing if self.sites else 1.0


@dataclass(frozen=True)
class OfDerivative(_OnIntervals):
    """r ↦ f(slopes of r), as `ConvexFunction.of_derivative` builds it."""

    absorbing = ZERO

    @property
    def traits(self) -> Traits:
        return self.inner.traits._replace(separable=False, radial=False, rates=(0, 0))

    @cached_property
    def _slope_costs(self) -> tuple[float, float] | None:
        """(a, b), if the function is ∫ max(a·s, b·s): then this one is a total variation."""
        f = self.inner.simplify()
        return f.conjugate().bounds if f.traits.separable and not f._parameters else None

    def __post_init__(self) -> None:
        apart = not self.repeated
        vars(self).update(fuses=apart and self._slope_costs is not None, measure_free=apart)

    @property
    def has_prox(self) -> bool:
        return bool(self._slope_costs or self.inner.curvature)

    def transposed(self, conjugate: Node) -> Mapped:
        return OfIntegral(conjugate, sites=self.sites)

    def _slopes(self, R: Array, mu: Array, split: Split | None) -> tuple[Node, Array, Array]:
        line, f, nu = self._parts(mu, R.shape)
        slopes = line.table(line.jumps(R) / line.lengths)
        if not f.traits.finite:
            sizes = np.abs(R).max(axis=1) * line.table(1 / line.lengths).max(axis=1)
            slopes = f.snapped(slopes, nu, split, sizes / 1000)
        return f, slopes, nu

    def value(self, R: Array, mu: Array) -> Array:
        f, slopes, nu = self._slopes(R, mu, None)
        return f.value(slopes, nu)

    def prox_map(self, mu: Array) -> ProxMap:
        line, curvature = self.line(mu, mu.shape), self.inner.curvature
        if self._slope_costs:
            return Fusion(line, *(rate / line.spans for rate in self._slope_costs))
        compliance = line.lengths * line.spans / curvature
        relaxation = lru_cache(1)(lambda step: line.relaxation(compliance / step))
        return lambda R, step: relaxation(step)(R, 0.0)[0]

    def forgiven(self, mu: Array) -> list[Array]:
        line, f, nu = self._parts(mu, mu.shape)
        climbs = (line.climbing(q.take(line.slots) * line.lengths) for q in f.forgiven(nu))
        return [(mu > 0).astype(float), *climbs]

    def link(self, mu: Array) -> Link:
        line, f, nu = self._parts(mu, mu.shape)

        def projection(k: float) -> Projection:
            give = line.spans / k
            relaxed = line.relaxation(give * line.lengths)

            def project(R: Array, S: Array) -> tuple[Array, Array]:
                slopes = S.take(line.slots)
                R, flows = relaxed(R, slopes * line.lengths)
                return R, line.table(slopes + give * flows)

            return project

        return Link(f, nu, self.gain, projection)

    def form(self, R: Expression, mu: Array) -> Form:
        line, f, nu = self._parts(mu, mu.shape)
        part = f.form(line.conic_jumps(R, 1 / line.lengths), nu)
        return Form(R, part.value, part.constraints, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.traits.finite:
            return R
        line, f, nu = self._parts(mu, R.shape)
        slopes = line.table(line.jumps(R) / line.lengths)
        change = f.into_domain(slopes, nu, inner(split)) - slopes
        return R + line.climbing(change.take(line.slots) * line.lengths)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        f, slopes, nu = self._slopes(R, mu, inner(split))
        return f.upper_bound(slopes, nu, inner(split))

    def slope(self, size: float) -> float:
        return self.gain * self.inner.slope(self.gain * size)

    def _written(self, style: Style) -> str:
        mark = {"code": ".of_derivative()", "text": "(∂·)", "latex": r"(\partial\,\cdot)"}[style]
        return self.function._within(style, RECEIVER) + mark


@dataclass(frozen=True)
class OfIntegral(_OnIntervals):
    """a ↦ g(−ℓ·∫ᶿ a dμ) if ∫ a dμ = 0, and else ∞, where ℓ is the length of the curve.

    It is the conjugate of ``f.of_derivative()``, for g = f*.
    """

    absorbing = ORIGIN

    @property
    def traits(self) -> Traits:
        traits = self.inner.traits
        return SET._replace(
            degree=traits.degree, symmetric=traits.symmetric, indicator=traits.indicator
        )

    def transposed(self, conjugate: Node) -> Mapped:
        return OfDerivative(conjugate, sites=self.sites)

    def _integrals(
        self, R: Array, mu: Array, split: Split | None
    ) -> tuple[Node, Array, Array, Array]:
        line, f, nu = self._parts(mu, R.shape)
        sizes = np.abs(R).max(axis=1) * line.table(line.spans).max(axis=1)
        integrals = f.snapped(line.table(line.flows(R) * line.spans), nu, split, sizes / 1000)
        return f, integrals, nu, agree(line.balanced(R), R)

    def value(self, R: Array, mu: Array) -> Array:
        f, integrals, nu, balanced = self._integrals(R, mu, None)
        return np.where(balanced, f.value(integrals, nu), np.inf)

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def prox_map(self, mu: Array) -> ProxMap:
        line, prox = self.line(mu, mu.shape), self.conjugate().prox_map(mu)
        return lambda R, step: beyond_rounding(
            line.balanced(R - step * prox(R / step, 1 / step)), R
        )

    def link(self, mu: Array) -> Link:
        link = self.transposed(self.inner).link(mu)

        def projection(k: float) -> Projection:
            complement = link.projection(1 / k)

            def project(R: Array, S: Array) -> tuple[Array, Array]:
                # The pairs here are orthogonal to those of a curve and minus its slopes.
                curves, slopes = complement(R, -k * S)
                return R - curves, S + slopes / k

            return project

        return Link(link.function, link.mu, 1 / link.gain, projection)

    def form(self, R: Expression, mu: Array) -> Form:
        line, f, nu = self._parts(mu, mu.shape)
        integrals, seen = cp.Variable(mu.shape, name="integrals"), np.nonzero(mu)
        part = f.form(integrals, nu)
        sources = line.conic_sources(integrals, 1 / line.spans)
        ties = [R[seen] == sources[seen]] if mu.any() else []  # no measure: see the base `form`
        return Form(R, part.value, [*part.constraints, *ties], [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        line, f, nu = self._parts(mu, R.shape)
        R = line.balanced(R)
        if f.traits.solid:  # shrinking the whole curve disturbs it less than kinks in its integral
            return R
        integrals = f.into_domain(line.table(line.flows(R) * line.spans), nu, inner(split))
        return line.sources(integrals.take(line.slots) / line.spans)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        f, integrals, nu, balanced = self._integrals(R, mu, inner(split))
        factor, values = f.upper_bound(integrals, nu, inner(split))
        return factor * balanced, values * balanced

    def _written(self, style: Style) -> str:
        if style == "code":
            return f"{self.conjugate()!r}.conjugate()"
        mark = r"(-\ell\textstyle\int^\theta \cdot)" if style == "latex" else "(−ℓ∫ᶿ·)"
        return self.function._within(style, RECEIVER) + mark
