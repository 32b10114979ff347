"""The one door for users' tables, and the numbers that they hold.

`as_table` turns every container into a NumPy array or a pandas table, with NaN for what is
missing or masked. No other code knows of polars, Arrow or masks. The readers below it give float
arrays, or an error that names the column and the remedy.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from convfor.data.labels import Labels, is_missing, parse, row_labels, row_name
from convfor.numerics import Array

Table: TypeAlias = "ArrayLike | pd.DataFrame"  # or a column, of any library

NUMERIC = "fiub"  # NumPy's kinds of floats, integers and booleans
_TIMES = ("date", "clock", "duration")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum|all|mean|average", re.I)
TOTAL_ROUNDING = 1e-3  # a total is often written with fewer digits


def is_lazy(*tables: object) -> bool:
    """Whether any of the tables is a Dask collection, without importing Dask."""
    dask = sys.modules.get("dask")
    return dask is not None and any(map(dask.is_dask_collection, tables))


def as_table(data: Any, name: str = "the table") -> Any:
    """Any container as a plain array, or as a pandas DataFrame, Series or Index. None stays None.

    The result may be the caller's own, so it must not be written to. A second call costs nothing.
    """
    if data is None or isinstance(data, (pd.Index, pd.Series)):
        return data
    if type(data) is np.ndarray:
        return data.astype(object) if data.dtype.kind in "US" else data
    if is_lazy(data):
        raise ValueError(
            f"This method needs {name} in memory, and cannot take a Dask collection for it. "
            "Pass a sample, such as X[::1000].compute().",
        )
    if issparse(data):
        raise TypeError(f"{name} is a sparse matrix, but dense data is required: use .toarray().")
    if isinstance(data, pd.DataFrame):
        return _with_categoricals(data)
    match nw.from_native(data, pass_through=True, allow_series=True):
        case nw.LazyFrame():
            raise TypeError("A lazy table holds no data yet. Call .collect() on it first.")
        case nw.DataFrame() as frame:
            return pd.DataFrame({each.name: _as_series(each) for each in frame.iter_columns()})
        case nw.Series() as column:
            return _as_series(column)
    data = unmasked(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in length. Pad them with NaN, and pass locations= if "
            "the curves are sampled at different places; from_long does both."
        ) from error
    # If one entry is text, NumPy turns all numbers into text too. Objects keep them apart.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def unmasked(data: Any) -> Any:
    """Masked arrays, also inside lists, with NaN for each hidden value. NumPy would reveal it."""
    if isinstance(data, np.ma.MaskedArray):
        plain = data.data if data.dtype.kind in NUMERIC + "mM" else data.data.astype(object)
        gap = np.array("NaT", data.dtype) if data.dtype.kind in "mM" else np.nan
        return np.where(data.mask, gap, plain)[()] if data.mask.any() else plain[()]
    nested = isinstance(data, (list, tuple)) and any(
        issubclass(kind, (list, tuple, np.ma.MaskedArray)) for kind in set(map(type, data))
    )
    return [unmasked(item) for item in data] if nested else data


def _as_series(column: Any) -> pd.Series:
    """A polars or Arrow column in pandas.

    ``to_pandas`` would need pyarrow, and in a column with a blank it rounds long ids to floats.
    """
    dtype = column.dtype
    if dtype in (nw.Categorical, nw.Enum):
        unordered = dtype == nw.Categorical and column.implementation.is_polars()
        levels = None if unordered else column.cat.get_categories().to_list()
        values = pd.Categorical(column.to_list(), levels)
    elif dtype.is_integer() or dtype == nw.Boolean:
        values = pd.array(column.to_list()) if column.null_count() else column.to_numpy()
    elif dtype.is_numeric():
        values = column.cast(nw.Float64).to_numpy()
    else:
        values = column.to_list()
    return pd.Series(values, name=column.name or None)


def _with_categoricals(table: pd.DataFrame) -> pd.DataFrame:
    """A pandas table in which Arrow's dictionaries are categoricals, in their own order."""
    for k, dtype in enumerate(table.dtypes.tolist()):
        if isinstance(dtype, pd.ArrowDtype) and dtype.type is pd.CategoricalDtype.type:
            table = table.copy(deep=False)
            table.isetitem(k, table.iloc[:, k].array.__arrow_array__().to_pandas().array)
    return table


