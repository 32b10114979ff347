"""Synthetic curves, ways to spoil them, and a real data set."""

from .added import add_point_noise, add_process_noise, add_shifted_stretches
from .replaced import add_global_outliers, add_local_outliers
from .solar import load_solar
from .synthetic import make_curves

__all__ = [
    "add_global_outliers",
    "add_local_outliers",
    "add_point_noise",
    "add_process_noise",
    "add_shifted_stretches",
    "load_solar",
    "make_curves",
]
