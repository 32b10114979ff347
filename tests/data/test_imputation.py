"""Gaps in X."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from convfor import FunctionalRegressor, FunctionalRegressorCV, load
from convfor.data.sample import read_sample

COVARIANCE = np.array([[4, 1, 3], [1, 1, 0.2], [3, 0.2, 9]])


def schema(X, **options):
    return read_sample(X, np.zeros(len(X)), **options)[1]


def draws(tables, X, count):
    return tables.x.draws(tables.x.with_gaps(X), count)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_gap_is_the_regression_on_the_rest(share, rng):
    """The last column is missing where the first is large, so its plain mean is far off."""
    X = rng.normal(size=(300, 3)) @ np.linalg.cholesky(COVARIANCE).T - 5
    X[np.argsort(-X[:, 0])[: int(300 * share)], 2] = np.nan
    seen, tables, new = X[~np.isnan(X[:, 2])], schema(X), [[-5, -5, -5], [-3, -5, np.nan]]
    line = LinearRegression().fit(seen[:, :2], seen[:, 2])
    assert_allclose(tables.x.read(new)[1], [-3, -5, *line.predict([[-3, -5]])], atol=0.15)
    rows, drawn = draws(tables, new, 200)
    assert rows.tolist() == [1] and (drawn[:, 0, :2] == new[1][:2]).all()
    assert_allclose(drawn[:, 0, 2].var(), np.var(seen[:, 2] - line.predict(seen[:, :2])), rtol=0.1)


def test_with_few_long_curves_a_gap_is_nearly_interpolated(rng):
    whole = rng.normal(size=(12, 200)).cumsum(axis=1)
    gaps = rng.random(whole.shape) < 0.1
    filled = read_sample(np.where(gaps, np.nan, whole), np.zeros(12))[0].X
    assert_array_equal(filled[~gaps], whole[~gaps])
    assert np.mean((filled - whole)[gaps] ** 2) < 1  # between two values of a random walk, 1/2


def test_units_and_the_order_of_rows_change_nothing(rng):
    X = rng.normal(size=(30, 8)).cumsum(axis=1)
    X[rng.random(X.shape) < 0.2] = np.nan
    X.flags.writeable, units = False, np.logspace(-6, 6, 8)
    filled = schema(X).x.read(X)
    assert_allclose(schema(X[::-1] * units).x.read(X * units) / units, filled, rtol=1e-6)
    assert_allclose(schema(X).x.read(X[5:6]), filled[5:6])


def test_what_is_never_negative_stays_so(rng):
    x = rng.uniform(size=50)
    tables = schema(np.c_[x - 2, x])
    assert tables.x.read([[-9, np.nan]])[0, 1] == 0
    assert draws(tables, [[-9, np.nan]], 5)[1][..., 1].min() == 0


@pytest.mark.filterwarnings("error")
def test_unknown_levels_are_drawn_by_their_shares():
    tables = schema(pd.DataFrame({"x": np.arange(8.0), "c": list("aaabaaab")}))
    tables = tables.extended(pd.DataFrame({"x": [1.0], "c": ["z"]}))
    with pytest.warns(UserWarning, match="unseen in training"):
        rows, drawn = draws(tables, pd.DataFrame({"x": [1, 2, None], "c": ["a", "?", "z"]}), 8)
    assert rows.tolist() == [1, 2] and np.isfinite(drawn).all()
    assert_array_equal(drawn[..., 1:].sum(axis=0), [[6, 2, 0], [0, 0, 8]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [FunctionalRegressor(lam=1e-4), FunctionalRegressorCV()])
def test_a_number_that_one_group_lacks(model, rng, tmp_path):
    patient, score = np.arange(60) % 2 == 1, rng.normal(size=60)
    truth = np.outer(np.where(patient, 2 + score, 0), np.linspace(1, 2, 5))
    columns = {"who": np.where(patient, "ill", "well"), "score": np.where(patient, score, np.nan)}
    X = pd.DataFrame(columns)
    model.fit(X, truth + 0.05 * rng.normal(size=truth.shape)).save(tmp_path / "model")
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < 0.1
    assert_allclose(load(tmp_path / "model").predict(pl.DataFrame(columns)), model.predict(X))


@pytest.mark.filterwarnings("error")
def test_gaps_in_a_category_widen_the_band_also_after_save_and_update(rng, tmp_path):
    X = pd.DataFrame({"c": rng.choice(["a", "b"], 70), "x": rng.normal(size=70)})
    Y = np.outer(3 * (X.c == "a") + X.x, [1, 1.5, 2]) + 0.1 * rng.normal(size=(70, 3))
    X.iloc[::7, 0] = X.iloc[[61, 65], 1] = np.nan
    model = FunctionalRegressorCV(kernel="linear", mask_outliers=False).fit(X[:60], Y[:60])
    model.save(tmp_path / "model")
    lower, upper = load(tmp_path / "model").update(X[60:], Y[60:]).predict_band(X, 0.8)
    gaps, widths = X.isna().any(axis=1), (upper - lower).mean(axis=1)
    assert widths[gaps].min() > 2 * np.median(widths[~gaps])
    assert ((lower <= Y) & (upper >= Y))[gaps].mean() > 0.8
    with pytest.warns(UserWarning, match="a missing value"):
        schema(X[["c"]])


def test_what_has_nothing_observed_is_named(data):
    X = pd.concat({"heat": pd.DataFrame(data[0]), "wind": pd.DataFrame(data[0])}, axis=1)
    blank_row, blank_curve, blank_column = X.copy(), X.copy(), X.copy()
    blank_row.iloc[4] = blank_curve.iloc[:, 3:] = blank_column.iloc[:, 1] = np.nan
    model = FunctionalRegressor().fit(X, data[1])
    assert np.isfinite(model.predict(blank_curve)).all()
    for call, message in [
        (lambda: model.predict(blank_row), "nothing observed.* row 4"),
        (lambda: model.fit(blank_row, data[1]), "nothing observed.* row 4"),
        (lambda: model.fit(blank_curve, data[1]), "Variable 'wind' of X is empty"),
        (lambda: model.fit(blank_column, data[1]), r"Column \('heat', 1\) of X is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_gram_matrix_may_have_no_gaps():
    with pytest.raises(ValueError, match="NaN in row 0, which a precomputed kernel"):
        FunctionalRegressor(kernel="precomputed").fit([[1, np.nan], [0, 1]], [1, 2])
