"""Where curves are observed: their locations, the measure on them, and how times are counted."""

from .domains import Domain, Grid, OwnLocations, distinct_points
from .quadrature import as_grid, as_weights, quadrature_weights
from .ruler import Ruler, read_points

__all__ = [
    "Domain",
    "Grid",
    "OwnLocations",
    "Ruler",
    "as_grid",
    "as_weights",
    "distinct_points",
    "quadrature_weights",
    "read_points",
]
