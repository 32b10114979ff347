"""What a variable does to the curve, as tables with the user's labels."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from convfor.numerics import Array


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """The result of `FunctionalRegressorCV.contrast`. It prints its test and its stretches.

    With several outputs, the columns have the output as their first level, and ``result[name]``
    is one output's part of the joint band.

    Attributes
    ----------
    estimate, standard_error, lower, upper : DataFrame
        A row for each comparison, and a column for each location. They are NaN at a location
        where too few groups were observed.
    p_value : float
        For no effect in any row or location.
    p_values : DataFrame
        The p-value of each row and location, corrected for all the others.
    least_p_value : float
        The least that the sign flips can give. A p-value that equals it is only an upper bound.
    stretches : DataFrame
        Where the band excludes zero: the ``level``, ``from`` and ``to``, the ``largest`` estimate
        between them, and their least ``p_value``.
    n_curves, n_groups : int
        The curves that were used, and the independent groups or stretches of time among them.
    left_out : dict
        How many curves, values and locations were left out, by reason.
    variable, reference, at, coverage, simultaneous
        What was asked. An interaction has a list of variables, and one of references.
    comparisons : list
        For each row, a (level, reference) of each variable. A number has (its name, None).
    locations : ndarray
        Where the columns lie.
    """

    estimate: pd.DataFrame
    standard_error: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    p_values: pd.DataFrame
    locations: Array
    least_p_value: float
    n_curves: int
    n_groups: int
    left_out: dict[str, int]
    variable: object
    reference: object
    at: dict[Hashable, Hashable]
    coverage: float
    simultaneous: bool
    comparisons: list[tuple[tuple[Hashable, Hashable], ...]]

    @property
    def p_value(self) -> float:
        """The chance of so large an effect in any row or location, if there is none."""
        return float(self.p_values.min(axis=None))

    @property
    def stretches(self) -> pd.DataFrame:
        """Where the band excludes zero."""
        lines = [
            (
                self.estimate.index[row],
                *self.estimate.columns[run[[0, -1]]],
                max(self.estimate.iloc[row, run], key=abs),
                self.p_values.iloc[row, run].min(),
            )
            for row, run in self.runs()
        ]
        return pd.DataFrame(lines, columns=["level", "from", "to", "largest", "p_value"])

    def runs(self) -> Iterator[tuple[int, Array]]:
        """For each stretch, the number of its row and the numbers of its columns."""
        order = np.arange(len(self.locations))
        if self.locations.ndim == 1:
            order = np.argsort(self.locations, kind="stable")
        for row, signs in enumerate(np.select([self.lower > 0, self.upper < 0], [1, -1])):
            for run in np.split(order, np.flatnonzero(np.diff(signs[order])) + 1):
                if signs[run[0]]:
                    yield row, run

    def __repr__(self) -> str:
        question = " × ".join(map(repr, self.variables))
        if len(self.variables) == 1 and self.estimate.index.nlevels == 1:
            question += (
                ", for each unit" if self.reference is None else f", against {self.reference!r}"
            )
        question += "".join(f", at {name} = {value!r}" for name, value in self.at.items())
        used = f"It used {self.n_curves} curves in {self.n_groups} independent groups"
        if self.left_out:
            used += ". Left out are " + "; ".join(f"{why}: {n}" for why, n in self.left_out.items())
        head = (
            f"{question}: p {p_text(self.p_value, self.least_p_value)}.\n{used}.\n"
            f"The {self.band_name} excludes zero"
        )
        if self.least_p_value >= 0.05:
            head = f"This design is too small for any p-value under 0.05.\n{head}"
        stretches = self.stretches
        if stretches.empty:
            return f"{head} nowhere."
        formats = {
            "largest": "{:.3g}".format,
            "p_value": lambda p: p_text(p, self.least_p_value).removeprefix("= "),
        }
        return f"{head} in:\n{stretches.to_string(index=False, formatters=formats)}"

    @property
    def band_name(self) -> str:
        """The kind of band, such as "simultaneous 95 % band"."""
        kind = "simultaneous" if self.simultaneous else "pointwise"
        return f"{kind} {100 * self.coverage:g} % band"

    @property
    def variables(self) -> list[object]:
        """The names of the variables in question: one, or several for an interaction."""
        return self.variable if isinstance(self.variable, list) else [self.variable]


@dataclass(frozen=True, eq=False, repr=False)
class JointContrast(Contrast, UserDict[Hashable, Contrast]):
    """A `Contrast` over several outputs, which is also a mapping from each name to its part."""

    data: dict[Hashable, Contrast]

    @property
    def stretches(self) -> pd.DataFrame:
        """Where the band excludes zero, with the ``output`` as first column."""
        lines = [(name, *line) for name, part in self.items() for line in part.stretches.values]
        return pd.DataFrame(lines, columns=["output", "level", "from", "to", "largest", "p_value"])


def p_text(p_value: float, least: float) -> str:
    """A p-value as "= 0.03", or as a bound such as "< 0.016" if the flips are too few to tell."""
    if p_value < 0.001:
        return "< 0.001"
    if p_value <= least:
        return f"< {np.floor(1000 * p_value + 1) / 1000:g}"
    return f"= {p_value:.2g}"
