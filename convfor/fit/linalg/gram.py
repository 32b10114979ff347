"""A Gram matrix that is never formed unless it must be: its checks and its factorisation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convfor.fit.linalg.cholesky import pivoted_cholesky
from convfor.fit.linalg.explicit import explicit_factor
from convfor.fit.linalg.factor import ROUNDING, Factor, FeatureMap
from convfor.fit.linalg.lapack import invert_upper
from convfor.fit.linalg.whole import whole_factor
from convfor.kernels.base import Kernel, Shifted
from convfor.numerics import Array, evenly, row_blocks

_ENTRY_ERROR = 1e-15  # of an entry of ΦΦᵀ, as a share of the diagonal there
_GROUPS = (128, 2048)  # how many points `missed` takes together, as it tries harder
_MOST_EXPLICIT = 500  # more explicit features than this are used only on yet more points
# A matrix that was stored in single precision has negative eigenvalues down to about this share.
_NEGATIVE = 1e-6
_MAX_DENSE = 1500  # the most points at which a user's kernel is checked in full


class RankTooLarge(Exception):
    """The kernel needs more columns than there is room for."""


class Gram:
    """The Gram matrix of a kernel at weighted points. ``name`` is the kernel's parameter."""

    def __init__(self, kernel: Kernel, points: Array, weights: Array, name: str) -> None:
        self.kernel, self.weights, self.name = kernel, weights, name
        self.points = kernel.prepare(points)
        self.diagonal = self._finite(kernel.diagonal(self.points))
        self.largest = float(self.diagonal.max())

    def factor(
        self,
        accuracy: float,
        room: int,
        rank: int | None = None,
        phase: float = 0.5,
        smallest: float = 0.0,
    ) -> Factor:
        """Factor K until what is left has a diagonal below ``accuracy``, or to a given ``rank``.

        Raises `RankTooLarge` if that takes more than ``room`` columns: at once, if a trial on a
        sample of the points shows it. A solver that needs no eigenvalues below ``smallest`` may
        get a `WholeFactor`.
        """
        n, kernel = len(self.points), self.kernel
        if min(rank or 0, n) > room:
            raise RankTooLarge
        own = kernel.features(self.points[:1])
        if own is not None and own.shape[1] <= min(rank or room, max(n, _MOST_EXPLICIT)):
            features = kernel.features(self.points)
            assert features is not None
            return explicit_factor(kernel, features, self.weights)
        floor = ROUNDING * self.largest
        if not kernel.positive:
            if rank is None and n <= min(room, _MAX_DENSE):
                factor = self.eigenbasis(n)[0]
                left = self.diagonal - np.einsum("ij,ij->i", factor.features, factor.features)
                return replace(factor, unseen=left.clip(0, floor), entry_error=_ENTRY_ERROR)
            sample = evenly(np.arange(n), 500)
            floor = max(floor, -self._eigenpairs(sample, np.ones(len(sample)))[0][-1])
        elif rank is None and n <= room and (whole := whole_factor(self, accuracy, smallest)):
            return whole
        threshold = floor if rank else max(floor, min(accuracy, self.largest / 2))
        if rank is None and n > room:
            rows = evenly(np.arange(n), 2 * (most := min(room, 1000)))
            trial = kernel.restricted(rows), self.points[rows], self.diagonal[rows]
            if pivoted_cholesky(*trial, threshold, most)[2].max() > threshold:
                raise RankTooLarge

        importance = self.weights if rank else 1.0
        features, pivots, residual = pivoted_cholesky(
            kernel, self.points, self.diagonal, threshold, rank or room, importance, phase
        )
        if not kernel.positive and residual.min() < -1e-3 * self.largest:
            raise self._indefinite("its factorisation met a negative pivot")
        if rank is None and residual.max() > threshold:
            raise RankTooLarge
        if not len(pivots):
            return self._null_factor()
        seen = residual.max() > floor
        return Factor(
            features,
            np.einsum("ij,ij,i->j", features, features, self.weights),
            self.feature_map(pivots, invert_upper(features[pivots].T)),
            float(self.weights @ np.maximum(residual, 0)) if seen else 0.0,
            unseen=None if len(pivots) == rank else residual.clip(0, 0 if seen else floor),
            entry_error=_ENTRY_ERROR,
        )

    def feature_map(self, rows: Array, matrix: Array) -> FeatureMap:
        """The map k(x, the points of these rows) · matrix."""
        return FeatureMap(self.kernel, self.kernel.anchors(self.points, rows), matrix)

    def mean_unseen(self, factor: Factor) -> float:
        """The weighted mean of the diagonal of all that a factor's `residual` does not count."""
        assert factor.unseen is not None
        return float(self.weights @ (factor.unseen + factor.entry_error * self.diagonal))

    def missed(self, factor: Factor, scores: Callable[[slice], Array], enough: float) -> float:
        """A bound on ⟨S, ES⟩ for a factor's `unseen` E, where ``scores`` gives rows of S.

        However the points are grouped, √⟨S, ES⟩ ≤ Σ_g √⟨S_g, E_gg S_g⟩. Single points need only
        E's diagonal. Larger groups cost more and are sharper, and are tried until the bound is
        below ``enough``.
        """
        n, unseen = len(self.points), factor.unseen
        assert unseen is not None
        parts = map(scores, row_blocks(n, 1, 4096))
        sizes = np.concatenate([np.einsum("ij,ij->i", S, S) for S in parts])
        rounding = factor.entry_error * float(self.diagonal @ sizes)  # its signs are mixed
        bound = float(np.sqrt(unseen * sizes).sum()) ** 2
        for group in _GROUPS:
            if bound + rounding <= enough or bound <= rounding or not rounding:
                break
            roots = 0.0
            for rows in row_blocks(n, 1, group):
                S, features = scores(rows), factor.features[rows]
                E = self.kernel.gram(self.points, np.arange(rows.start, rows.stop))
                E -= features @ features.T
                roots += np.sqrt(abs(np.vdot(S, E @ S)))
            bound = min(bound, float(roots) ** 2)
        return bound + rounding

    def eigenbasis(self, rank: int) -> tuple[Factor, Array]:
        """The factor made of the leading eigenfunctions, and their values at the points."""
        rows, root = np.arange(len(self.points)), np.sqrt(self.weights)[:, None]
        values, vectors, gram = self._eigenpairs(rows, self.weights)
        k = min(rank, int(np.count_nonzero(values > max(1e-15 * values[0], -2 * values[-1]))))
        matrix = vectors[:, :k] * root / np.sqrt(values[:k])
        factor = Factor(gram @ matrix, values[:k], self.feature_map(rows, matrix), 0.0, True)
        return factor if k else self._null_factor(), vectors[:, :rank] / root

    def _eigenpairs(self, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The eigenvalues of √w K √w at some points, largest first; its eigenvectors; and K."""
        gram, root = self._finite(self.kernel.gram(self.points, rows)), np.sqrt(weights)
        if np.abs(gram - gram.T).max() > _NEGATIVE * np.abs(gram).max():
            raise self._indefinite("it is not symmetric")
        gram = (gram + gram.T) / 2
        values, vectors = np.linalg.eigh(root[:, None] * gram * root)
        own = values
        if isinstance(self.kernel, Shifted):  # the shift could hide a negative eigenvalue
            own = np.linalg.eigvalsh(root[:, None] * (gram - self.kernel.constant) * root)
        if own[0] < -_NEGATIVE * own[-1] - ROUNDING * abs(values[-1]):
            raise self._indefinite(f"its eigenvalues run from {own[0]:.3g} to {own[-1]:.3g}")
        return values[::-1].copy(), vectors[:, ::-1], gram

    def _null_factor(self) -> Factor:
        """The factor of a matrix of zeros: one feature, which is zero."""
        feature_map = self.feature_map(np.arange(1), np.zeros((1, 1)))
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
