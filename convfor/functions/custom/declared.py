"""An atom declared by a CVXPY expression of one curve."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import Parameter, signature
from typing import TypeVar

import numpy as np

from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Conic, Constraints, Expression, cp
from convfor.functions.custom.probing import SHAPE_ERRORS, WIDTH, accepts, is_finite
from convfor.functions.notation import Style, verbatim
from convfor.functions.sites import Sites, without_y
from convfor.functions.traits import Traits
from convfor.numerics import Array

_Result = TypeVar("_Result")
_ASKABLE = "y", "theta"


def from_cvxpy(fn: Callable[..., Conic]) -> ConvexFunction:
    """Declare an atom by a CVXPY expression. Its conjugate is derived by conic duality.

    Parameters
    ----------
    fn : callable
        ``fn(r, mu)`` receives one curve's residuals in order of location, as a CVXPY vector, and
        their weights, which sum to 1. It returns a convex scalar expression, or a pair of that
        and a list of constraints. If it has a parameter named ``y`` or ``theta``, it also gets
        the observed values or their locations, as arrays; but a default other than None is kept.
        A curve that is too short for it, as one point is for ``cp.diff``, is continued by free
        values of zero weight.

    Returns
    -------
    ConvexFunction
        An atom, which ``solver="cvxpy"`` fits.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from convfor import from_cvxpy
    >>> spread = from_cvxpy(lambda r, mu: cp.max(r) - cp.min(r))
    >>> float(spread([3, 9, 5], weights=[1, 0, 1]))
    2.0
    >>> relative = from_cvxpy(lambda r, mu, y: mu @ cp.abs(r / y))
    >>> float(relative([1, 1], y=[2, 4]))
    0.375
    """
    if not callable(fn):
        raise TypeError(f"from_cvxpy takes a function fn(r, mu), got {fn!r}.")
    atom = Declared(fn)
    try:
        bound = atom._call(signature(fn).bind, "r", "mu", dict.fromkeys(atom.asks))
    except TypeError as error:
        raise TypeError(
            f"from_cvxpy takes a function fn(r, mu), which may also have the parameters y and "
            f"theta. This one takes {signature(fn)}: {error}."
        ) from None
    if misnamed := [name for name in _ASKABLE if bound.arguments.get(name) == "mu"]:
        warnings.warn(
            f"The second parameter gets the weights, although it is named {misnamed[0]}. Name it "
            f"mu, and write fn(r, mu, {misnamed[0]}) if you want {misnamed[0]} too.",
            stacklevel=2,
        )
    return atom


@dataclass(frozen=True)
class Declared(ConvexFunction):
    """The atom that `from_cvxpy` builds."""

    fn: Callable[..., Conic]
    sites: Sites | None = field(default=None, kw_only=True)  # if `fn` asks for y or theta
    trial: bool = field(default=False, kw_only=True)

    @cached_property
    def asks(self) -> set[str]:
        """Which of y and theta the function takes, besides r, mu and its own constants."""
        rest = list(signature(self.fn).parameters.values())[1:]
        if rest and rest[0].kind != Parameter.KEYWORD_ONLY and "mu" not in [p.name for p in rest]:
            del rest[0]  # the weights, under another name
        unset = (p.name for p in rest if p.default is p.empty or p.default is None)
        return {*unset} & {*_ASKABLE}

    def _call(
        self, fn: Callable[..., _Result], r: object, mu: object, asked: Mapping[str, object]
    ) -> _Result:
        """Mu comes second. Where y or theta stands there, it goes by name, if it is wanted."""
        names = list(signature(self.fn).parameters)
        if not self.asks.intersection(names[1:2]):
            return fn(r, mu, **asked)
        return fn(r, **asked, **({"mu": mu} if "mu" in names else {}))

    def _fields(self) -> dict[str, object]:
        return {"fn": self.fn}

    def _traits(self) -> Traits:
        return Traits(finite=self._finite)

    @cached_property
    def _finite(self) -> bool:
        # Until it is probed at the width that it takes, it counts as finite.
        return not accepts(self.on_trial, WIDTH) or is_finite(self.on_trial, WIDTH)

    @cached_property
    def on_trial(self) -> Declared:
        """The atom for tables of any shape, on made-up entries in the range of its own."""
        return replace(self, trial=True) if self.asks else self

    def _tables(self, shape: tuple[int, ...]) -> dict[str, Array]:
        """What ``fn`` asks for, at each entry."""
        sites = self.sites or Sites.even(shape[1])
        points, y = sites.points, sites.y
        if self.trial:
            ends = np.nanmin(points, axis=(0, 1)), np.nanmax(points, axis=(0, 1))
            points, shares = np.linspace(*ends, shape[1]), np.linspace(0.5, 0.9, shape[1])
            y = shares if y is None else np.nanquantile(y, shares)
        if "y" in self.asks and y is None:
            raise without_y(self)
        theta = np.broadcast_to(points, (*shape, points.shape[-1]))
        theta = theta[..., 0] if points.shape[-1] == 1 else theta
        return {k: np.broadcast_to(np.asarray(y), shape) if k == "y" else theta for k in self.asks}

    def conic(self, R: Expression, mu: Array) -> Conic:
        values, constraints, tables = [], [], self._tables(mu.shape) if self.asks else {}
        for i, weights in enumerate(mu):
            seen = np.flatnonzero(weights)
            asked = {name: table[i, seen] for name, table in tables.items()}
            value, own = self._curve(R[i, seen], weights[seen], asked) if len(seen) else (0.0, [])
            values.append(cp.reshape(value, (1,), order="C"))
            constraints += own
        return cp.hstack(values), constraints

    def _curve(
        self, r: Expression, mu: Array, asked: dict[str, Array]
    ) -> tuple[Expression, Constraints]:
        try:
            result = self._call(self.fn, r, mu, asked)
        except SHAPE_ERRORS:
            if len(mu) >= WIDTH:
                raise
            # The last value again, at a location further on.
            asked = {k: np.r_[v, v[-1:] + (k == "theta")] for k, v in asked.items()}
            return self._curve(cp.hstack([r, cp.Variable(1)]), np.append(mu, 0.0), asked)
        value, constraints = result if isinstance(result, tuple) else (result, [])
        value = value if isinstance(value, cp.Expression) else cp.Constant(value)
        if value.size != 1:
            raise TypeError(
                f"The function given to from_cvxpy returned the shape {value.shape}. Return one "
                "number for the curve, for example with mu @ ... or cp.sum(...)."
            )
        return value, [constraints] if isinstance(constraints, cp.Constraint) else list(constraints)

    def _written(self, style: Style) -> str:
        name = getattr(self.fn, "__name__", repr(self.fn))
        if style == "code":
            return f"from_cvxpy({name})"
        return verbatim(name if name.isidentifier() else "f", style)
