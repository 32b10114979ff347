"""Labelled rows and columns are paired by label, or refused."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from convfor import FunctionalRegressor, FunctionalRegressorCV
from convfor.datasets import make_curves
from convfor.metrics import crps, nmse, pinball, pooled_r2

pytestmark = pytest.mark.filterwarnings("ignore:.*(unevenly spaced|several levels)")
LABELS = {
    "positions": list(range(7)),
    "numbers": [0.5, 1, 2, 3, 5, 8, 13],
    "times": [dt.time(hour) for hour in range(7)],
    "dates": pd.date_range("2024", periods=7, tz="UTC"),
    "two levels": pd.MultiIndex.from_arrays([list("aaabbbb"), [0, 1, 2, 0, 1, 2, 3]]),
    "mixed": ["a", 1, dt.time(3), 2.5, "b", ("c", 1), "d"],
    "missing": pd.Index(["a", None, *"cdefg"], dtype="string"),
}
SHUFFLE = [2, 0, 1, 6, 3, 5, 4]


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_columns_in_another_order_are_aligned(labels, data):
    table = pd.DataFrame(data[1], columns=labels)
    fitted, plain = FunctionalRegressor().fit(table, table), FunctionalRegressor()
    expected = plain.fit(data[1], data[1]).score(data[1], data[1])
    shuffled = table.iloc[:, SHUFFLE]
    assert_allclose(fitted.score(shuffled, table), expected)
    assert_allclose(fitted.score(table, shuffled), expected)
    assert nmse(table, shuffled) == 0
    with pytest.raises(ValueError, match="X has 6 features.*It lacks"):
        fitted.predict(table.iloc[:, 1:])


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("grid", [None, "columns"])
def test_later_curves_may_have_some_of_the_columns(library, grid, data):
    X, Y = data
    table = library.DataFrame({str(k): Y[:, k] for k in range(7)})
    fitted = FunctionalRegressor(grid=grid, output_kernel="identity").fit(X, table)
    expected = pooled_r2(Y[:, [5, 2]], fitted.predict(X)[:, [5, 2]])
    assert_allclose(fitted.score(X, table[["5", "2"]]), expected)


def test_unknown_and_repeated_columns_are_refused(data):
    table = pd.DataFrame(data[1], columns=LABELS["numbers"])
    fitted = FunctionalRegressor().fit(table, table)
    renamed, repeated = table.rename(columns={13: 14}), table.rename(columns={13: 8})
    for X, Y, message in [
        (renamed, table, "X has a column 14.0"),
        (table, renamed, "Y has a column 14.0"),
        (repeated, table, "labels repeat"),
        (table, repeated, "labels repeat"),
        (table, data[1][:, :3], "Y has 3 columns but the model was fitted to 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.score(X, Y)


def test_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("FunctionalRegressor", FunctionalRegressor())


def test_an_array_after_a_named_table_warns(data):
    fitted = FunctionalRegressor().fit(pl.DataFrame(data[0]), data[1])
    with pytest.warns(UserWarning, match="paired by position") as caught:
        fitted.predict(data[0])
    assert caught[0].filename == __file__


ROWS = [
    pd.RangeIndex(12),
    pd.MultiIndex.from_product([list("abc"), range(4)]),
    pd.Index([*"abcdefghijk", None], dtype="string"),
    pd.Index([*"mnopqr", *range(20, 26)]),
    pd.date_range("2024", periods=12, tz="UTC"),
]


@pytest.mark.parametrize("rows", ROWS, ids=lambda rows: str(rows.dtype))
def test_rows_of_any_kind_of_index(rows, data):
    X, Y = (pd.DataFrame(table, index=rows) for table in data)
    expected = FunctionalRegressor().fit(*data).predict(data[0])
    for other in ROWS:
        assert_array_equal(FunctionalRegressor().fit(X, Y.set_axis(other)).predict(X), expected)
    with pytest.raises(ValueError, match="different order"):
        FunctionalRegressorCV().fit(X, Y.iloc[::-1])
    with pytest.raises(ValueError, match="X and sample_weight.*different order"):
        FunctionalRegressor().fit(X, Y, pd.Series(1.0, rows[::-1]))


@pytest.mark.parametrize("rows", [pd.Index(range(5, 17)), pd.date_range("2024", periods=12)])
def test_row_labels_are_recognised_as_text(rows, data):
    X, Y = pd.DataFrame(data[0], rows), pd.DataFrame(data[1], rows.astype(str)[::-1])
    with pytest.raises(ValueError, match="different order"):
        FunctionalRegressor().fit(X, Y)


def test_results_carry_the_labels(data):
    rows, columns = ROWS[1].set_names(["site", "day"]), LABELS["dates"].rename("when")
    X, Y = pd.DataFrame(data[0], rows), pd.DataFrame(data[1], rows, columns)
    fitted = FunctionalRegressor(grid="columns").fit(X, Y)
    expected = pd.DataFrame(fitted.predict(X), rows, columns)
    pd.testing.assert_frame_equal(fitted.predict(X, as_frame=True), expected, check_freq=False)
    assert fitted.predict(X, grid=columns[:2], as_frame=True).columns.equals(columns[:2])
    assert list(fitted.predict(X, grid=[1, 2.5], as_frame=True)) == [1, 2.5]
    one = FunctionalRegressor().fit(X, Y.iloc[:, 0].rename("level"))
    assert list(one.predict(X, as_frame=True)) == ["level"]
    mesh = FunctionalRegressor(grid=[(0, k) for k in range(7)]).fit(*data)
    assert list(mesh.predict(data[0], as_frame=True)) == [(0, k) for k in range(7)]


def test_the_search_scores_later_curves_in_their_own_columns():
    X, Y = make_curves(30, 7, noise=0.05, random_state=0)
    Y = pd.DataFrame(Y, columns=list("abcdefg"))
    search = FunctionalRegressorCV(cv=2).fit(X, Y)
    scores, shuffled = search.outlier_score(X, Y), search.outlier_score(X, Y.iloc[:, SHUFFLE])
    assert_allclose(shuffled, scores[:, SHUFFLE] if scores.ndim > 1 else scores)


def test_two_levels_of_columns_in_y(data):
    X, Y = data[0], pd.DataFrame(data[1][:, :3], columns=[0, 1, 4])
    pivoted, pair = pd.concat({"load": Y}, axis=1), pd.concat({"load": Y, "price": Y}, axis=1)
    assert_array_equal(FunctionalRegressor(grid="columns").fit(X, pivoted).grid_, [0, 1, 4])
    surface = FunctionalRegressor(grid="columns").fit(X, pd.concat({2: Y, 3: Y}, axis=1))
    assert surface.grid_.tolist() == [[a, b] for a in (2, 3) for b in (0, 1, 4)]
    with pytest.raises(ValueError, match=r"several curves.*Y\['load'\]"):
        FunctionalRegressor(grid="columns").fit(X, pair)
    with pytest.warns(UserWarning, match=r"several levels.*Y\['load'\]"):
        FunctionalRegressor().fit(X, pair)


def test_numbered_names_sorted_as_text_warn(data):
    with pytest.warns(UserWarning, match="sorted as text"):
        FunctionalRegressor().fit(
            data[0], pd.DataFrame(data[1][:, :3], columns=["t1", "t10", "t2"])
        )


@pytest.mark.parametrize("total", ["sum", "mean"])
def test_margins_are_refused(total, data):
    Y = pd.DataFrame(data[1])
    with pytest.raises(ValueError, match="Column 'All' of Y is the total"):
        FunctionalRegressor().fit(data[0], Y.assign(All=Y.agg(total, axis=1)))
    margin = pd.concat([Y[:11], Y[:11].agg(total).to_frame("Total").T])
    with pytest.raises(ValueError, match="Row 'Total' of Y is the total"):
        FunctionalRegressor().fit(data[0], margin)
    assert FunctionalRegressor().fit(data[0], Y.assign(All=9.0)).grid_.shape == (8,)


def test_locations_are_paired_with_y_by_label(data, rng):
    X, Y, at = data[0], pd.DataFrame(data[1]), pd.DataFrame(rng.random((12, 7)))
    fits = [FunctionalRegressor().fit(X, Y, locations=own) for own in (at, at.iloc[:, SHUFFLE])]
    assert_array_equal(*(fitted.predict(X, grid=[0.5]) for fitted in fits))


def test_a_grid_pooled_from_ragged_curves_is_never_used_silently(data):
    X, Y, visits = data[0], data[1].copy(), np.tile(np.arange(7.0), (12, 1))
    model = FunctionalRegressor()
    with sklearn.config_context(enable_metadata_routing=True):
        lined_up = cross_val_predict(model, X, Y, params={"locations": visits})
        assert_allclose(lined_up, cross_val_predict(model, X, Y), atol=1e-6)
        visits[::2], Y[::2, -1] = [*range(1, 7), np.nan], np.nan  # the first visit was missed
        with pytest.raises(ValueError, match="cross_val_predict"):
            cross_val_predict(model, X, Y, params={"locations": visits})
    with pytest.warns(UserWarning, match="columns do not match Y's"):
        pooled = model.fit(X, Y, locations=visits).predict(X)
    assert_array_equal(pooled, model.predict(X, grid=range(7)))


@pytest.mark.parametrize("rows", [ROWS[1], ROWS[4]], ids=["two levels", "dates"])
def test_every_score_refuses_rows_in_another_order(rows, data):
    Y = pd.DataFrame(data[1], rows)
    quantiles = pd.concat({0.25: Y - 1, 0.75: Y + 1})
    samples = pd.DataFrame(np.repeat(data[1], 2, axis=0) + 1, rows.repeat(2))
    samples = samples.set_index(pd.Index([0, 1] * 12), append=True)
    for score, given, expected in [
        (nmse, [Y + 2], 4),
        (pooled_r2, [Y], 1),
        (pinball, [quantiles, [0.25, 0.75]], 0.25),
        (pinball, [Y + 1, [0.5]], 0.5),
        (crps, [samples], 1),
    ]:
        assert_allclose(score(Y, *given), expected)
        with pytest.raises(ValueError, match="same row labels in a different order"):
            score(Y[::-1], *given)
