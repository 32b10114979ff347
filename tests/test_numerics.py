"""The tools that every layer shares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator
from sklearn.preprocessing import StandardScaler

from convfor import FunctionalRegressor
from convfor.kernels import Gaussian, Matern
from convfor.numerics import condition, is_constant, running_median, standardiser


def nearly(value, rng, n=12, dtype=float):
    share = rng.uniform(0.1, 0.9, n).astype(dtype)
    return (value * share + value * (1 - share)).astype(float)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_rounding_is_no_spread_in_any_unit(unit, rng):
    rounded = unit * 7.31 * (1 + 4e-16 * np.arange(5))
    assert np.ptp(rounded) > 0 and is_constant(rounded)
    assert is_constant(nearly(7.31, rng, 99, np.float32))
    assert not is_constant(unit * (1.7e9 + np.arange(3)))
    assert not is_constant(1e7 + np.arange(2))


def test_the_standardiser_is_scikit_learns_but_for_groups(rng):
    X, weights = rng.normal(3, [1, 2, 30], size=(20, 3)), rng.uniform(size=20)
    scaler = StandardScaler().fit(X, sample_weight=weights)
    centre, factors = standardiser(X, weights, [(0, 1)])
    assert_allclose(centre, scaler.mean_)
    assert_allclose(factors**-2, [scaler.var_[:2].sum()] * 2 + [scaler.var_[2]])


@pytest.mark.parametrize("kernel", ["rbf", Matern(), Gaussian().weighted({0: 1, 1: 1})])
def test_an_input_that_is_constant_up_to_rounding_changes_nothing(kernel, data, rng):
    flag = np.arange(12) < 2
    exact, rounded = np.c_[flag, np.full(12, 7.31)], np.c_[flag, nearly(7.31, rng)]
    expected = FunctionalRegressor(kernel=kernel).fit(exact, data[1]).predict(exact)
    model = FunctionalRegressor(kernel=kernel).fit(rounded, data[1])
    assert_allclose(model.predict(rounded.astype("float32")), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "size", "medians"),
    [([5, 1, 9, 2, 7], 3, [1, 5, 2, 7, 2]), ([4], 7, [4]), ([1, 9], 7, [9, 1])],
)
def test_a_running_median_mirrors_the_ends(values, size, medians):
    assert running_median(np.array(values), size).tolist() == medians


@pytest.mark.parametrize("form", [np.asarray, aslinearoperator])
def test_conditioning_agrees_with_the_schur_complement(form, rng):
    root = rng.normal(size=(4, 4))
    covariance = root @ root.T
    rows = np.array([[np.nan, 1, np.nan, 2], [1, 2, 3, 4]])
    filled, errors = condition(rows, form(np.linalg.inv(covariance)), np.tile(np.eye(4), (2, 1, 1)))
    slopes = np.linalg.solve(covariance[1::2, 1::2], covariance[1::2])
    assert_allclose(filled, [[1, 2] @ slopes, rows[1]])
    assert_allclose(errors[0].T @ errors[0], covariance - covariance[:, 1::2] @ slopes, atol=1e-9)
    assert not errors[1].any()
