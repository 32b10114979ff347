"""Dask arrays as blocks of whole rows, and methods that workers call on each block."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from sklearn.utils import check_random_state

from convfor.data.domains import as_weights
from convfor.data.notice import collected
from convfor.data.sample import Sample
from convfor.data.tables import Table, as_inputs, as_numbers, as_outputs, is_lazy, refuse_empty_rows
from convfor.fit.predictor import Predictor
from convfor.numerics import Array, is_constant

if TYPE_CHECKING:
    from dask.array import Array as LazyArray
    from dask.delayed import Delayed

Method = TypeVar("Method", bound=Callable[..., object])

_BLOCK_ENTRIES = 4_000_000  # 32 MB: a worker holds a few blocks beside what it stores
_COPIES = 8  # of its result, that a method may hold at once
_TABLES = ("X", "Y", "observed", "exposure")  # the arguments that have a row for each curve
_IN_MEMORY_ONLY = ("locations", "as_frame", "groups")


def in_blocks(extra_width: int, **tables: Table) -> list[LazyArray]:
    """The tables as Dask arrays with the same blocks of rows. Nothing is computed.

    ``extra_width`` is the number of values that a worker will hold for each row besides.
    """
    arrays = {name: _as_array(table, name) for name, table in tables.items()}
    n = len(arrays["X"])
    for name, array in arrays.items():
        if len(array) != n:
            raise ValueError(f"X has {n} rows but {name} has {len(array)}. Pass one for each.")
    width = extra_width + sum(array.size // n for array in arrays.values())
    most = max(1, _BLOCK_ENTRIES // width)
    # Chunks are only ever split, so that no rows need to move between workers.
    chunks = next(arrays[name] for name, table in tables.items() if is_lazy(table)).chunks[0]
    rows = tuple(
        len(part)
        for size in filter(None, chunks)
        for part in np.array_split(np.empty((size, 0)), math.ceil(size / most))
    )
    return [array.rechunk((rows, *array.shape[1:])) for array in arrays.values()]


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
    inputs, curves = in_blocks(extra_width, X=X, Y=Y)
    return [inputs, curves, da.ones(len(inputs), chunks=inputs.chunks[:1])]


def _as_array(table: Any, name: str) -> LazyArray:
    """A table as a Dask array of floats. It is refused if workers cannot take it."""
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


def delayed(arrays: list[LazyArray]) -> list[tuple[Any, ...]]:
    """For each block of rows, its part of every array and then the number of its first row."""
    starts = np.cumsum([0, *arrays[0].chunks[0][:-1]]).tolist()
    return list(zip(*(array.to_delayed().ravel() for array in arrays), starts, strict=True))


def map_blocks(
    function: Callable[..., tuple[Array, ...]],
    shared: object,
    arrays: list[LazyArray],
    examples: tuple[Array, ...],
    axis: int = 0,
) -> tuple[LazyArray, ...]:
    """The results of ``function(shared, *block)`` for all blocks, joined along ``axis``.

    ``examples`` are its results for any rows. They give the types, and the other axes' lengths.
    """
    import dask
    import dask.array as da

    shared = dask.delayed(shared, traverse=False)
    task = dask.delayed(function, nout=len(examples))
    results = [task(shared, *block) for block in delayed(arrays)]

    def joined(example: Array, *blocks: Delayed) -> LazyArray:
        before = example.shape[:axis]
        after = example.shape[axis + 1 :]
        pairs = zip(blocks, arrays[0].chunks[0], strict=True)
        parts = [da.from_delayed(block, (*before, n, *after), example.dtype) for block, n in pairs]
        return da.concatenate(parts, axis)

    return tuple(map(joined, examples, *results))


@contextmanager
def _naming_block(first_row: int | None) -> Iterator[None]:
    """Say in which block an error lies, since its rows are counted from the block's first."""
    try:
        yield
    except ValueError as error:
        if first_row is None:
            raise
        raise ValueError(f"In the block that starts at row {first_row}: {error}") from None


def checked(X: Array, Y: Array, weights: Array, first_row: int) -> tuple[Array, Array, Array]:
    """A block, read as data in memory is. All of its weights may be zero."""
    with _naming_block(first_row):
        as_weights(np.append(weights, 1), (len(X) + 1,), "sample_weight", "curve")
        X = as_inputs(X)
        refuse_empty_rows(X, np.arange(len(X)), X)
        return X, as_outputs(Y), weights


