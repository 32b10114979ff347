"""Checks against CVXPY: of every solver on a problem, and of a user's own function."""

from .functions import check_function
from .results import CrossCheck, SolverResult
from .solvers import cross_check

__all__ = ["CrossCheck", "SolverResult", "check_function", "cross_check"]
