"""One fit across the workers of a Dask cluster. Dask is imported only when it is used."""

from ..tables import is_lazy
from .arrays import predict, score
from .rounds import fit, refusal

__all__ = ["fit", "is_lazy", "predict", "refusal", "score"]
