"""Small numerical tools that every layer shares."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

Array = np.ndarray

# Two temporaries of this many doubles fit in a core's level-2 cache.
_BLOCK_ENTRIES = 32_768


def row_blocks(n_rows: int, width: int, entries: int = _BLOCK_ENTRIES) -> Iterator[slice]:
    """Cut ``n_rows`` rows of ``width`` entries into even slices of about ``entries`` entries."""
    count = max(1, round(n_rows / max(32, entries // max(width, 1))))
    for k in range(count):
        yield slice(k * n_rows // count, (k + 1) * n_rows // count)


def evenly(items: Array, count: int) -> Array:
    """At most ``count`` of the items, spread evenly from the first to the last."""
    count = min(count, len(items))
    return items[np.arange(count) * (len(items) - 1) // max(count - 1, 1)]


def weighted_quantile(values: Array, weights: Array | None, level: float) -> Array:
    """The quantile along the first axis, with weights that act as repeats of the values.

    It minimises the weighted pinball loss; where an interval does, it is the midpoint, as in
    ``numpy.median``. ``weights`` has the shape of ``values``, or is None for equal weights.
    """
    n = len(values)
    level = min(max(level, 1e-11), 1 - 1e-11)
    # The slack keeps rounding in the weights from deciding whether the minimiser is unique.
    below, above = level - 1e-12, level + 1e-12
    if weights is None:
        ordered = np.array(values.T, order="C")
        ordered.sort()
        return (ordered[..., int(below * n)] + ordered[..., int(above * n)]) / 2
    order = np.argsort(values, axis=0)
    mass = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    ranks = np.stack([(mass < share * mass[-1]).sum(axis=0) for share in (below, above)])
    return np.take_along_axis(values, np.take_along_axis(order, ranks, 0), 0).mean(axis=0)


def typical_size(values: Array) -> float:
    """The median of the non-zero, non-NaN absolute values, or 1 if there are none.

    A large array is thinned first, so this is a scale to work in and not a statistic.
    """
    sizes = np.abs(values[:: 1 + values.size // 200_000])
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return typical_size(values[np.abs(values) > 0]) if np.any(np.abs(values) > 0) else 1.0
    sizes.partition(sizes.size // 2)
    return float(sizes[sizes.size // 2])


def fingerprints(rows: Array) -> Array:
    """One number a row: equal for equal rows, and different otherwise but for coincidence."""
    return np.einsum("ij,j->i", rows, 2 + np.sin(np.arange(1.0, rows.shape[1] + 1) ** 2))


def check_number(
    value: Any, name: str, low: float = 0.0, high: float = math.inf, *, ends: str = "[)"
) -> None:
    """Raise unless ``value`` is a number in the interval; ``ends`` gives its two brackets."""
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    number = float(value)
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below):
        phrases: dict[tuple[float, float, str], str] = {
            (0, math.inf, "[)"): "non-negative and finite",
            (0, math.inf, "()"): "positive and finite",
            (1, math.inf, "[]"): "at least 1 (inf is allowed)",
        }
        wanted = phrases.get((low, high, ends), f"in {ends[0]}{low:g}, {high:g}{ends[1]}")
        raise ValueError(f"{name} must be {wanted}, got {number:g}.")


def check_count(value: Any, name: str) -> None:
    """Raise unless ``value`` is None or a positive integer."""
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1
    ):
        raise ValueError(f"{name} must be a positive integer or None, got {value!r}.")
