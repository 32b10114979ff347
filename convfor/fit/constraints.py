"""What every predicted curve must obey: bounds, and a direction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import isotonic_regression

from convfor.data.domains import Domain
from convfor.numerics import Array, check_number, typical_size

# If a smaller share of the curves breaks a constraint, a band loses less coverage than its
# calibration varies anyway.
_RARE = 0.02


class Constraint(ABC):
    """A closed convex set of curves."""

    @abstractmethod
    def project(self, curves: Array, domain: Domain, known: Array | None = None) -> Array:
        """The nearest curve of the set to each row, under the domain's measure. NaN stays NaN.

        If some values are ``known``, the others move so that they obey together with those.
        """

    def slack(self, curves: Array, domain: Domain) -> float:
        """How far these curves may stray from the set, and still lie in a band that obeys it."""
        return 0.0


@dataclass(frozen=True)
class Between(Constraint):
    """lower ≤ y(θ) ≤ upper at every location.

    Parameters
    ----------
    lower, upper : float or None, default=-inf and inf
        In the units of Y. None leaves that side open.

    Examples
    --------
    >>> from convfor import Between, FunctionalRegressor
    >>> model = FunctionalRegressor(kernel="linear", constraints=[Between(0, 5)])
    >>> model.fit([[0], [1]], [[0, 1], [2, 3]]).predict([[-9], [9]])
    array([[0., 0.],
           [5., 5.]])
    """

    lower: float = -inf
    upper: float = inf

    def __post_init__(self) -> None:
        lower = -inf if self.lower is None else self.lower
        upper = inf if self.upper is None else self.upper
        check_number(lower, "lower", -inf, inf, ends="[)")
        check_number(upper, "upper", lower, inf, ends="[]" if lower > -inf else "(]")
        vars(self).update(lower=lower, upper=upper)

    def project(self, curves: Array, domain: Domain, known: Array | None = None) -> Array:
        return curves.clip(self.lower, self.upper)


class _Monotone(Constraint):
    """Curves on a line that never turn. The projection is an isotonic regression."""

    increasing: ClassVar[bool]

    def project(self, curves: Array, domain: Domain, known: Array | None = None) -> Array:
        # A location of zero measure must obey too, and moves the others as little as it can.
        weights = np.maximum(domain.measure, 1e-12 * domain.measure.max())
        result = curves.copy()
        for curve, order in zip(result, _orders(domain, curves), strict=True):
            given = order[~np.isnan(curve[order])]
            if len(given) > 1:
                curve[given] = isotonic_regression(
                    curve[given], weights=weights[given], increasing=self.increasing
                ).x
        if known is None:
            return result
        # A rising curve lies above all that is known before a point, and below all after it.
        rising = _orders(domain, curves, 1 if self.increasing else -1)
        ordered = np.take_along_axis(known, rising, 1)
        lower, upper = np.empty((2, *curves.shape))
        np.put_along_axis(lower, rising, np.fmax.accumulate(ordered, axis=1), 1)
        np.put_along_axis(upper, rising[:, ::-1], np.fmin.accumulate(ordered[:, ::-1], axis=1), 1)
        return np.where(np.isnan(result), np.nan, np.fmin(np.fmax(result, lower), upper))

    def slack(self, curves: Array, domain: Domain) -> float:
        # Noise from point to point breaks any direction. Its median bend is 1.65 σ; this is 4 σ.
        bends = np.abs(np.diff(np.take_along_axis(curves, _orders(domain, curves), 1), 2, axis=1))
        return 2.4 * float(np.median(bends[bends > 0])) if (bends > 0).any() else 0.0


def _orders(domain: Domain, curves: Array, sign: int = 1) -> Array:
    """For each curve, its columns by rising location; or by falling location, if ``sign`` is −1."""
    return np.broadcast_to(np.argsort(sign * domain.locations[..., 0], axis=-1), curves.shape)


@dataclass(frozen=True)
class Increasing(_Monotone):
    """y(θ) ≤ y(θ') wherever θ < θ', for curves on a line.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Increasing
    >>> FunctionalRegressor(constraints=[Increasing()]).fit([[0]], [[1, 4, 2]]).predict([[0]])
    array([[1., 3., 3.]])
    """

    increasing = True


@dataclass(frozen=True)
class Decreasing(_Monotone):
    """y(θ) ≥ y(θ') wherever θ < θ', for curves on a line.

    Examples
    --------
    >>> from convfor import Decreasing, FunctionalRegressor
    >>> FunctionalRegressor(constraints=[Decreasing()]).fit([[0]], [[4, 1, 2]]).predict([[0]])
    array([[4. , 1.5, 1.5]])
    """

    increasing = False


def as_constraints(given: Any) -> tuple[Constraint, ...]:
    """Check the parameter ``constraints``."""
    if given is None:
        return ()
    listed = tuple(given) if isinstance(given, (list, tuple)) else (given,)
    for constraint in listed:
        if not isinstance(constraint, (Between, _Monotone)):
            raise TypeError(
                f"constraints holds {constraint!r}. Pass a list of Between(lower, upper), "
                "Increasing() or Decreasing(); model.primal takes any constraint of CVXPY."
            )
    bounds = [constraint for constraint in listed if isinstance(constraint, Between)]
    if bounds and max(b.lower for b in bounds) > min(b.upper for b in bounds):
        raise ValueError(f"No curve obeys all of {bounds}. Pass bounds that overlap.")
    return listed


def check_domain(constraints: tuple[Constraint, ...], domain: Domain) -> None:
    """Refuse a direction on a surface."""
    for constraint in constraints:
        if isinstance(constraint, _Monotone) and domain.dimension > 1:
            raise ValueError(
                f"{constraint!r} needs curves on a line, but the locations have "
                f"{domain.dimension} coordinates. On a surface only Between applies."
            )


def project(
    curves: Array, constraints: tuple[Constraint, ...], domain: Domain, known: Array | None = None
) -> Array:
    """The nearest curves that obey all constraints, and that take the ``known`` values.

    Clipping a monotone fit keeps it monotone and gives the projection on the intersection, so
    the bounds come last. Each step keeps the order of two curves, so a band stays a band.
    """
    for constraint in sorted(constraints, key=lambda each: isinstance(each, Between)):
        curves = constraint.project(curves, domain, known)
    return curves if known is None else np.where(np.isnan(known), curves, known)


def breach(curves: Array, constraints: tuple[Constraint, ...], domain: Domain) -> str | None:
    """What to say if good curves break a constraint, and so lie outside every band."""
    for constraint in constraints:
        moves = np.nan_to_num(np.abs(constraint.project(curves, domain) - curves)).max(axis=1)
        broken = moves > constraint.slack(curves, domain) + 1e-6 * typical_size(curves)
        if broken.sum() > max(_RARE * len(curves), 1):
            return (
                f"{broken.mean():.0%} of the good training curves break {constraint!r}, by up to "
                f"{moves.max():.3g}. Predictions, bands and samples obey it, so a band may not "
                "hold such curves. Loosen the constraint, or correct Y so that it obeys."
            )
    return None
