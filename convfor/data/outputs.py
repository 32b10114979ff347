"""What ``fit`` learns about Y: its labels, where its columns lie, and which output each holds."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config

from convfor.data.domains import Domain, Grid, OwnLocations, distinct_points
from convfor.data.labels import Labels, match_columns, places_among
from convfor.data.locations import (
    Rulers,
    even_grid,
    read_grid,
    read_labels,
    read_locations,
    warn_if_uneven,
)
from convfor.data.notice import warn
from convfor.data.rows import group_codes
from convfor.data.tables import (
    NUMERIC,
    Table,
    as_cells,
    as_outputs,
    as_table,
    column_labels,
    objects,
    read_table,
)
from convfor.data.variables import column_owners
from convfor.numerics import Array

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
    rulers: Rulers = ()
    labels: Labels | None = None  # of the grid's locations, if Y's columns had any
    level_names: Labels = (None,)  # of those labels
    flat: bool = False  # Y was given as a vector
    own_locations: bool = False  # each training curve had its own locations
    by_label: bool = False  # the column labels are the locations
    guessed: bool = False  # the grid pools the curves' locations, and its columns are not Y's

    @classmethod
    def learn(
        cls,
        Y: Table,
        n: int,
        locations: ArrayLike | None,
        grid: ArrayLike | None,
        quadrature: ArrayLike,
    ) -> tuple[OutputSchema, Array, Domain]:
        """The schema of the training curves, the curves as a matrix, and their domain."""
        Y = as_table(Y, "Y")
        curves = as_outputs(Y, n).reshape(n, -1)
        flat = np.ndim(Y) == 1
        if locations is not None:
            if not (isinstance(quadrature, str) and quadrature == "uniform"):
                raise ValueError(
                    "locations needs quadrature='uniform': each observation counts equally."
                )
            places = _own_locations(Y, curves, locations, ())
            default, guessed = _default_grid(grid, places)
            schema = cls(default, places.rulers, flat=flat, own_locations=True, guessed=guessed)
            return schema, curves, places
        labels = column_labels(Y)
        if labels and str(labels[-1]).startswith("Unnamed: ") and np.isnan(curves[:, -1]).all():
            warn(
                f"Column {labels[-1]!r} of Y is empty, but counts as a location. If it comes from "
                "a separator at the end of each line of a file, drop it."
            )
        if grid is None:
            warn_if_uneven(labels, "Y")
        by_label = isinstance(grid, str) and grid == "columns"
        points, rulers = read_labels(labels, "Y") if by_label else read_grid(grid, curves.shape[1])
        domain = Grid.of(points, quadrature, rulers)
        if isinstance(Y, pd.Series) and Y.name is not None:
            labels = (Y.name,)
        return cls(domain, rulers, labels, _level_names(Y), flat, False, by_label), curves, domain

    def domain(
        self, n: int, grid: ArrayLike | None = None, locations: ArrayLike | None = None
    ) -> Domain:
        """Where to predict ``n`` curves."""
        if grid is not None and locations is not None:
            raise ValueError("Pass either grid or locations, not both.")
        if locations is not None:
            return OwnLocations(*read_locations(locations, n, None, self.rulers))
        if grid is None:
            return self._pooled_grid() if self.guessed else self._training_grid()
        places = self._labelled_places(grid)
        if places is not None:
            return self._at(self._training_grid().points[places])
        return self._at(read_grid(grid, None, self.rulers)[0])

    def read(
        self, Y: Table, n: int, locations: ArrayLike | None = None, name: str = "Y"
    ) -> tuple[Array, Domain]:
        """Later curves and their domain. Columns that the training grid has take their places."""
        Y = as_table(Y, name)
        curves = as_outputs(Y, n, name).reshape(n, -1)
        if locations is not None:
            return curves, _own_locations(Y, curves, locations, self.rulers)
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

    def as_given(self, values: Array, Y: Table, locations: ArrayLike | None = None) -> Array:
        """A result for each entry that `read` returned, in the columns of Y as it was given."""
        places = None if locations is not None else self._place(column_labels(Y))[1]
        return values if places is None else values[:, places]

    def columns(self, grid: ArrayLike | None = None) -> pd.Index:
        """The labels of results on a grid, by default that of training."""
        if isinstance(grid, pd.Index):
            return grid
        if grid is None and self.labels is not None:
            return _index(self.labels, self.level_names)
        table = np.atleast_1d(self._training_grid().points if grid is None else as_cells(grid))
        axes = [pd.Index(list(axis)) for axis in table.reshape(len(table), -1).T]
        return axes[0] if len(axes) == 1 else pd.MultiIndex.from_arrays(axes)

    def _training_grid(self) -> Grid:
        """The default grid, or an error if the model has none."""
        if self.grid is None:
            raise ValueError(_NO_GRID)
        return self.grid

    def _pooled_grid(self) -> Grid:
        """All the locations that training curves had, with a warning that Y's columns differ."""
        # cross_val_predict routes the locations to fit, but then calls predict without them.
        if self.grid is None or get_config()["enable_metadata_routing"]:
            raise ValueError(_NO_GRID)
        warn(
            "The training curves had their own locations, so this predicts at all "
            f"{self.grid.width} of those (grid_), and its columns do not match Y's. Pass grid= or "
            "locations=. cross_val_predict passes neither, so its result cannot be compared with Y."
        )
        return self.grid

    def _at(self, points: Array) -> Grid:
        """The grid of some points: that of training, if they are its points up to rounding."""
        if self.grid is None:
            return Grid.of(points, rulers=self.rulers)
        known = self.grid.points
        same = points.shape == known.shape and np.allclose(points, known, rtol=4e-16, atol=0)
        return self.grid if same else self.grid.at(points)

    def _place(self, labels: Labels | None, name: str = "Y") -> tuple[Grid, Array | None]:
        """The grid of a later table, and the place of each column on it unless they agree."""
        grid = self._training_grid()
        if labels is None or (self.flat and len(labels) == 1 and not self.by_label):
            return grid, None
        if not self.by_label:
            return grid, match_columns(labels, self.labels, name)
        named = self._at(read_labels(labels, name, self.rulers)[0])
        if named is not grid:
            places = places_among(*(tuple(map(tuple, g.points.tolist())) for g in (named, grid)))
            if places is not None and len(set(places.tolist())) == len(places):
                return grid, places
        return named, None

    def _labelled_places(self, grid: ArrayLike) -> Array | None:
        """The training columns that ``grid`` names, where their labels are not their locations."""
        if self.labels is None or self.by_label or self.flat:
            return None
        is_index = isinstance(grid, pd.Index)
        cells = np.atleast_1d(as_cells(grid, "grid"))
        table = objects(pd.Index(grid)) if is_index else cells
        if table.ndim != 1 or not table.size:
            return None
        if cells.dtype.kind in NUMERIC:
            # Numbers could also be locations on a grid that the user gave. They count as labels
            # in an Index of the labels' own type, if it has them all or there is no such grid.
            known = self._training_grid().points
            clear = len(table) == len(known) or np.array_equal(known, even_grid(len(known)))
            if not (is_index and clear and type(table[0]) is type(self.labels[0])):
                return None
        return places_among(tuple(table), self.labels)


