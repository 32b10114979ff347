"""Kernels as values, and the factors of their Gram matrices."""

from .algebra import OnVariables, Product, Scaled, Shifted, Sum
from .base import Kernel, TrainingPoints
from .concurrent import Concurrent
from .factor import Factor, FeatureMap
from .gram import Gram, RankTooLarge
from .kinds import Custom, Gaussian, Identity, Linear, Matrix, Named, Precomputed
from .matern import Matern
from .names import as_input_kernel, as_output_kernel
from .period import find_period
from .weighted import Weighted

__all__ = [
    "Concurrent",
    "Custom",
    "Factor",
    "FeatureMap",
    "Gaussian",
    "Gram",
    "Identity",
    "Kernel",
    "Linear",
    "Matern",
    "Matrix",
    "Named",
    "OnVariables",
    "Precomputed",
    "Product",
    "RankTooLarge",
    "Scaled",
    "Shifted",
    "Sum",
    "TrainingPoints",
    "Weighted",
    "as_input_kernel",
    "as_output_kernel",
    "find_period",
]
