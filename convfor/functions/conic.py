"""Conic forms of functions for CVXPY, and the numbers that a solver leaves in them."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy.sparse import diags_array, eye_array, sparray

from convfor.numerics import Array


class _Deferred:
    """A stand-in for CVXPY that imports it at first use, as the import takes a second."""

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
    """How a solver has split a function's argument: a nearly feasible argument for each node.

    It has the shape of the expression. A bound on the function's value is built from it.
    """

    argument: Array
    parts: list[Split] = field(default_factory=list)
    cost: Array | None = None  # of each row, as the solver has it


def observed(table: Expression, mu: Array) -> Expression:
    """The entries of a table at which μ is positive, as a vector, row by row.

    A matrix selects them, because CVXPY would print every index of a selection by indices.
    """
    flat = cp.vec(table, order="C")
    return flat if mu.all() else eye_array(mu.size, format="csr")[np.flatnonzero(mu)] @ flat


def mapped_table(matrix: sparray, table: Expression) -> Expression:
    """A matrix times a table that is flattened row by row, as a table with as many rows."""
    n = table.shape[0]
    return cp.reshape(matrix @ cp.vec(table, order="C"), (n, matrix.shape[0] // n), order="C")


def adjoint_tie(
    A: Expression, mu: Array, matrix: sparray, weighted: Expression
) -> list[cp.Constraint]:
    """The constraint μ∘A = matrixᵀ·weighted at the observed entries, all flattened by rows."""
    seen = np.flatnonzero(mu)
    adjoint = diags_array(1 / mu.take(seen)) @ matrix.T.tocsr()[seen] if len(seen) else None
    # The slopes of curves of one point have no measure, and CVXPY < 1.9 has no empty arrays.
    return [] if adjoint is None else [observed(A, mu) == adjoint @ cp.vec(weighted, order="C")]


def inner(split: Split | None) -> Split | None:
    """The split of a node's only child."""
    return split.parts[0] if split and split.parts else None


def _numbers(expression: Expression) -> Array:
    value = expression.value  # None if the program had no use for one of its variables
    return np.zeros(expression.shape) if value is None else np.reshape(value, expression.shape)
