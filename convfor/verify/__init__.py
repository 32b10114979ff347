"""Checks against CVXPY: of every solver on a problem, and of a user's own function."""

from .functions import check_function
from .solvers import CrossCheck, SolverResult, cross_check

__all__ = ["CrossCheck", "SolverResult", "check_function", "cross_check"]
