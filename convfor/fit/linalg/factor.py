"""Features Φ with ΦΦᵀ ≈ K, and the map that gives them at new points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.linalg.lapack import solve_upper
from convfor.kernels.base import Kernel
from convfor.numerics import Array, row_blocks

ROUNDING = 1e-14  # a pivot below this share of the largest kernel value may be rounding error


@dataclass(frozen=True)
class FeatureMap:
    """φ(x) = k(x, anchors) · matrix. Without anchors, it is the kernel's own features · matrix."""

    kernel: Kernel
    anchors: Array
    matrix: Array

    @property
    def rank(self) -> int:
        """The number of features."""
        return self.matrix.shape[1]

    def __call__(self, points: Array) -> Array:
        """One row of features for each point."""
        kernel, result = self.kernel, np.empty((len(points), self.rank))
        for rows in row_blocks(len(points), self.matrix.shape[0] + points.shape[1], 262_144):
            own = kernel.prepare(points[rows])
            values = kernel(own, self.anchors) if len(self.anchors) else kernel.features(own)
            assert values is not None
            np.matmul(values, self.matrix, out=result[rows])
        return result


@dataclass(frozen=True)
class Factor:
    """K = ΦΦᵀ + E at weighted points, with E positive semidefinite.

    The features are orthonormal functions of the kernel's Hilbert space, the largest first.
    """

    features: Array
    spectrum: Array  # the weighted mean square of each feature
    map: FeatureMap
    residual: float  # the weighted mean of E's diagonal; 0 where E is rounding error
    orthogonal: bool = False  # Φᵀ diag(weights) Φ is diagonal
    unseen: Array | None = None  # E's diagonal where `residual` takes it for rounding error
    entry_error: float = 0.0  # the rounding of ΦΦᵀ itself, as a share of K's diagonal

    def expansion(self, C: Array) -> FeatureMap:
        """The map x ↦ φ(x)·C."""
        return replace(self.map, matrix=self.map.matrix @ C)

    @property
    def error(self) -> float:
        """The share of K's weighted trace that the features miss."""
        return self.residual and self.residual / (self.residual + float(self.spectrum.sum()))

    def rotated(self, weights: Array, above: float = 0.0) -> Factor:
        """Make the leading features orthogonal under ``weights``, in place.

        Trailing features whose spectra sum to less than ``above`` are left as they are.
        """
        k = int(np.count_nonzero(self.spectrum[::-1].cumsum() >= above))
        if self.orthogonal or not k:
            return self
        head, root = self.features[:, :k], np.sqrt(weights)[:, None]
        blocks = list(row_blocks(len(head), k, 524_288))
        values, vectors = np.linalg.eigh(sum(_square(head[rows] * root[rows]) for rows in blocks))
        vectors = vectors[:, ::-1].copy()
        for rows in blocks:
            head[rows] = (vectors.T @ head[rows].T).T
        self.map.matrix[:, :k] = self.map.matrix[:, :k] @ vectors
        self.spectrum[:k] = np.maximum(values[::-1], 0)
        return replace(self, orthogonal=k == len(self.spectrum))


@dataclass(frozen=True, kw_only=True)
class WholeFactor(Factor):
    """A square, lower triangular factor, with its leading principal axes in place of a rotation.

    Its inverse is never formed, so ``map`` has no columns, and only `expansion` reaches new points.
    """

    axes: Array  # orthonormal columns
    variances: Array  # the weighted mean square of the features along each

    def rotated(self, weights: Array, above: float = 0.0) -> Factor:
        return self

    def expansion(self, C: Array) -> FeatureMap:
        return replace(self.map, matrix=solve_upper(self.features.T, C))


def _square(matrix: Array) -> Array:
    return matrix.T @ matrix
