"""One fit across the workers of a Dask cluster. Dask is imported only when it is used."""

from .arrays import is_lazy, predict, score
from .rounds import fit, refusal

__all__ = ["fit", "is_lazy", "predict", "refusal", "score"]
