"""Where inputs lie among the training inputs, whatever their units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from convfor.data.variables import Variable
from convfor.numerics import Array, evenly, fingerprints, row_blocks, standardiser

_MAX_REFERENCES = 500
MAX_ANCHORS = 120
_NEIGHBOURS = 5
_SAME = 1e-5  # inputs nearer than this are equal but for rounding
_TAIL = 0.1  # the share of a column's values that form each of its tails
_FEWEST_IN_TAIL = 10  # units
_FAR = 8  # no next input of the same kind goes so many steps beyond the most extreme one


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """Inputs as the noise model sees them."""

    standard: Array  # their standardised columns
    features: Array  # of a Matérn plus a linear kernel
    novelty: Array  # the distance to the nearest training inputs, over the usual one

    def __getitem__(self, rows: Array | slice) -> InputFeatures:
        return InputFeatures(self.standard[rows], self.features[rows], self.novelty[rows])


@dataclass(frozen=True, eq=False)
class InputSpace:
    """Standardised inputs, in which each variable has the same total variance."""

    centre: Array
    scales: Array
    references: Array  # distinct training inputs, standardised
    anchors: Array  # those of them that span the features
    whitening: Array  # from the kernel at the anchors to the features
    spacing: float  # the usual distance from a training input to its neighbours

    @classmethod
    def of(cls, X: Array, variables: tuple[Variable, ...], grouped: bool) -> InputSpace:
        """The space of encoded inputs. ``grouped`` says that the user named the variables."""
        groups = [variable.columns for variable in variables if grouped or variable.levels]
        centre, scales = standardiser(X, None, groups)
        scales /= np.sqrt(X.var(axis=0) @ scales**2) or 1.0
        distinct = np.sort(np.unique(fingerprints(X), return_index=True)[1])
        references = (X[evenly(distinct, _MAX_REFERENCES)] - centre) * scales
        anchors = evenly(references, MAX_ANCHORS)
        values, vectors = np.linalg.eigh(_kernel(anchors, anchors))
        kept = values > 1e-9 * values[-1]
        spacing = float(np.median(_remoteness(references, references))) or 1.0
        whitening = vectors[:, kept] / np.sqrt(values[kept])  # Nyström's map
        return cls(centre, scales, references, anchors, whitening, spacing)

    def __call__(self, X: Array) -> InputFeatures:
        """The features of encoded inputs."""
        standard = (X - self.centre) * self.scales
        features = np.empty((len(X), self.whitening.shape[1]))
        novelty = np.empty(len(X))
        for rows in row_blocks(len(X), len(self.references), 1_000_000):
            features[rows] = _kernel(standard[rows], self.anchors) @ self.whitening
            novelty[rows] = _remoteness(standard[rows], self.references) / self.spacing
        return InputFeatures(standard, features, novelty)


@dataclass(frozen=True, eq=False)
class InputRange:
    """The range of each column of X. Beyond it, no residual says how good a prediction is."""

    ends: Array  # the lowest values, and the highest
    steps: Array  # for each end, the mean distance of its tail's values from the tail's start

    @classmethod
    def of(cls, X: Array, n_units: int) -> InputRange:
        """The range of inputs from so many units."""
        share = max(_TAIL, _FEWEST_IN_TAIL / n_units)
        count = min(round(share * len(X)), len(X) - 1)
        ordered = np.sort(X, axis=0)
        ends = ordered[[0, -1]]
        tails = np.array([ordered[: count + 1], ordered[::-1][: count + 1]])
        steps = np.abs(tails - tails[:, -1:]).sum(axis=1) / max(count, 1)
        # No tail counts as shorter than that of evenly spread values.
        return cls(ends, np.maximum(steps, _TAIL / 2 * (ends[1] - ends[0])))

    def stand_ins(self, X: Array) -> tuple[Array, Array]:
        """The rows that lie outside; and their inputs at the edge, and as far inside again."""
        edge = X.clip(*self.ends)
        rows = np.flatnonzero((edge != X).any(axis=1))
        return rows, np.array([edge[rows], (2 * edge[rows] - X[rows]).clip(*self.ends)])

    def warning(self, X: Array, variables: tuple[Variable, ...]) -> str | None:
        """The warning about inputs that lie far outside, if there are any."""
        slack = 1e-6 * np.abs(self.ends).max(axis=0)  # single precision changes no input
        beyond = np.maximum(np.maximum(self.ends[0] - X, X - self.ends[1]) - slack, 0)
        if not beyond.any():
            return None
        limit = _FAR + np.log(len(variables))  # among many variables, one goes further by chance
        for variable in variables:
            columns = list(variable.columns)
            steps = np.where(X[:, columns] < self.ends[0, columns], *self.steps[:, columns])
            far = np.flatnonzero(beyond[:, columns].sum(axis=1) > limit * steps.sum(axis=1))
            if len(far) and not variable.levels:
                worst = X[far[0], columns[beyond[far[0], columns].argmax()]]
                ends = self.ends[:, columns]
                return (
                    f"{len(far)} row(s) of X lie far outside the training inputs: in row {far[0]}, "
                    f"{variable.name!r} is {worst:.4g}, and it ran from {ends.min():.4g} to "
                    f"{ends.max():.4g}. The prediction extrapolates there, and no band is sure to "
                    "hold. Check the units of X, or add curves with such inputs."
                )
        return None


def _kernel(left: Array, right: Array) -> Array:
    """The Matérn kernel of order 3/2, plus the linear one."""
    distances = euclidean_distances(left, right)
    return (1 + distances) * np.exp(-distances) + left @ right.T


def _remoteness(inputs: Array, references: Array) -> Array:
    """The mean distance to the nearest references. An input is not its own neighbour."""
    distances = euclidean_distances(inputs, references)
    count = min(_NEIGHBOURS, len(references) - 1)
    if not count:
        return np.ones(len(inputs))
    among_them = np.flatnonzero(distances.min(axis=1) < _SAME)
    distances[among_them, distances[among_them].argmin(axis=1)] = np.inf
    return np.partition(distances, count - 1, axis=1)[:, :count].mean(axis=1)
