"""A few locations that stand for a whole domain, so that all curves have the same columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from convfor.data.domains import Domain
from convfor.numerics import Array
from convfor.tuned.faults.curves import cells

_MOST_KNOTS = 500


@dataclass(frozen=True, eq=False)
class Knots:
    """Sorted, distinct locations, with a column for each dimension."""

    points: Array
    period: float | None

    @classmethod
    def of(cls, domain: Domain, seen: Array) -> Knots:
        """The observed part of a grid; or as many knots as a curve with its own has points."""
        counts = seen.sum(axis=1)
        count = domain.width if domain.shared else int(np.median(counts[counts > 0]))
        return cls(cells(domain, seen, min(count, _MOST_KNOTS))[0], domain.period)

    def __len__(self) -> int:
        return len(self.points)

    def gather(self, table: Array, domain: Domain) -> Array:
        """At each knot, the nearest of the entries that are nearest to it; NaN if there is none.

        A mean of several entries would be less noisy than any real value.
        """
        distances, nearest = (np.broadcast_to(a, table.shape) for a in self._nearest(domain))
        rows, columns = np.nonzero(~np.isnan(table))
        order = np.argsort(-distances[rows, columns].round(9), kind="stable")
        rows, columns = rows[order], columns[order]
        gathered = np.full((len(table), len(self)), np.nan)
        gathered[rows, nearest[rows, columns]] = table[rows, columns]
        return gathered

    def spread(self, values: Array, domain: Domain) -> Array:
        """Values at the knots, of shape (n, k, knots), at the entries of n curves: (n, k, m)."""
        if domain.shared and np.array_equal(domain.locations, self.points):
            return values
        left, right, share = self._between(domain)
        return (1 - share) * _taken(values, left) + share * _taken(values, right)

    def regain(self, curves: Array, domain: Domain) -> Array:
        """The factor that gives `spread` back the variance that it loses between two knots."""
        left, right, share = self._between(domain)
        squares = np.mean(curves**2, axis=0)
        steps = np.mean(np.diff(curves, append=curves[:, -1:]) ** 2, axis=0)
        wanted = (1 - share) * squares[left] + share * squares[right]
        kept = wanted - share * (1 - share) * steps[left]
        return np.sqrt(np.divide(wanted, kept, out=np.ones_like(kept), where=kept > 0))

    def unseen(self, domain: Domain) -> Array:
        """The locations that are as far from every knot as any knot is from its neighbour."""
        if len(self) == 1:
            return np.empty((0, domain.dimension))
        widest = self._tree.query(self._unit(self.points), k=2)[0][:, 1].max()
        far = self._nearest(domain)[0] > 0.99 * widest
        return np.broadcast_to(domain.locations, (*far.shape, domain.dimension))[far]

    @property
    def _tree(self) -> KDTree:
        return KDTree(self._unit(self.points))

    def _unit(self, points: Array) -> Array:
        return (points - self.points[0]) / (np.ptp(self.points, axis=0).max() or 1.0)

    def _wrapped(self, points: Array) -> Array:
        """Points of a line that repeats, in the period that is centred on the knots."""
        if not self.period:
            return points
        start = (self.points[0] + self.points[-1] - self.period) / 2
        return start + (points - start) % self.period

    def _nearest(self, domain: Domain) -> tuple[Array, Array]:
        """The distance from each entry to its knot, and that knot's number."""
        places = np.nan_to_num(self._unit(self._wrapped(domain.locations)))
        # The nudge gives a point midway between two knots to the same one in any unit.
        distances, nearest = self._tree.query(
            places.reshape(-1, domain.width, domain.dimension) + 1e-9
        )
        return distances, nearest

    def _between(self, domain: Domain) -> tuple[Array, Array, Array]:
        """The knots on either side of each entry, and its share of the way; (n or 1, 1, m).

        On a surface both are the nearest knot.
        """
        if domain.dimension > 1:
            position = self._nearest(domain)[1] * 1.0
        else:
            line, ranks = self.points[:, 0], np.arange(len(self))
            position = np.nan_to_num(
                domain.tabulate(lambda at: np.interp(self._wrapped(at)[:, 0], line, ranks))
            )
        left = position.astype(int)[:, None]
        return left, np.minimum(left + 1, len(self) - 1), position[:, None] - left


def _taken(values: Array, index: Array) -> Array:
    return np.take_along_axis(values, index, axis=2)
