"""The two kinds of domain: a grid that all curves share, and each curve's own locations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.quadrature import quadrature_weights
from convfor.data.ruler import Ruler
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
        """The points."""
        return self.points

    def at(self, points: Array) -> Grid:
        """The grid of other points in the same domain."""
        if np.array_equal(points, self.points):
            return self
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
        """Ones."""
        return np.ones(self.width)

    @property
    def given(self) -> Array:
        """Which entries have a location."""
        return ~np.isnan(self.locations).any(axis=2)

    def __getitem__(self, rows: Array | slice) -> Domain:
        return replace(self, locations=self.locations[rows])

    def in_order(self, observed: Array) -> tuple[Array, Domain]:
        columns = np.flatnonzero(observed.any(axis=0))
        keys = self.locations[:, columns, 0] * (self.dimension == 1)
        columns = columns[np.argsort(keys, axis=1, kind="stable")]
        locations = np.take_along_axis(self.locations, columns[..., None], axis=1)
        return columns, replace(self, locations=locations)

    def index(self, observed: Array) -> tuple[Array, Array]:
        place = np.zeros(observed.shape, dtype=int)
        points, place[observed] = distinct_points(self.locations[observed])
        return points, place

    def tabulate(self, function: Callable[[Array], Array]) -> Array:
        values, given = np.full(self.locations.shape[:2], np.nan), self.given
        values[given] = function(self.locations[given])
        return values


def distinct_points(points: Array) -> tuple[Array, Array]:
    """The sorted distinct rows, and the place of each row among them."""
    if points.shape[1] == 1:  # much faster than comparing rows
        values, index = np.unique(points[:, 0], return_inverse=True)
        return values[:, None], index
    values, index = np.unique(points, axis=0, return_inverse=True)
    return values, index.ravel()
