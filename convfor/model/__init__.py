"""A fitted model, the procedures that tune and update one, and its forecasts."""

from .fitted import Estimator, FittedModel, Query, TunedModel, fitted, tuned
from .forecast import Forecast
from .request import Request

__all__ = [
    "Estimator",
    "FittedModel",
    "Forecast",
    "Query",
    "Request",
    "TunedModel",
    "fitted",
    "tuned",
]
