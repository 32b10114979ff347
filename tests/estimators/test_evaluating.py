"""The whole procedure on unseen curves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, cross_val_predict

from convfor import (
    FunctionalRegressor,
    FunctionalRegressorCV,
    MultiCurveRegressor,
    SquaredNorm,
    evaluate,
)

QUICK = {"kernel": "linear", "lam": 1e-4, "output_gamma": 3.0, "output_transform": None}
QUICK |= {"fit_intercept": True, "cv": 3, "loss": SquaredNorm(), "mask_outliers": False}


def curves(rng, n, m=6):
    X = rng.normal(size=(n, 2))
    return X, 5 + X[:, :1] * np.linspace(1, 2, m) + 0.1 * rng.normal(size=(n, m))


def test_it_agrees_with_cross_validation_by_scikit_learn(rng):
    (X, Y), folds = curves(rng, 40), KFold(5, shuffle=True, random_state=0)
    result = evaluate(model := FunctionalRegressor(), X, Y)
    np.testing.assert_allclose(result.predicted, cross_val_predict(model, X, Y, cv=folds))
    for name, peer in (("mean curve", Ridge(1e12)), ("ridge", LinearRegression())):
        error = np.mean((cross_val_predict(peer, X, Y, cv=folds) - Y) ** 2)
        assert result.errors[name] == pytest.approx(error, rel=0.02)
    assert np.isnan(result.coverage) and "no band" in str(result)
    assert not hasattr(model, "dual_coef_")
    given = evaluate(FunctionalRegressor(kernel="precomputed"), rbf_kernel(X, gamma=0.3), Y)
    own = evaluate(FunctionalRegressor(gamma=0.3), X, Y)
    np.testing.assert_allclose(given.predicted, own.predicted, atol=1e-5)


def test_a_subject_never_helps_to_predict_itself(rng):
    subject = np.arange(60) // 3
    X, Y = rng.normal(size=(20, 3))[subject], rng.normal(size=(20, 4))[subject]
    X, Y = (table + 0.02 * rng.normal(size=table.shape) for table in (X, Y))
    model = FunctionalRegressor(gamma=5, output_kernel="identity")
    assert evaluate(model, X, Y).errors["model"] < 0.3
    assert evaluate(model, X, Y, groups=subject).errors["model"] > 0.7


@pytest.mark.filterwarnings("ignore")
def test_in_time_order_it_sees_a_band_fail(rng):
    X, Y = curves(rng, 80)
    Y[66:] += np.arange(1, 15)[:, None]
    days = pd.date_range("2024-01-01", periods=80)
    X, Y = pd.DataFrame(X, days), pd.DataFrame(Y, days, list("abcdef"))
    result = evaluate(FunctionalRegressorCV(time_ordered=True, **QUICK), X, Y, every=10)
    assert result.predicted.notna().all(axis=1).tolist() == 60 * [False] + 20 * [True]
    assert result.errors["previous curve"] == pytest.approx((Y.diff()[60:] ** 2).mean(axis=None))
    assert result.errors["model"] == pytest.approx(((Y - result.predicted) ** 2).mean(axis=None))
    assert result.coverage == ((result.lower <= Y) & (result.upper >= Y))[60:].all(axis=1).mean()
    assert result.coverage < 0.6
    first = FunctionalRegressorCV(time_ordered=True, **QUICK).fit(X[:60], Y[:60])
    np.testing.assert_allclose(
        result.predicted[70:], first.update(X[60:70], Y[60:70]).predict(X[70:])
    )


def test_dated_rows_in_any_order_are_forecast_beside_last_week(rng):
    X, Y = curves(rng, 80)
    days = pd.date_range("2024-03-01", periods=40, tz="Europe/Paris")  # the clocks change
    rows = pd.MultiIndex.from_product([days, ["north", "south"]])
    X, Y = pd.DataFrame(X, rows), pd.DataFrame(Y, rows)
    order = rng.permutation(80)
    result = evaluate(FunctionalRegressorCV(**QUICK), X.iloc[order], Y.iloc[order])
    assert result.predicted.sort_index().notna().all(axis=1).tolist() == 60 * [False] + 20 * [True]
    for name, rows_back in (("previous curve", 2), ("a week ago", 14)):
        assert result.errors[name] == pytest.approx((Y.diff(rows_back)[60:] ** 2).mean(axis=None))
    shuffled = evaluate(FunctionalRegressorCV(time_ordered=False, **QUICK), X, Y)
    assert shuffled.n_curves == 80 and "a week ago" not in shuffled.errors


def test_several_outputs_with_their_own_locations(rng):
    X, theta = rng.normal(size=(50, 2)), np.sort(rng.uniform(size=(50, 12)), axis=1)
    Y = (3 * theta + X[:, :1] + 0.1 * rng.normal(size=(50, 12))) * np.tile([1, 100], 6)
    model = MultiCurveRegressor(FunctionalRegressorCV(**QUICK), ["a", "b"] * 6)
    result = evaluate(model, X, Y, coverage=0.8, locations=theta)
    scaled = result.output_errors / [1, 1e4]
    assert scaled.loc["model"].between(0.007, 0.1).all()
    assert scaled.loc["ridge"].between(0.007, 0.15).all()
    assert scaled.loc["mean curve"].between(0.6, 1.6).all()
    assert 0.65 < result.coverage < 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"every": 0}, "every"),
        ({"coverage": 90}, "coverage"),
        ({"groups": [0, 1] * 6}, "at least 3"),
    ],
)
def test_refusals_name_the_cause(data, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(FunctionalRegressorCV(), *data, **arguments)
