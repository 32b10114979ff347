"""Simple forecasts that a model should beat."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from convfor.data.holdout import Holdout
from convfor.data.rows import dates_of
from convfor.data.sample import Sample
from convfor.fit.intercept import TypicalCurve, typical_curve
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.training import TrainingSet
from convfor.numerics import Array, standardiser
from convfor.tuned.knots import Knots
from convfor.tuned.record import Record

_ROUNDS = 4  # in which the gaps of Y are filled by the ridge's own fit
_PENALTIES = np.logspace(3, -7, 21)
_DAYS_IN_A_WEEK = 7


def fitted_baselines(
    train: Sample, test: Sample, holdout: Holdout, precomputed: bool
) -> dict[str, Array]:
    """The mean curve and a linear ridge regression, at the entries of ``test``."""
    mean, table, knots = _deviations(train)
    used = np.flatnonzero(train.mass > 0)
    weights = train.sample_weight[used]
    if precomputed:
        columns = train.ids[used]
        gram = train.X[np.ix_(used, columns)]
        size = np.mean(np.abs(np.diag(gram))) or 1.0
        ridge = SpectralRidge.of_gram(gram / size, weights)
        new = test.X[:, columns] / size
    else:
        centre, factors = standardiser(train.X[used], weights)
        ridge = SpectralRidge.of_features((train.X[used] - centre) * factors, weights)
        new = (test.X - centre) * factors

    gaps = np.isnan(table[used])
    table = np.nan_to_num(table[used])
    penalty = ridge.best_penalty(components(table, 20), holdout[used], _PENALTIES)
    for _ in range(_ROUNDS if gaps.any() else 0):
        table = np.where(gaps, ridge.predict(table, penalty), table)
    linear = ridge.predict(table, penalty, new)
    if knots:
        linear = knots.spread(linear, test.domain)
    typical = np.broadcast_to(test.domain.tabulate(mean), test.Y.shape)
    return {"mean curve": typical, "ridge": typical + linear}


def earlier_curves(record: Record) -> dict[str, Array]:
    """For rows in time order, the previous curve and, where there is one, that of a week ago.

    A gap there takes the value one step, or one week, further back, and at last the mean.
    """
    sample = record.sample
    dates = dates_of(record.labels)
    series = _series(record, dates)
    steps = {"previous curve": series}
    if dates is not None:
        days = (dates - dates.min()) / np.timedelta64(1, "D")
        spacing = np.diff(np.unique(days)).min(initial=np.inf)
        # Where the clocks change, midnight moves by an hour.
        days = days.round(0 if spacing > 0.9 else 6)
        if spacing < _DAYS_IN_A_WEEK - 1 and np.isin(days - _DAYS_IN_A_WEEK, days).mean() > 0.5:
            steps["a week ago"] = [*series, (days % _DAYS_IN_A_WEEK).round(6)]

    mean, table, knots = _deviations(sample)
    in_order = pd.DataFrame(table).iloc[
        slice(None) if dates is None else dates.argsort(kind="stable")
    ]
    forecasts = {}
    for name, keys in steps.items():
        keys = list(map(pd.Series, keys))  # these are matched to the rows by their index
        latest = in_order.groupby(keys).ffill().groupby(keys).shift()
        earlier = latest.sort_index().fillna(0).to_numpy()
        if knots:
            earlier = knots.spread(earlier, sample.domain)
        forecasts[name] = sample.domain.tabulate(mean) + earlier
    return forecasts


def _series(record: Record, dates: Array | None) -> list[Array]:
    """Keys that the rows of one series share: their group, or what their labels say beside a date.

    Rows that still share a date are matched by their order within it.
    """
    keys = [record.groups.numbers if record.groups else np.zeros(len(record.labels))]
    if dates is None:
        return keys
    for _, level in pd.Index(list(record.labels)).to_frame().items():
        if dates_of(level.to_numpy(dtype=object)) is None:
            keys.append(pd.factorize(level)[0])
    return [*keys, pd.Series(dates).groupby([*keys, dates]).cumcount().to_numpy()]


def components(table: Array, most: int) -> Array:
    """The centred table, or its leading principal components if it has more columns."""
    centred = table - table.mean(axis=0)
    if table.shape[1] <= most:
        return centred
    scores, sizes, _ = randomized_svd(centred, most, random_state=0)
    return scores * sizes


def _deviations(sample: Sample) -> tuple[TypicalCurve, Array, Knots | None]:
    """The mean curve and what it leaves: at knots, if the curves have their own locations."""
    data = TrainingSet(sample)
    mean = typical_curve(data, data.Y, None)
    table = sample.Y - sample.domain.tabulate(mean)
    if sample.domain.shared:
        return mean, table, None
    knots = Knots.of(sample.domain, ~np.isnan(table))
    return mean, knots.gather(table, sample.domain), knots
