"""Pictures of fits, inputs, flags, searches and losses. They need matplotlib, the extra ``plot``.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from .contrasts import contrast
from .curves import decomposition, fan, predictions
from .flags import outliers
from .inputs import coefficients, effect, importance
from .losses import conjugate, loss
from .progress import convergence, search

__all__ = [
    "coefficients",
    "conjugate",
    "contrast",
    "convergence",
    "decomposition",
    "effect",
    "fan",
    "importance",
    "loss",
    "outliers",
    "predictions",
    "search",
]
