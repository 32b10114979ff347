"""The two LAPACK routines that NumPy lacks.

The wheels of NumPy and SciPy each bring a pool of threads, which keep spinning after a call. Used
in turn, they made a fit on two cores slower than on one. So these calls stay on one thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri
from threadpoolctl import ThreadpoolController

from ..numerics import Array

_SMALL = 90  # LAPACK starts no threads for a smaller matrix
_LOCK = threading.Lock()  # the limit is global, so two callers must not restore each other's


def dense_pivoted_cholesky(matrix: Array, stop: float) -> tuple[Array, Array]:
    """U and an order with matrix[order][:, order] ≈ UᵀU, to pivots of ``stop``. It overwrites."""
    upper, order, rank, _ = _call(dpstrf, matrix.T, tol=stop, overwrite_a=True)
    return np.triu(upper[:rank]), order - 1


def invert_upper(matrix: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    return _call(dtrtri, matrix)[0]


def _call(routine: Callable[..., Any], matrix: Array, **options: Any) -> Any:
    if len(matrix) < _SMALL:
        return routine(matrix, **options)
    with _LOCK, _pools().limit(limits=1):
        return routine(matrix, **options)


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
