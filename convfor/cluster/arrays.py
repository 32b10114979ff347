"""Dask arrays as blocks of whole rows, and predictions for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..domain import Domain
from ..fitting import Predictor
from ..numerics import Array

_BLOCK_ENTRIES = 4_000_000  # 32 MB: a worker holds a few blocks beside what it stores


def is_lazy(*tables: Any) -> bool:
    """Whether any of the tables is a Dask collection."""
    return any(hasattr(type(table), "__dask_graph__") for table in tables)


def in_blocks(extra_width: int, **tables: Any) -> list[Any]:
    """The tables as Dask arrays with the same blocks of rows. Nothing is computed.

    ``extra_width`` is the number of values that a worker will hold for each row besides.
    """
    import dask.array as da

    arrays = {name: _as_array(table, name) for name, table in tables.items()}
    n = len(arrays["X"])
    for name, array in arrays.items():
        if len(array) != n:
            raise ValueError(f"X has {n} rows but {name} has {len(array)}. Pass one for each.")
    width = extra_width + sum(array.size // n for array in arrays.values())
    # Chunks are only ever split, so that no rows need to move between workers.
    chunks = next(table for table in tables.values() if is_lazy(table)).chunks[0]
    most = max(1, _BLOCK_ENTRIES // width)
    rows = tuple(
        len(part)
        for size in filter(None, chunks)
        for part in np.array_split(np.empty((size, 0)), -(-size // most))
    )
    return [da.rechunk(array, (rows, *array.shape[1:])) for array in arrays.values()]


def _as_array(table: Any, name: str) -> Any:
    import dask.array as da

    if hasattr(table, "columns") or (is_lazy(table) and not isinstance(table, da.Array)):
        raise TypeError(
            f"{name} is a {type(table).__name__}, but a fit across workers takes arrays. Convert "
            "it with .to_dask_array(lengths=True) or .to_numpy(), with categories one-hot."
        )
    if table is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    array = da.asarray(table)
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} has chunks of unknown size. Call .compute_chunk_sizes() first.")
    dimensions = {"X": (2,), "Y": (1, 2)}.get(name, (1,))
    if array.ndim not in dimensions or not array.size or array.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} has shape {array.shape} and type {array.dtype}. Pass real numbers with one "
            f"row for each curve, in {' or '.join(map(str, dimensions))} dimension(s)."
        )
    return array


def predict(predictor: Predictor, read: Callable[[Any], Array], X: Any, domain: Domain) -> Any:
    """The curves as a lazy Dask array. ``read`` checks and encodes a block of X."""
    (X,) = in_blocks(domain.width, X=X)
    read(np.zeros((1, X.shape[1])))
    return X.map_blocks(
        lambda block: predictor(read(block), domain),
        chunks=(X.chunks[0], (domain.width,)),
        meta=np.empty((0, 0)),
    )


def score(predict_lazily: Callable[[Any], Any], X: Any, Y: Any, sample_weight: Any) -> float:
    """The pooled R², from sums that the workers take."""
    import dask.array as da

    X, Y, weights = weighted_blocks(0, X, Y, sample_weight)
    Y, predicted = Y.reshape(len(Y), -1), predict_lazily(X).reshape(len(Y), -1)
    if Y.shape != predicted.shape:
        raise ValueError(
            f"Y has {Y.shape[1]} columns but the model was fitted to {predicted.shape[1]}. "
            "Pass the same columns, with NaN at gaps."
        )
    weights = weights[:, None] * ~da.isnan(Y)
    mean = float((da.nansum(weights * Y) / weights.sum()).compute())
    error, total = da.compute(*(da.nansum(weights * (Y - p) ** 2) for p in (predicted, mean)))
    return float(1 - error / total) if total else float(error == 0)


def weighted_blocks(extra_width: int, X: Any, Y: Any, sample_weight: Any) -> list[Any]:
    """`in_blocks` for X, Y and their weights, which are ones by default."""
    import dask.array as da

    if sample_weight is not None:
        return in_blocks(extra_width, X=X, Y=Y, sample_weight=sample_weight)
    X, Y = in_blocks(extra_width, X=X, Y=Y)
    return [X, Y, da.ones(len(X), chunks=X.chunks[:1])]
