"""The output features φ(θ) at the training locations, in the three shapes that they take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convfor.fit.problem.weights import Weights
from convfor.functions.conic import Expression, cp
from convfor.numerics import Array


class OutputFeatures(ABC):
    """The linear map from coordinates T (a row for each curve) to values T_i · φ(θ_ij)."""

    @abstractmethod
    def expand(self, T: Array) -> Array:
        """The values, as a new n × m array."""

    @abstractmethod
    def contract(self, B: Array) -> Array:
        """The adjoint of `expand`."""

    @abstractmethod
    def contract_conic(self, B: Expression) -> Expression:
        """`contract` for a CVXPY expression."""

    @abstractmethod
    def at(self, rows: Array, columns: Array) -> Array:
        """The features of some observed entries, a row for each."""

    @abstractmethod
    def leading(self, rank: int, dtype: type) -> OutputFeatures:
        """The map for the first ``rank`` features, in a given precision."""

    def contract_each(self, stack: Array) -> Array:
        """`contract` for each table along the last axis."""
        return np.stack([self.contract(B) for B in np.moveaxis(stack, 2, 0)], axis=2)

    def product_weights(self, weights: Weights) -> Array:
        """The weights nearest to Ω under which the input and output features are orthogonal."""
        return np.outer(weights.curves, weights.columns)

    def __getitem__(self, rows: slice) -> OutputFeatures:
        return self


@dataclass(frozen=True)
class GridFeatures(OutputFeatures):
    """All curves share their locations."""

    matrix: Array

    def expand(self, T: Array) -> Array:
        return T @ self.matrix.T

    def contract(self, B: Array) -> Array:
        return B @ self.matrix

    contract_conic = contract

    def contract_each(self, stack: Array) -> Array:
        return self.matrix.T @ stack

    def at(self, rows: Array, columns: Array) -> Array:
        return self.matrix[columns]

    def leading(self, rank: int, dtype: type) -> OutputFeatures:
        return GridFeatures(self.matrix[:, :rank].astype(dtype))


@dataclass(frozen=True)
class IdentityFeatures(OutputFeatures):
    """The identity operator: each location has a feature of its own."""

    scales: Array

    def expand(self, T: Array) -> Array:
        return T * self.scales

    def contract(self, B: Array) -> Array:
        return B * self.scales

    def contract_conic(self, B: Expression) -> Expression:
        return B @ sparse.diags_array(self.scales)

    def at(self, rows: Array, columns: Array) -> Array:
        return (columns[:, None] == np.arange(len(self.scales))) * self.scales

    def leading(self, rank: int, dtype: type) -> OutputFeatures:
        return IdentityFeatures(self.scales.astype(dtype))  # no feature is negligible


@dataclass(frozen=True)
class RaggedFeatures(OutputFeatures):
    """Each curve has its own locations. ``matrix`` has a row for each observed entry."""

    matrix: Array
    observed: Array
    starts: Array  # the rows of curve i are starts[i]:starts[i + 1]

    @classmethod
    def of(cls, matrix: Array, observed: Array) -> RaggedFeatures:
        return cls(np.ascontiguousarray(matrix), observed, np.r_[0, observed.sum(axis=1).cumsum()])

    def expand(self, T: Array) -> Array:
        values = np.zeros(self.observed.shape, self.matrix.dtype)
        repeated = np.repeat(T, np.diff(self.starts), axis=0)
        values[self.observed] = np.einsum("ij,ij->i", repeated, self.matrix)
        return values

    def contract(self, B: Array) -> Array:
        by_curve = sparse.csr_array((B[self.observed], np.arange(len(self.matrix)), self.starts))
        return by_curve @ self.matrix

    def contract_conic(self, B: Expression) -> Expression:
        parts = np.split(self.matrix, self.starts[1:-1])
        operator = sparse.block_diag([sparse.coo_array(part.T) for part in parts])
        flat = sparse.csr_array(operator) @ B[np.nonzero(self.observed)]
        return cp.reshape(flat, (len(self.observed), self.matrix.shape[1]), order="C")

    def at(self, rows: Array, columns: Array) -> Array:
        return self.matrix[self.starts[rows] + self.observed.cumsum(axis=1)[rows, columns] - 1]

    def leading(self, rank: int, dtype: type) -> OutputFeatures:
        return RaggedFeatures(self.matrix[:, :rank].astype(dtype), self.observed, self.starts)

    def product_weights(self, weights: Weights) -> Array:
        return weights.table()  # there are none: other curves have no entry at these locations

    def __getitem__(self, rows: slice) -> OutputFeatures:
        starts = self.starts[rows.start : rows.stop + 1]
        matrix = self.matrix[starts[0] : starts[-1]]
        return RaggedFeatures(matrix, self.observed[rows], starts - starts[0])
