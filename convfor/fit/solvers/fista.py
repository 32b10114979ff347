"""The paper's method: accelerated proximal gradient on the dual, with restarts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from convfor.fit.problem.certificate import certify, conjugate_at
from convfor.fit.problem.design import OutputFeatures
from convfor.fit.problem.problem import Monitor, Problem, Solution, WarmStart
from convfor.fit.solvers.ridge import starting_point
from convfor.numerics import Array

_CHECK_EVERY = 25  # a certificate costs about three iterations
_MAX_DENSE = 4000  # the largest Gram matrix that is formed


def solve(problem: Problem, monitor: Monitor, start: WarmStart | None) -> Solution:
    """Minimise ½‖Z‖² + (δg)*(Z) − ⟨Z, Y⟩ + ½⟨Z, F(Z)⟩ over Z = δA, under Ω."""
    envelope = problem.smooth_loss
    ridge = problem.lam * envelope.delta
    fitted = _dual_to_fitted(problem, ridge)
    lipschitz = 1 + _largest_eigenvalue(problem, fitted, ridge)
    # The dual is 1-strongly convex, and more momentum than this only makes it ring.
    most_momentum = (np.sqrt(lipschitz) - 1) / (np.sqrt(lipschitz) + 1)

    C = starting_point(problem, envelope.delta) if start is None else start.coef
    Z = ahead = envelope.inlier_part(problem.residuals(C), problem.weights.mu)
    if start and start.settled:
        Z = ahead = envelope.delta * start.dual
    t = 1.0
    for n_iter in range(1, monitor.max_iter + 1):
        # The gradient step ahead − (F(ahead) + ahead − Y) / lipschitz, in place.
        trial = fitted(ahead)
        trial += ahead
        trial -= problem.Y
        trial *= -1 / lipschitz
        trial += ahead
        previous = Z
        Z = envelope.dual.proximal(trial, 1 / lipschitz, problem.weights.mu)
        if (
            n_iter % _CHECK_EVERY == 1
            or n_iter == monitor.max_iter
            or monitor.recipe.record_history
        ):
            A = Z / envelope.delta
            conjugates = conjugate_at(problem, A, Z + (trial - Z) * lipschitz)
            solution = certify(problem, problem.pullback(A) / problem.lam, A, conjugates)
            monitor.record(solution.relative_gap)
            if solution.relative_gap <= monitor.tol:
                break
        move = Z - previous
        if np.vdot(ahead - Z, move) > 0:  # the momentum points uphill, so restart it
            t = 1.0
        next_t = (1 + np.sqrt(1 + 4 * t * t)) / 2
        move *= min((t - 1) / next_t, most_momentum)
        t = next_t
        ahead = np.add(Z, move, out=move)
    return replace(solution, n_iter=n_iter)


def _dual_to_fitted(problem: Problem, ridge: float) -> Callable[[Array], Array]:
    """Z ↦ K_X (Ω∘Z) K_Θ / ridge, on the dense Gram matrices where they can be formed."""
    weights = problem.weights
    design = problem.design
    dense = design.separable and max(problem.Y.shape) <= _MAX_DENSE
    if not (dense and type(design.outputs) is OutputFeatures):
        return lambda Z: weights.mask(design.apply(problem.pullback(Z) / ridge))
    left = design.inputs @ design.inputs.T / ridge
    right = design.outputs.matrix @ design.outputs.matrix.T
    if weights.observed is not None:
        return lambda Z: weights.mask(left @ weights.weigh(Z) @ right)
    left *= weights.curves  # without gaps, Ω is a product, and the Gram matrices take it in
    right *= weights.columns[:, None]
    return lambda Z: left @ Z @ right


def _largest_eigenvalue(problem: Problem, fitted: Callable[[Array], Array], ridge: float) -> float:
    """The norm of ``fitted`` under Ω."""
    size = problem.Y.size
    top = float(problem.hessian.diagonal.max())
    if (problem.orthogonal and problem.design.separable) or not top:
        return top / ridge
    root = np.sqrt(problem.weights.table())
    inverse = np.divide(1, root, out=np.zeros_like(root), where=root > 0)

    def symmetric(v: Array) -> Array:
        return (root * fitted(inverse * v.reshape(root.shape))).ravel()

    if size < 20:  # too small for ARPACK
        return float(np.linalg.eigvalsh([symmetric(v) for v in np.eye(size)])[-1])
    operator = LinearOperator((size, size), symmetric, dtype=float)
    guess = root.ravel() * (2 + np.sin(np.arange(size)))
    # The margin covers ARPACK's tolerance, as too long a step would diverge.
    return float(eigsh(operator, 1, v0=guess, ncv=8, tol=1e-4)[0][0]) * (1 + 1e-3)
