"""An atom declared by a CVXPY expression of one curve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics import Array
from ..base import ConvexFunction
from ..conic import Conic, Constraints, Expression, cp
from ..notation import Style, verbatim
from ..traits import Traits
from .probing import SHAPE_ERRORS, WIDTH, accepts, probes


def from_cvxpy(fn: Callable[[Expression, Array], Conic]) -> ConvexFunction:
    """Declare an atom by a CVXPY expression. Its conjugate is derived by conic duality.

    Parameters
    ----------
    fn : callable
        ``fn(r, mu)`` receives one curve's observed values in order of location, as a CVXPY
        vector, and their weights, which sum to 1. It returns a convex scalar expression, or a
        pair of that and a list of constraints. A curve that is too short for it, as one point is
        for ``cp.diff``, is continued by free values of zero weight.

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
    """
    if not callable(fn):
        raise TypeError(f"from_cvxpy takes a function fn(r, mu), got {fn!r}.")
    return Declared(fn)


@dataclass(frozen=True)
class Declared(ConvexFunction):
    """The atom that `from_cvxpy` builds."""

    fn: Callable[[Expression, Array], Conic]

    def _traits(self) -> Traits:
        return Traits(finite=self._finite)

    @cached_property
    def _finite(self) -> bool:
        if not accepts(self, WIDTH):
            return True  # until it is probed at the width that it takes
        mu = np.full(WIDTH, 1 / WIDTH)
        value, constraints = self._curve(cp.Variable(WIDTH), mu)
        if not (constraints or value.domain):
            return True
        with np.errstate(all="ignore"):
            return all(np.isfinite(self.value(s * probes(WIDTH), mu)).all() for s in (1, 30, 1e5))

    def conic(self, R: Expression, mu: Array) -> Conic:
        values, constraints = [], []
        for i, weights in enumerate(mu):
            seen = np.flatnonzero(weights)
            value, own = self._curve(R[i, seen], weights[seen]) if len(seen) else (0.0, [])
            values.append(cp.reshape(value, (1,), order="C"))
            constraints += own
        return cp.hstack(values), constraints

    def _curve(self, r: Expression, mu: Array) -> tuple[Expression, Constraints]:
        try:
            result = self.fn(r, mu)
        except SHAPE_ERRORS:
            if len(mu) >= WIDTH:
                raise
            return self._curve(cp.hstack([r, cp.Variable(1)]), np.append(mu, 0.0))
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
