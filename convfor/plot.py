"""Pictures of fits, flags, searches and losses. They need matplotlib, the extra ``plot``.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .functions import ConvexFunction
from .numerics import Array
from .tables import as_locations, as_outputs

__all__ = ["conjugate", "loss", "outliers", "predictions", "search"]

_FLAGGED_CURVE, _FLAGGED_POINT = "tab:orange", "tab:red"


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
    """
    if isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    n = len(X)
    predicted = model.predict(X, locations=locations).reshape(n, -1)
    places = _places(model, locations, n)
    observed = None if Y is None else _curves(Y, places)
    band = None
    if coverage is not None and hasattr(model, "predict_band"):
        band = np.reshape(
            model.predict_band(X, coverage, pointwise, locations=locations), (2, n, -1)
        )
    ax = _axes(ax)
    for i, order in enumerate(np.argsort(places, axis=1)):
        theta, first = places[i, order], "" if i == 0 else "_"  # "_" keeps it out of the legend
        (line,) = ax.plot(theta, predicted[i, order], label=first + "predicted")
        colour = line.get_color()
        if band is not None:
            label = f"{first}{coverage:.0%} {'pointwise ' if pointwise else ''}band"
            ax.fill_between(theta, *band[:, i, order], color=colour, alpha=0.15, lw=0, label=label)
        if observed is not None:
            ax.plot(theta, observed[i, order], ".", color=colour, ms=4, label=first + "observed")
    return _finish(ax, "location", "value")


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
    model = _tuned(model)
    bad_curves, bad_points = model.outlier_curves_, model.outlier_points_
    places = _places(model, locations, len(bad_curves))
    values, order = _curves(Y, places), np.argsort(places, axis=1)
    theta = np.take_along_axis(places, order, axis=1)
    kept = np.take_along_axis(np.where(bad_points, np.nan, values), order, axis=1)
    ax = _axes(ax)
    for rows, style, name in (
        (~bad_curves, {"color": "0.6", "lw": 0.5, "alpha": 0.4}, "kept curves"),
        (bad_curves, {"color": _FLAGGED_CURVE, "lw": 1.2}, "flagged curves"),
    ):
        if rows.any():
            ax.plot(theta[rows].T, kept[rows].T, **style)[0].set_label(f"{name}: {rows.sum()}")
    if bad_points.any():
        label = f"flagged points: {bad_points.sum()}"
        ax.plot(
            places[bad_points], values[bad_points], ".", color=_FLAGGED_POINT, ms=3, label=label
        )
    low, high = np.nanmin(kept[~bad_curves]), np.nanmax(kept[~bad_curves])
    if reach := high - low:  # an absurd value must not flatten all the rest
        ax.set_ylim(max(ax.get_ylim()[0], low - reach), min(ax.get_ylim()[1], high + reach))
    return _finish(ax, "location", "value")


def search(model: Any, x: str = "gamma", y: str = "lam", *, ax: Any = None) -> Any:
    """The cross-validated error where the search went, at the best of the other parameters.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV
    x, y : str, default="gamma" and "lam"
        Two numeric parameters that were searched.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    model = _tuned(model)
    results = model.cv_results_
    numeric = {
        key.removeprefix("param_"): values
        for key, values in results.items()
        if key.startswith("param_") and values.dtype.kind == "f"
    }
    if x == y or x not in numeric or y not in numeric:
        raise ValueError(
            f"x and y must be two of the numeric parameters searched: {list(numeric)}."
        )
    (xs, columns), (ys, rows) = (np.unique(numeric[name], return_inverse=True) for name in (x, y))
    errors = -results["mean_test_score"]
    surface = np.full((len(ys), len(xs)), np.nan)
    np.fmin.at(surface, (rows, columns), 100 * (errors / max(errors.min(), 1e-300) - 1))
    ax = _axes(ax)
    image = ax.imshow(surface, origin="lower", aspect="auto", cmap="viridis_r")
    ax.figure.colorbar(image, ax=ax, label="error above the best (%)")
    best = model.best_index_
    ax.plot(columns[best], rows[best], "*", color=_FLAGGED_POINT, ms=14, label="chosen")
    ax.set_xticks(range(len(xs)), [f"{value:.2g}" for value in xs], rotation=45, ha="right")
    ax.set_yticks(range(len(ys)), [f"{value:.2g}" for value in ys])
    return _finish(ax, x, y)


def loss(function: ConvexFunction, *, limit: float | None = None, ax: Any = None) -> Any:
    """A function along two rays: a whole curve of one value, and a spike of the same 2-norm.

    Parameters
    ----------
    function : ConvexFunction
    limit : float, optional
        The largest 2-norm shown; by default a few times the function's own thresholds.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    return _profile(function, limit or _limit(function), "residual", ax)


def conjugate(function: ConvexFunction, *, limit: float | None = None, ax: Any = None) -> Any:
    """The conjugate of a function, as in `loss`. Beyond a dotted wall it is infinite.

    Parameters
    ----------
    function, limit, ax
        As in `loss`.

    Returns
    -------
    matplotlib Axes
    """
    return _profile(function.conjugate(), limit or _limit(function) / 2, "dual variable", ax)


def _profile(function: ConvexFunction, limit: float, name: str, ax: Any) -> Any:
    ax, sizes, top = _axes(ax), np.linspace(-limit, limit, 241), 0.0
    for shape, label, style in (
        (np.ones(9), "whole curve", "-"),
        (3 * np.eye(9)[0], "narrow spike", "--"),
    ):
        values = function(np.outer(sizes, shape))
        finite = np.isfinite(values)
        (line,) = ax.plot(sizes, np.where(finite, values, np.nan), style, label=label)
        top = max(top, 1.5 * values[finite].max()) or 1.0
        for edge in np.flatnonzero(np.diff(finite)):  # a dotted wall rises to infinity
            inside = edge if finite[edge] else edge + 1
            ax.vlines(sizes[inside], values[inside], top, color=line.get_color(), linestyle=":")
    ax.locator_params(axis="x", nbins=5)
    ax.set(title=str(function), xlim=(-limit, limit))
    return _finish(ax, f"{name} (signed 2-norm)", "value")


def _limit(function: ConvexFunction) -> float:
    """Four times the largest radius or bound in the function or its conjugate."""
    atoms = [*function.simplify().atoms(), *function.conjugate().simplify().atoms()]
    bounds = [abs(end) for atom in atoms for end in atom.bounds or ()]
    bounds += [getattr(atom, "radius", 0) for atom in atoms]
    return 4 * float(max(bounds)) or 2.0


def _places(model: Any, locations: Any, n: int) -> Array:
    """The location of each entry, on a line."""
    if locations is None and model.grid_ is None:
        raise ValueError("The model has no common grid. Pass locations.")
    if locations is None:
        points = np.broadcast_to(model.grid_, (n, *model.grid_.shape))
    else:
        points = as_locations(locations, n)
    if points.ndim == 3 and points.shape[2] > 1:
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    return points.reshape(n, -1)


def _curves(Y: Any, places: Array) -> Array:
    values = as_outputs(Y)
    values = values.reshape(len(values), -1)
    if values.shape != places.shape:
        raise ValueError(f"Y has shape {values.shape}, but {places.shape} was expected.")
    return values


def _tuned(model: Any) -> Any:
    model = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(model)
    if not hasattr(model, "outlier_curves_"):
        raise TypeError(f"This plot needs a FunctionalRegressorCV, got {type(model).__name__}.")
    return model


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'convfor.plot needs matplotlib. In a clone of convfor, run: pip install ".[plot]"'
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def _finish(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(fontsize="small")
    return ax
