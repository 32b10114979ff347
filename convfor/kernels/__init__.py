"""Kernels, their default widths, and the factors of their Gram matrices."""

from .factor import Factor, FeatureMap
from .gram import Gram, RankTooLarge
from .kinds import Kernel, Precomputed, Shifted, has_width, make_kernel
from .period import find_period

__all__ = [
    "Factor",
    "FeatureMap",
    "Gram",
    "Kernel",
    "Precomputed",
    "RankTooLarge",
    "Shifted",
    "find_period",
    "has_width",
    "make_kernel",
]
