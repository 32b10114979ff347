"""The output kernel that ties no location to another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from convfor.kernels.base import Kernel, bound_later
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array


@dataclass(frozen=True)
class Identity(Kernel):
    """δ(θ, θ')/μ(θ), the output kernel that treats the locations independently.

    Its integral operator is the identity. Alone, it is also named "identity" and predicts on the
    training grid only. In a sum it adds nothing between the training locations.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Gaussian, Identity
    >>> rough = FunctionalRegressor(output_kernel=Gaussian() + 0.01 * Identity())
    >>> rough.fit([[0], [2]], [[1, 2, 4], [3, 5, 4]]).n_output_components_
    3
    """

    points: Array = bound_later()
    weights: Array = bound_later()

    grid_only = True

    def bind(self, points: TrainingPoints) -> Kernel:
        return Identity(points.values, points.weights)

    def prepare(self, points: Array) -> Array:
        # Rows are (the number of the training point, 1/√μ there), with 0 for μ elsewhere.
        distances, nearest = KDTree(self.points).query(points)
        return np.c_[nearest, (distances == 0) / np.sqrt(self.weights[nearest])]

    def __call__(self, points: Array, anchors: Array) -> Array:
        return (points[:, :1] == anchors[:, 0]) * points[:, 1:] * anchors[:, 1]

    def diagonal(self, points: Array) -> Array:
        return points[:, 1] ** 2
