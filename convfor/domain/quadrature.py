"""Checks of the locations of a grid, and the measure on them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..numerics import Array


def as_grid(grid: ArrayLike | None, m: int | None = None) -> Array:
    """Locations as an m × d array; ``None`` spreads ``m`` of them over [0, 1]."""
    if grid is None and m is not None:
        return (np.arange(m) / max(m - 1, 1))[:, None]
    try:
        points = np.array(grid, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"grid must be an array of numbers, or 'columns' in the constructor; got {grid!r}."
        ) from error
    if points.ndim > 2 or not points.size:
        raise ValueError(f"grid has shape {points.shape}. Pass m locations, or an m × d array.")
    if m is not None and len(points) != m:
        raise ValueError(
            f"Y has {m} columns but grid has {len(points)} locations. "
            "Pass one location for each column of Y."
        )
    if not np.isfinite(points).all():
        raise ValueError("grid holds NaN or infinity. Pass finite locations.")
    return points.reshape(len(points), -1)


def quadrature_weights(quadrature: ArrayLike, grid: Array) -> Array:
    """The measure of each location, summing to 1."""
    m = len(grid)
    if not isinstance(quadrature, str):
        weights = as_weights(quadrature, m, "quadrature", "location of the grid")
        return weights / weights.sum()
    if quadrature == "uniform":
        return np.full(m, 1 / m)
    if quadrature != "trapezoid":
        raise ValueError(
            f"Unknown quadrature {quadrature!r}. Pass 'uniform', 'trapezoid' or {m} weights."
        )
    axes = [np.unique(axis, return_inverse=True) for axis in grid.T]
    distinct, place, repeats = np.unique(grid, axis=0, return_inverse=True, return_counts=True)
    if np.prod([float(len(values)) for values, _ in axes]) != len(distinct):
        raise ValueError(
            "quadrature='trapezoid' needs a line or a full rectangular mesh. "
            "For scattered locations pass the area of each as quadrature."
        )
    weights = np.prod([_cell_widths(values)[index] for values, index in axes], axis=0)
    weights /= repeats[place.ravel()]
    return weights / weights.sum()


def as_weights(weights: ArrayLike, count: int, name: str, item: str) -> Array:
    """Check a user's non-negative weights, one for each ``item``."""
    values = np.asarray(weights, dtype=float)
    if values.shape != (count,):
        raise ValueError(
            f"{name} has shape {values.shape}, expected ({count},). "
            f"Pass one weight for each {item}."
        )
    if not (np.isfinite(values).all() and (values >= 0).all()):
        raise ValueError(f"{name} must be finite and non-negative.")
    if not values.any():
        raise ValueError(f"{name} must hold at least one non-zero weight; all weights are zero.")
    return values


def _cell_widths(sorted_values: Array) -> Array:
    if len(sorted_values) == 1:
        return np.ones(1)
    gaps = np.diff(sorted_values)
    return (np.r_[gaps, 0] + np.r_[0, gaps]) / 2
