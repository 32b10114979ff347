"""The features of a concurrent term, one vector for each entry of Y."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convfor.data.domains import Domain
from convfor.data.variables import in_order
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.linalg.gram import Gram
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.points import TrainingPoints
from convfor.kernels.standard import Matern
from convfor.numerics import Array, evenly, row_blocks, scattered

_POOL = 5  # the anchors are picked among so many times their number of entries
_PROBES = 48  # the most locations over which a term is centred


def concurrent_map(
    term: Concurrent, inputs: TrainingPoints, domain: Domain, factor: float = 1.0
) -> ConcurrentMap:
    """The features of ``factor`` times the kernel, for curves that lie in ``domain``."""
    if domain.dimension != 1:
        raise ValueError("Concurrent needs curves on a line. Leave it out for surfaces.")
    locations = np.unique(domain.locations[~np.isnan(domain.locations)])
    origin = float(locations[0])
    span = float(np.ptp(locations)) or 1.0
    readings = tuple(
        _reading(inputs, name, weight, origin, span) for name, weight in dict(term.weights).items()
    )
    # A place that is uniform on [0, 1] has the variance 1/12.
    context = Context(readings, origin, span, np.sqrt(12 * term.location), term.lag)

    # The features are Nyström's, on anchors that pivoting picks from a pool of Y's entries.
    theta = np.broadcast_to(domain.locations[..., 0], (len(inputs.values), domain.width))
    entries = scattered(np.flatnonzero(~np.isnan(theta)), _POOL * term.n_components)
    rows, columns = np.divmod(entries, domain.width)
    pool = context(inputs.values[rows], theta[rows, columns][:, None])[:, 0]
    even = np.full(len(pool), 1 / len(pool))
    kernel = Matern(2.5, 0.5).bind(replace(inputs, values=pool, weights=even))
    features = Gram(kernel, pool, even, "kernel").factor(0, len(pool), term.n_components).map
    features = replace(features, matrix=np.sqrt(factor) * features.matrix)
    return ConcurrentMap(context, features, evenly(locations, _PROBES) if term.centred else None)


@dataclass(frozen=True, eq=False)
class Reading:
    """How one variable enters the context."""

    columns: Array
    places: Array | None  # of a curve's columns, increasing, with Y's domain running from 0 to 1
    factor: float


@dataclass(frozen=True, eq=False)
class Context:
    """The point z(x, θ) at which g is evaluated."""

    readings: tuple[Reading, ...]
    origin: float
    span: float
    factor: float  # of the location
    lag: float

    def __call__(self, X: Array, theta: Array) -> Array:
        """The coordinates of z along the last axis, where ``theta`` broadcasts against Y."""
        place = (theta - self.origin) / self.span
        parts = [self.factor * place]
        for reading in self.readings:
            values = X[:, reading.columns] * reading.factor
            if reading.places is None:
                parts += list(values.T[..., None])
            else:
                parts += [
                    _interpolated(values, reading.places, at) for at in (place, place - self.lag)
                ]
        return np.stack(np.broadcast_arrays(*parts), axis=2)


@dataclass(frozen=True, eq=False)
class ConcurrentMap:
    """Ψ(x, θ), the features of a concurrent term."""

    context: Context
    features: FeatureMap
    probes: Array | None  # the locations over which each curve's mean is taken out

    def __call__(self, X: Array, domain: Domain) -> Array:
        """An n × m × q array, which is finite at padding too."""
        result = np.empty((len(X), domain.width, self.features.rank))
        for rows in row_blocks(len(X), domain.width * len(self.features.anchors), 262_144):
            theta = np.nan_to_num(domain[rows].locations[..., 0]).reshape(-1, domain.width)
            result[rows] = values = self._at(X[rows], theta)
            if self.probes is not None:  # centre each curve
                if not np.array_equal(theta, self.probes[None]):
                    values = self._at(X[rows], self.probes[None])
                result[rows] -= values.mean(axis=1, keepdims=True)
        return result

    def _at(self, X: Array, theta: Array) -> Array:
        """The features at the locations ``theta``, before centring."""
        z = self.context(X, theta)
        return self.features(z.reshape(-1, z.shape[2])).reshape(*z.shape[:2], -1)

    def combined(self, coefficients: Array) -> ConcurrentMap:
        """The map whose one feature is Ψw, where w holds the first q of the ``coefficients``."""
        matrix = self.features.matrix @ coefficients[: self.features.rank, None]
        return replace(self, features=replace(self.features, matrix=matrix))


def term_features(terms: list[ConcurrentMap], X: Array, domain: Domain) -> Array:
    """The features of all terms side by side, as an n × m × q array. Without terms, q is 0."""
    parts = [term(X, domain) for term in terms] or [np.empty((len(X), domain.width, 0))]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _reading(
    inputs: TrainingPoints, name: Hashable, weight: Any, origin: float, span: float
) -> Reading:
    """How the variable of that name is read, where Y's domain is [origin, origin + span]."""
    variable = inputs.variable(name)
    columns = in_order(variable)
    factor = float(np.sqrt(weight) * inputs.unit_factor(columns))
    if variable.levels or len(columns) == 1:
        return Reading(columns, None, factor)
    places = (np.sort(variable.locations or range(len(columns))) - origin) / span
    overlap = min(places[-1], 1) - max(places[0], 0)
    if variable.locations is None or overlap < max(np.ptp(places), 1) / 2:
        places = (places - places[0]) / (np.ptp(places) or 1)  # match the ends with those of Y
    # A curve is read at two places. Together they get about the variance of a scalar.
    return Reading(columns, places, factor * float(np.sqrt(len(columns) / 2)))


def _interpolated(curves: Array, places: Array, wanted: Array) -> Array:
    """Each curve interpolated linearly, and held constant beyond its ends."""
    position = np.interp(wanted, places, np.arange(len(places)))
    left = np.minimum(position.astype(int), len(places) - 2)
    below, above = (np.take_along_axis(curves, left + k, axis=1) for k in (0, 1))
    return below + (position - left) * (above - below)
