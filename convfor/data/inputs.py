"""What ``fit`` learns about X: its labels, its categories and its variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from convfor.data.categories import Category, category_columns
from convfor.data.imputation import Imputer
from convfor.data.labels import (
    Labels,
    are_positions,
    is_missing,
    match_columns,
    meanings,
    row_name,
)
from convfor.data.locations import locations_in
from convfor.data.notice import warn
from convfor.data.tables import (
    Table,
    as_inputs,
    column_labels,
    read_table,
    refuse_empty_rows,
)
from convfor.data.variables import Variable, column_owners, in_order
from convfor.numerics import Array


@dataclass(frozen=True, eq=False)
class InputSchema:
    """How a user's X becomes a matrix: numbers stay as they are, and categories are one-hot.

    A gap among the numbers gets its expected value, and an unknown level is the average of all.
    """

    width: int  # of the user's table
    labels: Labels | None = None
    categories: tuple[Category, ...] = ()
    named: tuple[Variable, ...] | None = None  # the variables, if the table says more than an array
    grouped: bool = False  # the user said which columns form a variable
    layout: Array | None = None  # the order of the encoded columns, once levels have been added
    imputer: Imputer | None = None

    @classmethod
    def learn(
        cls, X: Table, variables: object, precomputed: bool, admit: Callable[[Array], None]
    ) -> tuple[InputSchema, Array]:
        """The schema of a training table, and the table encoded, with NaN at gaps.

        ``admit`` may refuse the shape of the encoded table, before that takes any memory.
        """
        X = read_table(X, "X")
        booleans = []
        if isinstance(X, pd.DataFrame):
            categories = tuple(Category.of(X.iloc[:, k], k) for k in category_columns(X))
            # Without numbers beside them, a gap may leave nothing of a row. So every gap warns.
            if len(categories) == X.shape[1]:
                categories = tuple(replace(category, gappy=False) for category in categories)
            schema = cls(X.shape[1], column_labels(X), categories)
            admit(np.broadcast_to(0.0, (len(X), len(schema.sources))))
            booleans = [k for k, dtype in enumerate(X.dtypes) if dtype.kind == "b"]
            values = schema._encode(X)
        else:
            values = as_inputs(X)
            schema = cls(values.shape[1])
        names = column_owners(schema.labels, variables, schema.width, "X")
        # Without any of these, the table says no more than an array does.
        if names or schema.categories or booleans or not are_positions(schema.labels or ()):
            schema = replace(schema, named=schema._describe(names, booleans), grouped=bool(names))
        return schema if precomputed else schema.relearned(values), values

    def relearned(self, values: Array) -> InputSchema:
        """The schema with an imputer learned from these encoded rows, which may have gaps."""
        self._refuse_empty_columns(values)
        curves = (tuple(in_order(variable).tolist()) for variable in self.variables)
        return replace(self, imputer=Imputer.of(values, tuple(curves) if self.grouped else None))

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, with their columns in the encoded matrix."""
        return self.named or _one_for_each_column(self.width)

    @property
    def feature_names(self) -> Array | None:
        """scikit-learn's ``feature_names_in_``: the labels, if all are strings."""
        return np.array(self.labels, dtype=object) if _are_names(self.labels) else None

    @cached_property
    def sources(self) -> Array:
        """For each encoded column, the position of the user's column that it comes from."""
        sizes = {category.position: len(category.levels) for category in self.categories}
        sources = np.repeat(np.arange(self.width), [sizes.get(k, 1) for k in range(self.width)])
        return sources if self.layout is None else sources[self.layout]

    def read(self, X: Table) -> Array:
        """A later table, encoded as the training table was, with its gaps filled."""
        return self.filled(self.with_gaps(X), X)

    def with_gaps(self, X: Table) -> Array:
        """A later table, encoded, with NaN at gaps and at unknown levels, of which it warns."""
        X = read_table(X, "X")
        if self.categories and not isinstance(X, pd.DataFrame):
            label = (self.labels or ())[self.categories[0].position]
            raise ValueError(
                f"The model was fitted to a table with categories, such as column {label!r}. "
                "Pass X as a DataFrame with the same columns; for one row, X.iloc[[k]]."
            )
        return self._encode(self._aligned(X if np.ndim(X) == 2 else as_inputs(X)))

    def filled(self, values: Array, X: object = None) -> Array:
        """Encoded rows with the expected value at each gap. Errors name the rows as X does."""
        gaps = np.isnan(values)
        if not gaps.any():
            return values
        filled = values.copy()
        numeric = ~np.isin(self.sources, [category.position for category in self.categories])
        rows = np.flatnonzero(gaps[:, numeric].any(axis=1))
        if len(rows):
            if X is not None:
                refuse_empty_rows(values[rows], rows, X)
            if self.imputer is None:
                raise ValueError(
                    f"X has NaN in {row_name(X, rows[0])}, which a precomputed kernel, or a model "
                    "saved by an earlier release, cannot fill. Fill it in, or refit such a model."
                )
            filled[rows] = self.imputer(values[rows])
        for category in self.categories:
            columns = self._encoded(category.position)
            filled[np.ix_(gaps[:, columns[0]], columns)] = category.shares
        return filled

    def draws(self, values: Array, count: int) -> tuple[Array, Array]:
        """The encoded rows that have gaps, and draws of them of shape (count, rows, columns)."""
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        values = values[rows]
        # Each column's noise covers its distribution evenly, and is the same for every row.
        shuffle = np.random.RandomState(0).uniform(size=(count, values.shape[1]))
        ranks = (shuffle.argsort(axis=0) + 0.5) / count
        if self.imputer and len(rows):
            drawn = self.imputer(values, ndtri(ranks))
        else:
            drawn = np.repeat(values[None], count, axis=0)
        for category in self.categories:
            columns = self._encoded(category.position)
            levels = np.searchsorted(np.cumsum(category.shares), ranks[:, columns[0]])
            place = np.ix_(np.arange(count), np.isnan(values[:, columns[0]]), columns)
            drawn[place] = (levels[:, None] == np.arange(len(columns)))[:, None]
        return rows, drawn

    def extended(self, X: Table) -> InputSchema:
        """The schema with a column for each new level in a later table, after its old columns."""
        X = read_table(X, "X")
        if not (self.categories and isinstance(X, pd.DataFrame)):
            return self
        table = self._aligned(X)
        categories = tuple(old.extended(table.iloc[:, old.position]) for old in self.categories)
        counts = [len(each.levels) - len(self._encoded(each.position)) for each in categories]
        if not any(counts):
            return self
        sources = np.append(self.sources, np.repeat([each.position for each in categories], counts))
        levels = {each.position: each.levels for each in categories}
        variables = []
        for variable in self.variables:
            columns = np.flatnonzero(np.isin(sources, sources[list(variable.columns)])).tolist()
            names = levels[sources[columns[0]]] if variable.levels else None
            variables.append(replace(variable, columns=tuple(columns), levels=names))
        return replace(
            self,
            categories=categories,
            named=tuple(variables),
            layout=np.argsort(np.argsort(sources, kind="stable")),
            imputer=self.imputer.widened(len(sources)) if self.imputer else None,
        )

    def _encoded(self, position: int) -> Array:
        """The encoded columns that come from one column of the user's table."""
        return np.flatnonzero(self.sources == position)

    def _aligned(self, X: Any) -> Any:
        """A later table with its columns in the order of training."""
        labels = column_labels(X)
        named = _are_names(labels)
        named_in_fit = _are_names(self.labels)
        if named and named_in_fit and labels != self.labels:
            _check_feature_names(X, self)
        places = match_columns(labels, self.labels, "X")
        if named != named_in_fit and are_positions((self.labels if named else labels) or ()):
            cause = "X does not have valid feature names, but the model was fitted with them."
            if named:
                cause = "X has feature names, but the model was fitted without feature names."
            warn(f"{cause} Columns are paired by position.")
        if X.shape[1] != self.width:
            lacking = [] if places is None else sorted(set(range(self.width)) - set(places))
            hint = f" It lacks {(self.labels or ())[lacking[0]]!r}." if len(lacking) else ""
            raise ValueError(
                f"X has {X.shape[1]} features, but convfor is expecting {self.width} features as "
                f"input, as in fit.{hint}"
            )
        return X if places is None else X.take(np.argsort(places), axis=1)

    def _encode(self, X: Array | pd.DataFrame) -> Array:
        """A table whose columns are in the order of training as a matrix, with NaN at gaps."""
        if not self.categories:
            return as_inputs(X)
        table = pd.DataFrame(X)
        values = np.empty((len(X), len(self.sources)))
        numeric = ~np.isin(self.sources, [category.position for category in self.categories])
        if numeric.any() or not len(X):  # as_inputs refuses an empty table
            values[:, numeric] = as_inputs(table.iloc[:, self.sources[numeric]])
        for each in self.categories:
            values[:, self._encoded(each.position)] = each.encode(table.iloc[:, each.position])
        return values

    def _describe(self, names: Labels | None, booleans: list[int]) -> tuple[Variable, ...]:
        """The variables that the ``names`` of the columns give, or else one for each column."""
        levels = {category.position: category.levels for category in self.categories}
        groups: dict[object, list[int]] = {}
        for k, name in enumerate(names or range(self.width)):
            groups.setdefault(None if is_missing(name) else name, []).append(k)
        variables = []
        for members in groups.values():
            name = (names or self.labels or range(self.width))[members[0]]
            columns = tuple(int(column) for k in members for column in self._encoded(k))
            if len(members) == 1:
                k = members[0]
                variables.append(Variable(name, columns, levels.get(k), boolean=k in booleans))
            else:
                points = None if levels.keys() & members else self._locations(members)
                variables.append(Variable(name, columns, locations=points))
        return tuple(variables)

    def _locations(self, members: list[int]) -> tuple[float, ...] | None:
        """The locations that the labels of one variable's columns name, if they do."""
        if self.labels is None or are_positions(self.labels):
            return None
        labels = [self.labels[k] for k in members]
        points = locations_in(tuple(c[1:] if isinstance(c, tuple) and c[1:] else c for c in labels))
        return None if points is None else tuple(points.tolist())

    def _refuse_empty_columns(self, values: Array) -> None:
        """Refuse encoded training rows in which a column, or a whole variable, is all NaN."""
        empty = np.isnan(values).all(axis=0)
        if not empty.any():
            return
        k = int(self.sources[empty.argmax()])
        what = f"Column {self.labels[k] if self.labels else k!r}"
        for variable in self.variables if self.grouped else ():
            if empty[list(variable.columns)].all():
                what = f"Variable {variable.name!r}"
        raise ValueError(f"{what} of X is empty: nothing is observed in it, only NaN. Drop it.")


def _are_names(labels: Labels | None) -> bool:
    """Whether the labels are all strings, which scikit-learn takes as feature names."""
    return labels is not None and set(map(type, labels)) == {str}


def _check_feature_names(X: pd.DataFrame, schema: InputSchema) -> None:
    """Have scikit-learn refuse other names, or another order. Another spelling is allowed."""
    if meanings(X.columns) != meanings(schema.labels or ()):
        fitted = BaseEstimator()
        fitted.feature_names_in_ = schema.feature_names
        validate_data(fitted, X, reset=False, skip_check_array=True)


@lru_cache(maxsize=8)  # building them would take much of a small fit's time
def _one_for_each_column(width: int) -> tuple[Variable, ...]:
    return tuple(Variable(k, (k,)) for k in range(width))
