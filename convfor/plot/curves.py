"""Pictures of predicted curves, and of a curve taken apart."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from convfor.data.tables import is_lazy
from convfor.numerics import Array
from convfor.plot.common import (
    Axes,
    as_text,
    axes_for,
    axis_names,
    labelled,
    last_step,
    mark_locations,
    on_line,
)
from convfor.tuned.model import FittedModel, TunedModel, fitted
from convfor.tuned.uncertainty.prediction import read_observed

_FAN = (0.95, 0.8, 0.5)


def predictions(
    model: BaseEstimator,
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    coverage: float | None = 0.9,
    pointwise: bool = False,
    locations: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted curves, with their bands and the observed points.

    Parameters
    ----------
    model : fitted FunctionalRegressor or FunctionalRegressorCV
    X : array-like of shape (n, n_features)
        A few rows; each gets a colour.
    Y : array-like of shape (n, m), optional
    coverage : float or None, default=0.9
        The coverage of the bands, if the model gives any. None leaves them out.
    pointwise : bool, default=False
        As in ``predict_band``.
    locations : array-like of shape (n, m), optional
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(20, 10, noise=0.1, random_state=0)
    >>> ax = plot.predictions(FunctionalRegressorCV().fit(X, Y), X[:2], Y[:2])
    """
    model, X = last_step(model, X)
    places, predicted, observed = _curves(fitted(model), X, Y, locations)
    bands = {}
    if isinstance(fitted(model), TunedModel):  # it follows a lasting change, and draws gaps in X
        predicted = model.predict(X, locations=locations).reshape(places.shape)
        if coverage is not None:
            edges = model.predict_band(X, coverage, pointwise, locations=locations)
            label = f"{coverage:.0%} {'pointwise ' if pointwise else ''}band"
            bands[label] = np.reshape(edges, (2, *places.shape))
    ax = _draw_rows(axes_for(ax), places, "predicted", predicted, bands, observed)
    return labelled(ax, *axis_names(fitted(model)))


