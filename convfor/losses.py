"""Named losses, and what makes an expression usable as a loss."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from .functions import Ball, ConvexFunction, Norm, SquaredNorm
from .functions.base import PROBES
from .functions.notation import Style
from .numerics import Array, check_number


class Loss(ConvexFunction):
    """A name for an expression. Subclass it as a frozen dataclass and define `expression`.

    A named loss equals its expression and gets the same solver. Its fields can be searched, as
    in ``loss__kappa``.
    """

    @abstractmethod
    def expression(self) -> ConvexFunction:
        """The formula that the name stands for."""

    def simplify(self) -> ConvexFunction:
        return self.expression().simplify()

    def conjugate(self) -> ConvexFunction:
        return self.simplify().conjugate()

    def conic(self, R: Any, mu: Array) -> Any:
        return self.simplify().conic(R, mu)

    @property
    def has_prox(self) -> bool:
        return self.simplify().has_prox

    def written(self, style: Style) -> str:
        return super().written(style) if style == "code" else self.expression().written(style)

    def operand(self, style: Style) -> str:
        return self.written(style) if style == "code" else self.expression().operand(style)


@dataclass(frozen=True)
class Huber(Loss):
    """½‖·‖² □ κ‖·‖_p: quadratic near zero, growing like κ‖r‖_p far from it.

    Parameters
    ----------
    kappa : float
        The threshold κ ≥ 0, in the units of the curves.
    p : float, default=1
        In [1, ∞]. 1 resists bad points, 2 resists bad curves.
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
    """

    epsilon: float
    p: float = inf

    def __post_init__(self) -> None:
        check_number(self.epsilon, "epsilon")
        check_number(self.p, "p", 1, ends="[]")

    def expression(self) -> ConvexFunction:
        return SquaredNorm() | Ball(self.p, radius=self.epsilon)


def usable_loss(loss: Any) -> ConvexFunction:
    """The normal form of a loss, which must be finite, non-negative and zero at 0."""
    if not isinstance(loss, ConvexFunction):
        raise TypeError(
            f"loss must be a convex function such as Huber(0.1) or SquaredNorm(), got {loss!r}."
        )
    function = loss.simplify()
    if not function.finite:
        raise ValueError(
            f"{loss!r} is not a usable loss: it is not finite everywhere, so a large residual "
            "would cost infinity. Convolve it with a finite function, as in SquaredNorm() | (...)."
        )
    for atom in function.atoms():
        if not type(atom).__module__.startswith("convfor."):
            _probe(atom)
    return function


def loss_on(loss: Any, grid: Array, columns: Array | None = None) -> ConvexFunction:
    """A usable loss in normal form, for curves that hold these ``columns`` of a ``grid``."""
    return usable_loss(loss)


def _probe(atom: ConvexFunction) -> None:
    """Check a user's atom at a few points. The calculus preserves what is checked."""
    values = atom(np.vstack([0 * PROBES[:1], 1e-3 * PROBES, PROBES, 30 * PROBES]))
    if not abs(values[0]) <= 1e-8:
        fault = f"it is {values[0]:g}, not zero, at 0. Subtract that value"
    elif not (values >= -1e-8).all():
        fault = "it takes negative values. Shift it so that its minimum lies at 0"
    elif atom.finite and not np.isfinite(values).all():
        fault = "it is not finite everywhere. Set finite = False on it and convolve it"
    else:
        return
    raise ValueError(f"{atom!r} cannot be part of a usable loss: {fault}.")
