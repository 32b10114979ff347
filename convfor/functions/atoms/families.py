"""The likelihoods of counts, events, positive amounts, and amounts that are often zero.

Their conic forms are written around a mean that is ``near`` y. So the entries of each cone are of
order one, in any unit of Y.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, wrightomega, xlogy

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.conic import Expression, cp
from convfor.numerics import Array, check_number

_LARGEST = 300.0  # of an exponent, so that a trial step far out overflows nowhere


def _exp(F: Array) -> Array:
    return np.exp(np.minimum(F, _LARGEST))


def _lambert(Z: Array, step: Array | float) -> Array:
    """The f for which f + step·e^f = z."""
    w = wrightomega(Z + np.log(step))
    return np.where(w > 1, np.log(np.maximum(w, 1) / step), Z - w)


class _LogLink(Likelihood):
    """A family whose mean is e^f."""

    support = (0.0, np.inf)

    def link(self, means: Array) -> Array:
        return np.log(means)

    def mean(self, F: Array) -> Array:
        return _exp(F)


@dataclass(frozen=True)
class Poisson(_LogLink):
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

    takes = "counts or rates that are not negative"

    def variance(self, means: Array) -> Array:
        return means

    def deviance(self, y: Array, F: Array) -> Array:
        return _exp(F) - y * F + (xlogy(y, y) - y)

    def score(self, y: Array, F: Array) -> Array:
        return y - _exp(F)

    def conic_deviance(self, y: Array, F: Expression) -> Expression:
        means = cp.multiply(self.near, cp.exp(F - np.log(self.near)))
        return means - cp.multiply(y, F) + (xlogy(y, y) - y)

    def _with_score(self, y: Array, A: Array) -> Array:
        return np.log(np.maximum(y - A, 0))

    def _proximal_point(self, y: Array, Z: Array, step: float) -> Array:
        return _lambert(Z + step * y, step)

    def _conic_divergence(self, y: Array, A: Expression, near: Array) -> Expression:
        return cp.multiply(near, cp.kl_div(cp.multiply(1 / near, y - A), 1))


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

    support = (0.0, 1.0)
    takes = "events or probabilities between 0 and 1"

    def link(self, means: Array) -> Array:
        return logit(means)

    def mean(self, F: Array) -> Array:
        return expit(F)

    def variance(self, means: Array) -> Array:
        return means * (1 - means)

    def deviance(self, y: Array, F: Array) -> Array:
        return np.logaddexp(0, F) - y * F + (xlogy(y, y) + xlogy(1 - y, 1 - y))

    def score(self, y: Array, F: Array) -> Array:
        return y - expit(F)

    def conic_deviance(self, y: Array, F: Expression) -> Expression:
        return cp.logistic(F) - cp.multiply(y, F) + (xlogy(y, y) + xlogy(1 - y, 1 - y))

    def _with_score(self, y: Array, A: Array) -> Array:
        return logit((y - A).clip(0, 1))

    def _proximal_point(self, y: Array, Z: Array, step: float) -> Array:
        # It solves f + step·expit(f) = z. By symmetry the root is not positive. There the
        # equation is convex and near Poisson's, so Newton's method starts from that root.
        Z = Z + step * y
        mirrored = step / 2 < Z
        Z = np.where(mirrored, step - Z, Z)
        F = _lambert(Z, step)
        for _ in range(5):
            P = expit(F)
            F = np.minimum(F - (F + step * P - Z) / (1 + step * P * (1 - P)), 0.0)
        return np.where(mirrored, -F, F)

    def _conic_divergence(self, y: Array, A: Expression, near: Array) -> Expression:
        return cp.kl_div(y - A, near) + cp.kl_div(1 - y + A, 1 - near)


@dataclass(frozen=True)
class Gamma(_LogLink):
    """The loss for positive amounts whose noise is in proportion to their mean.

    It is half the deviance, ∫ (y·e^−f + f − log y − 1) dμ. A model fits f and predicts the mean
    e^f. It combines by ``|`` as `Poisson` does, and its conjugate is finite where a ≥ −1.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Gamma
    >>> model = FunctionalRegressor(Gamma(), lam=1e-6).fit([[0], [0], [1]], [1, 3, 50])
    >>> model.predict([[0], [1]]).round(2)
    array([ 2., 50.])
    """

    takes = "positive values (Tweedie also takes zeros)"

    def variance(self, means: Array) -> Array:
        return means**2

    def deviance(self, y: Array, F: Array) -> Array:
        log_ratio = np.log(y) - F
        return np.expm1(np.minimum(log_ratio, _LARGEST)) - log_ratio

    def score(self, y: Array, F: Array) -> Array:
        return y / _exp(np.maximum(F, -_LARGEST)) - 1

    def conic_deviance(self, y: Array, F: Expression) -> Expression:
        log_ratio = np.log(y) - F
        return cp.exp(log_ratio) - log_ratio - 1

    def _with_score(self, y: Array, A: Array) -> Array:
        return np.log(y) - np.log1p(np.maximum(A, -1))

    def _proximal_point(self, y: Array, Z: Array, step: float) -> Array:
        return -_lambert(step - Z, step * y)

    def _conic_divergence(self, y: Array, A: Expression, near: Array) -> Expression:
        return cp.kl_div(1 + A, 1)  # y is never 0, so `near` is y and drops out


@dataclass(frozen=True)
class Tweedie(_LogLink):
    """The loss for amounts that are often exactly zero, such as rain or insurance claims.

    It is half the deviance, ∫ (y·e^((1−p)f) / (p − 1) + e^((2−p)f) / (2 − p)) dμ, shifted to a
    least value of 0. A model fits f and predicts the mean e^f. It combines by ``|`` as `Poisson`
    does.

    Parameters
    ----------
    power : float
        The p in (1, 2) for which the variance grows as the p-th power of the mean.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Tweedie
    >>> model = FunctionalRegressor(Tweedie(1.5), lam=1e-6).fit([[0], [0], [1]], [0, 4, 9])
    >>> model.predict([[0], [1]]).round(2)
    array([2., 9.])
    """

    power: float

    takes = "amounts that are not negative"

    def __post_init__(self) -> None:
        check_number(self.power, "power", 1, 2, ends="()")

    @property
    def _rates(self) -> tuple[float, float]:
        """How fast the first term of the deviance falls with f, and how fast the second rises."""
        return self.power - 1, 2 - self.power

    def variance(self, means: Array) -> Array:
        return means**self.power

    def deviance(self, y: Array, F: Array) -> Array:
        fall, rise = self._rates
        return y * _exp(-fall * F) / fall + _exp(rise * F) / rise - y**rise / (fall * rise)

    def score(self, y: Array, F: Array) -> Array:
        return (y - _exp(F)) * _exp(-self._rates[0] * F)

    def conic_deviance(self, y: Array, F: Expression) -> Expression:
        fall, rise = self._rates
        apart = F - np.log(self.near)
        falling = cp.multiply(y / self.near**fall / fall, cp.exp(-fall * apart))
        rising = cp.multiply(self.near**rise / rise, cp.exp(rise * apart))
        return falling + rising - y**rise / (fall * rise)

    def _conic_divergence(self, y: Array, A: Expression, near: Array) -> Expression:
        # The conjugate of a sum is a convolution (Rockafellar, Theorem 16.4), so the score a is
        # shared between the two terms.
        fall, rise = self._rates
        unit = near**rise
        share = cp.Variable(y.shape, name="share")
        rest = cp.multiply(y / near, share) - cp.multiply(1 / unit, A)
        # Where y is 0 the first term is absent, and its cost only fixes the share at 1.
        return cp.multiply(unit, cp.kl_div(share, 1) / fall + cp.kl_div(rest, 1) / rise)
