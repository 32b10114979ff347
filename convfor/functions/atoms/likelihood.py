"""What every likelihood has in common, and its conjugate. The families are in ``families.py``."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.conjugate import Conjugate
from convfor.functions.conic import Conic, Expression, Split, cp
from convfor.functions.measure import ROUNDING, integral
from convfor.functions.node import Located, Node
from convfor.functions.notation import Style, verbatim
from convfor.functions.proximal import increasing_root
from convfor.functions.sites import Rows, Sites, without_y
from convfor.functions.traits import Traits
from convfor.numerics import Array

_EXTREME = 1e100  # no mean lies further from an end of the support, or nearer than its inverse
_STEP = 1e-4  # of a finite difference in f


@dataclass(frozen=True)
class Likelihood(Located):
    """The loss ∫ d(y, f) dμ, where d is half the deviance of y from the mean that f stands for.

    A model fits f and predicts ``mean(f)``. A subclass states its ``support``, the pair of the
    least and the largest mean, and defines six methods that work entry by entry: `link`, `mean`,
    `variance`, `deviance`, `score` and `conic_deviance`. The deviance must be convex in f. A
    subclass with parameters is a frozen dataclass. Test it with `check_function`.

    Like every loss it is written in a residual, r = y − f, so the calculus and the duality gap
    hold as they are. It is not zero at r = 0.

    Examples
    --------
    >>> from convfor import Likelihood, Poisson
    >>> isinstance(Poisson(), Likelihood), Poisson().support
    (True, (0.0, inf))
    """

    support = (-np.inf, np.inf)
    takes = "values inside its support"  # for the error that refuses others
    built_in = True  # even a user's subclass has all that a node needs, and so gets no adapter
    sees_y = True
    needs_line = False

    # What a family defines

    @abstractmethod
    def link(self, means: Array) -> Array:
        """The f that stands for each mean. It increases with the mean."""

    @abstractmethod
    def mean(self, F: Array) -> Array:
        """The inverse of `link`."""

    @abstractmethod
    def variance(self, means: Array) -> Array:
        """The variance of y at each mean, up to a common factor."""

    @abstractmethod
    def deviance(self, y: Array, F: Array) -> Array:
        """Half the deviance, d(y, f): minus the log-likelihood, less its least value over f."""

    @abstractmethod
    def score(self, y: Array, F: Array) -> Array:
        """The derivative of the log-likelihood, −∂d/∂f."""

    @abstractmethod
    def conic_deviance(self, y: Array, F: Expression) -> Expression:
        """`deviance` for a CVXPY expression F."""

    # What a family may state in closed form, for speed

    def _with_score(self, y: Array, A: Array) -> Array:
        """The f at which the score is a, or the end of `_limits` that comes nearest."""
        low, high = (np.full(y.shape, end) for end in self._limits)
        return increasing_root(lambda F: A - self.score(y, F), low, high)

    def _proximal_point(self, y: Array, Z: Array, step: float) -> Array:
        """The f that minimises step·d(y, f) + ½(f − z)². It lies between z and the best f."""
        best = self.finite_link(y)
        ends = np.minimum(Z, best), np.maximum(Z, best)
        return increasing_root(lambda F: F - Z - step * self.score(y, F), *ends)

    def _conic_divergence(self, y: Array, A: Expression, near: Array) -> Expression | None:
        """sup_f [a·(f₀ − f) − d(y, f)] + d(y, f₀) at each entry, where f₀ has the mean ``near``."""
        return None

    # What follows from those

    @property
    def likelihood(self) -> Likelihood:
        return self

    def finite_link(self, means: Array) -> Array:
        """The link, kept finite at the ends of the support."""
        low, high = np.clip(self.support, -_EXTREME, _EXTREME)
        inside = np.nextafter([low + 1 / _EXTREME, high - 1 / _EXTREME], [high, low])
        return self.link(np.clip(means, *inside))

    @property
    def _limits(self) -> Array:
        """The least and the largest f that need be told apart."""
        return self.finite_link(np.array(self.support))

    def information(self, F: Array) -> Array:
        """Fisher's information: the second derivative of d in f, where y is at its mean."""
        means = self.mean(F)
        return (self.score(means, F - _STEP) - self.score(means, F + _STEP)) / (2 * _STEP)

    def check(self, Y: Array) -> None:
        """Refuse a value that the family cannot have drawn."""
        low, high = self.support
        with np.errstate(all="ignore"):
            possible = np.isfinite(self.deviance(Y, self.finite_link(Y)))
        outside = ~np.isnan(Y) & ~(possible & (low <= Y) & (high >= Y))
        if outside.any():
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
        # At a gap, y is chosen so that the loss is least at r = 0.
        y = np.where(np.isnan(sites.y), self.mean(origin), sites.y)
        with np.errstate(divide="ignore"):  # an exact fit must leave no rounding in the gradient
            y = np.where(origin == self.link(y), self.mean(origin), y)
        return super().bound_to(replace(sites, y=y, origin=origin))

    @property
    def observed(self) -> Array:
        """The values y that the function is bound to."""
        if self.sites is None or self.sites.y is None:
            raise without_y(self)
        return self.sites.y

    @property
    def origin(self) -> Array:
        """The fitted values at which the residuals are zero: f = origin − r."""
        return self.sites.origin if self.sites and self.sites.origin is not None else self.observed

    @property
    def near(self) -> Array:
        """For each entry a mean that is like y, and lies strictly inside the support."""
        y = self.observed
        low, high = self.support
        return np.where((y > low) & (y < high), y, self.mean(self.origin))

    def value(self, R: Array, mu: Array) -> Array:
        return integral(np.maximum(self.deviance(self.observed, self.origin - R), 0.0), mu)

    def gradient(self, R: Array, mu: Array) -> Array:
        return self.score(self.observed, self.origin - R)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return (self.origin - self._proximal_point(self.observed, self.origin - R, step)) * (mu > 0)

    def residuals_at(self, A: Array, where: Rows | tuple[Array, ...] = slice(None)) -> Array:
        """The residuals at which the gradient is A, for all entries or some."""
        with np.errstate(divide="ignore"):
            F = self._with_score(self.observed[where], A)
        return self.origin[where] - F.clip(*self._limits)

    def conjugate(self) -> Node:
        return LikelihoodConjugate(self)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return cp.sum(cp.multiply(mu, self.conic_deviance(self.observed, self.origin - R)), axis=1)

    def slope(self, size: float) -> float:
        """The size times the mean information, in which each entry is weighted by its own."""
        if self.sites is None:
            return size
        information = self.information(self.origin) + 1e-100
        return size * float(np.vdot(information, information) / information.sum())

    def _written(self, style: Style) -> str:
        if style == "code" or self._fields():
            return ConvexFunction._written(self, style)
        return verbatim(type(self).__name__, style)


