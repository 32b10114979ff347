"""Where the entries of curves lie, for the functions that need to know."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convfor.numerics import Array

Rows = slice | Array


@dataclass(frozen=True, eq=False)
class Sites:
    """The locations of a table's entries. On a line they ascend along each row.

    On a common grid, the table holds some ``columns`` of the user's, which had ``width`` of them.
    """

    points: Array  # (1, m, d) on a common grid, else (n, m, d) with NaN at gaps
    columns: Array | None = None
    width: int = 0
    gaps: bool = True  # some entries may have no weight
    ranks: Array | None = None  # of the columns, in the user's whole grid put in order
    shuffled: bool = False  # the user's grid is not in order
    y: Array | None = None  # the observed values, with NaN at gaps, for a function that sees them
    origin: Array | None = None  # the fitted values at which a likelihood's residual is 0; else y

    @classmethod
    def of(cls, grid: Array, columns: Array | None = None, gaps: bool = True) -> Sites:
        """Some ``columns`` of a grid of shape (m, d), or each curve's own grid (n, m, d)."""
        if grid.ndim == 3:
            return cls(grid, gaps=gaps)
        columns = np.arange(len(grid)) if columns is None else columns
        order = np.argsort(grid[:, 0] * (grid.shape[1] == 1), kind="stable")
        ranks, shuffled = order.argsort()[columns], bool((np.diff(order) < 0).any())
        gaps = gaps or len(columns) < len(grid)
        return cls(grid[columns][None], columns, len(grid), gaps, ranks, shuffled)

    @classmethod
    def even(cls, width: int) -> Sites:
        """Locations spread evenly over [0, 1]."""
        return cls.of(np.linspace(0, 1, width)[:, None])

    def rows(self, index: Rows) -> Sites:
        """The sites of some of the rows."""
        points = self.points if len(self.points) == 1 else self.points[index]
        y, origin = (None if table is None else table[index] for table in (self.y, self.origin))
        return replace(self, points=points, y=y, origin=origin)

    def require_line(self, function: object) -> None:
        """Refuse a function that needs the locations to have an order, if they have none."""
        if (d := self.points.shape[2]) > 1:
            raise ValueError(
                f"{function!r} needs locations on a line, but these have {d} coordinates. On a "
                "surface, use norms, Trend(0) and weighted."
            )

    @cached_property
    def _steps(self) -> Array:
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
    points, gaps = _read_grid(grid, rows.shape), not mu.all()
    if points.ndim == 3:
        points = np.where((mu > 0)[..., None], points, np.nan)
    if not (np.isfinite(points).all(axis=-1) | (mu == 0)).all():
        raise ValueError("grid holds NaN or infinity. Pass finite locations.")
    keys = points[..., 0] if points.shape[-1] == 1 else np.zeros(points.shape[:-1])
    order = np.atleast_2d(np.argsort(keys, axis=-1, kind="stable"))

    def ordered(table: Array) -> Array:
        return np.take_along_axis(np.broadcast_to(table, rows.shape), order, 1)

    if points.ndim == 2:
        sites, measure = Sites.of(points, order[0], gaps), mu[..., order[0]]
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
