"""From a user's input to a `Problem`, and from its `Solution` to predictions."""

from .regressor import FunctionalRegressor

__all__ = ["FunctionalRegressor"]
