"""Matérn kernels, which allow a rougher dependence on the input than the Gaussian does."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ..numerics import Array, check_number
from .base import Kernel, TrainingPoints
from .widths import default_gamma

# Below this share of the squared norms, a squared distance taken from products has lost digits.
_CANCELS = 1e-3


@dataclass(frozen=True)
class Matern(Kernel):
    """The Matérn kernel of r = 2·√(νγ)·‖x − x'‖.

    It is e^(−r) for ν = 0.5, (1 + r)·e^(−r) for ν = 1.5, and (1 + r + r²/3)·e^(−r) for ν = 2.5.
    As ν grows it tends to ``Gaussian(gamma)``.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}, default=2.5
        The smoothness ν.
    gamma : float, optional
        γ > 0. By default one over the median non-zero squared distance.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Matern
    >>> FunctionalRegressor(kernel=Matern(1.5)).fit([[0], [2]], [[1, 2], [3, 4]]).gamma_
    0.25
    """

    nu: float = 2.5
    gamma: float | None = None
    centre: Any = field(default=None, compare=False, repr=False)

    has_width = True

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}. Or use Gaussian().")
        if self.gamma is not None:
            check_number(self.gamma, "gamma", ends="()")

    def with_gamma(self, gamma: float) -> Kernel:
        return Matern(self.nu, gamma * (self.gamma or 1.0))

    def bind(self, points: TrainingPoints) -> Kernel:
        gamma = self.gamma or default_gamma(points.values, points.weights)
        return Matern(self.nu, float(gamma), points.mean)

    def prepare(self, points: Array) -> Array:
        assert self.gamma is not None
        return (points - self.centre) * (2 * np.sqrt(self.nu * self.gamma))

    def __call__(self, points: Array, anchors: Array) -> Array:
        r = np.sqrt(squared_distances(points, anchors))
        np.minimum(r, 200, out=r)  # subnormal numbers are slow
        values = np.exp(-r)
        if self.nu > 0.5:
            values *= 1 + r if self.nu == 1.5 else 1 + r * (1 + r / 3)
        return values

    def diagonal(self, points: Array) -> Array:
        return np.ones(len(points))


def squared_distances(points: Array, anchors: Array) -> Array:
    """‖x − x'‖² for each pair, to nearly full precision also where the two are close."""
    if points.shape[1] > 8:  # else the direct way is as fast
        norms = np.einsum("ij,ij->i", points, points)[:, None]
        squares = points @ (-2 * anchors).T
        squares += norms
        squares += np.einsum("ij,ij->i", anchors, anchors)
        close = np.flatnonzero(squares < _CANCELS * norms)
        if len(close) * points.shape[1] <= 4 * squares.size:
            rows, columns = np.divmod(close, len(anchors))
            squares[rows, columns] = np.square(points[rows] - anchors[columns]).sum(axis=1)
            return squares
    return cdist(points, anchors, "sqeuclidean")