def _level_names(table: object) -> Labels:
    return tuple(table.columns.names) if isinstance(table, pd.DataFrame) else (None,)


def _index(labels: Labels, level_names: Labels) -> pd.Index:
    """Column labels as pandas holds them."""
    index = pd.Index(list(labels))
    return index.set_names(list(level_names)) if index.nlevels == len(level_names) else index


def _own_locations(Y: Table, curves: Array, locations: ArrayLike, rulers: Rulers) -> OwnLocations:
    """The locations of Y's entries. Two tables with the same labels are paired by them."""
    locations = as_table(locations, "locations")
    ours, theirs = map(column_labels, (Y, locations))
    places = places_among(ours, theirs) if ours and theirs and len(ours) == len(theirs) else None
    if places is not None:
        locations = as_cells(locations)[:, places]
    return OwnLocations(*read_locations(locations, len(curves), curves, rulers))


def _default_grid(grid: ArrayLike | None, domain: OwnLocations) -> tuple[Grid | None, bool]:
    """Where to predict by default, and whether its columns differ from those of Y.

    That is the user's grid. Without one it is all distinct locations, if there are no more of them
    than Y has columns.
    """
    if isinstance(grid, str):
        raise ValueError(f"Pass either grid={grid!r} or locations, not both.")
    if grid is not None:
        return Grid.of(read_grid(grid, None, domain.rulers)[0], rulers=domain.rulers), False
    points = distinct_points(domain.locations[domain.given])[0]
    if not 0 < len(points) <= domain.width:
        return None, False
    # The columns line up with the points if each holds one location, in all of its rows.
    extremes = (np.fmin.reduce(domain.locations), np.fmax.reduce(domain.locations))
    lined_up = all(np.array_equal(each, points) for each in extremes)
    return Grid.of(points, rulers=domain.rulers), not lined_up


