"""The training curves as one table, whose columns are the same locations in every row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convfor.numerics import Array
from convfor.tuned.knots import Knots
from convfor.tuned.model import TunedModel

if TYPE_CHECKING:
    from pandas import Index


def common_table(model: TunedModel) -> tuple[Array, Array, Array, Index]:
    """The unmasked values, their weights, and the locations and labels of their columns."""
    record, schema = model.record, model.tables.y
    sample, domain = record.sample.without(record.masked), record.sample.domain
    weights = sample.given_weights.reshape(len(sample.Y), -1) * (sample.weights() > 0)
    points = schema.grid.points if schema.grid else record.knots.points
    columns = schema.columns(None if schema.grid else points)
    if domain.shared:
        return sample.Y, weights, points, columns

    # The steep parts of the mean curve must not be moved from one location to another.
    middle = np.broadcast_to(sample.X.mean(axis=0), sample.X.shape)
    values = np.where(weights > 0, sample.Y - model.predictor(middle, domain), np.nan)
    knots, places = Knots(points, record.period), domain.locations[..., 0]
    table = knots.gather(values, domain)
    own = np.nan_to_num(knots.gather(np.where(weights > 0, weights, np.nan), domain))
    if domain.dimension > 1 or np.isin(places[weights > 0], points).all():
        return table, own, points, columns
    for row in np.flatnonzero((weights > 0).sum(axis=1) > 1):
        seen = np.flatnonzero(weights[row])
        theta, y, w = (
            t[row, seen[np.argsort(places[row, seen])]] for t in (places, values, weights)
        )
        # A curve speaks for the locations that are within half its usual step of one of its own.
        near = np.abs(points - theta).min(axis=1) <= np.median(np.diff(theta)) / 2
        table[row] = np.interp(points[:, 0], theta, y)
        own[row] = np.interp(points[:, 0], theta, w) * (near | (own[row] > 0))
    return table, own, points, columns
