"""Bands for new and for known groups, and for places where the data says nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convfor
from convfor import Between, Decreasing, FunctionalRegressorCV, Increasing, SquaredNorm
from convfor.data.holdout import Holdout
from convfor.data.sample import read_sample
from convfor.tuned.inputs import InputRange
from convfor.tuned.uncertainty.errors import calibrate

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
THETA = np.linspace(0, 1, 10)


def untuned(**settings):
    fixed = {"kernel": "linear", "lam": 1e-5, "output_gamma": 5.0, "output_transform": None}
    return FunctionalRegressorCV(SquaredNorm(), fit_intercept=True, **fixed | settings)


def visits(rng, subjects, each):
    """Subjects differ by 1, and visits by 0.3."""
    who = np.tile(np.arange(subjects), each)
    X, waves = rng.uniform(-1, 1, (len(who), 1)), np.array([np.cos(3 * THETA), np.sin(3 * THETA)])
    own = rng.normal(size=(subjects, 2))[who] + 0.3 * rng.normal(size=(len(who), 2))
    return X, X * THETA + own @ waves + 0.02 * rng.normal(size=(len(who), 10)), who


def held(band, Y):
    return ((band[0] <= Y) & (band[1] >= Y)).all(axis=1).mean()


def test_a_group_counts_once_however_many_curves_it_has():
    units = np.repeat(np.arange(19), [50] + 18 * [1])
    sizes = (units + 1.0)[:, None]
    calibration = calibrate(sizes, 0 * sizes, 1, Holdout(units))[0]
    assert calibration.multiplier(0.9) == 18  # the rank (19 + 1) · 0.9 among the groups
    with pytest.warns(UserWarning, match="Too few groups.* at least 99, and there are 19"):
        assert calibration.multiplier(0.99) == 19


def test_new_and_known_subjects(rng, tmp_path):
    X, Y, who = visits(rng, 120, 6)
    names, old, later = np.array([f"s{k}" for k in who]), slice(360), slice(360, None)
    untuned().fit(X[old], Y[old], groups=names[old]).save(tmp_path / "model")
    model, (x, y, _) = convfor.load(tmp_path / "model"), visits(rng, 500, 1)
    assert 0.85 < held(model.predict_band(x), y) < 0.97
    assert_array_equal(model.predict_band(x[:2], groups=["other", None]), model.predict_band(x[:2]))

    error = np.mean((model.predict(X[later], groups=names[later]) - Y[later]) ** 2)
    assert_allclose(error, 0.09 * (1 + 1 / 3), rtol=0.2)  # that of the best linear predictor
    band = model.predict_band(X[later], groups=names[later])
    assert 0.85 < held(band, Y[later]) < 0.98
    assert np.ptp(band, axis=0).mean() < 0.5 * np.ptp(model.predict_band(x), axis=0).mean()
    samples = model.sample(X[:9], 300, 0, groups=names[:9])
    assert_allclose(samples.var(axis=1).mean(), error, rtol=0.4)


def test_update_makes_a_group_known(rng):
    X, Y, who = visits(rng, 41, 5)
    Y[who == 40] += 1.5 * np.cos(3 * THETA) - (Y - X * THETA)[who == 40].mean(axis=0)
    model, rows = untuned().fit(X[who < 40], Y[who < 40], groups=who[who < 40]), who == 40
    model.update(X[rows][:4], Y[rows][:4], groups=["40"] * 4)
    errors = (model.predict(X[rows][4:], groups=g) - Y[rows][4:] for g in ([40], None))
    known, new = (np.mean(each**2) for each in errors)
    assert known < new / 3 and model._model.record.holdout.count == 41
    with pytest.warns(UserWarning, match="pass groups="):
        model.update(X[rows][4:], Y[rows][4:])


def test_groups_that_teach_nothing_are_warned_of(rng):
    X, Y, who = visits(rng, 30, 1)
    for model in (untuned().fit(X, Y), untuned().fit(X, Y, groups=who)):
        with pytest.warns(UserWarning, match="as from a new group"):
            assert_array_equal(model.predict(X, groups=who), model.predict(X))


def test_inputs_far_outside_are_warned_of(rng):
    X, Y, _ = visits(rng, 60, 1)
    model = untuned().fit(pd.DataFrame({"dose": X[:, 0]}), Y)
    model.predict_band(pd.DataFrame({"dose": [-1.2, 1.2]}))
    for method in (model.predict, model.predict_band, model.sample):
        with pytest.warns(UserWarning, match="in row 1, 'dose' is 30"):
            method(pd.DataFrame({"dose": [0, 30]}))


@pytest.mark.parametrize("hole", [slice(3), slice(4, 7)])
def test_locations_never_observed_are_warned_of(rng, hole):
    X, Y, _ = visits(rng, 40, 1)
    Y[:, hole] = np.nan
    model = untuned().fit(X, Y)
    model.predict_band(X, grid=THETA[7:])
    with pytest.warns(UserWarning, match="at or near 3 of these locations"):
        model.predict_band(X)


def test_a_band_stays_in_the_range_of_its_transform(rng):
    X, Y, _ = visits(rng, 60, 1)
    assert (
        untuned(output_transform="sqrt", mask_outliers=False).fit(X, Y**2).predict_band(X)[0].min()
        == 0
    )


def test_a_constraint_that_the_data_breaks_is_warned_of(rng):
    X = rng.uniform(1, 2, (60, 1))
    Y = X * THETA + 0.1 * rng.normal(size=(60, 10))
    untuned(constraints=[Increasing(), Between(-1, 3)]).fit(X, Y)  # noise alone breaks no direction
    for constraint in (Between(lower=0), Decreasing()):
        with pytest.warns(UserWarning, match=f"curves break {type(constraint).__name__}"):
            untuned(constraints=[constraint]).fit(X, Y)


def test_a_few_subjects_do_not_make_an_ordinary_input_look_far_out():
    for seed in range(20):
        traits = np.random.default_rng(seed).normal(size=(524, 1))
        extent = InputRange.of(traits[:24].repeat(4, axis=0), 24)
        variables = read_sample(traits, traits)[0].variables
        assert extent.warning(traits[24:], variables) is None
        assert "far outside" in extent.warning(traits[24:] + 12, variables)
