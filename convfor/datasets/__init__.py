"""Synthetic curves, ways to spoil them, and a real data set."""

from .solar import load_solar
from .synthetic import add_global_outliers, add_local_outliers, make_curves

__all__ = ["add_global_outliers", "add_local_outliers", "load_solar", "make_curves"]
