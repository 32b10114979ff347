"""Kernels as values, one a file. Their Gram matrices are factored in `linalg`."""

from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.gaussian import Gaussian
from convfor.kernels.given import KernelLike, Named, Precomputed
from convfor.kernels.identity import Identity
from convfor.kernels.linear import Linear
from convfor.kernels.matern import Matern
from convfor.kernels.points import TrainingPoints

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
