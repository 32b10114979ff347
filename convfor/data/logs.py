"""Time-stamped logs as people have them, cut into one curve for each period.

Periods follow the clock on the wall, as people and machines do. On the day that clocks go back,
two readings share a place in the curve. On the day that they go forward, one place is a gap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from convfor.data.categories import category_columns, refuse_numbers
from convfor.data.labels import match_columns, row_labels, tidy
from convfor.data.notice import warn
from convfor.data.tables import as_numbers, as_table, read_table, refuse_infinity
from convfor.numerics import Array

HOUR = pd.Timedelta(hours=1)
_SECOND = pd.Timedelta(seconds=1)
_DAY = pd.Timedelta(days=1)
_YEAR = pd.Timedelta(days=365.25)
_MONDAY = pd.Timestamp("1970-01-05")  # periods count from here, so weeks start on Mondays

_JITTER = 0.2  # how far a stamp may lie from its time, as a share of the step
_RARE = 0.1  # a time of day or a weekday that is logged so much less often than others is a stray
_LONG_PAUSE = pd.Timedelta(days=27)  # a date with a mistyped month lies further on
_FEWEST_PERIODS = 10  # in which a text must occur, to be a level of its own


def read_log(data: Any, name: str, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """A log as a DataFrame in time order, with one row for each stamp.

    Repeated numbers are averaged, and only X may hold text. A later log gets the columns of the
    one that it is ``like``. Those that it lacks are gaps.
    """
    given = as_table(data, name)
    if not isinstance(given, pd.Series | pd.DataFrame):
        raise ValueError(
            f"{name} needs a time in the index of each row, so pass a Series or DataFrame; got "
            f"{data!r:.40}. Pass other arguments by name, as in predict_band(coverage=0.8)."
        )
    table = _with_time_index(pd.DataFrame(given), name)
    if like is None:
        texts = table.columns[category_columns(table) if name == "X" else []]
    else:
        # The name of a single Series does not matter.
        labels = None if given.ndim == 1 and like.shape[1] == 1 else tuple(table)
        places = match_columns(labels, tuple(like), name, "the log of fit")
        table = table.set_axis(like.columns if places is None else like.columns[places], axis=1)
        # A later stretch may be blank, or hold levels that look like numbers.
        texts = like.columns[like.dtypes == np.dtype(object)]
    columns = {
        label: _texts(column, like is None) if label in texts else _numbers(column, name)
        for label, column in table.items()
    }
    return pd.DataFrame(columns).reindex(columns=(table if like is None else like).columns)


def _with_time_index(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A table with a DatetimeIndex: from its index, or else from its one column of times."""
    timed = [label for label, dtype in table.dtypes.items() if dtype.kind == "M"]
    if len(timed) == 1 and table.index.dtype.kind in "iu":
        table = table.set_index(timed[0])
    table = read_table(table, name)  # only now: a column of times may have had no header
    if table.columns.has_duplicates:
        raise ValueError(f"{name} has several columns of one name, in {list(table)}. Rename them.")
    table = table[table.index.notna() | table.notna().any(axis=1)]  # without blank lines
    index = table.index
    try:
        stamps = index if index.dtype.kind == "M" else index.astype(str).str.strip()
        stamps = pd.DatetimeIndex(pd.to_datetime(stamps, format="ISO8601")).as_unit("ns")
    except (TypeError, ValueError):
        stamps = pd.DatetimeIndex([])
    if stamps.empty or stamps.hasnans or index.dtype.kind in "fiu":
        raise ValueError(
            f"{name} needs a time in the index of each row, but its index runs from "
            f"{list(index[:1])} to {list(index[-1:])}. Use set_index on the column of times, and "
            "drop totals and rows without a time. Convert text that is not like '2024-03-01 06:00' "
            "with pd.to_datetime(..., format=), and changing offsets from UTC with "
            "pd.to_datetime(..., utc=True).tz_convert(zone)."
        )
    # pandas 2.1 cannot group the rows of a regular index that runs backwards.
    return table.set_axis(stamps).sort_index(kind="stable")


