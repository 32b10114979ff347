"""Methods that treat each row on its own: for Dask arrays, workers call them on their blocks."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import check_random_state

from convfor.data.notice import collected
from convfor.data.tables import is_lazy
from convfor.fit.cluster.arrays import in_blocks, map_blocks
from convfor.fit.cluster.blocks import naming
from convfor.numerics import Array

Method = TypeVar("Method", bound=Callable[..., object])

_TABLES, _IN_MEMORY_ONLY = ("X", "Y", "observed"), ("locations", "as_frame", "groups")
_COPIES = 8  # of a result, that a method may hold at once


def blockwise(axis: int = 0) -> Callable[[Method], Method]:
    """Let a method take Dask arrays as its tables. Its results have their rows along ``axis``."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def call(self: object, *args: object, **options: object) -> object:
            if not is_lazy(*args, *options.values()):
                return method(self, *args, **options)
            (bound := inspect.signature(method).bind(self, *args, **options)).apply_defaults()
            given = bound.arguments
            return _on_blocks(copy.copy(given.pop("self")), method.__name__, given, axis)

        return cast(Method, call)

    return decorate


def _on_blocks(model: object, name: str, given: dict[str, Any], axis: int) -> object:
    for option in _IN_MEMORY_ONLY:
        if given.get(option) is not None and given[option] is not False:
            raise ValueError(
                f"For Dask arrays, {name} gives Dask arrays on one grid, and cannot take "
                f"{option}. Leave it out, or call .compute() on the arrays."
            )
    tables = {key: table for key in _TABLES if (table := given.pop(key, None)) is not None}
    if lazy := [key for key, value in given.items() if is_lazy(value)]:
        raise ValueError(f"{name} needs {lazy[0]} in memory. Call .compute() on it.")
    if "X" not in tables:
        raise ValueError(f"{name} needs X too. Pass the inputs of these curves.")
    keys, random = tuple(tables), "random_state" in given
    seed = check_random_state(given["random_state"]).randint(2**31) if random else 0

    def run(model: object, *block: Any) -> tuple[Array, ...]:
        *own, start = block
        options = given | dict(zip(keys, own, strict=True))
        if random:  # blocks differ from each other, and each is the same whenever it is computed
            options["random_state"] = np.random.RandomState([seed, start or 0])
        with naming(start):
            result = getattr(model, name)(**options)
        return result if isinstance(result, tuple) else (result,)

    with collected():  # a made-up row meets every check
        trial = run(model, *(np.ones((1, *a.shape[1:])) for a in in_blocks(0, **tables)), None)
    arrays = in_blocks(_COPIES * sum(each.size for each in trial), **tables)
    results = map_blocks(run, model, arrays, trial, axis)
    return results if len(results) > 1 else results[0]