def read_table(data: Any, name: str) -> Any:
    """`as_table`, but it refuses a DataFrame whose header shows that a file was misread."""
    table = as_table(data, name)
    if isinstance(table, pd.DataFrame):
        if not table.shape[1]:
            raise ValueError(
                f"{name} has no columns. If it came from a file, check the separator (sep=)."
            )
        first = _top_level(table.columns[0])
        if str(first) in ("Unnamed: 0", "Unnamed: 0_level_0"):
            raise ValueError(
                f"Column {first!r} of {name} is the index of a CSV file, not data. "
                "Read the file with index_col=0."
            )
    return table


def column_labels(table: Table | None) -> Labels | None:
    """The labels of a table's columns, if it has any."""
    frame = as_table(table)
    return tuple(frame.columns.tolist()) if isinstance(frame, pd.DataFrame) else None


def objects(items: Iterable[object]) -> Array:
    """A vector of objects, even if they are tuples."""
    return np.fromiter(items, dtype=object)


def as_cells(data: Any, name: str = "the table") -> Array:
    """Any container as an array: of numbers or NumPy's times if it can be, else of objects."""
    table = as_table(data, name)
    if not isinstance(table, (pd.DataFrame, pd.Series, pd.Index)):
        return np.asarray(table)
    dtypes = set(table.dtypes.tolist()) if table.ndim == 2 else {table.dtype}
    if all(dtype.kind in NUMERIC for dtype in dtypes):
        return np.asarray(table.to_numpy(dtype=float, na_value=np.nan), order="C")
    native = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
    return table.to_numpy() if native else table.astype(object).to_numpy()


def as_numbers(data: Any, name: str) -> Array:
    """A C-ordered float64 array. It may be the caller's own, so it must not be written to."""
    table = read_table(data, name)
    cells = as_cells(table)
    if cells.dtype.kind in NUMERIC:
        return np.asarray(cells, dtype=float, order="C")
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass the real part of {name}.")
    if cells.ndim < 2 or not cells.size:
        label = getattr(table, "name", None) or 0
        return _read_column(cells.ravel(), label, name).reshape(cells.shape)
    labels = column_labels(table) or range(cells.shape[-1])
    columns = zip(cells.reshape(-1, len(labels)).T, labels, strict=True)
    return np.column_stack([_read_column(*column, name) for column in columns]).reshape(cells.shape)


def _read_column(values: Array, label: Hashable, name: str) -> Array:
    """One column of objects as floats, or an error that names it."""
    entries = [np.nan if is_missing(value) else value for value in values]
    refuse_curves_in_cells(entries, label, name)
    try:
        strays = [v for v in entries if isinstance(v, (str, bytes)) or parse(v)[0] in _TIMES]
        if strays:
            raise text_error(strays, label, name)
        return np.array(entries, dtype=float)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"Column {label!r} of {name} must hold numbers: {error}.") from None


def as_inputs(X: Table) -> Array:
    """An array or a pandas table of numbers as a matrix, with NaN at gaps."""
    if isinstance(X, pd.Series):
        raise ValueError("X is a Series but must be a table. Reshape your data with X.to_frame().")
    values = as_numbers(X, "X")
    if values.ndim != 2:
        raise ValueError(
            f"X has shape {values.shape} but must have one sample a row. Reshape your data: "
            "X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one sample. Put several input "
            "curves side by side with X.reshape(len(X), -1), and name the curve of each column in "
            "variables=."
        )
    if not values.size:
        noun = "feature" if len(values) else "sample"
        raise ValueError(
            f"X has 0 {noun}(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    refuse_infinity(values, X, "X")
    return values


def as_outputs(Y: Table | None, n: int | None = None, name: str = "Y") -> Array:
    """Y as a vector or a matrix of ``n`` rows, with NaN at gaps."""
    if Y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    table = as_table(Y, name)
    values = as_numbers(table, name)
    if not values.size:
        raise ValueError(f"{name} is empty: it has shape {values.shape}. Pass at least one curve.")
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {values.shape} but must have one curve a row. Flatten a surface "
            "to a row, and pass its locations as a grid of shape (m, d)."
        )
    refuse_infinity(values, table, name)
    matrix = values.reshape(len(values), -1)
    _refuse_total(matrix, row_labels(table), "Row", name)
    _refuse_total(matrix.T, column_labels(table), "Column", name)
    if n is not None and len(values) != n:
        blank = len(values) > n and np.isnan(values[n:]).all()
        hint = ", and drop its blank last rows" if blank else ""
        if n == values.ndim == 1:
            hint = ": one curve is a table of one row, such as Y[k : k + 1]"
        raise ValueError(
            f"X has {n} rows but {name} has {len(values)}: inconsistent numbers of samples. "
            f"Pass one curve in {name} for each row of X{hint}."
        )
    return values


