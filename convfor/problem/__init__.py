"""The optimisation problem that every solver receives, and the certificate of a solution."""

from .certificate import Sweep, certify, conjugate_at, smooth_solution, sweep
from .features import GridFeatures, IdentityFeatures, OutputFeatures, RaggedFeatures
from .problem import Problem, Settings, Solution
from .weights import Weights

__all__ = [
    "GridFeatures",
    "IdentityFeatures",
    "OutputFeatures",
    "Problem",
    "RaggedFeatures",
    "Settings",
    "Solution",
    "Sweep",
    "Weights",
    "certify",
    "conjugate_at",
    "smooth_solution",
    "sweep",
]
