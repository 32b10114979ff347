"""Synthetic curves, ways to spoil them, and a real data set."""

from convfor.datasets.solar import load_solar
from convfor.datasets.synthetic import (
    add_global_outliers,
    add_local_outliers,
    add_point_noise,
    add_process_noise,
    add_shifted_stretches,
    make_curves,
)

__all__ = [
    "add_global_outliers",
    "add_local_outliers",
    "add_point_noise",
    "add_process_noise",
    "add_shifted_stretches",
    "load_solar",
    "make_curves",
]
