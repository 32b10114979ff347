"""The kinds of kernel that a user can give, behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels

from ..numerics import Array, check_number, row_blocks
from .widths import default_gamma


class Kernel(ABC):
    """A kernel between points and *anchors*, the training points that a model keeps."""

    positive = True  # positive semidefinite by construction, so it needs no check

    @abstractmethod
    def __call__(self, points: Array, anchors: Array) -> Array:
        """A new matrix with a row for each prepared point and a column for each anchor."""

    def prepare(self, points: Array) -> Array:
        """The points in the form that the other methods take."""
        return points

    def anchors(self, points: Array, rows: Array) -> Array:
        """Some of the prepared training points, as anchors."""
        return points[rows]

    def restricted(self, rows: Array) -> Kernel:
        """The kernel for which only these rows of the training points remain."""
        return self

    def diagonal(self, points: Array) -> Array:
        """k(x, x) for the prepared training points."""
        blocks = (np.arange(rows.start, rows.stop) for rows in row_blocks(len(points), 256))
        return np.concatenate([self.gram(points, rows).diagonal() for rows in blocks])

    def gram(self, points: Array, rows: Array) -> Array:
        """The Gram matrix of some of the prepared training points."""
        return self(points[rows], self.anchors(points, rows))


@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(−γ‖x − x'‖²). Points are moved by ``centre`` first, so an offset costs no digits."""

    gamma: float
    centre: Array

    def prepare(self, points: Array) -> Array:
        # Rows are (u, −½‖u‖², 1) with u = √(2γ)·(x − centre): one product gives the exponent.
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
class Named(Kernel):
    """One of scikit-learn's pairwise kernels."""

    name: str
    gamma: float | None

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.name not in ("sigmoid", "additive_chi2")

    def __call__(self, points: Array, anchors: Array) -> Array:
        return pairwise_kernels(points, anchors, self.name, filter_params=True, gamma=self.gamma)


@dataclass(frozen=True)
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

    columns: Array

    positive = False

    def __call__(self, points: Array, anchors: Array) -> Array:
        return points[:, anchors]

    def anchors(self, points: Array, rows: Array) -> Array:
        return self.columns[rows]

    def restricted(self, rows: Array) -> Kernel:
        return Precomputed(self.columns[rows])


@dataclass(frozen=True)
class Shifted(Kernel):
    """k + 1, with which a fit can correct its intercept."""

    kernel: Kernel

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.kernel.positive

    def __call__(self, points: Array, anchors: Array) -> Array:
        values = self.kernel(points, anchors)
        values += 1
        return values

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(points)

    def anchors(self, points: Array, rows: Array) -> Array:
        return self.kernel.anchors(points, rows)

    def restricted(self, rows: Array) -> Kernel:
        return Shifted(self.kernel.restricted(rows))

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points) + 1


def has_width(kernel: Any) -> bool:
    """Whether the kernel that a user gave reads ``gamma``."""
    return isinstance(kernel, str) and "gamma" in KERNEL_PARAMS.get(kernel, ())


def make_kernel(
    kernel: Any, gamma: float | None, points: Array, weights: Array, prefix: str = ""
) -> Kernel:
    """The kernel that a user named, for these weighted points.

    ``prefix`` is "output_" for the output kernel, so that errors name the right parameter.
    """
    if gamma is not None:
        check_number(gamma, f"{prefix}gamma", ends="()")
    if callable(kernel):
        return Custom(clone(kernel) if isinstance(kernel, ProcessKernel) else kernel)
    if not isinstance(kernel, str) or kernel not in KERNEL_PARAMS:
        special = "'identity', an m × m matrix" if prefix else "'precomputed'"
        raise ValueError(
            f"Unknown {prefix}kernel {kernel!r}. Pass one of {sorted(KERNEL_PARAMS)}, {special}, "
            "a callable or a sklearn.gaussian_process kernel."
        )
    if not has_width(kernel):
        return Named(kernel, None)
    if gamma is None:
        metric = "cityblock" if kernel == "laplacian" else "sqeuclidean"
        gamma = default_gamma(points, weights, metric)
    if kernel == "rbf":
        return Gaussian(float(gamma), weights @ points / weights.sum())
    return Named(kernel, float(gamma))
