"""The standard kernels: Gaussian, Matérn, linear, and the identity on the outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from convfor.kernels.base import Kernel, bound_later
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array, check_number

# Below this share of the squared norms, a squared distance taken from products has lost digits.
_CANCELS = 1e-3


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


class Radial(Kernel):
    """A function of the distance between points, which is 1 where they meet."""

    gamma: float | None
    centre: Array  # it is subtracted from the points first, so that an offset costs no digits

    has_width = True

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_number(self.gamma, "gamma", ends="()")

    def with_gamma(self, gamma: float) -> Kernel:
        return replace(self, gamma=gamma * (self.gamma or 1.0))  # type: ignore[type-var]

    def bind(self, points: TrainingPoints) -> Kernel:
        gamma = self.gamma or points.default_gamma()
        return replace(self, gamma=float(gamma), centre=points.mean)  # type: ignore[type-var]

    def diagonal(self, points: Array) -> Array:
        return np.ones(len(points))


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

    def prepare(self, points: Array) -> Array:
        # Rows are (u, −½‖u‖², 1) with u = √(2γ)·(x − centre): one product gives the exponent.
        prepared = np.ones((len(points), points.shape[1] + 2))
        u = np.subtract(points, self.centre, out=prepared[:, :-2])
        u *= np.sqrt(2 * cast(float, self.gamma))
        prepared[:, -2] = np.einsum("ij,ij->i", u, u) / -2
        return prepared

    def __call__(self, points: Array, anchors: Array) -> Array:
        if anchors[:, -2].min(initial=0) <= -20:  # far from the centre the product would cancel
            exponent = cdist(points[:, :-2], anchors[:, :-2], "sqeuclidean")
            np.minimum(exponent, 400, out=exponent)  # subnormal numbers are slow
            exponent *= -0.5
        else:  # with the anchors' last two columns swapped, the product is u·u' − ½‖u‖² − ½‖u'‖²
            exponent = points @ np.hstack([anchors[:, :-2], anchors[:, [-1, -2]]]).T
        return np.exp(exponent, out=exponent)


@dataclass(frozen=True)
class Matern(Radial):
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
    centre: Array = bound_later()

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}. Or use Gaussian().")
        super().__post_init__()

    def prepare(self, points: Array) -> Array:
        return (points - self.centre) * (2 * np.sqrt(self.nu * cast(float, self.gamma)))

    def __call__(self, points: Array, anchors: Array) -> Array:
        squares = squared_distances(points, anchors)
        r = np.sqrt(squares, out=squares)
        np.minimum(r, 200, out=r)  # subnormal numbers are slow
        values = np.exp(-r)
        if self.nu > 0.5:
            values *= 1 + (r if self.nu == 1.5 else r * (1 + r * (1 / 3)))
        return values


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


def squared_distances(points: Array, anchors: Array) -> Array:
    """‖x − x'‖² for each pair, to nearly full precision also where the two are close."""
    if points.shape[1] > 8:  # with fewer columns, the direct way is as fast
        # One product gives ‖x‖² + ‖x'‖² − 2x·x'.
        norms = np.einsum("ij,ij->i", points, points)[:, None]
        anchor_norms = np.einsum("ij,ij->i", anchors, anchors)[:, None]
        left = np.hstack([points, norms, np.ones_like(norms)])
        squares = left @ np.hstack([-2 * anchors, np.ones_like(anchor_norms), anchor_norms]).T
        # Close pairs are computed again from their differences, unless there are too many.
        close = np.flatnonzero(squares < _CANCELS * norms)
        if len(close) * points.shape[1] <= 4 * squares.size:
            rows, columns = np.divmod(close, len(anchors))
            squares[rows, columns] = np.square(points[rows] - anchors[columns]).sum(axis=1)
            return squares
    return cdist(points, anchors, "sqeuclidean")
