"""Random expressions, weights and data."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from oracle import random_function

from convfor import FunctionalRegressor, cross_check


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


@pytest.mark.parametrize("seed", range(70))
def test_every_solver_agrees_with_the_primal_of_the_definitions(seed):
    rng = np.random.default_rng(seed)
    while not (loss := random_function(rng, 2, located=seed >= 20)).simplify().finite:
        pass
    X, Y, s = rng.normal(size=(7, 2)), rng.standard_t(3, (7, 6)), rng.uniform(0.5, 2, 7)
    Y[rng.random(Y.shape) < 0.25 * (seed % 2)] = np.nan
    grid = rng.permutation(np.cumsum(rng.uniform(0.05, 0.3, 6)))
    if seed % 3 == 0:  # curves of one and of two points, and a location that is repeated
        Y[0, 1:], Y[1, 2:], grid[5] = np.nan, np.nan, grid[3]
    settings = {"lam": 10 ** rng.uniform(-3, -1), "gamma": 0.5, "output_gamma": 10, "grid": grid}
    settings["quadrature"] = rng.uniform(0.5, 2, 6)
    model = FunctionalRegressor(loss, fit_intercept=False, tol=1e-7, **settings)
    report = cross_check(model, X, Y, s)
    assert report.ok, f"{loss!r}\n{report}"
    assert {"lbfgs", "splitting"} & {row.solver for row in report.results}
    _, objective = oracle.primal(loss, X, Y, sample_weight=s, **settings)
    assert_allclose([row.objective for row in report.results], objective, rtol=1e-6, atol=1e-9)
