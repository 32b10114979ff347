"""The labels and columns of a table, whether it comes from pandas, polars or NumPy."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from convfor.data.notice import called
from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import DataFrame, Index

Labels = tuple[Hashable, ...]
Table: TypeAlias = "ArrayLike | DataFrame"  # or a column, of any library


def is_pandas(data: object) -> TypeGuard[DataFrame]:
    """Whether this is a DataFrame or a Series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, (pandas.DataFrame, pandas.Series))


def is_index(data: object) -> TypeGuard[Index]:
    """Whether this is a pandas Index."""
    return isinstance(data, getattr(sys.modules.get("pandas"), "Index", ()))


def is_lazy(*tables: object) -> bool:
    """Whether any of the tables is a Dask collection, without importing Dask."""
    dask = sys.modules.get("dask")
    return dask is not None and any(map(dask.is_dask_collection, tables))


def is_frame(data: object) -> TypeGuard[DataFrame]:
    """Whether this is a table with labelled columns."""
    if is_pandas(data):
        return data.ndim == 2
    return type(data) is not np.ndarray and isinstance(_wrapped(data), nw.DataFrame)


def column_labels(table: Table) -> Labels | None:
    """The labels of a table's columns, if it has any."""
    if not is_frame(table):
        return None
    return tuple(table.columns.tolist() if is_pandas(table) else _wrapped(table).columns)


def row_labels(table: Table) -> Index | None:
    """The index of a pandas table, and otherwise None."""
    return table.index if is_pandas(table) else None


def row_name(table: Table, row: int | np.integer) -> str:
    """A row's position, and its label if that says more."""
    label = str(table.index[row]) if is_pandas(table) else str(row)
    return f"row {row}" if label == str(row) else f"row {row} (label {label})"


def plain_numbers(table: Table) -> Array | None:
    """A table's values, if every column has a numeric or boolean type."""
    if not {"number", "boolean"}.issuperset(column_types(table)):
        return None
    if is_pandas(table):
        return np.asarray(table.to_numpy(dtype=float, na_value=np.nan), order="C")
    return np.asarray(_wrapped(table).select(nw.all().cast(nw.Float64)), dtype=float, order="C")


def column_types(table: Table) -> list[str]:
    """For each column, "number", "boolean", "category" or "other", as its type declares."""
    if is_pandas(table):
        kinds = {"f": "number", "i": "number", "u": "number", "b": "boolean"}
        categorical = sys.modules["pandas"].CategoricalDtype.type  # also of Arrow's dictionaries
        return [
            "category" if t.type is categorical else kinds.get(t.kind, "other")
            for t in table.dtypes.tolist()
        ]
    named: dict[type, str] = {
        nw.Boolean: "boolean",
        nw.Categorical: "category",
        nw.Enum: "category",
    }
    dtypes = _wrapped(table).schema.values()
    return ["number" if t.is_numeric() else named.get(type(t), "other") for t in dtypes]


def column(table: Table, place: int | list[int]) -> Table:
    """One column of a table as a Series of the same library, or a list of them as a table."""
    return table.iloc[:, place] if is_pandas(table) else _wrapped(table)[:, place].to_native()


def with_columns(table: Table, columns: dict[int, Array]) -> Table:
    """A copy of a table, with other values in the columns at some positions."""
    if is_pandas(table):
        table = table.copy()
        for position, values in columns.items():
            table.isetitem(position, values)
        return table
    frame = _wrapped(table)
    new = [
        nw.new_series(frame.columns[position], values, backend=frame.implementation)
        for position, values in columns.items()
    ]
    return frame.with_columns(*new).to_native()


def as_pandas(table: Table) -> DataFrame:
    """A table of any library, a dict of columns or a list of records as a pandas DataFrame."""
    import pandas as pd

    if is_frame(table) and not is_pandas(table):
        # to_pandas would need pyarrow, and beside a blank it makes floats of long ids.
        table = {
            each.name: pd.Series(each.to_list(), dtype=_nullable(each))
            for each in _wrapped(table).iter_columns()
        }
    return pd.DataFrame(table)


def _nullable(series: nw.Series) -> str | None:
    return str(series.dtype) if series.dtype.is_integer() and series.null_count() else None


def declared_levels(series: Table) -> list[Hashable]:
    """The categories of a categorical column, in their order."""
    dtype = series.dtype if is_pandas(series) else _wrapped(series).dtype
    return list(getattr(dtype, "categories", ()))


def cells(data: Any) -> Array:
    """Any container as an array: of numbers or NumPy's times if it can be, else of objects."""
    if type(data) is np.ndarray:
        return data
    if is_frame(data):
        if (numbers := plain_numbers(data)) is not None:
            return numbers
        columns = [cells(column(data, k)) for k in range(data.shape[1])]
        alike = len({values.dtype.kind for values in columns}) == 1
        return np.column_stack(columns if alike else [objects(values) for values in columns])
    if is_pandas(data) or is_index(data):
        if data.dtype.kind in "fiub":
            return data.to_numpy(dtype=float, na_value=np.nan)
        native = isinstance(data.dtype, np.dtype)
        return data.to_numpy() if native else data.to_numpy(dtype=object)
    if isinstance(series := _wrapped(data), nw.Series):
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        zoned = getattr(series.dtype, "time_zone", None)
        native = series.dtype in (nw.Datetime, nw.Duration) and not zoned
        return series.to_numpy() if native else objects(series.to_list())
    array = np.asarray(data)
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def entries(data: Any) -> Array:
    """A column or a table as a matrix of objects. Unlike `cells`, it keeps whole numbers whole."""
    if is_frame(data):
        return np.hstack([entries(column(data, k)) for k in range(data.shape[1])])
    if isinstance(series := _wrapped(data), nw.Series):
        return objects(series.to_list())[:, None]
    table = np.array(data, dtype=object, ndmin=1)
    return table.reshape(len(table), table.size // max(len(table), 1))


def objects(items: Iterable[object]) -> Array:
    """A vector of objects, even if they are tuples."""
    return np.fromiter(items, dtype=object)


def _wrapped(data: Any) -> Any:
    """A table or column of any library behind one interface; anything else as it is."""
    if is_lazy(data):
        raise ValueError(
            f"{called()} needs this table in memory, and cannot take a Dask collection for it. "
            "Pass a sample, such as X[::1000].compute().",
        )
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError("A lazy table holds no data yet. Call .collect() on it first.")
    return wrapped
