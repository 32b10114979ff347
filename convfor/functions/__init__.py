"""Convex functions of a curve, and their calculus. Nothing here knows about kernels.

`ConvexFunction` is what users call and subclass. Its `simplify` gives a tree of `Node`, which is
what the solvers read.
"""

# ruff: noqa: F401
from .atoms.likelihood import Likelihood, Logistic, Poisson
from .atoms.norms import Ball, Norm, SquaredNorm
from .atoms.pointwise import Box, Pinball
from .atoms.trend import Trend
from .atoms.variation import TotalVariation
from .base import ConvexFunction
from .calculus.conjugate import Conjugate
from .calculus.convolution import InfConv, as_envelope
from .calculus.envelope import Envelope
from .calculus.scaled import Scaled
from .calculus.sum import Sum
from .custom.declared import from_cvxpy
from .evaluation import feasible
from .node import Node
