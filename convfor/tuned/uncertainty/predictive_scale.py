"""What is expected of one output of some new rows, and how errors add to that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState as Random

from convfor.data.domains import Domain
from convfor.fit.constraints import Constraint, project
from convfor.numerics import Array


@dataclass(frozen=True, eq=False)
class PredictiveScale:
    """Predicted curves, the size of their errors, and the values that they can take."""

    domain: Domain
    predicted: Array
    reach: Array  # of the errors downwards, and upwards
    limits: tuple[float, float]
    constraints: tuple[Constraint, ...]
    known: Array | None = None  # the values that were observed, with NaN elsewhere

    @property
    def sigma(self) -> Array:
        """The unit of a residual."""
        return self.reach.mean(axis=0)

    def edges(self, multipliers: Array) -> Array:
        """The band that extends so many times the reach of each row: shape (n, 2, m)."""
        errors = multipliers[:, None, None] * self.reach.swapaxes(0, 1) * [[-1], [1]]
        return self._allowed(self.predicted[:, None] + errors, np.arange(len(errors)))

    def widened(self, edges: Array, shifts: Array) -> Array:
        """A band with ``shifts`` added to its edges."""
        return self._allowed(edges + shifts, np.arange(len(edges)))

    def curves(self, errors: Array, rows: Array) -> Array:
        """For each of some rows, several curves: their ``errors`` are in units of σ."""
        sigma = self.reach[:, rows].mean(axis=0)
        return self._allowed(self.predicted[rows, None] + sigma[:, None] * errors, rows)

    def counts(self, curves: Array, usual: Array, mean: Array, rows: Array, rng: Random) -> Array:
        """Curves whose mean is ``usual``, as whole numbers whose mean is ``mean``.

        Errors that are cut off at 0 make rare events too frequent, so the curves are first drawn
        towards a limit. A fraction is then the chance to be rounded up.
        """
        limit = np.where(mean > usual, np.nan_to_num(self.limits[1], posinf=0), 0)
        factor = np.divide(mean - limit, usual - limit, out=0 * mean + 1, where=usual != limit)
        fractions = limit + factor * (curves - limit)
        return self._allowed(np.floor(fractions + rng.random(curves.shape)), rows)

    def _allowed(self, curves: Array, rows: Array) -> Array:
        """The nearest curves that obey the limits and constraints, and pass through the known."""
        repeated, shape = np.repeat(rows, curves.shape[1]), curves.shape
        known = None if self.known is None else self.known[repeated]
        flat = curves.reshape(-1, shape[2]).clip(*self.limits)
        return project(flat, self.constraints, self.domain[repeated], known).reshape(shape)
