"""Where the entries of curves lie, for the functions that need to know."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from convfor.numerics import Array

Rows = slice | Array


@dataclass(frozen=True, eq=False)
class Sites:
    """The locations of a table's entries. On a line they ascend along each row.

    On a common grid, ``width`` is the number of locations in the user's grid, and ``columns`` are
    the indices of those that the table holds.
    """

    points: Array  # (1, m, d) on a common grid, else (n, m, d) with NaN at gaps
    columns: Array | None = None
    width: int = 0
    gaps: bool = True  # some entries may have no weight
    ranks: Array | None = None  # the place of each column in the user's grid, once it is sorted
    shuffled: bool = False  # the user's grid is not in order
    y: Array | None = None  # the observed values, with NaN at gaps, for a function that sees them
    origin: Array | None = None  # the fitted values at which a likelihood's residual is 0; else y
    free: Array | None = None  # in the image of a matrix: a basis of what the gaps can reach

    @classmethod
    def of(cls, grid: Array, columns: Array | None = None, gaps: bool = True) -> Sites:
        """Some ``columns`` of a grid of shape (m, d), or each curve's own grid (n, m, d)."""
        if grid.ndim == 3:
            return cls(grid, gaps=gaps)
        columns = np.arange(len(grid)) if columns is None else columns
        order = location_order(grid)
        return cls(
            grid[columns][None],
            columns,
            width=len(grid),
            gaps=gaps or len(columns) < len(grid),
            ranks=order.argsort()[columns],
            shuffled=bool((np.diff(order) < 0).any()),
        )

    @classmethod
    def even(cls, width: int, gaps: bool = True) -> Sites:
        """Locations spread evenly over [0, 1]."""
        return cls.of(np.linspace(0, 1, width)[:, None], gaps=gaps)

    @property
    def grid_size(self) -> int:
        """The number of locations in the user's grid, or else in a row of the table."""
        return self.width or self.points.shape[1]

    def rows(self, index: Rows) -> Sites:
        """The sites of some of the rows."""
        points = self.points if len(self.points) == 1 else self.points[index]
        tables = {"y": self.y, "origin": self.origin, "free": self.free}
        sliced: dict[str, Any] = {
            name: table[index] for name, table in tables.items() if table is not None
        }
        return replace(self, points=points, **sliced)

    def require_line(self, function: object) -> None:
        """Refuse a function that needs the locations to have an order, if they have none."""
        d = self.points.shape[2]
        if d > 1:
            raise ValueError(
                f"{function!r} needs locations on a line, but these have {d} coordinates. On a "
                "surface, use norms, Trend(0), weighted and of."
            )

    @cached_property
    def _steps(self) -> Array:
        """The distance from each entry on a line to the one before, reaching across gaps."""
        steps = np.diff(np.fmax.accumulate(self.points[..., 0], axis=1))
        return steps[~np.isnan(steps + self.points[:, 1:, 0])]

    @property
    def repeated(self) -> bool:
        """Whether some curve on a line has two entries at one location."""
        return not self._steps.all()

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbours on a line."""
        return float(np.median(self._steps[self._steps > 0])) if self._steps.any() else 1.0


def location_order(points: Array) -> Array:
    """The order of locations (..., m, d) along a line. On a surface they keep their own order."""
    keys = points[..., 0] if points.shape[-1] == 1 else np.zeros(points.shape[:-1])
    return np.argsort(keys, axis=-1, kind="stable")


def without_y(function: object) -> ValueError:
    """The error for a function that is given no observed values, and needs them."""
    return ValueError(
        f"{function!r} depends on the observed values as well as on the residuals y − f. "
        "Pass them as y=, in the shape of the residuals."
    )


def in_order(
    rows: Array, mu: Array, grid: ArrayLike | None, y: ArrayLike | None = None
) -> tuple[Array, Array, Sites, Array]:
    """A user's rows and measure in order of location, their sites, and the order that undoes it."""
    points = _read_grid(grid, rows.shape)
    gaps = not mu.all()
    if points.ndim == 3:
        points = np.where((mu > 0)[..., None], points, np.nan)
    if not (np.isfinite(points).all(axis=-1) | (mu == 0)).all():
        raise ValueError("grid holds NaN or infinity. Pass finite locations.")
    order = np.atleast_2d(location_order(points))

    def ordered(table: Array) -> Array:
        return np.take_along_axis(np.broadcast_to(table, rows.shape), order, 1)

    if points.ndim == 2:
        sites = Sites.of(points, order[0], gaps)
        measure = mu[..., order[0]]
    else:
        sites = Sites(np.take_along_axis(points, order[..., None], 1), gaps=gaps)
        measure = ordered(mu)
    if y is not None:
        y = np.atleast_2d(np.asarray(y, dtype=float))
        if y.shape != rows.shape or not (np.isfinite(y) | (mu == 0)).all():
            raise ValueError(f"y must hold a number for each entry of R, of shape {rows.shape}.")
        sites = replace(sites, y=ordered(np.where(mu > 0, y, np.nan)))
    return ordered(rows), measure, sites, np.argsort(order, axis=-1)


