"""What the pictures share."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from convfor.data.domains import Domain
from convfor.numerics import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

FLAGGED_CURVE, FLAGGED_POINT = "tab:orange", "tab:red"


def last_step(model: BaseEstimator, X: ArrayLike | None = None) -> tuple[BaseEstimator, Array]:
    """The estimator, which may end a pipeline, and X as it receives it."""
    *before, last = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    return last, model[:-1].transform(X) if before and X is not None else X  # type: ignore[return-value]


def on_line(domain: Domain, n: int) -> Array:
    """The location of each entry of ``n`` curves."""
    if domain.dimension > 1:
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    return np.broadcast_to(domain.locations[..., 0], (n, domain.width))


def plain(label: object) -> str:
    """A label as people write it: no midnight on a date, and no seconds on a time of day."""
    if isinstance(label, float):
        return f"{label:.6g}"
    if isinstance(label, datetime.time) and not label.second:
        return f"{label:%H:%M}"
    if isinstance(label, tuple):
        return " ".join(map(plain, label))
    return str(label).removesuffix(" 00:00:00")


def as_text(label: object, longest: int = 40) -> str:
    """A user's label, short and safe from matplotlib's mathematics. Apply it once, and last."""
    text = f"{label:.4g}" if isinstance(label, float) and abs(label) < 1000 else plain(label)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return (" " * text.startswith("_") + text).replace("$", r"\$")  # "_" hides a legend's entry


def mark_ticks(axis: Axis, labels: Sequence[object], most: int = 8) -> None:
    """Label the positions 0, 1, … of an axis, evenly thinned."""
    ticks = range(0, len(labels), -(-len(labels) // most))
    axis.set_ticks(ticks, [as_text(labels[k]) for k in ticks])


def mark_locations(ax: Axes, points: Array, labels: Sequence[object] | None, most: int = 8) -> None:
    """Mark an axis of locations with Y's column labels, where those are not the same numbers."""
    if labels and list(labels) != points.tolist():
        ticks = np.argsort(points)[:: -(-len(points) // most)]
        ax.set_xticks(points[ticks], [as_text(labels[k], 16) for k in ticks])


def axes_for(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def new_axes(width: float, height: float, layout: str | None = "constrained") -> Axes:
    """Axes on a figure of so many inches that no window or notebook shows."""
    return matplotlib("figure").Figure((width, height), layout=layout).subplots()


def matplotlib(module: str) -> ModuleType:
    """A part of matplotlib, which is optional."""
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError(
            'Pictures need matplotlib. In a clone of convfor, run: pip install ".[plot]"'
        ) from error


def labelled(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """The axes, with their labels and a legend."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(fontsize="small")
    return ax
