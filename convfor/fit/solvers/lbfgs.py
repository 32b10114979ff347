"""The fast path: L-BFGS on the smooth primal, whose gradient is a proximal map."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from convfor.fit.problem.certificate import Sweep, block_sums, sweep
from convfor.fit.problem.problem import Problem
from convfor.fit.problem.solution import Monitor, Settings, Solution, WarmStart
from convfor.fit.solvers.curvature import InverseHessian
from convfor.fit.solvers.descent import descend
from convfor.fit.solvers.newton import exact_inverse, steps_to_wait
from convfor.fit.solvers.ridge import clipped_pullback, starting_point
from convfor.numerics import Array

MAX_ITER = 10_000
_STRIDE = 16
_LARGE = 1_000_000  # multiplications in a sweep, from which a second stage pays for itself


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Solve on the features that matter at this λ and ``tol``, then certify on all of them."""
    monitor, design = Monitor(settings, MAX_ITER), problem.design
    (n, m), (rows, columns) = problem.Y.shape, design.ranks
    staged = n * (m + rows) * columns >= _LARGE and design.separable
    core = _core(problem, settings.tol) if staged else problem
    if start is None:
        C, rho = _start(core)
    else:
        C = core.design.carried(start.coef, design)
        rho = start.state if isinstance(start.state, float) else 1.0
    hessian, spent = InverseHessian(core.hessian, core.lam, core.delta, rho), 0
    if staged:
        single = core.Y.dtype == np.float32
        C, state, spent = descend(
            _around(core, C, problem) if single else partial(sweep, core),
            C,
            hessian,
            settings.tol,
            monitor.max_iter,
            single=single,
            newton=None if single else partial(exact_inverse, core),
            wait=steps_to_wait(core),
            record=monitor.record,
        )
        if state.relative_gap <= settings.tol:  # a step for free, to make room for the rest
            C = C + hessian.direction(state.gradient)
        C = design.carried(C, core.design)
        hessian = InverseHessian(problem.hessian, problem.lam, problem.delta, hessian.rho)
        del core  # its copies make way for the dual
    solution = minimise(problem, C, hessian, settings.tol, monitor.max_iter - spent, monitor)
    return monitor.finish(replace(solution, state=float(hessian.rho)), spent + solution.n_iter)


def minimise(
    problem: Problem,
    C: Array,
    hessian: InverseHessian,
    tol: float,
    max_iter: int,
    monitor: Monitor | None = None,
) -> Solution:
    """Descend from C on a whole smooth problem. The solution's ``n_iter`` may be zero."""
    dual = np.empty(problem.Y.shape)
    C, state, steps = descend(
        partial(sweep, problem, dual=dual),
        C,
        hessian,
        tol,
        max_iter,
        newton=partial(exact_inverse, problem),
        wait=steps_to_wait(problem),
        record=monitor.record if monitor else None,
    )
    return Solution(C, dual, state.objective, state.gap, state.relative_gap, steps)


def _start(problem: Problem) -> tuple[Array, float]:
    """A first C and ρ: from the ridge solution, and on many curves from a fit to some of them."""
    envelope, lam, delta = problem.envelope, problem.lam, problem.delta
    assert envelope is not None
    # Outside its quadratic zone a loss is flatter than the square, as if λ were larger.
    flat = delta if envelope.is_square else 3 * delta
    if len(problem.blocks) < 4 * _STRIDE or len(problem.Y) < 8 * _STRIDE * problem.design.ranks[0]:
        return starting_point(problem, flat), 1.0
    blocks = problem.blocks[::_STRIDE]
    share = sum(float(block.weights.curves.sum()) for block in blocks)

    def evaluate(C: Array) -> Sweep:
        return block_sums(blocks, envelope, C).scaled(1 / share).at(C, lam, delta)

    C = problem.hessian.inverse(lam * flat)(clipped_pullback(blocks, problem.size) / share)
    hessian = InverseHessian(problem.hessian, lam, delta)
    return descend(evaluate, C, hessian, 1e-2, 15, single=True)[0], hessian.rho


def _core(problem: Problem, tol: float) -> Problem:
    """A cheaper problem with nearly the same solution, in single precision where that is safe."""
    assert problem.envelope is not None
    spectra = (problem.design.input_spectrum.max(), problem.design.output_spectrum.max())
    scales = (problem.size, max(problem.Y.max(), -problem.Y.min()), *spectra)
    # Root searches, and a user's own proximal map, may count on double precision.
    simple = all(atom.single_precision for atom in problem.envelope.dual.atoms())
    single = simple and all(1e-6 < scale < 1e9 for scale in scales)
    return problem.leading(tol, np.float32 if single else float)


def _around(core: Problem, origin: Array, exact: Problem) -> Callable[[Array], Sweep]:
    """Sweep ``core`` with the values of ``origin`` taken out of Y beforehand.

    ``exact`` takes them out in double precision. Single precision then carries only the small
    change from the origin, and its rounding no longer limits the gap.
    """
    envelope, whole = core.envelope, exact.design.carried(origin, core.design)
    assert envelope is not None
    blocks = [
        block._replace(Y=weights.mask(Y - design.apply(whole)).astype(core.Y.dtype))
        for block, (_, Y, weights, design) in zip(core.blocks, exact.blocks, strict=True)
    ]
    return lambda C: block_sums(blocks, envelope, C - origin).at(C, core.lam, core.delta)
