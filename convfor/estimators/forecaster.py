"""The estimator that forecasts a time-stamped log."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from convfor.data.logs import HOUR, Log, Schedule, uncovered
from convfor.data.notice import collected, warn
from convfor.data.tables import Table
from convfor.estimators.self_tuning import as_random_state
from convfor.estimators.tuned import FunctionalRegressorCV
from convfor.fit.memory import check_result_size
from convfor.io import archive
from convfor.numerics import Array, check_count, check_levels
from convfor.plot.report.accuracy import COVERAGE
from convfor.plot.report.forecasts import forecast_sections
from convfor.plot.report.sections import write_page
from convfor.tuned.evaluation import LONGEST_FORECAST, Evaluation, Outcome
from convfor.tuned.forecasting import Backtest, Site, outcome_since, past_of
from convfor.tuned.model import tuned
from convfor.tuned.uncertainty.distribution import Distribution
from convfor.tuned.uncertainty.prediction import Prediction

_FEWEST_SEASONS = 3  # weeks of daily curves, or days of shorter ones, that a fit needs
_REFITTED_EVERY = 7  # periods, in the backtest of a report

Tables = tuple[pd.DataFrame, pd.DataFrame]  # X and Y
Models = tuple[FunctionalRegressorCV, FunctionalRegressorCV]


class CurveForecaster(BaseEstimator):
    """Forecast the next days of a time-stamped log, with bands and samples.

    It cuts the log into one curve for each period, adds the calendar and the earlier curves to
    the inputs, and leaves faults, tuning and the distribution to `FunctionalRegressorCV`.

    Parameters
    ----------
    estimator : FunctionalRegressorCV, optional
        It is cloned twice for each site: with the earlier curves as inputs, and without.
    period : str or timedelta, default="1D"
        The length of a curve: a day, a whole number of days, or a part of a day such as "6h".
        Days start at midnight on the log's own clock, and weeks on Monday.
    horizon : int, default=1
        The number of periods to forecast. It may be changed without a new fit.

    Attributes
    ----------
    history_ : DataFrame
        For each period that has ended since `fit`: the mean squared ``error`` of its forecast one
        period ahead, and whether the 90 % band ``held``. Faults count in neither. With several
        sites, it has a line for each period and ``site``.
    estimators_ : list of pairs of FunctionalRegressorCV
        For each site, the model without the earlier curves and the one with them.
    readings_, inputs_ : DataFrame
        All of y and of X so far, in time order and with one row for each stamp.
    schedule_ : Schedule
        The ``step`` between readings, and the ``slots`` and ``weekdays`` that the log covers.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from convfor import CurveForecaster
    >>> times = pd.date_range("2024-01-01", "2024-02-09 18:00", freq="6h")
    >>> noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    >>> CurveForecaster().fit(pd.Series(10 + times.hour + noise, times)).predict().round()
    2024-02-10 00:00:00    10.0
    2024-02-10 06:00:00    16.0
    2024-02-10 12:00:00    22.0
    2024-02-10 18:00:00    28.0
    dtype: float64
    """

    estimators_: list[Models]
    _history: pd.DataFrame
    _log: Log
    _series: tuple[Any, ...]  # y's name, if it was a Series

    def __init__(
        self, estimator: FunctionalRegressorCV | None = None, period: Any = "1D", horizon: int = 1
    ) -> None:
        self.estimator = estimator
        self.period = period
        self.horizon = horizon

    def fit(self, y: Table, X: Table | None = None) -> Self:
        """Fit to a log. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        y : Series, or DataFrame with a column for each site
            Readings with a time index, in any order, with repeated or missing stamps.
        X : DataFrame with a time index, optional
            Inputs that are known ahead, at any resolution. It may go on beyond y.

        Returns
        -------
        self
        """
        self._fit(self._read(y, X))
        self._series = (getattr(y, "name", None),) if np.ndim(y) == 1 else ()
        return self

    def _read(self, y: Table, X: Table | None) -> Log:
        """Check the parameters, and read the arguments of `fit`."""
        if not isinstance(self.estimator, FunctionalRegressorCV | None):
            raise TypeError(f"estimator must be a FunctionalRegressorCV, got {self.estimator!r}.")
        return Log.read(y, X, _read_period(self.period))

    def _fit(self, log: Log) -> Self:
        """Fit each site's two models. The plain one finds the faults for both."""
        _check_length(log, self.horizon)
        template = self.estimator or FunctionalRegressorCV()
        template = clone(template).set_params(grid="columns", time_ordered=True)
        unmasked = clone(template).set_params(mask_outliers=False)
        estimators = []
        for site in log.readings:
            plain = _learn(template, "fit", *log.tables(site))
            estimators.append((plain, _learn(unmasked, "fit", *_with_lags(plain, log, site))))
        history = pd.DataFrame({"site": [], "error": [], "held": []}, log.readings.index[:0])
        return self._keep(log, estimators, history.astype({"site": object, "held": object}))

    def update(self, y: Table, X: Table | None = None) -> Self:
        """Add any number of readings, without tuning again. If this fails, nothing changes.

        Parameters
        ----------
        y, X
            As in `fit`. A time that is given again replaces the old value, and a gap keeps it.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        log = self._log.extended(y, X)
        ended = log.periods[log.periods > self._log.periods[-1]]
        lacking = uncovered(log.past_inputs.loc[ended])
        if lacking:
            warn(f"{lacking}, so it counts as a gap. Pass X to update too.")
        later = self._updated(log)
        lines = [self._history]
        if len(ended) and log.periods[0] == self._log.periods[0]:
            sites = zip(log.readings, self._sites, later._sites, strict=True)
            lines += [_history_lines(*site).set_axis(log.localized(ended)) for site in sites]
        self._keep(log, later.estimators_, pd.concat(lines).sort_index(kind="stable"))
        self._sites = later._sites  # they hold work that the next forecast needs again
        return self

    def _updated(self, log: Log) -> Self:
        """A copy whose models have learned what is new in a longer log."""
        old = self._log
        estimators = []
        for site, models in zip(log.readings, self.estimators_, strict=True):
            plain = _learn(models[0], "update", *_changed(log.tables(site), old.tables(site)))
            rows = _changed(_with_lags(plain, log, site), _with_lags(models[0], old, site))
            estimators.append((plain, _learn(models[1], "update", *rows)))
        return copy.copy(self)._keep(log, estimators, self._history)

    def predict(self, X: Table | None = None) -> Any:
        """Forecast from the end of the log to the end of ``horizon`` periods.

        A period that has begun is the first of them, and the forecast follows its readings.

        Parameters
        ----------
        X : DataFrame with a time index, optional
            The inputs for those times, unless `fit` or `update` was given them.

        Returns
        -------
        Series or DataFrame like y
        """
        return self._like_y(self._distribution(X).point())

    def predict_band(self, X: Table | None = None, coverage: float = 0.9) -> tuple[Any, Any]:
        """A band that holds all readings of the horizon, at all sites, with this probability.

        Returns
        -------
        lower, upper : Series or DataFrame like y
        """
        lower, upper = self._distribution(X).band(coverage)
        return self._like_y(lower), self._like_y(upper)

    def predict_quantiles(
        self, X: Table | None = None, levels: ArrayLike = (0.1, 0.5, 0.9)
    ) -> pd.DataFrame:
        """The quantiles of each reading. They never cross.

        Returns
        -------
        DataFrame
            A row for each time, and a column for each level, or for each level and site.
        """
        shares = check_levels(levels)
        return self._side_by_side(
            self._distribution(X).quantiles(shares), pd.Index(shares, name="level")
        )

    def sample(
        self, X: Table | None = None, n_samples: int = 100, random_state: Any = None
    ) -> pd.DataFrame:
        """Possible courses of the whole horizon, jointly for all sites.

        Returns
        -------
        DataFrame
            A row for each time, and a column for each sample, or for each sample and site.
        """
        check_count(n_samples or 0, "n_samples")
        distribution = self._distribution(X)
        limit = self.estimators_[0][0].max_memory
        check_result_size("sample", (n_samples, distribution.width), limit, "lower n_samples", 4)
        samples = distribution.samples(n_samples, as_random_state(random_state))
        return self._side_by_side(samples, pd.RangeIndex(n_samples, name="sample"))

    def predict_interval(
        self, X: Table | None = None, of: Callable[..., Array] = np.sum, coverage: float = 0.9
    ) -> tuple[float, float]:
        """An interval for one number of the horizon, such as its total or its peak.

        Parameters
        ----------
        X, coverage
            As in `predict_band`.
        of : callable, default=numpy.sum
            It is called as ``of(values, axis=-1)`` with the times that `predict` returns, one
            site after the other.

        Returns
        -------
        lower, upper : float
        """
        distribution = self._distribution(X)
        places = self._stamps()[1].T.ravel()
        ends = distribution.interval(
            lambda curves, axis: of(curves[..., places], axis=axis), coverage
        )
        return float(ends[0, 0]), float(ends[1, 0])

    def outliers(self) -> pd.DataFrame:
        """The faults and unusual stretches of the periods that have ended, one to a line.

        Returns
        -------
        DataFrame
            As `FunctionalRegressorCV.outliers`, with time stamps as ``from`` and ``to``.
        """
        check_is_fitted(self)
        tables = [plain.outliers() for plain, _ in self.estimators_]
        types = max(tables, key=len).dtypes.drop(["from", "to"])
        # As objects, because pandas 2 warns of the type that an empty table would leave behind.
        tables = [table.astype(object) for table in tables]
        table = pd.concat(tables, keys=self.readings_.columns, names=["site"]).astype(types)
        table = table.reset_index(level=0, drop=bool(self._series)).reset_index(drop=True)
        for end in ("from", "to"):
            hours = pd.to_numeric(table[end], errors="coerce").fillna(0).to_numpy()
            times = pd.DatetimeIndex(table["row"]) + pd.to_timedelta(hours, "h").round("s")
            table[end] = self._log.localized(times)
        return table.drop(columns=["row", "position"])

    def repair(self) -> Any:
        """The log with its gaps and faults filled in. Good readings stay as they are.

        Returns
        -------
        Series or DataFrame like y
        """
        check_is_fitted(self)
        log = self._log
        periods = log.periods.append(log.coming(1))
        periods = periods[periods <= log.schedule.starts(log.readings.index)[-1]]
        begun = periods[len(log.periods) :]
        stamps, places = log.stamps(periods)
        table = log.readings.reindex(stamps)
        for site, (plain, _) in zip(table, self.estimators_, strict=True):
            given = log.curves(site, periods)
            curves = plain.repair()
            if len(begun):
                curves = np.vstack([curves, plain.repair(log.input_table(begun), given[-1:])])
            # Where clocks go back, two good readings share a place, and each stays as it is.
            good = (curves == given.to_numpy()).ravel()[places]
            table[site] = table[site].where(good).fillna(pd.Series(curves.ravel()[places], stamps))
        return self._as_given(table[log.readings.index[0] : log.readings.index[-1]])

    def report(self, path: str | os.PathLike[str], title: str = "Report on a forecaster") -> None:
        """Write one self-contained HTML page about the forecaster. It needs matplotlib.

        The fit is repeated without the last quarter of the periods, or the last 91. The page shows
        the errors of their forecasts by lead time, beside those of the previous curve and that of
        a week ago; whether the band held; and the faults and unusual stretches of the whole log.

        Parameters
        ----------
        path : str or path-like
        title : str, optional
        """
        check_is_fitted(self)
        count = min(math.ceil(len(self._log.periods) / 4), LONGEST_FORECAST)
        backtest = partial(_backtest, self, self._log, count, COVERAGE, _REFITTED_EVERY)
        write_page(path, title, forecast_sections(backtest, self.outliers()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the forecaster, with its whole log, to one file, which `convfor.load` reads."""
        check_is_fitted(self)
        archive.save(self, path)

    @property
    def history_(self) -> pd.DataFrame:
        """For each period since `fit`, the error of its forecast and whether the band held."""
        return self._history.drop(columns=["site"] if self._series else [])

    @property
    def readings_(self) -> pd.DataFrame:
        """All readings so far, with a column for each site."""
        return self._log.readings

    @property
    def inputs_(self) -> pd.DataFrame | None:
        """All inputs so far."""
        return self._log.inputs

    @property
    def schedule_(self) -> Schedule:
        """The times at which the log has readings."""
        return self._log.schedule

    @cached_property
    def _sites(self) -> list[Site]:
        """The models of each site, with a cache of their forecasts. A saved file has no cache."""
        return [Site(tuned(a), tuned(b), self.schedule_) for a, b in self.estimators_]

    def _keep(self, log: Log, estimators: list[Models], history: pd.DataFrame) -> Self:
        """Take on a result. Nothing changes before this, so a failure loses nothing."""
        self._log = log
        self.estimators_ = estimators
        self._history = history
        self.__dict__.pop("_sites", None)
        return self

    def _distribution(self, X: Table | None) -> Distribution:
        """The joint law of the horizon: its periods side by side, one site after the other."""
        check_is_fitted(self)
        log = self._log.extended(None, X)
        _check_length(self._log, self.horizon)
        periods = log.coming(self.horizon)
        inputs = log.input_table(periods)
        lacking = uncovered(inputs)
        if lacking:
            raise ValueError(
                f"{lacking}. Pass inputs for all times from {periods[0]} to "
                f"{periods[-1] + log.schedule.slots[-1]}, which is what will be forecast."
            )
        predictions: list[Prediction] = []
        for name, site in zip(log.readings, self._sites, strict=True):
            coming = site.plain.sample(inputs, log.curves(name, periods))
            lags = _lags(pd.DataFrame(site.repaired), log.schedule).to_numpy()[-1:]
            lagged = site.lagged.predictor(np.hstack([lags, coming.X[:1]]), coming.domain)
            predictions += site.predictions(coming, lagged, self.horizon, site)
        return Distribution(predictions)

    def _stamps(self) -> tuple[pd.DatetimeIndex, Array]:
        """The times to forecast, and for each time and site its column in `_distribution`."""
        log = self._log
        stamps, places = log.stamps(log.coming(self.horizon))
        later = stamps > log.readings.index[-1]
        sites = np.arange(log.readings.shape[1]) * self.horizon * len(log.schedule.slots)
        return stamps[later], places[later, None] + sites

    def _like_y(self, curves: Array) -> Any:
        """One answer of `_distribution`, by time stamp and in the form of y."""
        stamps, places = self._stamps()
        return self._as_given(pd.DataFrame(curves[0, places], stamps, self.readings_.columns))

    def _as_given(self, table: pd.DataFrame) -> Any:
        """A table with a column for each site, or its one column if y was a Series."""
        return table.iloc[:, 0].rename(*self._series) if self._series else table

    def _side_by_side(self, curves: Array, keys: pd.Index) -> pd.DataFrame:
        """Several answers of shape (1, keys, columns) as one table."""
        stamps, places = self._stamps()
        columns = (
            keys if self._series else pd.MultiIndex.from_product([keys, self.readings_.columns])
        )
        return pd.DataFrame(np.hstack(list(curves[0][:, places])), stamps, columns)


