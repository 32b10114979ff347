"""Dates, durations and clock times mean the same in every call."""

import datetime as dt
import io
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convfor
from convfor import FunctionalRegressor

HOURS = np.array([1, 1.5, 2, 6.25, 12, 13, 23.5])
SPANS = pd.to_timedelta(HOURS, unit="h")
DATES = pd.Timestamp("2024-03-31") + SPANS
ZONED = pd.Timestamp("2024-03-31", tz="Europe/Paris") + SPANS  # the clocks go forward that night
TIMES = {
    "durations": SPANS,
    "durations in s": SPANS.as_unit("s"),
    "durations in ns": SPANS.as_unit("ns"),
    "durations as text": SPANS.astype(str),
    "Python durations": pd.Index(list(SPANS.to_pytimedelta()), dtype=object),
    "dates in s": DATES.as_unit("s"),
    "dates in ns": DATES.as_unit("ns"),
    "dates as text": DATES.astype(str),
    "periods": DATES.to_period("min"),
    "zoned dates": ZONED,
    "zoned dates as text": ZONED.astype(str),
    "Python zoned dates": pd.Index(list(ZONED.to_pydatetime()), dtype=object),
    "clock": pd.Index(DATES.time),
    "clock as text": DATES.strftime("%I:%M %p"),
}
EACH_KIND = pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)


def model(**settings):
    return FunctionalRegressor(output_gamma=0.05, **settings)


@EACH_KIND
@pytest.mark.parametrize("way", ["columns", "grid", "locations"])
def test_times_are_hours_wherever_they_are_passed(times, way, data, tmp_path):
    X, Y = data
    table, each = pd.DataFrame(Y, columns=times), pd.DataFrame([list(times)] * len(X))
    if way == "locations":
        fitted = model().fit(X, Y, locations=each)
        expected = model().fit(X, Y, locations=np.tile(HOURS, (len(X), 1))).predict(X)
    else:
        fitted = model(grid=times if way == "grid" else way).fit(X, table)
        expected = model(grid=HOURS).fit(X, Y).predict(X)
    fitted.save(tmp_path / "model")
    for copy in fitted, convfor.load(tmp_path / "model"):
        assert_array_equal(copy.grid_, HOURS)
        assert_allclose(copy.predict(X, grid=times), expected)
        assert_allclose(copy.predict(X, grid=times[:3:-1]), expected[:, :3:-1])
        assert_allclose(copy.predict(X, grid=[12.0]), expected[:, 4:5])
        assert_allclose(copy.predict(X, locations=each), expected)


@pytest.mark.filterwarnings("ignore:.*unevenly spaced")
@pytest.mark.parametrize("labels", [DATES, TIMES["clock"], HOURS, list("abcdefg")])
@pytest.mark.parametrize("grid", [None, np.arange(7) ** 2])
def test_labels_name_their_columns_under_any_grid(labels, grid, data):
    Y = pd.DataFrame(data[1], columns=labels)
    fitted = model(grid=grid).fit(data[0], Y)
    assert_array_equal(fitted.predict(data[0], grid=Y.columns), fitted.predict(data[0]))
    points = HOURS[4:] if labels is HOURS and grid is not None else fitted.grid_[4:]
    assert_allclose(fitted.predict(data[0], Y.columns[4:]), fitted.predict(data[0], points))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (DATES.as_unit("ns"), DATES.to_numpy().astype("datetime64[m]")),
        (DATES, pl.Series(DATES.to_numpy())),
        (DATES, SPANS),
        (ZONED, ZONED.tz_convert("Asia/Tokyo")),
        (ZONED, pl.Series(list(ZONED.tz_convert("UTC").to_pydatetime()))),
        (SPANS, DATES.strftime("%H:%M")),
        (
            [time.replace(tzinfo=dt.UTC) for time in DATES.time],
            DATES.tz_localize("UTC").tz_convert(dt.timezone(dt.timedelta(hours=2))).timetz,
        ),
    ],
)
def test_another_spelling_names_the_very_same_points(first, later, data):
    fitted = FunctionalRegressor(grid=first, output_kernel="identity").fit(*data)
    assert_array_equal(fitted.predict(data[0], grid=later), fitted.predict(data[0]))


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (HOURS, SPANS, "durations in grid.*are numbers"),
        (SPANS, DATES, "dates in grid.*are durations"),
        (ZONED, DATES, "no time zone"),
        (DATES, ZONED, "have a time zone"),
        (DATES, ["01/02/2024"], "Cannot read '01/02/2024'"),
        (DATES, [DATES[0], 3], "mixed"),
        (DATES, [DATES[0], ZONED[1]], "Only some dates"),
        (DATES, [DATES[0], pd.NaT], "NaN"),
    ],
)
def test_times_that_cannot_be_placed_are_refused(first, later, message, data):
    with pytest.raises(ValueError, match=message):
        model(grid=first).fit(*data).predict(data[0], grid=later)


