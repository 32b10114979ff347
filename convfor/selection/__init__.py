"""Tuning, outlier flags and bands."""

from .estimator import FunctionalRegressorCV

__all__ = ["FunctionalRegressorCV"]
