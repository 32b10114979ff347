"""The client's side of a fit: it poses the problem on a sample, and descends on the workers' sums.

Only the coefficients C and their gradient travel in each round. The blocks stay on the workers,
and Dask builds again any that are lost with one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from convfor.data.sample import Sample, TableSchema
from convfor.data.tables import Table
from convfor.fit.cluster import blocks
from convfor.fit.cluster.arrays import delayed, map_blocks, weighted_blocks
from convfor.fit.fit import Fit
from convfor.fit.intercept import find_targets
from convfor.fit.posing import pose
from convfor.fit.problem.certificate import Sums
from convfor.fit.problem.problem import Monitor, Problem, Solution
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import LBFGS
from convfor.fit.solvers.lbfgs import InverseHessian, descend
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.convolution import as_envelope
from convfor.functions.losses import loss_on
from convfor.kernels.given import Precomputed
from convfor.numerics import Array

if TYPE_CHECKING:
    from dask.array import Array as LazyArray
    from dask.delayed import Delayed

_MAX_ITER = 2000
_SAMPLE = 10_000  # curves, on which the problem is posed
_SAMPLE_FOR_EACH_FEATURE = 10  # curves; the larger of the two numbers holds
_FAN_IN = 8  # sums that one task adds

Reader = Callable[[Array, Array, Array], tuple[Sample, TableSchema]]


def fit(
    recipe: Recipe, read: Reader, X: Table, Y: Table, sample_weight: Table | None
) -> tuple[Fit, TableSchema, LazyArray, float]:
    """Fit Dask arrays. ``read`` turns rows of X, Y and the weights into a sample.

    Returns the fit, which was posed on a sample and solved on all rows; the sample's schema; the
    dual variables of all rows; and the share of those that are zero.
    """
    import dask

    arrays = weighted_blocks(recipe.n_components or 0, X, Y, sample_weight)
    measure = check(recipe, read, arrays)
    recipe = recipe.updated(solver=LBFGS.name)
    least = _SAMPLE // 10 if recipe.has_terms else _SAMPLE  # those have features for each entry
    count = max(least, _SAMPLE_FOR_EACH_FEATURE * (recipe.n_components or 0))
    masses, drawn = draw(arrays, measure, count)
    sample, tables = read(*drawn)
    posed = pose(recipe, TrainingSet(sample), orthogonal=True)

    # Each worker turns its blocks into features once, and holds them through all rounds.
    constants = blocks.Shared.of(posed, tables.x)
    shared = dask.delayed(constants, traverse=False)
    prepare = dask.delayed(blocks.prepare)
    weighted = [block for block, mass in zip(delayed(arrays), masses, strict=True) if mass]
    held = dask.persist(*(prepare(shared, *block[:3]) for block in weighted))
    shares = [mass / sum(masses) for mass in masses if mass]
    top = max(dask.compute(*map(dask.delayed(blocks.largest_kernel), held)))
    # The kernel's largest value is that of all rows, in place of the sample's.
    neglected = 0.0 if recipe.n_output_components else posed.outputs.residual * top
    largest = posed.largest + (top - posed.gram.largest) * posed.side.largest
    problem = replace(posed.problem, neglected=neglected)

    def evaluate(C: Array) -> Solution:
        point = dask.delayed(C)
        parts = [
            dask.delayed(blocks.sums)(shared, block, point, share)
            for block, share in zip(held, shares, strict=True)
        ]
        return _total(parts).solution(problem, C)

    solution = _minimise(problem, recipe, evaluate, len(arrays[0]) / len(sample.Y))
    C = dask.delayed(solution.coef)
    counts = dask.compute(*(dask.delayed(blocks.count_active)(shared, block, C) for block in held))
    active, observed = np.sum(counts, axis=0)
    # The dual is built from the user's own arrays, so that the workers can let the blocks go.
    (dual,) = map_blocks(blocks.dual, (constants, solution.coef), arrays, (sample.Y,))
    result = Fit(replace(posed, largest=largest), solution)
    return result, tables, dual, float(1 - active / observed)


def check(recipe: Recipe, read: Reader, arrays: list[LazyArray]) -> Array:
    """Refuse what cannot be fitted, before anything is computed. Returns the grid's measure."""
    if not recipe.n_components:
        raise refusal("needs n_components, such as 100, since no worker sees all pairs of inputs")
    if recipe.solver not in ("auto", LBFGS.name):
        raise refusal(f"takes solver='auto' or {LBFGS.name!r} only")
    if recipe.kernel == Precomputed():
        raise refusal("cannot take kernel='precomputed'")
    if recipe.n_basis:
        raise refusal("takes n_output_components in place of n_basis")
    # Two made-up rows meet every other check of a fit.
    trial = TrainingSet(read(*(np.ones((2, *array.shape[1:])) for array in arrays))[0])
    if as_envelope(loss_on(recipe.loss, find_targets(recipe, trial, None).sites)) is None:
        raise refusal(
            f"needs a smooth loss with a known gradient, and {recipe.loss!r} is not one. Use "
            "SquaredNorm() | g, where g has a proximal map"
        )
    pose(replace(recipe.updated(solver=LBFGS.name), random_state=None), trial)
    return trial.sample.domain.measure


def draw(
    arrays: list[LazyArray], measure: Array, count: int, at_random: bool = False
) -> tuple[tuple[float, ...], list[Array]]:
    """The weight of each block, and about ``count`` rows of X, Y and the weights from all."""
    import dask

    share = count / len(arrays[0])
    survey = dask.delayed(blocks.survey)
    pairs = zip(delayed(arrays), arrays[0].chunks[0], strict=True)
    surveys = [survey(*each, measure, int(np.ceil(share * n)), at_random) for each, n in pairs]
    masses, *parts = zip(*dask.compute(*surveys), strict=True)
    if not sum(masses):
        raise ValueError("Y has no observed value to fit: all of it is NaN or has zero weight.")
    return masses, list(map(np.concatenate, parts))


def _total(parts: list[Delayed]) -> Sums:
    """Add the sums up in a fixed tree on the workers, so that the client receives only one."""
    import dask

    while len(parts) > 1:
        groups = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(reduce)(Sums.plus, group) for group in groups]
    return parts[0].compute(optimize_graph=False)


def _minimise(
    problem: Problem, recipe: Recipe, evaluate: Callable[[Array], Solution], thinning: float
) -> Solution:
    """Descend from a rough fit to the sample, whose Hessian also serves for all rows.

    ``thinning`` is the number of all rows over that of the sample's.
    """
    monitor = Monitor(recipe, _MAX_ITER)
    start = LBFGS.run(replace(problem, lam=problem.lam * thinning), Recipe(tol=1e-3, max_iter=100))
    hessian = InverseHessian(problem.hessian, problem.lam, problem.delta)
    found = descend(
        evaluate, start.coef, hessian, recipe.tol, monitor.max_iter, record=monitor.record
    )
    return monitor.finish(replace(found, dual=start.dual), LBFGS.name)


def refusal(obstacle: str) -> ValueError:
    """The error for what a fit across workers does not support."""
    return ValueError(
        f"A fit to Dask arrays {obstacle}. Or call .compute() on the arrays, to fit in memory."
    )
