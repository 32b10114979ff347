"""Interpolation of gaps in input curves."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from convfor.data.arrays import as_inputs, check_header
from convfor.data.categories import category_columns
from convfor.data.frames import (
    Labels,
    Table,
    column,
    column_labels,
    column_types,
    is_frame,
    objects,
    row_name,
    with_columns,
)
from convfor.data.grouping import curve_locations, group_columns, guess_from_labels, variable_names
from convfor.data.inputs import InputSchema
from convfor.data.labels import are_positions, check_alignment
from convfor.data.locations import read_grid, read_labels, warn_if_uneven
from convfor.data.quadrature import even_grid
from convfor.numerics import Array


class FillGaps(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill NaN in each input curve by linear interpolation along that curve.

    Before a curve's first value and after its last, that value is repeated. No row uses any
    other, so nothing leaks between folds, and no variable uses any other. Categories pass through
    unchanged. Outputs need no filling: the loss skips their gaps.

    Parameters
    ----------
    grid : array-like of shape (n_features,) or "columns", optional
        The locations of X's columns, in any order. By default they are read from a second level
        of column labels, or else evenly spaced.
    variables : list of shape (n_features,), optional
        The variable of each column. By default it is the first of two levels of column labels.
        Labels such as ``temp_0``, ``temp_1`` form a curve if the table also has a category or a
        second such curve of that length, and no ``grid`` is given. Else all numbers are one curve.

    Attributes
    ----------
    grid_ : ndarray of shape (n_features,)
        The location of each column within its variable.
    curves_ : dict
        The positions of the columns of each numeric variable.

    Examples
    --------
    >>> from convfor import FillGaps
    >>> FillGaps(variables=["a", "a", "a", "b", "b"]).fit_transform([[1, None, 3, None, 50]])
    array([[ 1.,  2.,  3., 50., 50.]])
    """

    def __init__(self, grid: ArrayLike | None = None, variables: ArrayLike | None = None) -> None:
        self.grid = grid
        self.variables = variables

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> FillGaps:
        """Read the variables of X, and the locations of their columns.

        ``y`` is only checked for the order of its rows.

        Examples
        --------
        >>> from convfor import FillGaps
        >>> FillGaps(grid=["8:00", "8:30", "12:00"]).fit([[1, None, 9]]).grid_
        array([ 8. ,  8.5, 12. ])
        """
        check_alignment(X=X, Y=y)  # later steps of a pipeline no longer see X's labels
        labels, types, categories = column_labels(X), [], []
        if labels is None:
            width = as_inputs(X).shape[1]
        else:
            check_header(X, "X")
            width, types = len(labels), column_types(X)
            categories = category_columns(X, types, as_numbers=False)
        numeric = sorted(set(range(width)) - set(categories))
        if labels is not None and (numeric or not categories):
            as_inputs(column(X, numeric))
        names = variable_names(labels, self.variables, width)
        if names is None and labels is not None:
            names = guess_from_labels(labels, types, categories, one_grid=self.grid is not None)
        curves = {
            name: columns
            for name, members in group_columns(names or (0,) * width).items()
            if (columns := [k for k in members if k not in categories])
        }
        self.grid_ = self._locations(labels, curves, width)
        self.curves_, self.n_features_in_ = curves, width
        self._columns = InputSchema(width, labels)
        self._numeric = numeric
        self.__dict__.pop("feature_names_in_", None)
        if self._columns.feature_names is not None:
            self.feature_names_in_ = self._columns.feature_names
        return self

    def transform(self, X: ArrayLike) -> Table:
        """A copy of X without NaN in its curves.

        A table with categories or with two levels of columns comes back as a table, with its
        labels. Anything else comes back as an array, unless ``set_output`` asks for a table.

        Examples
        --------
        >>> import pandas as pd
        >>> from convfor import FillGaps
        >>> X = pd.DataFrame({"t_0": [1.0], "t_1": [None], "t_2": [2.0], "day": ["Mon"]})
        >>> FillGaps().fit(X).transform(X)
           t_0  t_1  t_2  day
        0  1.0  1.5  2.0  Mon
        """
        check_is_fitted(self)
        has_categories = len(self._numeric) < self.n_features_in_
        if not is_frame(X):
            values = as_inputs(X)
            self._columns.column_order(None, values.shape[1])
            return self._fill(values.copy(), X)
        order = self._columns.column_order(column_labels(X), np.shape(X)[1])
        X = X if order is None else column(X, order.tolist())
        values = np.zeros(np.shape(X))
        if self._numeric:
            values[:, self._numeric] = as_inputs(column(X, self._numeric))
        gappy = np.flatnonzero(np.isnan(values).any(axis=0))
        self._fill(values, X)
        if has_categories or variable_names(column_labels(X), None, np.shape(X)[1]):
            return with_columns(X, {int(k): values[:, k] for k in gappy})
        return values

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The labels of X's columns: as text, unless they have two levels.

        Examples
        --------
        >>> from convfor import FillGaps
        >>> FillGaps().fit([[1, 2]]).get_feature_names_out().tolist()
        ['x0', 'x1']
        """
        names = super().get_feature_names_out(input_features)
        labels = self._columns.labels
        if input_features is None and labels is not None and not are_positions(labels):
            return objects(label if isinstance(label, tuple) else str(label) for label in labels)
        return names

    def _locations(
        self, labels: Labels | None, curves: dict[Hashable, list[int]], width: int
    ) -> Array:
        by_label = isinstance(self.grid, str) and self.grid == "columns"
        if self.grid is not None and not by_label:
            return _on_a_line(read_grid(self.grid)[0], width)
        grid = np.zeros(width)
        for columns in curves.values():
            own = labels and tuple(labels[k] for k in columns)
            if by_label and (len(columns) > 1 or len(curves) == 1):
                grid[columns] = _on_a_line(read_labels(own, "X")[0], len(columns))
                continue
            if not (levels := own and isinstance(own[0], tuple)):
                warn_if_uneven(own, "X")
            points = curve_locations(labels, columns) if levels else None
            grid[columns] = even_grid(len(columns))[:, 0] if points is None else points
        return grid

    def _fill(self, values: Array, X: ArrayLike) -> Array:
        for name, columns in self.curves_.items():
            order = np.array(columns)[np.argsort(self.grid_[columns])]
            points, gaps = self.grid_[order], np.isnan(values[:, order])
            for row in np.flatnonzero(gaps.any(axis=1)):
                if (where := gaps[row]).all():
                    raise ValueError(self._nothing_to_interpolate(name, row_name(X, row)))
                known = values[row, order[~where]]
                values[row, order[where]] = np.interp(points[where], points[~where], known)
        return values

    def _nothing_to_interpolate(self, variable: Hashable, row: str) -> str:
        if len(self.curves_[variable]) == self.n_features_in_:
            return (
                f"X has only NaN in {row}, so there is nothing to interpolate. "
                "Drop that row from X and Y."
            )
        return (
            f"Variable {variable!r} of X has only NaN in {row}, so there is nothing to "
            "interpolate. Drop that row from X and Y, or fill it in yourself. If the column is "
            "part of a longer curve, say so with FillGaps(variables=...)."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _on_a_line(points: Array, width: int) -> Array:
    if points.shape != (width, 1):
        shape = points.shape if points.shape[1] > 1 else points.shape[:1]
        raise ValueError(
            f"X has {width} columns but grid has shape {shape}. "
            "Pass one number for each column of X."
        )
    return points[:, 0]
