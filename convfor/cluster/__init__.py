"""One fit across the workers of a Dask cluster. Dask is imported only when it is used."""

from ..tables import is_lazy
from .arrays import score, weighted_blocks
from .methods import blockwise
from .rounds import check, draw, fit, refusal

__all__ = ["blockwise", "check", "draw", "fit", "is_lazy", "refusal", "score", "weighted_blocks"]
