"""Pivoted Cholesky factorisation that evaluates only the columns of the kernel that it uses."""

from __future__ import annotations

import numpy as np

from convfor.fit.linalg.lapack import dense_pivoted_cholesky, invert_upper
from convfor.kernels.base import Kernel
from convfor.numerics import Array, row_blocks

# A round takes no pivot below this share of the largest residual, which keeps it stable.
_PIVOT_RANGE = 1e-4
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 88, 768
_FIRST_ENTRIES = 4_000_000  # L starts with room for this many, and grows as needed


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
    n_candidates = min(max(n // 8, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
    residual, pivots = diagonal.copy(), np.empty(0, dtype=int)
    Lt = np.empty((min(max_rank, n, max(64, _FIRST_ENTRIES // n)), n))
    while len(pivots) < max_rank and (top := residual.max()) > threshold:
        k, candidates, stop = len(pivots), np.flatnonzero(residual > threshold), threshold
        if n <= min(max_rank, 4 * k, k + _MOST_CANDIDATES):  # a high rank: finish in one round
            candidates = np.delete(np.arange(n), pivots)
        elif len(candidates) > n_candidates:
            mass = (residual * importance)[candidates].cumsum()
            spread = (np.arange(n_candidates) + phase) * (mass[-1] / n_candidates)
            candidates = np.union1d(candidates[np.searchsorted(mass, spread)], residual.argmax())
            stop = max(threshold, top * _PIVOT_RANGE)
        block, known = kernel.gram(points, candidates), Lt[:k, candidates]
        if k:
            block -= known.T @ known
        residual[candidates] = block.diagonal()  # rounding must not keep a candidate alive
        if block.diagonal().max() <= stop:
            continue
        upper, order = dense_pivoted_cholesky(block, stop)
        rank = min(len(upper), max_rank - k)
        if k + rank > len(Lt):
            Lt, filled = np.empty((min(max_rank, n, 2 * (k + rank)), n)), Lt[:k]
            Lt[:k] = filled
        upper, new = upper[:rank], Lt[k : k + rank]
        chosen = candidates[order[:rank]]
        if k + len(candidates) == n:
            new[:, candidates[order]] = upper
        else:
            solve, known = invert_upper(upper[:, :rank]).T, known[:, order[:rank]]
            anchors = kernel.anchors(points, chosen)
            for rows in row_blocks(n, rank, 131_072):
                columns = kernel(points[rows], anchors)
                if k:
                    columns -= Lt[:k, rows].T @ known
                np.matmul(solve, columns.T, out=new[:, rows])
            new[:, chosen] = upper[:, :rank]
        new[:, pivots] = 0
        residual -= np.einsum("ij,ij->j", new, new)
        residual[chosen] = 0
        pivots = np.concatenate([pivots, chosen])
    return Lt[: len(pivots)].T, pivots, residual
