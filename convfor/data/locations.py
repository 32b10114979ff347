"""Locations from wherever users put them: column labels, ``grid=`` and ``locations=``."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import as_cells, as_numbers, check_header, refuse_infinity
from convfor.data.frames import Labels, is_frame, objects
from convfor.data.labels import are_positions
from convfor.data.notice import warn
from convfor.data.quadrature import even_grid
from convfor.data.ruler import Ruler, read_points
from convfor.data.times import parse, unreadable
from convfor.numerics import Array

Rulers = tuple[Ruler, ...]


def read_labels(labels: Labels | None, name: str, rulers: Rulers = ()) -> tuple[Array, Rulers]:
    """The m × d locations that a table's column labels name."""
    if labels is None:
        raise ValueError(
            f"grid='columns' reads the column labels of {name}, but {name} has none. "
            "Pass a DataFrame, or give the locations themselves as grid."
        )
    what, table = f"the column labels of {name}", _coordinates(objects(labels))
    if table.shape[1] > 1 and all(parse(label)[0] == "name" for label in table[:, 0]):
        raise ValueError(_several_curves(table[0, 0], name))
    points, rulers = read_points(table, what, rulers, ordered=True)
    if (missing := np.isnan(points).any(axis=1)).any():
        raise unreadable(labels[missing.argmax()], what)
    return points, rulers


def locations_in(labels: Labels | None) -> Array | None:
    """The places on a line that labels name, or None if they are names."""
    try:
        points = read_labels(labels, "the table")[0]
    except ValueError:
        return None
    return points[:, 0] if points.shape[1] == 1 else None


def read_grid(
    grid: ArrayLike | None, m: int | None = None, rulers: Rulers = ()
) -> tuple[Array, Rulers]:
    """A ``grid`` argument as an m × d array; ``None`` spreads ``m`` locations over [0, 1]."""
    if grid is None and m is not None:
        return even_grid(m), (Ruler(),)
    if grid is None or isinstance(grid, str) and parse(grid)[0] == "name":
        raise ValueError(
            f"grid must be an array of numbers, or 'columns' in the constructor; got {grid!r}."
        )
    table = np.atleast_1d(as_cells(grid, "grid"))
    if table.ndim > 2 or not table.size:
        raise ValueError(f"grid has shape {table.shape}. Pass m locations, or an m × d array.")
    table = _coordinates(table) if table.ndim == 1 else table
    points, rulers = read_points(table, "grid", rulers, ordered=True)
    if m is not None and len(points) != m:
        raise ValueError(
            f"Y has {m} columns but grid has {len(points)} locations. "
            "Pass one location for each column of Y."
        )
    if not np.isfinite(points).all():
        raise ValueError("grid holds NaN or infinity. Pass finite locations.")
    return points.copy(), rulers


def read_locations(
    locations: ArrayLike, n: int, Y: Array | None = None, rulers: Rulers = ()
) -> tuple[Array, Rulers]:
    """Each curve's own locations as an n × m × d array, padded with NaN."""
    if is_frame(locations):
        check_header(locations, "locations")
    masked = np.ma.isMaskedArray(locations)
    table = as_numbers(locations, "locations") if masked else as_cells(locations, "locations")
    if table.ndim == 1 and (Y is None or Y.shape[1] == 1):
        table = table[:, None]
    wanted = (n,) if Y is None else Y.shape
    if table.ndim not in (2, 3) or table.shape[: len(wanted)] != wanted or not table.size:
        expected = f"X has {n} rows" if Y is None else f"Y has shape {Y.shape}"
        raise ValueError(
            f"locations has shape {table.shape} but {expected}. Pass a row of locations for "
            "each curve, padded with NaN, or use grid for locations that all curves share."
        )
    points, rulers = read_points(table.reshape(n * table.shape[1], -1), "locations", rulers)
    values = points.reshape(*table.shape[:2], -1)
    refuse_infinity(values, locations, "locations")
    if Y is not None and (lost := np.isnan(values).any(axis=2) & ~np.isnan(Y)).any():
        row, column = np.argwhere(lost)[0]
        raise ValueError(
            f"Y has a value in row {row}, column {column}, but its location is NaN. "
            "Give the location, or set the value to NaN."
        )
    return values, rulers


def warn_if_uneven(labels: Labels | None, name: str) -> None:
    """Warn if column labels name locations that an even grid would misplace."""
    if labels is None or len(labels) < 3 or are_positions(labels):
        return
    table, points = _coordinates(objects(labels)), locations_in(labels)
    if table.shape[1] > 1:
        message = (
            f"{name} has several levels of column labels, but with no grid its columns are taken "
            'as one evenly spaced curve. For a surface, pass grid="columns". For several curves, '
            f"use MultiCurveRegressor, or fit a model to each, such as {name}[{table[0, 0]!r}]."
        )
    elif points is not None and _is_uneven(points):
        message = (
            f"The column labels of {name} are unevenly spaced, but with no grid the columns "
            'are taken as evenly spaced. Pass grid="columns" to use the labels.'
        )
    elif points is None and _sorted_as_text(list(table[:, 0])):
        message = (
            f"The columns of {name} are sorted as text, so that 10 comes before 2, but they are "
            "taken to be in order of location. Sort them by their numbers, or pass a grid."
        )
    else:
        return
    warn(message)


def _is_uneven(points: Array) -> bool:
    even = np.linspace(points[0], points[-1], len(points))
    # Labels are often rounded, by a fraction of the step.
    return bool(np.abs(points - even).max() > 0.1 * abs(even[1] - even[0]))


def _sorted_as_text(labels: list[str]) -> bool:
    """Whether numbered names are in alphabetical order, so that "t10" comes before "t2"."""
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", str(label)) for label in labels]
    numbers = [int(part[2]) for part in parts if part]
    if len(numbers) < len(labels) or len({part.group(1, 3) for part in parts if part}) > 1:
        return False
    return labels == sorted(labels) and numbers != sorted(numbers)


def _coordinates(labels: Array) -> Array:
    """Labels with a column for each level, less those that only name the table, as pivot adds."""
    if labels.dtype != object or not len(labels) or {type(c) for c in labels} != {tuple}:
        return labels[:, None]
    levels = [objects(level) for level in zip(*labels, strict=False)]
    kept = [level for level in levels if len(set(level)) > 1 or parse(level[0])[0] != "name"]
    return np.column_stack(kept or levels)


def _several_curves(first: object, name: str) -> str:
    return (
        f"Cannot read {first!r} in the column labels of {name} as a location: its two levels of "
        f"columns hold several curves a row. Use MultiCurveRegressor, or fit a model to each, "
        f"such as {name}[{first!r}]."
    )
