"""A user's ``sample_weight``: one for each curve, or one for each entry of Y."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import as_numbers
from convfor.data.frames import column_labels
from convfor.data.labels import shared_order
from convfor.data.quadrature import as_weights
from convfor.numerics import Array, is_constant


def read_sample_weight(sample_weight: ArrayLike | None, Y: ArrayLike, curves: Array) -> Array:
    """The weights as a column, or as a table like ``curves``, which is Y as a matrix."""
    n, name = len(curves), "sample_weight"
    if sample_weight is None:
        return np.ones((n, 1))
    weights = as_numbers(sample_weight, name)
    if weights.shape == (n,):
        return as_weights(weights, (n,), name, "curve")[:, None]
    if weights.shape != curves.shape or np.ndim(Y) != 2:
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected ({n},) or Y's shape "
            f"{np.shape(Y)}. Pass one weight for each curve, or one for each entry."
        )
    order = shared_order(column_labels(sample_weight), column_labels(Y), name, "Y")
    weights = np.where(np.isnan(curves), 0.0, weights[:, order])  # at a gap it may be anything
    return as_weights(weights, curves.shape, name, "entry")


def factored(weights: Array, curves: Array) -> tuple[Array, Array, Array | None]:
    """The curves, each one's mean weight, and the ratio to it of each entry's, if they differ.

    An entry of zero weight is a gap, unless its whole curve has none.
    """
    if weights.shape[1] == 1:
        return curves, weights[:, 0], None
    counted = weights > 0
    rows = weights.sum(axis=1) / counted.sum(axis=1).clip(1)
    ratios = np.divide(weights, rows[:, None], out=np.ones(weights.shape), where=counted)
    curves = np.where(counted | (rows == 0)[:, None], curves, np.nan)
    return curves, rows, None if is_constant(ratios, None) else ratios
