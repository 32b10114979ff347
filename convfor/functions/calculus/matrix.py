"""A user's matrix as a linear map of curves that may have gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from convfor.functions.calculus.maps import GraphProjection, LinearMap, grid_columns
from convfor.functions.notation import Style, number
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

_RANK_TOLERANCE = 1e-13  # of a singular value, beside the Frobenius norm
_TABLES_OF_IMAGE = 30  # that a solver holds for the image, which may be wider than the curves
_PRINTED_ENTRIES = 64  # a larger matrix is printed by its shape


@dataclass(frozen=True, eq=False)
class Matrix(LinearMap):
    """r ↦ M r, as `ConvexFunction.of` builds it. The k rows of M lie evenly over [0, 1].

    The columns of M at a curve's gaps span a subspace G, along which the image is free. So f of
    the image is (f □ ι_G)(P M r), where P projects G out, and this map is P M.

    Arrays hold one matrix for each curve, padded with zeros, or one for all if they are alike.
    """

    matrix: Any  # an array of shape (k, m), or a function of a curve's locations that gives one

    onto = False

    def __post_init__(self) -> None:
        if not (callable(self.matrix) or self.sites):
            vars(self).update(matrix=_read_matrix(self.matrix))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Matrix) and np.array_equal(self.matrix, other.matrix)

    def bound_to(self, sites: Sites) -> Self:
        if not callable(self.matrix):
            grid_columns(sites, self.matrix.shape[1], "of", "columns")
        return super().bound_to(sites)

    @property
    def has_free_image(self) -> bool:  # type: ignore[override]
        return bool(self.sites and self.sites.gaps) and not callable(self.matrix)

    @property
    def width(self) -> int | None:
        return None if callable(self.matrix) else self.matrix.shape[1]

    @property
    def tables(self) -> int:  # type: ignore[override]
        assert self.sites is not None
        m = self.sites.points.shape[1]
        k = m if callable(self.matrix) else len(self.matrix)
        one_for_each_curve = self.sites.gaps or len(self.sites.points) > 1
        return _TABLES_OF_IMAGE * k // m + (2 * (k + m) if one_for_each_curve else 0)

    def traits(self, f: Traits) -> Traits:
        return f._replace(separable=False, radial=False, rates=None)

    def written(self, style: Style, adjoint: bool = False) -> str:
        if style == "latex":
            return r"(M^{-*}\cdot)" if adjoint else r"(M\,\cdot)"
        if style == "text":
            return "(M⁻*·)" if adjoint else "(M·)"
        if callable(self.matrix):
            return f".of({getattr(self.matrix, '__name__', repr(self.matrix))})"
        if self.matrix.size > _PRINTED_ENTRIES:
            return ".of(<{} × {} matrix>)".format(*self.matrix.shape)
        rows = (f"[{', '.join(map(number, row))}]" for row in self.matrix)
        return f".of([{', '.join(rows)}])"

    @cached_property
    def gain(self) -> float:
        M = self.matrix
        if callable(M):
            first = (self.sites or Sites.even(2)).points[0]
            M = self._called(first[~np.isnan(first).any(axis=1)])
        return float(np.linalg.norm(M) / np.sqrt(max(len(M), 1))) or 1.0

    @cached_property
    def image_sites(self) -> Sites | None:
        if not self.mu.size:  # a function has not been called yet
            return (
                None if callable(self.matrix) else replace(Sites.even(len(self.matrix)), gaps=False)
            )
        counts = np.count_nonzero(self.nu, axis=1)[:, None]
        n, k = self.nu.shape
        if (counts < k).any():
            points = np.arange(k) / np.maximum(counts - 1, 1)
            return Sites(np.where(self.nu > 0, points, np.nan)[..., None])
        free = self._stacked([free.T * np.sqrt(k) for _, free in self._blocks], width=k)
        return replace(Sites.even(k), gaps=False, free=np.broadcast_to(free, (n, *free.shape[1:])))

    # The matrix of each curve

    @cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """The first row of each distinct measure and set of locations, and each row's kind."""
        assert self.sites is not None
        keys = self.mu
        if len(self.sites.points) > 1:
            keys = np.hstack([keys, np.nan_to_num(self.sites.points).reshape(len(keys), -1)])
        _, first, kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return first, kind.ravel()

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array]]:
        """For each kind of curve: its matrix, with zero columns at gaps, and a basis of G."""
        assert self.sites is not None
        points = np.broadcast_to(self.sites.points, (*self.mu.shape, self.sites.points.shape[2]))
        blocks = []
        for row in self._kinds[0]:
            seen = self.mu[row] > 0
            if callable(self.matrix):
                observed = self._called(points[row, seen])
                free = np.zeros((len(observed), 0))
            else:
                columns = np.asarray(self.sites.columns)[seen]
                missing = np.delete(self.matrix, columns, axis=1)
                free = orth(missing) if missing.size else missing
                observed = self.matrix[:, columns] - free @ (free.T @ self.matrix[:, columns])
                # If the gaps can undo a column, only rounding is left of it.
                sizes = np.linalg.norm(self.matrix[:, columns], axis=0)
                observed *= np.linalg.norm(observed, axis=0) > _RANK_TOLERANCE * sizes
            M = np.zeros((len(observed), len(seen)))
            M[:, seen] = observed
            blocks.append((M, free))
        return blocks

    def _called(self, points: Array) -> Array:
        """The user's function at the observed points of one curve, of shape (m, d)."""
        if not len(points):
            return np.zeros((0, 0))
        M = self.matrix(points[:, 0].copy() if points.shape[1] == 1 else points.copy())
        M = _read_matrix(M, may_be_empty=True)
        if M.shape[1] != len(points):
            raise ValueError(
                f"The function given to of returned the shape {M.shape} for a curve with "
                f"{len(points)} observed locations. Return one column for each location."
            )
        return M

    def _stacked(self, arrays: list[Array], width: int) -> Array:
        """One matrix for each kind of curve, as one array with at least one row for each curve."""
        stack = np.zeros((len(arrays), max(1, *map(len, arrays)), width))
        for padded, array in zip(stack, arrays, strict=True):
            padded[: len(array), : array.shape[1]] = array
        return stack if len(stack) == 1 else stack[self._kinds[1]]

    @cached_property
    def _matrices(self) -> Array:
        return self._stacked([M for M, _ in self._blocks], self.mu.shape[1])

    @cached_property
    def nu(self) -> Array:
        counts = np.array([len(M) for M, _ in self._blocks])[self._kinds[1], None]
        return (np.arange(self._matrices.shape[1]) < counts) / np.maximum(counts, 1)

    @cached_property
    def _svd(self) -> tuple[Array, Array, Array, Array]:
        """Left vectors, singular values, right vectors, and the rest of the right vectors.

        The vectors are rows, orthonormal under ν and μ. Where the rank falls short of the
        padding, the vectors are zero and the values are 1.
        """
        lefts = []
        values = []
        rights = []
        kernels = []
        for (M, _), mu in zip(self._blocks, self.mu[self._kinds[0]], strict=True):
            seen = mu > 0
            root_k = np.sqrt(max(len(M), 1))
            U, sigma, V = np.linalg.svd(M[:, seen] / (root_k * np.sqrt(mu[seen])))
            rank = np.count_nonzero(sigma > _RANK_TOLERANCE * np.linalg.norm(sigma))
            right = np.zeros((len(V), len(mu)))
            right[:, seen] = V / np.sqrt(mu[seen])
            lefts.append(root_k * U.T[:rank])
            values.append(sigma[:rank, None])
            rights.append(right[:rank])
            kernels.append(right[rank:])
        m = self.mu.shape[1]
        sigma = self._stacked(values, 1)[..., 0]
        left = self._stacked(lefts, self.nu.shape[1])
        return (
            left,
            np.where(sigma > 0, sigma, 1.0),
            self._stacked(rights, m),
            self._stacked(kernels, m),
        )

    # The map

    def apply(self, R: Array) -> Array:
        return _times(self._matrices, R)

    def adjoint(self, B: Array) -> Array:
        return _combined(self._matrices, self.nu * B) / np.where(self.mu > 0, self.mu, 1.0)

    def preimage(self, S: Array) -> Array:
        left, sigma, right, _ = self._svd
        return _combined(right, _times(left, self.nu * S) / sigma)

    def adjoint_preimage(self, A: Array) -> Array:
        left, sigma, right, _ = self._svd
        return _combined(left, _times(right, self.mu * A) / sigma)

    def graph_projection(self, k: float) -> GraphProjection:
        left, sigma, right, _ = self._svd
        damped_inverse = k * sigma / (1 + k * sigma**2)

        def project(R: Array, S: Array) -> tuple[Array, Array]:
            image = self.apply(R)
            move = damped_inverse * _times(left, self.nu * (S - image))
            return R + _combined(right, move), image + _combined(left, sigma * move)

        return project

    def as_sparse(self) -> sparse.sparray:
        matrices = np.broadcast_to(self._matrices, (*self.nu.shape, self.mu.shape[1]))
        return sparse.csr_array(sparse.block_diag([sparse.coo_array(M) for M in matrices]))

    def kernel(self) -> list[Array]:
        return [np.broadcast_to(q, self.mu.shape) for q in self._svd[3].swapaxes(0, 1)]

    def row_space_part(self, A: Array) -> Array:
        right = self._svd[2]
        return _combined(right, _times(right, self.mu * A))

    def amplification(self) -> tuple[Array, Array]:
        return np.abs(self._matrices).sum(axis=2).max(axis=1), 1 / self._svd[1].min(axis=1)


def _times(matrices: Array, R: Array) -> Array:
    """Each row's matrix times that row."""
    return R @ matrices[0].T if len(matrices) == 1 else (matrices @ R[:, :, None])[:, :, 0]


def _combined(matrices: Array, coefficients: Array) -> Array:
    """The rows of each curve's matrix, combined with that curve's coefficients."""
    return _times(matrices.swapaxes(1, 2), coefficients)


def _read_matrix(given: Any, may_be_empty: bool = False) -> Array:
    """A read-only copy of a dense or sparse matrix."""
    try:
        dense = np.ma.array(given.toarray() if sparse.issparse(given) else given)
        M = np.array(np.ma.filled(dense.astype(float, casting="same_kind"), np.nan))
    except (TypeError, ValueError):
        M = np.empty(0)
    if M.ndim != 2 or not (M.size or may_be_empty) or not np.isfinite(M).all():
        raise ValueError(
            "of takes a matrix of finite real numbers with one column for each location, or a "
            f"function of the locations that returns one; got {given!r:.60}. For one weight at "
            "each location, use weighted."
        )
    M.flags.writeable = False
    return M
