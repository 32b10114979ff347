"""The default grid, and the measure on the locations of any."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from convfor.numerics import Array


def even_grid(m: int) -> Array:
    """An m × 1 array of locations spread over [0, 1]."""
    return (np.arange(m) / max(m - 1, 1))[:, None]


def quadrature_weights(quadrature: ArrayLike, grid: Array) -> Array:
    """The measure of each location, summing to 1."""
    m = len(grid)
    if not isinstance(quadrature, str):
        weights = as_weights(quadrature, (m,), "quadrature", "location of the grid")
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


def as_weights(weights: ArrayLike, shape: tuple[int, ...], name: str, item: str) -> Array:
    """Check a user's non-negative weights, one for each ``item``."""
    values = np.asarray(weights, dtype=float)
    if values.shape != shape:
        raise ValueError(
            f"{name} has shape {values.shape}, expected {shape}. Pass one weight for each {item}."
        )
    if len(bad := np.argwhere(~np.isfinite(values) | (values < 0))):
        raise ValueError(
            f"{name} must be finite and non-negative, but entry {', '.join(map(str, bad[0]))} is "
            f"{values[*bad[0]]:g}. Give 0 to what should not count."
        )
    if not values.any():
        raise ValueError(f"{name} must hold at least one non-zero weight; all weights are zero.")
    return values


def _cell_widths(sorted_values: Array) -> Array:
    if len(sorted_values) == 1:
        return np.ones(1)
    gaps = np.diff(sorted_values)
    return (np.r_[gaps, 0] + np.r_[0, gaps]) / 2
