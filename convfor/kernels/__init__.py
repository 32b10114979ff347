"""Kernels as values, one a file. Their Gram matrices are factored in `linalg`."""

from .base import Kernel
from .concurrent import Concurrent
from .gaussian import Gaussian
from .given import KernelLike, Named, Precomputed
from .identity import Identity
from .linear import Linear
from .matern import Matern
from .points import TrainingPoints

__all__ = [
    "Concurrent",
    "Gaussian",
    "Identity",
    "Kernel",
    "KernelLike",
    "Linear",
    "Matern",
    "Named",
    "Precomputed",
    "TrainingPoints",
]
