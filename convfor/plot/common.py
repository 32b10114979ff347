"""What the pictures share."""

from __future__ import annotations

import datetime
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ..model import FittedModel
from ..numerics import Array

FLAGGED_CURVE, FLAGGED_POINT = "tab:orange", "tab:red"
_MOST_TICKS = 8


def last_step(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The estimator, which may end a pipeline, and X as it receives it."""
    if not isinstance(model, Pipeline):
        return model, X
    return model[-1], model[:-1].transform(X) if len(model) > 1 and X is not None else X


def entry_locations(model: FittedModel, locations: Any, n: int) -> Array:
    """The location of each entry, on a line."""
    if locations is None and model.tables.default_grid is None:
        raise ValueError("The model has no common grid. Pass locations.")
    domain = model.tables.domain(n, None, locations)
    if domain.dimension > 1:
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    return np.broadcast_to(domain.locations[..., 0], (n, domain.width))


def plain(label: Any) -> str:
    """A label as people write it: no midnight on a date, and no seconds on a time of day."""
    if isinstance(label, float):
        return f"{label:.6g}"
    if isinstance(label, datetime.time) and not label.second:
        return f"{label:%H:%M}"
    if isinstance(label, tuple):
        return " ".join(map(plain, label))
    return str(label).removesuffix(" 00:00:00")


def as_text(label: Any) -> str:
    """A user's label, short and safe from matplotlib's mathematics and its hidden labels."""
    text = f"{label:.4g}" if isinstance(label, float) and abs(label) < 1000 else plain(label)
    text = text if len(text) <= 40 else text[:39] + "…"
    return (" " * text.startswith("_") + text).replace("$", r"\$")


def mark_ticks(axis: Any, labels: Any, most: int = _MOST_TICKS) -> None:
    """Label the positions 0, 1, … of an axis, evenly thinned."""
    ticks = range(0, len(labels), -(-len(labels) // most))
    axis.set_ticks(ticks, [as_text(labels[k]) for k in ticks])


def axes_for(ax: Any) -> Any:
    """The given axes, or those of a new figure."""
    return _matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def new_axes(width: float, height: float) -> Any:
    """Axes on a figure of so many inches that no window or notebook shows."""
    return _matplotlib("figure").Figure((width, height), layout="constrained").subplots()


def _matplotlib(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError(
            'Pictures need matplotlib. In a clone of convfor, run: pip install ".[plot]"'
        ) from error


def labelled(ax: Any, xlabel: str, ylabel: str) -> Any:
    """The axes, with their labels and a legend."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(fontsize="small")
    return ax
