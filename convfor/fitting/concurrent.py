"""The features of a kernel's concurrent terms, which join the separable ones in one problem."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..domain import Domain
from ..linalg.concurrent import ConcurrentMap, concurrent_map
from ..numerics import Array
from .outputs import spare_memory
from .recipe import Recipe
from .training import TrainingSet

_COPIES = 4  # of Ψ, while its Hessian is formed


@dataclass(frozen=True)
class ConcurrentFeatures:
    """Ψ(x, θ) of all concurrent terms side by side, each scaled by the root of its factor."""

    maps: tuple[ConcurrentMap, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe, data: TrainingSet) -> ConcurrentFeatures:
        """Those of a recipe on a training set; or a refusal, if they cannot be fitted."""
        if not (terms := recipe.concurrent):
            return cls()
        if recipe.n_basis:
            raise ValueError("n_basis needs a kernel without Concurrent. Leave n_basis=None.")
        if (needed := memory_for(data, sum(t.n_components for _, t in terms))) > spare_memory(
            recipe, data
        ):
            raise ValueError(
                f"Concurrent needs {8 * needed / 1e9:.3g} GB for these curves, beyond max_memory="
                f"{recipe.max_memory:.3g} bytes. Lower its n_components, or raise max_memory."
            )
        return cls(
            tuple(concurrent_map(t, data.inputs, data.domain, factor) for factor, t in terms)
        )

    def __call__(self, X: Array, domain: Domain) -> Array:
        """An n × m × q array."""
        parts = [each(X, domain) for each in self.maps] or [np.empty((len(X), domain.width, 0))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def functions(self, coefficients: Array) -> tuple[ConcurrentMap, ...]:
        """The fitted terms, as a predictor holds them."""
        if not self.maps:
            return ()
        ends = np.cumsum([each.features.rank for each in self.maps], dtype=int)
        return tuple(map(ConcurrentMap.combined, self.maps, np.split(coefficients, ends)))


def memory_for(data: TrainingSet, rank: int) -> int:
    """How many numbers a fit holds for so many concurrent features."""
    return _COPIES * data.Y.size * rank
