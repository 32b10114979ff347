"""The observed points of curves on a line, and the intervals between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpttrf, dpttrs

from convfor.functions.conic import Expression, cp
from convfor.functions.sites import Sites
from convfor.numerics import Array


class Polyline:
    """The distinct observed locations of all rows, end to end, as *nodes*.

    A node that holds several entries has their weighted mean as its value. An *interval* joins
    two consecutive nodes of one row. In a table, it takes the place of the entry at its left end.
    """

    def __init__(self, sites: Sites | None, mu: Array, shape: tuple[int, ...]) -> None:
        self.shape, self.mu = shape, np.broadcast_to(mu, shape)
        self.entries = np.flatnonzero(self.mu)
        points = (sites or Sites.even(shape[1])).points[..., 0]
        row, place = self.entries // shape[1], np.broadcast_to(points, shape).take(self.entries)
        fresh = np.ones(len(row), dtype=bool)
        fresh[1:] = (row[1:] != row[:-1]) | (place[1:] != place[:-1])
        self.first, self.pooled = np.flatnonzero(fresh), not fresh.all()
        self.node = fresh.cumsum() - 1  # of each entry
        self.row, self.place = row[self.first], place[self.first]  # of each node
        self.weights = self.mu.take(self.entries).astype(float)
        self.mass = np.add.reduceat(self.weights, self.first) if self.pooled else self.weights
        self.left = np.flatnonzero(self.row[1:] == self.row[:-1])  # of each interval
        self.right = self.left + 1
        self.slots = self.entries[self.first[self.right] - 1]
        self.lengths = self.place[self.right] - self.place[self.left]

    @cached_property
    def spans(self) -> Array:
        """For each interval, the length of its whole curve."""
        row = self.row[self.left]
        return np.bincount(row, self.lengths)[row] if len(row) else self.lengths

    def values(self, R: Array) -> Array:
        """The value at each node."""
        values = R.take(self.entries).astype(float, copy=False)
        if self.pooled:
            return np.add.reduceat(self.weights * values, self.first) / self.mass
        return values

    def curves(self, values: Array) -> Array:
        """The table that has these values at the nodes, and zeros at gaps."""
        table = np.zeros(self.mu.size)
        table[self.entries] = values[self.node] if self.pooled else values
        return table.reshape(self.shape)

    def moved(self, R: Array, values: Array) -> Array:
        """``R`` with these values at the nodes. Entries that share one keep their differences."""
        return R + self.curves(values - self.values(R)) if self.pooled else self.curves(values)

    def table(self, values: Array, fill: float = 0.0) -> Array:
        """One value for each interval, as a table."""
        table = np.full(self.mu.size, fill)
        table[self.slots] = values
        return table.reshape(self.shape)

    def jumps(self, R: Array) -> Array:
        """The change of ``R`` over each interval."""
        values = self.values(R)
        return (values[1:] - values[:-1]).take(self.left)

    def climbing(self, jumps: Array) -> Array:
        """The curves of mean zero that have these jumps."""
        table = self.table(jumps)
        return self.balanced(table.cumsum(axis=1) - table)

    def sources(self, flows: Array) -> Array:
        """The adjoint of `jumps` under μ: the a for which ⟨a, r⟩ = Σ flows · jumps(r)."""
        net = np.zeros(len(self.mass))
        net[self.right] = flows
        net[:-1] -= net[1:]  # nothing flows into the first node of a row
        return self.curves(net / self.mass)

    def flows(self, A: Array) -> Array:
        """The inverse of `sources`, on balanced curves."""
        return -(self.mu * A).cumsum(axis=1).take(self.slots)

    def balanced(self, A: Array) -> Array:
        """The nearest result of `sources`: it has mean zero, and one value at each node."""
        values = self.values(A)
        for _ in range(2):  # the second pass takes out the rounding error of a large mean
            values = values - np.bincount(self.row, self.mass * values)[self.row]
        return self.curves(values)

    def relaxation(
        self, compliance: Array
    ) -> Callable[[Array, Array | float], tuple[Array, Array]]:
        """The map from r and d to the u that minimises ‖u − r‖² + Σ (jumps(u) − d)² / compliance.

        It also gives the flows (jumps(u) − d) / compliance. They solve a tridiagonal system whose
        condition does not depend on the compliance.
        """
        count, left, right = len(self.left), 1 / self.mass[self.left], 1 / self.mass[self.right]
        # LAPACK wants two equations at least, so two idle ones follow.
        diagonal, beside, target = np.ones(count + 2), np.zeros(count + 1), np.zeros(count + 2)
        diagonal[:count] = left + right + compliance
        beside[:count] = -right * (np.diff(self.left, append=-1) == 1)
        factors = dpttrf(diagonal, beside)[:2]

        def relaxed(R: Array, jumps: Array | float) -> tuple[Array, Array]:
            np.subtract(self.jumps(R), jumps, out=target[:count])
            flows = dpttrs(*factors, target)[0][:count]
            return R - self.sources(flows), flows

        return relaxed

    def conic_jumps(self, R: Expression, scale: Array | float = 1.0) -> Expression:
        """``table(scale * jumps(R))`` for a CVXPY expression."""
        return self._applied(self._matrix(scale), R)

    def conic_sources(self, B: Expression, scale: Array | float = 1.0) -> Expression:
        """``sources(scale * flows)`` for a CVXPY expression B, the table of the flows."""
        inverse = np.zeros(self.mu.size)
        inverse[self.entries] = 1 / self.weights
        return self._applied(sparse.diags_array(inverse) @ self._matrix(scale).T, B)

    def _matrix(self, scale: Array | float) -> sparse.sparray:
        size, nodes = self.mu.size, len(self.mass)
        shares = self.weights / self.mass[self.node]
        values = sparse.csr_array((shares, (self.node, self.entries)), (nodes, size))
        signs = np.outer([-1.0, 1.0], scale * np.ones(len(self.left))).ravel()
        places = np.tile(self.slots, 2), np.r_[self.left, self.right]
        return sparse.csr_array((signs, places), (size, nodes)) @ values

    def _applied(self, matrix: sparse.sparray, table: Expression) -> Expression:
        return cp.reshape(matrix @ cp.vec(table, order="C"), self.shape, order="C")
