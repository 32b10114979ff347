"""What the curves of like inputs add to the rule by which one part of a curve predicts another.

A warm morning may mean one thing in summer and another in winter. So what the common rule leaves
of the nearest curves is regressed on their seen parts, by a ridge whose strength is tuned.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from convfor.numerics import Array, row_blocks, standardiser

_NEAREST = 80
_FADING = 40  # a neighbour's weight falls by e over so many ranks
STRENGTHS = (0.0, 0.3, 2.0)  # the nearest curve's weight, against that of the ridge


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each of some rows, the numbers of the nearest curves and their weights."""

    numbers: Array
    weights: Array

    @classmethod
    def of(cls, X: Array, inputs: Array, barred: Array | None = None) -> Neighbours:
        """Among the curves with these ``inputs``, but for equal ones and the ``barred`` pairs."""
        scales = standardiser(inputs)[1]
        distances = cdist(X * scales, inputs * scales).round(5)  # so rounding breaks no tie
        distances[(distances == 0) | (False if barred is None else barred)] = np.inf
        numbers = np.argsort(distances, axis=1, kind="stable")[:, :_NEAREST]
        usable = np.isfinite(np.take_along_axis(distances, numbers, 1))
        return cls(numbers, usable * np.exp(-np.arange(numbers.shape[1]) / _FADING))

    def changes(
        self, curves: Array, values: Array, seen: Array, slopes: Array, strength: float
    ) -> Array:
        """What to add to ``values @ slopes``, where ``values`` are the rows' ``seen`` parts."""
        changes, count = np.empty((len(values), len(seen))), self.numbers.shape[1]
        ridge = np.eye(count) * (np.mean(curves[:, seen] ** 2) * seen.sum() or 1.0)
        for rows in row_blocks(len(values), count * max(count, len(seen))):
            near = curves[self.numbers[rows]]
            parts = near[..., seen]
            weighted = strength * self.weights[rows, :, None] * parts
            system = weighted @ parts.swapaxes(1, 2) + ridge
            shares = np.linalg.solve(system, weighted @ values[rows, :, None])
            mixed = (shares * near).sum(axis=1)
            changes[rows] = mixed - mixed[:, seen] @ slopes
        return changes * ~seen
