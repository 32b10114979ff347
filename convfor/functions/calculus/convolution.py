"""The infimal convolution, which is the conjugate of a sum."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import ORIGIN, Ball
from convfor.functions.base import ConvexFunction, without_prox
from convfor.functions.calculus.envelope import Envelope, LikelihoodEnvelope
from convfor.functions.calculus.operation import Operation
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.calculus.sum import Sum
from convfor.functions.conic import Expression, Form, Split, cp
from convfor.functions.evaluation import cheapest_shares, evaluate
from convfor.functions.node import Node
from convfor.functions.traits import Traits, joint_rates
from convfor.numerics import Array


class InfConv(Operation):
    """The infimal convolution (f □ g)(r) = inf_u f(r − u) + g(u), also written ``f | g``.

    Each residual is split among two or more terms in the cheapest way. The conjugate is f* + g*.

    Examples
    --------
    >>> from convfor import Norm, SquaredNorm
    >>> (SquaredNorm() | Norm(1))([[0.5], [3.0]])
    array([0.125, 2.5  ])
    """

    neutral, absorbing = ORIGIN, ZERO
    symbols = {"code": " | ", "text": " □ ", "latex": r" \,\square\, "}

    @cached_property
    def traits(self) -> Traits:
        each = [part.traits for part in self.parts]
        return self._common_traits()._replace(
            finite=any(traits.finite for traits in each),
            interior=any(traits.solid for traits in each),
            rates=self._rates(),
        )

    def _rates(self) -> tuple[float, float] | None:
        """The gentlest rates, unless some term without any takes a typical curve more cheaply."""
        if self._parameters:
            return None
        each = [part.traits for part in self.parts]
        # A term that forgives a curve its level leaves the rest to the others.
        known = [t for t in each if t.rates and (t.separable or t.rates != (0, 0))]
        rates = joint_rates([t for t in known if t.rates != (np.inf, np.inf)] or known, min)
        if rates and 0 < (width := sum(rates)) < np.inf:
            # The gradient on a curve that has the quantile's share of its points below the fit.
            gradient, mu = np.array([[-1.0, 1.0]]) * rates, np.array(rates[::-1]) / width
            for part in self.parts:
                if not (part.traits.rates or part.located) and part.built_in and part.has_value:
                    dual = part.conjugate().simplify()
                    if dual.has_value and dual.value(gradient * (mu > 0), mu)[0] == np.inf:
                        return None
        return rates

    @staticmethod
    def _merge(f: Node, g: Node) -> Node | None:
        if type(f.unscaled()[1]) is not type(g.unscaled()[1]):
            return None
        merged = f.conjugate().simplify().merged(g.conjugate().simplify())
        return None if merged is None else merged.conjugate().simplify()

    def summands(self) -> tuple[ConvexFunction, ...]:
        nested = (term.summands() if isinstance(term, InfConv) else [term] for term in self.terms)
        return tuple(term for terms in nested for term in terms)

    @property
    def has_value(self) -> bool:
        return self._closed_form is not None

    def value(self, R: Array, mu: Array) -> Array:
        return self._closed_form(R, mu) if self._closed_form else evaluate(self, R, mu)

    @cached_property
    def envelope(self) -> Envelope | None:
        """What `as_envelope` gives. It is kept, because every fit asks for it."""
        return _envelope(self.parts)

    @cached_property
    def _closed_form(self) -> Callable[[Array, Array], Array] | None:
        if self.envelope:
            return self.envelope.value
        if pair := self._dead_zone:
            zone, f = pair
            return lambda R, mu: f.value(R - zone.proximal(R, 1.0, mu), mu)
        return None

    @cached_property
    def _dead_zone(self) -> tuple[Node, Node] | None:
        """A zone that has the shape of the only other term, and so takes all that it can hold."""
        match sorted(self.parts, key=lambda term: term.traits.finite):
            case [zone, f] if f.traits.finite and f.has_value:
                is_round = isinstance(zone, Ball) and zone.p == 2
                if (zone.bounds and f.traits.separable) or (is_round and f.traits.radial):
                    return zone, f
        return None

    def forgiven(self, mu: Array) -> list[Array]:
        return [q for term in self.parts for q in term.forgiven(mu)]

    def shares(self, R: Array, mu: Array) -> list[Array]:
        """The cheapest split of each row among the terms."""
        for square, f in (self.parts, self.parts[::-1]) if len(self.parts) == 2 else ():
            if square.curvature and f.has_prox:
                share = f.proximal(R, 1 / square.curvature, mu)
                return [R - share, share] if square is self.parts[0] else [share, R - share]
        if isinstance(self.envelope, LikelihoodEnvelope) and len(self.parts) == 2:
            share = self.envelope.shift(R, mu)[0]
            return [R - share if term.sees_y else share for term in self.parts]
        if self._dead_zone:
            zone = self._dead_zone[0]
            share = zone.proximal(R, 1.0, mu)
            return [share if term is zone else R - share for term in self.parts]
        return cheapest_shares(self, R, mu)

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        if not self.has_prox:
            raise without_prox(self)
        return R - step * self.conjugate().proximal(R / step, 1 / step, mu)

    def form(self, R: Expression, mu: Array) -> Form:
        shares = [cp.Variable(mu.shape, name=f"share_{k}") for k in range(len(self.parts))]
        form = self._total(R, shares, mu)
        form.constraints.append(sum(shares) == R)
        return form

    @cached_property
    def _tolerant(self) -> int:
        """The term that is best able to take whatever the others leave."""
        keys = [(f.traits.finite, f.traits.solid, f.curvature, not f.bounds) for f in self.parts]
        return max(reversed(range(len(keys))), key=keys.__getitem__)

    def shared(self, R: Array, mu: Array, split: Split) -> tuple[list[Array], Array]:
        """A solver's shares, mended to sum to ``R``, and a bound on the cost of all but one.

        That one, of the most tolerant term, is what is left of ``R``, and may not be feasible.
        """
        shares, total = [], np.zeros(len(R))
        for k, (term, part) in enumerate(zip(self.parts, split.parts, strict=True)):
            if k != self._tolerant:
                share = term.into_domain(np.where(mu > 0, part.argument, 0.0), mu, part)
                factor, values = term.upper_bound(share, mu, part)
                shares.append(share if term.traits.finite else factor[:, None] * share)
                R, total = R - shares[-1], total + values
        shares.insert(self._tolerant, R)
        return shares, total

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.traits.solid or split is None:
            return R
        k, shares = self._tolerant, self.shared(R, mu, split)[0]
        return R - shares[k] + self.parts[k].into_domain(shares[k], mu, split.parts[k])

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        if split is None or (self.traits.finite and self.has_value):
            return super().upper_bound(R, mu, split)
        k, (shares, total) = self._tolerant, self.shared(R, mu, split)
        last, rest = self.parts[k], shares[k]
        if not last.traits.solid:
            rest = last.snapped(rest, mu, split.parts[k], np.abs(shares).max(axis=(0, 2)) / 1000)
        factor, values = last.upper_bound(rest, mu, split.parts[k])
        return factor, factor * total + values

    def slope(self, size: float) -> float:
        return min(term.slope(size) for term in self.parts)


InfConv.dual, Sum.dual = Sum, InfConv


def as_envelope(function: Node) -> Envelope | None:
    """A simplified function as a smooth term convolved with the rest, if its gradient is known."""
    return function.envelope if isinstance(function, InfConv) else _envelope((function,))


def _envelope(terms: tuple[Node, ...]) -> Envelope | None:
    if delta := sum(1 / term.curvature for term in terms if term.curvature):
        envelope = Envelope(delta, InfConv.of(term for term in terms if not term.curvature))
        return envelope if envelope.dual.has_prox else None
    match [term.unscaled() for term in terms if term.sees_y]:
        case [(factor, Likelihood() as likelihood, 1)]:
            rest = InfConv.of(term for term in terms if not term.sees_y)
            box = (-np.inf, np.inf) if rest is ORIGIN else rest.conjugate().simplify().bounds
            return box and LikelihoodEnvelope(factor, likelihood, box)
    return None
