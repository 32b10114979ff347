"""The held-out residual curves of one or more outputs, brought to common knots and units."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfor.numerics import Array
from convfor.tuned.record import Record
from convfor.tuned.uncertainty.bands import Bands, unseen
from convfor.tuned.uncertainty.calibration import CalibrationWeights
from convfor.tuned.uncertainty.scenarios import Scenarios

_MOST_SCENARIOS = 2000


def scenarios_of(outputs: Sequence[tuple[Record, Bands]]) -> Scenarios:
    """Those of outputs that were fitted to the same rows."""
    first = outputs[0][0]
    rows = np.unique(np.concatenate([record.good_rows for record, _ in outputs]))
    rows = first.some(rows, _MOST_SCENARIOS)
    tables = [_standardised(record, bands, rows) for record, bands in outputs]
    widths = tuple(table.shape[1] for table in tables)
    tally = CalibrationWeights.of(first.holdout[rows])
    return Scenarios.of(np.hstack(tables), first.sample.X[rows], tally, widths)


def _standardised(record: Record, bands: Bands, rows: Array) -> Array:
    """Good residuals over their σ, at the knots.

    Each σ has the size that it would have without its curve, as that of a new curve has.
    """
    part = record[rows]
    sample, predicted = part.sample, part.predicted
    sigma = bands.reach(sample.X, sample.domain, predicted).mean(axis=0)
    curves = part.residuals(record.space).without(~part.good)
    for held, spread in unseen(curves, predicted):
        own = curves[held]
        other = np.mean(spread.reach(own.domain, predicted[held], own.inputs), axis=0)
        sums = [np.where(own.seen, each, 0).sum(axis=1) + 1e-300 for each in (other, sigma[held])]
        sigma[held] *= np.divide(*sums)[:, None]
    return record.knots.gather((curves.Y - predicted) / sigma, sample.domain)
