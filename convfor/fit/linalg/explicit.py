"""Kernels with few features of their own, such as the linear one, which need no Gram matrix.

A Gram matrix squares the ratio of the features' scales. Beside a column of Unix times it has no
digits left for a column of order one, whereas the features themselves lose nothing.
"""

from __future__ import annotations

import numpy as np

from convfor.fit.linalg.factor import Factor, FeatureMap
from convfor.kernels.base import Kernel
from convfor.numerics import Array, row_blocks

_NULL = 4 * np.finfo(float).eps  # of the terms of a sum, what rounding leaves of a true zero


def explicit_factor(kernel: Kernel, features: Array, weights: Array) -> Factor:
    """Rotate a kernel's own features to their principal axes, by QR and SVD."""
    n, d = features.shape
    # With the largest columns first, the small singular values keep their digits.
    sizes = np.einsum("ij,ij,i->j", features, features, weights)
    order, upper = np.argsort(-sizes, kind="stable"), np.empty((0, d))
    for rows in row_blocks(n, d, max(262_144, 8 * d * d)):
        block = features[rows][:, order] * np.sqrt(weights[rows, None])
        upper = np.asarray(np.linalg.qr(np.vstack([upper, block]), mode="r"))
    axes = np.linalg.svd(upper, full_matrices=False)[2].T[np.argsort(order)]
    rotated = features @ axes
    spectrum = np.einsum("ij,ij,i->j", rotated, rotated, weights)
    kept = spectrum > d * _NULL**2 * (sizes @ axes**2)
    kept[0] = True
    dropped = np.einsum("ij,ij->i", rotated[:, ~kept], rotated[:, ~kept])
    return Factor(
        rotated if kept.all() else rotated[:, kept],
        spectrum[kept],
        FeatureMap(kernel, np.empty((0, 0)), axes[:, kept]),
        0.0,
        orthogonal=True,
        unseen=dropped,
    )
