"""Interpolation of gaps in input curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..domain import as_grid
from ..numerics import Array
from .arrays import as_inputs
from .frames import column_labels, row_name
from .labels import check_alignment
from .locations import grid_from_labels, warn_if_uneven


class FillGaps(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill NaN in each input curve by linear interpolation along that curve.

    Before a curve's first value and after its last, that value is repeated. No row uses any
    other, so nothing leaks between folds. Outputs need no filling: the loss skips their gaps.

    Parameters
    ----------
    grid : array-like of shape (n_features,) or "columns", optional
        The locations of X's columns, in any order. Evenly spaced by default.

    Attributes
    ----------
    grid_ : ndarray of shape (n_features,)
    """

    def __init__(self, grid: Any = None) -> None:
        self.grid = grid

    def fit(self, X: Any, y: Any = None) -> FillGaps:
        """Read the locations of X's columns. ``y`` is only checked for the order of its rows."""
        check_alignment(X=X, Y=y)  # later steps of a pipeline no longer see X's labels
        width = as_inputs(X, gaps=True).shape[1]
        if self.grid is None:
            warn_if_uneven(column_labels(X), "X")
        by_label = isinstance(self.grid, str) and self.grid == "columns"
        given = grid_from_labels(X, "X") if by_label else self.grid
        grid = as_grid(given, width if given is None else None)
        if grid.shape != (width, 1):
            raise ValueError(
                f"X has {width} columns but grid has shape {np.shape(given)}. "
                "Pass one number for each column of X."
            )
        validate_data(self, X, skip_check_array=True)
        self.grid_ = grid[:, 0]
        return self

    def transform(self, X: Any) -> Array:
        """A copy of X without NaN."""
        check_is_fitted(self)
        filled = as_inputs(X, gaps=True).copy()
        validate_data(self, X, skip_check_array=True, reset=False)
        order, gaps = np.argsort(self.grid_), np.isnan(filled)
        for row in np.flatnonzero(gaps.any(axis=1)):
            known = order[~gaps[row, order]]
            if not len(known):
                raise ValueError(
                    f"X has only NaN in {row_name(X, row)}, so there is nothing to interpolate. "
                    "Drop that row from X and Y."
                )
            where = gaps[row]
            filled[row, where] = np.interp(self.grid_[where], self.grid_[known], filled[row, known])
        return filled

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
