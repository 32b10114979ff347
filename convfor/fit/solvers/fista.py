"""The paper's method: accelerated proximal gradient on the dual, with restarts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from convfor.fit.problem.certificate import certify, conjugate_at
from convfor.fit.problem.features import GridFeatures
from convfor.fit.problem.problem import Problem
from convfor.fit.problem.solution import Monitor, Settings, Solution, WarmStart
from convfor.fit.solvers.ridge import starting_point
from convfor.numerics import Array

_MAX_ITER = 100_000
_CHECK_EVERY = 25  # a certificate costs about three iterations
_MAX_DENSE = 4000  # the largest Gram matrix that is formed


def solve(problem: Problem, settings: Settings, start: WarmStart | None = None) -> Solution:
    """Minimise ½‖Z‖² + (δg)*(Z) − ⟨Z, Y⟩ + ½⟨Z, F(Z)⟩ over Z = δA, under Ω."""
    envelope, Y, mu = problem.envelope, problem.Y, problem.weights.mu
    assert envelope is not None
    monitor, ridge = Monitor(settings, _MAX_ITER), problem.lam * envelope.delta
    fitted = _dual_to_fitted(problem, ridge)
    lipschitz = 1 + _largest_eigenvalue(problem, fitted, ridge)
    step = 1 / lipschitz
    # The dual is 1-strongly convex, and more momentum than this only makes it ring.
    most_momentum = (np.sqrt(lipschitz) - 1) / (np.sqrt(lipschitz) + 1)

    C = starting_point(problem, envelope.delta) if start is None else start.coef
    Z = ahead = envelope.inlier_part(problem.residuals(C), mu)
    if start and start.settled and start.dual is not None:
        Z = ahead = envelope.delta * start.dual
    t, max_iter = 1.0, monitor.max_iter
    for n_iter in range(1, max_iter + 1):
        trial = fitted(ahead)
        trial += ahead
        trial -= Y
        trial *= -step
        trial += ahead
        previous, Z = Z, envelope.dual.proximal(trial, step, mu)
        if n_iter % _CHECK_EVERY == 1 or n_iter == max_iter or monitor.recording:
            A = Z / envelope.delta
            conjugates = conjugate_at(problem, A, Z + (trial - Z) * lipschitz)
            solution = certify(problem, problem.pullback(A) / problem.lam, A, conjugates)
            monitor.record(solution.relative_gap)
            if solution.relative_gap <= settings.tol:
                break
        move = Z - previous
        if np.vdot(ahead - Z, move) > 0:
            t = 1.0
        t, previous_t = (1 + np.sqrt(1 + 4 * t * t)) / 2, t
        move *= min((previous_t - 1) / t, most_momentum)
        ahead = np.add(Z, move, out=move)
    return monitor.finish(solution, n_iter)


def _dual_to_fitted(problem: Problem, ridge: float) -> Callable[[Array], Array]:
    """Z ↦ K_X (Ω∘Z) K_Θ / ridge, on the dense Gram matrices where they can be formed."""
    weights, inputs, outputs = problem.weights, problem.design.inputs, problem.design.outputs
    dense = problem.design.separable and max(problem.Y.shape) <= _MAX_DENSE
    if not (dense and isinstance(outputs, GridFeatures)):
        return lambda Z: weights.mask(problem.fitted(problem.pullback(Z) / ridge))
    left, right = inputs @ inputs.T / ridge, outputs.matrix @ outputs.matrix.T
    if weights.observed is not None:
        return lambda Z: weights.mask(left @ weights.weigh(Z) @ right)
    left, right = left * weights.curves, weights.columns[:, None] * right
    return lambda Z: left @ Z @ right


def _largest_eigenvalue(problem: Problem, fitted: Callable[[Array], Array], ridge: float) -> float:
    """The norm of ``fitted`` under Ω."""
    size, top = problem.Y.size, float(problem.hessian.diagonal.max())
    if (problem.orthogonal and problem.design.separable) or not top:
        return top / ridge
    root = np.sqrt(problem.weights.table())
    inverse = np.divide(1, root, out=np.zeros_like(root), where=root > 0)

    def symmetric(v: Array) -> Array:
        return (root * fitted(inverse * v.reshape(root.shape))).ravel()

    if size < 20:
        return float(np.linalg.eigvalsh([symmetric(v) for v in np.eye(size)])[-1])
    operator = LinearOperator((size, size), symmetric, dtype=float)
    guess = root.ravel() * (2 + np.sin(np.arange(size)))
    return float(eigsh(operator, 1, v0=guess, ncv=8, tol=1e-4)[0][0]) * (1 + 1e-3)
