"""The one function that carries out a fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..problem import Settings, Solution, Stop
from .audit import resumed, unseen_gap, with_unseen
from .cache import Cache
from .posing import Posed, pose
from .predictor import Predictor
from .recipe import Recipe
from .start import Start
from .training import TrainingSet


@dataclass(frozen=True)
class Fit:
    """A posed problem and its solution."""

    posed: Posed
    solution: Solution

    @property
    def converged(self) -> bool:
        """Whether the gap meets the recipe's ``tol``, or another program vouches for the fit."""
        return self.solution.stop in (Stop.CONVERGED, Stop.UNCERTIFIED)

    @property
    def shortfall(self) -> str:
        """What to tell the user of a fit that has not converged."""
        found, tol = self.solution, self.posed.recipe.tol
        gap = f" at a relative duality gap of {found.relative_gap:.2g}"
        where = f"after {found.n_iter} iterations, short of "
        where = f" {where}the solution" if np.isnan(found.gap) else f"{gap} {where}tol={tol:g}"
        parts = f"solver={self.posed.solver.name!r} stopped{where}.", found.reason, found.stop.value
        return " ".join(filter(None, parts))

    @property
    def error_bound(self) -> float:
        """The most that a fitted value can differ from the exact solution's."""
        return float(np.sqrt(2 * self.solution.gap / self.posed.recipe.lam * self.posed.largest))

    @cached_property
    def predictor(self) -> Predictor:
        """The fitted function."""
        return self.posed.predictor(self.solution.coef)

    @property
    def start(self) -> Start:
        """Where another fit to the same training set can begin."""
        posed = self.posed
        left = posed.inputs.features @ posed.padded(self.solution.coef)
        return Start(left, posed.outputs.features, self.solution.dual)


def fit(
    recipe: Recipe, data: TrainingSet, cache: Cache | None = None, start: Start | None = None
) -> Fit:
    """Pose a recipe's problem and solve it. It does not warn: callers read `Fit.converged`.

    ``start`` must come from a fit to the same ``data``.
    """
    posed = pose(recipe, data, cache, orthogonal=start is not None)
    settings = Settings(recipe.tol, recipe.max_iter, recipe.cvxpy_solver, recipe.record_history)
    first = start.coefficients(posed) if start else None
    solution = posed.solver.run(posed.problem, settings, first)
    unseen = unseen_gap(posed, solution)
    if (
        unseen <= recipe.tol / 2
        and solution.relative_gap <= recipe.tol < solution.relative_gap + unseen
    ):
        closer = replace(settings, tol=recipe.tol - unseen)
        solution = resumed(solution, posed.solver.run(posed.problem, closer, solution.coef))
    return Fit(posed, with_unseen(solution, unseen, recipe.tol))