def score(
    predictor: Predictor,
    read: Callable[[Array, Array], Sample],
    X: Table,
    Y: Table,
    sample_weight: Table | None,
) -> float:
    """The pooled R², from sums that the workers take. ``read`` makes a sample of X and Y."""
    import dask

    def sums(X: Array, Y: Array, weights: Array, first_row: int) -> tuple[float, ...]:
        sample = read(*checked(X, Y, weights, first_row)[:2])
        seen = ~np.isnan(sample.Y) & (weights > 0)[:, None]
        if not seen.any():
            return ()
        y = sample.Y[seen]
        w = weights[np.nonzero(seen)[0]]
        mean = np.average(y, weights=w)
        errors = y - predictor(sample.X, sample.domain)[seen]
        return w.sum(), mean, w @ (y - mean) ** 2, w @ errors**2, y.min(), y.max()

    arrays = weighted_blocks(0, X, Y, sample_weight)
    with collected():  # a made-up row refuses wrong shapes before anything is computed
        read(*(np.ones((1, *array.shape[1:])) for array in arrays[:2]))
    parts = dask.compute(*(dask.delayed(sums)(*block) for block in delayed(arrays)))
    if not any(parts):
        raise ValueError("Y has no observed value to score: all of it is NaN or has zero weight.")
    mass, means, within, errors, *extremes = np.transpose(list(filter(None, parts)))
    if is_constant(np.ravel(extremes)):  # as in memory, only an exact prediction then scores 1
        return float(errors.sum() <= 1e-24 * mass @ means**2)
    between = mass @ (means - np.average(means, weights=mass)) ** 2
    return float(1 - errors.sum() / (within.sum() + between))


def blockwise(axis: int = 0) -> Callable[[Method], Method]:
    """Let a method that treats each row on its own take Dask arrays as its tables.

    Its results have their rows along ``axis``.
    """

    def decorate(method: Method) -> Method:
        @wraps(method)
        def call(self: object, *args: object, **options: object) -> object:
            if not is_lazy(*args, *options.values()):
                return method(self, *args, **options)
            bound = inspect.signature(method).bind(self, *args, **options)
            bound.apply_defaults()
            model = copy.copy(bound.arguments.pop("self"))  # a later fit must not change the result
            return _on_blocks(model, method.__name__, bound.arguments, axis)

        return cast(Method, call)

    return decorate


def _on_blocks(model: object, name: str, arguments: dict[str, Any], axis: int) -> object:
    """The lazy result of a model's method, which the workers call on their blocks."""
    tables = {key: arguments[key] for key in _TABLES if arguments.get(key) is not None}
    others = {key: value for key, value in arguments.items() if key not in tables}
    for key, value in others.items():
        if key in _IN_MEMORY_ONLY and value is not None and value is not False:
            raise ValueError(
                f"For Dask arrays, {name} gives Dask arrays on one grid, and cannot take "
                f"{key}. Leave it out, or call .compute() on the arrays."
            )
        if is_lazy(value):
            raise ValueError(f"{name} needs {key} in memory. Call .compute() on it.")
    if "X" not in tables:
        raise ValueError(f"{name} needs X too. Pass the inputs of these curves.")
    keys = tuple(tables)  # the workers must not be sent the arrays themselves
    seed = _seed(others["random_state"]) if "random_state" in others else None

    def run(model: object, *block: Any) -> tuple[Array, ...]:
        *parts, start = block
        options = others | dict(zip(keys, parts, strict=True))
        if seed is not None:  # blocks differ, and each is the same whenever it is computed
            options["random_state"] = np.random.RandomState([seed, start or 0])
        with _naming_block(start):
            result = getattr(model, name)(**options)
        return result if isinstance(result, tuple) else (result,)

    with collected():  # a made-up row meets every check, and shows the results' shapes
        examples = run(model, *(np.ones((1, *a.shape[1:])) for a in in_blocks(0, **tables)), None)
    arrays = in_blocks(_COPIES * sum(example.size for example in examples), **tables)
    results = map_blocks(run, model, arrays, examples, axis)
    return results if len(results) > 1 else results[0]


def _seed(random_state: Any) -> int:
    """A number drawn from a seed, a ``RandomState`` or a ``Generator``."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return check_random_state(random_state).randint(2**31)
