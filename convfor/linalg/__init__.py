"""Gram matrices, their factors and the ridge regressions on them."""

from .factor import Factor, FeatureMap
from .gram import Gram, RankTooLarge

__all__ = ["Factor", "FeatureMap", "Gram", "RankTooLarge"]
