"""From what a user passes as ``kernel`` or ``output_kernel`` to a kernel value."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel
from sklearn.metrics.pairwise import KERNEL_PARAMS

from .base import Kernel
from .kinds import Custom, Gaussian, Identity, Matrix, Named, Precomputed

_NAMED: dict[str, Kernel] = {name: Named(name) for name in KERNEL_PARAMS} | {"rbf": Gaussian()}


def as_input_kernel(kernel: Any) -> Kernel:
    """The value that the parameter ``kernel`` stands for."""
    return _as_kernel(kernel, "kernel", {"precomputed": Precomputed()}, "'precomputed'")


def as_output_kernel(kernel: Any) -> Kernel:
    """The value that the parameter ``output_kernel`` stands for."""
    if not (kernel is None or isinstance(kernel, str) or callable(kernel)):
        try:
            return Matrix(np.array(kernel, dtype=float))
        except (TypeError, ValueError):
            pass  # the error below names the choices
    special = "'identity', an m × m matrix"
    return _as_kernel(kernel, "output_kernel", {"identity": Identity()}, special)


def _as_kernel(kernel: Any, parameter: str, own: dict[str, Kernel], special: str) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return Custom(clone(kernel) if isinstance(kernel, ProcessKernel) else kernel)
    if isinstance(kernel, str) and (found := own.get(kernel) or _NAMED.get(kernel)):
        return found
    raise ValueError(
        f"Unknown {parameter} {kernel!r}. Pass one of {sorted(_NAMED)}, {special}, a kernel of "
        "convfor.kernels or sklearn.gaussian_process, or a callable."
    )
