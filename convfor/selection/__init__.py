"""The search for the parameters of least held-out error. `Tuner.select` is the way in."""

from .plan import Plan
from .progress import ProgressBar
from .results import Selection, as_cv_results
from .tuner import Tuner, ranks
from .validation import Validation, find_twins, holdout_of

__all__ = ["Plan", "ProgressBar", "Selection", "Tuner", "Validation"]
__all__ += ["as_cv_results", "find_twins", "holdout_of", "ranks"]
