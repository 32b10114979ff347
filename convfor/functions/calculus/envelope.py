"""Smooth losses: a square or a likelihood, convolved with a function that leaves it a gradient."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.calculus.conjugate import Conjugate
from convfor.functions.measure import integral
from convfor.functions.node import Node
from convfor.functions.sites import Rows
from convfor.numerics import Array


class Envelope:
    """The Moreau envelope L = (1/2δ)‖·‖² □ g = (½‖·‖² □ δg) / δ.

    A residual splits as r = z + u. The square takes z = prox_{(δg)*}(r), the *inlier part*, and
    g takes the rest. The gradient of L is z/δ.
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
            # z is a subgradient at r − z, so Fenchel–Young holds with equality.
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

    is_moreau = is_square = False
    outer: Likelihood

    def __init__(self, factor: float, likelihood: Likelihood, box: tuple[float, float]) -> None:
        self.delta, self.factor = 1 / (factor * likelihood.slope(1.0)), factor
        self.outer, self.dual = likelihood, likelihood.conjugate()
        self.limits = box[0] / factor, box[1] / factor  # of y less its mean

    def inlier_part(self, R: Array, mu: Array) -> Array:
        return self.outer.gradient(R, mu).clip(*self.limits) * (self.factor * self.delta)

    def shift(self, R: Array, mu: Array) -> tuple[Array, Array]:
        """The share u of g, which moves f until the likelihood pulls no harder than g; the pull."""
        f, pull = self.outer, self.outer.gradient(R, mu)
        A, U, (y, origin, _) = pull.clip(*self.limits), np.zeros(R.shape), f.entries
        held = np.nonzero(pull != A)
        with np.errstate(divide="ignore"):
            U[held] = f.link(y[held] - A[held]).clip(-745, 745) - (origin[held] - R[held])
        return U, A

    def costs(self, R: Array, mu: Array) -> tuple[Array, Array]:
        if self.limits == (-np.inf, np.inf):
            return self.factor * self.outer.value(R, mu), np.zeros(len(R))
        U, A = self.shift(R, mu)
        return self.factor * self.outer.value(R - U, mu), self.factor * integral(A * U, mu)
