"""Kernels as values. Their Gram matrices are factored in `fit.linalg`."""

from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import Concurrent
from convfor.kernels.given import KernelLike, Named, Precomputed
from convfor.kernels.points import TrainingPoints
from convfor.kernels.standard import Gaussian, Identity, Linear, Matern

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
