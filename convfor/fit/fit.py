"""The one function that carries out a fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from convfor.fit.audit import resumed, unseen_gap, with_unseen
from convfor.fit.cache import Cache
from convfor.fit.handover import run
from convfor.fit.posing import Posed, pose
from convfor.fit.predictor import Predictor
from convfor.fit.problem.solution import Settings, Solution, Stop, WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.start import carried, towards
from convfor.fit.training import TrainingSet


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
        parts = f"solver={found.solver!r} stopped{where}.", found.reason, found.stop.value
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
    def start(self) -> WarmStart:
        """Where another fit to the same training set can begin."""
        posed, found = self.posed, self.solution
        design, terms = posed.problem.design, None
        if not design.separable:
            matrix, others = design.split(found.coef)
            terms = design.apply(design.join(0 * matrix, others))
        left = posed.inputs.features @ posed.padded(found.coef)
        return WarmStart(left, found.dual, found.state, outputs=posed.outputs.features, terms=terms)


def fit(
    recipe: Recipe, data: TrainingSet, cache: Cache | None = None, start: WarmStart | None = None
) -> Fit:
    """Pose a recipe's problem and solve it. It does not warn: callers read `Fit.converged`.

    ``start`` must come from a fit to the same ``data``.
    """
    return path(recipe, [recipe.lam], data, cache, start)[0]


def path(
    recipe: Recipe,
    lams: Sequence[float],
    data: TrainingSet,
    cache: Cache | None = None,
    start: WarmStart | None = None,
) -> list[Fit]:
    """`fit` for each λ, on one pair of factors. Each fit starts from that of the next larger λ."""
    order = sorted(set(lams), reverse=True)
    least = recipe if order[-1] == recipe.lam else replace(recipe, lam=order[-1])
    shared = pose(least, data, cache, orthogonal=start is not None or len(order) > 1)
    posed = shared.at(order[0])
    last = solved(posed, carried(start, posed) if start and posed.solver.name != "ridge" else None)
    fits, miss, span = {order[0]: last}, np.zeros(()), 1.0
    for before, lam in pairwise(order):
        posed, found, step = shared.at(lam), last.solution, np.log(before / lam)
        guess = towards(posed, WarmStart(found.coef, found.dual, found.state), before * found.coef)
        # A guess tends to miss by as much as the one before.
        last = solved(posed, guess._replace(coef=guess.coef + min(step / span, 1) * miss))
        fits[lam], miss, span = last, last.solution.coef - guess.coef, step or 1.0
    return [fits[lam] for lam in lams]


def solved(posed: Posed, guess: WarmStart | None = None) -> Fit:
    """Solve a problem until its gap for the exact kernels meets ``tol``."""
    recipe = posed.recipe
    settings = Settings(recipe.tol, recipe.max_iter, recipe.cvxpy_solver, recipe.record_history)
    found = run(posed, settings, guess)
    unseen = unseen_gap(posed, found)
    if max(unseen, found.relative_gap) < recipe.tol < found.relative_gap + unseen:
        closer = replace(settings, tol=recipe.tol - unseen)
        again = WarmStart(found.coef, found.dual, found.state, settled=True)
        found = resumed(found, run(posed, closer, again))
    return Fit(posed, with_unseen(found, unseen, posed))
