"""The concurrent term: an output's dependence on what the input curves do at the same location."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..domain import Domain
from ..numerics import Array, check_count, check_number, evenly, row_blocks
from ..variables import Variable
from .base import Kernel, Parts, TrainingPoints
from .factor import FeatureMap
from .gram import Gram
from .matern import Matern
from .weighted import in_order, read_weights, unit_factor
from .widths import scattered

_POOL = 5  # the anchors are picked among so many times their number of entries
_PROBES = 48  # the most locations over which a term is centred


@dataclass(frozen=True, repr=False)
class Concurrent(Kernel):
    """A term g(θ, x(θ), x(θ − lag)) that all locations θ share.

    Add it to an input kernel. It is not multiplied by the output kernel: g has the Matérn kernel
    with ν = 2.5, through ``n_components`` features. Scalars and categories enter g as they are.
    Each variable is scaled to a variance of 1 and multiplied by the root of its weight.

    An input curve is read at the location θ of Y. If their locations do not overlap for the most
    part, the input's first and last location are matched with those of Y.

    Parameters
    ----------
    weights : dict
        The weight of each variable that g sees. In an array, ``range(0, 24)`` names a curve.
    location : float, default=0.1
        The weight of θ itself.
    lag : float, default=0.08
        How far back g looks, as a share of the length of Y's domain.
    n_components : int, default=96
    centred : bool, default=False
        Subtract the term's mean along each curve, and so leave the curve's level to the other
        terms. An error that a whole curve shares then cannot pass for evidence at each point.

    Examples
    --------
    >>> import numpy as np
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Concurrent, Gaussian
    >>> X = np.random.default_rng(0).uniform(-1, 1, (60, 20))
    >>> model = FunctionalRegressor(kernel=Gaussian() + Concurrent({range(20): 1}), lam=1e-5)
    >>> model.fit(X[:30], X[:30] ** 2).score(X[30:], X[30:] ** 2) > 0.9
    True
    """

    weights: Any  # pairs, once they are checked
    location: float = 0.1
    lag: float = 0.08
    n_components: int = 96
    centred: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_weights(self.weights))
        check_number(self.location, "location")
        check_number(self.lag, "lag", -1, 1, ends="[]")
        check_count(self.n_components or 0, "n_components")

    def parts(self) -> Parts:
        return None, ((1.0, self),)

    def bind(self, points: TrainingPoints) -> Kernel:
        raise ValueError(
            f"{points.parameter} uses Concurrent where it has no meaning. Add it to the input "
            "kernel as a term of its own, as in kernel=Matern() + 0.1 * Concurrent({...})."
        )

    def __call__(self, points: Array, anchors: Array) -> Array:
        raise TypeError("Concurrent compares entries, not inputs: use its feature_map.")

    def feature_map(
        self, inputs: TrainingPoints, domain: Domain, factor: float = 1.0
    ) -> ConcurrentMap:
        """The features of ``factor`` times the kernel, for curves that lie in ``domain``."""
        if domain.dimension != 1:
            raise ValueError("Concurrent needs curves on a line. Leave it out for surfaces.")
        low, high = float(np.nanmin(domain.locations)), float(np.nanmax(domain.locations))
        span = high - low or 1.0
        readings = []
        for name, weight in self.weights:
            variable = inputs.variable(name)
            columns, places = _along(variable, low, span)
            scale = np.sqrt(weight) * unit_factor(inputs, columns)
            if places is not None:  # its two readings then have about the variance of a scalar
                scale *= np.sqrt(len(columns) / 2)
            readings.append(Reading(columns, places, float(scale)))
        context = Context(tuple(readings), low, span, np.sqrt(12 * self.location), self.lag)

        theta = np.broadcast_to(domain.locations[..., 0], (len(inputs.values), domain.width))
        entries = scattered(np.flatnonzero(~np.isnan(theta)), _POOL * self.n_components)
        rows, columns = np.divmod(entries, domain.width)
        pool = context(inputs.values[rows], theta[rows, columns][:, None])[:, 0]
        even = np.full(len(pool), 1 / len(pool))
        kernel = Matern(2.5, 0.5).bind(replace(inputs, values=pool, weights=even))
        gram = Gram(kernel, pool, even, "kernel")
        features = gram.factor(0, len(pool), self.n_components).map
        features = replace(features, matrix=np.sqrt(factor) * features.matrix)
        locations = np.unique(domain.locations[~np.isnan(domain.locations)])
        return ConcurrentMap(
            context, features, evenly(locations, _PROBES) if self.centred else None
        )

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={getattr(self, name)!r}"
            for name in ("location", "lag", "n_components", "centred")
            if getattr(self, name) != getattr(Concurrent, name)
        )
        return f"Concurrent({dict(self.weights)!r}{options})"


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
        """Z along the last axis, for locations that broadcast against the table of curves."""
        place = (theta - self.origin) / self.span
        parts = [self.factor * place]
        for reading in self.readings:
            values = X[:, reading.columns] * reading.factor
            if reading.places is None:
                parts += list(values.T[..., None])
            else:
                parts += [_at(values, reading.places, at) for at in (place, place - self.lag)]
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
            if self.probes is not None:
                if not np.array_equal(theta, self.probes[None]):
                    values = self._at(X[rows], self.probes[None])
                result[rows] -= values.mean(axis=1, keepdims=True)
        return result

    def _at(self, X: Array, theta: Array) -> Array:
        z = self.context(X, theta)
        return self.features(z.reshape(-1, z.shape[2])).reshape(*z.shape[:2], -1)

    def combined(self, coefficients: Array) -> ConcurrentMap:
        """The map whose one feature is Ψ·coefficients."""
        matrix = self.features.matrix @ coefficients[:, None]
        return replace(self, features=replace(self.features, matrix=matrix))


def _along(variable: Variable, origin: float, span: float) -> tuple[Array, Array | None]:
    """A variable's columns and, if it is a curve, their places in Y's domain, in order."""
    columns = in_order(variable)
    if variable.levels or len(columns) == 1:
        return columns, None
    places = (np.sort(variable.locations or range(len(columns))) - origin) / span
    overlap = min(places[-1], 1) - max(places[0], 0)
    if variable.locations is None or overlap < max(np.ptp(places), 1) / 2:
        places = (places - places[0]) / (np.ptp(places) or 1)
    return columns, places


def _at(curves: Array, places: Array, wanted: Array) -> Array:
    """Each curve interpolated linearly, and held constant beyond its ends."""
    position = np.interp(wanted, places, np.arange(len(places)))
    left = np.minimum(position.astype(int), len(places) - 2)
    below, above = (np.take_along_axis(curves, left + k, axis=1) for k in (0, 1))
    return below + (position - left) * (above - below)
