"""Small numerical tools that every layer shares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.sparse.linalg import LinearOperator

Array = np.ndarray

# Two temporaries of this many doubles fit in a core's level-2 cache.
_BLOCK_ENTRIES = 32_768
# The relative error that a short computation may leave, in double and in single precision.
_ROUNDING = 1e-13
_SINGLE_ROUNDING = 4e-7


def row_blocks(n_rows: int, width: int, entries: int = _BLOCK_ENTRIES) -> Iterator[slice]:
    """Cut ``n_rows`` rows of ``width`` entries into even slices of about ``entries`` entries."""
    count = max(1, round(n_rows / max(32, entries // max(width, 1))))
    return (slice(k * n_rows // count, (k + 1) * n_rows // count) for k in range(count))


def evenly(items: Array, count: int) -> Array:
    """At most ``count`` of the items, spread evenly from the first to the last."""
    count = min(count, len(items))
    return items[np.arange(count) * (len(items) - 1) // max(count - 1, 1)]


def scattered(items: Array, count: int) -> Array:
    """At most ``count`` of the items, in order: evenly spread, but not at a fixed stride.

    A fixed stride could meet the same weekday, or the same column, every time.
    """
    # The fractional parts of the golden ratio's multiples fill [0, 1) evenly, and never repeat.
    golden = np.arange(len(items)) * (np.sqrt(5) - 1) / 2 % 1
    return items[np.sort(np.argsort(golden)[:count])]


def weighted_quantile(values: Array, weights: Array | None, level: float) -> Array:
    """The quantile along the first axis, with weights that act as repeats of the values.

    It minimises the weighted pinball loss; where an interval does, it is the midpoint, as in
    ``numpy.median``. ``weights`` has the shape of ``values``, or is None for equal weights.
    """
    n = len(values)
    level = min(max(level, 1e-11), 1 - 1e-11)
    # The slack keeps rounding in the weights from deciding whether the minimiser is unique.
    below = level - 1e-12
    above = level + 1e-12
    if weights is None:
        ordered = np.sort(values, axis=0)
        return (ordered[int(below * n)] + ordered[int(above * n)]) / 2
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
    if not sizes.size:  # thinning may have dropped the few that there are
        return typical_size(values[np.abs(values) > 0]) if np.any(np.abs(values) > 0) else 1.0
    sizes.partition(sizes.size // 2)
    return float(sizes[sizes.size // 2])


def is_constant(values: Array, axis: int | None = 0) -> Array:
    """Whether the values along an axis differ by no more than rounding. NaN is left out."""
    low = np.fmin.reduce(values, axis)
    high = np.fmax.reduce(values, axis)
    size = np.maximum(np.abs(low), np.abs(high))
    # Fractions that single precision holds exactly were rounded to it. Whole numbers were not.
    with np.errstate(over="ignore", invalid="ignore"):
        single = (np.float32(low) == low) & (np.float32(high) == high) & (low % 1 + high % 1 > 0)
        return ~(high - low > np.where(single, _SINGLE_ROUNDING, _ROUNDING) * size)


def standardiser(
    values: Array, weights: Array | None = None, groups: Iterable[Sequence[int]] = ()
) -> tuple[Array, Array]:
    """``centre`` and ``factors``, such that ``(values - centre) * factors`` is standardised.

    Each of the ``groups`` of columns then has a total variance of 1, as has each other column.
    What is constant up to rounding gets the factor 0.
    """
    centre = np.average(values, axis=0, weights=weights)
    variances = np.average((values - centre) ** 2, axis=0, weights=weights) * ~is_constant(values)
    for columns in map(list, groups):
        variances[columns] = variances[columns].sum()
    return centre, np.divide(1, np.sqrt(variances), out=0 * variances, where=variances > 0)


def first_least(costs: ArrayLike, slack: float = 1e-6) -> int:
    """The first index whose cost is within ``slack`` of the least, so rounding decides no tie."""
    costs = np.ravel(costs)
    return int(np.argmax(costs <= costs.min() + slack))


def fingerprints(rows: Array) -> Array:
    """One number a row: equal for equal rows, and different otherwise but for coincidence."""
    return np.einsum("ij,j->i", rows, 2 + np.sin(np.arange(1.0, rows.shape[1] + 1) ** 2))


def running_median(values: Array, size: int) -> Array:
    """The median of an odd number ``size`` of neighbours in a vector, mirrored at its ends.

    SciPy's ``median_filter`` does the same, but in 1.15.0 to 1.15.2 it corrupts the heap on one
    dimension.
    """
    padded = np.pad(values, size // 2, mode="reflect")
    return np.median(sliding_window_view(padded, size), axis=1)


def patterns(table: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of a boolean table, and the numbers of the rows that equal it."""
    rows: dict[bytes, list[int]] = {}
    for k, packed in enumerate(np.packbits(table, axis=1)):
        rows.setdefault(packed.tobytes(), []).append(k)
    return ((table[same[0]], np.array(same)) for same in rows.values())


def condition(
    rows: Array, precision: Array | LinearOperator, noise: Array | None = None
) -> tuple[Array, Array]:
    """Condition the gaps of centred Gaussian rows on the rest of each row.

    With P the precision, the gaps g given the seen entries s have the mean −P_gg⁻¹ P_gs x_s and the
    covariance P_gg⁻¹. Only the gaps' own columns of P are formed, so it may be an operator.

    Returns the n × m rows with that mean at each gap, and draws of its error: one for each line of
    the standard normal ``noise`` of shape (n, k, m), with 0 at the seen entries.
    """
    gaps = np.isnan(rows)
    filled = np.where(gaps, 0.0, rows)
    errors = np.zeros((len(rows), 0, rows.shape[1]) if noise is None else noise.shape)
    for gap, same in patterns(gaps):
        if not gap.any():
            continue
        columns = np.flatnonzero(gap)
        if isinstance(precision, LinearOperator):
            block = precision @ (np.arange(len(gap))[:, None] == columns).astype(float)
        else:
            block = precision[:, columns]
        root = cholesky(block[columns], check_finite=False)
        shifts = cho_solve((root, False), (filled[same] @ block).T, check_finite=False)
        filled[np.ix_(same, columns)] = -shifts.T
        if noise is not None:
            place = np.ix_(same, np.arange(noise.shape[1]), columns)
            errors[place] = noise[place] @ solve_triangular(root, np.eye(len(columns))).T
    return filled, errors


def check_number(
    value: object, name: str, low: float = 0.0, high: float = math.inf, *, ends: str = "[)"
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


def check_count(value: object, name: str) -> None:
    """Raise unless ``value`` is None or a positive integer."""
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1
    ):
        raise ValueError(f"{name} must be a positive integer or None, got {value!r}.")


def check_levels(levels: ArrayLike) -> Array:
    """The levels of quantiles as a vector, if each lies strictly between 0 and 1."""
    given = np.atleast_1d(np.array(levels, dtype=object))
    if given.ndim != 1 or not given.size:
        raise ValueError(f"levels must be a list such as [0.1, 0.5, 0.9], got {levels!r}.")
    for level in given:
        check_number(level, "Each of levels", 0, 1, ends="()")
    return given.astype(float)
