"""Conic forms of functions."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from convfor.numerics import Array


class _Deferred:
    """CVXPY, which takes a second to import, from its first use on."""

    def __getattr__(self, name: str) -> object:
        return getattr(import_module("cvxpy"), name)


if TYPE_CHECKING:
    import cvxpy as cp
else:
    cp = _Deferred()

Expression: TypeAlias = "cp.Expression"
Constraints: TypeAlias = "list[cp.Constraint]"
Conic: TypeAlias = "Expression | tuple[Expression | float, Constraints]"


@dataclass
class Form:
    """f(argument) for CVXPY: the least ``value`` of each row under the ``constraints``."""

    argument: Expression
    value: Expression
    constraints: Constraints
    parts: list[Form] = field(default_factory=list)

    def solved(self) -> Split:
        """The numbers that a solver has left in the form."""
        parts = [part.solved() for part in self.parts]
        return Split(_numbers(self.argument), parts, _numbers(self.value))


@dataclass
class Split:
    """A solver's work on a function: the argument of each node, nearly feasible."""

    argument: Array
    parts: list[Split] = field(default_factory=list)
    cost: Array | None = None  # of each row, as the solver has it


def inner(split: Split | None) -> Split | None:
    """The split of a node's only child."""
    return split.parts[0] if split and split.parts else None


def _numbers(expression: Expression) -> Array:
    value = expression.value  # None if the program had no use for one of its variables
    return np.zeros(expression.shape) if value is None else np.reshape(value, expression.shape)
