"""The terms of a design beside K_X ⊗ K_Θ. Each has its own features at every entry of Y."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.domains import Domain
from convfor.fit.linalg.concurrent import ConcurrentMap, concurrent_map
from convfor.fit.memory import concurrent_memory, spare_memory
from convfor.fit.predictor import Term
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.kernels.concurrent import summands
from convfor.numerics import Array


@dataclass(frozen=True)
class Terms:
    """Ψ(x, θ) of all such terms side by side, each scaled by the root of its factor."""

    maps: tuple[ConcurrentMap, ...] = ()
    largest: float = 0.0  # what they add to the diagonal of the kernel, at most

    @classmethod
    def of(cls, recipe: Recipe, data: TrainingSet) -> Terms:
        """Those of a recipe on a training set; or a refusal, if they cannot be fitted."""
        terms = summands(recipe.kernel)[1]
        if terms and recipe.n_basis:
            raise ValueError("n_basis needs a kernel without Concurrent. Leave n_basis=None.")
        needed = concurrent_memory(data, sum(term.n_components for _, term in terms))
        if terms and needed > spare_memory(recipe, data):
            raise ValueError(
                f"Concurrent needs {8 * needed / 1e9:.3g} GB for these curves, beyond max_memory="
                f"{recipe.max_memory:.3g} bytes. Lower its n_components, or raise max_memory."
            )
        maps = (concurrent_map(term, data.inputs, data.domain, factor) for factor, term in terms)
        return cls(tuple(maps), sum(factor for factor, _ in terms))

    @property
    def rank(self) -> int:
        """The number q of their features."""
        return sum(each.features.rank for each in self.maps)

    def __call__(self, X: Array, domain: Domain) -> Array:
        """An n × m × q array."""
        parts = [each(X, domain) for each in self.maps] or [np.empty((len(X), domain.width, 0))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def functions(self, coefficients: Array) -> tuple[Term, ...]:
        """The fitted terms, as a predictor holds them."""
        if not self.maps:
            return ()
        ends = np.cumsum([each.features.rank for each in self.maps], dtype=int)
        return tuple(map(ConcurrentMap.combined, self.maps, np.split(coefficients, ends)))
