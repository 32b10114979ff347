"""Errors of predicted curves, over the observed entries."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convfor.data.labels import check_alignment, row_labels, shared_order
from convfor.data.sample import read_sample_weight
from convfor.data.tables import as_numbers, as_outputs, column_labels
from convfor.numerics import Array, check_levels, is_constant

__all__ = ["crps", "nmse", "pinball", "pooled_r2"]


def nmse(Y_true: ArrayLike, Y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The paper's error (1/nm) Σ (y − ŷ)²; with gaps, the mean over the observed entries.

    Parameters
    ----------
    Y_true : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    Y_pred : array-like of the same shape
        If both are tables with the same column labels, their columns are paired by label.
    sample_weight : array-like of shape (n,) or (n, m), optional

    Returns
    -------
    float

    Examples
    --------
    >>> from convfor.metrics import nmse
    >>> nmse([[1, None, 0]], [[3, 9, 0]])
    2.0
    """
    true, predicted, weights = _observed(Y_true, Y_pred, sample_weight)
    return float(weights @ (true - predicted) ** 2)


def pooled_r2(
    Y_true: ArrayLike, Y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """R² = 1 − Σ (y − ŷ)² / Σ (y − ȳ)², with ȳ the mean of all observed entries.

    Parameters
    ----------
    Y_true : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    Y_pred : array-like of the same shape
        If both are tables with the same column labels, their columns are paired by label.
    sample_weight : array-like of shape (n,) or (n, m), optional

    Returns
    -------
    float
        For a constant ``Y_true``, 1 if it is predicted to rounding and otherwise 0.

    Examples
    --------
    >>> from convfor.metrics import pooled_r2
    >>> pooled_r2([[0, 4], [0, 4]], [[1, 3], [1, 3]])
    0.75
    """
    true, predicted, weights = _observed(Y_true, Y_pred, sample_weight)
    if is_constant(true):
        return float(np.allclose(predicted, true, rtol=1e-12, atol=0))
    return float(1 - weights @ (true - predicted) ** 2 / (weights @ (true - weights @ true) ** 2))


def pinball(Y: ArrayLike, quantiles: ArrayLike, levels: ArrayLike) -> float:
    """The mean of max(τ·(y − q), (τ − 1)·(y − q)), over the levels τ and the observed entries.

    Parameters
    ----------
    Y : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    quantiles : array-like of shape (len(levels), n, m)
        As ``predict_quantiles`` gives them.
    levels : array-like of numbers between 0 and 1

    Returns
    -------
    float

    Examples
    --------
    >>> from convfor.metrics import pinball
    >>> pinball([[4, None]], [[[0, 0]], [[8, 0]]], [0.25, 0.5])
    1.5
    """
    shares = check_levels(levels)
    true, predicted = _stacked(Y, quantiles, "quantiles", 0)
    if predicted.shape[1] != len(shares):
        raise ValueError(
            f"quantiles holds {predicted.shape[1]} tables but there are {len(shares)} levels. Pass "
            "the levels that predict_quantiles was given."
        )
    residuals = true[:, None] - predicted
    return float(np.maximum(shares * residuals, (shares - 1) * residuals).mean())


def crps(Y: ArrayLike, samples: ArrayLike) -> float:
    """The continuous ranked probability score E|s − y| − E|s − s′| / 2, over the observed entries.

    s and s′ are drawn independently from the samples of an entry. Lower is better, and for a
    single sample it is the mean absolute error.

    Parameters
    ----------
    Y : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    samples : array-like of shape (n, n_samples, m)
        As ``sample`` gives them.

    Returns
    -------
    float

    Examples
    --------
    >>> from convfor.metrics import crps
    >>> crps([[1, None]], [[[0, 0], [2, 0]]])
    0.5
    """
    true, drawn = _stacked(Y, samples, "samples", 1)
    drawn.sort()
    count = drawn.shape[1]
    # In order, the k-th of K samples is above k others and below K − 1 − k, which gives E|s − s′|.
    half_gap = drawn @ (2 * np.arange(count) + 1 - count) / count**2
    return float(np.abs(drawn - true[:, None]).mean() - half_gap.mean())


def _stacked(Y: ArrayLike, tables: ArrayLike, name: str, axis: int) -> tuple[Array, Array]:
    """The observed entries, and a row for each with its values in tables stacked along an axis."""
    true = as_outputs(Y)
    values = as_numbers(tables, name)
    _check_stacked_rows(Y, tables, name, axis)
    if column_labels(tables) and not values.size % true.size:  # one table below the other
        values = values[:, shared_order(column_labels(tables), column_labels(Y), name, "Y")]
        values = values.reshape(*true.shape[:axis], -1, *true.shape[axis:])
    if values.shape == true.shape:
        values = np.expand_dims(values, axis)
    if values.shape[:axis] + values.shape[axis + 1 :] != true.shape:
        wanted = (*true.shape[:axis], "k", *true.shape[axis:])
        raise ValueError(
            f"{name} has shape {values.shape}, but Y has {true.shape}. Pass k tables like Y in "
            f"the shape ({', '.join(map(str, wanted))})."
        )
    seen = ~np.isnan(true)
    if not seen.any():
        raise ValueError("Y has no observed value to score: it is all NaN.")
    values = np.moveaxis(values, axis, -1)[seen]
    if np.isnan(values).any():
        raise ValueError(f"{name} is NaN where Y is observed. Pass the true curves first.")
    return true[seen], values


def _check_stacked_rows(Y: ArrayLike, tables: ArrayLike, name: str, axis: int) -> None:
    """Refuse row labels in another order than Y's, in a frame with lines for each row of Y."""
    ours, theirs = map(row_labels, (Y, tables))
    if ours is None or theirs is None or len(theirs) % len(ours):
        return
    if theirs.nlevels > ours.nlevels:  # the quantile's level comes first, the sample's number last
        theirs = theirs.droplevel(-1 if axis else 0)
    repeat = np.repeat if axis else np.tile
    expected = ours[repeat(np.arange(len(ours)), len(theirs) // len(ours))]
    check_alignment(**{name: pd.DataFrame(index=theirs), "Y": pd.DataFrame(index=expected)})


def _observed(
    Y_true: ArrayLike, Y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """The observed entries, their predictions, and weights that sum to 1."""
    check_alignment(Y_true=Y_true, Y_pred=Y_pred, sample_weight=sample_weight)
    tables = (as_outputs(Y_true, name="Y_true"), as_outputs(Y_pred, name="Y_pred"))
    true, predicted = (table.reshape(len(table), -1) for table in tables)
    if true.shape != predicted.shape:
        raise ValueError(
            f"Y_true has shape {true.shape} but Y_pred has shape {predicted.shape}. "
            "Predict at the locations of Y_true."
        )
    order = shared_order(column_labels(Y_pred), column_labels(Y_true), "Y_pred", "Y_true")
    predicted = predicted[:, order]
    weights = read_sample_weight(sample_weight, Y_true, true)
    seen = ~np.isnan(true) & (weights > 0)
    if not seen.any():
        raise ValueError("Y_true has no observed value to score: it is all NaN or of zero weight.")
    if np.isnan(predicted[seen]).any():
        raise ValueError("Y_pred is NaN where Y_true is observed. Pass the true curves first.")
    weights = np.broadcast_to(weights, seen.shape)[seen]
    return true[seen], predicted[seen], weights / weights.sum()
