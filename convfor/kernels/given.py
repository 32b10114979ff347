"""The kernels that users give as a name, a function or a matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import factorial
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
from sklearn.preprocessing import PolynomialFeatures, normalize

from convfor.kernels.base import Kernel, bound_later
from convfor.kernels.points import TrainingPoints
from convfor.kernels.standard import Gaussian, Identity
from convfor.numerics import Array, is_constant

KernelLike = str | Kernel | Callable[[Array, Array], ArrayLike]

_METRICS = {"laplacian": "cityblock", "chi2": "chi2"}  # in the exponent, if not the squared one
_MOST_MONOMIALS = 500


@dataclass(frozen=True)
class Named(Kernel):
    """One of scikit-learn's pairwise kernels."""

    name: str
    gamma: float | None = None

    @property
    def positive(self) -> bool:
        return self.name not in ("sigmoid", "additive_chi2")

    @property
    def has_width(self) -> bool:
        return "gamma" in KERNEL_PARAMS[self.name]

    @property
    def linear(self) -> bool:
        return self.name == "linear"

    def with_gamma(self, gamma: float) -> Kernel:
        return Named(self.name, gamma * (self.gamma or 1.0)) if self.has_width else self

    def bind(self, points: TrainingPoints) -> Kernel:
        if self.gamma or not self.has_width:
            return self
        return Named(self.name, points.default_gamma(_METRICS.get(self.name, "sqeuclidean")))

    def __call__(self, points: Array, anchors: Array) -> Array:
        # The compiled χ² kernels take only writable arrays.
        points, anchors = (np.require(table, requirements="W") for table in (points, anchors))
        return pairwise_kernels(points, anchors, self.name, filter_params=True, gamma=self.gamma)

    def features(self, points: Array) -> Array | None:
        if self.name in ("linear", "cosine"):
            return points if self.name == "linear" else normalize(points)
        few_monomials = math.comb(points.shape[1] + 3, 3) <= _MOST_MONOMIALS
        if not (self.name in ("poly", "polynomial") and few_monomials):
            return None
        # The multinomial theorem, for (γ x·x' + 1)³.
        expansion = PolynomialFeatures(3).set_output(transform="default").fit(points)
        powers = np.c_[expansion.powers_, 3 - expansion.powers_.sum(axis=1)]
        monomials = expansion.transform(np.sqrt(cast(float, self.gamma)) * points)
        return monomials * np.sqrt(6 / factorial(powers).prod(axis=1))


@dataclass(frozen=True, eq=False)
class FunctionKernel(Kernel):
    """A ``sklearn.gaussian_process`` kernel, or a function of two points."""

    function: Callable[[Array, Array], ArrayLike]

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

    columns: Array = bound_later()

    positive = False

    def bind(self, points: TrainingPoints) -> Kernel:
        return Precomputed(cast(Array, points.ids))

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


_NAMED: dict[str, Kernel] = {name: Named(name) for name in KERNEL_PARAMS} | {"rbf": Gaussian()}


def as_input_kernel(kernel: KernelLike) -> Kernel:
    """The value that the parameter ``kernel`` stands for."""
    return _as_kernel(kernel, "kernel", _NAMED | {"precomputed": Precomputed()})


def as_output_kernel(kernel: KernelLike | ArrayLike) -> Kernel:
    """The value that the parameter ``output_kernel`` stands for."""
    if not (kernel is None or isinstance(kernel, str) or callable(kernel)):
        with suppress(TypeError, ValueError):  # the error below names the choices
            return Matrix(np.array(kernel, dtype=float))
    return _as_kernel(
        kernel, "output_kernel", _NAMED | {"identity": Identity()}, "an m × m matrix, "
    )


def _as_kernel(
    kernel: object, parameter: str, names: Mapping[str, Kernel], also: str = ""
) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return FunctionKernel(clone(kernel) if isinstance(kernel, ProcessKernel) else kernel)
    if isinstance(kernel, str) and kernel in names:
        return names[kernel]
    raise ValueError(
        f"Unknown {parameter} {kernel!r}. Pass one of {sorted(names)}, {also}a kernel of "
        "convfor.kernels or sklearn.gaussian_process, or a callable."
    )


def find_period(kernel: Kernel, points: Array) -> float | None:
    """The period of a user's kernel on a line, if it has one within four spans of the points.

    The intercept needs it, to repeat as the rest of the fitted curve does.
    """
    if not isinstance(kernel, FunctionKernel) or points.shape[1] != 1 or is_constant(points, None):
        return None
    origin = points.min(axis=0, keepdims=True)
    shifts, step = np.linspace(0, 4 * np.ptp(points), 2000, retstep=True)
    probes = points[:: 1 + len(points) // 8]

    def similarity(shift: ArrayLike) -> Array:
        return kernel(origin + np.reshape(shift, (-1, 1)), origin)[:, 0]

    def slope(shift: float) -> float:
        return float(np.diff(similarity([shift - step, shift + step]))[0])

    try:
        with np.errstate(all="ignore"):
            values = similarity(shifts)
    except (ArithmeticError, LookupError, ValueError):
        return None  # the kernel is defined on the grid alone
    # A period is among the shifts at which the similarity peaks near its value at no shift.
    inner = values[1:-1]
    peaks = (inner > values[:-2]) & (inner >= values[2:]) & (inner > values[0] - np.ptp(values) / 2)
    for peak in shifts[1:-1][peaks][:10]:
        if slope(peak - step) * slope(peak + step) < 0:
            # A stationary kernel is symmetric about its peaks, which places them to rounding.
            period = brentq(slope, peak - step, peak + step, xtol=1e-15 * np.ptp(points))
            mismatch = kernel(probes + period, probes) - kernel(probes, probes)
            if np.abs(mismatch).max() <= 1e-9 * np.ptp(values):
                return float(period)
    return None
