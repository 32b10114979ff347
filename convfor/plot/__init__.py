"""Pictures of fits, inputs, flags, searches and losses. They need matplotlib, the extra ``plot``.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from convfor.plot.curves import decomposition, fan, predictions
from convfor.plot.flags import outliers
from convfor.plot.inputs import coefficients, contrast, effect, importance
from convfor.plot.losses import conjugate, loss
from convfor.plot.progress import convergence, search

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
