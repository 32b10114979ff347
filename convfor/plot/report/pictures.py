"""The axes of the report's pictures, which all name locations as Y's columns do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convfor.plot.common import mark_locations, new_axes
from convfor.tuned.model import FittedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_along(model: FittedModel, width: float, height: float) -> Axes:
    """Axes of so many inches, with the locations from left to right."""
    schema, small = model.tables.y, width < 4
    ax = new_axes(width, height, None if small else "constrained")
    if small:  # working out the margins would take most of the time of a small picture
        ax.set_position((0.17, 0.14, 0.78, 0.78))
        ax.tick_params(labelsize="small")
        ax.locator_params(nbins=4)
        ax.ticklabel_format(axis="y", scilimits=(-3, 4))
    if schema.grid and schema.grid.dimension == 1:
        mark_locations(ax, schema.grid.points[:, 0], schema.labels, 4 if small else 8)
    return ax
