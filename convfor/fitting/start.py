"""Warm starts."""

from __future__ import annotations

from typing import NamedTuple

from scipy.sparse import sparray

from ..numerics import Array
from .posing import Posed


class Start(NamedTuple):
    """An earlier solution on the same training set, in terms that outlive its features."""

    left: Array  # its values at the points are left·rightᵀ
    right: Array | sparray
    dual: Array

    def coefficients(self, posed: Posed) -> Array | None:
        """Coefficients near that solution; None with further terms, of which it knows nothing.

        Its values fix the directions in which the loss is stiff, and its dual those in which λ is.
        """
        problem, data = posed.problem, posed.data
        design = problem.design
        if not design.separable:
            return None
        projected = (design.inputs.T * data.weights.curves) @ self.left
        overlap = self.right.T @ (posed.outputs.features * data.point_weights[:, None])
        projected = (projected @ overlap)[:, : design.ranks[1]]
        pull = design.split(problem.delta * problem.pullback(self.dual))[0]
        return (projected + pull) / (design.spectrum + problem.lam * problem.delta)
