"""The two kinds of domain: a grid that all curves share, and each curve's own locations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.locations import Ruler
from convfor.data.tables import as_numbers
from convfor.numerics import Array


class Domain(ABC):
    """Where the entries of an n × m table of curves lie.

    Attributes
    ----------
    locations : ndarray of shape (m, d) or (n, m, d)
    measure : ndarray of shape (m,)
        The weight of each column.
    rulers : tuple of Ruler
        How each coordinate was read from the user's labels. Empty for plain numbers.
    period : float or None
        The length after which a line repeats.
    shared : bool
        All curves have the same locations.
    """

    locations: Array
    measure: Array
    rulers: tuple[Ruler, ...]
    period: float | None
    shared: bool

    @property
    def dimension(self) -> int:
        """The number of coordinates of a location."""
        return self.locations.shape[-1]

    @property
    def width(self) -> int:
        """The number of columns, m."""
        return self.locations.shape[-2]

    def with_period(self, period: float | None) -> Self:
        """The same domain, known to repeat."""
        return replace(self, period=period)  # type: ignore[type-var]

    @abstractmethod
    def __getitem__(self, rows: Array | slice) -> Domain:
        """The domain of some of the curves."""

    @abstractmethod
    def in_order(self, observed: Array) -> tuple[Array, Domain]:
        """The columns that hold ``observed`` entries, in order of location, and their domain.

        The columns have the shape (k,) or, where each curve has its own order, (n, k). A surface
        has no order, so its columns stay as they are.
        """

    @abstractmethod
    def index(self, observed: Array) -> tuple[Array, Array]:
        """``points`` and ``place`` such that observed entry (i, j) is at ``points[place[i, j]]``.

        ``place`` broadcasts against the table.
        """

    @abstractmethod
    def tabulate(self, function: Callable[[Array], Array]) -> Array:
        """A function of points at every entry, to broadcast against the table; NaN at padding."""


@dataclass(frozen=True, eq=False)
class Grid(Domain):
    """Locations that all curves share. ``rule`` gives the measure of any other grid."""

    points: Array
    measure: Array
    rulers: tuple[Ruler, ...] = ()
    rule: str = "uniform"
    period: float | None = None

    shared = True

    @classmethod
    def of(
        cls, points: Array, quadrature: ArrayLike = "uniform", rulers: tuple[Ruler, ...] = ()
    ) -> Grid:
        """The grid of an m × d array, under a user's ``quadrature``."""
        rule = quadrature if isinstance(quadrature, str) else "uniform"
        return cls(points, quadrature_weights(quadrature, points), rulers, rule)

    @property
    def locations(self) -> Array:  # type: ignore[override]
        """The m × d points."""
        return self.points

    def at(self, points: Array) -> Grid:
        """The grid of other points, with the same rulers, rule and period."""
        rule = self.rule if points.shape[1] == 1 else "uniform"  # they need not form a mesh
        return replace(self, points=points, measure=quadrature_weights(rule, points))

    def __getitem__(self, rows: Array | slice) -> Domain:
        return self

    def in_order(self, observed: Array) -> tuple[Array, Domain]:
        columns = np.flatnonzero(observed.any(axis=0))
        if self.dimension == 1:
            columns = columns[np.argsort(self.points[columns, 0], kind="stable")]
        return columns, replace(self, points=self.points[columns], measure=self.measure[columns])

    def index(self, observed: Array) -> tuple[Array, Array]:
        return self.points, np.arange(self.width)[None]

    def tabulate(self, function: Callable[[Array], Array]) -> Array:
        return function(self.points)[None]


@dataclass(frozen=True, eq=False)
class OwnLocations(Domain):
    """Each curve's own locations, padded with NaN. Every observation counts equally."""

    locations: Array
    rulers: tuple[Ruler, ...] = ()
    period: float | None = None

    shared = False

    @property
    def measure(self) -> Array:  # type: ignore[override]
        """The weight 1 for each column."""
        return np.ones(self.width)

    @property
    def given(self) -> Array:
        """Which entries have a location."""
        return ~np.isnan(self.locations).any(axis=2)

    def __getitem__(self, rows: Array | slice) -> Domain:
        return replace(self, locations=self.locations[rows])

    def in_order(self, observed: Array) -> tuple[Array, Domain]:
        columns = np.flatnonzero(observed.any(axis=0))
        # On a surface all keys are 0, so only the padding moves to the end.
        keys = self.locations[:, columns, 0] * (self.dimension == 1)
        columns = columns[np.argsort(keys, axis=1, kind="stable")]
        locations = np.take_along_axis(self.locations, columns[..., None], axis=1)
        return columns, replace(self, locations=locations)

    def index(self, observed: Array) -> tuple[Array, Array]:
        place = np.zeros(observed.shape, dtype=int)
        points, place[observed] = distinct_points(self.locations[observed])
        return points, place

    def tabulate(self, function: Callable[[Array], Array]) -> Array:
        values = np.full(self.locations.shape[:2], np.nan)
        values[self.given] = function(self.locations[self.given])
        return values


def distinct_points(points: Array) -> tuple[Array, Array]:
    """The sorted distinct rows, and the place of each row among them."""
    if points.shape[1] == 1:  # much faster than comparing rows
        values, index = np.unique(points[:, 0], return_inverse=True)
        return values[:, None], index
    values, index = np.unique(points, axis=0, return_inverse=True)
    return values, index.ravel()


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
    values = as_numbers(weights, name)
    if values.shape != shape:
        raise ValueError(
            f"{name} has shape {values.shape}, expected {shape}. Pass one weight for each {item}."
        )
    for bad in np.argwhere(~np.isfinite(values) | (values < 0)):
        raise ValueError(
            f"{name} must be finite and non-negative, but entry {', '.join(map(str, bad))} is "
            f"{values[*bad]:g}. Give 0 to what should not count."
        )
    if not values.any():
        raise ValueError(f"{name} must hold at least one non-zero weight; all weights are zero.")
    return values


def _cell_widths(sorted_values: Array) -> Array:
    """The length of the stretch that is nearest to each value; 1 for a single value."""
    gaps = np.diff(sorted_values)
    return (np.r_[gaps, 0] + np.r_[0, gaps]) / 2 if len(gaps) else np.ones(1)
