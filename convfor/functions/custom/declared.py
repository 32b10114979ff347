"""An atom declared by a CVXPY expression of one curve."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import TypeVar

import numpy as np

from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Conic, Constraints, Expression, cp
from convfor.functions.custom.asking import ASKABLE, asked_among, entry_tables, informed
from convfor.functions.custom.pointwise import Formula
from convfor.functions.custom.probing import SHAPE_ERRORS, WIDTH, accepts, is_finite
from convfor.functions.measure import integral
from convfor.functions.notation import Style, verbatim
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

_Result = TypeVar("_Result")
_TRIAL_SIZES = np.array([0.01, 1.0, 30.0])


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
        An atom. If it is ``mu @ g(r)`` with g acting entry by entry, the fast solvers fit it, and
        otherwise CVXPY. A ``cp.Parameter`` in it stays live in the program of ``to_cvxpy``.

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
        bound = atom._call(signature(fn).bind, "r", "mu", dict.fromkeys(atom._asked()))
    except TypeError as error:
        raise TypeError(
            f"from_cvxpy takes a function fn(r, mu), which may also have the parameters y and "
            f"theta. This one takes {signature(fn)}: {error}."
        ) from None
    if misnamed := [name for name in ASKABLE if bound.arguments.get(name) == "mu"]:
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

    def _asked(self) -> set[str]:
        """Which of y and theta the function takes, besides r, mu and its own constants."""
        rest = list(signature(self.fn).parameters.values())[1:]
        if rest and rest[0].kind != Parameter.KEYWORD_ONLY and "mu" not in [p.name for p in rest]:
            del rest[0]  # the weights, under another name
        return asked_among(rest)

    def _call(
        self, fn: Callable[..., _Result], r: object, mu: object, asked: Mapping[str, object]
    ) -> _Result:
        """Mu comes second. Where y or theta stands there, it goes by name, if it is wanted."""
        names = list(signature(self.fn).parameters)
        if not asked.keys() & names[1:2]:
            return fn(r, mu, **asked)
        return fn(r, **asked, **({"mu": mu} if "mu" in names else {}))

    def _traits(self) -> Traits:
        return Traits(finite=self._finite)

    @cached_property
    def _finite(self) -> bool:
        # Until it is probed at the width that it takes, it counts as finite.
        trial = informed(self, None, trial=True)
        return not accepts(trial, WIDTH) or is_finite(trial, WIDTH)

    def conic(self, R: Expression, mu: Array, **tables: Array) -> Conic:
        values = []
        constraints = []
        for i, weights in enumerate(mu):
            seen = np.flatnonzero(weights)
            asked = {name: table[i, seen] for name, table in tables.items()}
            value, own = self._curve(R[i, seen], weights[seen], asked) if len(seen) else (0.0, [])
            values.append(cp.reshape(value, (1,), order="C"))
            constraints += own
        return cp.hstack(values), constraints

    def formula(self, sites: Sites) -> Formula | None:
        """G at these sites, if the atom is a finite ∫ g(r) dμ whose g has a known derivative."""
        names = self._asked()
        shape = (2, WIDTH)
        if names:
            shape = (sites.points if sites.y is None else sites.y).shape[:2]
        tables = entry_tables(self, names, sites, shape, trial=False)
        r = cp.Variable(shape[0] * shape[1])
        flat = {name: table.reshape(r.size, *table.shape[2:]) for name, table in tables.items()}
        try:  # all entries as one curve, each with the weight 1
            value, constraints = self._curve(r, np.ones(r.size), flat)
        except SHAPE_ERRORS:
            return None
        formula = Formula.of(value, r, shape) if self.finite and not constraints else None
        if formula is None:
            return None

        # Its constants may read a whole curve, as y.mean() does. Then its terms do not add up.
        rows = np.linspace(0, shape[0] - 1, 2 * _TRIAL_SIZES.size).astype(int)
        rng = np.random.default_rng(0)
        mu = rng.uniform(0.5, 1, (len(rows), shape[1]))
        mu[::2, 1::3] = 0
        mu /= mu.sum(axis=1, keepdims=True)
        R = np.repeat(_TRIAL_SIZES, 2)[:, None] * rng.standard_normal(mu.shape)
        with np.errstate(all="ignore"):
            some = {name: table[rows] for name, table in tables.items()}
            values: Expression = self.conic(cp.Constant(R), mu, **some)[0]
            wanted = values.value
            found = integral(formula.rows(rows)(R)[0], mu)
        return formula if wanted is not None and np.allclose(found, wanted, 1e-9, 1e-15) else None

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
