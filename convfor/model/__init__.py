"""A fitted model, and the procedure that tunes one."""

from .fitted import Estimator, FittedModel, Query, TunedModel, fitted, tuned

__all__ = ["Estimator", "FittedModel", "Query", "TunedModel", "fitted", "tuned"]
