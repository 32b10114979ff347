"""Dask arrays as blocks of whole rows, and the score of a model on them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from convfor.data.sample import TableSchema
from convfor.data.tables import Table, as_numbers, is_lazy
from convfor.fit.cluster.blocks import checked
from convfor.fit.predictor import Predictor
from convfor.numerics import Array, is_constant

if TYPE_CHECKING:
    from dask.array import Array as LazyArray
    from dask.delayed import Delayed

_BLOCK_ENTRIES = 4_000_000  # 32 MB: a worker holds a few blocks beside what it stores


def in_blocks(extra_width: int, **tables: Table) -> list[LazyArray]:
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
    chunks = next(arrays[name] for name, table in tables.items() if is_lazy(table)).chunks[0]
    most = max(1, _BLOCK_ENTRIES // width)
    rows = tuple(
        len(part)
        for size in filter(None, chunks)
        for part in np.array_split(np.empty((size, 0)), -(-size // most))
    )
    return [da.rechunk(array, (rows, *array.shape[1:])) for array in arrays.values()]


def _as_array(table: Any, name: str) -> LazyArray:
    import dask.array as da

    if hasattr(table, "columns") or (is_lazy(table) and not isinstance(table, da.Array)):
        raise TypeError(
            f"{name} is a {type(table).__name__}, but workers take arrays. Convert it "
            "with .to_dask_array(lengths=True) or .to_numpy(), with categories one-hot."
        )
    if table is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    array = table if is_lazy(table) else da.from_array(as_numbers(table, name))
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} has chunks of unknown size. Call .compute_chunk_sizes() first.")
    dimensions = {"X": (2,), "sample_weight": (1,)}.get(name, (1, 2))
    if array.ndim not in dimensions or not array.size or array.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} has shape {array.shape} and type {array.dtype}. Pass real numbers with one "
            f"row for each curve, in {' or '.join(map(str, dimensions))} dimension(s)."
        )
    # Masked entries become gaps here, since later steps such as `where` would reveal their values.
    return array.map_blocks(as_numbers, name, meta=np.empty((0,) * array.ndim))


def score(
    predictor: Predictor, tables: TableSchema, X: Table, Y: Table, sample_weight: Table | None
) -> float:
    """The pooled R², from sums that the workers take."""
    import dask

    def sums(X: Array, Y: Array, weights: Array, first_row: int) -> tuple[float, ...]:
        X, Y, weights = checked(X, Y, weights, first_row)
        sample = tables.sample(X, Y)
        if not (seen := ~np.isnan(sample.Y) & (weights > 0)[:, None]).any():
            return ()
        y, w = sample.Y[seen], weights[np.nonzero(seen)[0]]
        error, mean = y - predictor(sample.X, sample.domain)[seen], w @ y / w.sum()
        return w.sum(), mean, w @ (y - mean) ** 2, w @ error**2, y.min(), y.max()

    arrays = weighted_blocks(0, X, Y, sample_weight)
    tables.sample(*(np.ones((1, *array.shape[1:])) for array in arrays))
    parts = dask.compute(*(dask.delayed(sums)(*block) for block in delayed(arrays)))
    if not (found := [part for part in parts if part]):
        raise ValueError("Y has no observed value to score: all of it is NaN or has zero weight.")
    mass, means, scatter, errors, *extremes = np.transpose(found)
    if is_constant(np.ravel(extremes)):
        return float(errors.sum() <= 1e-24 * mass @ means**2)
    between = mass @ (means - np.average(means, weights=mass)) ** 2
    return float(1 - errors.sum() / (scatter.sum() + between))


def delayed(arrays: list[LazyArray]) -> list[tuple[Any, ...]]:
    """For each block of rows, its part of every array and then the number of its first row."""
    starts = np.cumsum([0, *arrays[0].chunks[0][:-1]]).tolist()
    return list(zip(*(array.to_delayed().ravel() for array in arrays), starts, strict=True))


def map_blocks(
    function: Callable[..., tuple[Array, ...]],
    shared: object,
    arrays: list[LazyArray],
    like: tuple[Array, ...],
    axis: int = 0,
) -> tuple[LazyArray, ...]:
    """The results of ``function(shared, *block)`` for all blocks, shaped ``like`` some rows'."""
    import dask
    import dask.array as da

    shared, sizes = dask.delayed(shared, traverse=False), arrays[0].chunks[0]
    parts = [dask.delayed(function, nout=len(like))(shared, *block) for block in delayed(arrays)]

    def joined(own: Array, *blocks: Delayed) -> LazyArray:
        shapes = ((*own.shape[:axis], size, *own.shape[axis + 1 :]) for size in sizes)
        return da.concatenate(list(map(da.from_delayed, blocks, shapes, repeat(own.dtype))), axis)

    return tuple(map(joined, like, *parts))


def weighted_blocks(
    extra_width: int, X: Table, Y: Table, sample_weight: Table | None
) -> list[LazyArray]:
    """`in_blocks` for X, Y and their weights, which are ones by default."""
    import dask.array as da

    if len(getattr(sample_weight, "shape", ())) > 1:
        raise ValueError(
            "With Dask arrays, sample_weight holds one weight for each curve. To weight single "
            "entries, call .compute() on the arrays, and fit in memory."
        )
    if sample_weight is not None:
        return in_blocks(extra_width, X=X, Y=Y, sample_weight=sample_weight)
    x, y = in_blocks(extra_width, X=X, Y=Y)
    return [x, y, da.ones(len(x), chunks=x.chunks[:1])]
