"""What a variable does to the curve, as tables with the user's labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """The result of `FunctionalRegressorCV.contrast`. It prints its test and its stretches.

    Attributes
    ----------
    estimate, standard_error, lower, upper : DataFrame
        A row for each level but the reference, or one for a number, and a column for each location.
        They are NaN at a location where too few groups were observed.
    p_value : float
        For no effect at any level or location.
    stretches : DataFrame
        Where the band excludes zero: the ``level``, ``from`` and ``to``, and the ``largest``
        estimate between them.
    variable, reference
        What was compared with what. A number has no reference.
    coverage, simultaneous
        Those of the band.
    locations : ndarray
        Where the columns lie.
    """

    estimate: DataFrame
    standard_error: DataFrame
    lower: DataFrame
    upper: DataFrame
    p_value: float
    variable: object
    reference: object
    coverage: float
    simultaneous: bool
    locations: Array

    @property
    def stretches(self) -> DataFrame:
        """Where the band excludes zero."""
        import pandas as pd

        levels, labels, values = self.estimate.index, self.estimate.columns, self.estimate.values
        lines = [
            (levels[k], *labels[run[[0, -1]]], max(values[k, run], key=abs))
            for k, run in self.runs()
        ]
        return pd.DataFrame(lines, columns=["level", "from", "to", "largest"])

    def runs(self) -> Iterator[tuple[int, Array]]:
        """The number of each stretch's row, and those of its columns."""
        order = np.arange(len(self.locations))
        order = np.argsort(self.locations, kind="stable") if self.locations.ndim == 1 else order
        for k, signs in enumerate(((self.lower > 0) * 1 - (self.upper < 0)).to_numpy()):
            for run in np.split(order, np.flatnonzero(np.diff(signs[order])) + 1):
                if signs[run[0]]:
                    yield k, run

    def __repr__(self) -> str:
        versus = "for each unit" if self.reference is None else f"against {self.reference!r}"
        kind = "simultaneous" if self.simultaneous else "pointwise"
        head = (
            f"{self.variable!r}, {versus}: p = {self.p_value:.2g}. "
            f"The {kind} {100 * self.coverage:g} % band excludes zero"
        )
        if (stretches := self.stretches).empty:
            return f"{head} nowhere."
        formats = {"largest": "{:.3g}".format}
        return f"{head} in:\n{stretches.to_string(index=False, formatters=formats)}"
