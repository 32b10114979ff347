"""Names that have moved to `domain`."""

from .domain import as_grid, as_weights, quadrature_weights

__all__ = ["as_grid", "as_weights", "quadrature_weights"]