def _read_period(period: Any) -> pd.Timedelta:
    """The parameter ``period``, if it is at least a minute and keeps in step with the days."""
    day = 24 * HOUR
    with suppress(ValueError, TypeError, ZeroDivisionError):
        length = pd.Timedelta(period)
        if length >= HOUR / 60 and not max(length, day) % min(length, day):
            return length
    raise ValueError(
        f"period must be a whole number of days, such as '1D' or '7D', or divide a day, as '6h' "
        f"does; got {period!r}."
    )


def _check_length(log: Log, horizon: int) -> None:
    """Refuse a log in which a site has too few periods to learn from."""
    check_count(horizon or 0, "horizon")
    starts = log.schedule.starts(log.readings.index)
    counts = log.readings.notna().groupby(starts).any().reindex(log.periods).sum()
    needed = _FEWEST_SEASONS * log.schedule.season + horizon - 1
    if counts.min() < needed:
        raise ValueError(
            f"Column {counts.idxmin()!r} of y has readings in {counts.min():g} whole periods, but "
            f"horizon={horizon} needs at least {needed}. Pass a longer log."
        )


def _lags(curves: pd.DataFrame, schedule: Schedule) -> pd.DataFrame:
    """The curves before each period so far, and before the next, as columns of X."""
    curves = curves.reindex(range(len(curves) + 1))
    lags = {"latest curve": curves.shift(1), "curve a season ago": curves.shift(schedule.season)}
    return pd.concat(lags, axis=1).bfill()


