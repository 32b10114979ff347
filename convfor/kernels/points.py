"""The points that a kernel is bound to, and the weights that users give their variables."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convfor.data.variables import Variable
from convfor.numerics import Array, check_number, standardiser

# Where a curve's cosines are cut, slowest first, for two weights and for three.
BANDS = {2: (6,), 3: (1, 6)}

Weight = float | tuple[float, ...]
NamedWeights = Mapping[Hashable, Weight] | tuple[tuple[Hashable, Weight], ...]


@dataclass(frozen=True, eq=False)
class TrainingPoints:
    """The inputs, or the locations, that a kernel is bound to."""

    values: Array  # one point a row
    weights: Array
    parameter: str  # "kernel" or "output_kernel", for errors
    variables: tuple[Variable, ...] = ()
    ids: Array | None = None  # each point's position in the user's table

    @property
    def mean(self) -> Array:
        """The weighted mean point."""
        return self.weights @ self.values / self.weights.sum()

    def variable(self, name: Hashable) -> Variable:
        """The variable of that name. A ``range`` stands for the columns at those positions."""
        if isinstance(name, range) and name and 0 <= min(name) <= max(name) < self.values.shape[1]:
            return Variable(name, tuple(name))
        for variable in self.variables:
            if variable.name == name:
                return variable
        raise ValueError(
            f"{self.parameter} names the variable {name!r}, but the data has only "
            f"{[v.name for v in self.variables[:20]]}. Name one of these, or pass variables=."
        )

    def select(self, names: Sequence[Hashable]) -> tuple[list[int], tuple[Variable, ...]]:
        """The columns of some variables, and the variables of a table of those columns alone."""
        columns: list[int] = []
        chosen = []
        for variable in map(self.variable, names):
            places = range(len(columns), len(columns) + len(variable.columns))
            chosen.append(replace(variable, columns=tuple(places)))
            columns += variable.columns
        return columns, tuple(chosen)


def read_weights(weights: NamedWeights, banded: bool = False) -> NamedWeights:
    """A user's mapping from variables to weights, checked and frozen."""
    if not isinstance(weights, (Mapping, tuple)) or not weights:
        raise TypeError(
            f"weights must map at least one variable to a number, as in {{'temperature': 1}}, "
            f"got {weights!r}."
        )

    def read(name: Hashable, weight: Weight) -> float:
        check_number(weight, f"The weight of {name!r}")
        return float(np.asarray(weight))

    return tuple(
        (name, tuple(read(name, each) for each in w))
        if banded and isinstance(w, (tuple, list)) and len(w) in BANDS
        else (name, read(name, w))
        for name, w in dict(weights).items()
    )


def unit_factor(points: TrainingPoints, columns: Array | Sequence[int]) -> float:
    """What gives some columns a total variance of 1; zero if they are constant."""
    values = points.values[:, columns]
    return float(standardiser(values, points.weights, [range(len(columns))])[1][0])
