"""Pictures of what the inputs do: importance, effects, coefficients and contrasts."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame, Index
from sklearn.base import BaseEstimator

from convfor.plot.common import (
    Axes,
    as_text,
    axes_for,
    columns_name,
    heat_map,
    last_step,
    mark_locations,
    mark_ticks,
    matplotlib,
)
from convfor.tuned.effects import inspection
from convfor.tuned.effects.contrast import Contrast, JointContrast, p_text
from convfor.tuned.model import fitted

_MOST_ROWS = 20
_MOST_OVERLAID = 2  # more bands than this hide each other, and get a panel each


def importance(
    model: BaseEstimator | DataFrame,
    X: ArrayLike | None = None,
    Y: ArrayLike | None = None,
    *,
    locations: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of variable against location: dark where shuffling it costs the most.

    The twenty variables that matter most are shown, the first on top.

    Parameters
    ----------
    model : fitted estimator, or the table that its ``importance`` returned
    X, Y, locations
        As in ``importance``, if a model is given.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressor, plot
    >>> X, Y = [[0, 0], [1, 0], [0, 1], [1, 1]], [[0, 0], [5, 0], [0, 2], [5, 2]]
    >>> ax = plot.importance(FunctionalRegressor().fit(X, Y), X, Y)
    """
    model, X = last_step(model, X)
    table = model
    if hasattr(model, "fit"):
        fitted(model)
        table = model.importance(X, Y, locations)
    table = table.iloc[np.argsort(-table.mean(axis=1).to_numpy(), kind="stable")[:_MOST_ROWS]]
    # On a root scale, one dominant variable does not hide the rest.
    top = max(table.max(axis=None), 1e-300)
    scale = matplotlib("colors").PowerNorm(0.5, vmin=0, vmax=top, clip=True)
    ticks = [float(f"{share * top:.1g}") for share in (0, 0.08, 0.3, 0.7)]
    bar = {"ticks": ticks, "format": "%g", "label": "rise in squared error"}
    return heat_map(table, ax, _MOST_ROWS, bar, cmap="Blues", norm=scale)


