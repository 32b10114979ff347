"""The linear kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.kernels.base import Kernel, bound_later
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array


@dataclass(frozen=True)
class Linear(Kernel):
    """⟨x − x̄, x' − x̄⟩, where x̄ is the mean training input. "linear" does not subtract it.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Linear
    >>> model = FunctionalRegressor(kernel=Linear(), lam=1e-9).fit([[0], [1]], [[1, 2], [3, 4]])
    >>> model.predict([[10]]).round(3)
    array([[21., 22.]])
    """

    centre: Array = bound_later()

    linear = True

    def bind(self, points: TrainingPoints) -> Kernel:
        return Linear(points.mean)

    def prepare(self, points: Array) -> Array:
        return points - self.centre

    def __call__(self, points: Array, anchors: Array) -> Array:
        return points @ anchors.T

    def diagonal(self, points: Array) -> Array:
        return np.einsum("ij,ij->i", points, points)

    def features(self, points: Array) -> Array | None:
        return points
