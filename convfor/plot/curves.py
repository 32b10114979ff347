"""Pictures of predicted curves, and of a curve taken apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..model import FittedModel, fitted
from ..numerics import Array
from .common import axes_for, entry_locations, labelled, last_step


def predictions(
    model: Any,
    X: Any,
    Y: Any = None,
    *,
    coverage: float | None = 0.9,
    pointwise: bool = False,
    locations: Any = None,
    ax: Any = None,
) -> Any:
    """Predicted curves, with their bands and the observed points.

    Parameters
    ----------
    model : fitted FunctionalRegressor or FunctionalRegressorCV
    X : array-like of shape (n, n_features)
        A few rows; each gets a colour.
    Y : array-like of shape (n, m), optional
    coverage : float or None, default=0.9
        Of the bands, if the model gives any. None leaves them out.
    pointwise : bool, default=False
        As in ``predict_band``.
    locations : array-like of shape (n, m), optional
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(20, 10, noise=0.1, random_state=0)
    >>> ax = plot.predictions(FunctionalRegressorCV().fit(X, Y), X[:2], Y[:2])
    """
    model, X = last_step(model, X)
    n = len(X)
    predicted = model.predict(X, locations=locations).reshape(n, -1)
    places = entry_locations(fitted(model), locations, n)
    observed = None if Y is None else _observed(fitted(model), X, Y, locations)
    band = None
    if coverage is not None and hasattr(model, "predict_band"):
        band = np.reshape(
            model.predict_band(X, coverage, pointwise, locations=locations), (2, n, -1)
        )
    ax = axes_for(ax)
    for i, order in enumerate(np.argsort(places, axis=1)):
        theta, first = places[i, order], "" if i == 0 else "_"  # "_" keeps it out of the legend
        (line,) = ax.plot(theta, predicted[i, order], label=first + "predicted")
        colour = line.get_color()
        if band is not None:
            label = f"{first}{coverage:.0%} {'pointwise ' if pointwise else ''}band"
            ax.fill_between(theta, *band[:, i, order], color=colour, alpha=0.15, lw=0, label=label)
        if observed is not None:
            ax.plot(theta, observed[i, order], ".", color=colour, ms=4, label=first + "observed")
    return labelled(ax, "location", "value")


def decomposition(
    model: Any, X: Any, Y: Any, row: int = 0, *, locations: Any = None, ax: Any = None
) -> Any:
    """One curve taken apart: the fit on top, and below it each term's share of the residual.

    Parameters
    ----------
    model : fitted FunctionalRegressor or FunctionalRegressorCV
    X, Y, locations
        As in ``fit``.
    row : int, default=0
        The position of the curve to show.
    ax : matplotlib Axes, optional
        The space that the panels fill.

    Returns
    -------
    ndarray of matplotlib Axes
        The fit's, and one for each term of the loss.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Huber, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(20, 10, noise=0.1, random_state=0)
    >>> fit, noise, spikes = plot.decomposition(FunctionalRegressor(Huber(0.1)).fit(X, Y), X, Y)
    """
    model, X = last_step(model, X)
    places, observed = (
        entry_locations(fitted(model), locations, len(X)),
        _observed(fitted(model), X, Y, locations),
    )
    order = np.argsort(places[row])
    theta, predicted = places[row, order], model.predict(X, locations=locations)
    shares = model.decompose(X, observed, locations)
    terms = getattr(model, "best_estimator_", model).loss.summands()

    space = axes_for(ax)
    cells = space.get_subplotspec().subgridspec(
        1 + len(terms), 1, height_ratios=[2, *[1] * len(terms)]
    )
    space.set_visible(False)
    top, *below = panels = cells.subplots(sharex=True, squeeze=False)[:, 0]
    top.plot(theta, observed[row, order], ".", color="0.3", ms=4, label="observed")
    top.plot(theta, predicted.reshape(len(X), -1)[row, order], label="fit")
    labelled(top, "", "value")
    for k, (panel, share, term) in enumerate(zip(below, shares, terms, strict=True)):
        panel.axhline(0, color="0.8", lw=0.8)
        panel.plot(theta, share[row, order], ".-", color=f"C{k + 1}", ms=3)
        panel.set_title(f"share of {term!r}", loc="left", fontsize="small")
        panel.sharey(below[0])
    panels[-1].set_xlabel("location")
    return panels


def _observed(model: FittedModel, X: Any, Y: Any, locations: Any) -> Array:
    """Y with its columns as the model predicts them."""
    sample = model.tables.sample(X, Y, None, locations)
    if locations is None and sample.domain is not model.tables.default_grid:
        raise ValueError("Y's columns are not on the model's grid. Pass their locations.")
    return sample.Y
