"""The infimal convolution, which is the conjugate of a sum."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...numerics import Array
from ..atoms.norms import ORIGIN
from ..base import ConvexFunction
from ..conic import Form, Split
from ..evaluation import cheapest_shares, evaluate
from .envelope import Envelope
from .operation import Operation
from .scaled import ZERO
from .sum import Sum


class InfConv(Operation):
    """The infimal convolution (f □ g)(r) = inf_u f(r − u) + g(u), also written ``f | g``.

    Each residual is split among the terms in the cheapest way. The conjugate is f* + g*.

    Parameters
    ----------
    *terms : ConvexFunction
        Two or more functions.

    Examples
    --------
    >>> from convfor import Norm, SquaredNorm
    >>> (SquaredNorm() | Norm(1))([[0.5], [3.0]])
    array([0.125, 2.5  ])
    """

    neutral, absorbing = ORIGIN, ZERO
    symbols = {"code": " | ", "text": " □ ", "latex": r" \,\square\, "}

    def __init__(self, *terms: ConvexFunction) -> None:
        super().__init__(*terms)
        vars(self).update(finite=any(term.finite for term in terms))

    @property
    def solid(self) -> bool:
        return any(term.solid for term in self.terms)

    @staticmethod
    def _dual() -> type[Operation]:
        return Sum

    @staticmethod
    def _merge(f: ConvexFunction, g: ConvexFunction) -> ConvexFunction | None:
        if type(f.unscaled()[1]) is not type(g.unscaled()[1]):
            return None
        merged = f.conjugate().simplify().merged(g.conjugate().simplify())
        return None if merged is None else merged.conjugate().simplify()

    def summands(self) -> tuple[ConvexFunction, ...]:
        nested = (term.summands() if isinstance(term, InfConv) else [term] for term in self.terms)
        return tuple(term for terms in nested for term in terms)

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self._closed_form is not None

    def value(self, R: Array, mu: Array) -> Array:
        return self._closed_form(R, mu) if self._closed_form else evaluate(self, R, mu)

    @cached_property
    def envelope(self) -> Envelope | None:
        """What `as_envelope` gives. It is kept, because every fit asks for it."""
        return _envelope(self.terms)

    @cached_property
    def _closed_form(self) -> Callable[[Array, Array], Array] | None:
        if self.envelope:
            return self.envelope.value
        if pair := self._dead_zone:
            zone, f = pair
            return lambda R, mu: f.value(R - zone.proximal(R, 1.0, mu), mu)
        return None

    @cached_property
    def _dead_zone(self) -> tuple[ConvexFunction, ConvexFunction] | None:
        """A zone that has the shape of the only other term, and so takes all that it can hold."""
        match sorted(self.terms, key=lambda term: term.finite):
            case [zone, f] if (
                f.finite
                and ((zone.bounds and f.separable) or (zone.round_radius and f.radial))
                and f.has_value
            ):
                return zone, f
        return None

    def forgiven(self, mu: Array) -> list[Array]:
        return [q for term in self.terms for q in term.forgiven(mu)]

    def shares(self, R: Array, mu: Array) -> list[Array]:
        for square, f in (self.terms, self.terms[::-1]) if len(self.terms) == 2 else ():
            if square.curvature and f.has_prox:
                share = f.proximal(R, 1 / square.curvature, mu)
                return [R - share, share] if square is self.terms[0] else [share, R - share]
        if self._dead_zone:
            zone = self._dead_zone[0]
            share = zone.proximal(R, 1.0, mu)
            return [share if term is zone else R - share for term in self.terms]
        return cheapest_shares(self, R, mu)

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        conjugate = self.conjugate()
        if not conjugate.has_prox:
            raise self.without_prox()
        return R - step * conjugate.proximal(R / step, 1 / step, mu)

    def form(self, R: Any, mu: Array) -> Form:
        import cvxpy as cp

        shares = [cp.Variable(mu.shape) for _ in self.terms]
        form = self._total(R, shares, mu)
        form.constraints.append(sum(shares) == R)
        return form

    @cached_property
    def _tolerant(self) -> int:
        """The term that is best able to take whatever the others leave."""
        keys = [(f.finite, f.solid, f.curvature, f.bounds is None) for f in self.terms]
        return max(reversed(range(len(keys))), key=keys.__getitem__)

    def shared(self, R: Array, mu: Array, split: Split) -> tuple[list[Array], Array]:
        """A solver's shares, mended to sum to ``R``, and a bound on the cost of all but one.

        That one, of the most tolerant term, is what is left of ``R``, and may not be feasible.
        """
        shares, total = [], np.zeros(len(R))
        for k, (term, part) in enumerate(self._with_splits(split)):
            if k != self._tolerant:
                share = term.into_domain(np.where(mu > 0, part.argument, 0.0), mu, part)
                factor, values = term.upper_bound(share, mu, part)
                shares.append(share if term.finite else factor[:, None] * share)
                R, total = R - shares[-1], total + values
        shares.insert(self._tolerant, R)
        return shares, total

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.solid or split is None:
            return R
        k, shares = self._tolerant, self.shared(R, mu, split)[0]
        return R - shares[k] + self.terms[k].into_domain(shares[k], mu, split.parts[k])

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        if split is None or (self.finite and self.has_value):
            return super().upper_bound(R, mu, split)
        k, (shares, total) = self._tolerant, self.shared(R, mu, split)
        last, rest = self.terms[k], shares[k]
        if not last.solid:
            rest = last.snapped(rest, mu, split.parts[k], np.abs(shares).max(axis=(0, 2)) / 1000)
        factor, values = last.upper_bound(rest, mu, split.parts[k])
        return factor, factor * total + values

    def slope(self, size: float) -> float:
        return min(term.slope(size) for term in self.terms)


def as_envelope(function: ConvexFunction) -> Envelope | None:
    """A simplified function as a square convolved with the rest, if its gradient is known."""
    return function.envelope if isinstance(function, InfConv) else _envelope((function,))


def _envelope(terms: tuple[ConvexFunction, ...]) -> Envelope | None:
    squares = [term for term in terms if term.curvature]
    if not squares:
        return None
    rest = InfConv.of(term for term in terms if not term.curvature)
    envelope = Envelope(sum(1 / term.curvature for term in squares), rest)
    return envelope if envelope.dual.has_prox else None
