"""The optimisation problem that every solver receives, and the certificate of a solution."""

# ruff: noqa: F401
from .certificate import Sums, Sweep, block_sums, certify, conjugate_at, smooth_solution, sweep
from .design import Design, ExtendedDesign, TriangularDesign
from .features import GridFeatures, IdentityFeatures, OutputFeatures, RaggedFeatures
from .hessian import BorderedHessian, Hessian, Operator
from .problem import Block, Problem
from .solution import Guess, Monitor, Settings, Solution, Stop
from .weights import Weights
