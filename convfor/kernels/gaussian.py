"""The Gaussian kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from convfor.kernels.base import bound_later
from convfor.kernels.radial import Radial
from convfor.numerics import Array, row_blocks


@dataclass(frozen=True)
class Gaussian(Radial):
    """exp(−γ‖x − x'‖²), the kernel that is also named "rbf".

    Parameters
    ----------
    gamma : float, optional
        γ > 0. By default one over the median non-zero squared distance.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Gaussian
    >>> FunctionalRegressor(kernel=Gaussian()).fit([[0], [2]], [[1, 2], [3, 4]]).gamma_
    0.25
    """

    gamma: float | None = None
    centre: Array = bound_later()

    def profile(self, squares: Array) -> Array:
        np.minimum(squares, 400, out=squares)  # subnormal numbers are slow
        squares *= -0.5
        return np.exp(squares, out=squares)

    def prepare(self, points: Array) -> Array:
        # Rows are (u, −½‖u‖², 1) with u = √(2γ)·(x − centre): one product gives the exponent.
        assert self.gamma is not None
        prepared = np.empty((len(points), points.shape[1] + 2))
        for rows in row_blocks(*points.shape):
            u = points[rows] - self.centre
            u *= np.sqrt(2 * self.gamma)
            prepared[rows, :-2], prepared[rows, -2] = u, np.einsum("ij,ij->i", u, u) / -2
        prepared[:, -1] = 1
        return prepared

    def __call__(self, points: Array, anchors: Array) -> Array:
        if anchors[:, -2].min(initial=0) <= -20:  # far from the centre the product would cancel
            return self.profile(cdist(points[:, :-2], anchors[:, :-2], "sqeuclidean"))
        exponent = points @ np.c_[anchors[:, :-2], anchors[:, :-3:-1]].T
        return np.exp(exponent, out=exponent)
