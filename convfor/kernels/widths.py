"""The default width of a kernel, from the median distance between points."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import additive_chi2_kernel

from convfor.numerics import Array, fingerprints, is_constant, weighted_quantile

_MAX_POINTS = 1000  # beyond it, the median is that of a sample


def default_gamma(points: Array, weights: Array, metric: str = "sqeuclidean") -> float:
    """One over the median non-zero distance, with weights that act as repeated rows.

    If all points coincide every width gives the same Gram matrix, and the result is 1.
    """
    if (constant := is_constant(points)).any():
        points = np.where(constant, points[0], points)
    if len(points) > _MAX_POINTS:
        points, weights = _representatives(points, weights)
    distances = _chi2_distances(points) if metric == "chi2" else pdist(points, metric)
    apart = distances > 0
    if not apart.any():
        return 1.0
    pairs = None
    if not is_constant(weights):
        pairs = np.outer(weights, weights)[np.triu_indices(len(weights), 1)][apart]
    return 1 / float(weighted_quantile(distances[apart], pairs, 0.5))


def _chi2_distances(points: Array) -> Array:
    """Σ (x − x')² / (x + x') for each pair, in the order of ``pdist``."""
    return -additive_chi2_kernel(points.copy())[np.triu_indices(len(points), 1)]


def _representatives(points: Array, weights: Array) -> tuple[Array, Array]:
    """Merge equal rows, then sample by weight in an order that the order of rows can't change."""
    _, first, group = np.unique(fingerprints(points), return_index=True, return_inverse=True)
    mass = np.bincount(group, weights)
    if len(first) <= _MAX_POINTS:
        return points[first], mass
    shares = (np.arange(_MAX_POINTS) + np.sqrt(0.5)) / _MAX_POINTS  # irrational: no ties
    return points[first[np.searchsorted(mass.cumsum(), shares * mass.sum())]], np.ones(_MAX_POINTS)


def scattered(items: Array, count: int) -> Array:
    """At most ``count`` of the items, in order: evenly spread, but in step with no period."""
    if len(items) <= count:
        return items
    golden = np.arange(len(items)) * (np.sqrt(5) - 1) / 2 % 1
    return items[np.sort(np.argpartition(golden, count)[:count])]
