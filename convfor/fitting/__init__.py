"""One way from data to a model: `fit` carries out a `Recipe` on a `TrainingSet`."""

from .cache import Cache
from .fit import Fit, fit, path
from .posing import Posed, pose
from .predictor import Predictor
from .recipe import Recipe
from .start import Start
from .training import TrainingSet

__all__ = [
    "Cache",
    "Fit",
    "Posed",
    "Predictor",
    "Recipe",
    "Start",
    "TrainingSet",
    "fit",
    "path",
    "pose",
]
