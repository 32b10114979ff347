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


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """Inputs as the noise model sees them."""

    standard: Array  # their standardised columns
    features: Array  # of a Matérn plus a linear kernel
    novelty: Array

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
        return cls(
            centre, scales, references, anchors, vectors[:, kept] / np.sqrt(values[kept]), spacing
        )

    def __call__(self, X: Array) -> InputFeatures:
        """Place encoded inputs."""
        standard = (X - self.centre) * self.scales
        features, novelty = np.empty((len(X), self.whitening.shape[1])), np.empty(len(X))
        for rows in row_blocks(len(X), len(self.references), 1_000_000):
            features[rows] = _kernel(standard[rows], self.anchors) @ self.whitening
            novelty[rows] = _remoteness(standard[rows], self.references) / self.spacing
        return InputFeatures(standard, features, novelty)


def _kernel(left: Array, right: Array) -> Array:
    distances = euclidean_distances(left, right)
    return (1 + distances) * np.exp(-distances) + left @ right.T


def _remoteness(inputs: Array, references: Array) -> Array:
    """The mean distance to the nearest references. An input is not its own neighbour."""
    distances = euclidean_distances(inputs, references)
    count = min(_NEIGHBOURS, len(references) - 1)
    if not count:
        return np.ones(len(inputs))
    distances[np.arange(len(inputs)), distances.argmin(axis=1)] += np.where(
        distances.min(axis=1) < _SAME, np.inf, 0
    )
    return np.partition(distances, count - 1, axis=1)[:, :count].mean(axis=1)
