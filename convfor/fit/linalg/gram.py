"""A Gram matrix that is never formed unless it must be: its checks and its factorisation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from convfor.fit.linalg.factor import ROUNDING, Factor, FeatureMap, pivoted_cholesky
from convfor.fit.linalg.lapack import invert_upper
from convfor.fit.linalg.whole import whole_factor
from convfor.kernels.base import Kernel, Shifted
from convfor.numerics import Array, evenly, row_blocks

_ENTRY_ERROR = 1e-15  # of an entry of ΦΦᵀ, as a share of the diagonal there
_CANCELLED = 4 * np.finfo(float).eps  # what rounding leaves of a zero sum, over its terms' size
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
        self.kernel = kernel
        self.weights = weights
        self.name = name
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
        n = len(self.points)
        if min(rank or 0, n) > room:
            raise RankTooLarge
        explicit = self.kernel.features(self.points[:1])
        if explicit is not None and explicit.size <= min(rank or room, max(n, _MOST_EXPLICIT)):
            return self._explicit_factor()

        noise = ROUNDING * self.largest  # a smaller pivot may be rounding error
        if not self.kernel.positive:  # a user's kernel is checked by its eigenvalues
            if rank is None and n <= min(room, _MAX_DENSE):
                factor = self.eigenbasis(n)[0]
                left = self.diagonal - np.einsum("ij,ij->i", factor.features, factor.features)
                return replace(factor, unseen=left.clip(0, noise), entry_error=_ENTRY_ERROR)
            sample = evenly(np.arange(n), 500)
            noise = max(noise, -self._eigenpairs(sample, np.ones(len(sample)))[0][-1])
        elif rank is None and n <= room:
            whole = whole_factor(self, accuracy, smallest)
            if whole:
                return whole

        threshold = noise if rank else max(noise, min(accuracy, self.largest / 2))
        if rank is None and n > room:  # if a sample already needs too many columns, all do
            most = min(room, 1000)
            rows = evenly(np.arange(n), 2 * most)
            trial = self.kernel.restricted(rows), self.points[rows], self.diagonal[rows]
            if pivoted_cholesky(*trial, threshold, most)[2].max() > threshold:
                raise RankTooLarge

        importance = self.weights if rank else 1.0
        features, pivots, residual = pivoted_cholesky(
            self.kernel, self.points, self.diagonal, threshold, rank or room, importance, phase
        )
        if not self.kernel.positive and residual.min() < -1e-3 * self.largest:
            raise self._indefinite("its factorisation met a negative pivot")
        if rank is None and residual.max() > threshold:
            raise RankTooLarge
        if not len(pivots):
            return self._null_factor()
        truncated = residual.max() > noise
        return Factor(
            features,
            np.einsum("ij,ij,i->j", features, features, self.weights),
            self.feature_map(pivots, invert_upper(features[pivots].T)),
            float(self.weights @ np.maximum(residual, 0)) if truncated else 0.0,
            unseen=None if len(pivots) == rank else residual.clip(0, 0 if truncated else noise),
            entry_error=_ENTRY_ERROR,
        )

    def feature_map(self, rows: Array, matrix: Array) -> FeatureMap:
        """The map k(x, the points of these rows) · matrix."""
        return FeatureMap(self.kernel, self.kernel.anchors(self.points, rows), matrix)

    def mean_unseen(self, factor: Factor) -> float:
        """The weighted mean diagonal of what a factor takes for rounding error."""
        return float(self.weights @ (factor.unseen + factor.entry_error * self.diagonal))

    def missed(self, factor: Factor, scores: Callable[[slice], Array], enough: float) -> float:
        """A bound on ⟨S, ES⟩ for a factor's `unseen` E, where ``scores`` gives rows of S.

        However the points are grouped, √⟨S, ES⟩ ≤ Σ_g √⟨S_g, E_gg S_g⟩. Single points need only
        E's diagonal. Larger groups cost more and are sharper, and are tried until the bound is
        below ``enough``.
        """
        n = len(self.points)
        blocks = map(scores, row_blocks(n, 1, 4096))
        sizes = np.concatenate([np.einsum("ij,ij->i", S, S) for S in blocks])
        # The entries' rounding errors have mixed signs, so only their diagonal adds up.
        rounding = factor.entry_error * float(self.diagonal @ sizes)
        bound = float(np.sqrt(factor.unseen * sizes).sum()) ** 2
        for group in _GROUPS:
            if bound + rounding <= enough or bound <= rounding or not rounding:
                break
            roots = 0.0
            for rows in row_blocks(n, 1, group):
                S = scores(rows)
                E = self.kernel.gram(self.points, np.arange(rows.start, rows.stop))
                E -= factor.features[rows] @ factor.features[rows].T
                roots += np.sqrt(abs(np.vdot(S, E @ S)))
            bound = min(bound, float(roots) ** 2)
        return bound + rounding

    def eigenbasis(self, rank: int) -> tuple[Factor, Array]:
        """The factor made of the leading eigenfunctions, and their values at the points."""
        rows = np.arange(len(self.points))
        roots = np.sqrt(self.weights)[:, None]
        values, vectors, gram = self._eigenpairs(rows, self.weights)
        # A negative eigenvalue shows how large the errors of the others are.
        k = min(rank, int(np.count_nonzero(values > max(1e-15 * values[0], -2 * values[-1]))))
        matrix = vectors[:, :k] * roots / np.sqrt(values[:k])
        factor = Factor(gram @ matrix, values[:k], self.feature_map(rows, matrix), 0.0, True)
        return factor if k else self._null_factor(), vectors[:, :rank] / roots

    def _explicit_factor(self) -> Factor:
        """The kernel's explicit features, turned to their principal axes by QR and SVD.

        A Gram matrix squares the ratio of the features' scales. Beside a column of Unix times it
        has no digits left for a column of order one, whereas the features lose nothing.
        """
        features = cast(Array, self.kernel.features(self.points))
        n, d = features.shape
        # With the largest columns first, the small singular values keep their digits.
        sizes = np.einsum("ij,ij,i->j", features, features, self.weights)
        order = np.argsort(-sizes, kind="stable")
        upper = np.empty((0, d))
        for rows in row_blocks(n, d, max(262_144, 8 * d * d)):
            block = features[rows][:, order] * np.sqrt(self.weights[rows, None])
            upper = np.asarray(np.linalg.qr(np.vstack([upper, block]), mode="r"))
        axes = np.linalg.svd(upper, full_matrices=False)[2].T[np.argsort(order)]
        rotated = features @ axes
        spectrum = np.einsum("ij,ij,i->j", rotated, rotated, self.weights)
        kept = spectrum > d * _CANCELLED**2 * (sizes @ axes**2)
        kept[0] = True  # a factor has at least one feature
        return Factor(
            rotated if kept.all() else rotated[:, kept],
            spectrum[kept],
            FeatureMap(self.kernel, np.empty((0, 0)), axes[:, kept]),
            0.0,
            orthogonal=True,
            unseen=np.square(rotated[:, ~kept]).sum(axis=1),
        )

    def _eigenpairs(self, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The eigenvalues of √w K √w at some points, largest first; its eigenvectors; and K."""
        gram = self._finite(self.kernel.gram(self.points, rows))
        if np.abs(gram - gram.T).max() > _NEGATIVE * np.abs(gram).max():
            raise self._indefinite("it is not symmetric")
        gram = (gram + gram.T) / 2
        roots = np.sqrt(weights)
        values, vectors = np.linalg.eigh(roots[:, None] * gram * roots)
        low, high = values[[0, -1]]
        if isinstance(self.kernel, Shifted):  # the shift could hide a negative eigenvalue
            unshifted = roots[:, None] * (gram - self.kernel.constant) * roots
            low, high = np.linalg.eigvalsh(unshifted)[[0, -1]]
        if low < -_NEGATIVE * high - ROUNDING * abs(values[-1]):
            raise self._indefinite(f"its eigenvalues run from {low:.3g} to {high:.3g}")
        return values[::-1].copy(), vectors[:, ::-1], gram

    def _null_factor(self) -> Factor:
        """The factor of a matrix of zeros: one feature, which is zero."""
        feature_map = self.feature_map(np.arange(1), np.zeros((1, 1)))
        return Factor(np.zeros((len(self.points), 1)), np.zeros(1), feature_map, 0.0, True)

    def _finite(self, values: Array) -> Array:
        """Values of the kernel, which are refused unless all are finite."""
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name} gave NaN or infinity. Check it, or rescale its inputs.")
        return values

    def _indefinite(self, evidence: str) -> ValueError:
        """The error for a kernel that is not positive semidefinite."""
        return ValueError(
            f"The Gram matrix of {self.name} is not positive semidefinite: {evidence}. "
            "Use a kernel such as 'rbf', or set the matrix's negative eigenvalues to zero."
        )
