"""The picture of a contrast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convfor.plot.common import as_text, axes_for, labelled, mark_locations
from convfor.tuned.effects.contrast import Contrast

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def contrast(result: Contrast, *, ax: Axes | None = None) -> Axes:
    """The estimate and its band, with a bar under each stretch where the band excludes zero.

    Parameters
    ----------
    result : what a model's ``contrast`` returned
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV, plot
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(30, 10, n_features=2, noise=0.1, random_state=0)
    >>> ax = plot.contrast(FunctionalRegressorCV().fit(X, Y).contrast(0))
    """
    if not isinstance(result, Contrast):
        raise TypeError(
            f"Pass the result of model.contrast(variable), got {type(result).__name__}. With "
            "several outputs, pick one by its name."
        )
    if result.locations.ndim > 1:
        raise ValueError("Only curves on a line can be drawn. Reshape a surface, and use imshow.")
    ax, order, places = axes_for(ax), np.argsort(result.locations), result.locations
    ax.axhline(0, color="0.4", lw=0.8)
    tables = [table.to_numpy()[:, order] for table in (result.estimate, result.lower, result.upper)]
    for k, (level, estimate, *edges) in enumerate(zip(result.estimate.index, *tables, strict=True)):
        label = "for each unit"
        if result.reference is not None:
            label = f"{as_text(level, 20)} − {as_text(result.reference, 20)}"
        ax.plot(places[order], estimate, color=f"C{k}", label=label)
        ax.fill_between(places[order], *edges, color=f"C{k}", alpha=0.18, lw=0)
    low, high = ax.get_ylim()
    for k, run in result.runs():
        height = [low - 0.03 * k * (high - low)] * 2
        ax.plot(places[run[[0, -1]]], height, color=f"C{k}", lw=4, marker="s", ms=3)
    mark_locations(ax, places, list(result.estimate.columns))
    band = (
        f"{'simultaneous' if result.simultaneous else 'pointwise'} {100 * result.coverage:g} % band"
    )
    test = "p < 0.001" if result.p_value < 0.001 else f"p = {result.p_value:.2g}"
    ax.set_title(f"{as_text(result.variable)}: {test}, {band}", loc="left", fontsize="medium")
    labelled(ax, "location", "difference")
    if len(result.estimate) > 2:
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax
