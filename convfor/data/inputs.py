"""What ``fit`` learns about X: its labels, its categories and its variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from convfor.data.arrays import (
    as_inputs,
    check_header,
    check_inputs,
    read_column,
    refuse_empty_rows,
)
from convfor.data.categories import Category, category_columns
from convfor.data.frames import (
    Labels,
    cells,
    column,
    column_labels,
    column_types,
    is_frame,
    row_name,
)
from convfor.data.grouping import curve_locations, group_columns, variable_names
from convfor.data.imputation import Imputer
from convfor.data.labels import are_positions
from convfor.data.names import are_names, input_order
from convfor.data.variables import Variable, in_order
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
        cls,
        X: ArrayLike,
        variables: object,
        as_numbers: bool,
        precomputed: bool,
        admit: Callable[[Array], None],
    ) -> tuple[InputSchema, Array]:
        """The schema of a training table, and the table encoded."""
        labels = column_labels(X)
        if labels is None:
            values = as_inputs(X)
            schema, types = cls(values.shape[1]), []
        else:
            check_header(X, "X")
            types = column_types(X)
            categories = tuple(
                Category.of(X, k, labels[k], types[k] == "category")
                for k in category_columns(X, types, as_numbers or precomputed)
            )
            if len(categories) == len(labels):  # a gap may leave nothing of a row, so each warns
                categories = tuple(replace(category, gappy=False) for category in categories)
            schema = cls(len(labels), labels, categories)
            admit(np.broadcast_to(0.0, (np.shape(X)[0], schema._starts[-1])))
            values = schema._encode(X, None)
        names = variable_names(labels, variables, schema.width)
        if labels is not None or names is not None:
            schema = replace(schema, named=schema._describe(names, types), grouped=bool(names))
        if not precomputed:
            schema._refuse_empty_columns(values)
            curves = (tuple(in_order(variable).tolist()) for variable in schema.variables)
            chains = tuple(curves) if schema.grouped else None
            schema = replace(schema, imputer=Imputer.of(values, chains))
        return schema, schema._filled(values, X)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, with their columns in the encoded matrix."""
        return self.named or _one_for_each_column(self.width)

    @property
    def feature_names(self) -> Array | None:
        """scikit-learn's ``feature_names_in_``: the labels, if all are strings."""
        return np.array(self.labels, dtype=object) if are_names(self.labels) else None

    def read(self, X: ArrayLike) -> Array:
        """A later table, encoded as the training table was."""
        return self._filled(self._with_gaps(X), X)

    def guessed(self, X: ArrayLike) -> Array:
        """Whether `read` fills anything in, for each row and variable."""
        gaps = np.isnan(self._with_gaps(X, quiet=True))
        return np.column_stack([gaps[:, each.columns].any(axis=1) for each in self.variables])

    def draws(self, X: ArrayLike, count: int) -> tuple[Array, Array]:
        """The rows that have a gap or an unknown level, and ``count`` guesses at all of them."""
        values, random = self._with_gaps(X, quiet=True), np.random.RandomState(0)
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        values, drawn = values[rows], np.repeat(values[None, rows], count, axis=0)
        # Each column's noise covers its distribution evenly, and is the same for every row.
        ranks = (random.uniform(size=(count, values.shape[1])).argsort(axis=0) + 0.5) / count
        if self.imputer and len(rows):
            drawn = self.imputer(values, ndtri(ranks))
        for category, columns in self._blocks:
            levels = np.searchsorted(np.cumsum(category.shares), ranks[:, columns[0]])
            place = np.ix_(np.arange(count), np.isnan(values[:, columns[0]]), columns)
            drawn[place] = (levels[:, None] == np.arange(len(columns)))[:, None]
        return rows, drawn

    def _with_gaps(self, X: ArrayLike, quiet: bool = False) -> Array:
        if not is_frame(X):
            if self.categories:
                label = (self.labels or ())[self.categories[0].position]
                raise ValueError(
                    f"The model was fitted to a table with categories, such as column {label!r}. "
                    "Pass X as a DataFrame with the same columns."
                )
            values = as_inputs(X)
            self.column_order(None, values.shape[1])
            return values
        check_header(X, "X")
        return self._encode(X, self.column_order(column_labels(X), X.shape[1]), quiet)

    def _filled(self, values: Array, X: ArrayLike) -> Array:
        if not (gaps := np.isnan(values)).any():
            return values
        filled, numeric = values.copy(), np.ones(values.shape[1], dtype=bool)
        for _, columns in self._blocks:
            numeric[columns] = False
        if len(rows := np.flatnonzero(gaps[:, numeric].any(axis=1))):
            refuse_empty_rows(values[rows], rows, X)
            if self.imputer is None:
                raise ValueError(
                    f"X has NaN in {row_name(X, rows[0])}, which a precomputed kernel, or a model "
                    "saved by an earlier release, cannot fill. Fill it in, or refit such a model."
                )
            filled[rows] = self.imputer(values[rows])
        for category, columns in self._blocks:
            filled[np.ix_(gaps[:, columns[0]], columns)] = category.shares
        return filled

    def _refuse_empty_columns(self, values: Array) -> None:
        if not (empty := np.isnan(values).all(axis=0)).any():
            return
        k = self._starts.index(int(empty.argmax()))
        what = f"Column {self.labels[k] if self.labels else k!r}"
        for variable in self.variables if self.grouped else ():
            if empty[list(variable.columns)].all():
                what = f"Variable {variable.name!r}"
        raise ValueError(f"{what} of X is empty: nothing is observed in it, only NaN. Drop it.")

    def extended(self, X: ArrayLike) -> InputSchema:
        """With a column for each new level in a later table, after all the columns that it had."""
        if not (self.categories and self.labels and is_frame(X)):
            return self
        check_header(X, "X")
        order = self.column_order(column_labels(X), X.shape[1])
        X = X if order is None else column(X, order.tolist())
        types, variables, categories = column_types(X), list(self.variables), list[Category]()
        places = self._places.tolist()
        for old in reversed(self.categories):
            k, end = old.position, self._starts[old.position + 1]
            new = old.extended(column(X, k), self.labels[k], types[k] == "category")
            added = range(len(places), len(places) + len(new.levels) - len(old.levels))
            j, own = next((j, v) for j, v in enumerate(variables) if places[end - 1] in v.columns)
            levels = own.levels and new.levels
            variables[j] = replace(own, columns=(*own.columns, *added), levels=levels)
            places[end:end], categories = added, [new, *categories]
        if len(places) == self._starts[-1]:
            return self
        wider = replace(self, categories=tuple(categories), named=tuple(variables))
        imputer = self.imputer and self.imputer.widened(len(places))
        return replace(wider, layout=np.argsort(places), imputer=imputer)

    @property
    def _places(self) -> Array:
        return np.arange(self._starts[-1]) if self.layout is None else np.argsort(self.layout)

    @property
    def _blocks(self) -> list[tuple[Category, Array]]:
        """Each category, with its encoded columns."""
        starts, places = self._starts, self._places
        return [(c, places[starts[c.position] : starts[c.position + 1]]) for c in self.categories]

    @property
    def _starts(self) -> list[int]:
        """Where each column of the user's table starts among the encoded ones; then their end."""
        sizes = {category.position: len(category.levels) for category in self.categories}
        return np.cumsum([0, *(sizes.get(k, 1) for k in range(self.width))]).tolist()

    def column_order(self, labels: Labels | None, width: int) -> Array | None:
        """Which of a later table's columns is each training column; None if they agree."""
        return input_order(labels, width, self.labels, self.width)

    def _encode(self, X: ArrayLike, order: Array | None, quiet: bool = False) -> Array:
        if not self.categories:
            values = as_inputs(X)
            return values if order is None else np.ascontiguousarray(values[:, order])
        categories = {category.position: category for category in self.categories}
        blocks = []
        for k, label in enumerate(self.labels or ()):
            series = column(X, k if order is None else int(order[k]))
            if k in categories:
                blocks.append(categories[k].encode(series, label, quiet))
            else:
                blocks.append(read_column(cells(series), label, "X"))
        values = check_inputs(np.column_stack(blocks), X)
        return values if self.layout is None else np.ascontiguousarray(values[:, self.layout])

    def _describe(self, names: Labels | None, types: list[str]) -> tuple[Variable, ...] | None:
        if not (names or self.categories or "boolean" in types) and are_positions(
            self.labels or ()
        ):
            return None
        levels = {category.position: category.levels for category in self.categories}
        starts = self._starts
        groups = [(label, [k]) for k, label in enumerate(self.labels or ())]
        variables = []
        for name, members in group_columns(names).items() if names else groups:
            columns = tuple(c for k in members for c in range(starts[k], starts[k + 1]))
            if len(members) == 1:
                boolean = bool(types) and types[members[0]] == "boolean"
                variables.append(Variable(name, columns, levels.get(members[0]), None, boolean))
                continue
            points = None if levels.keys() & members else curve_locations(self.labels, members)
            locations = None if points is None else tuple(points.tolist())
            variables.append(Variable(name, columns, None, locations))
        return tuple(variables)


@lru_cache(maxsize=8)  # building them would take much of a small fit's time
def _one_for_each_column(width: int) -> tuple[Variable, ...]:
    return tuple(Variable(k, (k,)) for k in range(width))
