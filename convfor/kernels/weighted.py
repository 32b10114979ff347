"""Kernels on variables that are first put on one scale, and then weighted."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.fft import dct

from ..numerics import Array, check_number
from ..variables import Variable
from .algebra import Wrapper
from .base import Kernel, TrainingPoints

# Where a curve's cosines are cut, slowest first, for two weights and for three.
BANDS = {2: (6,), 3: (1, 6)}


def read_weights(weights: Any, banded: bool = False) -> tuple[tuple[Hashable, Any], ...]:
    """A user's mapping from variables to weights, checked and frozen."""
    if not isinstance(weights, (Mapping, tuple)) or not weights:
        raise TypeError(
            f"weights must map at least one variable to a number, as in {{'temperature': 1}}, "
            f"got {weights!r}."
        )

    def read(name: Hashable, weight: Any) -> float:
        check_number(weight, f"The weight of {name!r}")
        return float(weight)

    return tuple(
        (name, tuple(read(name, each) for each in w))
        if banded and isinstance(w, (tuple, list)) and len(w) in BANDS
        else (name, read(name, w))
        for name, w in dict(weights).items()
    )


def in_order(variable: Variable) -> Array:
    """A variable's columns, in order of location if it has any."""
    columns = np.array(variable.columns)
    return columns[np.argsort(variable.locations, kind="stable")] if variable.locations else columns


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
    weights: Any  # pairs of a name and its weight, once they are checked
    # `bind` fills in the rest. These three have an entry for each column that is read.
    columns: Any = field(default=None, compare=False)
    centre: Any = field(default=None, compare=False)
    factors: Any = field(default=None, compare=False)
    curves: Any = field(default=(), compare=False)  # the (start, stop) of those read as cosines

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_weights(self.weights, banded=True))

    def bind(self, points: TrainingPoints) -> Kernel:
        names = [name for name, _ in self.weights]
        columns = np.concatenate([in_order(points.variable(name)) for name in names])
        variables, factors, curves = points.select(names)[1], np.empty(len(columns)), []
        for variable, (_, weight) in zip(variables, self.weights, strict=True):
            start, stop = variable.columns[0], variable.columns[-1] + 1
            if isinstance(weight, tuple):
                curves.append((start, stop))
                weight = np.take(weight, np.digitize(range(stop - start), BANDS[len(weight)]))
            factors[start:stop] = np.sqrt(weight) * unit_factor(points, columns[start:stop])
        centre = points.mean[columns]
        bound = Weighted(self.kernel, self.weights, columns, centre, factors, tuple(curves))
        scaled = replace(points, values=bound._scaled(points.values), variables=variables)
        return bound._around(self.kernel.bind(scaled))

    def _scaled(self, points: Array) -> Array:
        values = points[:, self.columns] - self.centre
        for start, stop in self.curves:
            values[:, start:stop] = dct(values[:, start:stop], norm="ortho")
        values *= self.factors
        return values

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(self._scaled(points))

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        return self.kernel.features(points)

    def __repr__(self) -> str:
        return f"{self._receiver()}.weighted({dict(self.weights)!r})"
