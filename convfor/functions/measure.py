"""Norms and inner products of rows under the measure μ."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from convfor.numerics import Array

# An indicator must be finite at its own projection, so membership allows this relative excess.
ROUNDING = 1e-10


def under_measure(R: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array]:
    """Check a user's curves and weights; return rows that are zero where μ is, and μ."""
    rows = np.asarray(R, dtype=float)
    if rows.ndim not in (1, 2) or rows.shape[-1] == 0:
        raise ValueError(f"R has shape {rows.shape}. Pass one curve, or one curve a row.")
    rows = np.atleast_2d(rows)
    mu = np.ones(rows.shape[1]) if weights is None else np.asarray(weights, dtype=float)
    if mu.shape not in (rows.shape, rows.shape[1:]):
        raise ValueError(
            f"weights has shape {mu.shape} but R has shape {rows.shape}. "
            "Pass one weight for each column of R, or for each entry."
        )
    if not (np.isfinite(mu).all() and (mu >= 0).all() and mu.any()):
        raise ValueError("weights must be finite and non-negative, and not all zero.")
    total = mu.sum(axis=-1, keepdims=True)
    rows = np.where(mu > 0, rows, 0.0)
    if not np.isfinite(rows).all():
        raise ValueError("R holds NaN or infinity. Give such entries a weight of zero.")
    return rows, mu / np.where(total > 0, total, 1.0)


def integral(values: Array, mu: Array) -> Array:
    """∫ values dμ for each row."""
    return values @ mu if mu.ndim == 1 else np.einsum("ij,ij->i", values, mu)


def norm(R: Array, p: float, mu: Array) -> Array:
    """‖r‖_p for each row, without overflow at large p."""
    if p == 2:
        return np.sqrt(integral(R * R, mu))
    sizes = np.abs(R)
    if p == 1:
        return integral(sizes, mu)
    top = sizes.max(axis=1)
    if p == np.inf:
        return top
    sizes /= np.where(top > 0, top, 1.0)[:, None]
    return top * integral(sizes**p, mu) ** (1 / p)


def agree(A: Array, B: Array, sizes: Array | None = None) -> Array:
    """Which rows of A and B differ only by rounding, in numbers as large as ``sizes`` or as B."""
    sizes = np.abs(B).max(axis=1) if sizes is None else sizes
    return np.abs(A - B).max(axis=1) <= ROUNDING * sizes


def beyond_rounding(rest: Array, R: Array) -> Array:
    """``rest``, a remainder of ``R``, with zeros in the rows where it is only rounding error."""
    return rest * (np.abs(rest).max(axis=1) > 1e-15 * np.abs(R).max(axis=1))[:, None]


def orthonormal(tables: list[Array], mu: Array) -> Array:
    """A basis of shape (n, d, m) for the span of some curves in each row, by Gram–Schmidt.

    A row whose span has fewer than d dimensions has zeros in the place of the others.
    """
    basis = np.zeros((len(mu), len(tables), mu.shape[1]))
    rank = 0
    for table in tables:
        fresh = orthogonal_part(table, mu, basis[:, :rank])
        size = norm(fresh, 2, mu)
        independent = size > 1e-6 * norm(table, 2, mu)
        basis[:, rank] = fresh / np.where(independent, size, np.inf)[:, None]
        rank += bool(independent.any())
    return basis[:, :rank]


def projection(R: Array, mu: Array, basis: Array) -> Array:
    """The part of each row in the span of an `orthonormal` basis."""
    coordinates = np.einsum("idj,ij->id", basis, R * mu)
    return np.einsum("id,idj->ij", coordinates, basis)


def orthogonal_part(R: Array, mu: Array, basis: Array) -> Array:
    """The part of each row that is orthogonal to an `orthonormal` basis."""
    for _ in range(2):  # the second pass takes out the rounding error of the first
        R = R - projection(R, mu, basis)
    return R


def dual_exponent(p: float) -> float:
    """The q for which 1/p + 1/q = 1."""
    if p == 1:
        return np.inf
    return 1.0 if p == np.inf else p / (p - 1)
