"""Features that are exact at more inputs and locations than those that carry weight."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.data.domains import Grid, distinct_points
from convfor.fit.posing import Posed, pose
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import REFERENCE
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.norms import SquaredNorm
from convfor.kernels.base import Kernel
from convfor.kernels.given import Precomputed
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array


@dataclass(frozen=True, eq=False)
class _AlreadyBound(Kernel):
    """A kernel that keeps the widths and scales of an earlier binding."""

    kernel: Kernel

    def bind(self, points: TrainingPoints) -> Kernel:
        return self.kernel

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)


def pose_exactly(recipe: Recipe, data: TrainingSet) -> Posed:
    """The problem as the reference solver gets it: on explicit features, with none left out."""
    return pose(recipe.updated(solver=REFERENCE.name, max_cvxpy_size=np.inf), data)


def widened(posed: Posed, X: Array, grid: Grid | None) -> Posed:
    """The same kernels, factored at all of ``X`` and also on the ``grid``.

    The representer theorem then covers every value there. Only the result's features mean
    anything; its own problem is a stand-in. A low rank is its own model, and stays as it is.
    """
    recipe, data = posed.recipe, posed.data
    if recipe.n_components or recipe.n_output_components:
        return posed
    if data.domain.shared:
        assert grid is not None
        measure = np.where(grid.measure > 0, grid.measure, data.domain.measure.min())
        grid = replace(grid, measure=measure)
    else:
        points = data.points if grid is None else np.vstack([data.points, grid.points])
        grid = Grid.of(distinct_points(points)[0])
    n = len(X)
    everywhere = replace(
        data.sample,
        X=X,
        Y=np.zeros((n, grid.width)),
        sample_weight=np.ones(n),
        domain=grid,
        ids=np.arange(n),
        entry_weight=None,
    )
    same = replace(recipe, loss=SquaredNorm(), max_cvxpy_size=np.inf)
    if recipe.kernel != Precomputed():
        kernel = _AlreadyBound(posed.inputs.map.kernel)
        same = replace(same, kernel=kernel, fit_intercept=False)
    if not recipe.output_kernel.grid_only:
        same = replace(same, output_kernel=_AlreadyBound(posed.side.kernel))
    wide = pose(same, TrainingSet(everywhere))
    design = wide.problem.design.with_terms(posed.terms(X[:1], grid))  # they hold anywhere
    problem = replace(wide.problem, design=design)
    return replace(
        posed,
        problem=problem,
        inputs=wide.inputs,
        outputs=wide.outputs,
        side=wide.side,
        largest=wide.largest,
    )


def output_features(posed: Posed, points: Array) -> Array:
    """Φ_Θ at any points that the model can predict at, a row for each."""
    matrix, outputs = posed.side.for_prediction(posed.outputs, np.eye(len(posed.outputs.spectrum)))
    return outputs(points) @ matrix.T
