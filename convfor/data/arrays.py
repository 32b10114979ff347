"""Turn whatever holds a user's numbers into float arrays, with NaN for what is missing."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from convfor.data.frames import (
    cells,
    column,
    column_labels,
    is_frame,
    is_lazy,
    is_pandas,
    plain_numbers,
    row_name,
)
from convfor.data.times import is_missing, parse
from convfor.data.totals import names_a_total, refuse_totals, total_error
from convfor.numerics import Array

_TIMES = ("date", "clock", "duration")


def as_numbers(data: ArrayLike, name: str) -> Array:
    """A C-ordered float64 array. It may be the caller's own, so it must not be written to."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return np.asarray(data, dtype=float, order="C")
    if issparse(data):
        raise TypeError(f"{name} is a sparse matrix, but dense data is required: use .toarray().")
    if is_frame(data):
        check_header(data, name)
        if (numbers := plain_numbers(data)) is not None:
            return numbers
        labels = enumerate(column_labels(data) or ())
        return np.column_stack([read_column(cells(column(data, k)), c, name) for k, c in labels])
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.nan, as_numbers(data.filled(0), name))
    array = as_cells(data, name)
    if array.dtype.kind in "fiub":
        return np.asarray(array, dtype=float, order="C")
    if array.ndim < 2 or not array.size:
        label = getattr(data, "name", None) or 0
        return read_column(array.ravel(), label, name).reshape(array.shape)
    columns = enumerate(array.reshape(-1, array.shape[-1]).T)
    return np.column_stack([read_column(c, k, name) for k, c in columns]).reshape(array.shape)


def as_cells(data: ArrayLike, name: str) -> Array:
    """A rectangular array of whatever the container holds."""
    try:
        return cells(data)
    except ValueError as error:
        if is_lazy(data):
            raise
        raise ValueError(
            f"The rows of {name} differ in length. Pad them with NaN, and pass locations= if "
            "the curves are sampled at different places; from_long does both."
        ) from error


def read_column(values: Array, label: Hashable, name: str) -> Array:
    """One column as floats, or an error that names it."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass the real part of {name}.")
    if values.dtype.kind in "fiub":
        return np.asarray(values, dtype=float)
    entries = values.tolist() if values.dtype.kind in "US" else values
    entries = [np.nan if is_missing(value) else value for value in entries]
    refuse_curves_in_cells(entries, label, name)
    try:
        if strays := [v for v in entries if isinstance(v, (str, bytes)) or parse(v)[0] in _TIMES]:
            raise text_error(strays, label, name)
        return np.array(entries, dtype=float)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"Column {label!r} of {name} must hold numbers: {error}.") from None


def as_inputs(X: ArrayLike) -> Array:
    """X as a matrix, with NaN at gaps."""
    if hasattr(X, "to_frame") and len(np.shape(X)) == 1:
        raise ValueError("X is a Series but must be a table. Reshape your data with X.to_frame().")
    return check_inputs(as_numbers(X, "X"), X)


def check_inputs(values: Array, X: ArrayLike) -> Array:
    """The numbers read from X, if they form a matrix that a kernel can take."""
    if values.ndim > 2:
        raise ValueError(
            f"X has shape {values.shape} but must have one sample a row. Put the input curves side "
            "by side with X.reshape(len(X), -1), and name the curve of each column in variables=."
        )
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
    refuse_infinity(values, X, "X")
    return values


def as_outputs(Y: ArrayLike, n: int | None = None, name: str = "Y") -> Array:
    """Y as a vector or a matrix of ``n`` rows, with NaN at gaps."""
    if Y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = as_numbers(Y, name)
    if not values.size:
        raise ValueError(f"{name} is empty: it has shape {values.shape}. Pass at least one curve.")
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {values.shape} but must have one curve a row. Flatten a surface "
            "to a row, and pass its locations as a grid of shape (m, d)."
        )
    refuse_infinity(values, Y, name)
    if values is not Y:
        refuse_totals(values, Y, name)
    if n is not None and len(values) != n:
        blank = len(values) > n and bool(np.isnan(values[n:]).all())
        hint = ", and drop its blank last rows" * blank
        if n == values.ndim == 1:
            hint = ": one curve is a table of one row, such as Y[k : k + 1]"
        raise ValueError(
            f"X has {n} rows but {name} has {len(values)}: inconsistent numbers of samples. "
            f"Pass one curve in {name} for each row of X{hint}."
        )
    return values


def refuse_empty_rows(values: Array, rows: Array, X: ArrayLike) -> None:
    """Refuse those of some ``rows`` of X with gaps that are no inputs: blank lines and totals."""
    if is_pandas(X) and (total := next(filter(names_a_total, X.index[rows]), None)):
        raise total_error(f"Row {total!r} of X")
    if len(empty := rows[np.isnan(values).all(axis=1)]):
        raise ValueError(
            f"X has nothing observed, only NaN, in {row_name(X, empty[0])}"
            f"{f' and {len(empty) - 1} more' * (len(empty) > 1)}. Drop such rows from X and Y."
        )


def check_header(table: ArrayLike, name: str) -> None:
    """Refuse a DataFrame whose columns show that a file was read in the wrong way."""
    if not is_pandas(table):
        return
    if not table.shape[1]:
        raise ValueError(
            f"{name} has no columns. If it came from a file, check the separator (sep=)."
        )
    first = table.columns[0]
    first = first[0] if isinstance(first, tuple) else first
    if isinstance(first, str) and first in ("Unnamed: 0", "Unnamed: 0_level_0"):
        raise ValueError(
            f"Column {first!r} of {name} is the index of a CSV file, not data. "
            "Read the file with index_col=0."
        )


def refuse_curves_in_cells(entries: Iterable[object], label: Hashable, name: str) -> None:
    """Refuse a column whose cells hold arrays."""
    if any(isinstance(value, (list, tuple, np.ndarray)) or is_pandas(value) for value in entries):
        remedy = "pass that table in its place"
        if name == "X":
            remedy = f"join it to the others with pd.concat({{{label!r}: curves, ...}}, axis=1)"
        raise ValueError(
            f"Column {label!r} of {name} holds a whole curve in each cell. Give each location a "
            f"column, with curves = pd.DataFrame(list(column), index=column.index), and {remedy}."
        )


def text_error(strays: Sequence[object], label: Hashable, name: str, more: str = "") -> ValueError:
    """The error for a column that should hold numbers."""
    # In a column of numbers read as text, the entry that is no number is the cause.
    stray = next((value for value in strays if not _reads_as_number(value)), strays[0])
    if name == "X" and parse(stray)[0] in _TIMES:
        more += " Turn times into numbers, such as the day of the year, or move them to the index."
    return ValueError(
        f"Column {label!r} of {name} holds text or dates, such as {stray!r}, not numbers. "
        "As you read the file, move an id column to the index (index_col=), skip titles and units "
        "(skiprows=), and name its marks (decimal=',', thousands=, na_values=, skipinitialspace=)."
        f"{more}"
    )


def _reads_as_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def refuse_infinity(values: Array, table: ArrayLike, name: str) -> None:
    """Refuse infinite values, naming the first one's row."""
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"{name} holds infinity in {row_name(table, np.argwhere(infinite)[0, 0])}. "
            "Correct the value, or mark it as missing with NaN."
        )
