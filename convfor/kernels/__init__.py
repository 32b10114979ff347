"""Kernels as values."""

from .algebra import OnVariables, Product, Scaled, Shifted, Sum
from .base import Kernel, TrainingPoints
from .concurrent import Concurrent
from .kinds import Custom, Gaussian, Identity, Linear, Matrix, Named, Precomputed
from .matern import Matern
from .names import as_input_kernel, as_output_kernel
from .period import find_period
from .weighted import Weighted

__all__ = [
    "Concurrent",
    "Custom",
    "Gaussian",
    "Identity",
    "Kernel",
    "Linear",
    "Matern",
    "Matrix",
    "Named",
    "OnVariables",
    "Precomputed",
    "Product",
    "Scaled",
    "Shifted",
    "Sum",
    "TrainingPoints",
    "Weighted",
    "as_input_kernel",
    "as_output_kernel",
    "find_period",
]
