"""What is true of a function, however it is spelt. The rules of the calculus rest on these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from convfor.functions.base import ConvexFunction

T = TypeVar("T")


class Traits(NamedTuple):
    """The traits of a function. False and None mean "not known to be".

    `ConvexFunction` explains the public ones. ``rates`` are the slopes (down, up) that f
    approaches as a whole curve moves far below or above the fit. Where they vary along the curve,
    only their ratio counts.
    """

    finite: bool = True
    separable: bool = False
    radial: bool = False
    degree: float | None = None
    rates: tuple[float, float] | None = None
    symmetric: bool = False  # stated by atoms only; `Node.symmetric` derives it for the rest
    indicator: bool = False  # f takes only the values 0 and ∞
    interior: bool = False  # f is finite around 0, although not everywhere

    @property
    def solid(self) -> bool:
        """Whether 0 is inside the domain of f, so that any curve shrinks into the domain."""
        return self.finite or self.interior

    @property
    def quantile(self) -> float | None:
        """The share of points that f leaves below a fit, once its kink is not rounded off."""
        down, up = self.rates or (0, 0)
        # Equal rates give the median only with a kink at 0, which Huber's loss lacks.
        if not 0 < down + up < inf or (down == up and self.degree != 1):
            return None
        return round(up / (down + up), 13)


# The traits that the indicators of sets start from.
SET = Traits(finite=False, rates=(inf, inf), symmetric=True, indicator=True)


class Trait(Generic[T]):
    """One of the `Traits` as an attribute of a function, which a user's atom may set."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, f: ConvexFunction | None, owner: type | None = None) -> T:
        return getattr(Traits() if f is None else f._traits(), self.name)


def joint_rates(
    terms: Sequence[Traits], combine: Callable[[Sequence[float]], float]
) -> tuple[float, float] | None:
    """The terms' rates, with ``combine`` applied to the downward and to the upward ones.

    The result is None unless its ratio is the same at every location.
    """
    rates = [term.rates for term in terms if term.rates]
    if not rates or len(rates) < len(terms):
        return None
    # Terms with different ratios may be weighted differently at each location.
    levels = {term._replace(degree=1).quantile for term in terms}
    if len(levels) > 1 and not all(term.separable for term in terms):
        return None
    down, up = zip(*rates, strict=True)
    return combine(down), combine(up)
