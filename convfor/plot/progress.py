"""Pictures of how a search and a solver went."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from convfor.plot.common import FLAGGED_POINT, as_text, axes_for, labelled, last_step
from convfor.tuned.model import tuned

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def search(
    model: BaseEstimator, x: str = "gamma", y: str = "lam", *, ax: Axes | None = None
) -> Axes:
    """The cross-validated error where the search went, at the best of the other parameters.

    Parameters
    ----------
    model : fitted FunctionalRegressorCV
    x, y : str, default="gamma" and "lam"
        Two numeric parameters that were searched.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(20, 10, noise=0.1, random_state=0)
    >>> ax = plot.search(FunctionalRegressorCV().fit(X, Y))
    """
    model = last_step(model)[0]
    tuned(model)  # refuses a model that has not searched
    results = model.cv_results_
    numeric = {
        key.removeprefix("param_"): values
        for key, values in results.items()
        if key.startswith("param_") and values.dtype.kind == "f"
    }
    if x == y or x not in numeric or y not in numeric:
        raise ValueError(f"x and y must be two of the numeric parameters searched: {[*numeric]}.")
    xs, columns = np.unique(numeric[x], return_inverse=True)
    ys, rows = np.unique(numeric[y], return_inverse=True)
    errors = -results["mean_test_score"]
    surface = np.full((len(ys), len(xs)), np.nan)
    np.fmin.at(surface, (rows, columns), 100 * (errors / max(errors.min(), 1e-300) - 1))
    ax = axes_for(ax)
    image = ax.imshow(surface, origin="lower", aspect="auto", cmap="viridis_r")
    ax.figure.colorbar(image, ax=ax, label="error above the best (%)")
    best = model.best_index_
    ax.plot(columns[best], rows[best], "*", color=FLAGGED_POINT, ms=14, label="chosen")
    ax.set_xticks(range(len(xs)), [f"{value:.2g}" for value in xs], rotation=45, ha="right")
    ax.set_yticks(range(len(ys)), [f"{value:.2g}" for value in ys])
    return labelled(ax, x, y)


def convergence(*runs: BaseEstimator, ax: Axes | None = None) -> Axes:
    """The relative duality gap of solvers against time.

    Parameters
    ----------
    *runs : FunctionalRegressor or CrossCheck
        Models fitted with ``record_history=True``, or the report of `cross_check`. A solver with
        no history, such as your own, is one point.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Huber, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(20, 10, noise=0.1, random_state=0)
    >>> ax = plot.convergence(FunctionalRegressor(Huber(0.1), record_history=True).fit(X, Y))
    """
    histories = []
    for run in runs:
        if hasattr(run, "results"):
            histories += [(row.solver, row.history) for row in run.results]
        elif getattr(run, "history_", None) is not None:
            histories.append((run.solver_, run.history_))
        else:
            raise ValueError("The model has no history. Fit it with record_history=True.")
    ax = axes_for(ax)
    for name, history in histories:
        seconds, gaps = np.transpose(history)
        ax.loglog(seconds, gaps.clip(1e-17), "o-", markevery=[-1], label=as_text(name))
    return labelled(ax, "seconds", "relative duality gap")
