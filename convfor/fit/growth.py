"""Refit after a few rows have come or changed: keep the features, and start from the solution."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import sparray

from convfor.fit.fit import Fit, fit, solved
from convfor.fit.linalg.factor import Factor, FeatureMap
from convfor.fit.linalg.gram import Gram
from convfor.fit.posing import pose
from convfor.fit.predictor import GridOnly
from convfor.fit.problem.solution import WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.start import overlap
from convfor.fit.training import TrainingSet
from convfor.numerics import Array

# The features are chosen anew once the rows that had no say in them are this share of all rows,
# or of all that the features miss of the kernel.
_STALE = 0.1
_EXACT = 1e-9  # features that miss less than this share of the kernel count as missing so much


@dataclass(frozen=True, eq=False)
class Basis:
    """What a low-rank fit leaves for the next. Copies share it, and it is pickled as None."""

    rows: Array  # of the sample, one for each row of features
    X: Array
    inputs: Factor
    scores: Array  # the solution is features · scores · outputsᵀ at the points
    outputs: FeatureMap | GridOnly
    stale: float

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Basis:
        return self

    @classmethod
    def of(cls, result: Fit, stale: float = 0.0) -> Basis | None:
        """That of a fit. An exact fit has none, as each new row would be one more feature."""
        posed = result.posed
        if not posed.recipe.n_components or posed.recipe.solver == "ridge":
            return None
        solution = posed.side.for_prediction(posed.outputs, posed.padded(result.solution.coef))
        return cls(posed.data.rows, posed.data.X, posed.inputs, *solution, stale)

    def on(self, data: TrainingSet) -> Basis | None:
        """The same features at other training rows, or None if they no longer serve."""
        old, weights = self.inputs, data.weights.curves
        if data.X.shape[1] != self.X.shape[1]:
            return None
        known = np.searchsorted(self.rows, data.rows).clip(max=len(self.rows) - 1)
        fresh = np.flatnonzero((self.X[known] != data.X).any(axis=1))
        share, missed, stale = weights[fresh], np.zeros(len(fresh)), self.stale
        if stale + share.sum() > _STALE:
            return None
        added = old.map(data.X[fresh]) if len(fresh) else old.features[:0]
        if len(fresh):
            gram = Gram(old.map.kernel, data.X[fresh], share, "kernel")
            missed = (gram.diagonal - np.einsum("ij,ij->i", added, added)).clip(0)
            usual = max(old.residual, _EXACT * old.spectrum.sum(), 1e-300)
            if (stale := stale + float(share @ np.maximum(missed / usual, 1))) > _STALE:
                return None
        features = old.features.T.take(known, axis=1).T
        features[fresh] = added
        spectrum = np.einsum("ij,ij,i->j", features, features, weights)
        residual = float((1 - share.sum()) * old.residual + share @ missed)
        inputs = Factor(features, spectrum, old.map, residual)
        return replace(self, rows=data.rows, X=data.X, inputs=inputs, stale=stale)


def refit(recipe: Recipe, data: TrainingSet, basis: Basis | None) -> tuple[Fit, Basis | None]:
    """`fit`, and what the next call can begin with. ``basis`` must come from the same recipe."""
    if not (basis := basis and basis.on(data)):
        return (result := fit(recipe, data)), Basis.of(result)
    posed, guess = pose(recipe, data, orthogonal=True, inputs=basis.inputs), None
    if posed.problem.design.separable:
        right: Array | sparray = data.at_points(basis.outputs)
        coef = basis.scores @ overlap(right, posed) / posed.outputs.spectrum.clip(1e-300)
        guess = WarmStart(coef)
    return (result := solved(posed, guess)), Basis.of(result, basis.stale)