@dataclass(frozen=True)
class OutputLayout:
    """Which output each column belongs to, in a Y that holds several curves side by side."""

    owners: Labels
    labels: Labels | None  # of Y's columns
    level_names: Labels  # of those labels

    @classmethod
    def of(cls, Y: Table, outputs: object) -> OutputLayout:
        """From the parameter ``outputs``, or else from the first of two levels of labels."""
        table = _side_by_side(Y, "Y")
        owners = column_owners(column_labels(table), outputs, table.shape[1], "Y")
        if owners is None:
            raise ValueError(
                "MultiCurveRegressor needs the output of each column of Y. Pass a DataFrame "
                "with (output, location) columns, as pandas.concat({'a': A, 'b': B}, axis=1) "
                "makes, or name each column's output with outputs=."
            )
        return cls(owners, column_labels(table), _level_names(table))

    @property
    def names(self) -> list[Hashable]:
        """The outputs, in the order of their first columns."""
        return list(dict.fromkeys(self.owners))

    @property
    def order(self) -> Array:
        """Where each column of Y stands when the outputs are laid side by side."""
        return np.argsort(np.argsort(group_codes(self.owners), kind="stable"))

    def places(self, table: Table, name: str) -> Array:
        """Which column of Y each column of a later table is."""
        given = _side_by_side(table, name)
        places = match_columns(column_labels(given), self.labels, name)
        if places is None and given.shape[1] != len(self.owners):
            raise ValueError(
                f"{name} has {given.shape[1]} columns, but the outputs have {len(self.owners)} "
                "together. Pass all columns of Y, with NaN at gaps."
            )
        return np.arange(len(self.owners)) if places is None else places

    def parts(self, table: Table | None, name: str) -> list[Table | None]:
        """Each output's columns of a table like Y. A labelled table may lack some: None."""
        if table is None:
            return [None] * len(self.names)
        given = _side_by_side(table, name)
        numbers = group_codes(self.owners)[self.places(given, name)]
        return [_columns(given, np.flatnonzero(numbers == k)) for k in range(len(self.names))]

    def frame(self, frames: list[pd.DataFrame], as_trained: bool) -> pd.DataFrame:
        """The outputs' results as one table; ``as_trained``, with the columns of Y."""
        table = pd.concat(frames, axis=1, keys=self.names)
        if not as_trained:
            return table
        table = table.iloc[:, self.order]
        return (
            table.set_axis(_index(self.labels, self.level_names), axis=1) if self.labels else table
        )


def _side_by_side(data: Table, name: str) -> Array | pd.DataFrame:
    """A table that holds the columns of several outputs."""
    table = read_table(data, name)
    if np.ndim(table) < 2:
        raise ValueError(f"{name} must be a table with the columns of all outputs, side by side.")
    return table


def _columns(table: Array | pd.DataFrame, positions: Array) -> Table | None:
    """Some columns, without the level of their labels that names the output."""
    part = table.take(positions, axis=1)
    labels = getattr(part, "columns", None)
    if isinstance(labels, pd.MultiIndex) and len(labels.unique(0)) == 1:
        part = pd.DataFrame(part).droplevel(0, axis=1)
    return part if len(positions) else None
