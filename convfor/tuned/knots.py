"""Put curves on common columns, whatever locations they were observed at, and take them back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import Domain
from convfor.numerics import Array, evenly

_MOST_KNOTS = 500


@dataclass(frozen=True, eq=False)
class Knots:
    """A few locations that stand for a whole domain: sorted, distinct, and of shape (k, d)."""

    points: Array
    period: float | None

    @classmethod
    def of(cls, domain: Domain, seen: Array, count: int | None = None) -> Knots:
        """At most ``count`` of the locations of the ``seen`` entries, evenly spread.

        By default they are the observed part of a grid, or as many as a curve with its own
        locations usually has, and at most 500.
        """
        if count is None:
            lengths = seen.sum(axis=1)
            usual = domain.width if domain.shared else int(np.median(lengths[lengths > 0]))
            count = min(usual, _MOST_KNOTS)
        points = domain.index(seen)[0]
        present = points[seen.any(axis=0)] if domain.shared else points
        present = present[np.lexsort(present.T[::-1])]
        count = max(1, min(count, len(present)))
        if domain.dimension == 1:
            middles = (2 * np.arange(count) + 1) * len(present) // (2 * count)
            return cls(np.unique(present[middles, 0])[:, None], domain.period)
        # Every k-th point of a mesh could lie on one line.
        chosen = evenly(np.random.default_rng(0).permutation(present), count)
        return cls(np.unique(chosen, axis=0), domain.period)

    def __len__(self) -> int:
        return len(self.points)

    def nearest(self, domain: Domain) -> Array:
        """The number of the knot that is nearest to each entry: shape (n or 1, m)."""
        # The nudge gives a point midway between two knots to the same one in any unit.
        places = self._places(domain) + 1e-9 * np.ptp(self.points, axis=0)
        if domain.dimension > 1:
            return KDTree(self.points).query(places)[1]
        line = self.points[:, 0]
        return np.searchsorted((line[:-1] + line[1:]) / 2, places[..., 0])

    def distances(self, domain: Domain) -> Array:
        """How far each entry is from its knot, as a share of the knots' extent: (n or 1, m)."""
        offsets = self._places(domain) - self.points[self.nearest(domain)]
        return np.linalg.norm(offsets, axis=2) / self._extent

    def gather(self, table: Array, domain: Domain) -> Array:
        """At each knot, the closest of a curve's entries that belong to it; NaN if it has none.

        Unlike a mean of several entries, this is as noisy as a real value.
        """
        nearest = np.broadcast_to(self.nearest(domain), table.shape)
        distances = np.broadcast_to(self.distances(domain), table.shape)
        rows, columns = np.nonzero(~np.isnan(table))
        # The closest entry is written last, so it stays.
        order = np.argsort(-distances[rows, columns].round(9), kind="stable")
        entries = rows[order], columns[order]
        gathered = np.full((len(table), len(self)), np.nan)
        gathered[entries[0], nearest[entries]] = table[entries]
        return gathered

    def mean(self, table: Array, domain: Domain) -> Array:
        """At each knot, the mean of a curve's entries that belong to it; NaN if it has none."""
        return column_means(table, self.nearest(domain), len(self))

    def spread(self, values: Array, domain: Domain) -> Array:
        """Interpolate values of shape (n or 1, knots) or (n or 1, k, knots) to a domain's entries.

        On a surface, an entry takes the value of its nearest knot.
        """
        if domain.shared and np.array_equal(domain.locations, self.points):
            return values
        if values.ndim == 2:
            return self.spread(values[:, None], domain)[:, 0]
        if domain.dimension > 1:
            return np.take_along_axis(values, self.nearest(domain)[:, None], axis=2)
        position = np.interp(self._places(domain)[..., 0], self.points[:, 0], range(len(self)))
        left = position.astype(int)[:, None]
        right = np.minimum(left + 1, len(self) - 1)
        share = position[:, None] - left
        lefts = np.take_along_axis(values, left, axis=2)
        return (1 - share) * lefts + share * np.take_along_axis(values, right, axis=2)

    def regain(self, curves: Array, domain: Domain) -> Array:
        """The factor that gives `spread` back the variance that it loses between two knots."""
        some = evenly(curves, 300)[None]
        wanted = self.spread(np.mean(some**2, axis=1, keepdims=True), domain)
        kept = np.mean(self.spread(some, domain) ** 2, axis=1, keepdims=True)
        return np.sqrt(np.divide(wanted, kept, out=np.ones_like(kept), where=kept > 0))

    def unseen(self, domain: Domain) -> Array:
        """The locations that are as far from every knot as any knot is from its neighbour."""
        # A single knot has its neighbour at infinity, so no location is that far.
        widest = KDTree(self.points).query(self.points, k=2)[0][:, 1].max() / self._extent
        far = self.distances(domain) > 0.99 * widest
        return np.broadcast_to(domain.locations, (*far.shape, domain.dimension))[far]

    @property
    def _extent(self) -> float:
        """The longest side of the box around the knots."""
        return np.ptp(self.points, axis=0).max() or 1.0

    def _places(self, domain: Domain) -> Array:
        """A domain's locations, of shape (n or 1, m, d). Padding stands at the first knot."""
        places = domain.locations.reshape(-1, domain.width, domain.dimension)
        places = np.where(np.isnan(places), self.points[0], places)
        if not self.period:
            return places
        start = (self.points[0] + self.points[-1] - self.period) / 2
        return start + (places - start) % self.period


def column_means(table: Array, columns: Array, count: int) -> Array:
    """Each row's mean in each of ``count`` columns, given each entry's column; NaN for none."""
    known = ~np.isnan(table)
    cells = (columns + count * np.arange(len(table))[:, None])[known]
    sums = np.bincount(cells, table[known], len(table) * count)
    counts = np.bincount(cells, minlength=len(table) * count)
    return (sums / np.where(counts, counts, np.nan)).reshape(-1, count)
