"""How objects of other libraries are saved: labels, and parameters from scikit-learn and NumPy."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.gaussian_process import kernels

from convfor.io.codec import Entry

# The names that pandas gave to frequencies before version 2.2, and their names since.
_FREQUENCIES = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

# Classes of scikit-learn, with the arguments that rebuild them.
_KERNELS = {
    "ConstantKernel": "constant_value constant_value_bounds",
    "DotProduct": "sigma_0 sigma_0_bounds",
    "ExpSineSquared": "length_scale periodicity length_scale_bounds periodicity_bounds",
    "Exponentiation": "kernel exponent",
    "Matern": "length_scale length_scale_bounds nu",
    "PairwiseKernel": "gamma gamma_bounds metric pairwise_kernels_kwargs",
    "Product": "k1 k2",
    "RBF": "length_scale length_scale_bounds",
    "RationalQuadratic": "length_scale alpha length_scale_bounds alpha_bounds",
    "Sum": "k1 k2",
    "WhiteKernel": "noise_level noise_level_bounds",
}
_SPLITTERS = {
    "GroupKFold": "n_splits shuffle random_state",
    "GroupShuffleSplit": "n_splits test_size train_size random_state",
    "KFold": "n_splits shuffle random_state",
    "LeaveOneGroupOut": "",
    "LeaveOneOut": "",
    "LeavePGroupsOut": "n_groups",
    "LeavePOut": "p",
    "PredefinedSplit": "test_fold",
    "ShuffleSplit": "n_splits test_size train_size random_state",
    "StratifiedGroupKFold": "n_splits shuffle random_state",
    "StratifiedKFold": "n_splits shuffle random_state",
    "StratifiedShuffleSplit": "n_splits test_size train_size random_state",
    "TimeSeriesSplit": "n_splits max_train_size test_size gap",
}


def _write_moment(value: Any) -> dict[str, Any]:
    """ISO text, which has the offset from UTC, and the name of the time zone if there is one."""
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return {"text": value.isoformat(), "zone": zone}


def _read_time(text: str, zone: str | None) -> dt.time:
    time = dt.time.fromisoformat(text)
    return time.replace(tzinfo=ZoneInfo(zone)) if zone else time


def _read_datetime(text: str, zone: str | None) -> dt.datetime:
    date = dt.datetime.fromisoformat(text)
    return date.astimezone(ZoneInfo(zone)) if zone else date


def _read_timestamp(text: str, zone: str | None, unit: str) -> pd.Timestamp:
    date = pd.Timestamp(text).as_unit(unit)
    return date.tz_convert(zone) if zone else date


def _read_period(ordinal: int, freq: str) -> pd.Period:
    """A period, whichever version of pandas named its frequency: each refuses some old names."""
    count, name, month = re.split(r"([A-Za-z]+)-?", freq, maxsplit=1)
    if name in ("A", "Y"):
        freq = pd.offsets.YearEnd(int(count or 1), month=_MONTHS.index(month) + 1)
    elif name in _FREQUENCIES:
        freq = count + _FREQUENCIES[name]
    return pd.Period(ordinal=ordinal, freq=freq)


def _read_random_state(state: Any) -> np.random.RandomState:
    name = state["bit_generator"] if isinstance(state, dict) else state[0]
    if name not in _BIT_GENERATORS:  # a file must not name what is called
        raise ValueError(f"unknown bit generator {name!r}")
    generator = np.random.RandomState(getattr(np.random, name)())
    generator.set_state(state)
    return generator


def _write_repeated(splitter: Any) -> dict[str, Any]:
    """The arguments of a repeated splitter, which keeps ``n_splits`` in ``cvargs``."""
    return splitter.cvargs | {
        "n_repeats": splitter.n_repeats,
        "random_state": splitter.random_state,
    }


def _as_text(cls: type, read: Callable[[str], Any], write: Callable[[Any], str] = str) -> Entry:
    """The entry of a class whose values are stored as one string."""
    return Entry(
        cls.__name__,
        cls,
        "text",
        write=lambda value: {"text": write(value)},
        read=lambda text: read(text),
    )


def _write_frame(table: pd.DataFrame) -> dict[str, Any]:
    """A table's arrays. A time index is held in UTC, and its zone as a Timestamp in that zone."""
    zone = getattr(table.index, "tz", None)
    return {
        "index": np.asarray(table.index.tz_convert(None) if zone else table.index),
        "zone": zone and pd.Timestamp(0, tz=zone),
        "labels": table.columns.tolist(),
        "names": [table.index.name, *table.columns.names],
        "columns": [column.to_numpy() for _, column in table.items()],
    }


def _read_frame(index: Any, zone: Any, labels: Any, names: Any, columns: Any) -> pd.DataFrame:
    rows = pd.Index(index, name=names[0])
    rows = rows.tz_localize("UTC").tz_convert(zone.tz) if zone else rows
    table = pd.concat([pd.Series(each, rows, each.dtype) for each in columns], axis=1)
    return table.set_axis(pd.Index(labels).set_names(names[1:]), axis=1)


ENTRIES = [
    # Labels and tables.
    _as_text(bytes, bytes.fromhex, bytes.hex),
    _as_text(Decimal, Decimal),
    _as_text(UUID, UUID),
    _as_text(dt.date, dt.date.fromisoformat),
    Entry("time", dt.time, "text zone", _write_moment, _read_time),
    Entry("datetime", dt.datetime, "text zone", _write_moment, _read_datetime),
    Entry("timedelta", dt.timedelta, "days seconds microseconds"),
    Entry(
        "pandas.Timestamp",
        pd.Timestamp,
        "text zone unit",
        write=lambda date: _write_moment(date) | {"unit": date.unit},
        read=_read_timestamp,
    ),
    Entry(
        "pandas.Timedelta",
        pd.Timedelta,
        "value",
        write=lambda duration: {"value": duration.to_timedelta64()},
    ),
    Entry(
        "pandas.Period",
        pd.Period,
        "ordinal freq",
        write=lambda period: {"ordinal": period.ordinal, "freq": period.freqstr},
        read=_read_period,
    ),
    Entry(
        "pandas.DataFrame",
        pd.DataFrame,
        "index zone labels names columns",
        _write_frame,
        _read_frame,
    ),
    Entry("pandas.Interval", pd.Interval, "left right closed"),
    Entry("pandas.NA", type(pd.NA), read=lambda: pd.NA),
    Entry("pandas.NaT", type(pd.NaT), read=lambda: pd.NaT),
    # Values of parameters.
    *(
        Entry(f"sklearn.{name}", getattr(kernels, name), fields)
        for name, fields in _KERNELS.items()
    ),
    *(
        Entry(f"sklearn.{name}", getattr(model_selection, name), fields)
        for name, fields in _SPLITTERS.items()
    ),
    *(
        Entry(
            f"sklearn.{name}",
            getattr(model_selection, name),
            "n_splits n_repeats random_state",
            write=_write_repeated,
        )
        for name in ("RepeatedKFold", "RepeatedStratifiedKFold")
    ),
    Entry(
        "numpy.RandomState",
        np.random.RandomState,
        "state",
        write=lambda generator: {"state": generator.get_state(legacy=False)},
        read=_read_random_state,
    ),
]
