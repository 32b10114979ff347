"""Long tables: one row for each observation."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas import DataFrame, Index, Series

from convfor.data.labels import parse, row_name, tidy
from convfor.data.locations import Ruler, unreadable
from convfor.data.tables import (
    TOTAL_ROUNDING,
    Table,
    as_cells,
    as_numbers,
    as_table,
    names_a_total,
    objects,
    refuse_infinity,
    total_error,
)
from convfor.numerics import Array, check_number


def from_long(
    frame: Table,
    *,
    curve: Hashable,
    location: Hashable | list[Hashable],
    value: Hashable,
    repeated: str = "error",
    origin: str | dt.date | None = None,
    max_memory: float = 4e9,
) -> tuple[Array, Array, Index]:
    """Turn a long table into the curves and locations that ``fit`` takes.

    Parameters
    ----------
    frame : pandas or polars DataFrame
        One row for each observation. A row whose value is missing is a gap; its curve is kept.
    curve : label
        The column that says which curve a row belongs to.
    location : label or list of labels
        The column of locations, or d columns for a surface: numbers, or times, which become hours.
    value : label
        The column of observed values.
    repeated : {"error", "mean", "keep"}, default="error"
        What to do with rows that share a curve and a location: refuse the table, average their
        values, or keep each as an observation of its own.
    origin : {"first", "midnight"} or date, optional
        Where the hours start if the locations are dates: at each curve's first row, at the
        midnight before that row, or at one date for all curves. A column of dates needs it.
    max_memory : float, default=4e9
        The most bytes that the padded results may take. A larger table is refused.

    Returns
    -------
    Y : ndarray of shape (n, m)
        One curve a row, in order of location, padded with NaN to the longest curve.
    locations : ndarray of shape (n, m) or (n, m, d)
    ids : pandas Index of length n
        The sorted curve ids. ``X.loc[ids]`` aligns the inputs.

    Examples
    --------
    >>> from convfor import from_long
    >>> visits = {"who": ["b", "a", "a"], "at": ["9:00", "10:30", "8:00"], "level": [5, 7, 6]}
    >>> Y, hours, ids = from_long(visits, curve="who", location="at", value="level")
    >>> Y.tolist(), hours.tolist(), list(ids)
    ([[6.0, 7.0], [5.0, nan]], [[8.0, 10.5], [9.0, nan]], ['a', 'b'])
    """
    if repeated not in ("error", "mean", "keep"):
        raise ValueError(f"repeated must be 'error', 'mean' or 'keep', got {repeated!r}.")
    check_number(max_memory, "max_memory", ends="(]")
    axes = location if isinstance(location, list) else [location]
    table = pd.DataFrame(frame if isinstance(frame, (dict, list)) else as_table(frame))
    if isinstance(curve, list) or isinstance(value, list):
        raise ValueError(
            "curve and value each name one column. If several identify a curve, join them first, "
            "as in table.assign(id=table.groupby(['site', 'day']).ngroup())."
        )
    values = _observed_values(table, [curve, *axes], value)
    seen = ~np.isnan(values)
    codes, ids = pd.factorize(table[curve], sort=True)
    _check_ids(ids, codes, values)
    coordinates = [_coordinates(table[axis], codes, seen, origin) for axis in axes]
    if origin is not None and all(parse(table[axis][seen].iloc[0])[0] != "date" for axis in axes):
        raise ValueError(
            f"origin is for dates, but {location!r} holds none. Leave origin out, or convert the "
            "column with pd.to_datetime."
        )
    # Each row holds a curve's number, then a location, and last the value.
    rows = DataFrame(np.column_stack([codes[seen], *coordinates, values[seen]]))
    keys = list(rows.columns[:-1])
    rows = rows.sort_values(keys)
    repeats = rows.loc[rows.duplicated(keys), keys].to_numpy()
    if repeated == "error" and len(repeats):
        raise ValueError(
            f"Curve {ids[int(repeats[0, 0])]!s} has repeated rows at location "
            f"{repeats[0, 1:].tolist()} ({len(repeats)} duplicate(s) in the table). Pass "
            "repeated='mean' to average them, or repeated='keep' to fit each as an observation."
        )
    if repeated == "mean":
        rows = rows.groupby(keys, as_index=False).mean()
    padded = _pad(rows.to_numpy(), ids, max_memory)
    locations = padded[..., 0] if len(axes) == 1 else padded[..., :-1]
    return padded[..., -1], locations, pd.Index(ids, name=curve)


def _observed_values(frame: DataFrame, keys: list[Hashable], value: Hashable) -> Array:
    """The column of values, once each is known to have a curve and a location."""
    for column in (*keys, value):
        if not isinstance(column, Hashable) or column not in frame.columns:
            raise ValueError(f"The table has no column {column!r}, only {list(frame.columns)}.")
        if frame[column].ndim > 1:
            raise ValueError(f"The table has several columns named {column!r}. Keep one.")
    values = as_numbers(frame[value], "the table")
    refuse_infinity(values, frame, f"Column {value!r}")
    seen = ~np.isnan(values)
    if not seen.any():
        raise ValueError(f"Column {value!r} holds no values. Pass a table with observations.")
    for column in keys:
        for row in np.flatnonzero(frame[column].isna().to_numpy() & seen):
            raise ValueError(
                f"Column {column!r} is empty in {row_name(frame, row)}, which has a value. "
                "Fill it in, or drop the row."
            )
    return values


def _check_ids(ids: Index, codes: Array, values: Array) -> None:
    """Refuse a curve that is the total of the others, and two spellings of one id."""
    spelled: dict[Hashable, Hashable] = {}
    for code, label in enumerate(ids):
        if names_a_total(label) and _sums_up(values[codes == code], values[codes != code]):
            raise total_error(f"Curve {label!r}")
        other = spelled.setdefault(tidy(label), label)
        if other != label:
            raise ValueError(
                f"The curve ids {other!r} and {label!r} differ only in spaces or in their "
                "Unicode form. Use .str.strip() and .str.normalize('NFKC'), or rename one."
            )


def _sums_up(values: Array, others: Array) -> bool:
    """Whether the values have, to rounding, the total or the mean of the others."""
    ours, theirs = (Series(each).agg(["count", "sum", "mean"]) for each in (values, others))
    close = np.isclose(ours[["sum", "mean"]], theirs[["sum", "mean"]], TOTAL_ROUNDING)
    return bool(0 < ours["count"] < theirs["count"] and close.any())


def _coordinates(column: Series, curves: Array, seen: Array, origin: str | dt.date | None) -> Array:
    """One coordinate of each row that has a value, as a number."""
    what = f"column {column.name!r}"
    if column.dtype.kind in "fiu":
        values = as_cells(column)[seen]
        if np.isinf(values).any():
            raise unreadable(float(values[np.isinf(values)][0]), what)
        return values
    codes, distinct = column[seen].factorize()
    labels = as_cells(distinct)
    ruler = Ruler.of(labels, what)
    # Python's datetime objects count from the first midnight, as column labels do.
    first = column[seen].iloc[0]
    plain = type(first) is dt.datetime and first.tzinfo is None
    if ruler.kind != "date" or (plain and origin is None):
        return ruler.read(labels, what)[codes]
    if origin is None:
        raise ValueError(
            f"Column {column.name!r} holds dates, which do not say where in a curve they lie. "
            "Pass origin='midnight' to count hours from the start of each curve's first day, "
            "origin='first' to count from its first row, or one date as the origin of all."
        )
    if not (isinstance(origin, str) and origin in ("first", "midnight")):
        kind, date = parse(origin)
        if kind != "date":
            raise ValueError(f"origin must be 'first', 'midnight' or a date, got {origin!r}.")
        return Ruler("date", date.isoformat()).read(labels, what)[codes]
    return _since_start(column, curves, origin == "midnight", ruler, what)[seen]


def _since_start(column: Series, curves: Array, midnight: bool, ruler: Ruler, what: str) -> Array:
    """The hours since each curve's first row, even if that row is a gap, or since its midnight."""
    codes, distinct = column.factorize()
    hours = np.append(ruler.read(as_cells(distinct), what), np.nan)[codes]
    rows = DataFrame({"curve": curves, "hours": hours}).dropna()
    firsts = rows.groupby("curve")["hours"].idxmin()
    starts = hours[firsts]
    if midnight:
        days = (parse(label)[1].normalize() for label in column.iloc[firsts])
        starts = ruler.read(objects(days), what)
    hours -= Series(starts, firsts.index).reindex(curves).to_numpy()
    return np.round(hours * 3.6e9) / 3.6e9  # equal times of different days must be equal hours


def _pad(rows: Array, ids: Index, max_memory: float) -> Array:
    """Sorted rows that start with a curve's number, as one line for each curve, padded with NaN."""
    curves = rows[:, 0].astype(int)
    places = np.arange(len(rows)) - np.searchsorted(curves, curves)
    shape = (len(ids), int(places.max()) + 1, rows.shape[1] - 1)
    size = math.prod(shape) * rows.itemsize
    if size > max_memory:
        longest = ids[curves[places.argmax()]]
        raise ValueError(
            f"Padding {shape[0]:,} curves to the {shape[1]:,} rows of the longest, {longest!s}, "
            f"would take {size / 1e9:.3g} GB, above the limit max_memory={max_memory:.3g} bytes. "
            "Check the column of curve ids, thin out the longest curves, or raise max_memory."
        )
    padded = np.full(shape, np.nan)
    padded[curves, places] = rows[:, 1:]
    return padded
