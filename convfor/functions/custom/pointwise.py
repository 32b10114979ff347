"""The value and the derivative, in NumPy, of a CVXPY expression Σ_j μ_j·g(r_j).

An atom that is declared so needs no conic solver: its proximal map is one root at each entry.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from convfor.functions.conic import Expression, cp
from convfor.functions.proximal import increasing_root
from convfor.functions.sites import Rows
from convfor.numerics import Array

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


# By the name of CVXPY's class. A sum and a product of two vectors are left undone, which leaves
# each entry's own term.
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
        """G and g′ at each entry."""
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
