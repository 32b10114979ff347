"""The table of held-out residuals, from which flags, σ and the distribution are all learned."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.numerics import Array, evenly, typical_size
from convfor.tuned.inputs import InputFeatures
from convfor.tuned.knots import Knots, column_means

ENOUGH_ENTRIES = 100_000
_ENOUGH_CURVES = (100, 2000)  # the least and the most
_ABSURD = 1e30  # times the typical value: any larger one counts as this, and cannot overflow
_USUAL_TIES = 1 / 3  # the share of tied values from which ties are usual at a location


@dataclass(eq=False)
class Residuals:
    """Curves beside predictions that were made without them."""

    Y: Array  # NaN wherever it has no weight
    predicted: Array
    domain: Domain
    inputs: InputFeatures
    holdout: Holdout
    exposure: Array  # n × m or n × 1: a rate's variance is inversely proportional to it
    place: Array  # for each entry, the common column that stands for its location
    width: int  # the number of common columns

    @classmethod
    def of(
        cls,
        Y: Array,
        predicted: Array,
        domain: Domain,
        inputs: InputFeatures,
        holdout: Holdout,
        exposure: Array,
    ) -> Residuals:
        """A grid keeps its columns. Other curves get as many as most of them have points."""
        limit = _ABSURD * typical_size(Y)
        Y = Y.clip(-limit, limit)
        if domain.shared:
            columns = np.broadcast_to(np.arange(Y.shape[1]), Y.shape)
            return cls(Y, predicted, domain, inputs, holdout, exposure, columns, Y.shape[1])
        knots = Knots.of(domain, ~np.isnan(Y))
        return cls(
            Y, predicted, domain, inputs, holdout, exposure, knots.nearest(domain), len(knots)
        )

    def __getitem__(self, rows: Array | slice) -> Residuals:
        by_row = ("Y", "predicted", "domain", "inputs", "holdout", "exposure", "place")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def without(self, mask: Array) -> Residuals:
        """The table with gaps at ``mask``."""
        return replace(self, Y=np.where(mask, np.nan, self.Y))

    def against(self, predicted: Array) -> Residuals:
        """The table for other predictions. It shares what has been computed of Y."""
        other = copy.copy(self)
        other.predicted = predicted
        return other

    @property
    def values(self) -> Array:
        """Y less its predictions. A difference that is only rounding is 0, and so has no side."""
        differences = self.Y - self.predicted
        return np.where(np.abs(differences) <= self._rounding, 0.0, differences)

    @cached_property
    def _rounding(self) -> Array:
        return 1e-11 * (typical_size(self.Y) + np.abs(self.Y))

    @property
    def enough(self) -> int:
        """So many curves that more would not sharpen a model of the noise."""
        return int(np.clip(ENOUGH_ENTRIES // self.Y.shape[1], *_ENOUGH_CURVES))

    def thinned(self, rows: Array) -> Array:
        """At most `enough` of the given rows, evenly spread, and none that is empty."""
        return evenly(rows[self.seen[rows].any(axis=1)], self.enough)

    @cached_property
    def seen(self) -> Array:
        """The observed entries."""
        return ~np.isnan(self.Y)

    @cached_property
    def resolution(self) -> float:
        """The least difference between two values: counts and rounded readings are no finer."""
        steps = np.diff(np.unique(self.Y[self.seen]))
        return float(steps.min()) if len(steps) else 0.0

    # Along each curve.

    @cached_property
    def order(self) -> Array:
        """Each curve's columns by location, with its gaps last. A surface keeps its own order."""
        keys = self.domain.locations[..., 0] if self.domain.dimension == 1 else 0.0
        return np.argsort(np.where(self.seen, keys, np.inf), axis=1, kind="stable")

    def along(self, table: Array) -> Array:
        """A table of entries, with each row in the order of its curve."""
        return np.take_along_axis(table, self.order, axis=1)

    def back(self, ordered: Array) -> Array:
        """The inverse of `along`: a table in the order of the curves, back in that of Y."""
        table = np.empty_like(ordered)
        np.put_along_axis(table, self.order, ordered, axis=1)
        return table

    @cached_property
    def tied(self) -> Array:
        """The entries that exactly equal a neighbour along the curve."""
        flat = np.diff(self.along(self.Y), axis=1, prepend=np.nan, append=np.nan) == 0
        return self.back(flat[:, 1:] | flat[:, :-1])

    @cached_property
    def free(self) -> Array:
        """The observed entries that are not tied."""
        return self.seen & ~self.tied

    @cached_property
    def ceiling(self) -> Array:
        """The largest value, if several curves rest at it: a limit of the process or the meter."""
        top = self.tied & (np.fmax.reduce(self.Y, axis=None) == self.Y) & (self.Y != 0)
        return top & (top.any(axis=1).sum() > 1)

    @staticmethod
    def stretches(joined: Array) -> Array:
        """A number for each entry, which it shares with the next along the curve if ``joined``."""
        starts = np.c_[np.ones(len(joined), bool), ~joined]
        return np.cumsum(starts).reshape(starts.shape) - 1

    # On the common columns.

    @cached_property
    def intermittent(self) -> bool:
        """Whether most changes come where ties are usual too, as in rain but not in daylight."""
        among_ties = self.rates(self.tied)[self.place[self.free]] > _USUAL_TIES + 1e-9
        return bool(2 * among_ties.sum() > self.free.sum())

    def rates(self, events: Array) -> Array:
        """The share of the entries in each common column that are ``events``."""
        place = self.place[self.seen]
        counts = np.bincount(place, minlength=self.width)
        return np.bincount(place, events[self.seen], self.width) / np.maximum(counts, 1)

    def gather(self, table: Array) -> Array:
        """The mean of each curve's observed entries in each common column; NaN for none."""
        observed = np.where(self.seen, table, np.nan)
        return observed if self.domain.shared else column_means(observed, self.place, self.width)

    def scatter(self, gathered: Array) -> Array:
        """Give each entry the value of its common column."""
        return np.take_along_axis(gathered, self.place, axis=1)
