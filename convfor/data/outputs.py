"""What ``fit`` learns about Y: its labels, and where its columns lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config

from convfor.data.arrays import as_cells, as_outputs
from convfor.data.domains import Domain, Grid, OwnLocations, distinct_points
from convfor.data.frames import Labels, column_labels, is_index, is_pandas, objects
from convfor.data.labels import match_columns, places_among
from convfor.data.locations import Rulers, read_grid, read_labels, read_locations, warn_if_uneven
from convfor.data.notice import warn
from convfor.data.quadrature import even_grid
from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import Index

_NO_GRID = (
    "The training curves had their own locations, so there is no grid to predict "
    "on. Pass grid= or locations=. In cross-validation, enable scikit-learn's "
    "metadata routing and use the estimator's own score; cross_val_predict does not "
    "pass locations on to predict."
)


@dataclass(frozen=True, eq=False)
class OutputSchema:
    """How later curves, grids and locations are placed in the domain of training."""

    grid: Grid | None  # where the model predicts by default
    rulers: Rulers = ()  # empty if a saved model did not record them
    labels: Labels | None = None  # of the grid's locations, if Y's columns had any
    level_names: Labels = (None,)  # of those labels
    flat: bool = False  # Y was given as a vector
    own_locations: bool = False  # each training curve had its own locations
    by_label: bool = False  # the column labels are the locations
    guessed: bool = False  # the grid pools own locations, and its columns are not those of Y

    @classmethod
    def learn(
        cls,
        Y: ArrayLike,
        n: int,
        locations: ArrayLike | None,
        grid: ArrayLike | None,
        quadrature: ArrayLike,
    ) -> tuple[OutputSchema, Array, Domain]:
        """The schema of the training curves, the curves as a matrix, and their domain."""
        given = as_outputs(Y, n)
        curves, flat, labels = given.reshape(n, -1), given.ndim == 1, column_labels(Y)
        by_label = isinstance(grid, str) and grid == "columns"
        if locations is not None:
            if not (isinstance(quadrature, str) and quadrature == "uniform"):
                raise ValueError(
                    "locations needs quadrature='uniform': each observation counts equally."
                )
            own = OwnLocations(*_locations_of(Y, curves, locations, ()))
            default, guessed = _default_grid(grid, own)
            schema = cls(default, own.rulers, flat=flat, own_locations=True, guessed=guessed)
            return schema, curves, own
        if labels and str(labels[-1]).startswith("Unnamed: ") and np.isnan(curves[:, -1]).all():
            warn(
                f"Column {labels[-1]!r} of Y is empty, but counts as a location. If it comes from "
                "a separator at the end of each line of a file, drop it."
            )
        if grid is None:
            warn_if_uneven(labels, "Y")
        points, rulers = read_labels(labels, "Y") if by_label else read_grid(grid, curves.shape[1])
        domain = Grid.of(points, quadrature, rulers)
        names = tuple(Y.columns.names) if is_pandas(Y) and not flat else (None,)
        if flat and (name := getattr(Y, "name", None)) is not None:
            labels = (name,)
        return cls(domain, rulers, labels, names, flat, False, by_label), curves, domain

    def domain(
        self, n: int, grid: ArrayLike | None = None, locations: ArrayLike | None = None
    ) -> Domain:
        """Where to predict ``n`` curves."""
        if grid is not None and locations is not None:
            raise ValueError("Pass either grid or locations, not both.")
        if locations is not None:
            return OwnLocations(*read_locations(self._ticks(locations), n, None, self.rulers))
        if grid is None:
            return self._guessed_grid() if self.guessed else self._training_grid()
        if (places := self._labelled_places(grid)) is not None:
            return self._at(self._training_grid().points[places])
        return self._at(read_grid(self._ticks(grid), None, self.rulers)[0])

    def read(
        self, Y: ArrayLike, n: int, locations: ArrayLike | None = None, name: str = "Y"
    ) -> tuple[Array, Domain]:
        """Later curves and their domain. Columns that the training grid has take their places."""
        curves = as_outputs(Y, n, name).reshape(n, -1)
        if locations is not None:
            locations = self._ticks(locations)
            return curves, OwnLocations(*_locations_of(Y, curves, locations, self.rulers))
        if self.own_locations:
            raise ValueError(
                "The model was fitted with locations, so it needs the locations of Y too. In "
                "cross-validation, call sklearn.set_config(enable_metadata_routing=True) and "
                "pass params={'locations': locations}."
            )
        grid, places = self._place(column_labels(Y), name)
        if places is not None:
            spread = np.full((n, grid.width), np.nan)
            spread[:, places] = curves
            return spread, grid
        if curves.shape[1] != grid.width:
            raise ValueError(
                f"{name} has {curves.shape[1]} columns but the model was fitted to {grid.width}. "
                "Pass the same columns, with NaN at gaps, or give their locations."
            )
        return curves, grid

    def as_given(self, values: Array, Y: ArrayLike, locations: ArrayLike | None = None) -> Array:
        """A result for each entry that `read` returned, in the columns of Y as it was given."""
        places = None if locations is not None else self._place(column_labels(Y))[1]
        return values if places is None else values[:, places]

    def columns(self, grid: ArrayLike | None = None) -> Index:
        """The pandas Index that labels results on a grid, by default that of training."""
        import pandas as pd

        if is_index(grid):
            return grid
        if grid is None and self.labels is not None:
            index = pd.Index(list(self.labels))
            named = index.nlevels == len(self.level_names)
            return index.set_names(list(self.level_names)) if named else index
        table = self._training_grid().points if grid is None else as_cells(grid, "grid")
        axes = [pd.Index(list(axis)) for axis in np.atleast_1d(table).reshape(len(table), -1).T]
        return axes[0] if len(axes) == 1 else pd.MultiIndex.from_arrays(axes)

    def _training_grid(self) -> Grid:
        if self.grid is None:
            raise ValueError(_NO_GRID)
        return self.grid

    def _guessed_grid(self) -> Grid:
        # cross_val_predict routes the locations to fit, but then calls predict without them.
        if get_config()["enable_metadata_routing"]:
            raise ValueError(_NO_GRID)
        grid = self._training_grid()
        warn(
            f"The training curves had their own locations, so this predicts at all {grid.width} of "
            "those (grid_), and its columns do not match Y's. Pass grid= or locations=. "
            "cross_val_predict passes neither, so its result cannot be compared with Y."
        )
        return grid

    def _at(self, points: Array) -> Grid:
        if self.grid is None:
            return Grid.of(points, rulers=self.rulers)
        known = self.grid.points
        same = points.shape == known.shape and np.allclose(points, known, rtol=4e-16, atol=0)
        return self.grid if same else self.grid.at(points)

    def _place(self, labels: Labels | None, name: str = "Y") -> tuple[Grid, Array | None]:
        """The grid of a later table, and the place of each column on it unless they agree."""
        grid = self._training_grid()
        if labels is None or self.flat and len(labels) == 1 and not self.by_label:
            return grid, None
        if not self.by_label:
            return grid, match_columns(labels, self.labels, name)
        own = self._at(read_labels(labels, name, self.rulers)[0])
        if own is not grid:
            places = places_among(*(tuple(map(tuple, g.points.tolist())) for g in (own, grid)))
            if places is not None and len(set(places.tolist())) == len(places):
                return grid, places
        return own, None

    def _labelled_places(self, grid: ArrayLike) -> Array | None:
        """The training columns that ``grid`` names, where their labels are not their locations."""
        if self.labels is None or self.by_label or self.flat:
            return None
        table = objects(grid) if is_index(grid) else np.atleast_1d(as_cells(grid, "grid"))
        numeric = (grid if is_index(grid) else table).dtype.kind in "fiub"
        if table.ndim != 1 or not table.size or numeric and not is_index(grid):
            return None
        # Numbers could also be locations on a grid that the user gave, unless all labels are there.
        known = self._training_grid().points
        if (
            numeric
            and len(table) != len(known)
            and not np.array_equal(known, even_grid(len(known)))
        ):
            return None
        if numeric and type(table[0]) is not type(self.labels[0]):
            return None
        return places_among(tuple(table), self.labels)

    def _ticks(self, times: ArrayLike) -> ArrayLike:
        """Locations as a model without rulers was fitted to them: NumPy's times as raw counts."""
        if self.rulers or self.by_label or as_cells(times, "grid").dtype.kind not in "mM":
            return times
        return np.array(times, dtype=float)


