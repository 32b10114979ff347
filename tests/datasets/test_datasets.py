import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor.datasets import (
    add_global_outliers,
    add_local_outliers,
    add_point_noise,
    add_process_noise,
    add_shifted_stretches,
    load_solar,
    make_curves,
)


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


def test_a_stretch_is_one_run_with_one_shift(rng):
    Y = rng.normal(size=(40, 50))
    spoiled, mask = add_shifted_stretches(Y, 0.5, length=(0.2, 0.4), amplitude=2, random_state=0)
    assert_array_equal(mask, spoiled != Y)
    rows = np.flatnonzero(mask.any(axis=1))
    assert len(rows) == 20
    for i in rows:
        columns, shifts = np.flatnonzero(mask[i]), (spoiled - Y)[i, mask[i]]
        assert 10 <= len(columns) == np.ptp(columns) + 1 <= 20
        assert np.ptp(shifts) < 1e-12 and 1 <= abs(shifts[0]) <= 2
    with pytest.raises(ValueError, match="longest length"):
        add_shifted_stretches(Y, length=(0.5, 0.2))


@pytest.mark.parametrize(("add", "neighbours"), [(add_point_noise, 0), (add_process_noise, 0.6)])
def test_added_noise_has_the_stated_size(add, neighbours):
    Y = np.full((4000, 21), 7.0)
    spoiled, mask = add(Y, 0.5, amplitude=3, random_state=0)
    noise = spoiled - Y
    assert mask.mean() == 0.5 and not noise[~mask].any()
    assert (noise[mask].mean(), noise[mask].std()) == pytest.approx((0, 1.5), abs=0.05)
    assert np.corrcoef(noise[:, 3], noise[:, 4])[0, 1] == pytest.approx(neighbours, abs=0.06)


@pytest.mark.parametrize("add", [add_point_noise, add_process_noise, add_shifted_stretches])
def test_gaps_stay_gaps(add, gappy):
    assert_array_equal(np.isnan(add(gappy[1], 1, random_state=0)[0]), np.isnan(gappy[1]))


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
