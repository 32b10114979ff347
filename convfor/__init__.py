"""Robust regression for curves, with losses declared as infimal convolutions."""

from math import inf

from convfor import datasets, kernels, metrics, plot
from convfor.data.long import from_long
from convfor.estimators.cross_checking import cross_check
from convfor.estimators.evaluating import evaluate
from convfor.estimators.forecaster import CurveForecaster
from convfor.estimators.multi import MultiCurveRegressor
from convfor.estimators.regressor import FunctionalRegressor
from convfor.estimators.tuned import FunctionalRegressorCV
from convfor.fit.constraints import Between, Decreasing, Increasing
from convfor.functions.atoms.families import Gamma, Logistic, Poisson, Tweedie
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import Ball, Norm, SquaredNorm
from convfor.functions.atoms.pointwise import Box, Pinball
from convfor.functions.atoms.shapes import TotalVariation, Trend
from convfor.functions.base import ConvexFunction
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.scaled import Scaled
from convfor.functions.calculus.sum import Sum
from convfor.functions.checking import check_function
from convfor.functions.custom.declared import from_cvxpy
from convfor.functions.losses import EpsilonInsensitive, Huber, Loss
from convfor.functions.parameters import Parameter
from convfor.io.archive import load
from convfor.io.version import __version__

__all__ = [
    "Ball",
    "Between",
    "Box",
    "ConvexFunction",
    "CurveForecaster",
    "Decreasing",
    "EpsilonInsensitive",
    "FunctionalRegressor",
    "FunctionalRegressorCV",
    "MultiCurveRegressor",
    "Huber",
    "Increasing",
    "InfConv",
    "Logistic",
    "Gamma",
    "Likelihood",
    "Tweedie",
    "Loss",
    "Norm",
    "Parameter",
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