# Errors for tables that hold more than data.


def refuse_empty_rows(values: Array, rows: Array, X: object) -> None:
    """Refuse blank lines and totals among some ``rows`` of X, which hold these ``values``."""
    index = row_labels(X)
    for label in () if index is None else filter(names_a_total, index[rows]):
        raise total_error(f"Row {label!r} of X")
    empty = rows[np.isnan(values).all(axis=1)]
    if len(empty):
        more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
        raise ValueError(
            f"X has nothing observed, only NaN, in {row_name(X, empty[0])}{more}. "
            "Drop such rows from X and Y."
        )


def refuse_curves_in_cells(entries: Iterable[object], label: Hashable, name: str) -> None:
    """Refuse a column whose cells hold arrays."""
    if any(isinstance(v, (list, tuple, np.ndarray, pd.Series, pd.DataFrame)) for v in entries):
        remedy = "pass that table in its place"
        if name == "X":
            remedy = f"join it to the others with pd.concat({{{label!r}: curves, ...}}, axis=1)"
        raise ValueError(
            f"Column {label!r} of {name} holds a whole curve in each cell. Give each location a "
            f"column, with curves = pd.DataFrame(list(column), index=column.index), and {remedy}."
        )


def text_error(strays: Sequence[object], label: Hashable, name: str, more: str = "") -> ValueError:
    """The error for a column that should hold numbers, but holds these values."""
    # In a column of numbers read as text, the entry that is no number is the cause.
    stray = next((value for value in strays if parse(value)[0] != "number"), strays[0])
    if name == "X" and parse(stray)[0] in _TIMES:
        more += " Turn times into numbers, such as the day of the year, or move them to the index."
    return ValueError(
        f"Column {label!r} of {name} holds text or dates, such as {stray!r}, not numbers. "
        "As you read the file, move an id column to the index (index_col=), skip titles and units "
        "(skiprows=), and name its marks (decimal=',', thousands=, na_values=, skipinitialspace=)."
        f"{more}"
    )


def refuse_infinity(values: Array, table: object, name: str) -> None:
    """Refuse infinite values, naming the first one's row."""
    if np.isinf(values).any():
        raise ValueError(
            f"{name} holds infinity in {row_name(table, np.argwhere(np.isinf(values))[0, 0])}. "
            "Correct the value, or mark it as missing with NaN."
        )


def names_a_total(label: Hashable) -> bool:
    """Whether a label is a word such as "Total" or "All", which spreadsheets add to a table."""
    return bool(_TOTAL.fullmatch(str(_top_level(label)).strip()))


def total_error(what: str) -> ValueError:
    """The error for a row, column or curve that sums up the others."""
    return ValueError(f"{what} is the total or the mean of the others, not data. Drop it.")


def _refuse_total(lines: Array, labels: Labels | pd.Index | None, noun: str, name: str) -> None:
    """Refuse a last row or column that is labelled as a total, and is the sum or the mean."""
    if labels is None or len(lines) < 3 or not names_a_total(labels[-1]):
        return
    others = pd.DataFrame(lines[:-1])
    seen = ~np.isnan(lines[-1]) & others.notna().any().to_numpy()
    margins = (others.sum()[seen], others.mean()[seen])
    if seen.any() and any(np.allclose(lines[-1, seen], each, TOTAL_ROUNDING) for each in margins):
        raise total_error(f"{noun} {labels[-1]!r} of {name}")


def _top_level(label: Hashable) -> Hashable:
    """The first level of a label that has several, or else the label."""
    return label[0] if isinstance(label, tuple) and label else label
