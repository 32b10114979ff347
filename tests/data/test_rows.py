"""Groups, trusted rows, the dates of rows, and new levels of a category."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil.tz import tzoffset
from numpy.testing import assert_array_equal

from convfor.data.rows import (
    check_time_order,
    dates_of,
    given_again,
    group_codes,
    read_groups,
    read_trusted,
)
from convfor.data.sample import read_sample
from convfor.data.tables import objects

BIG = 1234567890123456789
DAYS = pd.date_range("2024-03-29", periods=4)
SPELLINGS = {
    "dates": DAYS,
    "text": DAYS.strftime("%Y-%m-%d"),
    "periods": DAYS.to_period("D"),
    "python": DAYS.date,
    "zoneinfo": DAYS.tz_localize("Europe/Paris"),
    "dateutil": DAYS.tz_localize(tzoffset(None, 3600)),
    "offsets": [day.isoformat() for day in DAYS.tz_localize("Europe/Paris")],
    "day first": DAYS.strftime("%d/%m/%Y"),
    "month first": DAYS.strftime("%m/%d/%y"),
    "dots": DAYS.strftime("%d.%m.%Y 00:00"),
    "year first": DAYS.strftime("%Y/%m/%d"),
    "month's name": DAYS.strftime("%d %b %Y"),
    "levels": pd.MultiIndex.from_product([["north"], DAYS]),
}


@pytest.mark.parametrize(
    "groups",
    [
        ["a", 7, "a "],
        np.array([BIG, BIG + 1, BIG]),
        pd.Series([BIG, BIG + 1, BIG], dtype="Int64"),
        pl.Series([BIG, BIG + 1, BIG]),
        pd.DataFrame({"site": ["a", "b", "a"]}),
        pd.DataFrame({"site": "a", "bed": [1, 2, 1]}),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("a", 1)]),
        pd.Categorical(["b", "a", "b"]),
        DAYS[[0, 1, 0]].to_numpy(),
    ],
)
def test_groups_of_any_type(groups):
    assert_array_equal(group_codes(read_groups(groups, 3)), [0, 1, 0])


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, " "])
def test_a_blank_group_is_named(blank):
    with pytest.raises(ValueError, match="groups is empty in row 1"):
        read_groups(pd.Series(["a", blank]), 2)
    assert read_groups(["a", blank], 2, blanks=True).tolist() == ["a", None]


def test_trusted_holds_truth_values():
    assert_array_equal(read_trusted(pd.Series([True, False], dtype="boolean"), 2), [True, False])
    for wrong in ([0, 2], [True], pd.Series([True, None], dtype="boolean"), ["yes", "no"]):
        with pytest.raises(ValueError, match="True or False"):
            read_trusted(wrong, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SPELLINGS)
def test_dates_are_known_however_they_are_spelt(name):
    labels, X = objects(SPELLINGS[name]), np.array([[0.1], [0.2], [0.3], [0.3]])
    check_time_order(labels)
    with pytest.warns(UserWarning, match="oldest row first"):
        check_time_order(labels[::-1])
    assert_array_equal(given_again(labels, X, labels[1:3], X[[0, 2]]), [-1, 0, 1, -1])
    assert (np.diff(dates_of(labels)) >= np.timedelta64(23, "h")).all()


def test_a_day_is_known_after_a_spreadsheet_has_respelt_it():
    days = pd.date_range("2024-02-27", periods=8)
    old, new = objects(days[:6]), objects(days[4:].strftime("%d/%m/%Y"))
    assert given_again(old, np.ones((6, 1)), new, np.ones((4, 1))).tolist() == [-1] * 4 + [0, 1]


@pytest.mark.parametrize("labels", [np.arange(3), objects(["p1", "1.2.3", "99-99-99"])])
def test_numbers_and_names_identify_nothing(labels):
    assert (given_again(labels, np.eye(3), labels, np.eye(3)) < 0).all()
    assert dates_of(labels) is None and dates_of(objects([DAYS[0], *labels])) is None


def test_rows_of_one_date_are_told_apart_by_group_label_or_inputs():
    days = objects(DAYS[[0, 0, 1, 1]])
    X = np.array([[1.0], [2], [1], [2]])
    revised = X[3:] + 0.1
    assert given_again(days, X, days[3:], X[3:]).tolist() == [-1, -1, -1, 0]
    assert given_again(days, X, days[3:], revised).tolist() == [-1] * 4
    assert given_again(days, X, days[3:], revised, [0, 1, 0, 1], [1]).tolist() == [-1, -1, -1, 0]
    labels = objects(zip("abab", days, strict=True))
    assert given_again(labels, X, labels[3:], revised).tolist() == [-1, -1, -1, 0]


def test_new_levels_come_after_the_old_columns():
    old = pd.DataFrame({"c": list("abab"), "x": 5.0, "d": list("uuvv")})
    sample, tables = read_sample(old, np.eye(4))
    new = pd.DataFrame({"c": ["z", "a"], "x": 6.0, "d": ["u", "w"]})
    tables = tables.extended(new[:1]).extended(new)
    assert_array_equal(tables.x.read(old), np.pad(sample.X, [(0, 0), (0, 2)]))
    assert_array_equal(tables.x.read(new), [[0, 0, 6, 1, 0, 1, 0], [1, 0, 6, 0, 0, 0, 1]])
    assert [v.columns for v in tables.x.variables] == [(0, 1, 5), (2,), (3, 4, 6)]
    assert tables.x.variables[0].levels == ("a", "b", "z")
    with pytest.raises(ValueError, match="both 'a' and 'A'"):
        tables.extended(new.assign(c="A"))
