"""A log as people have it gives the tables of a clean one, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor.data.logs import Log

# pandas 2 warns of mixed offsets from UTC, before the log is refused for them.
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*mixed time zones:FutureWarning")
DAY = pd.Timedelta("1D")
TIMES = pd.date_range("2024-03-04", periods=28 * 24, freq="h")  # four weeks from a Monday
CLEAN = pd.Series(np.arange(len(TIMES), dtype=float), TIMES, name="load")
CURVES = CLEAN.to_numpy().reshape(28, 24)


def jittered(log, low=-5, seed=0):
    seconds = np.random.default_rng(seed).integers(low, 6, len(log))
    return log.set_axis(log.index + pd.to_timedelta(seconds, "s"))


def curves_of(y):
    log = Log.read(y, None, DAY)
    return log.curves(log.readings.columns[0], log.periods)


def inputs_of(X, y=CLEAN):
    log = Log.read(y, X, DAY)
    return log.input_table(log.periods)


FORMS = {
    "unsorted": lambda log: log.sample(frac=1, random_state=0),
    "repeated": lambda log: pd.concat([log + 1, log - 1]),
    "jitter": jittered,
    "always late": lambda log: jittered(log, low=0),
    "twice with jitter": lambda log: pd.concat([jittered(log), jittered(log, seed=1)]),
    "text": lambda log: pd.read_csv(io.StringIO(log.to_csv() + ",\n"), index_col=0),
    "periods": lambda log: log.to_period("h"),
    "seconds": lambda log: log.set_axis(log.index.as_unit("s")),
    "a column of times": lambda log: log.reset_index(),
    "polars": lambda log: pl.DataFrame({"at": log.index.to_numpy(), "load": log.to_numpy()}),
    "nullable": lambda log: log.astype("Int64"),
    "a zone": lambda log: log.tz_localize("Asia/Kolkata"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_log_gives_the_same_tables(form):
    curves = curves_of(form(CLEAN))
    assert_allclose(curves, CURVES)
    assert curves.index.tolist() == TIMES[::24].tolist()
    assert curves.columns.tolist() == list(range(24))
    assert_allclose(inputs_of(form(CLEAN), form(CLEAN))["load"], CURVES)


def test_missing_stamps_are_gaps(rng):
    lost = rng.random(len(CLEAN)) < 0.3
    lost[48:96] = True
    lost[[0, -1]] = False
    assert_array_equal(curves_of(CLEAN[~lost]).to_numpy().ravel(), CLEAN.mask(lost))


def test_readings_at_half_past_keep_their_times():
    curves = curves_of(jittered(CLEAN.shift(freq="30min")))
    assert curves.columns.tolist() == [hour + 0.5 for hour in range(24)]
    assert_allclose(curves, CURVES)


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_periods_follow_the_wall_clock(day, hours):
    times = pd.date_range(end=day, periods=20 * 24 + 1, freq="h", tz="Europe/Paris")[:-1]
    log = Log.read(pd.Series(times.hour, times), None, DAY)
    stamps, places = log.stamps(log.coming(1))
    assert stamps.equals(pd.date_range(day, periods=hours, freq="h", tz="Europe/Paris"))
    assert_array_equal(places, stamps.hour)
    log = log.extended(jittered(pd.Series(stamps.hour, stamps.tz_convert("UTC"))), None)
    expected = np.where(np.isin(range(24), stamps.hour), range(24), np.nan)
    assert_array_equal(log.curves(0, log.periods).loc[day], expected)
    assert log.readings.index[-hours:].equals(stamps)


def test_working_hours_and_days_are_all_that_is_forecast():
    open_ = CLEAN[(TIMES.day_of_week < 5) & TIMES.hour.isin(range(9, 17))]
    log = Log.read(open_, None, DAY)
    assert_array_equal(log.curves("load", log.periods), open_.to_numpy().reshape(20, 8))
    assert log.schedule.season == 5 and log.coming(1)[0] == pd.Timestamp("2024-04-01")
    with pytest.warns(UserWarning, match="1 reading.*first at 2024-03-04 03:00"):
        assert curves_of(pd.concat([open_, CLEAN[3:4]])).shape == (20, 8)


def test_inputs_at_any_resolution():
    quarters = pd.date_range(TIMES[0], periods=4 * len(TIMES), freq="15min")
    X = pd.concat(
        {
            "fine": pd.Series(
                np.repeat(CLEAN, 4).to_numpy() + [-1, 1, 2, -2] * len(TIMES), quarters
            ),
            "coarse": CLEAN[::3],
            "daily": CLEAN[12::24],
            "weekly": CLEAN[::168],
            "flag": pd.Series(TIMES.day_of_week > 4, TIMES).astype(float),
        },
        axis=1,
        sort=True,
    )
    table = inputs_of(X)
    assert_allclose(table["fine"], CURVES)
    assert_allclose(table["coarse"], CURVES[:, ::3])
    assert table["coarse"].columns.tolist() == list(range(0, 24, 3))
    assert_allclose(table["daily"], CURVES[:, [12]])
    assert_allclose(table["weekly"], np.repeat(CURVES[::7, :1], 7, axis=0))
    assert_allclose(table["flag"], np.tile(np.arange(7) > 4, 4)[:, None])


@pytest.mark.parametrize("blank", [None, "None"])
def test_a_holiday_that_is_named_at_midnight_marks_its_day(blank):
    names = pd.Series(blank, TIMES, object, name="holiday")
    names.iloc[[24, 240]] = "Fair", "Labour Day"
    levels = inputs_of(pd.concat([names, pd.Series(blank, TIMES[:48], object, name="holiday")]))
    assert np.flatnonzero(levels["holiday"] == "(other)").tolist() == [1, 10]
    assert levels[["holiday"]].nunique().item() == 2


def test_plain_dates_are_dates_in_the_zone_of_the_log():
    table = inputs_of(CLEAN[::24], CLEAN.tz_localize("Asia/Tokyo"))
    assert_allclose(table["load"], CURVES[:, :1])


def test_a_later_value_replaces_and_a_later_gap_does_not():
    sites = pd.DataFrame({"a": CLEAN, "b": -CLEAN})
    log = Log.read(sites, CLEAN, DAY).extended(
        pd.DataFrame({"b": [7, None]}, TIMES[:2]), 1 + CLEAN[:1]
    )
    assert log.readings[:2].to_numpy().tolist() == [[0, 7], [1, -1]]
    assert log.inputs["load"][:2].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("y", "X", "message"),
    [
        (CLEAN.to_numpy(), None, "needs a time in the index"),
        (CLEAN.set_axis(TIMES.strftime("%d/%m/%Y %H:%M")), None, "'04/03/2024 00:00'.*format="),
        (CLEAN.tz_localize("UTC").tz_convert("CET").rename(str), None, "changing offsets"),
        (CLEAN.rename({TIMES[5]: pd.NaT}), None, "rows without a time"),
        (CLEAN.rename({TIMES[5]: pd.Timestamp("1970")}), None, "runs from 1970.*wrong date"),
        (CLEAN.astype(str), None, "Column 'load' of y holds text"),
        (CLEAN * np.nan, None, "no readings"),
        (CLEAN[::48], None, "only every 2 days"),
        (CLEAN.set_axis(TIMES + pd.to_timedelta(CLEAN**2 % 37, "min")), None, "not regular"),
        (pd.concat([CLEAN, CLEAN], axis=1), None, "several columns of one name"),
        (CLEAN, CLEAN.tz_localize("UTC"), "X have the zone UTC.*have None"),
        (CLEAN, CLEAN.astype(str).str.replace(".", ","), "'load' of X.*decimal"),
        (CLEAN, CLEAN * np.nan, "'load' of X is empty"),
    ],
)
def test_what_is_ambiguous_is_named(y, X, message):
    with pytest.raises(ValueError, match=message):
        inputs_of(X, y)


@pytest.mark.parametrize("typo", ["2024-04-30 03:00", "2025-03-31 03:00"])
def test_a_date_far_ahead_is_refused_unless_the_pause_is_given(typo):
    stray = pd.Series([1.0], pd.DatetimeIndex([typo]), name="load")
    log = Log.read(CLEAN, None, DAY)
    with pytest.raises(ValueError, match=f"few rows from {typo}.*2024-03-31 23:00"):
        log.extended(stray, None)
    with pytest.raises(ValueError, match=f"few rows from {typo}"):
        Log.read(pd.concat([CLEAN, stray]), None, DAY)
    pause = stray.reindex(pd.date_range(TIMES[-1], typo, freq="h"))
    assert log.extended(pause, None).coming(1)[0] == pd.Timestamp(typo).normalize()


def test_a_log_may_go_on_after_a_long_pause():
    resumed = CLEAN.shift(70, freq="D")
    assert_array_equal(curves_of(pd.concat([CLEAN, resumed]))[-28:], CURVES)
