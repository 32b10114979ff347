"""Types are known by asking the library that owns them, and what cannot be read is named."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from convfor import FunctionalRegressor, FunctionalRegressorCV, from_long
from convfor.data.sample import read_sample

COLUMNS = {"curve": "id", "location": "t", "value": "v"}


@pytest.mark.parametrize("levels", [["placebo", "low", "high"], [70, 5, 900]])
def test_categories_keep_their_order_in_every_library(levels, data):
    plain = pd.DataFrame({"x": data[0][:, 0], "k": pd.Categorical(levels[::-1] * 4, levels)})
    tables = [plain, pa.table(plain), pa.table(plain).to_pandas(types_mapper=pd.ArrowDtype)]
    if isinstance(levels[0], str):
        tables.append(pl.DataFrame(plain.to_dict("list")).cast({"k": pl.Enum(levels)}))
    for table in tables:
        sample = read_sample(table, data[1])[0]
        assert sample.variables[1].levels == tuple(levels)
        assert_array_equal(sample.X[:, 1:], np.tile(np.eye(3)[::-1], (4, 1)))
    assert isinstance(tables[2].k.dtype, pd.ArrowDtype)  # the caller's table is as it was


class InMemory(list):
    """As xarray's arrays do, it answers Dask's question with None."""

    def __dask_graph__(self):
        return None


def test_what_only_could_be_lazy_is_not(data):
    pytest.importorskip("dask")
    model = FunctionalRegressor(grid=InMemory(range(7))).fit(InMemory(data[0]), data[1])
    assert pickle.loads(pickle.dumps(model)).grid == list(range(7))


@pytest.mark.parametrize("kind", [pl.Int64, pl.UInt64])
def test_long_ids_stay_apart_beside_a_blank(kind):
    ids = pl.Series([2**60 + 1, 2**60 + 2, None], dtype=kind)
    table = pl.DataFrame({"id": ids, "t": [1.0, 2.0, None], "v": [1.0, 2.0, None]})
    assert list(from_long(table, **COLUMNS)[2]) == ids[:2].to_list()


def test_dates_with_mixed_offsets_need_an_origin_too():
    times = [pd.Timestamp("2024-03-30 06:00+01:00"), pd.Timestamp("2024-04-02 06:00+02:00")]
    for spelt in (times, [time.to_pydatetime() for time in times]):
        table = pd.DataFrame({"id": [1, 2], "t": spelt, "v": 1.0})
        with pytest.raises(ValueError, match="origin='midnight'"):
            from_long(table, **COLUMNS)
        assert from_long(table, **COLUMNS, origin="midnight")[1].tolist() == [[6], [6]]
    with pytest.raises(ValueError, match="each name one column"):
        from_long(table, **COLUMNS | {"curve": ["id", "v"]})


@pytest.mark.parametrize(
    "values",
    [
        pd.period_range("2024", periods=12, freq="M"),
        pd.interval_range(0, 12),
        [{"a": 1}] * 12,
        [10**400] * 12,
    ],
    ids=["periods", "intervals", "dicts", "huge"],
)
def test_a_column_of_other_things_is_named(values, data):
    X = pd.DataFrame({"x": data[0][:, 0], "odd": pd.Series(values, dtype=object)})
    with pytest.raises((TypeError, ValueError), match="Column 'odd' of X"):
        FunctionalRegressor().fit(X, data[1])


@pytest.mark.parametrize("name", ["sample_weight", "groups", "trusted"])
def test_a_series_in_another_order_than_Y_is_refused(name, data):
    Y = pd.DataFrame(data[1], index=list("abcdefghijkl"))
    with pytest.raises(ValueError, match=f"Y and {name} have the same row labels in a different"):
        FunctionalRegressorCV().fit(data[0], Y, **{name: (Y[0] > 1)[::-1]})


def test_categories_are_sized_before_they_are_expanded():
    X = pd.DataFrame({"c": pd.Categorical(np.arange(5000) % 1000)})
    tracemalloc.start()
    with pytest.raises(ValueError, match="max_memory"):
        FunctionalRegressorCV(max_memory=1e7).fit(X, np.ones((5000, 2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7
