"""Simple forecasts that a model should beat."""

from __future__ import annotations

import numpy as np
from sklearn.utils.extmath import randomized_svd

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.fit.intercept import TypicalCurve, typical_curve
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.training import TrainingSet
from convfor.numerics import Array, standardiser
from convfor.tuned.knots import Knots

_ROUNDS = 4  # in which the gaps of Y are filled by the ridge's own fit
_PENALTIES = np.logspace(3, -7, 21)


def baselines(
    train: Sample, test: Sample, holdout: Holdout, precomputed: bool = False
) -> dict[str, Array]:
    """The mean curve and a linear ridge regression, at the entries of ``test``."""
    mean, table, knots = _deviations(train)
    used = train.mass > 0
    X, table, weights = train.X[used], table[used], train.sample_weight[used]
    if precomputed:
        size = np.mean(np.abs(np.diag(X := X[:, train.ids[used]]))) or 1.0
        ridge, rows = SpectralRidge.of_gram(X / size, weights), test.X[:, train.ids[used]] / size
    else:
        centre, factors = standardiser(X, weights)
        ridge = SpectralRidge.of_features((X - centre) * factors, weights)
        rows = (test.X - centre) * factors
    gaps, table = np.isnan(table), np.nan_to_num(table)
    penalty = ridge.best_penalty(components(table, 20), holdout[used], _PENALTIES)
    for _ in range(_ROUNDS * gaps.any()):
        table = np.where(gaps, ridge.predict(table, penalty), table)
    linear = ridge.predict(table, penalty, rows)
    if knots:
        linear = knots.spread(linear[:, None], test.domain)[:, 0]
    typical = np.broadcast_to(test.domain.tabulate(mean), test.Y.shape)
    return {"mean curve": typical, "ridge": typical + linear}


def previous_curves(sample: Sample, series: Array) -> Array:
    """At each entry the latest earlier value of the same series, or else the typical one."""
    import pandas as pd

    mean, table, knots = _deviations(sample)
    latest = pd.DataFrame(table).groupby(series).ffill().groupby(series).shift()
    earlier = latest.fillna(0).to_numpy()
    if knots:
        earlier = knots.spread(earlier[:, None], sample.domain)[:, 0]
    return sample.domain.tabulate(mean) + earlier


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
