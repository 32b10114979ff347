"""Under a loss that is not symmetric, the intercept minimises the loss."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import expectile

from convfor import (
    Box,
    FunctionalRegressor,
    Norm,
    Pinball,
    Poisson,
    SquaredNorm,
    TotalVariation,
    from_cvxpy,
    inf,
)

SQUARE = SquaredNorm()
EXPECTILE = 4 * (SQUARE | Box(-inf, 0)) + (SQUARE | Box(0, inf))  # of the level 0.8
DECLARED = from_cvxpy(lambda r, mu: mu @ (4 * cp.pos(r) ** 2 + cp.neg(r) ** 2))


def intercept(loss, X, Y, *more, **settings):
    return FunctionalRegressor(loss, lam=1.0, tol=1e-3, **settings).fit(X, Y, *more).intercept_


@pytest.mark.parametrize("loss", [EXPECTILE, DECLARED], ids=["composed", "declared"])
def test_the_intercept_of_an_expectile_loss_is_the_expectile(loss, gappy, rng):
    X, Y = gappy
    weights = rng.uniform(0.5, 2, len(Y))
    seen = ~np.isnan(Y)
    expected = [expectile(y[k], 0.8, weights=weights[k]) for y, k in zip(Y.T, seen.T, strict=True)]
    assert_allclose(intercept(loss, X, Y, weights), expected, atol=1e-4)


def test_a_constant_intercept_is_the_expectile_of_all_values(data):
    constant = intercept(EXPECTILE, *data, fit_intercept="constant")
    assert_allclose(constant, expectile(data[1].ravel(), 0.8), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_it_follows_the_unit_of_y(scale, data):
    expected = [expectile(y, 0.8) for y in data[1].T]
    assert_allclose(intercept(EXPECTILE, data[0], scale * data[1]) / scale, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        (
            Pinball(0.9) + Norm(2),
            lambda r: 0.4 * cp.mean(r) + cp.norm1(r) / 14 + cp.norm(r) / 7**0.5,
        ),
        (
            Pinball(0.9) + 0.05 * TotalVariation(),
            lambda r: 0.4 * cp.mean(r) + cp.norm1(r) / 14 + 0.05 * cp.tv(r),
        ),
        (SQUARE | Pinball(0.9), lambda r: cp.mean(cp.huber(r - 0.4, 0.5) / 2 + 0.4 * r) - 0.08),
    ],
    ids=["norm", "variation", "smoothed"],
)
def test_no_curve_has_a_smaller_loss(loss, cost, data):
    X, Y = data
    curve = cp.Variable(7)
    least = cp.Problem(cp.Minimize(sum(cost(y - curve) for y in Y))).solve("CLARABEL")
    assert_allclose(loss(Y - intercept(loss, X, Y)).sum(), least, rtol=1e-6)


def test_a_robust_likelihood_is_minimised_too(data, rng):
    Y = rng.poisson(4.0, (12, 7)).astype(float)
    Y[0, 2] = 500
    expected = [brentq(lambda mean, y=y: (y - mean).clip(-1.5, 1.5).sum(), 0, 20) for y in Y.T]
    assert_allclose(np.exp(intercept(Poisson() | 1.5 * Norm(1), data[0], Y)), expected, rtol=1e-4)


def test_curves_with_their_own_locations_share_an_offset(rng):
    X = rng.normal(size=(150, 1))
    locations = rng.random((150, 8))
    Y = 2 * locations + rng.normal(size=locations.shape)
    grid = np.linspace(0.1, 0.9, 30)
    errors = intercept(EXPECTILE, X, Y, None, locations, grid=grid) - 2 * grid
    assert abs(errors.mean() - 0.55) < 0.1  # the 80 % expectile of the standard normal law
    assert errors.std() < 0.25


def test_one_curve_does_not_decide_a_location_that_only_it_observes(data):
    X, Y = data
    Y = Y.copy()
    Y[:, 3] = [40.0, *[np.nan] * 11]
    assert intercept(SQUARE | 0.1 * Pinball(0.8), X, Y)[3] < 5
