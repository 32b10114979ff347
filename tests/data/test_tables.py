"""Containers, labels and long tables."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor import FunctionalRegressor, from_long, metrics
from convfor.data.outputs import OutputLayout
from convfor.data.rows import read_groups
from convfor.data.tables import as_numbers
from convfor.datasets import load_solar

CONTAINERS = {
    "list": np.ndarray.tolist,
    "list with None": lambda a: np.where(np.isnan(a), None, a).tolist(),
    "float32": lambda a: a.astype(np.float32),
    "fortran": np.asfortranarray,
    "masked": lambda a: np.ma.array(np.nan_to_num(a, nan=999).astype(int), mask=np.isnan(a)),
    "masked rows": lambda a: list(CONTAINERS["masked"](a)),
    "masked cells": lambda a: [list(row) for row in CONTAINERS["masked"](a)],
    "frame": pd.DataFrame,
    "arrow table": lambda a: pa.table(pd.DataFrame(a).astype("Int64").rename(columns=str)),
    "polars": lambda a: pl.DataFrame(a).fill_nan(None),
    "nullable integers": lambda a: pd.DataFrame(a).astype("Int64"),
    "nullable floats": lambda a: pd.DataFrame(a).astype("Float64"),
    "arrow": lambda a: pd.DataFrame(a).astype("float64[pyarrow]"),
    "objects": lambda a: pd.DataFrame(np.where(np.isnan(a), pd.NA, a)),
}
HOURS = [0, 1.5, 2, 6.25, 12, 13, 23.5]


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_give_the_same_fit(container, gappy):
    X, Y = (np.round(10 * table) for table in gappy)
    fitted = FunctionalRegressor().fit(container(X), container(Y))
    assert_array_equal(fitted.predict(container(X)), FunctionalRegressor().fit(X, Y).predict(X))


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_way_in_sees_the_same_gaps(container, gappy):
    Y = np.round(10 * gappy[1])
    table = container(Y)
    assert_array_equal(as_numbers(table, "Y"), Y)
    parts = OutputLayout.of(table, list("aaabbbb")).parts(table, "Y")
    assert_array_equal(np.hstack([as_numbers(part, "Y") for part in parts]), Y)
    assert metrics.nmse(table, np.nan_to_num(Y) + 2) == pytest.approx(4)
    assert metrics.pinball(table, [np.nan_to_num(Y) + 2], [0.5]) == 1
    assert metrics.crps(table, np.nan_to_num(Y)[:, None] + 2) == 2


def test_masks_hide_groups_locations_and_weights(data):
    groups = np.ma.array(["a", "b", "c"], mask=[0, 1, 0])
    assert read_groups(groups, 3, blanks=True).tolist() == ["a", None, "c"]
    hidden = np.ma.masked_equal(np.arange(7), 3)
    for options, message in [({"grid": hidden}, "grid holds NaN"), ({"quadrature": hidden}, "nan")]:
        with pytest.raises(ValueError, match=message):
            FunctionalRegressor(**options).fit(*data)
    for locations in [hidden] * 12, [hidden.astype("datetime64[h]")] * 12:
        with pytest.raises(ValueError, match="column 3, but its location is NaN"):
            FunctionalRegressor().fit(*data, locations=locations)


@pytest.mark.parametrize(
    "labels",
    [
        HOURS,
        [f" {hour} " for hour in HOURS],
        ["0:00", "01:30", "02:00:00", "06:15", "12:00", "13:00", "23:30"],
        ["12:00 AM", "1:30 am", "2:00 AM", "6:15 AM", "12:00 PM", "1:00 p.m.", "11:30 PM"],
        [dt.time(int(hour), int(hour % 1 * 60)) for hour in HOURS],
        pd.to_timedelta(HOURS, unit="h"),
        pd.Timestamp("2020-03-01") + pd.to_timedelta(HOURS, unit="h"),
    ],
)
def test_labels_are_locations(labels, data):
    X, Y = data[0], pd.DataFrame(data[1], columns=labels)
    fitted = FunctionalRegressor(grid="columns").fit(X, Y)
    assert_array_equal(fitted.grid_, HOURS)
    assert_allclose(
        fitted.score(X, Y.iloc[:, ::-1]), FunctionalRegressor(grid=HOURS).fit(*data).score(*data)
    )
    with pytest.warns(UserWarning, match='unevenly spaced.*grid="columns"'):
        FunctionalRegressor().fit(X, Y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [np.linspace(0, 1, 7).round(2), list("abcdefg")])
def test_even_labels_and_names_do_not_warn(labels, data):
    fitted = FunctionalRegressor().fit(data[0], pd.DataFrame(data[1], columns=labels))
    assert_allclose(fitted.grid_, np.linspace(0, 1, 7))


@pytest.mark.parametrize("label", ["id", "0,5", "Unnamed: 7"])
def test_a_label_that_is_no_location_is_named(label, data):
    with pytest.raises(ValueError, match=f"Cannot read '{label}'"):
        FunctionalRegressor(grid="columns").fit(
            data[0], pd.DataFrame(data[1], columns=[label, *HOURS[1:]])
        )


def test_shuffled_rows_are_refused(data):
    model = FunctionalRegressor()
    X, Y = (pd.DataFrame(table, index=list("abcdefghijkl")) for table in data)
    with pytest.raises(ValueError, match=r"different order.*Y.loc\[X.index\]"):
        model.fit(X, Y.iloc[::-1])
    assert model.fit(X, Y.reset_index(drop=True)).predict(X).shape == Y.shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1;0,5\n2;1,5", "Column 'b' of Y.*'0,5'.*decimal"),
        (";a\n0;1\n1;2", "'Unnamed: 0' of Y is the index.*index_col=0"),
        ("id;b\nS1;1\nS2;2", "Column 'id' of Y.*'S1'"),
        ("a;b\n1;2\n3;-", "Column 'b' of Y.*'-'.*na_values"),
    ],
)
def test_a_text_column_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor().fit([[0], [1]], pd.read_csv(io.StringIO(text), sep=";"))


def test_rows_that_slip_against_each_other_warn(data):
    X, Y = (pd.DataFrame(table, index=pd.date_range("2020", periods=12)) for table in data)
    with pytest.warns(UserWarning, match="row 2 is 2020-01-04.* in X but 2020-01-03"):
        FunctionalRegressor().fit(X.drop(X.index[2]), Y.drop(Y.index[9]))


def test_a_clock_that_passes_midnight(data):
    Y = pd.DataFrame(data[1][:, :4], columns=["22:00", "23:30", "00:00", "06:00"])
    assert_array_equal(
        FunctionalRegressor(grid="columns").fit(data[0], Y).grid_, [22, 23.5, 24, 30]
    )


LONG = pd.DataFrame(
    {"who": ["b", "a", "b", "c", "b"], "t": [2.0, 5, 1, 3, 4], "y": [20, 50, 10, None, 40]}
)
COLUMNS = {"curve": "who", "location": "t", "value": "y"}


def test_from_long():
    Y, locations, ids = from_long(LONG, **COLUMNS)
    assert list(ids) == ["a", "b", "c"]
    assert_array_equal(locations, [[5, np.nan, np.nan], [1, 2, 4], [np.nan] * 3])
    assert_array_equal(Y, 10 * locations)
    clock = LONG.assign(t=[f"{t:02.0f}:30" for t in LONG.t])
    assert_array_equal(from_long(clock, **COLUMNS)[1], locations + 0.5)
    surface = from_long(LONG.assign(u=-LONG.t), **COLUMNS | {"location": ["t", "u"]})[1]
    assert_array_equal(surface, np.stack([locations, -locations], axis=2))


def test_datetime_objects_count_from_the_first_midnight():
    times = pd.Series([dt.datetime(2024, 5, 1, int(t)) for t in LONG.t], dtype=object)
    assert_array_equal(from_long(LONG.assign(t=times), **COLUMNS)[1], from_long(LONG, **COLUMNS)[1])


def test_from_long_with_repeated_rows():
    table = pd.concat([LONG, LONG[:1].assign(y=30)])
    with pytest.raises(ValueError, match=r"Curve b has repeated rows at location \[2.0\]"):
        from_long(table, **COLUMNS)
    assert_array_equal(from_long(table, **COLUMNS, repeated="mean")[0][1], [10, 25, 40])
    assert_array_equal(from_long(table, **COLUMNS, repeated="keep")[0][1], [10, 20, 30, 40])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LONG.drop(columns="t"), "no column 't'"),
        (LONG.assign(t=[1, None, 2, 3, 4]), "'t' is empty in row 1"),
        (LONG.assign(t=[1, np.inf, 2, 3, 4]), "Cannot read inf in column 't'"),
        (LONG.assign(y="1,5"), "Column 'y'.*text"),
        (LONG.assign(t=pd.date_range("2020", periods=5)), "holds dates"),
    ],
)
def test_from_long_names_what_is_wrong(table, message):
    with pytest.raises(ValueError, match=message):
        from_long(table, **COLUMNS)


def test_from_long_takes_polars():
    table = pl.DataFrame(LONG.to_dict("list"), strict=False)
    for got, expected in zip(from_long(table, **COLUMNS), from_long(LONG, **COLUMNS), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "spell",
    [
        lambda hours: pd.to_timedelta(hours, unit="h").dt.as_unit("s"),
        lambda hours: pd.to_timedelta(hours, unit="h").dt.as_unit("ns"),
        lambda hours: [f"{hour:.0f}:00" for hour in hours],
        lambda hours: pd.Categorical([dt.time(int(hour)) for hour in hours]),
    ],
)
def test_from_long_counts_times_in_hours(spell):
    table = LONG.assign(t=4 * LONG.t)
    expected = from_long(table, **COLUMNS)
    assert_array_equal(from_long(table.assign(t=spell(table.t)), **COLUMNS)[:2], expected[:2])


@pytest.mark.parametrize("zone", [None, "America/Denver"])
@pytest.mark.parametrize("spell", [pd.Series, lambda dates: dates.astype(str)])
def test_from_long_counts_dates_from_an_origin(zone, spell):
    dates = pd.to_datetime(["2024-01-01 22:00", "2024-01-02 01:10", "2024-07-01 06:00"] * 2)
    dates = (dates + pd.to_timedelta([0, 0, 0, 24, 24, 1], unit="h")).tz_localize(zone)
    table = pd.DataFrame({"who": list("aabccb"), "t": spell(dates), "y": [1, 2, None, 4, 5, 6]})
    for origin, hours in [
        ("midnight", [[22, 25 + 1 / 6], [7, np.nan], [22, 25 + 1 / 6]]),
        ("first", [[0, 3 + 1 / 6], [1, np.nan], [0, 3 + 1 / 6]]),
    ]:
        locations = from_long(table, **COLUMNS, origin=origin)[1]
        assert_allclose(locations, hours)
        assert_array_equal(locations[0], locations[2])
    assert_allclose(from_long(table, **COLUMNS, origin=dates[0])[1][2], [24, 27 + 1 / 6])


def test_an_origin_is_never_ignored():
    with pytest.raises(ValueError, match="origin is for dates"):
        from_long(LONG, **COLUMNS, origin="first")


def test_what_a_spreadsheet_adds_is_named():
    def read(text):
        return pd.read_csv(io.StringIO(text), index_col=0)

    with pytest.raises(ValueError, match="Row 'Total' of X is the total"):
        FunctionalRegressor().fit(read("id,a,b\np,1,2\nq,3,4\nTotal,4,"), [1, 2, 3])
    with pytest.raises(ValueError, match="Column 'Unnamed: 2' of X is empty"):
        FunctionalRegressor().fit(read("id,a,\np,1,\nq,3,"), [1, 2])
    with pytest.warns(UserWarning, match="'Unnamed: 3' of Y is empty"):
        FunctionalRegressor().fit([[0], [1]], read("id,a,b,\np,1,2,\nq,3,4,"))


def test_from_long_refuses_to_pad_past_its_limit():
    k = 100_000  # one curve of k rows beside k curves of one row
    table = pd.DataFrame({"who": np.r_[np.zeros(k, int), 1 : k + 1], "t": range(2 * k), "y": 1.0})
    with pytest.raises(ValueError, match="longest, 0, would take 160 GB.*max_memory"):
        from_long(table, **COLUMNS)
    assert from_long(LONG, **COLUMNS, max_memory=144)[0].shape == (3, 3)
    with pytest.raises(ValueError, match="max_memory"):
        from_long(LONG, **COLUMNS, max_memory=143)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["Total", 15, 120], "Curve 'Total' is the total"),
        (["Total", None, 120], "'t' is empty in row 5"),
        (["b", "Total", 70], "Cannot read 'Total'"),
        (["b", 7, np.inf], "'y' holds infinity in row 5"),
        (["b ", 7, 1], "differ only in spaces"),
    ],
)
def test_from_long_refuses_rows_that_make_a_false_curve(row, message):
    with pytest.raises(ValueError, match=message):
        from_long(pd.DataFrame([*LONG.to_numpy().tolist(), row], columns=LONG.columns), **COLUMNS)


def test_solar_power_keeps_the_time_of_the_sun():
    def noon(table):
        mean = table.groupby(table.index.month).mean()
        return mean @ [time.hour + time.minute / 60 for time in table] / mean.sum(axis=1)

    irradiance, power = load_solar()
    assert np.ptp(noon(power) - noon(irradiance)) < 0.6  # daylight saving would add an hour
