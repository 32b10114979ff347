"""Robust regression for curves, with losses declared as infimal convolutions."""

from math import inf

from . import datasets, kernels, metrics, plot
from ._version import __version__
from .constraints import Between, Decreasing, Increasing
from .estimator import FunctionalRegressor, FunctionalRegressorCV, MultiCurveRegressor, evaluate
from .functions import (
    Ball,
    Box,
    ConvexFunction,
    InfConv,
    Logistic,
    Norm,
    Pinball,
    Poisson,
    Scaled,
    SquaredNorm,
    Sum,
    TotalVariation,
    Trend,
    from_cvxpy,
)
from .io import load
from .losses import EpsilonInsensitive, Huber, Loss
from .tables import FillGaps, from_long
from .verify import check_function, cross_check

__all__ = [
    "Ball",
    "Between",
    "Box",
    "ConvexFunction",
    "Decreasing",
    "EpsilonInsensitive",
    "FillGaps",
    "FunctionalRegressor",
    "FunctionalRegressorCV",
    "MultiCurveRegressor",
    "Huber",
    "Increasing",
    "InfConv",
    "Logistic",
    "Loss",
    "Norm",
    "Pinball",
    "Poisson",
    "Scaled",
    "SquaredNorm",
    "Sum",
    "TotalVariation",
    "Trend",
    "__version__",
    "check_function",
    "cross_check",
    "datasets",
    "evaluate",
    "from_cvxpy",
    "from_long",
    "inf",
    "kernels",
    "load",
    "metrics",
    "plot",
]
