"""Named losses, and what makes an expression usable as a loss."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import inf

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import Ball, Norm, SquaredNorm
from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.weighted import Weighted
from convfor.functions.conic import Conic, Expression
from convfor.functions.custom.adapter import UserAtom, user_atoms
from convfor.functions.custom.probing import WIDTH, fault, probe_width
from convfor.functions.node import Node
from convfor.functions.notation import Style
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array, check_number


class Loss(ConvexFunction):
    """A name for an expression. Subclass it as a frozen dataclass and define `expression`.

    A named loss equals its expression and gets the same solver. Its fields can be searched, as
    in ``loss__kappa``.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from convfor import Ball, Loss, Norm, inf
    >>> @dataclass(frozen=True)
    ... class Vapnik(Loss):
    ...     epsilon: float
    ...     def expression(self):
    ...         return Norm(1) | Ball(inf, self.epsilon)
    >>> Vapnik(1)([[0.5], [3.0]])
    array([0., 2.])
    """

    @abstractmethod
    def expression(self) -> ConvexFunction:
        """The formula that the name stands for.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(0.5).expression()
        SquaredNorm() | 0.5 * Norm(1)
        """

    def simplify(self) -> Node:
        # A user's own class need not be frozen.
        built_in = type(self).__module__ == __name__
        return self._simplified if built_in else self.expression().simplify()

    @cached_property
    def _simplified(self) -> Node:
        return self.expression().simplify()

    def _traits(self) -> Traits:
        return self.simplify().traits

    def conjugate(self) -> ConvexFunction:
        return self.simplify().conjugate()

    def value(self, R: Array, mu: Array) -> Array:
        return self.simplify().value(R, mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return self.simplify().conic(R, mu)

    @property
    def has_prox(self) -> bool:
        return self.simplify().has_prox

    def summands(self) -> tuple[ConvexFunction, ...]:
        terms = self.expression().summands()
        return terms if len(terms) > 1 else (self,)

    def _written(self, style: Style) -> str:
        return super()._written(style) if style == "code" else self.expression()._written(style)

    def _within(self, style: Style, binding: int) -> str:
        return repr(self) if style == "code" else self.expression()._within(style, binding)


@dataclass(frozen=True)
class Huber(Loss):
    """½‖·‖² □ κ‖·‖_p: quadratic near zero, growing like κ‖r‖_p far from it.

    Parameters
    ----------
    kappa : float
        The threshold κ ≥ 0, in the units of the curves.
    p : float, default=1
        In [1, ∞]. 1 resists bad points, 2 resists bad curves.

    Examples
    --------
    >>> from convfor import Huber
    >>> Huber(1)([[0.5], [3.0]])
    array([0.125, 2.5  ])
    """

    kappa: float
    p: float = 1

    def __post_init__(self) -> None:
        check_number(self.kappa, "kappa")
        check_number(self.p, "p", 1, ends="[]")

    def expression(self) -> ConvexFunction:
        return SquaredNorm() | self.kappa * Norm(self.p)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """½‖·‖² □ ι{‖·‖_p ≤ ε}: half the squared distance to the p-ball of radius ε.

    Parameters
    ----------
    epsilon : float
        The radius ε ≥ 0 within which a residual costs nothing, in the units of the curves.
    p : float, default=inf
        In [1, ∞]. ∞ makes single dual coefficients zero, 2 those of whole curves.

    Examples
    --------
    >>> from convfor import EpsilonInsensitive
    >>> EpsilonInsensitive(1)([[0.5], [3.0]])
    array([0., 2.])
    """

    epsilon: float
    p: float = inf

    def __post_init__(self) -> None:
        check_number(self.epsilon, "epsilon")
        check_number(self.p, "p", 1, ends="[]")

    def expression(self) -> ConvexFunction:
        return SquaredNorm() | Ball(self.p, radius=self.epsilon)


def usable_loss(loss: object) -> Node:
    """The normal form of a loss, which must be finite everywhere."""
    if not isinstance(loss, ConvexFunction):
        raise TypeError(
            f"loss must be a convex function such as Huber(0.1) or SquaredNorm(), got {loss!r}."
        )
    function = loss.simplify()
    if function.likelihood:
        _check_likelihood(function, loss)
    if not function.traits.finite:
        raise ValueError(
            f"{loss!r} is not a usable loss: it is not finite everywhere, so a large residual "
            "would cost infinity. Convolve it with a finite function, as in SquaredNorm() | (...)."
        )
    return function


def _check_likelihood(function: Node, loss: ConvexFunction) -> None:
    terms = function.parts if isinstance(function, InfConv) else [function]
    match [term.unscaled() for term in terms if term.sees_y]:
        case [(_, Likelihood(), 1)]:
            return
    raise ValueError(
        f"{loss!r} is not a usable loss: a likelihood can only be multiplied by a number and "
        "convolved with functions that do not see y, as in Poisson() | 2 * Norm(1). To weigh its "
        "entries, pass sample_weight."
    )


def loss_on(loss: object, sites: Sites, size: float = 1.0) -> Node:
    """A usable loss in normal form, bound to the sites of a table's entries.

    A user's atoms are tried on a few curves of the given size: they must be convex and
    non-negative, and zero at 0 unless they see y.
    """
    function = usable_loss(loss)
    if not function.located and not user_atoms(function):
        return function
    width = sites.width or sites.points.shape[1]
    for node in function.atoms():
        if isinstance(node, UserAtom):
            atom = (node.bound_to(sites) if node.located else node).on_trial  # type: ignore[attr-defined]
            if reason := fault(atom, probe_width(atom, width), size, centred=not node.sees_y):
                raise ValueError(f"{atom!r} cannot be part of a usable loss: {reason}.")
    return function.bound_to(sites)


def held_width(f: Node) -> int | None:
    """The number of locations that some part of a function holds values for."""
    if isinstance(f, Weighted) and not callable(f.weight):
        return len(f.weight)
    if isinstance(f, UserAtom) and (width := probe_width(f.on_trial)) != WIDTH:
        return width
    return next(filter(None, map(held_width, f.children())), None)
