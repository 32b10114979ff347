"""Features Φ with ΦΦᵀ ≈ K, the map that gives them at new points, and pivoting to find them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from convfor.fit.linalg.lapack import dense_pivoted_cholesky, invert_upper, solve_upper
from convfor.kernels.base import Kernel
from convfor.numerics import Array, row_blocks

ROUNDING = 1e-14  # a pivot below this share of the largest kernel value may be rounding error
# A round of pivoting takes no pivot below this share of the largest one, which keeps it stable.
_PIVOT_RANGE = 1e-4
_CANDIDATES = (88, 768)  # the fewest and the most points that one round chooses its pivots among
_FIRST_ENTRIES = 4_000_000  # a Cholesky factor starts with room for so many, and grows as needed


@dataclass(frozen=True)
class FeatureMap:
    """φ(x) = k(x, anchors) · matrix. Without anchors, explicit features stand in for k."""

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
        # A block's kernel values should fit in the cache, and its product should still be tall.
        width = self.matrix.shape[0] + points.shape[1]
        for rows in row_blocks(len(points), width, min(max(32_768, 256 * width), 262_144)):
            block = self.kernel.prepare(points[rows])
            values = (
                self.kernel(block, self.anchors)
                if len(self.anchors)
                else self.kernel.features(block)
            )
            np.matmul(cast(Array, values), self.matrix, out=result[rows])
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
        return self.residual / (self.residual + float(self.spectrum.sum()) or 1.0)

    def rotated(self, weights: Array, above: float = 0.0) -> Factor:
        """Make the leading features orthogonal under ``weights``, in place.

        Trailing features whose spectra sum to less than ``above`` are left as they are.
        """
        k = int(np.count_nonzero(self.spectrum[::-1].cumsum() >= above))
        if self.orthogonal or not k:
            return self
        head = self.features[:, :k]
        blocks = list(row_blocks(len(head), k, 524_288))
        weighted = (head[rows] * np.sqrt(weights[rows, None]) for rows in blocks)
        values, vectors = np.linalg.eigh(sum(block.T @ block for block in weighted))
        vectors = vectors[:, ::-1].copy()
        for rows in blocks:
            head[rows] = (vectors.T @ head[rows].T).T  # the features are stored column by column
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


def pivoted_cholesky(
    kernel: Kernel,
    points: Array,
    diagonal: Array,
    threshold: float,
    max_rank: int,
    importance: Array | float = 1.0,
    phase: float = 0.5,
) -> tuple[Array, Array, Array]:
    """Factor K ≈ LLᵀ, until no diagonal entry of K − LLᵀ passes ``threshold``, or to a rank.

    Each round spreads candidates over the points in proportion to ``importance`` times their
    residual (``phase`` in [0, 1) shifts the spread), lets LAPACK pivot among those, and extends
    the chosen columns to all points by matrix products.

    Returns L, the rows of its pivots, and the diagonal of K − LLᵀ.
    """
    n = len(points)
    n_candidates = min(max(n // 8, _CANDIDATES[0]), _CANDIDATES[1])
    residual = diagonal.copy()
    pivots = np.empty(0, dtype=int)
    Lt = np.empty((min(max_rank, n, max(64, _FIRST_ENTRIES // n)), n))  # Lᵀ, with rows to spare
    while len(pivots) < max_rank and residual.max() > threshold:
        k = len(pivots)
        candidates = np.flatnonzero(residual > threshold)
        stop = threshold
        if n <= min(max_rank, 4 * k, k + _CANDIDATES[1]):  # a high rank: finish in one round
            candidates = np.delete(np.arange(n), pivots)
        elif len(candidates) > n_candidates:
            mass = (residual * importance)[candidates].cumsum()
            spread = (np.arange(n_candidates) + phase) * (mass[-1] / n_candidates)
            candidates = np.union1d(candidates[np.searchsorted(mass, spread)], residual.argmax())
            stop = max(threshold, residual.max() * _PIVOT_RANGE)

        # Pivot within the candidates' block of K − LLᵀ.
        known = Lt[:k, candidates]
        block = kernel.gram(points, candidates) - known.T @ known
        residual[candidates] = block.diagonal()  # rounding must not keep a candidate alive
        if block.diagonal().max() <= stop:
            continue
        upper, order = dense_pivoted_cholesky(block, stop)
        rank = min(len(upper), max_rank - k)
        chosen = candidates[order[:rank]]

        # Extend the new columns of L to all points.
        if k + rank > len(Lt):
            filled = Lt[:k]
            Lt = np.empty((min(max_rank, n, 2 * (k + rank)), n))
            Lt[:k] = filled
        new = Lt[k : k + rank]
        if k + len(candidates) < n:
            inverse = invert_upper(upper[:rank, :rank]).T
            anchors = kernel.anchors(points, chosen)
            known = known[:, order[:rank]]
            for rows in row_blocks(n, rank, 131_072):
                columns = kernel(points[rows], anchors)
                if k:
                    columns -= Lt[:k, rows].T @ known
                np.matmul(inverse, columns.T, out=new[:, rows])
        new[:, candidates[order]] = upper[:rank]
        new[:, pivots] = 0
        residual -= np.einsum("ij,ij->j", new, new)
        residual[chosen] = 0
        pivots = np.concatenate([pivots, chosen])
    return Lt[: len(pivots)].T, pivots, residual
