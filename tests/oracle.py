"""The definitions, written for CVXPY without any of convfor's calculus, forms or factors."""

import warnings

import cvxpy as cp
import numpy as np
from scipy.special import xlogy
from sklearn.metrics.pairwise import rbf_kernel

from convfor import (
    Ball,
    Box,
    Gamma,
    InfConv,
    Likelihood,
    Logistic,
    Loss,
    Norm,
    Pinball,
    Poisson,
    Scaled,
    SquaredNorm,
    Sum,
    TotalVariation,
    Trend,
    Tweedie,
    inf,
)
from convfor.functions.calculus.composition import Composed
from convfor.functions.calculus.maps import Slopes, Weighting
from convfor.functions.calculus.matrix import Matrix


def random_function(rng, depth, located=False):
    p, size = rng.choice([1, 1.5, 2, 3, inf]), rng.uniform(0.1, 0.9)
    if depth == 0:
        atoms = [SquaredNorm(), Norm(p), Norm(p), Pinball(size), Ball(p, size), Box(-size, 0.3)]
        if located:
            atoms += [0.2 * size * TotalVariation(), Trend(int(2 * size)), Box(-size, inf)]
        return atoms[rng.integers(len(atoms))]
    f, g = (random_function(rng, below, located) for below in (depth - 1, rng.integers(depth)))
    choices = [f | g, f + g, size * f, SquaredNorm() | size * g]
    if located:
        slopes = 0.1 * f.of_derivative()
        choices += [f.weighted(lambda theta: size + theta), slopes | g, slopes + g]
    return choices[rng.integers(len(choices))]


def definition(f, r, mu, constraints, theta=None, columns=None, y=None):
    """f(r) for one curve with positive weights mu; constraints are appended to the list.

    The entries lie at theta, in any order, and are these columns of the grid. r is y − f.
    """
    theta = np.linspace(0, 1, len(mu)) if theta is None else theta

    def of(g, s):
        return definition(g, s, mu, constraints, theta, columns, y)

    def jumps():
        knots = np.unique(theta)
        means = (theta == knots[:, None]) * mu
        return knots, np.diff(means / means.sum(axis=1, keepdims=True), axis=0)

    def norm(p):
        return cp.norm(r, "inf") if p == np.inf else cp.pnorm(cp.multiply(mu ** (1 / p), r), p)

    match f:
        case Loss():
            return of(f.expression(), r)
        case SquaredNorm():
            return mu @ cp.square(r) / 2
        case Norm():
            return norm(f.p)
        case Ball():
            constraints.append(norm(f.p) <= f.radius)
        case Box():
            constraints += [r >= f.lower] if f.lower > -np.inf else []
            constraints += [r <= f.upper] if f.upper < np.inf else []
        case TotalVariation():
            if np.ptp(theta):
                return cp.norm1(jumps()[1] @ r)
        case Trend():
            powers = np.vander(theta - theta.mean(), f.degree + 1) if f.degree else mu[:, None] ** 0
            constraints.append(r == powers @ cp.Variable(f.degree + 1))
        case Composed(map=Matrix(matrix=M)):
            if callable(M):
                order = np.argsort(theta, kind="stable")
                image = M(theta[order]) @ r[order]
            else:  # the values at gaps are free
                whole = cp.Variable(M.shape[1])
                constraints.append(whole[columns] == r)
                image = M @ whole
            k = image.size
            return definition(f.function, image, np.ones(k) / k, constraints, columns=np.arange(k))
        case Composed(map=Weighting(weight=w)):
            w = w(theta) if callable(w) else np.array(w)[columns]
            return of(f.function, cp.multiply(w, r))
        case Composed(map=Slopes()):
            if np.ptp(theta):
                knots, difference = jumps()
                h = np.diff(knots)
                slopes = (difference / h[:, None]) @ r
                return definition(f.function, slopes, h / h.sum(), constraints, knots[1:] - h / 2)
        case Pinball():
            return mu @ (f.tau * cp.pos(r) + (1 - f.tau) * cp.neg(r))
        case Poisson():
            return mu @ (cp.exp(y - r) - cp.multiply(y, y - r) - y + xlogy(y, y))
        case Gamma():
            return mu @ (cp.multiply(y, cp.exp(r - y)) + y - r - np.log(y) - 1)
        case Tweedie(power=p):
            terms = cp.multiply(y, cp.exp((1 - p) * (y - r))) / (p - 1) + cp.exp(
                (2 - p) * (y - r)
            ) / (2 - p)
            return mu @ (terms - y ** (2 - p) / (p - 1) / (2 - p))
        case Likelihood() if not isinstance(f, Logistic):
            return mu @ f.conic_deviance(y, y - r)
        case Logistic():
            least = -xlogy(y, y) - xlogy(1 - y, 1 - y)
            return mu @ (cp.logistic(y - r) - cp.multiply(y, y - r) - least)
        case Scaled():
            return f.factor * of(f.function, r / f.stretch)
        case Sum():
            return sum(of(term, r) for term in f.terms)
        case InfConv():
            shares = [cp.Variable(len(mu)) for _ in f.terms[1:]]
            pairs = zip(f.terms, [r - sum(shares), *shares], strict=True)
            return sum(of(term, share) for term, share in pairs)
        case _:
            return f.conic(cp.reshape(r, (1, len(mu)), order="C"), mu[None])[0]
    return cp.Constant(0.0)


def minimum(objective, constraints, solver="CLARABEL"):
    options = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
    if solver == "SCS":
        options = {"eps_abs": 1e-11, "eps_rel": 1e-11, "max_iters": 20_000}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate|pnorm with p")
        program = cp.Problem(cp.Minimize(objective), constraints)
        try:
            program.solve(solver, **options)
        except cp.SolverError:
            if solver == "SCS":
                raise
    if solver != "SCS" and program.status in (None, cp.USER_LIMIT):
        return minimum(objective, constraints, "SCS")
    return program.value


def _row(f, r, weights, grid):
    """The observed entries, their measure, a variable, f of that variable and its constraints."""
    kept = np.flatnonzero(weights)
    grid = np.linspace(0, 1, len(r)) if grid is None else grid
    mu, u, constraints = weights[kept] / weights.sum(), cp.Variable(len(kept)), []
    return r[kept], mu, u, definition(f, u, mu, constraints, grid[kept], kept), constraints


def value(f, r, weights, grid=None):
    r, _, u, cost, constraints = _row(f, r, weights, grid)
    return minimum(cost, [*constraints, u == r])


def conjugate(f, a, weights, grid=None):
    a, mu, u, cost, constraints = _row(f, a, weights, grid)
    return -minimum(cost - (mu * a) @ u, constraints)


def prox(f, r, step, weights, grid=None):
    """The minimiser, at the entries of positive weight."""
    r, mu, u, cost, constraints = _row(f, r, weights, grid)
    minimum(step * cost + mu @ cp.square(u - r) / 2, constraints)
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
        residual, mu = Y[i, seen] - F[i, seen], omega[i, seen] / c
        total += c * definition(loss, residual, mu, constraints, grid[seen], seen, Y[i, seen])
    objective = minimum(n * m * total, constraints, "SCS") / (n * m)
    return F.value, objective
