import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor.datasets import add_global_outliers, add_local_outliers, load_solar, make_curves


def test_curves_are_one_linear_map_of_four_coefficients():
    X, Y = make_curves(50, 30, random_state=1)
    assert (X.shape, Y.shape) == ((50, 100), (50, 30))
    assert np.linalg.matrix_rank(np.c_[X, Y]) == np.linalg.matrix_rank(X) == 4
    same_X, noisy = make_curves(50, 30, noise=0.1, random_state=1)
    assert_array_equal(same_X, X)
    assert np.std(noisy - Y) == pytest.approx(0.1, rel=0.1)


def test_process_paths_have_the_stated_covariance():
    paths, _ = add_global_outliers(
        np.zeros((20_000, 11)), 1, kind="process", amplitude=2, length_scale=0.2, random_state=0
    )
    theta = np.linspace(0, 1, 11)
    assert_allclose(
        np.cov(paths.T), np.exp(-(np.subtract.outer(theta, theta) ** 2) / 0.08), atol=0.04
    )


def test_local_outliers(gappy):
    Y, seen = gappy[1], ~np.isnan(gappy[1])
    spoiled, mask = add_local_outliers(Y, 0.25, random_state=0)
    assert_array_equal(mask, (spoiled != Y) & seen)
    assert mask.sum() == round(0.25 * seen.sum())
    assert_array_equal(np.isnan(spoiled), ~seen)
    assert np.nanmax(np.abs(spoiled)) <= np.nanmax(np.abs(Y))
    assert add_local_outliers(Y, 1, curve_share=0.25, random_state=0)[1].any(axis=1).sum() == 3


def test_swapped_curves(data):
    Y = data[1]
    spoiled, mask = add_global_outliers(Y, 0.25, random_state=0)
    assert mask.sum() == 3
    assert_array_equal(spoiled[~mask], Y[~mask])
    assert sorted(map(tuple, -spoiled[mask])) == sorted(map(tuple, Y[mask]))
    assert (-spoiled[mask] != Y[mask]).all()


def test_solar():
    irradiance, power = load_solar()
    assert (irradiance.shape, power.shape) == ((992, 48), (992, 96))
    assert irradiance.index.equals(power.index)
    assert power.isna().sum().sum() == 2904
    assert np.corrcoef(irradiance.mean(axis=1), power.mean(axis=1).fillna(600))[0, 1] > 0.4
