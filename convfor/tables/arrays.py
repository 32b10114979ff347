"""Turn whatever holds a user's numbers into float arrays, with NaN for what is missing."""

from __future__ import annotations

import datetime
import sys
import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..numerics import Array

_NOT_NUMBERS = (str, bytes, datetime.date, datetime.time, datetime.timedelta)


def is_pandas(data: Any) -> bool:
    """Whether this is a DataFrame or a Series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, (pandas.DataFrame, pandas.Series))


def as_numbers(data: Any, name: str) -> Array:
    """A C-ordered float64 array. It may be the caller's own, so it must not be written to."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return np.asarray(data, dtype=float, order="C")
    if issparse(data):
        raise TypeError(f"{name} is a sparse matrix, but dense data is required: use .toarray().")
    if is_pandas(data):
        return _from_pandas(data, name)
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.nan, as_numbers(data.filled(0), name))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in length. Pad them with NaN, and pass locations= if "
            "the curves are sampled at different places; from_long does both."
        ) from error
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass the real part of {name}.")
    if array.dtype.kind not in "fiub":
        array = np.array(data if array.dtype.kind in "US" else array, dtype=object)
        labels = getattr(data, "columns", range(array.shape[-1] if array.ndim > 1 else 1))
        for label, column in zip(labels, array.reshape(-1, len(labels) or 1).T, strict=False):
            _refuse_text(column, label, name)
        if pandas := sys.modules.get("pandas"):
            array = np.where(pandas.isna(array), np.nan, array)
    return np.asarray(array, dtype=float, order="C")


def as_inputs(X: Any, gaps: bool = False) -> Array:
    """X as a matrix, with NaN only if ``gaps`` allows it."""
    values = as_numbers(X, "X")
    if values.ndim != 2:
        raise ValueError(
            f"X has shape {values.shape} but must have one sample a row. Reshape your data: "
            "X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one sample."
        )
    for count, noun in zip(values.shape, ("sample", "feature"), strict=True):
        if not count:
            raise ValueError(
                f"X has 0 {noun}(s) (shape={values.shape}) while a minimum of 1 is required."
            )
    if not np.isfinite(values).all():
        _refuse_infinity(values, X, "X")
        if not gaps:
            rows = np.flatnonzero(np.isnan(values).any(axis=1))
            more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
            raise ValueError(
                f"X has NaN in {row_name(X, rows[0])}{more}. Interpolate the input curves "
                "first: make_pipeline(FillGaps(), model)."
            )
    return values


def as_outputs(Y: Any, n: int | None = None, name: str = "Y") -> Array:
    """Y as a vector or a matrix of ``n`` rows, with NaN at gaps."""
    if Y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = as_numbers(Y, name)
    if not values.size:
        raise ValueError(
            f"{name} is empty: it has shape {values.shape}. If it came from a file, check the "
            "separator (sep=)."
        )
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {values.shape} but must have one curve a row. Flatten a surface "
            "to a row, and pass its locations as a grid of shape (m, d)."
        )
    if n is not None and len(values) != n:
        raise ValueError(
            f"X has {n} rows but {name} has {len(values)}: inconsistent numbers of samples. "
            f"Pass one curve in {name} for each row of X."
        )
    _refuse_infinity(values, Y, name)
    return values


def as_locations(locations: Any, n: int, Y: Array | None = None) -> Array:
    """Each curve's own locations as an n × m × d array, padded with NaN."""
    values = as_numbers(locations, "locations")
    if values.ndim == 1 and (Y is None or Y.shape[1] == 1):
        values = values[:, None]
    wanted = (n,) if Y is None else Y.shape
    if values.ndim not in (2, 3) or values.shape[: len(wanted)] != wanted or not values.size:
        expected = f"X has {n} rows" if Y is None else f"Y has shape {Y.shape}"
        raise ValueError(
            f"locations has shape {values.shape} but {expected}. Pass a row of locations for "
            "each curve, padded with NaN, or use grid for locations that all curves share."
        )
    _refuse_infinity(values, locations, "locations")
    values = values.reshape(*values.shape[:2], -1)
    if Y is not None and (lost := np.isnan(values).any(axis=2) & ~np.isnan(Y)).any():
        row, column = np.argwhere(lost)[0]
        raise ValueError(
            f"Y has a value in row {row}, column {column}, but its location is NaN. "
            "Give the location, or set the value to NaN."
        )
    return values


def check_alignment(**tables: Any) -> None:
    """Refuse tables whose row labels hold the same ids in different places."""
    labelled = [(name, table.index) for name, table in tables.items() if is_pandas(table)]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        if len(index) != len(reference) or index.equals(reference):
            continue
        shared, differs = index.isin(reference), index.to_numpy() != reference.to_numpy()
        if not (shared & differs).any():
            continue
        row = int(differs.argmax())
        place = f"row {row} is {reference[row]!s} in {first} but {index[row]!s} in {name}"
        if shared.all() and reference.isin(index).all():
            raise ValueError(
                f"{first} and {name} have the same row labels in a different order: {place}. Align "
                f"them with {name}.loc[{first}.index], or pass arrays to pair the rows by position."
            )
        # A lag, or an index that was reset, looks the same and is meant.
        if not any(list(labels) == list(range(len(labels))) for labels in (index, reference)):
            warnings.warn(
                f"{first} and {name} share row labels that stand in different places: {place}. "
                f"Rows are paired by position. To pair them by label, use {first}.align({name}, "
                "join='inner', axis=0); if the shift is meant, pass arrays.",
                stacklevel=4,
            )


def row_name(table: Any, row: Any) -> str:
    """A row's position, and its label if that says more."""
    label = str(table.index[row]) if is_pandas(table) else str(row)
    return f"row {row}" if label == str(row) else f"row {row} (label {label})"


def _from_pandas(data: Any, name: str) -> Array:
    frame = data.to_frame() if data.ndim == 1 else data
    if "Unnamed: 0" in frame.columns[:1]:
        raise ValueError(
            f"Column 'Unnamed: 0' of {name} is the index of a CSV file, not data. "
            "Read the file with index_col=0."
        )
    mixed = [k for k, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiub"]
    for k in mixed:
        _refuse_text(frame.iloc[:, k].dropna().to_numpy(dtype=object), frame.columns[k], name)
    if mixed:
        return as_numbers(data.to_numpy(dtype=object), name)
    return np.asarray(data.to_numpy(dtype=float, na_value=np.nan), order="C")


def _refuse_text(column: Array, label: Any, name: str) -> None:
    strays = [value for value in column if isinstance(value, _NOT_NUMBERS)]
    if strays:
        # In a column of numbers read as text, the entry that is no number is the cause.
        stray = next((value for value in strays if not _reads_as_number(value)), strays[0])
        raise ValueError(
            f"Column {label!r} of {name} holds text or dates, such as {stray!r}, not numbers. "
            "Move an id column to the index (index_col=), read decimal commas with decimal=',', "
            "and name the marks of missing values with na_values=."
        )


def _reads_as_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _refuse_infinity(values: Array, table: Any, name: str) -> None:
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"{name} holds infinity in {row_name(table, np.argwhere(infinite)[0, 0])}. "
            "Correct the value, or mark it as missing with NaN."
        )
