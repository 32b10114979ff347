"""Kernels of full rank, for which pivots gain nothing.

Where λ hides most of the spectrum, a plain Cholesky factor and a few principal axes serve, at a
fifth of the cost of an eigendecomposition. Elsewhere K is diagonalised as it is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convfor.fit.linalg import lapack
from convfor.fit.linalg.factor import ROUNDING, Factor, WholeFactor, pivoted_cholesky
from convfor.numerics import Array, evenly, row_blocks

if TYPE_CHECKING:
    from convfor.fit.linalg.gram import Gram

_TRIAL = 160  # the points on which a kernel's rank is judged
_EARLY = 80  # two pivots that show how fast all fall
_LATE = 120  # later ones have too few points left to choose from
_UNEVEN = 1e3  # beyond this ratio of weights, eigenvectors lose digits at the light points
# On n points, an eigendecomposition costs about as much as the further steps that are needed once
# the mean eigenvalue beyond the axes is (n / _BREAK_EVEN)³ times the smallest that matters.
_BREAK_EVEN = 500


def whole_factor(gram: Gram, accuracy: float, smallest: float) -> Factor | None:
    """Factor a kernel of nearly full rank, or return None for any other.

    Eigenvalues below ``smallest`` need not be known. If it is zero, the factor is orthogonal.
    """
    n = len(gram.points)
    # On the locations of Y, the trial would seldom pay for itself.
    if n < _TRIAL or gram.name != "kernel" or not _looks_full(gram, accuracy):
        return None
    if smallest and n >= _BREAK_EVEN / 2:
        # Nyström features on some of the points, and the diagonal of what they leave out.
        stop = np.clip(smallest, 1e3 * ROUNDING * gram.largest, gram.largest / 2)
        rank = max(_TRIAL, n // 8)
        sample, _, rest = pivoted_cholesky(gram.kernel, gram.points, gram.diagonal, stop, rank)
        if gram.weights @ rest / n <= smallest * (n / _BREAK_EVEN) ** 3:
            return _triangular(gram, sample)
    return _diagonalised(gram) if gram.weights.max() <= _UNEVEN * gram.weights.min() else None


def _looks_full(gram: Gram, accuracy: float) -> bool:
    """Whether a sample's pivots fall so slowly that half of all would be far above ``accuracy``."""
    n = len(gram.points)
    threshold = max(accuracy, ROUNDING * gram.largest)
    sample = gram.kernel.gram(gram.points, evenly(np.arange(n), _TRIAL))
    pivots = lapack.dense_pivoted_cholesky(sample, threshold)[0].diagonal() ** 2
    if len(pivots) <= _LATE:
        return False
    # Extend the power law through two pivots to pivot number n / 2.
    power = np.log(pivots[_LATE] / pivots[_EARLY]) / np.log(_LATE / _EARLY)
    return bool(pivots[_LATE] * max(n / 2 / _LATE, 1) ** power > 100 * threshold)


def _lower_triangle(gram: Gram) -> Array:
    """K on and below its diagonal. What lies above means nothing."""
    n = len(gram.points)
    lower = np.zeros((n, n))
    anchors = gram.kernel.anchors(gram.points, np.arange(n))
    for rows in row_blocks(n, n, 131_072):
        lower[rows, : rows.stop] = gram.kernel(gram.points[rows], anchors[: rows.stop])
    return lower


def _diagonalised(gram: Gram) -> Factor:
    """Φ = U√s / √w, where √w K √w = U diag(s) Uᵀ."""
    roots = np.sqrt(gram.weights)[:, None]
    values, vectors = np.linalg.eigh(_lower_triangle(gram) * roots * roots.T)
    # The eigenvalues are in rising order. The first are rounding error, and are dropped.
    dropped = int(np.count_nonzero(values <= ROUNDING / 10 * values[-1]))
    unseen = (vectors[:, :dropped] / roots) ** 2 @ values[:dropped].clip(0)
    values = values[dropped:][::-1].copy()
    vectors = vectors[:, dropped:][:, ::-1]
    features = vectors * np.sqrt(values) / roots
    feature_map = gram.feature_map(np.arange(len(roots)), vectors / np.sqrt(values) * roots)
    return Factor(features, values, feature_map, 0.0, True, unseen, ROUNDING)


def _triangular(gram: Gram, sample: Array) -> WholeFactor | None:
    """L with K = LLᵀ, and the leading eigenvectors of Lᵀ diag(w) L, roughly.

    The eigenvectors come from the Nyström features of a ``sample`` of the points, improved by
    half a step of the power method. The result is None if K has no Cholesky factor.
    """
    n = len(gram.points)
    lower = _lower_triangle(gram)
    lower[np.diag_indices(n)] += ROUNDING * gram.diagonal  # repeated points make K singular
    if not lapack.cholesky_in_place(lower):
        return None
    roots = np.sqrt(gram.weights)[:, None]
    # An orthonormal basis of the weighted features, by Cholesky QR.
    weighted = sample * roots
    square = weighted.T @ weighted
    square[np.diag_indices_from(square)] += ROUNDING * square.trace()
    basis = weighted @ lapack.invert_upper(np.linalg.cholesky(square).T)
    sketch = lapack.upper_times(lower.T, basis * roots)
    values, vectors = np.linalg.eigh(sketch.T @ sketch)
    kept = np.flatnonzero(values > 100 * ROUNDING * values[-1])[::-1]
    return WholeFactor(
        lower,
        np.einsum("ij,ij,i->j", lower, lower, gram.weights),
        gram.feature_map(np.arange(n), np.empty((n, 0))),
        0.0,
        unseen=np.zeros(n),
        entry_error=ROUNDING,
        axes=sketch @ (vectors[:, kept] / np.sqrt(values[kept])),
        variances=values[kept],
    )
