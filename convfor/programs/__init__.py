"""A model's problem in the user's hands: as a CVXPY program to edit, or as arrays to solve."""

from .dense import Certificate, DenseProblem
from .primal import PrimalProgram

__all__ = ["Certificate", "DenseProblem", "PrimalProgram"]