def _with_lags(plain: FunctionalRegressorCV, log: Log, site: Hashable) -> Tables:
    """X and Y of the lagged model, with gaps at the faults that the plain one found.

    The first periods have no past to read, so their curves are gaps too.
    """
    model = tuned(plain)
    repaired = pd.DataFrame(np.add(*past_of(model)), columns=plain.grid_)
    lags = _lags(repaired, log.schedule)[:-1].set_axis(log.periods)
    inputs = log.past_inputs.mask(model.in_given_columns(model.record.input_flags.faulty))
    curves = log.curves(site, log.periods).mask(model.record.faults.faulty)
    return pd.concat([lags, inputs], axis=1), curves[log.schedule.season :].reindex(log.periods)


def _changed(new: Tables, old: Tables) -> list[pd.DataFrame]:
    """The rows of X and Y that are new, or in which either differs from the old."""
    now, before = (pd.concat(each, axis=1, ignore_index=True) for each in (new, old))
    values = now.to_numpy()
    same = (values == before.reindex(now.index).to_numpy()) | pd.isna(values)
    return [table[~same.all(axis=1)] for table in new]


def _learn(
    model: FunctionalRegressorCV, method: str, X: pd.DataFrame, Y: pd.DataFrame
) -> FunctionalRegressorCV:
    """A copy of a model after ``fit`` or ``update``, if there are any rows.

    Its warnings are passed on, except that of a lasting change, which a forecaster follows anyway.
    """
    if Y.empty:
        return model
    with collected() as messages:
        model = getattr(copy.copy(model), method)(X, Y)
    change = tuned(model).change
    for message, category in messages.items():
        if not (change and message == change.warning(tuned(model).record.labels)):
            warn(message, category)
    return model


