"""Losses that see y: the likelihoods of counts and of events."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, logit, wrightomega, xlogy

from convfor.functions.conic import Conic, Expression, Split, cp
from convfor.functions.custom.conjugate import Conjugate
from convfor.functions.measure import ROUNDING, integral
from convfor.functions.node import Node
from convfor.functions.notation import Style, verbatim
from convfor.functions.sites import Rows, Sites, without_y
from convfor.functions.traits import Traits
from convfor.numerics import Array

_LARGEST = 300.0  # of an exponent, so that a trial step far out overflows nowhere


class Entries(NamedTuple):
    """What a likelihood holds of each entry. At a gap they make the loss least at r = 0."""

    y: Array
    origin: Array  # f = origin − r
    entropy: Array  # ψ*(y)


@dataclass(frozen=True)
class Likelihood(Node):
    """∫ (ψ(f) − y·f + ψ*(y)) dμ, for the cumulant ψ of an exponential family with the mean ψ′(f).

    Like every loss it is written in a residual, r = origin − f, so the calculus and the duality
    gap hold as they are. It is not zero at r = 0. Its gradient is y − ψ′(f).
    """

    held: Entries | None = field(default=None, kw_only=True, repr=False)

    top: ClassVar[float]  # the largest y
    takes: ClassVar[str]
    located = sees_y = True

    @abstractmethod
    def cumulant(self, F: Array) -> Array:
        """ψ."""

    @abstractmethod
    def mean(self, F: Array) -> Array:
        """ψ′."""

    @abstractmethod
    def link(self, Y: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def entropy(self, Y: Array) -> Array:
        """ψ*."""

    @abstractmethod
    def _root(self, Z: Array, step: float) -> Array:
        """The f for which f + step·ψ′(f) = z."""

    @abstractmethod
    def _conic_cumulant(self, F: Expression, near: Array) -> Expression:
        """ψ, in cones whose entries are of order one where the mean is ``near``."""

    @abstractmethod
    def _conic_divergence(self, P: Expression, near: Array) -> Expression:
        """ψ*(p) less its tangent at ``near``."""

    @property
    def likelihood(self) -> Likelihood:
        return self

    def variance(self, means: Array) -> Array:
        """ψ″, where ψ′ has these values."""
        return means * (1 - means / self.top)

    def check(self, Y: Array) -> None:
        """Refuse a value that the family cannot have drawn."""
        if (outside := (Y < 0) | (self.top < Y)).any():
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"{self!r} needs {self.takes}, but Y is {Y[row, column]:g} at row {row}, column "
                f"{column}. Set such values to NaN, or choose another loss."
            )

    def bound_to(self, sites: Sites) -> Node:
        if sites.y is None:
            raise without_y(self)
        self.check(sites.y)
        origin = np.nan_to_num(sites.y if sites.origin is None else sites.origin)
        y = np.where(np.isnan(sites.y), self.mean(origin), sites.y)
        with np.errstate(divide="ignore"):  # an exact fit must leave no rounding in the gradient
            y = np.where(origin == self.link(y), self.mean(origin), y)
        return replace(self, held=Entries(y, origin, self.entropy(y)))

    def rows(self, index: Rows) -> Node:
        return replace(self, held=Entries(*(table[index] for table in self.entries)))

    @property
    def entries(self) -> Entries:
        """Those that the function is bound to."""
        if self.held is None:
            raise without_y(self)
        return self.held

    @property
    def near(self) -> Array:
        """For each entry a mean that is like y, and lies strictly inside the range."""
        y, origin, _ = self.entries
        return np.where((y > 0) & (y < self.top), y, self.mean(origin))

    def costs(self, F: Array) -> Array:
        """The loss of each entry at some values of f: half of its deviance."""
        y, _, entropy = self.entries
        return np.maximum(self.cumulant(F) - y * F + entropy, 0.0)

    def value(self, R: Array, mu: Array) -> Array:
        return integral(self.costs(self.entries.origin - R), mu)

    def gradient(self, R: Array, mu: Array) -> Array:
        return self.entries.y - self.mean(self.entries.origin - R)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        y, origin, _ = self.entries
        return (origin - self._root(origin - R + step * y, step)) * (mu > 0)

    def conjugate(self) -> Node:
        return LikelihoodConjugate(self)

    def conic(self, R: Expression, mu: Array) -> Conic:
        y, origin, entropy = self.entries
        costs = self._conic_cumulant(origin - R, self.near) + cp.multiply(y, R)
        return cp.sum(cp.multiply(mu, costs + (entropy - y * origin)), axis=1)

    def slope(self, size: float) -> float:
        """The variance of y, as the entries that vary most have it, times the size."""
        if self.held is None:
            return size
        variances = self.variance(self.mean(self.held.origin)) + 1e-100
        return size * float(np.vdot(variances, variances) / variances.sum())

    def _fields(self) -> dict[str, object]:
        return {}

    def _written(self, style: Style) -> str:
        return verbatim(type(self).__name__ + "()" * (style == "code"), style)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """The loss for counts: ∫ (e^f − y·f) dμ, shifted to a least value of 0.

    A model fits f and predicts the mean count e^f. ``Poisson() | g`` is the least of the loss at
    f + u plus g(u), so ``Poisson() | kappa * Norm(1)`` lets no count pull with more than κ. The
    conjugate is finite where a ≤ y. Called directly, it takes the residuals y − f, and ``y``.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Poisson
    >>> model = FunctionalRegressor(Poisson(), lam=1e-6).fit([[0], [1]], [[1, 0], [4, 9]])
    >>> model.predict([[0], [1]]).round(2)
    array([[1., 0.],
           [4., 9.]])
    """

    top, takes = np.inf, "counts or rates that are not negative"

    def cumulant(self, F: Array) -> Array:
        return np.exp(np.minimum(F, _LARGEST))

    mean = cumulant

    def link(self, Y: Array) -> Array:
        return np.log(Y)

    def entropy(self, Y: Array) -> Array:
        return xlogy(Y, Y) - Y

    def _root(self, Z: Array, step: float) -> Array:
        return _lambert(Z, step)

    def _conic_cumulant(self, F: Expression, near: Array) -> Expression:
        return cp.multiply(near, cp.exp(F - np.log(near)))

    def _conic_divergence(self, P: Expression, near: Array) -> Expression:
        return cp.multiply(near, cp.kl_div(cp.multiply(1 / near, P), 1))


@dataclass(frozen=True)
class Logistic(Likelihood):
    """The loss for events and shares: ∫ (log(1 + e^f) − y·f) dμ, shifted to a least value of 0.

    y lies in [0, 1]. A model fits f and predicts the probability 1 / (1 + e^−f). It combines by
    ``|`` as `Poisson` does, and its conjugate is finite where y − 1 ≤ a ≤ y.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Logistic
    >>> model = FunctionalRegressor(Logistic(), lam=1e-6).fit([[0], [0], [0], [0]], [1, 1, 1, 0])
    >>> model.predict([[0]]).round(2)
    array([0.75])
    """

    top, takes = 1.0, "events or probabilities between 0 and 1"

    def cumulant(self, F: Array) -> Array:
        return np.logaddexp(0, F)

    def mean(self, F: Array) -> Array:
        return expit(F)

    def link(self, Y: Array) -> Array:
        return logit(Y)

    def entropy(self, Y: Array) -> Array:
        return xlogy(Y, Y) + xlogy(1 - Y, 1 - Y)

    def _root(self, Z: Array, step: float) -> Array:
        # By symmetry the root is not positive. There the equation is convex, and near Poisson's.
        mirrored = step / 2 < Z
        Z = np.where(mirrored, step - Z, Z)
        F = _lambert(Z, step)
        for _ in range(5):
            P = expit(F)
            F = np.minimum(F - (F + step * P - Z) / (1 + step * P * (1 - P)), 0.0)
        return np.where(mirrored, -F, F)

    def _conic_cumulant(self, F: Expression, near: Array) -> Expression:
        return cp.logistic(F)

    def _conic_divergence(self, P: Expression, near: Array) -> Expression:
        return cp.kl_div(P, near) + cp.kl_div(1 - P, 1 - near)


def _lambert(Z: Array, step: float) -> Array:
    """The f for which f + step·e^f = z."""
    w = wrightomega(Z + np.log(step))
    return np.where(w > 1, np.log(np.maximum(w, 1) / step), Z - w)


@dataclass(frozen=True)
class LikelihoodConjugate(Conjugate):
    """a ↦ ∫ (a·origin + ψ*(y − a) − ψ*(y)) dμ, where y − a is a mean that the family can have."""

    function: Likelihood

    traits = Traits(finite=False)
    has_value = True
    rescaled = Node.rescaled

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        y = self.function.entries.y
        return R.clip(y - self.function.top, y)

    def value(self, R: Array, mu: Array) -> Array:
        f, inside = self.function, self.into_domain(R, mu, None)
        y, origin, entropy = f.entries
        values = inside * origin + f.entropy((y - inside).clip(0, f.top)) - entropy
        outside = np.abs(R - inside).max(axis=1) > ROUNDING * np.abs(R).max(axis=1)
        return np.where(outside, np.inf, integral(values, mu))

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return self.function.gradient(self.function.proximal(R / step, 1 / step, mu), mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        f, near = self.function, self.function.near
        (y, origin, _), tangent = f.entries, f.link(near)
        values = f._conic_divergence(y - R, near) + cp.multiply(origin - tangent, R)
        return cp.sum(cp.multiply(mu, values - f.costs(tangent)), axis=1)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        return super().upper_bound(R, mu, None)
