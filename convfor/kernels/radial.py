"""What the kernels of a distance share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from convfor.kernels.base import Kernel
from convfor.kernels.points import TrainingPoints
from convfor.kernels.widths import default_gamma
from convfor.numerics import Array, check_number

# Below this share of the squared norms, a squared distance taken from products has lost digits.
_CANCELS = 1e-3


class Radial(Kernel):
    """A function of the distance between prepared points, which is 1 where they meet."""

    gamma: float | None
    centre: Array  # points are moved by it first, so that an offset costs no digits

    has_width = True

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_number(self.gamma, "gamma", ends="()")

    @abstractmethod
    def profile(self, squares: Array) -> Array:
        """The kernel at these squared distances, which it may overwrite."""

    def with_gamma(self, gamma: float) -> Kernel:
        return replace(self, gamma=gamma * (self.gamma or 1.0))  # type: ignore[type-var]

    def bind(self, points: TrainingPoints) -> Kernel:
        gamma = self.gamma or default_gamma(points.values, points.weights)
        return replace(self, gamma=float(gamma), centre=points.mean)  # type: ignore[type-var]

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.profile(squared_distances(points, anchors))

    def diagonal(self, points: Array) -> Array:
        return np.ones(len(points))


def squared_distances(points: Array, anchors: Array) -> Array:
    """‖x − x'‖² for each pair, to nearly full precision also where the two are close."""
    if points.shape[1] > 8:  # else the direct way is as fast
        norms = np.einsum("ij,ij->i", points, points)[:, None]
        others = np.einsum("ij,ij->i", anchors, anchors)[:, None]
        left = np.hstack([points, norms, np.ones_like(norms)])
        squares = left @ np.hstack([-2 * anchors, np.ones_like(others), others]).T
        close = np.flatnonzero(squares < _CANCELS * norms)
        if len(close) * points.shape[1] <= 4 * squares.size:
            rows, columns = np.divmod(close, len(anchors))
            squares[rows, columns] = np.square(points[rows] - anchors[columns]).sum(axis=1)
            return squares
    return cdist(points, anchors, "sqeuclidean")
