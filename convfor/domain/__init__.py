"""Where curves are observed: their locations, the measure on them, and how times are counted."""

from .domains import Domain, Grid, OwnLocations, distinct_points
from .quadrature import as_weights, even_grid, quadrature_weights
from .ruler import Ruler, read_points

__all__ = [
    "Domain",
    "Grid",
    "OwnLocations",
    "Ruler",
    "even_grid",
    "as_weights",
    "distinct_points",
    "quadrature_weights",
    "read_points",
]