@dataclass(frozen=True)
class LikelihoodConjugate(Conjugate):
    """a ↦ ⟨a, r⟩ − L(r), at the residual r where the likelihood L has the gradient a.

    This is the Legendre transform (Rockafellar, Theorem 26.4).
    """

    function: Likelihood

    traits = Traits(finite=False)
    has_value = True
    rescaled = Node.rescaled

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        f = self.function
        largest, least = (f.score(f.observed, np.full(f.observed.shape, end)) for end in f._limits)
        return R.clip(np.minimum(least, 0), np.maximum(largest, 0))

    def value(self, R: Array, mu: Array) -> Array:
        inside = self.into_domain(R, mu, None)
        residuals = self.function.residuals_at(inside)
        values = integral(inside * residuals, mu) - self.function.value(residuals, mu)
        outside = np.abs(R - inside).max(axis=1) > ROUNDING * np.abs(R).max(axis=1)
        return np.where(outside, np.inf, values)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        # By Moreau's decomposition, it is the gradient at L's own proximal point
        # (Rockafellar, Theorem 31.5).
        return self.function.gradient(self.function.proximal(R / step, 1 / step, mu), mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        f = self.function
        divergence = f._conic_divergence(f.observed, R, f.near)
        if divergence is None:
            return super().conic(R, mu)
        tangent = f.link(f.near)
        values = divergence + cp.multiply(f.origin - tangent, R) - f.deviance(f.observed, tangent)
        return cp.sum(cp.multiply(mu, values), axis=1)
