"""Pictures of flagged curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..numerics import Array
from ..tables import as_outputs
from .common import FLAGGED_CURVE, FLAGGED_POINT, axes_for, entry_locations, labelled, tuned_model


def outliers(model: Any, Y: Any, *, locations: Any = None, ax: Any = None) -> Any:
    """The training curves, with the flagged curves and points marked. Gross ones lie off the axes.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV
    Y : array-like of shape (n, m)
        The curves that it was fitted to.
    locations : array-like of shape (n, m), optional
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    model = tuned_model(model)
    bad_curves, bad_points = model.outlier_curves_, model.outlier_points_
    places = entry_locations(model, locations, len(bad_curves))
    values, order = _as_curves(Y, places), np.argsort(places, axis=1)
    theta = np.take_along_axis(places, order, axis=1)
    kept = np.take_along_axis(np.where(bad_points, np.nan, values), order, axis=1)
    ax = axes_for(ax)
    for rows, style, name in (
        (~bad_curves, {"color": "0.6", "lw": 0.5, "alpha": 0.4}, "kept curves"),
        (bad_curves, {"color": FLAGGED_CURVE, "lw": 1.2}, "flagged curves"),
    ):
        if rows.any():
            ax.plot(theta[rows].T, kept[rows].T, **style)[0].set_label(f"{name}: {rows.sum()}")
    if bad_points.any():
        label = f"flagged points: {bad_points.sum()}"
        ax.plot(places[bad_points], values[bad_points], ".", color=FLAGGED_POINT, ms=3, label=label)
    low, high = np.nanmin(kept[~bad_curves]), np.nanmax(kept[~bad_curves])
    if reach := high - low:  # an absurd value must not flatten all the rest
        ax.set_ylim(max(ax.get_ylim()[0], low - reach), min(ax.get_ylim()[1], high + reach))
    return labelled(ax, "location", "value")


def _as_curves(Y: Any, places: Array) -> Array:
    values = as_outputs(Y)
    values = values.reshape(len(values), -1)
    if values.shape != places.shape:
        raise ValueError(f"Y has shape {values.shape}, but {places.shape} was expected.")
    return values
