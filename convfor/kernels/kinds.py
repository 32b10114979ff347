"""The plain kernels, and those that strings, callables and matrices stand for."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import factorial
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
from sklearn.preprocessing import PolynomialFeatures, normalize

from ..numerics import Array, check_number, row_blocks
from .base import Kernel, TrainingPoints
from .widths import default_gamma

_METRICS = {"laplacian": "cityblock", "chi2": "chi2"}  # in the exponent, if not the squared one
_MOST_MONOMIALS = 500


@dataclass(frozen=True)
class Gaussian(Kernel):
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
    # Points are moved by the centre first, so an offset costs no digits.
    centre: Any = field(default=None, compare=False, repr=False)

    has_width = True

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_number(self.gamma, "gamma", ends="()")

    def with_gamma(self, gamma: float) -> Kernel:
        return Gaussian(gamma * (self.gamma or 1.0))

    def bind(self, points: TrainingPoints) -> Kernel:
        gamma = self.gamma or default_gamma(points.values, points.weights)
        return Gaussian(float(gamma), points.mean)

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
        if anchors[:, -2].min(initial=0) > -20:
            swapped = anchors.copy()
            swapped[:, -2:] = anchors[:, :-3:-1]
            exponent = points @ swapped.T
        else:  # far from the centre the product would cancel
            exponent = cdist(points[:, :-2], anchors[:, :-2], "sqeuclidean")
            np.minimum(exponent, 400, out=exponent)  # subnormal numbers are slow
            exponent *= -0.5
        return np.exp(exponent, out=exponent)

    def diagonal(self, points: Array) -> Array:
        return np.ones(len(points))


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

    centre: Any = field(default=None, compare=False, repr=False)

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


@dataclass(frozen=True)
class Named(Kernel):
    """One of scikit-learn's pairwise kernels."""

    name: str
    gamma: float | None = None

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.name not in ("sigmoid", "additive_chi2")

    @property
    def has_width(self) -> bool:  # type: ignore[override]
        return "gamma" in KERNEL_PARAMS[self.name]

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.name == "linear"

    def with_gamma(self, gamma: float) -> Kernel:
        return Named(self.name, gamma * (self.gamma or 1.0)) if self.has_width else self

    def bind(self, points: TrainingPoints) -> Kernel:
        if self.gamma or not self.has_width:
            return self
        metric = _METRICS.get(self.name, "sqeuclidean")
        return Named(self.name, default_gamma(points.values, points.weights, metric))

    def __call__(self, points: Array, anchors: Array) -> Array:
        # The compiled χ² kernels take only writable arrays.
        points, anchors = (np.require(table, requirements="W") for table in (points, anchors))
        return pairwise_kernels(points, anchors, self.name, filter_params=True, gamma=self.gamma)

    def features(self, points: Array) -> Array | None:
        if self.name in ("linear", "cosine"):
            return points if self.name == "linear" else normalize(points)
        if self.name not in ("poly", "polynomial"):
            return None
        if math.comb(points.shape[1] + 3, 3) > _MOST_MONOMIALS:
            return None
        assert self.gamma is not None
        # The multinomial theorem, for (γ x·x' + 1)³.
        expansion = PolynomialFeatures(3).set_output(transform="default").fit(points)
        powers = np.c_[expansion.powers_, 3 - expansion.powers_.sum(axis=1)]
        monomials = expansion.transform(np.sqrt(self.gamma) * points)
        return monomials * np.sqrt(6 / factorial(powers).prod(axis=1))


@dataclass(frozen=True, eq=False)
class Custom(Kernel):
    """A ``sklearn.gaussian_process`` kernel, or a function of two points."""

    function: Any

    positive = False

    def __call__(self, points: Array, anchors: Array) -> Array:
        if isinstance(self.function, ProcessKernel):
            # Never k(X) alone: WhiteKernel would add noise that no prediction sees.
            return np.array(self.function(points, anchors), dtype=float)
        values = [[self.function(x, anchor) for anchor in anchors] for x in points]
        return np.array(values, dtype=float).reshape(len(points), len(anchors))

    def diagonal(self, points: Array) -> Array:
        if isinstance(self.function, ProcessKernel):
            return super().diagonal(points)
        return np.array([self.function(x, x) for x in points], dtype=float).ravel()


@dataclass(frozen=True)
class Precomputed(Kernel):
    """A point is its row of kernel values; ``columns`` holds the training points' own columns."""

    columns: Any = field(default=None, compare=False, repr=False)

    positive = False

    def bind(self, points: TrainingPoints) -> Kernel:
        return Precomputed(points.ids)

    def __call__(self, points: Array, anchors: Array) -> Array:
        return points[:, anchors]

    def anchors(self, points: Array, rows: Array) -> Array:
        return self.columns[rows]

    def restricted(self, rows: Array) -> Kernel:
        return Precomputed(self.columns[rows])


@dataclass(frozen=True, eq=False)
class Matrix(Kernel):
    """An output kernel given as an m × m matrix. A point is the number of a column of Y."""

    values: Array

    positive = False
    grid_only = True

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.values[np.ix_(points[:, 0], anchors[:, 0])]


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

    points: Any = field(default=None, compare=False, repr=False)
    weights: Any = field(default=None, compare=False, repr=False)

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
