"""A table that holds several output curves side by side."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import as_cells, check_header
from convfor.data.frames import Labels, column, column_labels, is_frame, is_pandas
from convfor.data.grouping import first_level, listed
from convfor.data.labels import match_columns
from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class OutputLayout:
    """Which output each column of Y belongs to."""

    owners: Labels
    labels: Labels | None  # of Y's columns
    level_names: Labels  # of those labels

    @classmethod
    def of(cls, Y: ArrayLike, outputs: object) -> OutputLayout:
        """From the parameter ``outputs``, or else from the first of two levels of labels."""
        labels, shape = column_labels(Y), _table(Y, "Y").shape
        if outputs is None and (outputs := first_level(labels, "Y")) is None:
            raise ValueError(
                "MultiCurveRegressor needs the output of each column of Y. Pass a DataFrame "
                "with (output, location) columns, as pandas.concat({'a': A, 'b': B}, axis=1) "
                "makes, or name each column's output with outputs=."
            )
        if len(owners := listed(outputs)) != shape[1]:
            raise ValueError(
                f"outputs must name the output of each of Y's {shape[1]} columns, as "
                f"['flow'] * 24 + ['level'] * 12 does; got {outputs!r:.80}."
            )
        return cls(owners, labels, tuple(getattr(getattr(Y, "columns", None), "names", (None,))))

    @property
    def names(self) -> list[Hashable]:
        """The outputs, in the order of their first columns."""
        return list(dict.fromkeys(self.owners))

    @property
    def order(self) -> Array:
        """Where each column of Y stands when the outputs are laid side by side."""
        return np.argsort(np.argsort(self._numbers, kind="stable"))

    def places(self, table: ArrayLike, name: str) -> Array:
        """Which column of Y each column of a later table is."""
        width = _table(table, name).shape[1]
        places = match_columns(column_labels(table), self.labels, name)
        if places is None and width != len(self.owners):
            raise ValueError(
                f"{name} has {width} columns, but the outputs have {len(self.owners)} together. "
                "Pass all columns of Y, with NaN at gaps."
            )
        return np.arange(len(self.owners)) if places is None else places

    def parts(self, table: ArrayLike | None, name: str) -> list[ArrayLike | None]:
        """Each output's columns of a table like Y. A labelled table may lack some: None."""
        if table is None:
            return [None] * len(self.names)
        numbers, table = self._numbers[self.places(table, name)], _table(table, name)
        return [_columns(table, np.flatnonzero(numbers == k)) for k in range(len(self.names))]

    def frame(self, frames: list[DataFrame], as_trained: bool) -> DataFrame:
        """The outputs' results as one table; ``as_trained``, with the columns of Y."""
        import pandas as pd

        table = pd.concat(frames, axis=1, keys=self.names)
        if not as_trained:
            return table
        table = table.iloc[:, self.order]
        if self.labels is None:
            return table
        return table.set_axis(pd.Index(list(self.labels)).set_names(list(self.level_names)), axis=1)

    @property
    def _numbers(self) -> Array:
        number = {name: k for k, name in enumerate(self.names)}
        return np.array([number[owner] for owner in self.owners])


def _table(table: ArrayLike, name: str) -> Array | DataFrame:
    if is_frame(table):
        check_header(table, name)
        return table
    if (table := as_cells(table, name)).ndim < 2:
        raise ValueError(f"{name} must be a table with the columns of all outputs, side by side.")
    return table


def _columns(table: Array | DataFrame, positions: Array) -> ArrayLike | None:
    """Some columns, without the level of their labels that names the output."""
    if not len(positions):
        return None
    if not is_frame(table):
        return table[:, positions]
    part = column(table, positions.tolist())
    if is_pandas(part) and part.columns.nlevels > 1 and len(part.columns.unique(0)) == 1:
        return part.droplevel(0, axis=1)
    return part
