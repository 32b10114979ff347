"""Pictures of flagged curves."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from convfor.data.sample import Sample
from convfor.numerics import Array
from convfor.plot.common import (
    FLAGGED_CURVE,
    FLAGGED_POINT,
    as_text,
    axes_for,
    labelled,
    last_step,
    on_line,
)
from convfor.tuned.model import tuned
from convfor.tuned.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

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

    Gross values lie off the axes. On a new figure, the worst curves also get a panel each.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV
    Y : array-like of shape (n, m), optional
    locations : array-like of shape (n, m), optional
        What it was fitted to. Only a model saved by release 0.1 needs them.
    panels : int, default=12
        The most curves that get a panel.
    ax : matplotlib Axes, optional
        Draw only the overview, here.

    Returns
    -------
    matplotlib Axes
        That of the overview.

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
    own, curves, points = tuned(estimator), estimator.outlier_curves_, estimator.outlier_points_
    if own.kept is None and Y is not None:
        places = on_line(own.tables.domain(len(curves), None, locations), len(curves))
        values = own.tables.y.read(Y, len(curves), locations)[0]
        return _overview(axes_for(ax), places, values, curves, points, None)

    record = own.whole("plot.outliers")
    places = on_line(record.sample.domain, len(curves))
    worst = worst_curves(record, own.findings())[: panels if ax is None else 0]
    ax = axes_for(ax)
    if worst:
        figure, rows = ax.figure.canvas.figure, -(-len(worst) // _ACROSS)
        figure.set_size_inches(11, 3.5 + 2.1 * rows)
        cells = figure.add_gridspec(1 + rows, _ACROSS, height_ratios=[2, *[1] * rows])
        ax.set_subplotspec(cells[0, :])
        for k, (row, reason) in enumerate(worst):
            panel = figure.add_subplot(cells[1 + k // _ACROSS, k % _ACROSS])
            flagged_curve(panel, record, row)
            panel.set_title(f"{as_text(record.labels[row])}\n{fill(reason, 30)}", fontsize="small")
    return _overview(ax, places, record.sample.Y, curves, points, record)


def worst_curves(record: Record, table: DataFrame) -> list[tuple[int, str]]:
    """The position and main reason of each curve in ``outliers()``, the furthest off first."""
    misses = np.nansum(np.abs(record.sample.Y - record.predicted) * record.flagged, axis=1)
    longest = table.sort_values("points", ascending=False).drop_duplicates("position")
    pairs = zip(longest["position"], longest["reason"], strict=True)
    return sorted(pairs, key=lambda pair: -misses[pair[0]])


def line_of(sample: Sample) -> Array:
    """Where to draw each entry: at its location, or on a surface at its column."""
    domain = sample.domain
    places = domain.locations[..., 0] if domain.dimension == 1 else np.arange(domain.width)
    return np.broadcast_to(places, sample.Y.shape)


def flagged_curve(ax: Axes, record: Record, row: int) -> None:
    """One training curve, its flagged points, and its out-of-fold prediction."""
    tables = line_of(record.sample), record.sample.Y, record.predicted, record.flagged
    theta, observed, expected, flagged = (t[row, np.argsort(tables[0][row])] for t in tables)
    ax.plot(theta, expected, "--", color="C0", label="expected")
    ax.plot(theta, observed, color="0.3", lw=1, label="observed")
    ax.plot(theta[flagged], observed[flagged], ".", color=FLAGGED_POINT, ms=5, label="flagged")
    ax.tick_params(labelsize="small")


def _overview(
    ax: Axes, places: Array, values: Array, curves: Array, points: Array, record: Record | None
) -> Axes:
    order = np.argsort(places, axis=1)
    theta = np.take_along_axis(places, order, axis=1)
    kept = np.take_along_axis(np.where(points, np.nan, values), order, axis=1)
    expected = np.take_along_axis(values if record is None else record.predicted, order, axis=1)
    for table, rows, style, colour, width, name in (
        (kept, ~curves, "-", "0.85", 0.5, "other curves"),
        (expected, curves & (record is not None), "--", "C0", 1.2, "what was expected"),
        (kept, curves, "-", FLAGGED_CURVE, 1.2, "flagged curves"),
    ):
        for line in ax.plot(theta[rows].T, table[rows].T, style, color=colour, lw=width)[:1]:
            line.set_label(f"{name}: {rows.sum()}")
    if points.any():
        label = f"flagged points: {points.sum()}"
        ax.plot(places[points], values[points], ".", color=FLAGGED_POINT, ms=3, label=label)
    low, high = np.nanmin(kept[~curves]), np.nanmax(kept[~curves])
    if reach := high - low:  # an absurd value must not flatten all the rest
        ax.set_ylim(max(ax.get_ylim()[0], low - reach), min(ax.get_ylim()[1], high + reach))

    named = np.flatnonzero(curves & ~np.isnan(kept).all(axis=1))
    for k, row in enumerate(named):
        # Names stand at different places along the curves, so that they seldom collide.
        seen = np.flatnonzero(~np.isnan(kept[row]))
        column = seen[int((0.15 + 0.7 * (k + 0.5) / len(named)) * len(seen))]
        spot = theta[row, column], np.clip(kept[row, column], *ax.get_ylim())
        name = as_text(int(row) if record is None else record.labels[row])
        backing = {"color": "white", "alpha": 0.7, "pad": 0.5, "lw": 0}
        ax.annotate(name, spot, fontsize="x-small", ha="center", va="center", bbox=backing)
    return labelled(ax, "location", "value")