def _numbers(column: pd.Series, name: str) -> pd.Series:
    """A column as floats. At a repeated stamp, they are averaged."""
    values = as_numbers(column, name)
    refuse_infinity(values, column, name)
    return pd.Series(values, column.index).groupby(level=0).mean()


def _texts(column: pd.Series, check: bool) -> pd.Series:
    """A column as text, with "" for a blank. At a repeated stamp, the rarer text wins."""
    codes, values = column.factorize()  # a blank has the code −1, and so the last name
    names = np.array(["" if tidy(v) is None else str(tidy(v)) for v in (*values, None)], object)
    if check and any(names) and not isinstance(column.dtype, pd.CategoricalDtype):
        refuse_numbers(Counter(filter(None, names[codes])), column)
    counts = np.where(names == "", np.inf, np.bincount(codes % len(names), minlength=len(names)))
    order = np.lexsort([names.astype(str), counts])
    rarest = pd.Series(np.argsort(order)[codes], column.index).groupby(level=0).min()
    return pd.Series(names[order[rarest]], rarest.index, object)


@dataclass(frozen=True, eq=False)
class Schedule:
    """When a log has readings: at which times of a period, and on which days of the week."""

    period: pd.Timedelta
    step: pd.Timedelta  # between readings
    slots: tuple[pd.Timedelta, ...]  # their times, from the start of a period
    weekdays: tuple[int, ...]  # on which periods start, from 0 for Monday

    @classmethod
    def of(cls, stamps: pd.DatetimeIndex, period: pd.Timedelta, step: pd.Timedelta) -> Schedule:
        """The times that the stamps keep to, if they are taken to the nearest step."""
        since = stamps.tz_localize(None) - _MONDAY
        # Readings may come at half past. Jitter cancels in their mean phase on a circle.
        turn = np.angle(np.exp(2j * np.pi * (since % step / step).to_numpy()).sum()) / (2 * np.pi)
        phase = (turn * step).round(min(step / 2, 60 * _SECOND)) % step
        since = (since - phase).round(step) + phase
        days = (_MONDAY + since.floor(period)).day_of_week
        return cls(period, step, _usual(since % period), _usual(days))

    @property
    def season(self) -> int:
        """After how many periods the calendar repeats: in a week, or for short ones in a day."""
        daily = self.period == _DAY
        return max(len(self.weekdays) if daily else _DAY // self.period, 2)

    @property
    def season_ago(self) -> str:
        """What a report calls the period that lies one `season` back."""
        if self.period > _DAY or self.weekdays == self.weekdays[:1]:
            return "two periods ago"
        return "a week ago" if self.period == _DAY else "a day ago"

    @property
    def years_ago(self) -> tuple[int, ...]:
        """How many periods back the same weekday lies a year ago; with every day, also the date."""
        if self.period != _DAY:
            return ()
        return (364, 365) if len(self.weekdays) == 7 else (52 * len(self.weekdays),)

    def starts(self, stamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The start of each stamp's period, on the wall clock and without a zone."""
        return _MONDAY + (stamps.tz_localize(None) - _MONDAY).floor(self.period)

    def periods(self, first: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        """The starts of so many periods from ``first`` on, without the days that are not logged."""
        starts = pd.date_range(first, periods=7 * (count + self.season), freq=self.period)
        return starts[starts.day_of_week.isin(self.weekdays)][:count]

    def regular(self, log: pd.DataFrame) -> pd.DataFrame:
        """Readings at the scheduled times that their stamps stand for. Strays become gaps."""
        since = log.index.tz_localize(None) - _MONDAY - self.slots[0]
        jitter = since - since.round(self.step)
        off = abs(jitter) > _JITTER * self.step
        if off.mean() > _RARE and off.sum() > 1:
            raise ValueError(
                f"y is not regular: its readings are mostly {self.step} apart, but {off.sum():,} "
                f"lie between those times, the first at {log.index[off][0]}. Bring it to one step, "
                "as with y.resample('1h').mean()."
            )
        log = log.groupby(log.index - jitter).mean()
        starts = self.starts(log.index)
        inside = (log.index.tz_localize(None) - starts).isin(self.slots)
        inside &= starts.day_of_week.isin(self.weekdays)
        strays = log.index[~inside & log.notna().any(axis=1)]
        if len(strays):
            warn(
                f"y has {len(strays):,} reading(s) at times of the day or week at which it has "
                f"hardly any others, the first at {strays[0]}. They are left out, and such times "
                "are not forecast. If the hours of the log have changed, fit to the later part."
            )
        return log.where(pd.Series(inside, log.index), axis=0)

    def curves(self, column: pd.Series, periods: pd.DatetimeIndex) -> pd.DataFrame:
        """The mean of the values from each slot to the next, with a row for each period."""
        column = column.dropna()
        origin = _MONDAY + self.slots[0]
        times = origin + (_early(column.index, self.step) - origin).floor(
            min(self.step, self.period)
        )
        means = column.groupby(times).mean()
        # A value that comes less often than once a period holds until the next is due.
        holds = self.step if self.step > self.period else 0 * self.step
        values = means.reindex(self.wall(periods), method="ffill", tolerance=holds).to_numpy()
        return pd.DataFrame(values.reshape(len(periods), -1), periods, pd.Index(self.slots) / HOUR)

    def wall(self, periods: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The time on the wall clock of each slot of some periods."""
        return pd.DatetimeIndex(
            np.add.outer(periods.to_numpy(), pd.Index(self.slots).to_numpy()).ravel()
        )


def _early(stamps: pd.DatetimeIndex, step: pd.Timedelta) -> pd.DatetimeIndex:
    """Times on the wall clock, moved on so that a stamp that is a little early is in its slot."""
    return (stamps + min(_JITTER * step, 60 * _SECOND)).tz_localize(None)


def _usual(values: pd.Index) -> tuple[Any, ...]:
    """The sorted distinct values, without those that are rare."""
    counts = values.value_counts().sort_index()
    return tuple(counts.index[counts >= _RARE * counts.max()].tolist())


def _typical_step(stamps: pd.DatetimeIndex, period: pd.Timedelta) -> pd.Timedelta:
    """The usual time between readings. Up to the period, it is one that divides the period."""
    gaps = pd.Series(stamps).diff().dropna()
    # Jitter makes a reading that came twice look like two.
    gaps = gaps[gaps > _JITTER * gaps.quantile(0.75)]
    step = gaps.quantile(0.4) if len(gaps) else period  # most gaps may be of several steps
    if step > (1 + _JITTER) * period:
        return step
    counts = np.arange(1, period // _SECOND + 1)
    counts = counts[counts[-1] % counts == 0]
    return period / int(counts[np.abs(np.log(counts * (step / period))).argmin()])


@dataclass(frozen=True, eq=False)
class Log:
    """The readings and inputs that a forecaster has been given, and how they become tables."""

    schedule: Schedule
    readings: pd.DataFrame  # at their scheduled times, with a column for each site
    unit: str  # the resolution of the user's stamps
    inputs: pd.DataFrame | None = None
    # For each column of the inputs: its schedule, or for text its levels from the rarest on.
    forms: tuple[Schedule | tuple[str, ...], ...] = ()

    @classmethod
    def read(cls, y: Any, X: Any, period: pd.Timedelta) -> Log:
        """Learn the schedule of a log, and the form of each input."""
        readings = read_log(y, "y")
        stamps = readings.dropna(how="all").index
        step = _typical_step(stamps, period)
        if stamps.empty or step > period:
            cause = f"readings only every {step}" if len(stamps) else "no readings"
            raise ValueError(f"y has {cause}, so a period of {period} holds no curve.")
        schedule = Schedule.of(stamps, period, step)
        log = cls(schedule, schedule.regular(readings), getattr(row_labels(y), "unit", "ns"))
        log._check_end()
        if X is None:
            return log
        inputs = log._in_zone(read_log(X, "X"), "X")
        return replace(log, inputs=inputs, forms=tuple(log._form(c) for _, c in inputs.items()))

    def extended(self, y: Any, X: Any) -> Log:
        """With later readings and inputs, either of which may be None. New values replace old."""
        readings = self.readings
        if y is not None:
            later = self._in_zone(read_log(y, "y", readings), "y")
            readings = self.schedule.regular(later).combine_first(readings)
        inputs = self.inputs
        if X is not None:
            if inputs is None:
                raise ValueError("The forecaster was fitted without X. Leave it out, or refit.")
            later = self._in_zone(read_log(X, "X", inputs), "X")
            inputs = later.combine_first(inputs).astype(inputs.dtypes)
        log = replace(self, readings=readings, inputs=inputs)
        if y is not None:
            log._check_end()
        return log

    def _check_end(self) -> None:
        """Refuse a few rows far beyond all others. Every forecast would start from them."""
        stamps = self.readings.index
        pauses = stamps[1:] - stamps[:-1]
        resumed = stamps[1:][pauses > max(_LONG_PAUSE, 4 * self.schedule.period)]
        if len(resumed) and stamps[-1] - resumed[-1] < self.schedule.season * self.schedule.period:
            raise ValueError(
                f"y ends with a few rows from {resumed[-1]} on, long after the row before them at "
                f"{stamps[stamps < resumed[-1]][-1]}. Correct a wrong date. If the log "
                "did pause, pass the times between with NaN, as y.reindex(pd.date_range(...)) does."
            )

    @cached_property
    def periods(self) -> pd.DatetimeIndex:
        """The starts of the periods from the first reading on that have ended."""
        stamps = self.readings.index
        starts = self.schedule.starts(stamps)
        span = (starts[-1] - starts[0]) // self.schedule.period + 1
        if starts.nunique() < _RARE * span:
            raise ValueError(
                f"y runs from {stamps[0]} to {stamps[-1]}, but has rows in only {starts.nunique()} "
                f"of those {span:,} periods. Correct a wrong date, or drop the early rows."
            )
        periods = self.schedule.periods(starts[0], span)
        return periods[periods + self.schedule.slots[-1] <= stamps[-1].tz_localize(None)]

    def first(self, count: int) -> Log:
        """The log with the readings of so many periods, and all inputs."""
        end = self.stamps(self.periods[:count])[0][-1:]
        readings = self.readings[: end[0]]
        return replace(self, readings=readings.reindex(readings.index.union(end)))

    def coming(self, count: int) -> pd.DatetimeIndex:
        """The starts of the next periods. The first may have begun."""
        return self.schedule.periods(self.periods[-1] + self.schedule.period, count)

    def stamps(self, periods: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, Array]:
        """The times of the readings in some periods, and the place of each in their flat table."""
        wall = self.schedule.wall(periods)
        index = self.readings.index
        first, second = (
            wall.tz_localize(index.tz, ambiguous=np.full(len(wall), summer), nonexistent="NaT")
            for summer in (True, False)
        )
        stamps = first.append(second).dropna().unique().sort_values().as_unit(self.unit)
        return stamps.rename(index.name), wall.get_indexer(stamps.tz_localize(None))

    def localized(self, wall: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Times on the wall clock in the log's zone. One that came twice is taken as the first."""
        first = np.ones(len(wall), bool)
        zone = self.readings.index.tz
        return wall.tz_localize(zone, ambiguous=first, nonexistent="shift_forward")

    def curves(self, site: Hashable, periods: pd.DatetimeIndex) -> pd.DataFrame:
        """One site's readings, with a row for each period and a column for each hour in it."""
        return self.schedule.curves(self.readings[site], periods).rename_axis(columns="hour")

    def input_table(self, periods: pd.DatetimeIndex) -> pd.DataFrame:
        """The calendar and the inputs, with a row for each period and two levels of columns."""
        years = ((periods - _MONDAY) / _YEAR).to_numpy()
        turns = {"sine": np.sin(2 * np.pi * years), "cosine": np.cos(2 * np.pi * years)}
        parts = {"date": pd.Series(years, periods), "time of year": pd.DataFrame(turns, periods)}
        if len(self.schedule.weekdays) > 1:
            parts["day of the week"] = pd.Series(periods.day_name(), periods, "category")
        if self.schedule.period < _DAY:
            parts["time of day"] = pd.Series(periods.strftime("%X"), periods, "category")
        columns = () if self.inputs is None else self.inputs.items()
        for (label, column), form in zip(columns, self.forms, strict=True):
            parts[label] = (
                form.curves(column, periods)
                if isinstance(form, Schedule)
                else self._levels(column, form, periods)
            )
        tables = {
            str(label): part.to_frame("") if part.ndim == 1 else part
            for label, part in parts.items()
        }
        return pd.concat(tables, axis=1)

    @cached_property
    def past_inputs(self) -> pd.DataFrame:
        """The `input_table` of the periods that have ended."""
        return self.input_table(self.periods)

    def tables(self, site: Hashable) -> tuple[pd.DataFrame, pd.DataFrame]:
        """X and Y of one site, for the periods that have ended."""
        return self.past_inputs, self.curves(site, self.periods)

    def _form(self, column: pd.Series) -> Schedule | tuple[str, ...]:
        """How an input becomes columns: at its own step, but at none finer than that of y."""
        period = self.schedule.period
        column = column.dropna()
        if column.empty:
            raise ValueError(f"Column {column.name!r} of X is empty. Drop it.")
        times = _early(column.index, self.schedule.step)
        starts = self.schedule.starts(times)
        if column.dtype == object:
            counts = pd.Series(starts).groupby(column.to_numpy()).nunique()
            return tuple(counts[counts >= _FEWEST_PERIODS].sort_values(kind="stable").index)
        step = max(_typical_step(column.index, period), self.schedule.step)
        if (column.groupby(starts).nunique() == 1).all():  # one number a period is enough
            step = max(step, period)
        return Schedule(period, step, _usual((times - starts).floor(step)), ())

    def _levels(
        self, column: pd.Series, levels: tuple[str, ...], periods: pd.DatetimeIndex
    ) -> pd.Series:
        """The rarest text of each period, such as a holiday that is named at midnight alone."""
        column = column.dropna()
        starts = self.schedule.starts(_early(column.index, self.schedule.step))
        # Texts that are too rare to be learned have the code −1, and are pooled.
        codes = pd.Series(pd.Index(levels).get_indexer(column)).groupby(starts).min()
        names = {code: level or "(blank)" for code, level in enumerate(("(other)", *levels), -1)}
        return codes.map(names).reindex(periods).astype("category")

    def _in_zone(self, log: pd.DataFrame, name: str) -> pd.DataFrame:
        """Another log in the time zone of the readings. Plain dates are dates in that zone."""
        zone = self.readings.index.tz
        stamps = log.index
        if (stamps.tz is None) == (zone is None):
            return log if zone is None else log.tz_convert(zone)
        if name == "X" and zone is not None and stamps.is_normalized:
            return log.set_axis(self.localized(stamps))
        raise ValueError(
            f"The times of {name} have the zone {stamps.tz}, but the readings of fit have {zone}. "
            "Give both a zone with tz_localize, or neither."
        )


def uncovered(inputs: pd.DataFrame) -> str | None:
    """A message if an input lacks a whole period of a table, or the last third of the last."""
    for label in inputs.columns.unique(0) if len(inputs) else ():
        gaps = inputs[[label]].isna().to_numpy()
        lacking = gaps.all(axis=1)
        lacking[-1] = gaps[-1, 2 * gaps.shape[1] // 3 :].all()
        if lacking.any():
            return f"X does not cover {label!r} in the period from {inputs.index[lacking][0]}"
    return None