def _read_grid(grid: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Locations of shape (m, d) or (n, m, d), for a table of shape (n, m)."""
    m = shape[1]
    given = np.linspace(0, 1, m) if grid is None else np.asarray(grid)
    if given.dtype.kind in "mM":
        raise ValueError("grid holds times. Pass them as numbers, in the unit of your choice.")
    points = given.astype(float)
    if points.shape in ((m,), shape):
        return points[..., None]
    if points.size and points.shape[:-1] in ((m,), shape):
        return points
    raise ValueError(
        f"grid has shape {points.shape} but R has shape {shape}. "
        "Pass one location for each column of R, or for each entry."
    )


class Polyline:
    """The distinct observed locations of all rows, end to end, as *nodes*.

    A node that holds several entries has their weighted mean as its value. An *interval* joins
    two consecutive nodes of one row. In a table, it takes the place of the entry at its left end.
    """

    def __init__(self, sites: Sites | None, mu: Array, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.mu = np.broadcast_to(mu, shape)

        # For each observed entry.
        self.entries = np.flatnonzero(self.mu)
        points = (sites or Sites.even(shape[1])).points[..., 0]
        row = self.entries // shape[1]
        place = np.broadcast_to(points, shape).take(self.entries)
        fresh = np.ones(len(row), dtype=bool)
        fresh[1:] = (row[1:] != row[:-1]) | (place[1:] != place[:-1])
        self.pooled = not fresh.all()  # some node holds several entries
        self.node = fresh.cumsum() - 1
        self.weights = self.mu.take(self.entries).astype(float)

        # For each node.
        self.first = np.flatnonzero(fresh)
        self.row = row[self.first]
        self.place = place[self.first]
        self.mass = np.add.reduceat(self.weights, self.first) if self.pooled else self.weights

        # For each interval.
        self.left = np.flatnonzero(self.row[1:] == self.row[:-1])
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
        """The nearest curves that have mean zero and one value at each node, as `sources` gives."""
        values = self.values(A)
        for _ in range(2):  # the second pass takes out the rounding error of a large mean
            values = values - np.bincount(self.row, self.mass * values)[self.row]
        return self.curves(values)

    def jump_matrix(self, scale: Array | float = 1.0) -> sparse.sparray:
        """The map from R to ``table(scale * jumps(R))``, both flattened row by row."""
        shape = len(self.mass), self.mu.size
        shares = self.weights / self.mass[self.node]
        values = sparse.csr_array((shares, (self.node, self.entries)), shape)
        signs = np.outer([-1.0, 1.0], scale * np.ones(len(self.left))).ravel()
        places = np.tile(self.slots, 2), np.r_[self.left, self.right]
        return sparse.csr_array((signs, places), shape[::-1]) @ values
