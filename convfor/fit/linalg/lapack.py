"""The LAPACK and BLAS routines that NumPy lacks.

The wheels of NumPy and SciPy each bring a pool of threads, which keep spinning after a call. Used
in turn, they made a fit on two cores slower than on one. So these calls stay on one thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dpotri, dpstrf, dtrtri, dtrtrs
from threadpoolctl import ThreadpoolController

from convfor.numerics import Array

_Result = TypeVar("_Result")
_SMALL = 90  # LAPACK starts no threads for a smaller matrix
_LOCK = threading.Lock()  # the limit is global, so two callers must not restore each other's


def dense_pivoted_cholesky(matrix: Array, stop: float) -> tuple[Array, Array]:
    """U and an order with matrix[order][:, order] ≈ UᵀU, to pivots of ``stop``. It overwrites."""
    upper, order, rank, _ = _call(dpstrf, matrix.T, tol=stop, overwrite_a=True)
    return np.triu(upper[:rank]), order - 1


def invert_upper(matrix: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    return _call(dtrtri, matrix)[0]


def cholesky_in_place(lower: Array) -> bool:
    """Turn the lower triangle of a matrix into its Cholesky factor; say whether that exists."""
    return bool(_call(dpotrf, lower.T, overwrite_a=True)[1] == 0)


def inverse_and_log_determinant(matrix: Array, ridge: float) -> tuple[Array, float]:
    """A⁻¹ and log det A, where A is a positive semidefinite matrix plus ``ridge``·I."""
    work = matrix.copy().T
    work.flat[:: len(work) + 1] += ridge + 1e-15 * np.trace(work)  # rounding must not undo it
    upper = _call(dpotrf, work, overwrite_a=True)[0]
    log_determinant = 2 * float(np.log(upper.diagonal()).sum())
    half = _call(dpotri, upper, overwrite_c=True)[0].T  # LAPACK fills only one triangle
    half.flat[:: len(half) + 1] /= 2
    return half + half.T, log_determinant


def solve_upper(upper: Array, right: Array) -> Array:
    """upper⁻¹ · right."""
    return _call(dtrtrs, upper, b=right)[0]


def upper_times(upper: Array, right: Array) -> Array:
    """Upper · right, in half the time of a full product. It overwrites ``right``."""
    return _call(partial(dtrmm, 1.0), upper, b=right.T, side=1, trans_a=1, overwrite_b=True).T


def _call(routine: Callable[..., _Result], matrix: Array, **options: object) -> _Result:
    """Call a routine on one thread."""
    if len(matrix) < _SMALL:
        return routine(matrix, **options)
    with _LOCK, _pools().limit(limits=1):
        return routine(matrix, **options)


@cache
def _pools() -> ThreadpoolController:
    """The thread pools of the BLAS libraries. Finding them is slow, so it is done once."""
    return ThreadpoolController().select(user_api="blas")
