"""Convex functions of a curve, and their calculus. Nothing here knows about kernels."""

from .base import ConvexFunction
from .calculus import InfConv, Sum
from .conjugate import Conjugate
from .envelope import Envelope
from .norms import Ball, Norm, SquaredNorm
from .pointwise import Box, Pinball
from .scaled import Scaled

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
]
