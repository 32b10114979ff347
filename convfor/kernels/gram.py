"""A Gram matrix that is never formed unless it must be: its checks and its factorisation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..numerics import Array, evenly
from .algebra import Shifted
from .base import Kernel
from .cholesky import pivoted_cholesky
from .factor import Factor, FeatureMap
from .lapack import invert_upper

# Kernel values carry rounding errors of about this share of the largest one.
_ROUNDING = 1e-14
# A matrix that was stored in single precision has negative eigenvalues down to about this share.
_NEGATIVE = 1e-6
_MAX_DENSE = 1500  # the most points at which a user's kernel is checked in full


class RankTooLarge(Exception):
    """The kernel needs more columns than there is room for."""


class _Eigenpairs(NamedTuple):
    values: Array  # of √w K √w, largest first
    vectors: Array
    matrix: Array  # K


class Gram:
    """The Gram matrix of a kernel at weighted points. ``name`` is the kernel's parameter."""

    def __init__(self, kernel: Kernel, points: Array, weights: Array, name: str) -> None:
        self.kernel, self.weights, self.name = kernel, weights, name
        self.points = kernel.prepare(points)
        self.diagonal = self._finite(kernel.diagonal(self.points))
        self.largest = float(self.diagonal.max())

    def factor(
        self, accuracy: float, room: int, rank: int | None = None, phase: float = 0.5
    ) -> Factor:
        """Factor K until what is left has a diagonal below ``accuracy``, or to a given ``rank``.

        Raises `RankTooLarge` if that takes more than ``room`` columns: at once, if a trial on a
        sample of the points shows it.
        """
        n, kernel = len(self.points), self.kernel
        if min(rank or 0, n) > room:
            raise RankTooLarge
        floor = _ROUNDING * self.largest
        if not kernel.positive:
            if rank is None and n <= min(room, _MAX_DENSE):
                return self.eigenbasis(n)[0]
            sample = evenly(np.arange(n), 500)
            floor = max(floor, -self._eigenpairs(sample, np.ones(len(sample))).values[-1])
        threshold = floor if rank else max(floor, min(accuracy, self.largest / 2))
        if rank is None and n > room:
            self._try_sample(threshold, min(room, 1000))

        features, pivots, residual = pivoted_cholesky(
            kernel,
            self.points,
            self.diagonal,
            threshold,
            rank or room,
            self.weights if rank else 1.0,
            phase,
        )
        if not kernel.positive and residual.min() < -1e-3 * self.largest:
            raise self._indefinite("its factorisation met a negative pivot")
        if rank is None and residual.max() > threshold:
            raise RankTooLarge
        if not len(pivots):
            return self._null_factor()
        return Factor(
            features,
            np.einsum("ij,ij,i->j", features, features, self.weights),
            FeatureMap(
                kernel, kernel.anchors(self.points, pivots), invert_upper(features[pivots].T)
            ),
            float(self.weights @ np.maximum(residual, 0)) if residual.max() > floor else 0.0,
        )

    def eigenbasis(self, rank: int) -> tuple[Factor, Array]:
        """The factor made of the leading eigenfunctions, and their values at the points."""
        rows, root = np.arange(len(self.points)), np.sqrt(self.weights)[:, None]
        values, vectors, gram = self._eigenpairs(rows, self.weights)
        k = min(rank, int(np.count_nonzero(values > max(1e-15 * values[0], -2 * values[-1]))))
        matrix = vectors[:, :k] * root / np.sqrt(values[:k])
        feature_map = FeatureMap(self.kernel, self.kernel.anchors(self.points, rows), matrix)
        factor = Factor(gram @ matrix, values[:k], feature_map, 0.0, orthogonal=True)
        return factor if k else self._null_factor(), vectors[:, :rank] / root

    def _eigenpairs(self, rows: Array, weights: Array) -> _Eigenpairs:
        """Diagonalise the matrix of some of the points, and check it on the way."""
        gram, root = self._finite(self.kernel.gram(self.points, rows)), np.sqrt(weights)
        if np.abs(gram - gram.T).max() > _NEGATIVE * np.abs(gram).max():
            raise self._indefinite("it is not symmetric")
        gram = (gram + gram.T) / 2
        values, vectors = np.linalg.eigh(root[:, None] * gram * root)
        own = values
        if isinstance(self.kernel, Shifted):  # the shift could hide a negative eigenvalue
            own = np.linalg.eigvalsh(root[:, None] * (gram - 1) * root)
        if own[0] < -_NEGATIVE * own[-1] - _ROUNDING * abs(values[-1]):
            raise self._indefinite(f"its eigenvalues run from {own[0]:.3g} to {own[-1]:.3g}")
        return _Eigenpairs(values[::-1].copy(), vectors[:, ::-1], gram)

    def _try_sample(self, threshold: float, max_rank: int) -> None:
        rows = evenly(np.arange(len(self.points)), 2 * max_rank)
        kernel, points = self.kernel.restricted(rows), self.points[rows]
        residual = pivoted_cholesky(kernel, points, self.diagonal[rows], threshold, max_rank)[2]
        if residual.max() > threshold:
            raise RankTooLarge

    def _null_factor(self) -> Factor:
        """The factor of a matrix of zeros: one feature, which is zero."""
        anchors = self.kernel.anchors(self.points, np.arange(1))
        feature_map = FeatureMap(self.kernel, anchors, np.zeros((1, 1)))
        return Factor(np.zeros((len(self.points), 1)), np.zeros(1), feature_map, 0.0, True)

    def _finite(self, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name} gave NaN or infinity. Check it, or rescale its inputs.")
        return values

    def _indefinite(self, evidence: str) -> ValueError:
        return ValueError(
            f"The Gram matrix of {self.name} is not positive semidefinite: {evidence}. "
            "Use a kernel such as 'rbf', or set the matrix's negative eigenvalues to zero."
        )
