"""Carry out a fit: pose the problem, solve it, and make its gap true of the exact kernels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from convfor.fit.memory import conic_program_fits
from convfor.fit.posing import Cache, Posed, pose
from convfor.fit.predictor import Predictor
from convfor.fit.problem.problem import Solution, Stop, WarmStart
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import REFERENCE, RIDGE, SPLITTING
from convfor.fit.start import Basis, on_features, towards
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.composition import linear_maps
from convfor.numerics import Array

# A relative gap is itself computed with rounding errors. Below this, the kernels' are not counted.
_RESOLUTION = 1e-12
_INEXACT_DUALS = (SPLITTING.name, REFERENCE.name)  # they move their dual point into its domain
_LEAST_NOISE = 1e-7  # a numerical proximal map leaves this share of an entry in place of a zero
_LARGE_KERNEL = 1e4  # a kernel whose values stay below this gains little from rescaled inputs


@dataclass(frozen=True)
class Fit:
    """A posed problem and its solution."""

    posed: Posed
    solution: Solution

    @property
    def converged(self) -> bool:
        """Whether the gap meets ``tol``, or a conic solver reports an edited program solved."""
        return self.solution.stop in (Stop.CONVERGED, Stop.UNCERTIFIED)

    @property
    def shortfall(self) -> str:
        """What to tell the user of a fit that has not converged."""
        found = self.solution
        where = f"after {found.n_iter} iterations, short of the solution"
        if not np.isnan(found.gap):
            where = (
                f"at a relative duality gap of {found.relative_gap:.2g} after {found.n_iter} "
                f"iterations, short of tol={self.posed.recipe.tol:g}"
            )
        sentences = f"solver={found.solver!r} stopped {where}.", found.reason, found.stop.value
        return " ".join(filter(None, sentences))

    @property
    def error_bound(self) -> float:
        """The most that a fitted value can differ from the exact solution's.

        P is λ-strongly convex, so ‖h − h*‖² ≤ 2·gap/λ. A value of h − h* is at most that norm
        times the root of the kernel's diagonal.
        """
        return float(np.sqrt(2 * self.solution.gap / self.posed.recipe.lam * self.posed.largest))

    @property
    def dual(self) -> Array:
        """A, with exact zeros where the solver has left rounding in their place.

        A zero lies in a corner of the conjugate. So the gap is linear in the error there, and a
        solver whose dual point is no exact gradient errs by a few times its gap.
        """
        A = self.solution.dual
        sizes = np.abs(A)
        gap = self.solution.relative_gap if self.solution.solver in _INEXACT_DUALS else 0.0
        # Outliers may inflate the largest entry, and a close fit stays far below the usual slope.
        unit = min(sizes.max(), self.posed.problem.size / (self.posed.problem.delta or np.inf))
        limit = unit * min(max(_LEAST_NOISE, 100 * gap), 1e-2)  # `max` passes over a gap of NaN
        small = sizes[(sizes > 0) & (sizes <= 10 * limit)]
        # Entries that are only small grow rarer towards zero. Lost zeros pile up there.
        return np.where(sizes <= limit, 0.0, A) if 2 * np.sum(small <= limit) > small.size else A

    @cached_property
    def predictor(self) -> Predictor:
        """The fitted function."""
        return self.posed.predictor(self.solution.coef)

    @property
    def start(self) -> WarmStart:
        """Where another fit to the same training set can begin, whatever its kernels are."""
        design = self.posed.problem.design
        matrix, others = design.split(self.solution.coef)
        return self.solution.start._replace(
            coef=self.posed.inputs.features @ self.posed.padded(self.solution.coef),
            outputs=self.posed.outputs.features,
            terms=None if design.separable else design.apply(design.join(0 * matrix, others)),
        )


def fit(
    recipe: Recipe, data: TrainingSet, cache: Cache | None = None, start: WarmStart | None = None
) -> Fit:
    """Pose a recipe's problem and solve it. It does not warn: callers read `Fit.converged`.

    ``start`` must come from a fit to the same ``data``.
    """
    posed = pose(recipe, data, cache, orthogonal=start is not None)
    return solved(posed, on_features(start, posed) if start and posed.solver is not RIDGE else None)


def path(recipe: Recipe, lams: Sequence[float], data: TrainingSet) -> list[Fit]:
    """`fit` for each λ, on one pair of factors. Each fit starts from that of the next larger λ."""
    order = sorted(set(lams), reverse=True)
    shared = pose(replace(recipe, lam=order[-1]), data, orthogonal=len(order) > 1)
    fits = {order[0]: solved(shared.at(order[0]))}
    miss = np.zeros(())  # how far the last solution lay from its start
    last_step = 1.0
    for before, lam in pairwise(order):
        posed = shared.at(lam)
        earlier = fits[before].solution
        start = towards(posed, earlier.start, before * earlier.coef)
        # A start tends to miss by as much as the one before, for each step in log λ.
        step = np.log(before / lam)
        fits[lam] = solved(posed, start._replace(coef=start.coef + min(step / last_step, 1) * miss))
        miss = fits[lam].solution.coef - start.coef
        last_step = step or 1.0
    return [fits[lam] for lam in lams]


def refit(recipe: Recipe, data: TrainingSet, basis: Basis | None) -> tuple[Fit, Basis | None]:
    """`fit` after a few rows have come or changed, and the basis for the next such call.

    It keeps the low-rank features of ``basis`` while they serve. They must come from the same
    recipe.
    """
    basis = basis.on(data) if basis else None
    if basis:
        return solved(pose(recipe, data, orthogonal=True, inputs=basis.inputs)), basis
    result = fit(recipe, data)
    # An exact fit has no basis, as each new row is a new feature. Nor has the closed form, which
    # needs features that are exactly orthogonal.
    low_rank = recipe.n_components and recipe.solver != RIDGE.name
    return result, Basis(data.rows, data.X, result.posed.inputs) if low_rank else None


def solved(posed: Posed, start: WarmStart | None = None) -> Fit:
    """Solve a problem until its gap for the exact kernels meets ``tol``."""
    recipe = posed.recipe
    found = _run(posed, recipe, start)
    rounding = rounding_gap(posed, found)
    if not rounding:
        return Fit(posed, found)
    if max(rounding, found.relative_gap) < recipe.tol < found.relative_gap + rounding:
        closer = replace(recipe, tol=recipe.tol - rounding)
        found = _run(posed, closer, found.start._replace(settled=True)).after(found)
    total = found.relative_gap + rounding
    cause = Stop.ROUNDING if posed.largest > _LARGE_KERNEL else Stop.STEEP
    found = replace(
        found,
        gap=found.gap + rounding * found.divisor,
        relative_gap=total,
        stop=cause if rounding > recipe.tol / 2 and total > recipe.tol else found.stop,
        history=None if found.history is None else found.history + np.array([0, rounding]),
    )
    return Fit(posed, found)


def _run(posed: Posed, recipe: Recipe, start: WarmStart | None) -> Solution:
    """Run the chosen solver. Under "auto" it hands a small, slow problem over to CVXPY.

    If CVXPY does not converge either, the first solver goes on from where it stopped.
    """
    problem = posed.problem
    steps = _handover_steps(posed)
    if steps < np.inf and start and start.settled and start.state == REFERENCE.name:
        return replace(REFERENCE.run(problem, recipe, start), state=REFERENCE.name)
    first = second = posed.solver.run(problem, recipe, start, budget=steps)
    if steps == np.inf or first.stop is Stop.CONVERGED:
        return first
    with suppress(ValueError):  # the conic solver failed
        second = replace(REFERENCE.run(problem, recipe), state=REFERENCE.name).after(first)
    if second.stop is Stop.CONVERGED:
        return second
    third = posed.solver.run(problem, recipe, first.start).after(second)
    return min(third, second, key=lambda found: found.relative_gap)


def _handover_steps(posed: Posed) -> float:
    """The least that CVXPY would take, in steps of a fast solver; infinity if it is no option."""
    recipe = posed.recipe
    if recipe.solver != "auto" or recipe.max_iter or posed.solver in (RIDGE, REFERENCE):
        return np.inf
    n, m = posed.problem.Y.shape
    input_rank, output_rank = posed.problem.design.ranks
    n_coefficients = n * output_rank * (input_rank + m)
    n_coefficients += n * m * sum(term.features.rank for term in posed.terms)
    n_coefficients += n * m * sum(M.density for M in linear_maps(posed.problem.loss))
    if n * m > recipe.max_cvxpy_size or not conic_program_fits(n_coefficients, recipe.max_memory):
        return np.inf
    # SCS takes as long as 30 steps for any program, and one more for 50 non-zero coefficients.
    # The exponential cones of a likelihood take three times as long.
    return (30 + n_coefficients // 50) * (3 if posed.problem.loss.likelihood else 1)


def rounding_gap(posed: Posed, solution: Solution) -> float:
    """A bound on what the kernels' rounding errors add to the relative gap.

    The solvers work on features, and cannot see those errors. A factor stops at pivots that are
    rounding errors of the kernel's largest value, and leaves out some E. That adds ⟨B, EB⟩ / 2λ to
    the gap, with B = Ω∘A. The term is negligible in an ordinary fit. It dominates where one input,
    such as a column of Unix times, is many orders of magnitude larger than the others.
    """
    if not (np.isfinite(solution.gap) and solution.divisor > 0):
        return 0.0
    inputs = posed.inputs
    outputs = posed.outputs
    unit = 2 * posed.problem.lam * solution.divisor
    # Each side's bound starts out cheap, and is sharpened until it is far below tol.
    enough = max(0.1 * posed.recipe.tol, _RESOLUTION) * unit / 2
    B = posed.problem.weights.weigh(solution.dual)
    energy = float(np.vdot(B, solution.dual))
    total = 0.0
    if inputs.unseen is not None:
        total = energy * posed.gram.mean_unseen(inputs) * posed.side.largest
        if total > enough:
            scores = posed.side.features(outputs).contract(B)
            total = min(total, posed.gram.missed(inputs, scores.__getitem__, enough))
    if outputs.unseen is not None:
        # For the many small input features, the bound from their spectrum is good enough.
        bounds = energy * posed.side.gram.mean_unseen(outputs) * inputs.spectrum
        large = int(np.count_nonzero(bounds[::-1].cumsum() > enough / 2))
        total += float(bounds[large:].sum())
        if large:
            sharper = posed.side.missed(outputs, B, inputs.features[:, :large], enough / 2)
            total += min(float(bounds[:large].sum()), sharper)
    return max(total / unit - _RESOLUTION, 0.0)
