"""The two estimators: users' tables and parameters in, labelled results out."""

from .regressor import FunctionalRegressor
from .tuned import FunctionalRegressorCV

__all__ = ["FunctionalRegressor", "FunctionalRegressorCV"]
