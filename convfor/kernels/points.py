"""The points that a kernel is bound to: their variables, scales and median distance."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import additive_chi2_kernel

from convfor.data.variables import Variable
from convfor.numerics import Array, check_number, fingerprints, is_constant, weighted_quantile

# Where a curve's cosines are cut, slowest first, for two weights and for three.
BANDS = {2: (6,), 3: (1, 6)}
_MEDIAN_POINTS = 1000  # of more points, the median distance is that of a sample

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

    @cached_property
    def mean(self) -> Array:
        """The weighted mean point."""
        return self.weights @ self.values / self.weights.sum()

    @cached_property
    def variances(self) -> Array:
        """The weighted variance of each column; zero if it is constant up to rounding."""
        squares = (self.values - self.mean) ** 2
        return self.weights @ squares / self.weights.sum() * ~is_constant(self.values)

    def unit_factor(self, columns: Array | Sequence[int]) -> float:
        """The factor that gives some columns a total variance of 1; zero if they are constant."""
        variance = float(self.variances.take(columns).sum())
        return variance**-0.5 if variance else 0.0

    def default_gamma(self, metric: str = "sqeuclidean") -> float:
        """One over the median non-zero distance, with weights that act as repeated rows.

        If all points coincide every width gives the same Gram matrix, and the result is 1.
        """
        # Rounding errors in a constant column must not count as distances.
        points = np.where(is_constant(self.values), self.values[0], self.values)
        points, weights = _representatives(points, self.weights)
        if metric == "chi2":  # Σ (x − x')² / (x + x'), which pdist lacks
            distances = -additive_chi2_kernel(points)[np.triu_indices(len(points), 1)]
        else:
            distances = pdist(points, metric)
        apart = distances > 0
        if not apart.any():
            return 1.0
        pair_weights = None
        if not is_constant(weights):
            pair_weights = np.outer(weights, weights)[np.triu_indices(len(weights), 1)][apart]
        return 1 / float(weighted_quantile(distances[apart], pair_weights, 0.5))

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
    """A user's mapping from variables to weights, checked and frozen as pairs.

    With ``banded``, a curve may have a weight for each of its `BANDS`.
    """
    if not isinstance(weights, (Mapping, tuple)) or not weights:
        raise TypeError(
            f"weights must map at least one variable to a number, as in {{'temperature': 1}}, "
            f"got {weights!r}."
        )

    def read(name: Hashable, weight: Any, banded: bool) -> Any:
        if banded and isinstance(weight, (tuple, list)) and len(weight) in BANDS:
            return tuple(read(name, each, False) for each in weight)
        check_number(weight, f"The weight of {name!r}")
        return float(weight)

    return tuple((name, read(name, weight, banded)) for name, weight in dict(weights).items())


def _representatives(points: Array, weights: Array) -> tuple[Array, Array]:
    """At most `_MEDIAN_POINTS` weighted points, chosen alike in whatever order the rows come."""
    if len(points) <= _MEDIAN_POINTS:
        return points, weights
    _, first, group = np.unique(fingerprints(points), return_index=True, return_inverse=True)
    mass = np.bincount(group, weights)
    if len(first) <= _MEDIAN_POINTS:
        return points[first], mass
    # An irrational offset never falls on the border between two points' shares of the mass.
    shares = (np.arange(_MEDIAN_POINTS) + np.sqrt(0.5)) / _MEDIAN_POINTS
    chosen = first[np.searchsorted(mass.cumsum(), shares * mass.sum())]
    return points[chosen], np.ones(_MEDIAN_POINTS)