def _locations_of(
    Y: ArrayLike, curves: Array, locations: ArrayLike, rulers: Rulers
) -> tuple[Array, Rulers]:
    """The locations of Y's entries. Two tables with the same labels are paired by them."""
    ours, theirs = column_labels(Y), column_labels(locations)
    if ours and theirs and len(ours) == len(theirs):
        places = places_among(ours, theirs)
        if places is not None:
            locations = as_cells(locations, "locations")[:, places]
    return read_locations(locations, len(curves), curves, rulers)


def _default_grid(grid: ArrayLike | None, own: OwnLocations) -> tuple[Grid | None, bool]:
    """The model's grid or else one that the locations come from, and whether it is a guess."""
    if isinstance(grid, str):
        raise ValueError(f"Pass either grid={grid!r} or locations, not both.")
    if grid is not None:
        d = read_grid(grid)[0].shape[1]
        if d != own.dimension:
            raise ValueError(f"grid has {d} coordinate(s) but locations has {own.dimension}.")
        return Grid.of(read_grid(grid, None, own.rulers)[0], rulers=own.rulers), False
    low, high = np.fmin.reduce(own.locations), np.fmax.reduce(own.locations)
    points = distinct_points(own.locations[own.given])[0]
    if not 0 < len(points) <= own.width:
        return None, False
    lined_up = np.array_equal(low, points) and np.array_equal(high, points)
    return Grid.of(points, rulers=own.rulers), not lined_up
