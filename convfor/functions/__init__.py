"""Convex functions of a curve, and their calculus. Nothing here knows about kernels."""

from .base import ConvexFunction
from .calculus import InfConv
from .conjugate import Conjugate
from .declared import from_cvxpy
from .envelope import Envelope
from .evaluation import feasible
from .norms import Ball, Norm, SquaredNorm
from .pointwise import Box, Pinball
from .scaled import Scaled
from .sum import Sum
from .trend import Trend
from .variation import TotalVariation

__all__ = [
    "Ball",
    "Box",
    "Conjugate",
    "ConvexFunction",
    "Envelope",
    "InfConv",
    "Norm",
    "Pinball",
    "Scaled",
    "SquaredNorm",
    "Sum",
    "TotalVariation",
    "Trend",
    "feasible",
    "from_cvxpy",
]
