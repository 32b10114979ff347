"""The forecast of one site's next periods, from two self-tuned models of its past.

The *plain* model reads the inputs and the calendar. The *lagged* model also reads the latest curve
and that of a week ago. What either leaves unexplained tends to last, so its residual is forecast
from its earlier ones. The two err in different ways, so the next period gets their mean. Later
periods have no latest curve to read, and get the plain model's forecast alone.

The same recipe, applied to every past period with only what was known before it, gives the
held-out errors from which `Distribution` draws.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from convfor.data.logs import Schedule
from convfor.data.sample import Sample
from convfor.numerics import Array
from convfor.tuned.evaluation import Outcome
from convfor.tuned.model import TunedModel
from convfor.tuned.uncertainty.distribution import Distribution
from convfor.tuned.uncertainty.errors import ErrorModel, TooFewCurves
from convfor.tuned.uncertainty.prediction import Prediction, prediction_of

_HALF_LIVES = (3, 14)  # of the running means of the residual, in periods
_WAVES = 4  # each coefficient varies along the period as a sum of so many cosines
_PRIOR_PERIODS = 7  # the ridge weighs as much as so many periods in which nothing lasts
_LARGE = 4  # a period with so many times the median residual starts to lose weight


def past_of(model: TunedModel) -> tuple[Array, Array]:
    """A model's held-out predictions, and their residuals with gaps and faults filled in.

    A gap takes the residuals beside it, and an empty period their running mean.
    """
    record = model.record
    predicted = record.predicted.copy()
    empty = np.isnan(predicted).any(axis=1)
    if empty.any():
        predicted[empty] = model.predictor(record.sample.X[empty], record.sample.domain)
    residuals = np.where(record.faults.faulty, np.nan, record.sample.Y - predicted)
    residuals = pd.DataFrame(residuals).interpolate(axis=1, limit_direction="both").to_numpy()
    return predicted, np.where(np.isnan(residuals), _running_mean(residuals, 1), residuals)


def forecast_residuals(
    predicted: Array, residuals: Array, known: Array, schedule: Schedule, lead: int
) -> tuple[Array, Array]:
    """Forecast each period's residual ``lead`` periods ahead, as offset + factor·|prediction|.

    It is one ridge regression over all ``known`` points, fitted anew for each period to those that
    had ended by then. The offsets and factors go on for ``lead`` periods beyond the residuals.
    """
    n, m = residuals.shape

    def earlier(table: Array, lag: int = lead) -> Array:
        """The table moved down by so many periods, with zeros before its first row."""
        return np.concatenate([np.zeros((lag, *table.shape[1:])), table])[: n + lead]

    sizes = np.abs(predicted)
    means, levels = (
        [table, *(_running_mean(table, half_life) for half_life in _HALF_LIVES)]
        for table in (residuals, sizes)
    )
    # The residual at the same place: the latest, its running means, on the same weekday, and a
    # year ago, where holidays and fairs come back.
    lags = math.ceil(lead / schedule.season) * schedule.season, *schedule.years_ago
    tables = [*map(earlier, means), *(earlier(residuals, max(lag, lead)) for lag in lags)]
    # The mean residual over ever shorter ends of the latest period, to show where it was heading.
    tables += [
        earlier(residuals[:, -max(m // k, 1) :].mean(axis=1))[:, None] for k in (1, 2, 6, 12, m)
    ]
    # The latest and the running means as shares of the prediction. A share is less than 4, also
    # where almost nothing was predicted.
    shares = np.mean(means, axis=2) / (np.mean(levels + np.abs(means) / 4, axis=2) + 1e-100)
    features = np.stack(np.broadcast_arrays(*tables, *earlier(shares.T).T[..., None]), axis=-1)
    relative = np.arange(features.shape[2]) >= features.shape[2] - len(shares)
    past = features[:n] * np.where(relative, sizes[..., None], 1)

    # A period with huge residuals, or after such, must not decide the coefficients.
    size = np.sqrt(residuals**2 + np.mean(past**2, axis=2)).mean(axis=1) + 1e-100
    usual = pd.Series(size).where(known.any(axis=1)).expanding().median().fillna(0).to_numpy()
    weights = known * np.minimum(_LARGE * usual / size, 1)[:, None] ** 2

    waves = np.cos(np.pi * np.outer((np.arange(m) + 0.5) / m, range(_WAVES))) / range(1, _WAVES + 1)
    design = (past[..., None] * waves[:, None]).reshape(n, m, -1)
    weighted = (design * weights[..., None]).swapaxes(1, 2)
    grams = np.cumsum(weighted @ design, axis=0)
    ridges = _PRIOR_PERIODS * grams[:, :1, :1] / known.any(axis=1).cumsum().clip(1)[:, None, None]
    grams += (ridges + 1e-100) * np.eye(design.shape[2])
    coefficients = np.linalg.solve(grams, np.cumsum(weighted @ residuals[..., None], axis=0))
    terms = features * (earlier(coefficients).reshape(n + lead, -1, _WAVES) @ waves.T).swapaxes(
        1, 2
    )
    return terms @ ~relative, terms @ relative


def _running_mean(table: Array, half_life: float) -> Array:
    """The mean of the rows so far, with weights that halve in so many rows; 0 before any value."""
    # pandas' ewm gives the same, but loops over the columns, which is slow for long curves.
    known = ~np.isnan(table)
    fading = [1, -(0.5 ** (1 / half_life))]
    sums, weights = lfilter([1], fading, [np.where(known, table, 0), known], axis=1)
    return sums / np.maximum(weights, 1e-300)


@dataclass(frozen=True, eq=False)
class Site:
    """The two models of one site. Both have a row for every period so far."""

    plain: TunedModel
    lagged: TunedModel
    schedule: Schedule
    # Residual forecasts by (model, lead) and error models by (lead, horizon), once they are needed.
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def forecasts(self, lead: int, rows: Array, plain: Array, lagged: Array) -> Array:
        """The forecasts of some periods, ``lead`` periods ahead, from the models' predictions."""
        record = self.plain.record
        curves = self._corrected(self.plain, lead, rows, plain)
        if lead == 1:
            other = self._corrected(self.lagged, lead, rows, lagged)
            curves = np.where(np.isnan(other), curves, (curves + other) / 2)
        curves = curves.clip(0) if record.non_negative else curves
        return self.plain.predictor.allowed(curves, record.sample.domain)

    def _corrected(self, model: TunedModel, lead: int, rows: Array, predicted: Array) -> Array:
        """A model's predictions of some periods, plus the forecasts of its residuals."""
        if (model, lead) not in self.memo:
            record = model.record
            known = ~np.isnan(record.sample.Y) & ~record.faults.faulty
            # The residuals of a quantile are meant to keep to one side, so none is learned from.
            known &= record.quantile is None
            past = self._past if model is self.plain else past_of(model)
            self.memo[model, lead] = forecast_residuals(*past, known, self.schedule, lead)
        offsets, factors = self.memo[model, lead]
        return predicted + offsets[rows] + factors[rows] * np.abs(predicted)

    def errors(self, lead: int, horizon: int) -> ErrorModel:
        """The errors of past forecasts at one lead. All leads of a horizon use the same origins."""
        if (lead, horizon) not in self.memo:
            rows = np.arange(self.schedule.season, len(self.repaired) - horizon + 1) + lead - 1
            lagged = self.lagged.record.predicted[rows]
            forecasts = self.forecasts(lead, rows, self._past[0][rows], lagged)
            record = replace(self.plain.record[rows], predicted=forecasts)
            self.memo[lead, horizon] = ErrorModel(record)
        return self.memo[lead, horizon]

    def predictions(
        self, coming: Sample, lagged: Array, horizon: int, later: Site
    ) -> Iterator[Prediction]:
        """For each lead, the predictions from the start of the next period, or of the next few.

        ``coming`` has the inputs of all periods that are forecast, and what has been read of them.
        ``lagged`` has the lagged model's prediction for the first period from each origin. The
        residuals up to each origin come from ``later``: this site, or one with more periods.
        """
        plain = self.plain.predictor(coming.X, coming.domain)
        for lead in range(1, horizon + 1):
            rows = np.arange(len(lagged)) + lead - 1
            centre = later.forecasts(lead, len(self.repaired) + rows, plain[rows], lagged)
            yield self._centred_on(centre, coming[rows], self.errors(lead, horizon))

    def _centred_on(self, centre: Array, sample: Sample, errors: ErrorModel) -> Prediction:
        """The plain model's prediction for some periods, with another centre and other errors."""
        plain = prediction_of(self.plain, sample)
        variance = np.zeros(centre.shape)
        if plain.draws:  # gaps in the inputs widen the forecast
            rows = np.flatnonzero(plain.uncertain)
            variance[rows] = plain.drawn(plain.draws.centre, rows).var(axis=1)
        low, high = plain.limits
        return replace(
            plain,
            errors=errors,
            centre=centre,
            limits=(max(low, 0.0) if self.plain.record.non_negative else low, high),
            variance=variance.copy,
            uncertain=False,
            draws=None,
        )

    @cached_property
    def repaired(self) -> Array:
        """The curves so far, with their gaps and faults filled in."""
        return np.add(*self._past)

    @cached_property
    def _past(self) -> tuple[Array, Array]:
        """The plain model's held-out predictions, and their residuals with the gaps filled in."""
        return past_of(self.plain)


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecasts from consecutive origins: a row for each, and a column by site, lead and slot."""

    outcome: Outcome
    faulty: Array
    sites: pd.Index
    horizon: int
    hours: Array  # of the slots
    tables: tuple[pd.DataFrame, ...]  # by time stamp: y, and the forecast and band a period ahead

    @property
    def keys(self) -> Array:
        """The site, the lead and the slot of each column, counted from 0."""
        return np.indices((len(self.sites), self.horizon, len(self.hours))).reshape(3, -1)

    def lead_errors(self, among: Array | bool = True) -> pd.DataFrame:
        """The mean squared errors over some entries, with a column for each period ahead."""
        leads = np.where(among, self.keys[1], -1)
        return self.outcome.errors_by(leads, range(1, self.horizon + 1)).rename_axis(columns="lead")


def outcome_since(
    before: Sequence[Site],
    after: Sequence[Site],
    coming: Sequence[Sample],
    horizon: int,
    coverage: float,
) -> Outcome:
    """How the forecasts from each period that some sites have gained since ``before`` turned out.

    They are made by the earlier models, from the readings before each period. ``coming`` has each
    site's new periods, and as many more as the horizon needs. One band is to hold all sites.
    """
    predictions: list[Prediction] = []
    parts = []
    for old, new, sample in zip(before, after, coming, strict=True):
        past = new.repaired
        season = new.schedule.season
        origins = np.arange(len(old.repaired), len(past))
        lagged = new.lagged.record.predicted[origins]
        unseen = sample.without(np.array(True))
        for k, prediction in enumerate(old.predictions(unseen, lagged, horizon, new)):
            forecasts = {
                "model": prediction.centre,
                "mean curve": np.tile(old.repaired.mean(axis=0), (len(origins), 1)),
                "previous curve": past[origins - 1],
                new.schedule.season_ago: past[origins + k - (k // season + 1) * season],
            }
            parts.append(Outcome.of(sample[k + np.arange(len(origins))], forecasts))
            predictions.append(prediction)
    outcome = Outcome.joined(parts, axis=1)
    with suppress(TooFewCurves):
        lower, upper = Distribution(predictions).band(coverage)
        outcome = replace(outcome, lower=lower, upper=upper)
    return outcome
