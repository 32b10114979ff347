"""The faults that must be found, the good data that must be kept, and the user's say in both."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

from convfor import FunctionalRegressor, FunctionalRegressorCV, SquaredNorm
from convfor.datasets import add_local_outliers, make_curves
from convfor.tuned.faults.noise import Mixture

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:.* curves (drop to zero|are unusual)"
)
X, TRUTH = make_curves(120, 24, n_features=6, random_state=0)
GOOD = 8 + make_curves(120, 24, n_features=6, noise=0.1, random_state=0)[1]
THETA, DAYS = np.linspace(0, 1, 24), np.arange(120.0)
DAYLIGHT = np.maximum(1 - 12 * (THETA - 0.5) ** 2, 0)
# The flags are found before the search, so most tests can spare it.
FIXED = {
    "kernel": "rbf",
    "lam": 1e-5,
    "gamma": 0.01,
    "output_gamma": 100.0,
    "fit_intercept": True,
}


def untuned(**settings):
    return FunctionalRegressorCV(SquaredNorm(), **FIXED | settings)


def flagged(model):
    return model.outlier_points_ | model.outlier_curves_[:, None]


FAULTS = {
    "stuck at": (np.s_[6:15], lambda Y: Y[:, :1]),
    "dropout to zero": (np.s_[6:15], lambda Y: 0),
    "sentinel value -999": (np.s_[9:10], lambda Y: -999),
    "spike": (np.s_[9:10], lambda Y: Y + 5),
    "stretch far below": (np.s_[6:12], lambda Y: Y - 4),
    "about 10 times": (np.s_[:], lambda Y: 10 * Y),
    "about 0.001 times": (np.s_[:], lambda Y: Y / 1000),
    "whole curve far above": (np.s_[:], lambda Y: Y + 9),
}


@pytest.mark.parametrize("rows", [np.s_[3::10], np.s_[50:62]], ids=["scattered", "run"])
@pytest.mark.parametrize("reason", FAULTS)
def test_each_fault_is_found_and_named_with_time_among_the_inputs(reason, rows):
    (columns, fault), Y, bad = FAULTS[reason], GOOD.copy(), np.zeros(GOOD.shape, dtype=bool)
    Y[rows, columns], bad[rows, columns] = fault(Y[rows, columns]), True
    model = untuned().fit(np.c_[X, DAYS / 30], Y)
    assert flagged(model)[bad].all()
    assert flagged(model)[~bad.any(axis=1)].mean() < 0.003
    assert (model.repair() != Y)[~bad].mean() < 0.003
    table = model.outliers()
    named = set(table["position"][table["reason"].str.startswith(reason) | (table["points"] == 24)])
    assert named == set(DAYS[rows]) and table["reason"].str.startswith(reason).mean() > 0.7


def test_masking_gives_the_fit_that_never_saw_the_faults():
    Y, bad = GOOD[:50, ::2], DAYS[:50, None] // 5 == 4
    model, told = (FunctionalRegressorCV().fit(X[:50], np.where(bad, v, Y)) for v in (0, np.nan))
    assert_allclose(model.predict(X), told.predict(X), rtol=1e-6)


def test_a_sentinel_may_fill_most_of_a_column():
    Y = GOOD.copy()
    Y[DAYS % 5 > 0, 11] = 9999
    model = untuned().fit(X, Y)
    assert_array_equal(flagged(model), Y == 9999)
    assert np.abs(model.predict(X) - 8 - TRUTH)[:, 11].mean() < 0.2


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("length", [2, 3])
@pytest.mark.parametrize("value", [65535, -999, 0, 13])
def test_a_run_too_short_to_count_as_stuck_is_still_far_off(value, length, digits):
    Y = np.round(10 * GOOD, digits)
    Y[50, 10 : 10 + length] = value
    Y[70, 3:5] = 5000, 5001
    assert_array_equal(flagged(untuned().fit(X, Y)), (value == Y) | (Y >= 5000))


@pytest.mark.parametrize("empty", [[0], [11], list(range(1, 24))])
def test_columns_without_any_value_are_gaps(empty):
    Y = GOOD[:40].copy()
    Y[:, empty] = np.nan
    model = FunctionalRegressorCV().fit(X[:40], Y)
    assert np.delete(np.abs(model.predict(X) - 8 - TRUTH), empty, axis=1).mean() < 0.1


def test_a_variable_that_begins_to_vary_is_warned_of():
    days = pd.date_range("2024-01-01", periods=120)
    x, Y = pd.DataFrame(np.c_[X, DAYS >= 110], days), pd.DataFrame(GOOD, days)
    model = untuned(time_ordered=True).fit(x[:100], Y[:100])
    with pytest.warns(UserWarning, match="variable 6 was constant"):
        model.update(x[105:], Y[105:])


def test_a_dropout_by_day_is_told_from_the_night():
    Y = GOOD * DAYLIGHT
    Y[::12, 11:] = 0
    assert_array_equal(untuned().fit(X, Y).outlier_points_, (Y == 0) & (DAYLIGHT > 0))


def test_a_run_in_too_small_a_unit_is_found_although_its_residuals_are_modest(rng):
    Y = (1 + DAYLIGHT) * rng.lognormal(0, 0.25, (120, 1)) * rng.lognormal(0, 0.1, GOOD.shape)
    Y[40:52] /= 100
    assert_array_equal(np.flatnonzero(untuned().fit(X, Y).outlier_curves_), DAYS[40:52])


def spells(rng):
    walk = rng.normal(size=(120, 30)).cumsum(axis=1)
    return np.maximum(walk[:, 6:] - walk[:, :-6], 0) ** 2


GROUP = DAYS % 4 == 0
CLEAN = {
    "shifted curves": lambda rng: GOOD + rng.normal(size=(120, 1)),
    "smooth noise": lambda rng: (
        TRUTH + rng.normal(0, 0.3, (120, 3)) @ np.cos(np.outer([0, 3, 6], THETA))
    ),
    "a noisy group": lambda rng: TRUTH + rng.normal(0, 0.1, GOOD.shape) * (1 + 3 * GROUP[:, None]),
    "closed days": lambda rng: GOOD * ~GROUP[:, None],
    "a level of its own": lambda rng: GOOD + 50 * GROUP[:, None],
    "spells of rain": spells,
    "counts": lambda rng: rng.poisson(3 * DAYLIGHT, GOOD.shape),
    "yes or no": lambda rng: rng.random(GOOD.shape) < 0.2,
    "standby at night": lambda rng: np.where(DAYLIGHT > 0, 100 + GOOD, 5),
    "a meter's noise at night": lambda rng: (
        1e3 * GOOD * DAYLIGHT**3 + rng.normal(-3, 0.1, GOOD.shape)
    ),
    "saturation": lambda rng: np.minimum(GOOD + 6 * THETA, 12),
    "a coarse scale": lambda rng: np.round(2 * GOOD) / 2,
}


@pytest.mark.parametrize("kind", CLEAN)
def test_awkward_good_data_is_kept(kind, rng):
    model = untuned().fit(np.c_[X, GROUP], CLEAN[kind](rng))
    assert model.outlier_curves_.mean() <= 0.02
    assert model.outlier_points_.mean() <= 0.003


@pytest.mark.parametrize("seed", range(4))
def test_a_single_yes_or_no_is_never_a_fault(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(60, 1))
    assert not flagged(untuned(gamma=1.0).fit(x, rng.random((60, 1)) < 0.1 + 0.8 * x)).any()


def test_a_narrow_moving_peak_is_kept(rng):
    x = rng.random((120, 1))
    Y = np.exp(-((THETA - x) ** 2) / 0.003) + rng.normal(0, 0.01, GOOD.shape)
    assert flagged(untuned(gamma=100.0, output_gamma=500.0).fit(x, Y)).mean() < 0.003


def test_the_prediction_of_rain_follows_the_mean(rng):
    Y = (rng.random(GOOD.shape) < 0.12) * rng.exponential(4, GOOD.shape)
    assert_allclose(FunctionalRegressorCV().fit(X, Y).predict(X).mean(), Y.mean(), rtol=0.3)


@pytest.mark.parametrize("cv", [5, KFold(4, shuffle=True, random_state=0)], ids=["count", "own"])
def test_copies_of_a_row_do_not_predict_it(cv, rng):
    x, Y = np.tile(X[:40], (2, 1)), np.tile(rng.normal(size=(40, 10)), (2, 1))
    model = untuned(gamma=100.0, output_gamma=1e3, cv=cv).fit(x, Y)
    assert np.abs(model._model.record.predicted - Y).mean() > 0.7  # that of the noise is 0.8


def test_repeated_trials_that_agree_are_no_copies(rng):
    x = rng.integers(2, size=(120, 1))
    y = rng.random(120) < 0.1 + 0.8 * x[:, 0]
    predicted = untuned(gamma=1.0).fit(x, y)._model.record.predicted[:, 0]
    assert_allclose(predicted, 0.1 + 0.8 * x[:, 0], atol=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_spikes_are_found_where_they_are_most_of_one_side(seed):
    # Readings near 100, of which 45 % are replaced by values between -100 and 100.
    good = 92 + GOOD
    Y, bad = add_local_outliers(good, 0.45, random_state=seed)
    with pytest.warns(UserWarning, match="Too much of the data looks bad"):
        model = untuned().fit(X, Y)
    told = untuned().fit(X, np.where(bad, np.nan, good))
    errors = [np.mean((each.predict(X) - 100 - TRUTH) ** 2) for each in (model, told)]
    assert errors[0] < 2 * errors[1]


def test_the_warning_says_what_it_saw():
    Y = GOOD.copy()
    Y[:54] *= 10
    with pytest.warns(UserWarning, match=r"45% of the values in 120 curves \(54 whole curves\)"):
        model = untuned().fit(X, Y)
    assert np.abs(model.predict(X) - 8 - TRUTH).mean() < 0.1


@pytest.mark.parametrize("n", [50, 120])
def test_two_equal_camps_warn_and_large_random_shifts_do_not(n, rng):
    with pytest.warns(UserWarning, match="Too much of the data looks bad"):
        untuned().fit(X[:n], GOOD[:n] + 4 * (DAYS[:n, None] % 2))
    for _ in range(2):
        assert not flagged(untuned().fit(X[:n], GOOD[:n] + rng.normal(0, 4, (n, 1)))).any()


@pytest.fixture(scope="module")
def faulty():
    Y = GOOD.copy()
    Y[[4, 9]] *= 10
    Y[20, 5:12] = 0
    index, hours = pd.date_range("2024-01-01", periods=120), [f"h{j}" for j in range(24)]
    return pd.DataFrame(X, index), pd.DataFrame(Y, index, hours)


def test_outliers_lists_the_labels_of_rows_and_columns(faulty):
    table = untuned().fit(*faulty).outliers()
    assert table["row"].tolist() == faulty[0].index[[4, 9, 20]].tolist()
    assert table[["from", "to", "points"]].values.tolist()[1:] == [
        ["h0", "h23", 24],
        ["h5", "h11", 7],
    ]
    assert table["masked"].all() and (table["score"] > 20).all()
    empty = untuned().fit(X, GOOD).outliers()
    assert empty.empty and list(empty) == list(table)


def test_report_flags_but_fits_everything(faulty):
    model = untuned(mask_outliers="report").fit(*faulty)
    assert model.outliers()[["position", "masked"]].values.tolist() == [
        [k, False] for k in (4, 9, 20)
    ]
    assert_array_equal(np.flatnonzero(model.outlier_curves_), [4, 9])
    plain = FunctionalRegressor(SquaredNorm(), **FIXED).fit(*faulty)
    assert_allclose(model.predict(faulty[0]), plain.predict(faulty[0]))


def test_trusted_curves_are_listed_but_never_masked(faulty):
    model = untuned().fit(*faulty, trusted=np.isin(DAYS, [4, 20]))
    assert model.outliers()["masked"].tolist() == [False, True, False]
    assert_array_equal(np.flatnonzero(flagged(model).any(axis=1)), [9])
    kept = faulty[1].mask(np.broadcast_to(DAYS[:, None] == 9, GOOD.shape))
    plain = FunctionalRegressor(SquaredNorm(), **FIXED).fit(faulty[0], kept)
    assert_allclose(model.predict(faulty[0]), plain.predict(faulty[0]))


@pytest.mark.parametrize(
    "trusted", [[4, 9], DAYS, np.full(120, np.nan), ["yes"] * 120, [pd.NA] * 120]
)
def test_trusted_takes_one_boolean_for_each_curve(trusted):
    with pytest.raises(ValueError, match="trusted must hold True or False for each of the 120"):
        untuned().fit(X, GOOD, trusted=trusted)


def test_the_switches_are_checked():
    with pytest.raises(ValueError, match="True, False, 'report', 'all' or a list"):
        untuned(mask_outliers="warn").fit(X, GOOD)
    with pytest.raises(TypeError, match="time_ordered must be None, True or False"):
        untuned(time_ordered="day").fit(X, GOOD)


def test_faults_are_found_whatever_the_order_of_the_columns(rng):
    Y, order = GOOD.copy(), rng.permutation(24)
    Y[7, 3:11], Y[7, 6] = Y[7, 3], np.nan
    own = untuned().fit(X, Y[:, order], locations=np.tile(THETA[order], (120, 1)))
    for model in (own, untuned(grid=THETA[order]).fit(X, Y[:, order])):
        lines = model.outliers()[["position", "from", "to", "points"]].values
        assert_allclose(lines, [[7, THETA[3], THETA[10], 7]])


def test_faults_on_a_surface():
    Y, mesh = GOOD.copy(), np.array(list(itertools.product(range(4), range(6))))
    Y[3], Y[8, 7] = 10 * Y[3], 30
    table = untuned(grid=mesh, output_gamma=3.0).fit(X, Y).outliers()
    assert table[["position", "to"]].values.tolist() == [[3, (3, 5)], [8, (1, 1)]]


def test_a_long_table_is_judged_beyond_the_rows_that_fit_the_model():
    x, Y = make_curves(4500, 6, n_features=4, noise=0.1, random_state=0)
    Y[1::90] += 5
    model = untuned(n_components=30).fit(x, Y)
    assert_array_equal(np.flatnonzero(model.outlier_curves_), np.arange(1, 4500, 90))


@pytest.mark.parametrize("share", [0, 0.05, 0.3])
def test_the_share_of_faults_is_recovered_beside_heavy_tails(share, rng):
    values = np.where(
        rng.random(8000) < share, 30 * rng.standard_cauchy(8000), rng.standard_t(4, 8000)
    )
    assert_allclose(
        Mixture.of(np.abs(values), (1,), np.log(8000)).share, share, rtol=0.15, atol=1e-4
    )
