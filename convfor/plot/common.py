"""What the pictures share: axes, labels, and the model behind a pipeline."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from convfor.data.domains import Domain
from convfor.data.sample import Sample
from convfor.numerics import Array
from convfor.tuned.model import FittedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
else:  # matplotlib is optional, so the other modules take this name from here
    Axes = Any

FAULTY = "tab:red"
UNUSUAL = "tab:orange"


def last_step(model: BaseEstimator, X: ArrayLike | None = None) -> tuple[BaseEstimator, Array]:
    """The estimator, which may end a pipeline, and X as it receives it."""
    if not isinstance(model, Pipeline):
        return model, X  # type: ignore[return-value]
    if len(model) > 1 and X is not None:
        X = model[:-1].transform(X)
    return model[-1], X  # type: ignore[return-value]


def on_line(domain: Domain, n: int) -> Array:
    """The location of each entry of ``n`` curves."""
    if domain.dimension > 1:
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    return np.broadcast_to(domain.locations[..., 0], (n, domain.width))


def line_of(sample: Sample) -> Array:
    """Where to draw each entry: at its location, or on a surface at its column."""
    domain = sample.domain
    places = domain.locations[..., 0] if domain.dimension == 1 else np.arange(domain.width)
    return np.broadcast_to(places, sample.Y.shape)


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
    if text.startswith("_"):  # matplotlib would leave it out of a legend
        text = f" {text}"
    return text.replace("$", r"\$")


def axis_names(model: FittedModel) -> tuple[str, str]:
    """What the tables call the locations and the values; by default "location" and "value".

    The locations are named by ``Y.columns.name``. The values are named by a Series' name, or by a
    first level of columns that has only one label, as ``pd.concat({"kW": Y}, axis=1)`` gives.
    """
    schema = model.tables.y
    labels = schema.labels or ()
    outer = {label[0] for label in labels if isinstance(label, tuple)}
    names = set(labels) if schema.flat else outer
    location = schema.level_names[-1]
    value = names.pop() if len(names) == 1 else "value"
    return "location" if location is None else as_text(location), as_text(value)


def columns_name(table: DataFrame) -> str:
    """What a result's columns call the locations."""
    return as_text(table.columns.names[-1] or "location")


def mark_ticks(axis: Axis, labels: Sequence[object], most: int = 8) -> None:
    """Label the positions 0, 1, … of an axis, evenly thinned."""
    ticks = range(0, len(labels), math.ceil(len(labels) / most))
    axis.set_ticks(ticks, [as_text(labels[k]) for k in ticks])


def mark_locations(ax: Axes, points: Array, labels: Sequence[object] | None, most: int = 8) -> None:
    """Mark an axis of locations with Y's column labels, where those are not the same numbers."""
    if labels and list(labels) != points.tolist():
        ticks = np.argsort(points)[:: math.ceil(len(points) / most)]
        ax.set_xticks(points[ticks], [as_text(labels[k], 16) for k in ticks])


def axes_for(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def new_axes(width: float, height: float, layout: str | None = "constrained") -> Axes:
    """Axes on a figure of so many inches that no window or notebook shows."""
    return matplotlib("figure").Figure((width, height), layout=layout).subplots()


def axes_along(model: FittedModel, width: float, height: float) -> Axes:
    """`new_axes` with the locations from left to right, named as Y's columns name them."""
    small = width < 4
    ax = new_axes(width, height, None if small else "constrained")
    if small:  # working out the margins would take most of the time of a small picture
        ax.set_position((0.17, 0.14, 0.78, 0.78))
        ax.tick_params(labelsize="small")
        ax.locator_params(nbins=4)
        ax.ticklabel_format(axis="y", scilimits=(-3, 4))
    schema = model.tables.y
    if schema.grid and schema.grid.dimension == 1:
        mark_locations(ax, schema.grid.points[:, 0], schema.labels, 4 if small else 8)
    return ax


def heat_map(
    table: DataFrame, ax: Axes | None, most_rows: int, bar: dict[str, Any], **style: Any
) -> Axes:
    """A table as an image, with up to ``most_rows`` rows named. ``bar`` sets its colour bar."""
    ax = axes_for(ax)
    image = ax.imshow(table, aspect="auto", interpolation="nearest", **style)
    ax.figure.colorbar(image, ax=ax, **bar)
    mark_ticks(ax.yaxis, table.index, most_rows)
    mark_ticks(ax.xaxis, table.columns)
    ax.set(xlabel=columns_name(table), ylabel=as_text(table.index.name or ""))
    return ax


def beside_expected(
    ax: Axes, places: Array, observed: Array, expected: Array, band: Sequence[Array] = ()
) -> None:
    """One curve beside its dashed prediction. ``band`` holds a lower and an upper edge."""
    order = np.argsort(places, kind="stable")
    if band:
        ax.fill_between(
            places[order], band[0][order], band[1][order], alpha=0.2, lw=0, label="band"
        )
    ax.plot(places[order], expected[order], "--", color="C0", label="expected")
    ax.plot(places[order], observed[order], ".-", color="0.3", lw=1, ms=2, label="observed")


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
