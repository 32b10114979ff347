"""Each trait is checked numerically, over random expressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import random_function

from convfor import Ball, Box, Huber, Norm, Pinball, SquaredNorm, TotalVariation, Trend, inf


@pytest.mark.parametrize("seed", range(60))
def test_a_trait_that_is_claimed_holds(seed):
    rng = np.random.default_rng(seed)
    f = random_function(rng, 2, located=seed % 2)
    f = f.conjugate() if seed % 3 == 0 else f
    R, w = rng.normal(size=(3, 4)) * [[0.01], [0.3], [30]], rng.uniform(0.2, 1, 4)
    values, close = f(R, w), {"rtol": 1e-5, "atol": 1e-7}
    assert np.isfinite(values).all() or not f.finite
    if f.separable:
        assert_allclose(np.average(f(R.reshape(-1, 1)).reshape(3, 4), 1, w), values, **close)
    if f.symmetric:
        assert_allclose(f(-R, w), values, **close)
    if f.radial:
        assert_allclose(f(np.sqrt(np.average(R**2, 1, w))[:, None]), values, **close)
    if (degree := f.simplify().traits.degree) is not None:
        assert_allclose(f(3 * R, w), 3**degree * values, **close)
    if f.simplify().traits.indicator:
        assert ((np.abs(values) < 1e-7) | (values == inf)).all()
    if f.finite and f.quantile is not None and "weighted" not in repr(f):
        levels = (f.quantile + np.array([0, -0.1, 0.1])).clip(0, 1)
        own, *others = f(1e3 * (np.arange(20) + 0.5) - 2e4 * levels[:, None])  # flat fits
        assert own <= min(others) * (1 + 1e-6) + 1e-3


@pytest.mark.parametrize("seed", range(40))
def test_a_pointwise_loss_has_the_quantile_of_its_slopes(seed):
    rng = np.random.default_rng(seed)

    def spelling(depth):
        if not depth:
            return rng.uniform(0.2, 2) * [Pinball(rng.random()), Norm(1)][rng.integers(2)]
        f, g = spelling(depth - 1), spelling(rng.integers(depth))
        return [f + g, f | g, f | SquaredNorm(), f | Ball(inf, 0.3)][rng.integers(4)]

    f = spelling(2)
    down, up = f([[-1e6], [1e6]])
    assert f.separable
    assert_allclose(f.quantile or 0.5, up / (down + up), atol=1e-5)


@pytest.mark.parametrize(
    ("f", "traits"),
    [
        (Huber(1), (True, True, False, None, None)),
        (Huber(1, 2), (True, False, True, None, None)),
        (Pinball(0.9) + Norm(1), (True, True, False, 1, 1.9 / 3)),
        (0.1 * Norm(1) + 0.8 * Pinball(1), (True, True, False, 1, 0.9)),
        (Box(-0.1, 0.9).conjugate(), (True, True, False, 1, 0.9)),
        (Pinball(0.9) + TotalVariation(), (True, False, False, 1, 0.9)),
        (Pinball(0.9) + SquaredNorm(), (True, True, False, None, None)),
        (Pinball(0.9).weighted([1, 2]), (True, False, False, 1, 0.9)),
        (SquaredNorm() | Norm(2).conjugate(), (True, False, True, None, None)),
        (Ball(2) + Trend(1), (False, False, False, None, None)),
    ],
    ids=str,
)
def test_traits_do_not_depend_on_the_spelling(f, traits):
    assert (f.finite, f.separable, f.radial, f.degree, f.quantile) == pytest.approx(traits)
