"""How far the training inputs reach, beyond which no residual says how good a prediction is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.variables import Variable
from convfor.numerics import Array

_TAIL, _FEWEST = 0.1, 10  # the share of the values, and the fewest units, that form a tail
_WILD = 8  # no next input of the same kind goes so many steps beyond the most extreme one


@dataclass(frozen=True, eq=False)
class InputRange:
    """The range of each column of X, and the step by which its tails thin out."""

    ends: Array  # the lowest values, and the highest
    steps: Array  # the mean distance of a tail's values from its start

    @classmethod
    def of(cls, X: Array, n_units: int) -> InputRange:
        """Of inputs from so many units. No tail is shorter than that of evenly spread values."""
        share = max(_TAIL, _FEWEST / n_units)
        ordered, count = np.sort(X, axis=0), min(round(share * len(X)), len(X) - 1)
        ends, tails = ordered[[0, -1]], (ordered[: count + 1], ordered[::-1][: count + 1])
        steps = [np.abs(tail - tail[-1]).sum(axis=0) / max(count, 1) for tail in tails]
        return cls(ends, np.maximum(steps, _TAIL / 2 * (ends[1] - ends[0])))

    def stand_ins(self, X: Array) -> tuple[Array, Array]:
        """The rows that lie outside; and their inputs at the edge, and as far inside again."""
        edge = X.clip(*self.ends)
        rows = np.flatnonzero((edge != X).any(axis=1))
        return rows, np.array([edge[rows], (2 * edge[rows] - X[rows]).clip(*self.ends)])

    def warning(self, X: Array, variables: tuple[Variable, ...]) -> str | None:
        """What to say of inputs that lie far outside."""
        slack = 1e-6 * np.abs(self.ends).max(axis=0)  # single precision changes no input
        beyond = np.maximum(np.maximum(self.ends[0] - X, X - self.ends[1]) - slack, 0)
        wild = _WILD + np.log(len(variables))  # among many variables, one goes further by chance
        for variable in variables if beyond.any() else ():
            columns = list(variable.columns)
            steps = np.where(X[:, columns] < self.ends[0, columns], *self.steps[:, columns])
            far = np.flatnonzero(beyond[:, columns].sum(axis=1) > wild * steps.sum(axis=1))
            if len(far) and not variable.levels:
                worst = X[far[0], columns[beyond[far[0], columns].argmax()]]
                low, high = self.ends[0, columns].min(), self.ends[1, columns].max()
                return (
                    f"{len(far)} row(s) of X lie far outside the training inputs: in row {far[0]}, "
                    f"{variable.name!r} is {worst:.4g}, and it ran from {low:.4g} to {high:.4g}. "
                    "The prediction extrapolates there, and no band is sure to hold. Check the "
                    "units of X, or add curves with such inputs."
                )
        return None
