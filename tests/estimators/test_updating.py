"""Dated rows, rows that are given again, and faults in X: in fit, update and prediction."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor import FunctionalRegressorCV, MultiCurveRegressor, SquaredNorm, load

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=64)
X = pd.DataFrame(RNG.uniform(10, 20, (64, 2)), DAYS, ["heat", "wind"])
Y = pd.DataFrame(np.outer(X.heat, np.linspace(1, 2, 8)) + RNG.normal(0, 0.3, (64, 8)), DAYS)
Y.iloc[20, 2:6] = -999
LAST = slice(60, 61)


def quick(**settings):
    fixed = {"kernel": "linear", "lam": 1e-5, "output_gamma": 3.0, "output_transform": None}
    return FunctionalRegressorCV(SquaredNorm(), fit_intercept=True, **fixed | settings)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X[:60], Y[:60])


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def assert_same(model, other):
    assert_allclose(model.predict_band(X[61:]), other.predict_band(X[61:]), rtol=1e-6)
    assert_allclose(model.predict(X[61:]), other.predict(X[61:]), rtol=1e-6)


def test_dated_rows_are_forecast_from_their_past():
    """With the date as the only input, neighbours predict a row well, and its past does not."""
    walk = np.cumsum(RNG.normal(size=(64, 1)), axis=0) + RNG.normal(0, 0.1, (64, 8))
    day = pd.DataFrame({"day": np.arange(64)}, DAYS)
    errors = {}
    for ordered in (None, True, False):
        model = quick(kernel="rbf", gamma=0.05, mask_outliers=False, time_ordered=ordered)
        errors[ordered] = np.mean(model.fit(day, walk).residuals_[32:] ** 2)
    assert errors[None] == pytest.approx(errors[True])
    assert errors[None] > 3 * errors[False]
    grouped = model.set_params(time_ordered=None).fit(day, walk, groups=np.arange(64))
    assert np.mean(grouped.residuals_[32:] ** 2) == pytest.approx(errors[False])


def test_the_order_of_dated_rows_changes_only_the_order_of_results(model, tmp_path):
    order = RNG.permutation(60)
    quick().fit(X.iloc[order], Y.iloc[order]).save(tmp_path / "model")
    mixed = load(tmp_path / "model")
    assert_same(mixed, model)
    for name in ("residuals_", "outlier_points_", "outlier_scores_"):
        assert_allclose(getattr(mixed, name), getattr(model, name)[order])
    pd.testing.assert_frame_equal(
        mixed.repair(as_frame=True), model.repair(as_frame=True).iloc[order], check_freq=False
    )
    assert mixed.outliers()[["row", "position"]].to_numpy().tolist() == [
        [DAYS[20], order.tolist().index(20)]
    ]
    assert_allclose(mixed.best_estimator_.dual_coef_, model.best_estimator_.dual_coef_[order])
    mixed.update(X[60:62][::-1], Y[60:62][::-1])
    assert_same(mixed, model.update(X[60:62], Y[60:62]))
    assert_allclose(mixed.residuals_, model.residuals_[[*order, 61, 60]])


def test_rows_that_cannot_be_sorted_must_be_in_order():
    labels = [*DAYS[:59][::-1], "undated"]
    with pytest.warns(UserWarning, match="oldest row first"):
        quick(time_ordered=True).fit(X[:60].set_axis(labels), Y[:60].set_axis(labels))


def test_listed_splits_count_the_rows_as_they_were_given(model):
    halves = [(np.arange(30), np.arange(30, 60))]
    backwards = quick(cv=[(59 - train, 59 - test) for train, test in halves])
    backwards.fit(X[:60][::-1], Y[:60][::-1])
    assert backwards.best_score_ == pytest.approx(quick(cv=halves).fit(X[:60], Y[:60]).best_score_)


def test_several_outputs_come_back_in_the_given_order():
    both = pd.concat({"a": Y[:60], "b": Y[:60].iloc[:, 5:] * 2}, axis=1)
    forwards = MultiCurveRegressor(quick()).fit(X[:60], both)
    backwards = MultiCurveRegressor(quick()).fit(X[:60][::-1], both[::-1])
    assert_allclose(backwards.residuals_[::-1], forwards.residuals_)
    assert_allclose(backwards.repair(as_frame=True).sort_index(), forwards.repair())


def test_the_rows_of_one_date_never_predict_each_other():
    date = np.repeat(np.arange(20), 4)
    shocks = RNG.normal(size=(20, 1))[date] + RNG.normal(0, 0.05, (80, 4))
    inputs = pd.DataFrame(RNG.normal(size=(20, 5))[date] + RNG.normal(0, 0.01, (80, 5)), DAYS[date])
    model = quick(kernel="rbf", gamma=3.0, mask_outliers=False).fit(inputs, shocks)
    assert np.mean(model.residuals_**2) > 0.5 * shocks.var()


def test_a_day_in_parts_is_the_whole_day(model, fitted):
    whole = copy.copy(fitted).update(X[LAST], Y[LAST], sample_weight=[2], trusted=[True])
    wrong = Y[LAST].iloc[:, :5] + [0, 0, 0, 0, 0.4]
    model.update(X[LAST] + [1, 0], wrong, sample_weight=[2], trusted=[True])
    model.update(X[LAST].assign(wind=np.nan), Y[LAST].iloc[:, 4:])
    assert_allclose(model.predict(X), whole.predict(X), rtol=1e-7)
    assert_allclose(model.residuals_, whole.residuals_, atol=0.02)
    model.update(X[LAST], Y[LAST].iloc[:, :1] + 50)  # it is still trusted
    assert model.residuals_[60, 0] > 49 and not model.outlier_points_[60].any()


def test_each_value_keeps_its_own_weight(model, fitted):
    weights = RNG.uniform(1, 9, (1, 8))
    model.update(X[LAST], Y[LAST].iloc[:, :4], weights[:, :4])
    model.update(X[LAST], Y[LAST].iloc[:, 4:], weights[:, 4:])
    whole = copy.copy(fitted).update(X[LAST], Y[LAST], weights)
    assert_allclose(model.predict(X), whole.predict(X), rtol=1e-7)


def test_with_their_own_locations_a_location_names_the_value():
    at = np.sort(RNG.uniform(size=(64, 8)), axis=1)
    curves = X[["heat"]].to_numpy() * (1 + at) + RNG.normal(0, 0.3, (64, 8))
    model = quick(grid=[0, 1]).fit(X[:60], curves[:60], locations=at[:60])
    whole = copy.copy(model).update(X[LAST], curves[LAST], locations=at[LAST])
    model.update(X[LAST], curves[LAST, :5] + [0, 0, 0, 0, 0.4], locations=at[LAST, :5])
    model.update(X[LAST], curves[LAST, 4:], locations=at[LAST, 4:])
    assert_allclose(model.predict(X), whole.predict(X), rtol=1e-6)
    assert_array_equal(np.sort(model.repair()[60]), np.sort(curves[60]))


def test_each_group_has_its_own_row_of_a_date():
    sites = np.arange(60) % 3
    inputs, curves = (table[:60].set_axis(DAYS[np.arange(60) // 3]) for table in (X, Y))
    model = quick(mask_outliers=False).fit(inputs[24:], curves[24:], groups=sites[24:])
    model.update(inputs[58:59] + 0.1, curves[58:59] + 1, groups=[1])
    expected = curves[24:].to_numpy() + (np.arange(36) == 34)[:, None]
    assert_allclose(model.repair(), expected)


def test_a_negative_value_makes_the_search_choose_its_transform_again():
    inputs = RNG.uniform(-1, 1, (60, 3))
    curves = 50 * np.exp(1.5 * inputs.sum(axis=1, keepdims=True) + RNG.normal(0, 0.03, (60, 6)))
    model = FunctionalRegressorCV(mask_outliers=False, cv=2).fit(inputs, curves)
    assert model.best_params_["output_transform"]
    model.update(np.full((12, 3), -2.0), RNG.normal(-50, 1, (12, 6)))
    assert model.best_estimator_.output_transform is None
    assert model.predict([[-2, -2, -2]]).max() < -20


def test_a_fault_in_x_is_a_gap_in_fit_update_and_prediction(tmp_path):
    blank = X.copy()
    blank.iloc[[3, 40, 62], 0] = blank.iloc[60, 1] = np.nan
    marked = blank.fillna(-999)
    quick().fit(marked[:60], Y[:60]).save(tmp_path / "model")
    model = load(tmp_path / "model").update(marked[LAST], Y[LAST])
    told = quick().fit(blank[:60], Y[:60]).update(blank[LAST], Y[LAST])
    assert_array_equal(model.outlier_inputs_, blank[:61].isna())
    for ask in (
        lambda model, x: model.predict(x),
        lambda model, x: model.predict_band(x),
        lambda model, x: model.sample(x, 5, 0),
        lambda model, x: model.score(x, Y[61:]),
        lambda model, x: model.outlier_score(x, Y[61:]),
        lambda model, x: model.effect(x, "wind"),
    ):
        with pytest.warns(UserWarning, match=r"row 1 \(label 2024-03-03.*'heat'") as caught:
            answer = ask(model, marked[61:])
        assert len(caught) == 1
        assert_allclose(answer, ask(told, blank[61:]), rtol=1e-6)


def test_faults_in_x_stay_where_the_user_says_so():
    marked = X[:60].to_numpy(copy=True)
    marked[3, 1] = -999
    curves = Y[:60].to_numpy()
    assert quick(mask_outliers="report").fit(marked, curves).outlier_inputs_.sum() == 1
    assert not quick().fit(marked, curves, trusted=np.arange(60) == 3).outlier_inputs_.any()
    assert not quick(mask_outliers=False).fit(marked, curves).outlier_inputs_.any()
