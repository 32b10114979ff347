"""Methods that treat each row on its own: for Dask arrays, workers call them on their blocks."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ..numerics import Array
from ..tables import is_lazy
from .arrays import delayed, in_blocks
from .blocks import naming

if TYPE_CHECKING:
    from dask.array import Array as LazyArray
    from dask.delayed import Delayed

Method = TypeVar("Method", bound=Callable[..., object])

_IN_MEMORY_ONLY = ("locations", "as_frame", "groups", "observed")
_COPIES = 8  # of a result, that a method may hold at once


def blockwise(axis: int = 0) -> Callable[[Method], Method]:
    """Let a method take Dask arrays as X and Y. Its results have their rows along ``axis``."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def call(self: object, *args: object, **options: object) -> object:
            if not is_lazy(*args, *options.values()):
                return method(self, *args, **options)
            given = inspect.signature(method).bind(self, *args, **options).arguments
            return _on_blocks(copy.copy(given.pop("self")), method.__name__, given, axis)

        return cast(Method, call)

    return decorate


def _on_blocks(model: object, name: str, given: dict[str, Any], axis: int) -> object:
    import dask

    for option in _IN_MEMORY_ONLY:
        if given.get(option) is not None and given[option] is not False:
            raise ValueError(
                f"For Dask arrays, {name} gives Dask arrays on one grid, and cannot take "
                f"{option}. Leave it out, or call .compute() on the arrays."
            )
    tables = {key: given.pop(key) for key in ("X", "Y") if key in given}
    if not is_lazy(*tables.values()):
        raise ValueError(f"{name} takes Dask arrays as {' and '.join(tables)} only.")
    keys = tuple(tables)

    def run(model: object, *block: Any) -> tuple[Array, ...]:
        with naming(block[-1]):
            result = getattr(model, name)(**dict(zip(keys, block[:-1], strict=True)), **given)
        return result if isinstance(result, tuple) else (result,)

    with warnings.catch_warnings(action="ignore"):  # a made-up row meets every check
        trial = run(model, *(np.ones((1, *a.shape[1:])) for a in in_blocks(0, **tables)), None)
    arrays = in_blocks(_COPIES * sum(each.size for each in trial), **tables)
    shared = dask.delayed(model, traverse=False)
    parts = [dask.delayed(run)(shared, *block) for block in delayed(arrays)]
    results = joined(parts, arrays[0].chunks[0], trial, axis)
    return results if len(results) > 1 else results[0]


def joined(
    parts: list[Delayed], sizes: tuple[int, ...], like: tuple[Array, ...], axis: int = 0
) -> tuple[LazyArray, ...]:
    """A Dask array for each of the results that every block gives, shaped ``like`` some rows'."""
    import dask.array as da

    def block(part: Delayed, size: int, own: Array) -> LazyArray:
        return da.from_delayed(part, (*own.shape[:axis], size, *own.shape[axis + 1 :]), own.dtype)

    return tuple(
        da.concatenate([block(p[k], size, own) for p, size in zip(parts, sizes, strict=True)], axis)
        for k, own in enumerate(like)
    )
