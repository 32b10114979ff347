"""Kernels as values, and the factors of their Gram matrices."""

from .algebra import OnVariables, Product, Scaled, Shifted, Sum
from .base import Kernel, TrainingPoints
from .factor import Factor, FeatureMap
from .gram import Gram, RankTooLarge
from .kinds import Custom, Gaussian, Identity, Matrix, Named, Precomputed
from .names import as_input_kernel, as_output_kernel
from .period import find_period

__all__ = [
    "Custom",
    "Factor",
    "FeatureMap",
    "Gaussian",
    "Gram",
    "Identity",
    "Kernel",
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
    "as_input_kernel",
    "as_output_kernel",
    "find_period",
]