@pytest.mark.parametrize(
    ("labels", "hours"),
    [
        (["10:00", "17:00", "8:00", "9:00"], [10, 17, 8, 9]),  # a day, sorted as text
        (["21:00", "23:00", "2:00", "4:00"], [21, 23, 26, 28]),  # a night, in the same order
        (["06:00", "14:00", "22:00", "05:00"], [6, 14, 22, 29]),
        (["00:00", "08:00", "16:00", "00:00"], [0, 8, 16, 24]),
        (["06:00", "18:00", "00:00", "06:00"], [6, 18, 24, 30]),
        (["18:00", "12:00", "06:00", "00:00"], [18, 12, 6, 0]),
        ([dt.date(2024, 2, day) for day in (29, 27, 28, 1)], [672, 624, 648, 0]),
    ],
)
def test_the_order_of_labels_says_whether_midnight_passes(labels, hours, data):
    Y = pd.DataFrame(data[1][:, :4], columns=labels)
    fitted = model(grid="columns").fit(data[0], Y)
    assert_array_equal(fitted.grid_, hours)
    assert_array_equal(fitted.predict(data[0], grid=Y.columns), fitted.predict(data[0]))


@pytest.mark.parametrize(
    "labels", [[f"{hour % 24:02}:00" for hour in range(21, 28)], pd.date_range("2024", periods=7)]
)
def test_a_part_of_the_curve_keeps_its_place(labels, data):
    X, Y = data[0], pd.DataFrame(data[1], columns=labels)
    fitted = model(grid="columns").fit(X, Y)
    expected = convfor.metrics.pooled_r2(data[1][:, 4:], fitted.predict(X)[:, 4:])
    assert_allclose(fitted.score(X, Y.iloc[:, 4:]), expected)
    assert_allclose(
        fitted.score(X, pd.read_csv(io.StringIO(Y.iloc[:, 4:].to_csv(index=False)))), expected
    )


def test_new_labels_are_counted_from_the_origin_of_fit(data):
    X, Y = data
    fitted = model(grid="columns").fit(X, pd.DataFrame(Y, columns=DATES))
    later = pd.DataFrame(Y, columns=DATES + pd.Timedelta("25h"))
    expected = convfor.metrics.pooled_r2(Y, fitted.predict(X, grid=HOURS + 25))
    assert_allclose(fitted.score(X, later), expected)


def test_padding_of_times_is_a_gap(data):
    X, Y = data[0], data[1].copy()
    dates, hours = np.tile(DATES.to_numpy(), (12, 1)), np.tile(HOURS, (12, 1))
    dates[3, 5:], hours[3, 5:], Y[3, 5:] = np.datetime64("NaT", "s"), np.nan, np.nan
    expected = model().fit(X, Y, locations=hours).predict(X, locations=hours)
    for given in dates, pd.DataFrame(dates), pl.DataFrame(dates):
        assert_allclose(model().fit(X, Y, locations=given).predict(X, locations=given), expected)


LABELS = [
    *(ZONED[3], DATES.as_unit("ns")[0] + pd.Timedelta(1), pd.Timestamp("2024-01-01T00:00+05:30")),
    *(dt.datetime(2024, 5, 1, 8, tzinfo=ZoneInfo("Asia/Tokyo")), dt.datetime(2024, 5, 1)),
    *(dt.date(2024, 5, 2), dt.time(8, 30), dt.time(9, tzinfo=dt.UTC), dt.timedelta(-1, 5)),
    *(pd.Timedelta("90min"), pd.Period("2024Q1"), pd.Interval(0, 1.5), pd.NA, pd.NaT, None, np.nan),
    *(("a", dt.time(1)), 3, 2.5, "x", True, b"raw"),
]


def test_labels_of_every_kind_are_saved(rng, tmp_path):
    table = pd.DataFrame(rng.random((5, len(LABELS))), columns=pd.Index(LABELS, dtype=object))
    fitted = FunctionalRegressor().fit(table, table)
    fitted.save(tmp_path / "model")
    loaded = convfor.load(tmp_path / "model").predict(table, as_frame=True)
    assert list(map(repr, loaded.columns)) == list(map(repr, LABELS))
    assert_array_equal(loaded, fitted.predict(table))
