"""The definitions, written for CVXPY without any of convfor's calculus, forms or factors."""

import warnings

import cvxpy as cp
import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from convfor import Ball, Box, InfConv, Loss, Norm, Pinball, Scaled, SquaredNorm, Sum


def definition(f, r, mu, constraints):
    """f(r) for one curve with positive weights mu; constraints are appended to the list."""

    def norm(p):
        return cp.norm(r, "inf") if p == np.inf else cp.pnorm(cp.multiply(mu ** (1 / p), r), p)

    match f:
        case Loss():
            return definition(f.expression(), r, mu, constraints)
        case SquaredNorm():
            return mu @ cp.square(r) / 2
        case Norm():
            return norm(f.p)
        case Ball():
            constraints.append(norm(f.p) <= f.radius)
        case Box():
            constraints += [r >= f.lower, r <= f.upper]
        case Pinball():
            return mu @ (f.tau * cp.pos(r) + (1 - f.tau) * cp.neg(r))
        case Scaled():
            return f.factor * definition(f.function, r / f.stretch, mu, constraints)
        case Sum():
            return sum(definition(term, r, mu, constraints) for term in f.terms)
        case InfConv():
            shares = [cp.Variable(len(mu)) for _ in f.terms[1:]]
            pairs = zip(f.terms, [r - sum(shares), *shares], strict=True)
            return sum(definition(term, share, mu, constraints) for term, share in pairs)
        case _:
            return f.conic(cp.reshape(r, (1, len(mu)), order="C"), mu[None])[0]
    return cp.Constant(0.0)


def minimum(objective, constraints, solver="CLARABEL"):
    options = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
    if solver == "SCS":
        options = {"eps_abs": 1e-11, "eps_rel": 1e-11}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate|pnorm with p")
        try:
            return cp.Problem(cp.Minimize(objective), constraints).solve(solver, **options)
        except cp.SolverError:
            if solver == "SCS":
                raise
            return minimum(objective, constraints, "SCS")


def _row(r, weights):
    kept = weights > 0
    return r[kept], weights[kept] / weights.sum(), cp.Variable(kept.sum()), []


def value(f, r, weights):
    r, mu, u, constraints = _row(r, weights)
    return minimum(definition(f, u, mu, constraints), [*constraints, u == r])


def conjugate(f, a, weights):
    a, mu, u, constraints = _row(a, weights)
    return -minimum(definition(f, u, mu, constraints) - (mu * a) @ u, constraints)


def prox(f, r, step, weights):
    """The minimiser, at the entries of positive weight."""
    r, mu, u, constraints = _row(r, weights)
    minimum(step * definition(f, u, mu, constraints) + mu @ cp.square(u - r) / 2, constraints)
    return u.value


def primal(loss, X, Y, *, lam, gamma, output_gamma, grid=None, quadrature=None, sample_weight=None):
    """The fitted values and the objective of the primal problem, without an intercept."""
    n, m = Y.shape
    grid = np.linspace(0, 1, m) if grid is None else np.asarray(grid)
    s, w = (np.ones(k) if v is None else v for v, k in ((sample_weight, n), (quadrature, m)))
    omega = np.outer(s, w) * ~np.isnan(Y)
    omega /= omega.sum()

    def root(points, width):
        values, vectors = np.linalg.eigh(rbf_kernel(points, gamma=width))
        return vectors * np.sqrt(np.maximum(values, 0))

    C, F = cp.Variable((n, m)), cp.Variable((n, m))
    constraints = [root(X, gamma) @ C @ root(grid.reshape(m, -1), output_gamma).T == F]
    total = lam / 2 * cp.sum_squares(C)
    for i in np.flatnonzero(omega.any(axis=1)):
        seen, c = np.flatnonzero(omega[i]), omega[i].sum()
        total += c * definition(loss, Y[i, seen] - F[i, seen], omega[i, seen] / c, constraints)
    objective = minimum(n * m * total, constraints, "SCS") / (n * m)
    return F.value, objective
