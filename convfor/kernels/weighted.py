"""Kernels on variables that are first put on one scale, and then weighted."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..numerics import Array, check_number
from .algebra import Wrapper
from .base import Kernel, TrainingPoints

VariableWeights = tuple[tuple[Hashable, float], ...]


def read_weights(weights: Any) -> VariableWeights:
    """A user's mapping from variables to weights, checked and immutable."""
    if not isinstance(weights, (Mapping, tuple)) or not weights:
        raise TypeError(
            f"weights must map at least one variable to a number, as in {{'temperature': 1}}, "
            f"got {weights!r}."
        )
    for name, weight in dict(weights).items():
        check_number(weight, f"The weight of {name!r}")
    return tuple((name, float(weight)) for name, weight in dict(weights).items())


def unit_factor(points: TrainingPoints, columns: Any) -> float:
    """What gives some columns a total variance of 1; zero if they are constant."""
    values = points.values[:, columns]
    values = values - values[0]  # so that a constant has exactly no variance
    values -= np.average(values, axis=0, weights=points.weights)
    variance = np.average(np.einsum("ij,ij->i", values, values), weights=points.weights)
    return float(variance**-0.5) if variance > 0 else 0.0


@dataclass(frozen=True, repr=False)
class Weighted(Wrapper):
    """A kernel of the variables √w_v·(x_v − mean) / σ_v, where σ_v² is the total variance of x_v.

    Examples
    --------
    >>> from convfor.kernels import Matern
    >>> Matern(gamma=1).weighted({"temperature": 0.9, "wind": 0.1})
    Matern(nu=2.5, gamma=1).weighted({'temperature': 0.9, 'wind': 0.1})
    """

    kernel: Kernel
    weights: VariableWeights
    # `bind` fills in the rest: one entry for each column that is read.
    columns: Any = field(default=None, compare=False)
    centre: Any = field(default=None, compare=False)
    factors: Any = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_weights(self.weights))

    def bind(self, points: TrainingPoints) -> Kernel:
        columns, variables = points.select([name for name, _ in self.weights])
        part = replace(points, values=points.values[:, columns], variables=variables)
        factors = np.empty(len(columns))
        for variable, (_, weight) in zip(variables, self.weights, strict=True):
            factors[list(variable.columns)] = np.sqrt(weight) * unit_factor(part, variable.columns)
        scaled = replace(part, values=(part.values - part.mean) * factors)
        return Weighted(
            self.kernel.bind(scaled), self.weights, np.array(columns), part.mean, factors
        )

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare((points[:, self.columns] - self.centre) * self.factors)

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        return self.kernel.features(points)

    def __repr__(self) -> str:
        return f"{self._receiver()}.weighted({dict(self.weights)!r})"
