"""An exact Hessian, for the problems on which the diagonal one fails.

With few observations and a tiny λ, most directions that look stiff to the diagonal Hessian meet
no data, or only residuals at which the loss is flat. But few observations also mean that the true
Hessian λ + JᵀWJ has low rank beside λ, so Woodbury's identity inverts it.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from convfor.fit.problem.hessian import Operator
from convfor.fit.problem.problem import Problem
from convfor.numerics import Array

_MAX_ENTRIES = 3000
_STEP_OVERHEAD = 3e6  # what a step costs in Python, in multiplications
_LONGEST_WAIT = 200


def steps_to_wait(problem: Problem) -> int:
    """How long to go without the exact Hessian: the cheaper it is sure to be, the less."""
    return int(min(10 * _cost(problem, problem.Y.size), _LONGEST_WAIT))


def _cost(problem: Problem, count: int) -> float:
    """That of the inverse, in steps, if the loss is curved at so many entries."""
    (n, m), (r, s) = problem.Y.shape, problem.design.ranks
    return count**2 * (count / 6 + r + s) / (_STEP_OVERHEAD + 2 * n * (r + m) * s)


def exact_inverse(problem: Problem, C: Array, steps: int) -> Operator | None:
    """The inverse Hessian at C, if it costs less than so many steps. It acts on flat vectors."""
    envelope, weights = problem.envelope, problem.weights
    assert envelope is not None
    R = problem.residuals(C)
    # One finite difference in all entries at once gives the curvature of a pointwise loss, and
    # the diagonal's size for any other.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], R.shape)
    nudge = 1e-7 * problem.size * signs
    before, after = (envelope.inlier_part(weights.mask(r), weights.mu) for r in (R, R + nudge))
    curvature = weights.weigh(np.clip((after - before) / nudge, 0, 1)) / envelope.delta
    rows, columns = np.nonzero(curvature > 1e-4 * weights.table() / envelope.delta)
    if (count := len(rows)) > _MAX_ENTRIES or _cost(problem, count) > steps:
        return None

    design, roots = problem.design, np.sqrt(curvature[rows, columns])
    gram = roots[:, None] * design.gram(rows, columns) * roots
    try:
        factor = cho_factor(gram + problem.lam * np.eye(count)) if count else None
    except LinAlgError:
        return None

    def inverse(vector: Array) -> Array:
        V = vector.reshape(design.shape)
        if factor:
            B, values = np.zeros(R.shape), design.apply(V)[rows, columns]
            B[rows, columns] = roots * cho_solve(factor, roots * values, check_finite=False)
            V = V - design.adjoint(B)
        return V.ravel() / problem.lam

    return inverse
