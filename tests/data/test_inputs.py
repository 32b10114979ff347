"""X as users have it: several variables, categories, and gaps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convfor
from convfor import FunctionalRegressor, FunctionalRegressorCV
from convfor.data.sample import read_sample

DAYS = ["Mon", "Tue", "Mon", "Wed", "Mon", "Tue"] * 2
ONE_HOT = np.array(DAYS)[:, None] == ["Mon", "Tue", "Wed"]
OPEN = [True, False, False] * 4
TABLES = {
    "text": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns).astype(object),
    "categorical": lambda columns: pd.DataFrame(columns).astype({"day": "category"}),
    "arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "stray spaces": lambda columns: pd.DataFrame(
        columns | {"day": [" Ｍon ", *columns["day"][1:]]}
    ),
    "polars": pl.DataFrame,
    "polars categorical": lambda columns: pl.DataFrame(columns).cast({"day": pl.Categorical}),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_categories_are_one_hot(table, data, tmp_path):
    size, Y = data[0][:, 0], data[1]
    X, by_hand = table({"size": size, "day": DAYS, "open": OPEN}), np.c_[size, ONE_HOT, OPEN]
    FunctionalRegressor().fit(X, Y).save(tmp_path / "model")
    fitted, expected = convfor.load(tmp_path / "model"), FunctionalRegressor().fit(by_hand, Y)
    assert (fitted.n_features_in_, list(fitted.feature_names_in_)) == (3, ["size", "day", "open"])
    assert_allclose(fitted.predict(X), expected.predict(by_hand))
    assert_allclose(fitted.predict(X[3:4]), expected.predict(by_hand[3:4]))
    for day, cause in ("Sun", "'Sun', unseen"), (None, "a missing value"):
        new = pd.DataFrame({"size": [1.0], "day": [day], "open": [True]})
        with pytest.warns(UserWarning, match=f"'day' of X has {cause}") as caught:
            assert_allclose(fitted.predict(new), expected.predict([[1, 1 / 2, 1 / 3, 1 / 6, 1]]))
        assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="Pass X as a DataFrame"):
        fitted.predict(by_hand)


def test_the_search_finds_the_effect_of_a_category(rng):
    X = pd.DataFrame({"day": DAYS * 4})
    truth = np.tile(ONE_HOT, (4, 1)) @ np.sin(np.outer([1, 2, 3], np.linspace(0, 3, 10)))
    search = FunctionalRegressorCV(cv=2).fit(X, truth + 0.05 * rng.normal(size=truth.shape))
    assert_allclose(search.predict(X), truth, atol=0.1)


@pytest.mark.parametrize("kernel", ["rbf", "linear", convfor.kernels.Gaussian(0.5)])
def test_a_categorical_of_numbers_is_a_category_under_every_kernel(kernel, data):
    X = pd.DataFrame({"dose": pd.Categorical([1, 2, 10] * 4)})
    one_hot = np.tile(np.eye(3), (4, 1))
    expected = FunctionalRegressor(kernel=kernel).fit(one_hot, data[1]).predict(one_hot)
    assert_allclose(FunctionalRegressor(kernel=kernel).fit(X, data[1]).predict(X), expected)
    sample, schema = read_sample(X, data[1])
    assert_array_equal(sample.X, np.tile(np.eye(3), (4, 1)))
    assert_array_equal(schema.x.read(pd.DataFrame({"dose": ["10", 2.0]})), np.eye(3)[[2, 1]])


def test_variables_come_from_the_first_level_or_the_parameter(data):
    curve = pd.DataFrame(data[0], columns=["8:00", "8:30", "12:00"])
    X = pd.concat({"heat": curve, "day": pd.Series(DAYS), "open": pd.Series(OPEN)}, axis=1)
    sample = read_sample(X, data[1])[0]
    heat, day, is_open = sample.variables
    assert (heat.name, heat.columns, heat.locations) == ("heat", (0, 1, 2), (8, 8.5, 12))
    assert (day.columns, day.levels) == ((3, 4, 5), ("Mon", "Tue", "Wed"))
    assert is_open.boolean and sample.grouped and not read_sample(*data)[0].grouped
    named = read_sample(*data, variables=np.array(["a", "b", "a"]))[0].variables
    assert [(v.name, v.columns) for v in named] == [("a", (0, 2)), ("b", (1,))]
    with pytest.raises(ValueError, match="3 columns but variables has 2"):
        FunctionalRegressor(variables=["a", "b"]).fit(*data)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"S{k}" for k in range(12)], "'S0'.*an id"),
        (["0,5", "1,5"] * 6, "'0,5'.*decimal"),
        (["1", "2", "3", "n.a."] * 3, "'n.a.'.*na_values"),
        (["1.5", "-", "-", "-", "2.5", "-"] * 2, "'-'.*na_values"),
        (["1,200.50", "$3", "12 %"] * 4, "not numbers"),
        (["3 kg", "4.5 kg", "12 kg"] * 4, "not numbers.*astype"),
        (["Mon", "Tue", "mon"] * 4, "both 'Mon' and 'mon'"),
        (["Mon", "Tue", "Tue."] * 4, "both 'Tue' and 'Tue.'"),
        (["2024-01-01", "2024-01-02"] * 6, "text or dates"),
        (list(pd.date_range("2024", periods=12).to_pydatetime()), "text or dates"),
        ([[1.0, 2.0]] * 12, "whole curve in each cell.*pd.concat"),
    ],
)
def test_a_column_that_is_no_category_is_named(library, values, message, data):
    X = library.DataFrame({"day": DAYS, "odd": values})
    with pytest.raises(ValueError, match=f"Column 'odd' of X.*{message}"):
        FunctionalRegressorCV().fit(X, data[1])


def test_large_tables_of_ids_and_too_many_levels_are_refused():
    for values, message in (range(50), "an id"), ([*range(1001)] * 2, "limit is 1000"):
        X = pd.DataFrame({"who": pd.Categorical(values)})
        with pytest.raises(ValueError, match=message):
            read_sample(X, np.ones(len(X)))


def test_other_shapes_get_advice(data):
    with pytest.raises(ValueError, match=r"X.to_frame\(\)"):
        FunctionalRegressor().fit(pd.Series(list("ab" * 6)), data[1])
    with pytest.raises(ValueError, match=r"reshape\(len\(X\), -1\).*variables="):
        FunctionalRegressor().fit(np.ones((12, 2, 5)), data[1])
    with pytest.raises(ValueError, match="'load' of Y holds a whole curve"):
        FunctionalRegressor().fit(data[0], pd.Series(list(data[1]), name="load"))
    with pytest.raises(TypeError, match="collect"):
        FunctionalRegressor().fit(pl.LazyFrame(data[0]), data[1])
