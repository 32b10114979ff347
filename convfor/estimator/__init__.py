"""The estimators: users' tables and parameters in, labelled results out."""

from .evaluating import evaluate
from .multi import MultiCurveRegressor
from .regressor import FunctionalRegressor
from .tuned import FunctionalRegressorCV

__all__ = ["FunctionalRegressor", "FunctionalRegressorCV", "MultiCurveRegressor", "evaluate"]
