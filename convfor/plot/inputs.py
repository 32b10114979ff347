"""Pictures of which input matters where."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from convfor.plot.common import as_text, axes_for, last_step, mark_ticks, matplotlib
from convfor.tuned.effects import inspection
from convfor.tuned.model import fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_MOST_ROWS = 20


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
    ax = axes_for(ax)
    # On a root scale, one dominant variable does not hide the rest.
    top = max(table.max(axis=None), 1e-300)
    scale = matplotlib("colors").PowerNorm(0.5, vmin=0, vmax=top, clip=True)
    image = ax.imshow(table, aspect="auto", cmap="Blues", norm=scale, interpolation="nearest")
    ticks = [float(f"{share * top:.1g}") for share in (0, 0.08, 0.3, 0.7)]
    ax.figure.colorbar(image, ax=ax, ticks=ticks, format="%g", label="rise in squared error")
    mark_ticks(ax.yaxis, table.index, _MOST_ROWS)
    mark_ticks(ax.xaxis, table.columns)
    ax.set_xlabel("location")
    return ax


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
    table, points = model, None
    if hasattr(model, "fit"):
        model, X = last_step(model, X)
        fitted(model)
        table, points = model.effect(X, variable), model.grid_
    ax = axes_for(ax)
    if points is None or points.ndim > 1:
        points = np.arange(table.shape[1])
        mark_ticks(ax.xaxis, table.columns)
    order, numeric = np.argsort(points), table.index.dtype.kind == "f"
    shades = matplotlib("cm").viridis(np.linspace(0, 0.9, len(table)))
    for (value, curve), shade in zip(table.iterrows(), shades, strict=True):
        colour = shade if numeric else None
        ax.plot(points[order], curve.to_numpy()[order], color=colour, label=as_text(value))
    ax.set(xlabel="location", ylabel="mean prediction")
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
    own = fitted(last_step(model)[0])
    surface, tables = inspection.coefficients(own), own.tables
    shown = tables.variables if variable is None else [own.variable(variable)]
    labels = [
        (each.name, float(f"{part:.4g}") if each.locations else part)
        if len(each.columns) > 1
        else each.name
        for each in shown
        for part in each.levels or each.locations or range(len(each.columns))
    ]
    surface = surface[:, [column for each in shown for column in each.columns]].T
    ax, top = axes_for(ax), np.abs(surface).max()
    image = ax.imshow(surface, aspect="auto", origin="lower", cmap="RdBu_r", vmin=-top, vmax=top)
    ax.figure.colorbar(image, ax=ax, label="coefficient")
    mark_ticks(ax.yaxis, labels, 12)
    mark_ticks(ax.xaxis, tables.y.columns())
    ax.set(xlabel="location", ylabel="input")
    return ax
