"""A user's matrix as a linear map of curves that may have gaps."""

from __future__ import annotations

from collections.abc import Sequence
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
    def density(self) -> int:  # type: ignore[override]
        assert self.sites is not None
        return self.sites.points.shape[1] if callable(self.matrix) else len(self.matrix)

    @property
    def tables(self) -> int:  # type: ignore[override]
        assert self.sites is not None
        m = self.sites.points.shape[1]
        k = self.density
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
            return None if callable(self.matrix) else Sites.even(len(self.matrix), gaps=False)
        counts = np.count_nonzero(self.nu, axis=1)[:, None]
        n, k = self.nu.shape
        if (counts < k).any():
            points = np.arange(k) / np.maximum(counts - 1, 1)
            return Sites(np.where(self.nu > 0, points, np.nan)[..., None])
        free = self._free * np.sqrt(k)  # orthonormal under ν
        return replace(Sites.even(k, gaps=False), free=np.broadcast_to(free, (n, *free.shape[1:])))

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
    def _dense(self) -> list[Array]:
        """M, before P, for each kind of curve. A matrix over the grid is one for all."""
        assert self.sites is not None
        if not callable(self.matrix):
            return [self.matrix[:, self.sites.columns]]
        points = np.broadcast_to(self.sites.points, (*self.mu.shape, self.sites.points.shape[2]))
        matrices = []
        for row in self._kinds[0]:
            seen = self.mu[row] > 0
            matrices.append(_spread(self._called(points[row, seen]), seen))
        return matrices

    @cached_property
    def _matrices(self) -> Array:
        return self._stacked(self._dense, self.mu.shape[1])

    @cached_property
    def _free(self) -> Array:
        """Orthonormal rows that span G."""
        bases = [np.zeros((0, 0))]
        if self.sites and self.has_free_image:
            observed = (np.asarray(self.sites.columns)[mu > 0] for mu in self.mu[self._kinds[0]])
            missing = (np.delete(self.matrix, columns, axis=1) for columns in observed)
            bases = [(orth(columns) if columns.size else columns).T for columns in missing]
        return self._stacked(bases, self.nu.shape[1])

    def _projected(self, S: Array) -> Array:
        """P s for each row."""
        return S - _combined(self._free, _times(self._free, S)) if self.has_free_image else S

    def _matrix_of(self, row: int) -> Array:
        """P M for one curve, with zero columns at its gaps."""
        M = self._matrices[row % len(self._matrices)] * (self.mu[row] > 0)
        free = self._free[row % len(self._free)]
        projected = M - free.T @ (free @ M)
        # A column that lies in G projects to rounding error, which is set to zero.
        sizes = np.linalg.norm(projected, axis=0)
        return projected * (sizes > _RANK_TOLERANCE * np.linalg.norm(M, axis=0))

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

    def _stacked(self, arrays: Sequence[Array], width: int) -> Array:
        """The matrix of each kind of curve, padded with zeros and repeated for each such curve."""
        stack = np.zeros((len(arrays), max(1, *map(len, arrays)), width))
        for padded, array in zip(stack, arrays, strict=True):
            padded[: len(array), : array.shape[1]] = array
        return stack if len(stack) == 1 else stack[self._kinds[1]]

    @cached_property
    def nu(self) -> Array:
        counts = np.array([[len(M)] for M in self._dense])
        counts = counts.repeat(len(self.mu), axis=0) if len(counts) == 1 else counts[self._kinds[1]]
        return (np.arange(self._matrices.shape[1]) < counts) / np.maximum(counts, 1)

    @cached_property
    def _svd(self) -> tuple[Array, Array, Array, Array]:
        """Left vectors, singular values, right vectors, and the rest of the right vectors.

        The vectors are rows, orthonormal under ν and μ. Where the rank falls short of the
        padding, the vectors are zero and the values are 1.
        """
        lefts, values, rights, kernels = zip(*map(self._svd_of, self._kinds[0]), strict=True)
        m = self.mu.shape[1]
        sigma = self._stacked(values, 1)[..., 0]
        return (
            self._stacked(lefts, self.nu.shape[1]),
            np.where(sigma > 0, sigma, 1.0),
            self._stacked(rights, m),
            self._stacked(kernels, m),
        )

    def _svd_of(self, row: int) -> tuple[Array, Array, Array, Array]:
        """The four parts of `_svd` for one curve, without padding."""
        M = self._matrix_of(row)[self.nu[row] > 0]
        seen = self.mu[row] > 0
        root_mu = np.sqrt(self.mu[row, seen])
        root_k = np.sqrt(max(len(M), 1))
        U, sigma, V = np.linalg.svd(M[:, seen] / (root_k * root_mu))
        rank = np.count_nonzero(sigma > _RANK_TOLERANCE * np.linalg.norm(sigma))
        right = _spread(V / root_mu, seen)
        return root_k * U.T[:rank], sigma[:rank, None], right[:rank], right[rank:]

    # The map

    def apply(self, R: Array) -> Array:
        return self._projected(_times(self._matrices, R))

    def adjoint(self, B: Array) -> Array:
        weighted = _combined(self._matrices, self._projected(self.nu * B))
        return weighted / np.where(self.mu > 0, self.mu, np.inf)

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
        blocks = [sparse.coo_array(self._matrix_of(row)) for row in range(len(self.mu))]
        return sparse.csr_array(sparse.block_diag(blocks))

    def kernel(self) -> list[Array]:
        return [np.broadcast_to(q, self.mu.shape) for q in self._svd[3].swapaxes(0, 1)]

    def row_space_part(self, A: Array) -> Array:
        right = self._svd[2]
        return _combined(right, _times(right, self.mu * A))

    def amplification(self) -> tuple[Array, Array]:
        return np.abs(self._matrices).sum(axis=2).max(axis=1), 1 / self._svd[1].min(axis=1)


def _spread(columns: Array, seen: Array) -> Array:
    """A matrix with these columns at the observed entries, and zeros at the gaps."""
    matrix = np.zeros((len(columns), len(seen)))
    matrix[:, seen] = columns
    return matrix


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
