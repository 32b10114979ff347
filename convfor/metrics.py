"""Errors of predicted curves, over the observed entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from .domain import as_weights
from .numerics import Array, is_constant
from .tables import as_outputs, check_alignment
from .tables.frames import column_labels
from .tables.labels import shared_order

__all__ = ["nmse", "pooled_r2"]


def nmse(Y_true: Any, Y_pred: Any, *, sample_weight: Any = None) -> float:
    """The paper's error (1/nm) Σ (y − ŷ)²; with gaps, the mean over the observed entries.

    Parameters
    ----------
    Y_true : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    Y_pred : array-like of the same shape
        If both are tables with the same column labels, their columns are paired by label.
    sample_weight : array-like of shape (n,), optional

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


def pooled_r2(Y_true: Any, Y_pred: Any, *, sample_weight: Any = None) -> float:
    """R² = 1 − Σ (y − ŷ)² / Σ (y − ȳ)², with ȳ the mean of all observed entries.

    Parameters
    ----------
    Y_true : array-like of shape (n, m) or (n,)
        NaN marks a gap.
    Y_pred : array-like of the same shape
        If both are tables with the same column labels, their columns are paired by label.
    sample_weight : array-like of shape (n,), optional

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


def _observed(Y_true: Any, Y_pred: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
    """The observed entries, their predictions, and weights that sum to 1."""
    check_alignment(Y_true=Y_true, Y_pred=Y_pred, sample_weight=sample_weight)
    true, predicted = as_outputs(Y_true, name="Y_true"), as_outputs(Y_pred, name="Y_pred")
    true, predicted = true.reshape(len(true), -1), predicted.reshape(len(predicted), -1)
    if true.shape != predicted.shape:
        raise ValueError(
            f"Y_true has shape {true.shape} but Y_pred has shape {predicted.shape}. "
            "Predict at the locations of Y_true."
        )
    order = shared_order(column_labels(Y_pred), column_labels(Y_true), "Y_pred", "Y_true")
    predicted, weights = predicted[:, order], np.ones(len(true))
    if sample_weight is not None:
        weights = as_weights(sample_weight, len(true), "sample_weight", "curve")
    seen = ~np.isnan(true) & (weights > 0)[:, None]
    if not seen.any():
        raise ValueError("Y_true has no observed value to score: it is all NaN or of zero weight.")
    if np.isnan(predicted[seen]).any():
        raise ValueError("Y_pred is NaN where Y_true is observed. Pass the true curves first.")
    weights = weights[np.nonzero(seen)[0]]
    return true[seen], predicted[seen], weights / weights.sum()