def _history_lines(name: Hashable, before: Site, after: Site) -> pd.DataFrame:
    """A site's new lines of ``history_``: each forecast's error, and whether its band held."""
    new = after.plain.record[np.arange(len(before.repaired), len(after.repaired))]
    coming = new.sample.without(new.faults.faulty)
    outcome = outcome_since([before], [after], [coming], 1, COVERAGE)
    errors = pd.DataFrame((outcome.truth - outcome.forecasts["model"]) ** 2).mean(axis=1)
    held = pd.Series(outcome.held()).map({1: True, 0: False}).astype(object)
    return pd.DataFrame({"error": errors, "held": held, "site": [name] * len(held)})


def _backtest(
    model: CurveForecaster, log: Log, count: int, coverage: float, every: int
) -> Backtest:
    """Fit a clone without the last ``count`` periods, and forecast from the start of each.

    Each forecast reads the log up to its origin. The models are refitted after ``every`` periods.
    """
    horizon = model.horizon
    check_count(horizon or 0, "horizon")
    first = len(log.periods) - max(count, horizon)
    end = len(log.periods) - horizon + 1  # of the origins whose whole horizon the log holds
    if first < _FEWEST_SEASONS * log.schedule.season + horizon - 1:
        raise ValueError(
            f"y has {len(log.periods)} whole periods, too few to fit to three quarters of them and "
            f"test horizon={horizon} on the rest. Pass a longer log."
        )
    model = clone(model)._fit(log.first(first))
    parts = []
    for start in range(first, end, every):
        stop = min(start + every, end)
        later = model._updated(log.first(stop))
        periods = log.periods[start : stop + horizon - 1]
        pairs = zip(log.readings, model._sites, strict=True)
        inputs = log.past_inputs.loc[periods]
        coming = [site.plain.sample(inputs, log.curves(name, periods)) for name, site in pairs]
        parts.append(outcome_since(model._sites, later._sites, coming, horizon, coverage))
        model = later
    outcome = Outcome.joined(parts, axis=0)

    records = [site.plain.record for site in model._updated(log)._sites]
    faulty = np.hstack(
        [r.faults.faulty[first + k : end + k] for r in records for k in range(horizon)]
    )
    stamps, places = log.stamps(log.periods[first:end])
    hours = records[0].sample.domain.locations[:, 0]

    def by_time(curves: Array) -> pd.DataFrame:
        """The part of a table that looks one period ahead, by time stamp and site."""
        first_lead = curves.reshape(len(curves), len(records), horizon, len(hours))[:, :, 0]
        values = first_lead.swapaxes(1, 2).reshape(-1, len(records))[places]
        return pd.DataFrame(values, stamps, log.readings.columns)

    tables = map(by_time, (outcome.forecasts["model"], outcome.lower, outcome.upper))
    truth = log.readings.reindex(stamps)
    return Backtest(outcome, faulty, log.readings.columns, horizon, hours, (truth, *tables))


def evaluate_forecaster(
    model: CurveForecaster, X: Table | None, y: Table, coverage: float, every: int
) -> Evaluation:
    """`convfor.evaluate` for a forecaster: a backtest on the last quarter of a log."""
    log = model._read(y, X)
    test = _backtest(model, log, math.ceil(len(log.periods) / 4), coverage, every)
    tables = [table.reindex(log.readings.index.union(table.index)) for table in test.tables[1:]]
    site_errors = None
    if np.ndim(y) == 1:
        tables = [table.iloc[:, 0].rename(getattr(y, "name", None)) for table in tables]
    else:
        site_errors = test.outcome.errors_by(test.keys[0], test.sites)
    return test.outcome.summary(
        coverage, *tables, output_errors=site_errors, lead_errors=test.lead_errors()
    )
