"""Random expressions, weights and data."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

from convfor import Ball, Box, FunctionalRegressor, Norm, Pinball, SquaredNorm, cross_check, inf


def random_function(rng, depth):
    p, size = rng.choice([1, 1.5, 2, 3, inf]), rng.uniform(0.1, 0.9)
    if depth == 0:
        atoms = [SquaredNorm(), Norm(p), Norm(p), Pinball(size), Ball(p, size), Box(-size, 0.3)]
        return atoms[rng.integers(len(atoms))]
    f, g = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))
    return [f | g, f + g, size * f, SquaredNorm() | size * g][rng.integers(4)]


@pytest.mark.parametrize("seed", range(40))
def test_fenchel_young_and_the_double_conjugate(seed):
    rng = np.random.default_rng(seed)
    f, w = random_function(rng, 2), rng.uniform(0.2, 1, 5)
    assert f.conjugate().conjugate() == f

    R, A = 0.2 * rng.normal(size=(2, 4, 5))
    assert (f(R, w) + f.conjugate()(A, w) >= np.average(R * A, 1, w) - 1e-8).all()
    # Equality holds at the two parts into which the proximal map splits a curve.
    r = rng.normal(size=5)
    x = oracle.prox(f, r, 1, w)
    x, a = (1 - 1e-4) * x, (1 - 1e-4) * (r - x)
    assert_allclose(f(x, w) + f.conjugate()(a, w), np.average(x * a, weights=w), atol=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_every_solver_agrees_with_cvxpy(seed):
    rng = np.random.default_rng(seed)
    while not (loss := random_function(rng, 2)).simplify().finite:
        pass
    X, Y, s = rng.normal(size=(7, 2)), rng.standard_t(3, (7, 5)), rng.uniform(0.5, 2, 7)
    Y[rng.random(Y.shape) < 0.15 * (seed % 2)] = np.nan
    settings = {"lam": 10 ** rng.uniform(-3, -1), "gamma": 0.5, "output_gamma": 10}
    settings["quadrature"] = rng.uniform(0.5, 2, 5)
    model = FunctionalRegressor(loss, fit_intercept=False, tol=1e-7, **settings)
    report = cross_check(model, X, Y, s)
    assert report.ok, f"{loss!r}\n{report}"
    _, objective = oracle.primal(loss, X, Y, sample_weight=s, **settings)
    assert_allclose(report.results[0].objective, objective, rtol=1e-6, atol=1e-9)
