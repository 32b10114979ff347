"""Robust regression for curves, with losses declared as infimal convolutions."""

from math import inf

from . import datasets, metrics, plot
from ._version import __version__
from .estimator import FunctionalRegressor
from .functions import Ball, Box, ConvexFunction, InfConv, Norm, Pinball, Scaled, SquaredNorm, Sum
from .io import load
from .losses import EpsilonInsensitive, Huber, Loss
from .selection import FunctionalRegressorCV
from .tables import FillGaps, from_long
from .verify import check_function, cross_check

__all__ = [
    "Ball",
    "Box",
    "ConvexFunction",
    "EpsilonInsensitive",
    "FillGaps",
    "FunctionalRegressor",
    "FunctionalRegressorCV",
    "Huber",
    "InfConv",
    "Loss",
    "Norm",
    "Pinball",
    "Scaled",
    "SquaredNorm",
    "Sum",
    "__version__",
    "check_function",
    "cross_check",
    "datasets",
    "from_long",
    "inf",
    "load",
    "metrics",
    "plot",
]
