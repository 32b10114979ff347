"""The labels of columns and categories that JSON has no type for."""

from __future__ import annotations

import datetime as dt
import re
from decimal import Decimal
from pkgutil import resolve_name
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from convfor.io.entry import Entry

_UNITS = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905


def _moment(value: Any) -> dict[str, Any]:
    """ISO text, which has the offset from UTC, and the name of the time zone if there is one."""
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return {"text": value.isoformat(), "zone": zone}


def _time(text: str, zone: str | None) -> dt.time:
    time = dt.time.fromisoformat(text)
    return time.replace(tzinfo=ZoneInfo(zone)) if zone else time


def _datetime(text: str, zone: str | None) -> dt.datetime:
    date = dt.datetime.fromisoformat(text)
    return date.astimezone(ZoneInfo(zone)) if zone else date


def _timestamp(text: str, zone: str | None, unit: str) -> Any:
    date = _pandas("Timestamp")(text).as_unit(unit)
    return date.tz_convert(zone) if zone else date


def _period(ordinal: int, freq: str) -> Any:
    """Each version of pandas refuses some of the others' names for a frequency."""
    count, name, month = re.split(r"([A-Za-z]+)-?", freq, maxsplit=1)
    if name in ("A", "Y"):
        freq = _pandas("offsets.YearEnd")(int(count or 1), month=_MONTHS.index(month) + 1)
    elif name in _UNITS:
        freq = count + _UNITS[name]
    return _pandas("Period")(ordinal=ordinal, freq=freq)


def _pandas(name: str) -> Any:
    return resolve_name(f"pandas:{name}")


def _as_text(name: str, cls: type, read: Any, write: Any = str) -> Entry:
    return Entry(name, cls, "text", lambda value: {"text": write(value)}, lambda text: read(text))


ENTRIES = [
    _as_text("bytes", bytes, bytes.fromhex, bytes.hex),
    _as_text("Decimal", Decimal, Decimal),
    _as_text("UUID", UUID, UUID),
    _as_text("date", dt.date, dt.date.fromisoformat),
    Entry("time", dt.time, "text zone", _moment, _time),
    Entry("datetime", dt.datetime, "text zone", _moment, _datetime),
    Entry("timedelta", dt.timedelta, "days seconds microseconds"),
    Entry(
        "pandas.Timestamp",
        "pandas:Timestamp",
        "text zone unit",
        write=lambda date: {**_moment(date), "unit": date.unit},
        read=_timestamp,
    ),
    Entry(
        "pandas.Timedelta",
        "pandas:Timedelta",
        "value",
        write=lambda duration: {"value": duration.to_timedelta64()},
    ),
    Entry(
        "pandas.Period",
        "pandas:Period",
        "ordinal freq",
        write=lambda period: {"ordinal": period.ordinal, "freq": period.freqstr},
        read=_period,
    ),
    Entry("pandas.Interval", "pandas:Interval", "left right closed"),
    Entry("pandas.NA", "pandas:api.typing.NAType", read=lambda: _pandas("NA")),
    Entry("pandas.NaT", "pandas:api.typing.NaTType", read=lambda: _pandas("NaT")),
]
