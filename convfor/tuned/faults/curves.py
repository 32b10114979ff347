"""A table of curves as the noise model reads it: along each curve, and by place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.numerics import Array, evenly, typical_size
from convfor.tuned.faults import rules
from convfor.tuned.inputs import InputFeatures

ENOUGH_ENTRIES = 100_000
_ABSURD = 1e30  # times the typical value: any larger one counts as this, and cannot overflow
_ENOUGH_CURVES = (100, 2000)


@dataclass(frozen=True, eq=False)
class Curves:
    """Curves with their inputs. Y is NaN wherever it has no weight."""

    Y: Array
    domain: Domain
    inputs: InputFeatures
    holdout: Holdout
    place: Array  # for each entry, the column of a pilot regression that stands for its location
    width: int  # the number of those columns

    @classmethod
    def of(cls, Y: Array, domain: Domain, inputs: InputFeatures, holdout: Holdout) -> Curves:
        """Curves with their own locations get as many columns as most of them have points."""
        Y = Y.clip(*np.array([-_ABSURD, _ABSURD]) * typical_size(Y))
        if domain.shared:
            columns = np.broadcast_to(np.arange(Y.shape[1]), Y.shape)
            return cls(Y, domain, inputs, holdout, columns, Y.shape[1])
        counts = np.count_nonzero(seen := ~np.isnan(Y), axis=1)
        knots, place = cells(domain, seen, int(np.median(counts[counts > 0])))
        return cls(Y, domain, inputs, holdout, place, len(knots))

    def __getitem__(self, rows: Array | slice) -> Curves:
        tables = self.Y[rows], self.domain[rows], self.inputs[rows], self.holdout[rows]
        return Curves(*tables, self.place[rows], self.width)

    def without(self, mask: Array) -> Curves:
        """The curves with gaps at ``mask``."""
        return replace(self, Y=np.where(mask, np.nan, self.Y))

    def residuals(self, predicted: Array) -> Array:
        """Y less its predictions. One that is only rounding is 0, and so has no side."""
        return np.where(
            np.isclose(predicted, self.Y, 1e-11, self._rounding), 0.0, self.Y - predicted
        )

    @cached_property
    def _rounding(self) -> float:
        return 1e-11 * typical_size(self.Y)

    @property
    def enough(self) -> int:
        """So many curves that more would not sharpen the noise model."""
        return int(np.clip(ENOUGH_ENTRIES // self.Y.shape[1], *_ENOUGH_CURVES))

    def thinned(self, rows: Array) -> Array:
        """`enough` of those rows that hold anything, evenly spread."""
        return evenly(rows[self.seen[rows].any(axis=1)], self.enough)

    @cached_property
    def seen(self) -> Array:
        """The observed entries."""
        return ~np.isnan(self.Y)

    @cached_property
    def order(self) -> Array:
        """Each curve's columns by location, with its gaps last. A surface keeps its own order."""
        keys = self.domain.locations[..., 0] * (self.domain.dimension == 1)
        return np.argsort(np.where(self.seen, keys, np.inf), axis=1, kind="stable")

    def along(self, table: Array) -> Array:
        """A table of entries, with each row in the order of its curve."""
        return np.take_along_axis(table, self.order, axis=1)

    def back(self, ordered: Array) -> Array:
        """The inverse of `along`."""
        table = np.empty_like(ordered)
        np.put_along_axis(table, self.order, ordered, axis=1)
        return table

    @cached_property
    def tied(self) -> Array:
        """The entries that exactly equal a neighbour along the curve."""
        steps = np.diff(self.along(self.Y), axis=1, prepend=np.nan, append=np.nan) == 0
        return self.back(steps[:, 1:] | steps[:, :-1])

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

    @cached_property
    def intermittent(self) -> bool:
        """Whether most changes come where ties are usual too, as in rain but not in daylight."""
        usual = rules.CLUSTERING * self.rates(self.tied)[self.place[self.free]] > 1 + 1e-9
        return bool(2 * usual.sum() > self.free.sum())

    @cached_property
    def resolution(self) -> float:
        """The least difference between two values: counts and rounded readings are no finer."""
        steps = np.diff(np.unique(self.Y[self.seen]))
        return float(steps.min()) if len(steps) else 0.0

    def rates(self, events: Array) -> Array:
        """The share of the entries in each column of `place` that are ``events``."""
        place = self.place[self.seen]
        counts = np.bincount(place, minlength=self.width)
        return np.bincount(place, events[self.seen], self.width) / np.maximum(counts, 1)

    def gather(self, table: Array) -> Array:
        """The mean of each curve's entries in each column of `place`; NaN where it has none."""
        if self.domain.shared:
            return np.where(self.seen, table, np.nan)
        place, count, known = self.place, self.width, self.seen & ~np.isnan(table)
        keys = (place + count * np.arange(len(table))[:, None])[known]
        sums, counts = (np.bincount(keys, v, len(table) * count) for v in (table[known], None))
        return (sums / np.where(counts, counts, np.nan)).reshape(-1, count)

    def scatter(self, gathered: Array) -> Array:
        """The inverse of `gather`."""
        return np.take_along_axis(gathered, self.place, axis=1)


def cells(domain: Domain, used: Array, count: int) -> tuple[Array, Array]:
    """At most ``count`` knots among the ``used`` entries, and the nearest one to each entry."""
    points, place = domain.index(used)
    place = np.broadcast_to(place, used.shape)
    present = np.flatnonzero(np.bincount(place[used], minlength=len(points)))
    present = present[np.lexsort(points[present].T[::-1])]
    count = max(1, min(count, len(present)))
    if domain.dimension == 1:
        chosen = present[(2 * np.arange(count) + 1) * len(present) // (2 * count)]
    else:  # every k-th point of a mesh could lie on one line
        chosen = evenly(np.random.default_rng(0).permutation(present), count)
    knots = np.unique(points[chosen], axis=0)
    # The nudge gives a point midway between two knots to the same one in any unit.
    return knots, KDTree(knots).query(points + 1e-9 * np.ptp(knots, axis=0))[1][place]
