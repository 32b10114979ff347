"""An atom declared by a CVXPY expression of one curve.

If the expression is Σ_j μ_j·g(r_j), the atom needs no conic solver: a `Formula` evaluates g and
its derivative, and the proximal map is one root at each entry.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from inspect import Parameter, signature
from typing import Any, TypeVar

import numpy as np
from scipy.special import expit, softmax

from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Conic, Constraints, Expression, cp
from convfor.functions.custom.asking import ASKABLE, asked_among, entry_tables, informed
from convfor.functions.custom.probing import SHAPE_ERRORS, WIDTH, accepts, is_finite
from convfor.functions.measure import integral
from convfor.functions.notation import Style, verbatim
from convfor.functions.proximal import increasing_root
from convfor.functions.sites import Rows, Sites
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
    misnamed = [name for name in ASKABLE if bound.arguments.get(name) == "mu"]
    if misnamed:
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
        """Call ``fn`` with the arguments that the user's function takes.

        The weights are the second argument. If y or theta stands there instead, the weights are
        passed by the name mu, provided that the function has such a parameter.
        """
        names = list(signature(self.fn).parameters)
        if not asked.keys() & names[1:2]:
            return fn(r, mu, **asked)
        return fn(r, **asked, **({"mu": mu} if "mu" in names else {}))

    @cached_property
    def finite(self) -> bool:  # type: ignore[override]
        # An atom that needs another width counts as finite here. A fit tries it at that width.
        trial = informed(self, None, trial=True)
        return not accepts(trial, WIDTH) or is_finite(trial, WIDTH)

    def conic(self, R: Expression, mu: Array, **tables: Array) -> tuple[Expression, Constraints]:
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
        """The formula of g at these sites, if the atom is a finite ∫ g(r) dμ and g′ is known."""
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
            wanted = self.conic(cp.Constant(R), mu, **some)[0].value
            found = integral(formula.rows(rows)(R)[0], mu)
        return formula if wanted is not None and np.allclose(found, wanted, 1e-9, 1e-15) else None

    def _curve(
        self, r: Expression, mu: Array, asked: dict[str, Array]
    ) -> tuple[Expression, Constraints]:
        """The value and the constraints of one curve, which is extended if it is too short."""
        try:
            result = self._call(self.fn, r, mu, asked)
        except SHAPE_ERRORS:
            if len(mu) >= WIDTH:
                raise
            # The new entry repeats the last y, and lies one unit beyond the last location.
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


# The value and the derivative of g, in NumPy, by forward differentiation of its CVXPY expression.

Pair = tuple[Any, Any]  # a value at each entry, and its derivative in r
Rule = Callable[..., Pair]  # the pair of a node, from the node and the pairs of its arguments


def _chained(derivative: Callable[[Any, Array, Array], Array]) -> Rule:
    """The chain rule for a function of one argument, given its derivative at x with the value v."""

    def rule(node: Expression, argument: Pair) -> Pair:
        x, slope = argument
        value = node.numeric([x])
        return value, derivative(node, x, value) * slope

    return rule


def _extreme(beats: Callable[[Array, Array], Array]) -> Rule:
    """The rule of a maximum or a minimum. At a tie, either slope is a subgradient."""

    def better(a: Pair, b: Pair) -> Pair:
        first = beats(a[0], b[0])
        return np.where(first, a[0], b[0]), np.where(first, a[1], b[1])

    return lambda node, *pairs: reduce(better, pairs)


def _power(node: Any, x: Array, value: Array) -> Array:
    p = float(node.p.value)
    return p * x ** (p - 1)


def _log_sum_exp(node: Expression, stack: Pair) -> Pair:
    x, slope = stack
    return np.logaddexp.reduce(x), (softmax(x, axis=0) * slope).sum(axis=0)


def _norm(node: Any, stack: Pair) -> Pair:
    x, slope = stack
    p = float(node.p)
    value = (np.abs(x) ** p).sum(axis=0) ** (1 / p)
    return value, (np.sign(x) * (np.abs(x) / (value + 1e-300)) ** (p - 1) * slope).sum(axis=0)


def _stacked(node: Expression, *pairs: Pair) -> Pair:
    tables = np.broadcast_arrays(*(table for pair in pairs for table in pair))
    return np.stack(tables[::2]), np.stack(tables[1::2])


def _huber(node: Any, x: Array, value: Array) -> Array:
    return 2 * x.clip(-node.M.value, node.M.value)


# The rule for each of CVXPY's classes, by name. The rules for a sum and for a product of two
# vectors do not add up the entries, so that each entry keeps its own term.
_RULES: dict[str, Any] = {
    "AddExpression": lambda _, *pairs: tuple(map(sum, zip(*pairs, strict=True))),
    "NegExpression": lambda _, a: (-a[0], -a[1]),
    "MulExpression": lambda _, a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[0]),
    "DivExpression": lambda _, a, b: (a[0] / b[0], a[1] / b[0]),
    "Sum": lambda _, a: a,
    "Vstack": _stacked,
    "log_sum_exp": _log_sum_exp,
    "Pnorm": _norm,
    "maximum": _extreme(np.greater),
    "minimum": _extreme(np.less),
    "abs": _chained(lambda _, x, v: np.sign(x)),
    "exp": _chained(lambda _, x, v: v),
    "logistic": _chained(lambda _, x, v: expit(x)),
    "huber": _chained(_huber),
    "power": _chained(_power),
}
_RULES |= {"HuberAtom": _RULES["huber"], "Power": _RULES["power"]}  # as later versions name them


@dataclass(frozen=True, eq=False)
class Formula:
    """A node of a CVXPY expression, to be evaluated at all entries of a table at once."""

    node: Expression
    rule: Rule | None = None  # None at a leaf
    arguments: tuple[Formula, ...] = ()
    constant: Array | None = None  # None for the residual

    @classmethod
    def of(cls, node: Expression, r: Expression, shape: tuple[int, int]) -> Formula | None:
        """The formula of an expression in ``r``, a flat table of this shape; None if it has none.

        Only CVXPY's own structure is read. The caller must check that the terms add up.
        """
        if node is r:
            return cls(node)
        if not node.variables():
            values = np.asarray(node.value, dtype=float)
            if (values == values.flat[0]).all():
                return cls(node, constant=values.flat[0])
            return cls(node, constant=values.reshape(shape)) if values.shape == r.shape else None
        names = [kind.__name__ for kind in type(node).__mro__ if kind.__name__ in _RULES]
        if not (names and _keeps_entries_apart(node, r)):
            return None
        arguments = [cls.of(argument, r, shape) for argument in node.args]
        known = tuple(filter(None, arguments))
        return cls(node, _RULES[names[0]], known) if len(known) == len(arguments) else None

    def __call__(self, R: Array) -> Pair:
        """The value of g and its derivative at each entry."""
        if self.rule:
            return self.rule(self.node, *(argument(R) for argument in self.arguments))
        return (R, 1.0) if self.constant is None else (self.constant, 0.0)

    def proximal(self, R: Array, step: float, centred: bool) -> Array:
        """The root of u + step·g′(u) = r. If g is ``centred``, it is least at 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            far = R - step * np.nan_to_num(self(R)[1]).clip(-1e100, 1e100)
        ends = np.minimum(R, far), np.maximum(R, far)
        if centred:  # the root lies on the side of r, and a kink at 0 shows at the first trial
            zero = 1e-100 * R
            ends = tuple(np.clip(ends, np.minimum(R, zero), np.maximum(R, zero)))
        root = increasing_root(lambda U: U - R + step * self(U)[1], *ends)
        return np.where(np.abs(root) > 2e-100 * np.abs(R), root, 0.0)

    def rows(self, index: Rows) -> Formula:
        """The formula for some rows of the table."""
        if self.constant is not None and self.constant.ndim and len(self.constant) > 1:
            return replace(self, constant=self.constant[index])
        return replace(self, arguments=tuple(each.rows(index) for each in self.arguments))


def _keeps_entries_apart(node: Expression, r: Expression) -> bool:
    """Whether a node acts on each entry alone, or is linear in a sum over the entries."""
    ranks = {argument.ndim for argument in node.args if argument.variables()}
    if node.shape == ():
        return node.is_atom_affine() and ranks <= {0, 1}
    if isinstance(node, cp.atoms.axis_atom.AxisAtom):  # it must undo a stack of terms
        return ranks == {2} and node.axis == 0 and not node.is_atom_affine()
    is_product = type(node).__name__ == "MulExpression"  # with a matrix, which mixes the entries
    return node.shape[-1] == r.size and ranks <= {1, 2} and not is_product
