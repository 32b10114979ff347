"""Pictures of how a search and a solver went."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from convfor.plot.common import Axes, as_text, axes_for, heat_map, labelled, last_step
from convfor.tuned.model import tuned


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
    errors = -results["mean_test_score"]
    excess = pd.Series(100 * (errors / max(errors.min(), 1e-300) - 1))
    surface = excess.groupby([numeric[y], numeric[x]], dropna=False).min().unstack()
    table = surface.rename(index="{:.2g}".format, columns="{:.2g}".format)
    bar = {"label": "error above the best (%)"}
    ax = heat_map(table, ax, len(table), bar, origin="lower", cmap="viridis_r")
    ax.tick_params("x", labelrotation=45)
    best = model.best_index_
    spot = surface.columns.get_loc(numeric[x][best]), surface.index.get_loc(numeric[y][best])
    ax.plot(*spot, "*", color="tab:red", ms=14, label="chosen")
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