def effect(
    model: BaseEstimator | DataFrame,
    X: ArrayLike | None = None,
    variable: Hashable = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The mean predicted curve at each typical value of a variable.

    Parameters
    ----------
    model : fitted estimator, or the table that its ``effect`` returned
    X, variable
        As in ``effect``, if a model is given.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressor, plot
    >>> X, Y = [[0, 0], [1, 0], [0, 1], [1, 1]], [[0, 0], [5, 0], [0, 2], [5, 2]]
    >>> ax = plot.effect(FunctionalRegressor().fit(X, Y), X, 0)
    """
    table = model
    points = None
    if hasattr(model, "fit"):
        model, X = last_step(model, X)
        fitted(model)
        table = model.effect(X, variable)
        points = model.grid_
    ax = axes_for(ax)
    if points is None or points.ndim > 1:
        points = np.arange(table.shape[1])
        mark_ticks(ax.xaxis, table.columns)
    order = np.argsort(points)
    shades = matplotlib("cm").viridis(np.linspace(0, 0.9, len(table)))
    for (value, curve), shade in zip(table.iterrows(), shades, strict=True):
        colour = shade if table.index.dtype.kind == "f" else None  # levels have no order
        ax.plot(points[order], curve.to_numpy()[order], color=colour, label=as_text(value))
    ax.set(xlabel=columns_name(table), ylabel="mean prediction")
    ax.legend(title=as_text(table.index.name), fontsize="small")
    return ax


def coefficients(
    model: BaseEstimator, variable: Hashable = None, *, ax: Axes | None = None
) -> Axes:
    """The coefficient surface ``coef_`` of a linear kernel: input column against location.

    Parameters
    ----------
    model : fitted estimator with a linear kernel
    variable : label, optional
        Show only this variable's columns.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressor, plot
    >>> from convfor.datasets import make_curves
    >>> ax = plot.coefficients(FunctionalRegressor(kernel="linear").fit(*make_curves(20, 10)))
    """
    linear = fitted(last_step(model)[0])
    surface = inspection.coefficients(linear)
    shown = linear.tables.x.variables if variable is None else [linear.variable(variable)]
    labels = [
        (each.name, float(f"{part:.4g}") if each.locations else part)
        if len(each.columns) > 1
        else each.name
        for each in shown
        for part in each.levels or each.locations or range(len(each.columns))
    ]
    surface = surface[:, [column for each in shown for column in each.columns]].T
    rows = Index(labels, name="input", dtype=object, tupleize_cols=False)
    table = DataFrame(surface, rows, linear.tables.y.columns())
    scale = matplotlib("colors").CenteredNorm()
    bar = {"label": "coefficient"}
    return heat_map(table, ax, 12, bar, origin="lower", cmap="RdBu_r", norm=scale)


def contrast(result: Contrast, *, ax: Axes | None = None) -> Axes:
    """The estimate and its band, with a bar under each stretch where the band excludes zero.

    Several outputs, or more than two comparisons, get a panel each, in ``ax.child_axes``.

    Parameters
    ----------
    result : what a model's ``contrast`` returned
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(30, 10, n_features=2, noise=0.1, random_state=0)
    >>> ax = plot.contrast(FunctionalRegressorCV().fit(X, Y).contrast(0))
    """
    if not isinstance(result, Contrast):
        raise TypeError(
            f"Pass the result of model.contrast(variable), got {type(result).__name__}."
        )
    parts = result.data if isinstance(result, JointContrast) else {None: result}
    if any(part.locations.ndim > 1 for part in parts.values()):
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    rows = list(range(len(result.estimate)))
    together = [rows] if len(rows) <= _MOST_OVERLAID else [[row] for row in rows]
    ax, panels = _panels(ax, len(parts) * len(together))
    for panel, ((output, part), some) in zip(panels, product(parts.items(), together), strict=True):
        _draw_bands(panel, part, some)
        heading = [] if output is None else [as_text(output, 20)]
        if len(together) > 1:
            heading.append(_comparison(part, some[0]).replace(") × (", ")\n× ("))
        else:
            panel.legend(fontsize="small")
        panel.set_title(": ".join(heading), fontsize="small")
    question = " × ".join(map(as_text, result.variables))
    question += "".join(f", at {as_text(name)} = {as_text(at)}" for name, at in result.at.items())
    test = f"p {p_text(result.p_value, result.least_p_value)}"
    ax.set_title(f"{question}: {test}, {result.band_name}", loc="left", fontsize="medium")
    crossed = len(result.variables) > 1
    ax.set(
        xlabel=columns_name(part.estimate),
        ylabel="difference of effects" if crossed else "difference",
    )
    return ax


def _panels(ax: Axes | None, count: int) -> tuple[Axes, list[Axes]]:
    """The axes that take the title and the labels, and ``count`` panels within them."""
    across = min(count, 2 if count == 4 else 3)
    down = math.ceil(count / across)
    whole = axes_for(ax)
    if count == 1:
        return whole, [whole]
    if ax is None:
        whole.figure.set_size_inches(3.2 * across, 0.8 + 2.2 * down)  # type: ignore[union-attr]
    whole.set(frame_on=False, xticks=[], yticks=[])
    # Each panel leaves room in its cell for its ticks and its title.
    cells = [(k % across + 0.16, down - k // across - 0.87, 0.82, 0.7) for k in range(count)]
    return whole, list(map(whole.inset_axes, np.divide(cells, [across, down, across, down])))


def _draw_bands(ax: Axes, result: Contrast, rows: list[int]) -> None:
    """Some rows of a contrast, with their bands and stretches."""
    order = np.argsort(result.locations)
    places = result.locations[order]
    # The scale covers all rows, so that the panels of one output can be compared.
    shown = np.ma.masked_invalid([result.estimate, result.lower, result.upper]).filled(0)
    ax.update_datalim([(places[0], shown.min()), (places[0], shown.max())])
    ax.axhline(0, color="0.4", lw=0.8)
    for k, row in enumerate(rows):
        label = _comparison(result, row)
        ax.plot(places, result.estimate.iloc[row, order], color=f"C{k}", label=label)
        edges = result.lower.iloc[row, order], result.upper.iloc[row, order]
        ax.fill_between(places, *edges, color=f"C{k}", alpha=0.18, lw=0)
    low, high = ax.get_ylim()
    for row, run in result.runs():
        if row in rows:
            k = rows.index(row)
            height = np.full(2, low - 0.03 * k * (high - low))
            ax.plot(result.locations[run[[0, -1]]], height, f"C{k}", lw=4, marker="s", ms=3)
    mark_locations(ax, result.locations, list(result.estimate.columns), 5)


def _comparison(result: Contrast, row: int) -> str:
    """What a row compares, such as "fast − slow", or "(expert − novice) × (fast − slow)"."""
    texts = [
        f"for each unit of {as_text(level, 20)}"
        if reference is None
        else f"{as_text(level, 20)} − {as_text(reference, 20)}"
        for level, reference in result.comparisons[row]
    ]
    return texts[0] if len(texts) == 1 else " × ".join(f"({text})" for text in texts)
