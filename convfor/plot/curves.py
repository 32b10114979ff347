"""Pictures of predicted curves, and of a curve taken apart."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from convfor.data.tables import is_lazy
from convfor.numerics import Array
from convfor.plot.common import as_text, axes_for, labelled, last_step, mark_locations, on_line
from convfor.tuned.model import FittedModel, Query, TunedModel, fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        Of the bands, if the model gives any. None leaves them out.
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
    band = None
    if coverage is not None and isinstance(fitted(model), TunedModel):
        edges = model.predict_band(X, coverage, pointwise, locations=locations)
        band = np.reshape(edges, (2, *places.shape))
    ax = axes_for(ax)
    for i, order in enumerate(np.argsort(places, axis=1)):
        theta, first = places[i, order], "" if i == 0 else "_"  # "_" keeps it out of the legend
        colour = ax.plot(theta, predicted[i, order], label=first + "predicted")[0].get_color()
        if band is not None:
            label = f"{first}{coverage:.0%} {'pointwise ' if pointwise else ''}band"
            ax.fill_between(theta, *band[:, i, order], color=colour, alpha=0.15, lw=0, label=label)
        if Y is not None:
            ax.plot(theta, observed[i, order], ".", color=colour, ms=4, label=first + "observed")
    return labelled(ax, "location", "value")


def fan(
    model: BaseEstimator,
    X: ArrayLike,
    Y: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    *,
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
    observed, groups, locations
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
    model, X = last_step(model, X)
    if not hasattr(model, "predict_quantiles"):
        raise TypeError(f"A fan needs a FunctionalRegressorCV, got {type(model).__name__}.")
    if is_lazy(X, observed):
        raise ValueError("A fan cannot take Dask arrays. Pass a few rows, such as X[:1].compute().")
    levels = np.sort([0.5, *((1 + side * share) / 2 for share in _FAN for side in (-1, 1))])
    quantiles = model.predict_quantiles(
        X, levels, locations=locations, groups=groups, observed=observed
    )
    quantiles = quantiles.reshape(*quantiles.shape[:2], -1)
    if names := getattr(model, "outputs_", None):
        if (output := names[0] if output is None else output) not in names:
            raise ValueError(f"There is no output {output!r}. Pass one of {names}.")
        k, layout = names.index(output), model._layout
        quantiles = quantiles[..., [owner == output for owner in layout.owners]]
        Y, observed, locations = (layout.parts(t, "Y")[k] for t in (Y, observed, locations))
        model = model.estimators_[k]
    schema, n = fitted(model).tables.y, quantiles.shape[1]
    places, ax = on_line(schema.domain(n, None, locations), n), axes_for(ax)
    for i, order in enumerate(np.argsort(places, axis=1)):
        theta, curves, first = places[i, order], quantiles[:, i, order], "" if i == 0 else "_"
        colour = ax.plot(theta, curves[len(_FAN)], label=first + "median")[0].get_color()
        for k, share in enumerate(_FAN):
            edges, label = (curves[k], curves[-1 - k]), f"{first}{share:.0%}"
            ax.fill_between(theta, *edges, color=colour, alpha=0.12 * (k + 1), lw=0, label=label)
    for table, name, face in ((Y, "came true", "none"), (observed, "known", "0.15")):
        if table is not None:
            values, domain = schema.read(table, n, locations)
            dots = on_line(domain, n).ravel(), values.ravel()
            ax.plot(*dots, "o", color="0.15", mfc=face, ms=3.5, label=name)
    if locations is None:
        mark_locations(ax, places[0], schema.labels)
    return labelled(ax, "location", "value" if output is None else as_text(output))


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
    theta, shares = places[row, order], model.decompose(X, observed, locations)
    terms = getattr(model, "best_estimator_", model).loss.summands()

    space = axes_for(ax)
    sides = dict(zip(("left", "bottom", "right", "top"), space.get_position().extents, strict=True))
    whole = space.get_subplotspec() or space.figure.add_gridspec(1, 1, **sides)[0]
    cells = whole.subgridspec(1 + len(terms), 1, height_ratios=[2, *[1] * len(terms)])
    space.set_visible(False)
    top, *below = panels = cells.subplots(sharex=True, squeeze=False)[:, 0]
    top.plot(theta, observed[row, order], ".", color="0.3", ms=4, label="observed")
    top.plot(theta, predicted[row, order], label="fit")
    labelled(top, "", "value")
    for k, (panel, share, term) in enumerate(zip(below, shares, terms, strict=True)):
        panel.axhline(0, color="0.8", lw=0.8)
        panel.plot(theta, share[row, order], ".-", color=f"C{k + 1}", ms=3)
        panel.set_title(as_text(f"share of {term!r}", 90), loc="left", fontsize="small")
        panel.sharey(below[0])
    panels[-1].set_xlabel("location")
    return panels


def _curves(
    model: FittedModel, X: ArrayLike, Y: ArrayLike | None, locations: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """The location, the prediction and the observed value of each entry."""
    if Y is None:
        inputs, domain = model.read(Query(X, locations=locations))
    else:
        sample = model.tables.sample(X, Y, None, locations)
        if locations is None and sample.domain is not model.tables.default_grid:
            raise ValueError("Y's columns are not on the model's grid. Pass their locations.")
        inputs, domain, Y = sample.X, sample.domain, sample.Y
    return on_line(domain, len(inputs)), model.predictor(inputs, domain), np.asarray(Y)
