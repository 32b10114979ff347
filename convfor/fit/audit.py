"""What the kernels' rounding errors add to the gap, which the solvers cannot see.

A factor stops at pivots that are rounding errors of the kernel's largest value, and leaves out
some E. That adds ⟨B, EB⟩ / 2λ to the gap, with B = Ω∘A. It is nothing in an ordinary fit, and
everything where a column of Unix times drowns the others.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.fit.posing import Posed
from convfor.fit.problem.solution import Solution, Stop
from convfor.numerics import Array

# A relative gap is itself computed with rounding errors. Below this, the kernels' are not counted.
_RESOLUTION = 1e-12
_AMBITION = 0.1  # a bound is sharpened until it is below this share of tol
_SCALED = 1e4  # a kernel whose values stay below this gains little from rescaled inputs


def unseen_gap(posed: Posed, solution: Solution) -> float:
    """A bound on what the solver's relative gap leaves out."""
    if not (np.isfinite(solution.gap) and solution.objective > 0):
        return 0.0
    problem, inputs, outputs = posed.problem, posed.inputs, posed.outputs
    unit, weights = 2 * problem.lam * _divisor(solution), problem.weights
    enough = max(_AMBITION * posed.recipe.tol, _RESOLUTION) * unit / 2
    B = weights.weigh(solution.dual)
    energy, total = float(np.vdot(B, solution.dual)), 0.0
    if inputs.unseen is not None:
        bound = energy * posed.gram.mean_unseen(inputs) * posed.side.largest
        if bound > enough:
            scores = posed.side.features(outputs).contract(B)
            bound = min(bound, posed.gram.missed(inputs, scores.__getitem__, enough))
        total += bound
    if outputs.unseen is not None:
        # For the many small input features, the bound from their spectrum is good enough.
        bounds = energy * posed.side.gram.mean_unseen(outputs) * inputs.spectrum
        large = int(np.count_nonzero(bounds[::-1].cumsum() > enough / 2))
        total += float(bounds[large:].sum())
        if large:
            sharper = posed.side.missed(outputs, B, inputs.features[:, :large], enough / 2)
            total += min(float(bounds[:large].sum()), sharper)
    return max(total / unit - _RESOLUTION, 0.0)


def with_unseen(solution: Solution, unseen: float, posed: Posed) -> Solution:
    """The solution with its gap for the exact kernels, and the verdict on that."""
    if not unseen:
        return solution
    relative_gap, history = solution.relative_gap + unseen, solution.history
    tol, cause = posed.recipe.tol, Stop.ROUNDING if posed.largest > _SCALED else Stop.STEEP
    return replace(
        solution,
        gap=solution.gap + unseen * _divisor(solution),
        relative_gap=relative_gap,
        stop=cause if unseen > tol / 2 and relative_gap > tol else solution.stop,
        history=None if history is None else history + np.array([0, unseen]),
    )


def resumed(first: Solution, second: Solution) -> Solution:
    """One solution for two runs, of which the second began where the first ended."""
    history: Array | None = None
    if first.history is not None and second.history is not None:
        history = np.vstack([first.history, second.history + np.array([first.history[-1, 0], 0])])
    return replace(second, n_iter=first.n_iter + second.n_iter, history=history)


def _divisor(solution: Solution) -> float:
    """What the relative gap is relative to."""
    known = solution.gap > 0 and 0 < solution.relative_gap < np.inf
    return solution.gap / solution.relative_gap if known else solution.objective
