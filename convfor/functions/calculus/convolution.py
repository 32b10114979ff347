"""The infimal convolution, and the smooth losses that it makes of a square or a likelihood."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import ORIGIN, Ball
from convfor.functions.base import ConvexFunction, without_prox
from convfor.functions.calculus.conjugate import Conjugate
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.calculus.sum import Operation, Sum, common_traits
from convfor.functions.conic import Expression, Form, Split, cp
from convfor.functions.evaluation import evaluate, solved_batches
from convfor.functions.measure import integral
from convfor.functions.node import Node
from convfor.functions.sites import Rows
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

    neutral = ORIGIN
    absorbing = ZERO
    symbols = {"code": " | ", "text": " □ ", "latex": r" \,\square\, "}

    @cached_property
    def traits(self) -> Traits:
        each = [part.traits for part in self.parts]
        return common_traits(each)._replace(
            finite=any(traits.finite for traits in each),
            interior=any(traits.solid for traits in each),
            rates=None if self._parameters else self._rates(each),
        )

    def _rates(self, each: list[Traits]) -> tuple[float, float] | None:
        """The least rates of the terms, or None if a term without rates is cheaper far from 0."""
        # A term that takes a curve's level at no cost leaves the rest of the curve to the others.
        known = [t for t in each if t.rates and (t.separable or t.rates != (0, 0))]
        rates = joint_rates([t for t in known if t.rates != (np.inf, np.inf)] or known, min)
        if rates and 0 < sum(rates) < np.inf:
            # The gradient on a curve that has the quantile's share of its points below the fit.
            # A term whose conjugate is infinite there is gentler still.
            gradient = np.array([[-1.0, 1.0]]) * rates
            mu = np.array(rates[::-1]) / sum(rates)
            for part in self.parts:
                if not (part.traits.rates or part.located) and part.built_in and part.has_value:
                    dual = part.conjugate().simplify()
                    if dual.has_value and dual.value(gradient * (mu > 0), mu)[0] == np.inf:
                        return None
        return rates

    @staticmethod
    def _merge(f: Node, g: Node) -> Node | None:
        # Terms merge exactly where their conjugates do, so that f** has the normal form of f.
        # Terms of different classes can merge only if both are pointwise, as the conjugates of a
        # cone and of a quantile loss are both boxes.
        pointwise = all(h.traits.separable and h.unscaled()[1].built_in for h in (f, g))
        if type(f.unscaled()[1]) is not type(g.unscaled()[1]) and not pointwise:
            return None
        merged = f.conjugate().simplify().merged(g.conjugate().simplify())
        return None if merged is None else merged.conjugate().simplify()

    def summands(self) -> tuple[ConvexFunction, ...]:
        nested = (term.summands() if isinstance(term, InfConv) else [term] for term in self.terms)
        return tuple(term for terms in nested for term in terms)

    @property
    def has_value(self) -> bool:
        return bool(self.envelope or self._dead_zone)

    def value(self, R: Array, mu: Array) -> Array:
        if self.envelope:
            return self.envelope.value(R, mu)
        if self._dead_zone:
            zone, f = self._dead_zone
            return f.value(R - zone.proximal(R, 1.0, mu), mu)
        return evaluate(self, R, mu)

    @cached_property
    def envelope(self) -> Envelope | None:
        """The function as a smooth term convolved with the rest. Every fit asks for it."""
        return _envelope(self.parts)

    @cached_property
    def _dead_zone(self) -> tuple[Node, Node] | None:
        """The two terms, if one is a set whose cheapest share is the projection on it.

        That holds for a box beside a separable term, and for a 2-ball beside a radial one.
        """
        match sorted(self.parts, key=lambda term: term.traits.finite):
            case [zone, f] if f.traits.finite and f.has_value:
                is_round = isinstance(zone, Ball) and zone.p == 2
                if (zone.bounds and f.traits.separable) or (is_round and f.traits.radial):
                    return zone, f
        return None

    def null_space(self, mu: Array) -> list[Array]:
        return [q for term in self.parts for q in term.null_space(mu)]

    def shares(self, R: Array, mu: Array) -> list[Array]:
        """The cheapest split of each row among the terms. It is NaN in a row that has none."""
        if len(self.parts) == 2:
            for k in (1, 0):
                share = self._exact_share(self.parts[k], self.parts[1 - k], R, mu)
                if share is not None:
                    return [R - share, share] if k else [share, R - share]
        mu = np.broadcast_to(mu, R.shape)
        shares = np.full((len(self.parts), *R.shape), np.nan)
        shares[:, ~R.any(axis=1)] = 0
        for rows, f, size, _, split in solved_batches(self, R, mu):
            shares[:, rows] = size * np.array(f.feasible_shares(R[rows] / size, mu[rows], split)[0])  # type: ignore[attr-defined]
        return list(shares)

    def _exact_share(self, f: Node, other: Node, R: Array, mu: Array) -> Array | None:
        """The share of f, one of two terms, if it has a closed form."""
        if other.curvature and f.has_prox:  # the definition of the proximal map
            return f.proximal(R, 1 / other.curvature, mu)
        if other.sees_y and isinstance(self.envelope, LikelihoodEnvelope):
            return self.envelope.shift(R, mu)[0]
        if self._dead_zone and f is self._dead_zone[0]:
            return f.proximal(R, 1.0, mu)
        return None

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        if not self.has_prox:
            raise without_prox(self)
        # Moreau's decomposition (Rockafellar, Theorem 31.5).
        return R - step * self.conjugate().proximal(R / step, 1 / step, mu)

    def form(self, R: Expression, mu: Array) -> Form:
        shares = [cp.Variable(mu.shape, name=f"share_{k}") for k in range(len(self.parts))]
        form = self._total(R, shares, mu)
        form.constraints.append(sum(shares) == R)
        return form

    @cached_property
    def _tolerant(self) -> int:
        """The index of the term that is best able to take whatever the others leave."""
        keys = [(f.traits.finite, f.traits.solid, f.curvature, not f.bounds) for f in self.parts]
        return max(reversed(range(len(keys))), key=keys.__getitem__)

    def feasible_shares(self, R: Array, mu: Array, split: Split) -> tuple[list[Array], Array]:
        """A solver's shares, corrected to sum to ``R``, and a bound on their cost.

        The most tolerant term gets what the others leave of ``R``. Its share may not be feasible,
        and its cost is not in the bound.
        """
        shares = []
        total = np.zeros(len(R))
        for k, (term, part) in enumerate(zip(self.parts, split.parts, strict=True)):
            if k != self._tolerant:
                share = term.into_domain(np.where(mu > 0, part.argument, 0.0), mu, part)
                factor, values = term.upper_bound(share, mu, part)
                shares.append(share if term.traits.finite else factor[:, None] * share)
                R = R - shares[-1]
                total += values
        shares.insert(self._tolerant, R)
        return shares, total

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        if self.traits.solid or split is None:
            return R
        k = self._tolerant
        shares = self.feasible_shares(R, mu, split)[0]
        return R - shares[k] + self.parts[k].into_domain(shares[k], mu, split.parts[k])

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        if split is None or (self.traits.finite and self.has_value):
            return super().upper_bound(R, mu, split)
        factor, values, rest = self._bound(R, mu, split)
        if factor.min() > 0.5:
            return factor, values
        # The most tolerant term cannot hold the remainder, so offer its excess to the others.
        k = self._tolerant
        excess = rest - self.parts[k].into_domain(rest, mu, split.parts[k])
        parts = list(split.parts)
        for j, (term, part) in enumerate(zip(self.parts, split.parts, strict=True)):
            if j != k:
                before = term.into_domain(np.where(mu > 0, part.argument, 0.0), mu, part)
                parts[j] = replace(part, argument=term.into_domain(before + excess, mu, part))
                excess = excess - (parts[j].argument - before)
        second, bounds, _ = self._bound(R, mu, replace(split, parts=parts))
        return np.maximum(factor, second), np.where(second > factor, bounds, values)

    def _bound(self, R: Array, mu: Array, split: Split) -> tuple[Array, Array, Array]:
        """`upper_bound` where the most tolerant term takes what is left of ``R``, and its share."""
        k = self._tolerant
        shares, total = self.feasible_shares(R, mu, split)
        last = self.parts[k]
        rest = shares[k]
        if not last.traits.solid:
            rest = last.snapped(rest, mu, split.parts[k], np.abs(shares).max(axis=(0, 2)))
        factor, values = last.upper_bound(rest, mu, split.parts[k])
        return factor, factor * total + values, rest

    def slope(self, size: float) -> float:
        gentlest = min(term.slope(size) for term in self.parts)
        if gentlest == np.inf:  # each term holds a constraint, so ask the atoms inside them
            return min(atom.slope(size) for atom in self.atoms())
        return gentlest


InfConv.dual = Sum
Sum.dual = InfConv


def as_envelope(function: Node) -> Envelope | None:
    """A simplified function as a smooth term convolved with the rest, if its gradient is known."""
    return function.envelope if isinstance(function, InfConv) else _envelope((function,))


def _envelope(terms: tuple[Node, ...]) -> Envelope | None:
    """The envelope that the convolution of some simplified terms is, if it has a closed form."""
    # Squares convolve to a square, as their conjugates add (Rockafellar, Theorem 16.4).
    delta = sum(1 / term.curvature for term in terms if term.curvature)
    if delta:
        envelope = Envelope(delta, InfConv.of_terms(term for term in terms if not term.curvature))
        return envelope if envelope.dual.has_prox else None
    match [term.unscaled() for term in terms if term.sees_y]:
        case [(factor, Likelihood() as likelihood, 1)]:
            rest = InfConv.of_terms(term for term in terms if not term.sees_y)
            box = (-np.inf, np.inf) if rest is ORIGIN else rest.conjugate().simplify().bounds
            return box and LikelihoodEnvelope(factor, likelihood, box)
    return None


class Envelope:
    """The Moreau envelope L = (1/2δ)‖·‖² □ g = (½‖·‖² □ δg) / δ.

    A residual splits as r = z + u. The square takes z = prox_{(δg)*}(r), the *inlier part*, and
    g takes the rest. The gradient of L is z/δ (Rockafellar, Theorem 31.5).
    """

    is_moreau = True  # the smooth term is a square

    def __init__(self, delta: float, g: Node) -> None:
        self.delta = delta
        self.outer = g.rescaled(delta)
        self.dual = self.outer.conjugate().simplify()
        if self.outer.has_prox and not self.dual.has_prox:
            self.dual = Conjugate(self.outer)
        self.is_square = g.bounds == (0, 0)

    def mapped(self, change: Callable[[Node], Node]) -> Self:
        """The envelope with the same δ, and with ``change`` applied to its functions."""
        part = copy.copy(self)
        vars(part).update({k: change(f) for k, f in vars(self).items() if isinstance(f, Node)})
        return part

    def rows(self, index: Rows) -> Self:
        """The envelope for some of the rows."""
        return self.mapped(lambda f: f.rows(index)) if self.outer.located else self

    def inlier_part(self, R: Array, mu: Array) -> Array:
        """The part z of each residual, which is δ times the gradient."""
        return R if self.is_square else self.dual.proximal(R, 1.0, mu)

    def outer_cost(self, R: Array, Z: Array, mu: Array) -> Array:
        """δ·g(r − z) for each row, at its inlier part z."""
        if self.outer.traits.indicator:
            return 0.0 * R[:, 0]
        if self.dual.has_value and not (self.outer.traits.finite and self.outer.has_value):
            # z is a subgradient at r − z, so Fenchel–Young holds with equality
            # (Rockafellar, Theorem 23.5).
            pairing = integral(Z * (R - Z), mu)
            return pairing if self.dual.traits.indicator else pairing - self.dual.value(Z, mu)
        if self.outer.traits.finite or not self.outer.has_prox:
            return self.outer.value(R - Z, mu)
        # Rounding must not carry the point out of g's domain.
        return self.outer.value(self.outer.proximal(R, 1.0, mu) * (1 - 1e-14), mu)

    def costs(self, R: Array, mu: Array) -> tuple[Array, Array]:
        """The two parts of L(r) for each row: that of the smooth term, and that of g."""
        Z = self.inlier_part(R, mu)
        return integral(Z * Z, mu) / (2 * self.delta), self.outer_cost(R, Z, mu) / self.delta

    def value(self, R: Array, mu: Array) -> Array:
        """L(r) for each row."""
        return np.add(*self.costs(R, mu))


class LikelihoodEnvelope(Envelope):
    """c·likelihood □ g, where g* is the indicator of a box, which then clips the gradient.

    δ is one over the likelihood's typical curvature, and z is still δ times the gradient.
    """

    is_moreau = False
    is_square = False
    outer: Likelihood

    def __init__(self, factor: float, likelihood: Likelihood, box: tuple[float, float]) -> None:
        self.delta = 1 / (factor * likelihood.slope(1.0))
        self.factor = factor
        self.outer = likelihood
        self.dual = likelihood.conjugate()
        self.limits = box[0] / factor, box[1] / factor  # of the score

    def inlier_part(self, R: Array, mu: Array) -> Array:
        return self.outer.gradient(R, mu).clip(*self.limits) * (self.factor * self.delta)

    def shift(self, R: Array, mu: Array) -> tuple[Array, Array]:
        """The share u of g, and the gradient. u moves f until the gradient is within the limits."""
        gradient = self.outer.gradient(R, mu)
        A = gradient.clip(*self.limits)
        U = np.zeros(R.shape)
        held = np.nonzero(gradient != A)
        U[held] = R[held] - self.outer.residuals_at(A[held], held)
        return U, A

    def costs(self, R: Array, mu: Array) -> tuple[Array, Array]:
        if self.limits == (-np.inf, np.inf):
            return self.factor * self.outer.value(R, mu), np.zeros(len(R))
        U, A = self.shift(R, mu)
        return self.factor * self.outer.value(R - U, mu), self.factor * integral(A * U, mu)
