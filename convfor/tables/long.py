"""Long tables: one row for each observation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..domain import read_points
from ..numerics import Array
from .arrays import as_numbers
from .frames import objects, row_name


def from_long(
    frame: Any, *, curve: Any, location: Any, value: Any, repeated: str = "error"
) -> tuple[Array, Array, Any]:
    """Turn a long table into the curves and locations that ``fit`` takes.

    Parameters
    ----------
    frame : DataFrame
        One row for each observation. A row whose value is missing is a gap; its curve is kept.
    curve : label
        The column that says which curve a row belongs to.
    location : label or list of labels
        The column of locations, or d columns for a surface: numbers, or times of day and
        durations, which become hours.
    value : label
        The column of observed values.
    repeated : {"error", "mean", "keep"}, default="error"
        What to do with rows that share a curve and a location: refuse the table, average their
        values, or keep each as an observation of its own.

    Returns
    -------
    Y : ndarray of shape (n, m)
        One curve a row, in order of location, padded with NaN to the longest curve.
    locations : ndarray of shape (n, m) or (n, m, d)
    ids : Index of length n
        The sorted curve ids. ``X.loc[ids]`` aligns the inputs.
    """
    import pandas as pd

    if repeated not in ("error", "mean", "keep"):
        raise ValueError(f"repeated must be 'error', 'mean' or 'keep', got {repeated!r}.")
    frame, axes = pd.DataFrame(frame), location if isinstance(location, list) else [location]
    for column in (curve, *axes, value):
        if column not in frame.columns:
            raise ValueError(f"The table has no column {column!r}, only {list(frame.columns)}.")
    values = as_numbers(frame[value], "the table")
    seen = ~np.isnan(values)
    if not seen.any():
        raise ValueError(f"Column {value!r} holds no values. Pass a table with observations.")
    for column in (curve, *axes):
        if (missing := frame[column].isna().to_numpy() & seen).any():
            raise ValueError(
                f"Column {column!r} is empty in {row_name(frame, int(missing.argmax()))}, which "
                "has a value. Fill it in, or drop the row."
            )
    codes, ids = pd.factorize(frame[curve], sort=True)
    keys = np.column_stack([codes[seen], *(_coordinates(frame[axis][seen]) for axis in axes)])
    order = np.lexsort(keys.T[::-1])
    keys, values = keys[order], values[seen][order]

    first = np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)]
    if repeated == "error" and not first.all():
        key = keys[first.argmin()]
        raise ValueError(
            f"Curve {ids[int(key[0])]!s} has repeated rows at location {key[1:].tolist()} "
            f"({np.count_nonzero(~first)} duplicate(s) in the table). Pass repeated='mean' to "
            "average them, or repeated='keep' to fit each as an observation."
        )
    if repeated == "mean":
        group = first.cumsum() - 1
        keys, values = keys[first], np.bincount(group, values) / np.bincount(group)

    rows = keys[:, 0].astype(int)
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    Y = np.full((len(ids), columns.max() + 1), np.nan)
    locations = np.full((*Y.shape, len(axes)), np.nan)
    Y[rows, columns], locations[rows, columns] = values, keys[:, 1:]
    return Y, locations[..., 0] if len(axes) == 1 else locations, pd.Index(ids, name=curve)


def _coordinates(column: Any) -> Array:
    if column.dtype.kind in "fiu" and np.isfinite(values := as_numbers(column, "the table")).all():
        return values
    if column.dtype.kind == "M":
        raise ValueError(
            f"Column {column.name!r} holds dates, which do not say where in a curve they lie. "
            "Pass the time of day (.dt.time), or the time since the start of each curve."
        )
    codes, labels = column.factorize()
    return read_points(objects(labels)[:, None], f"column {column.name!r}")[0][codes, 0]