def fan(
    model: BaseEstimator,
    X: ArrayLike,
    Y: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    *,
    grid: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    locations: ArrayLike | None = None,
    output: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """A fan chart: the median, and the ranges that hold 50, 80 and 95 % of values at a location.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV or MultiCurveRegressor
    X : array-like of shape (n, n_features)
        One row, or a few; each gets a colour.
    Y : array-like of shape (n, m), optional
        What came true.
    observed, grid, groups, locations
        As in ``predict_quantiles``.
    output : label, optional
        Which of several outputs to draw; by default the first.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(31, 10, noise=0.1, random_state=0)
    >>> ax = plot.fan(FunctionalRegressorCV().fit(X[:30], Y[:30]), X[30:], Y[30:])
    """
    if not hasattr(model, "outputs_"):
        fitted(model)  # refuses a forecaster, whose methods take other arguments
    model, X = last_step(model, X)
    if not hasattr(model, "predict_quantiles"):
        raise TypeError(f"A fan needs a FunctionalRegressorCV, got {type(model).__name__}.")
    if is_lazy(X, observed):
        raise ValueError("A fan cannot take Dask arrays. Pass a few rows, such as X[:1].compute().")
    levels = np.sort([0.5, *((1 + side * share) / 2 for share in _FAN for side in (-1, 1))])
    # Beside a grid, the locations are those of the dots.
    asked = locations if grid is None or observed is not None else None
    quantiles = model.predict_quantiles(
        X, levels, grid=grid, locations=asked, groups=groups, observed=observed, as_frame=True
    )
    if hasattr(model, "outputs_"):
        output = model.outputs_[0] if output is None else output
        if output not in model.outputs_:
            raise ValueError(f"There is no output {output!r}. Pass one of {model.outputs_}.")
        k = model.outputs_.index(output)
        as_trained = grid is None and quantiles.shape[1] == len(model._layout.owners)
        owners = model._layout.owners if as_trained else quantiles.columns.get_level_values(0)
        quantiles = quantiles.loc[:, [owner == output for owner in owners]]
        Y, observed, locations = (
            model._layout.parts(table, "Y")[k] for table in (Y, observed, locations)
        )
        grid = grid.get(output) if isinstance(grid, Mapping) else grid
        model = model.estimators_[k]
    quantiles = quantiles.to_numpy().reshape(len(levels), -1, quantiles.shape[1])
    n = quantiles.shape[1]
    schema = fitted(model).tables.y
    domain = schema.domain(n, grid, locations if grid is None else None)
    places = on_line(domain, n)
    bands = {f"{share:.0%}": quantiles[[k, -1 - k]] for k, share in enumerate(_FAN)}
    ax = _draw_rows(axes_for(ax), places, "median", quantiles[len(_FAN)], bands)
    for table, name, face in ((Y, "came true", "none"), (observed, "known", "0.15")):
        if table is not None:
            values, there = read_observed(schema, table, n, grid, locations, domain)
            dots = on_line(there, n).ravel(), values.ravel()
            ax.plot(*dots, "o", color="0.15", mfc=face, ms=3.5, label=name)
    if locations is None and grid is None:
        mark_locations(ax, places[0], schema.labels)
    across, up = axis_names(fitted(model))
    return labelled(ax, across, up if output is None else as_text(output))


def decomposition(
    model: BaseEstimator,
    X: ArrayLike,
    Y: ArrayLike,
    row: int = 0,
    *,
    locations: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Array:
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
    places, predicted, observed = _curves(fitted(model), X, Y, locations)
    order = np.argsort(places[row])
    theta = places[row, order]
    shares = model.decompose(X, observed, locations)
    terms = getattr(model, "best_estimator_", model).loss.summands()

    space = axes_for(ax)
    sides = dict(zip(("left", "bottom", "right", "top"), space.get_position().extents, strict=True))
    whole = space.get_subplotspec() or space.figure.add_gridspec(1, 1, **sides)[0]
    cells = whole.subgridspec(1 + len(terms), 1, height_ratios=[2, *[1] * len(terms)])
    space.set_visible(False)
    top, *below = panels = cells.subplots(sharex=True, squeeze=False)[:, 0]
    top.plot(theta, observed[row, order], ".", color="0.3", ms=4, label="observed")
    top.plot(theta, predicted[row, order], label="fit")
    across, up = axis_names(fitted(model))
    labelled(top, "", up)
    for k, (panel, share, term) in enumerate(zip(below, shares, terms, strict=True)):
        panel.axhline(0, color="0.8", lw=0.8)
        panel.plot(theta, share[row, order], ".-", color=f"C{k + 1}", ms=3)
        panel.set_title(as_text(f"share of {term!r}", 90), loc="left", fontsize="small")
        panel.sharey(below[0])
    panels[-1].set_xlabel(across)
    return panels


def _curves(
    model: FittedModel, X: ArrayLike, Y: ArrayLike | None, locations: ArrayLike | None
) -> tuple[Array, Array, Any]:
    """The location and the prediction of each entry, and its observed value if Y is given."""
    if Y is None:
        inputs, domain = model.read(X, None, locations)
        return on_line(domain, len(inputs)), model.predictor(inputs, domain), None
    sample = model.sample(X, Y, None, locations)
    if locations is None and sample.domain is not model.tables.y.grid:
        raise ValueError("Y's columns are not on the model's grid. Pass their locations.")
    return on_line(sample.domain, len(sample.X)), model.predictor(sample.X, sample.domain), sample.Y


def _draw_rows(
    ax: Axes,
    places: Array,
    name: str,
    curves: Array,
    bands: Mapping[str, Array],
    observed: Array | None = None,
) -> Axes:
    """Each row's curve in a colour of its own, with its bands and its observed points.

    ``bands`` maps a label to edges of shape (2, n, m). Each band is darker than the one before.
    """
    for i, order in enumerate(np.argsort(places, axis=1)):
        theta = places[i, order]
        hidden = "_" if i else ""  # such a label stays out of the legend
        colour = ax.plot(theta, curves[i, order], label=hidden + name)[0].get_color()
        for k, (label, edges) in enumerate(bands.items()):
            ax.fill_between(
                theta,
                *edges[:, i, order],
                color=colour,
                alpha=0.15 + 0.1 * k,
                lw=0,
                label=hidden + label,
            )
        if observed is not None:
            ax.plot(theta, observed[i, order], ".", color=colour, ms=4, label=hidden + "observed")
    return ax
