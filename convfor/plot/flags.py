"""Pictures of flagged curves."""

from __future__ import annotations

import math
from dataclasses import replace
from textwrap import fill
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame
from sklearn.base import BaseEstimator

from convfor.numerics import Array
from convfor.plot.common import (
    FAULTY,
    UNUSUAL,
    Axes,
    as_text,
    axes_for,
    axis_names,
    beside_expected,
    labelled,
    last_step,
    line_of,
    on_line,
)
from convfor.tuned.faults.flags import Flags
from convfor.tuned.model import FittedModel, tuned
from convfor.tuned.record import Record

_ACROSS = 4  # panels in a row


def outliers(
    model: BaseEstimator,
    Y: ArrayLike | None = None,
    *,
    locations: ArrayLike | None = None,
    panels: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """The training curves with the flagged ones named, each beside what was expected.

    Faults are red, and unusual values orange. Gross values lie off the axes. On a new figure, the
    worst curves also get a panel each.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV
    Y : array-like of shape (n, m), optional
    locations : array-like of shape (n, m), optional
        What it was fitted to. Only a model saved without its training data needs them.
    panels : int, default=12
        The most curves that get a panel.
    ax : matplotlib Axes, optional
        Draw only the overview, here.

    Returns
    -------
    matplotlib Axes
        The axes of the overview.

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(30, 10, noise=0.1, random_state=0)
    >>> Y[3] += 5
    >>> plot.outliers(FunctionalRegressorCV().fit(X, Y)).texts[0].get_text()
    '3'
    """
    estimator = last_step(model)[0]
    fitted = tuned(estimator)
    if fitted.kept is None and Y is not None:  # an old file holds the flags, but not the curves
        curves = estimator.outlier_curves_
        faulty = estimator.outlier_points_ | curves[:, None]
        flags = replace(Flags.none(faulty.shape), curves=curves, kinds=faulty, faulty=faulty)
        places = on_line(fitted.tables.y.domain(len(curves), None, locations), len(curves))
        values = fitted.tables.y.read(Y, len(curves), locations)[0]
        return _overview(axes_for(ax), fitted, places, values, flags, np.arange(len(curves)))

    record = fitted.whole("plot.outliers")
    places = on_line(record.sample.domain, len(record.labels))
    worst = worst_curves(record, fitted.findings())[:panels] if ax is None else []
    ax = axes_for(ax)
    if worst:
        figure = ax.figure.canvas.figure
        rows = math.ceil(len(worst) / _ACROSS)
        figure.set_size_inches(11, 3.5 + 2.1 * rows)
        cells = figure.add_gridspec(1 + rows, _ACROSS, height_ratios=[2, *[1] * rows])
        ax.set_subplotspec(cells[0, :])
        for k, (row, reason) in enumerate(worst):
            panel = figure.add_subplot(cells[1 + k // _ACROSS, k % _ACROSS])
            flagged_curve(panel, record, row)
            panel.set_title(f"{as_text(record.labels[row])}\n{fill(reason, 30)}", fontsize="small")
    flags = record.faults
    _draw(ax, places, record.predicted, flags.curves, "what was expected", color="C0", ls="--")
    return _overview(ax, fitted, places, record.sample.Y, flags, record.labels)


def worst_curves(record: Record, table: DataFrame) -> list[tuple[int, str]]:
    """The position and main reason of each flagged curve of Y, the furthest off first."""
    misses = np.nansum(np.abs(record.sample.Y - record.predicted) * record.flags.mask, axis=1)
    table = table[table["variable"].isna()]
    longest = table.sort_values("points", ascending=False).drop_duplicates("position")
    reasons = longest["reason"].where(longest["fault"], "unusual: " + longest["reason"])
    return sorted(zip(longest["position"], reasons, strict=True), key=lambda pair: -misses[pair[0]])


def flagged_curve(ax: Axes, record: Record, row: int) -> None:
    """One training curve, its faults and unusual values, and its out-of-fold prediction."""
    places = line_of(record.sample)[row]
    observed = record.sample.Y[row]
    beside_expected(ax, places, observed, record.predicted[row])
    for name, colour, entries in _tiers(record.flags[row : row + 1]):
        ax.plot(places[entries[0]], observed[entries[0]], ".", color=colour, ms=5, label=name)
    ax.tick_params(labelsize="small")


def _tiers(flags: Flags) -> list[tuple[str, str, Array]]:
    """The name, the colour and the entries of the unusual values and of the faults, if any."""
    tiers = [("unusual", UNUSUAL, flags.unusual), ("faulty", FAULTY, flags.faulty)]
    return [tier for tier in tiers if tier[2].any()]


def _overview(
    ax: Axes, model: FittedModel, places: Array, values: Array, flags: Flags, labels: Array
) -> Axes:
    """All curves in grey, and over them the flagged curves and points of each tier."""
    others = np.where(flags.mask, np.nan, values)
    _draw(ax, places, others, ~flags.curves, "other curves", color="0.85", lw=0.5, zorder=1)
    for name, colour, entries in _tiers(flags):
        whole = flags.curves & (2 * entries.sum(axis=1) > entries.shape[1])
        _draw(ax, places, values, whole, f"{name} curves", color=colour)
        points = entries & ~whole[:, None] & ~np.isnan(values)
        if points.any():
            label = f"{name} points: {points.sum()}"
            ax.plot(places[points], values[points], ".", color=colour, ms=3, label=label)
    low = np.nanmin(others)
    high = np.nanmax(others)
    if high > low:  # an absurd value must not flatten all the rest
        ax.set_ylim(*np.clip(ax.get_ylim(), 2 * low - high, 2 * high - low))

    named = np.flatnonzero(flags.curves & ~np.isnan(values).all(axis=1))
    backing = {"color": "white", "alpha": 0.7, "pad": 0.5, "lw": 0}
    for k, row in enumerate(named):
        # Names stand at different places along the curves, so that they seldom collide.
        seen = np.flatnonzero(~np.isnan(values[row]))
        column = seen[int((0.15 + 0.7 * (k + 0.5) / len(named)) * len(seen))]
        spot = places[row, column], np.clip(values[row, column], *ax.get_ylim())
        name = as_text(labels[row])
        ax.annotate(name, spot, fontsize="x-small", ha="center", va="center", bbox=backing)
    return labelled(ax, *axis_names(model))


def _draw(ax: Axes, places: Array, values: Array, rows: Array, name: str, **style: Any) -> None:
    """Some rows as lines, with one entry in the legend."""
    order = np.argsort(places[rows], axis=1)
    x, y = (np.take_along_axis(table[rows], order, axis=1).T for table in (places, values))
    for first in ax.plot(x, y, **style)[:1]:
        first.set_label(f"{name}: {rows.sum()}")
