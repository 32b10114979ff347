"""Features Φ with ΦΦᵀ ≈ K, and the map that gives them at new points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..numerics import Array, row_blocks
from .kinds import Kernel


@dataclass(frozen=True)
class FeatureMap:
    """φ(x) = k(x, anchors) · matrix."""

    kernel: Kernel
    anchors: Array
    matrix: Array

    @property
    def rank(self) -> int:
        """The number of features."""
        return self.matrix.shape[1]

    def __call__(self, points: Array) -> Array:
        """One row of features for each point."""
        result = np.empty((len(points), self.rank))
        for rows in row_blocks(len(points), len(self.anchors) + points.shape[1], 262_144):
            values = self.kernel(self.kernel.prepare(points[rows]), self.anchors)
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


def _square(matrix: Array) -> Array:
    return matrix.T @ matrix
