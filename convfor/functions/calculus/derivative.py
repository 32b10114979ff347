"""A function of the slopes of a curve, and its conjugate, a function of the running integral."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...numerics import Array
from ..atoms.norms import ORIGIN
from ..base import ConvexFunction
from ..chain import Chain
from ..conic import Form, Split, inner
from ..measure import agree, beyond_rounding
from ..node import ProxMap
from ..notation import Style
from ..proximal.fusion import Fusion
from ..sites import Sites
from .mapped import Link, Mapped, Projection
from .scaled import ZERO


@dataclass(frozen=True)
class _OnIntervals(Mapped):
    """A function of one value for each interval, which lies at its middle and weighs its length."""

    def bound_to(self, sites: Sites) -> ConvexFunction:
        sites.require_line(self)
        # The middles depend on the gaps, so `_parts` binds the function once more.
        return replace(self, function=self.function.bound_to(Sites(sites.points)), sites=sites)

    def _parts(self, mu: Array, shape: tuple[int, ...]) -> tuple[Chain, ConvexFunction, Array]:
        """The chain, the function on its intervals, and their measure."""
        chain, f = self.chain(mu, shape), self.function
        if f.located:
            middles = chain.table(chain.place[chain.left] + chain.lengths / 2, np.nan)
            f = f.bound_to(Sites(middles[..., None]))
        return chain, f, chain.table(chain.lengths / chain.spans)

    def conic(self, R: Any, mu: Array) -> Any:
        form = self.form(R, mu)
        return form.value, form.constraints

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return self.prox_map(np.broadcast_to(mu, R.shape))(R, step)

    @property
    def gain(self) -> float:
        """The rough size of the slopes of noise of size 1."""
        return 1 / self.sites.spacing if self.sites else 1.0


@dataclass(frozen=True)
class OfDerivative(_OnIntervals):
    """r ↦ f(slopes of r), as `ConvexFunction.of_derivative` builds it."""

    absorbing = ZERO

    def __post_init__(self) -> None:
        f = self.function
        vars(self).update(finite=f.finite, degree=f.homogeneity, indicator=f.indicator)

    @property
    def solid(self) -> bool:
        return self.function.solid

    @cached_property
    def _rates(self) -> tuple[float, float] | None:
        """(a, b), if the function is ∫ max(a·s, b·s): then this one is a total variation."""
        f = self.function.simplify()
        return f.conjugate().bounds if f.separable else None

    @property
    def fuses(self) -> bool:  # type: ignore[override]
        return self._rates is not None and not self.repeated

    @property
    def measure_free(self) -> bool:  # type: ignore[override]
        return not self.repeated

    @property
    def has_prox(self) -> bool:
        return bool(self._rates or self.function.curvature)

    def transposed(self, conjugate: ConvexFunction) -> Mapped:
        return OfIntegral(conjugate, sites=self.sites)

    def _slopes(
        self, R: Array, mu: Array, split: Split | None
    ) -> tuple[ConvexFunction, Array, Array]:
        chain, f, nu = self._parts(mu, R.shape)
        slopes = chain.table(chain.jumps(R) / chain.lengths)
        if not f.finite:
            sizes = np.abs(R).max(axis=1) * chain.table(1 / chain.lengths).max(axis=1)
            slopes = f.snapped(slopes, nu, split, sizes / 1000)
        return f, slopes, nu

    def value(self, R: Array, mu: Array) -> Array:
        f, slopes, nu = self._slopes(R, mu, None)
        return f.value(slopes, nu)

    def prox_map(self, mu: Array) -> ProxMap:
        chain, curvature = self.chain(mu, mu.shape), self.function.curvature
        if self._rates:
            return Fusion(chain, *(rate / chain.spans for rate in self._rates))
        compliance = chain.lengths * chain.spans / curvature
        relaxation = lru_cache(1)(lambda step: chain.relaxation(compliance / step))
        return lambda R, step: relaxation(step)(R, 0.0)[0]

    def forgiven(self, mu: Array) -> list[Array]:
        chain, f, nu = self._parts(mu, mu.shape)
        climbs = (chain.climbing(q.take(chain.slots) * chain.lengths) for q in f.forgiven(nu))
        return [(mu > 0).astype(float), *climbs]

    def link(self, mu: Array) -> Link:
        chain, f, nu = self._parts(mu, mu.shape)

        def projection(k: float) -> Projection:
            give = chain.spans / k
            relaxed = chain.relaxation(give * chain.lengths)

            def project(R: Array, S: Array) -> tuple[Array, Array]:
                slopes = S.take(chain.slots)
                R, flows = relaxed(R, slopes * chain.lengths)
                return R, chain.table(slopes + give * flows)

            return project

        return Link(f, nu, self.gain, projection)

    def form(self, R: Any, mu: Array) -> Form:
        chain, f, nu = self._parts(mu, mu.shape)
        part = f.form(chain.conic_jumps(R, 1 / chain.lengths), nu)
        return Form(R, part.value, part.constraints, [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.finite:
            return R
        chain, f, nu = self._parts(mu, R.shape)
        slopes = chain.table(chain.jumps(R) / chain.lengths)
        change = f.into_domain(slopes, nu, inner(split)) - slopes
        return R + chain.climbing(change.take(chain.slots) * chain.lengths)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        f, slopes, nu = self._slopes(R, mu, inner(split))
        return f.upper_bound(slopes, nu, inner(split))

    def slope(self, size: float) -> float:
        return self.gain * self.function.slope(self.gain * size)

    def written(self, style: Style) -> str:
        mark = {"code": ".of_derivative()", "text": "(∂·)", "latex": r"(\partial\,\cdot)"}[style]
        return self.function.receiver(style) + mark


@dataclass(frozen=True)
class OfIntegral(_OnIntervals):
    """a ↦ g(−ℓ·∫ᶿ a dμ) if ∫ a dμ = 0, and else ∞, where ℓ is the length of the curve.

    It is the conjugate of ``f.of_derivative()``, for g = f*.
    """

    finite = False
    absorbing = ORIGIN

    def __post_init__(self) -> None:
        vars(self).update(degree=self.function.homogeneity, indicator=self.function.indicator)

    def transposed(self, conjugate: ConvexFunction) -> Mapped:
        return OfDerivative(conjugate, sites=self.sites)

    def _integrals(
        self, R: Array, mu: Array, split: Split | None
    ) -> tuple[ConvexFunction, Array, Array, Array]:
        chain, f, nu = self._parts(mu, R.shape)
        sizes = np.abs(R).max(axis=1) * chain.table(chain.spans).max(axis=1)
        integrals = f.snapped(chain.table(chain.flows(R) * chain.spans), nu, split, sizes / 1000)
        return f, integrals, nu, agree(chain.balanced(R), R)

    def value(self, R: Array, mu: Array) -> Array:
        f, integrals, nu, balanced = self._integrals(R, mu, None)
        return np.where(balanced, f.value(integrals, nu), np.inf)

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def prox_map(self, mu: Array) -> ProxMap:
        chain, prox = self.chain(mu, mu.shape), self.conjugate().prox_map(mu)
        return lambda R, step: beyond_rounding(
            chain.balanced(R - step * prox(R / step, 1 / step)), R
        )

    def link(self, mu: Array) -> Link:
        link = self.transposed(self.function).link(mu)

        def projection(k: float) -> Projection:
            complement = link.projection(1 / k)

            def project(R: Array, S: Array) -> tuple[Array, Array]:
                # The pairs here are orthogonal to those of a curve and minus its slopes.
                curves, slopes = complement(R, -k * S)
                return R - curves, S + slopes / k

            return project

        return Link(link.function, link.mu, 1 / link.gain, projection)

    def form(self, R: Any, mu: Array) -> Form:
        import cvxpy as cp

        chain, f, nu = self._parts(mu, mu.shape)
        integrals, seen = cp.Variable(mu.shape), np.nonzero(mu)
        part = f.form(integrals, nu)
        sources = chain.conic_sources(integrals, 1 / chain.spans)
        ties = [R[seen] == sources[seen]] if mu.any() else []  # no measure: see the base `form`
        return Form(R, part.value, [*part.constraints, *ties], [part])

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        chain, f, nu = self._parts(mu, R.shape)
        R = chain.balanced(R)
        if f.solid:  # shrinking the whole curve disturbs it less than kinks in its integral
            return R
        integrals = f.into_domain(chain.table(chain.flows(R) * chain.spans), nu, inner(split))
        return chain.sources(integrals.take(chain.slots) / chain.spans)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        f, integrals, nu, balanced = self._integrals(R, mu, inner(split))
        factor, values = f.upper_bound(integrals, nu, inner(split))
        return factor * balanced, values * balanced

    def written(self, style: Style) -> str:
        if style == "code":
            return f"{self.conjugate()!r}.conjugate()"
        mark = r"(-\ell\textstyle\int^\theta \cdot)" if style == "latex" else "(−ℓ∫ᶿ·)"
        return self.function.receiver(style) + mark
