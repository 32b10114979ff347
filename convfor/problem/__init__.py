"""The optimisation problem that every solver receives, and the certificate of a solution."""

from .certificate import Sums, Sweep, block_sums, certify, conjugate_at, smooth_solution, sweep
from .design import Design, ExtendedDesign, TriangularDesign
from .features import GridFeatures, IdentityFeatures, OutputFeatures, RaggedFeatures
from .hessian import Hessian, Operator
from .problem import Block, Problem
from .solution import Monitor, Settings, Solution, Stop
from .weights import Weights

__all__ = [
    "Block",
    "Design",
    "ExtendedDesign",
    "GridFeatures",
    "Hessian",
    "IdentityFeatures",
    "Operator",
    "OutputFeatures",
    "Problem",
    "Monitor",
    "RaggedFeatures",
    "Settings",
    "Solution",
    "Stop",
    "Sums",
    "Sweep",
    "TriangularDesign",
    "Weights",
    "block_sums",
    "certify",
    "conjugate_at",
    "smooth_solution",
    "sweep",
]
