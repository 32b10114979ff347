"""What ``fit`` learns about X: its labels, its categories and its variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..numerics import Array
from ..variables import Variable
from .arrays import as_inputs, check_inputs, read_column, refuse_saved_index
from .categories import Category, category_columns
from .frames import Labels, cells, column, column_labels, column_types, is_frame
from .grouping import curve_locations, group_columns, variable_names
from .labels import are_positions, match_columns
from .notice import warn


@dataclass(frozen=True)
class InputSchema:
    """How a user's X becomes a matrix: numbers stay as they are, and categories are one-hot."""

    width: int  # of the user's table
    labels: Labels | None = None
    categories: tuple[Category, ...] = ()
    named: tuple[Variable, ...] | None = None  # the variables, if the table says more than an array
    grouped: bool = False  # the user said which columns form a variable
    layout: Array | None = None  # the order of the encoded columns, once levels have been added

    @classmethod
    def learn(
        cls, X: ArrayLike, variables: Any, as_numbers: bool, admit: Callable[[Array], None]
    ) -> tuple[InputSchema, Array]:
        """The schema of a training table, and the table encoded."""
        labels = column_labels(X)
        if labels is None:
            values = as_inputs(X)
            schema, types = cls(values.shape[1]), []
        else:
            refuse_saved_index(X, "X")
            types = column_types(X)
            categories = tuple(
                Category.of(X, k, labels[k], types[k] == "category")
                for k in category_columns(X, types, as_numbers)
            )
            schema = cls(len(labels), labels, categories)
            admit(np.broadcast_to(0.0, (np.shape(X)[0], schema._starts[-1])))
            values = schema._encode(X, None)
        names = variable_names(labels, variables, schema.width)
        if labels is not None or names is not None:
            schema = replace(schema, named=schema._describe(names, types), grouped=bool(names))
        return schema, values

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, with their columns in the encoded matrix."""
        return self.named or _one_for_each_column(self.width)

    @property
    def feature_names(self) -> Array | None:
        """scikit-learn's ``feature_names_in_``: the labels, if all are strings."""
        return np.array(self.labels, dtype=object) if _are_names(self.labels) else None

    def read(self, X: ArrayLike) -> Array:
        """A later table, encoded as the training table was."""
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
        refuse_saved_index(X, "X")
        return self._encode(X, self.column_order(column_labels(X), X.shape[1]))

    def extended(self, X: ArrayLike) -> InputSchema:
        """With a column for each new level in a later table, after all the columns that it had."""
        if not (self.categories and self.labels and is_frame(X)):
            return self
        order = self.column_order(column_labels(X), X.shape[1])
        X = X if order is None else column(X, order.tolist())
        types, variables, categories = column_types(X), list(self.variables), list[Category]()
        places = list(range(self._starts[-1]) if self.layout is None else np.argsort(self.layout))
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
        layout = np.argsort(places)
        return replace(self, categories=tuple(categories), named=tuple(variables), layout=layout)

    @property
    def _starts(self) -> list[int]:
        """Where each column of the user's table starts among the encoded ones; then their end."""
        sizes = {category.position: len(category.levels) for category in self.categories}
        return np.cumsum([0, *(sizes.get(k, 1) for k in range(self.width))]).tolist()

    def column_order(self, labels: Labels | None, width: int) -> Array | None:
        """Which of a later table's columns is each training column; None if they agree."""
        places = None
        if _are_names(labels) and _are_names(self.labels):
            _require_names(labels or (), self.labels or ())
        elif (places := match_columns(labels, self.labels, "X")) is None:
            self._warn_if_unchecked(labels)
        if width != self.width:
            lost = ""
            if places is not None and self.labels:
                lost = f" It lacks {self.labels[np.setdiff1d(range(self.width), places)[0]]!r}."
            raise ValueError(
                f"X has {width} features, but convfor is expecting {self.width} features as input, "
                f"as in fit.{lost}"
            )
        return None if places is None else np.argsort(places)

    def _warn_if_unchecked(self, labels: Labels | None) -> None:
        if _are_names(self.labels) and (labels is None or are_positions(labels)):
            message = "X does not have valid feature names, but the model was fitted with them."
        elif _are_names(labels) and (self.labels is None or are_positions(self.labels)):
            message = "X has feature names, but the model was fitted without feature names."
        else:
            return
        warn(f"{message} Columns are paired by position.")

    def _encode(self, X: ArrayLike, order: Array | None) -> Array:
        if not self.categories:
            values = as_inputs(X)
            return values if order is None else np.ascontiguousarray(values[:, order])
        categories = {category.position: category for category in self.categories}
        blocks = []
        for k, label in enumerate(self.labels or ()):
            series = column(X, k if order is None else int(order[k]))
            if k in categories:
                blocks.append(categories[k].encode(series, label))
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


def _are_names(labels: Labels | None) -> bool:
    return labels is not None and set(map(type, labels)) == {str}


def _require_names(names: Labels, known: Labels) -> None:
    """Refuse other names, or another order, in the words that scikit-learn's users know."""
    if names == known:
        return
    lines = ["The feature names should match those that were passed during fit."]
    for title, odd in [
        ("unseen at fit time", set(names) - set(known)),
        ("seen at fit time, yet now missing", set(known) - set(names)),
    ]:
        if odd:
            shown = [*sorted(map(str, odd))[:5], *["..."] * (len(odd) > 5)]
            lines += [f"Feature names {title}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    raise ValueError("\n".join([*lines, "Select them with X[list(model.feature_names_in_)]."]))
