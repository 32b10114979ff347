"""What the gaps in X may hold, given the rest of their row.

The standardised columns are taken as jointly Gaussian. Their covariance is that of the training
rows, shrunk towards a chain in which each column depends on its neighbour alone. So with few rows
a gap is nearly interpolated, and with many it draws on all variables.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from convfor.numerics import Array, evenly, fingerprints, first_least, standardiser

_ROWS_FOR_EACH_COLUMN, _FEWEST_ROWS, _MOST_ENTRIES = 20, 300, 1_000_000
_RIDGES = np.logspace(-4, 2, 19)  # the chain's weight, against the data's
_TIGHTEST = 0.999  # correlation of neighbours
_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Imputer:
    """Some training rows. Nothing is computed from them until a gap is met."""

    rows: Array  # complete
    doubts: Array  # for each of them that had gaps, a draw of the error made in filling them
    chains: tuple[tuple[int, ...], ...] | None  # the columns of each curve; by default all

    @classmethod
    def of(cls, X: Array, chains: tuple[tuple[int, ...], ...] | None) -> Imputer:
        """Gaps in the training rows are filled by expectation maximisation."""
        most = min(_ROWS_FOR_EACH_COLUMN * X.shape[1], _MOST_ENTRIES // X.shape[1])
        kept = evenly(np.arange(len(X)), max(most, _FEWEST_ROWS))
        if not (gaps := np.isnan(X)).any():
            return cls(X[kept], X[:0].copy(), chains)
        X = X[np.union1d(kept, gaps.argmin(axis=0))]  # every column must be seen
        model = _Gaussian.chained(X, chains)
        X = X[np.argsort(fingerprints(model.standard(X)))]  # the order of rows changes nothing
        gappy = np.isnan(X).any(axis=1)
        noise = np.random.RandomState(0).standard_normal((gappy.sum(), 1, X.shape[1]))
        for _ in range(_ROUNDS):
            rows = X.copy()
            rows[gappy], doubts = model.given(X[gappy], noise)
            imputer = cls(rows, doubts[:, 0], chains)
            model = imputer._model
        return imputer

    def widened(self, width: int) -> Imputer:
        """With further columns, which held 0 in training."""
        more = [(0, 0), (0, width - self.rows.shape[1])]
        return replace(self, rows=np.pad(self.rows, more), doubts=np.pad(self.doubts, more))

    def __call__(self, X: Array, noise: Array | None = None) -> Array:
        """The rows with the expected value at each gap; or a draw for each line of ``noise``."""
        lines = np.zeros((1, X.shape[1])) if noise is None else noise
        mean, errors = self._model.given(X, np.broadcast_to(lines, (len(X), *lines.shape)))
        drawn = mean + errors.swapaxes(0, 1)
        # What has never been negative stays so, unless the row itself says otherwise.
        positive = (self.rows >= 0).all(axis=0)
        bounded = positive & ~((X < 0) & positive).any(axis=1, keepdims=True)
        drawn[bounded & (drawn < 0)] = 0
        return drawn[0] if noise is None else drawn

    @cached_property
    def _model(self) -> _Gaussian:
        return _Gaussian.chained(self.rows, self.chains).learned(self.rows, self.doubts)


@dataclass(frozen=True, eq=False)
class _Gaussian:
    """With w the innovations along the chains, minus twice the log density is |w|² − |w·axes|²."""

    centre: Array
    factors: Array
    previous: Array  # each column's neighbour
    correlations: Array  # with it
    axes: Array
    deviation: float = 1.0  # the unit of w

    @classmethod
    def chained(cls, X: Array, chains: tuple[tuple[int, ...], ...] | None) -> _Gaussian:
        """The chains alone, from rows that may have gaps."""
        seen, own = ~np.isnan(X), np.arange(X.shape[1])
        centre, factors = standardiser(np.where(seen, X, np.nanmean(X, axis=0)))
        previous = own.copy()
        for chain in [own] if chains is None else map(np.array, chains):
            previous[chain[1:]] = chain[:-1]
        both, Z = seen & seen[:, previous], np.nan_to_num((X - centre) * factors)
        ours, theirs = both * Z, both * Z[:, previous]
        norms = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
        correlations = (ours * theirs).sum(axis=0) / (norms + 1e-9) * (previous != own)
        return cls(centre, factors, previous, _TIGHTEST * correlations, np.zeros((len(own), 0)))

    def learned(self, X: Array, doubts: Array) -> _Gaussian:
        """Add the rows' own covariance, in the share under which left-out rows are likeliest."""
        n, varying = len(X), np.count_nonzero(self.factors)
        if n < 3 or not varying:
            return self
        W = self._innovations(np.vstack([self.standard(X), doubts * self.factors])) / np.sqrt(n)
        left, roots, axes = np.linalg.svd(W, full_matrices=False)
        shares = roots**2 / (roots**2 + _RIDGES[:, None])
        leverages = np.clip(shares @ left[:n].T ** 2 * n / (n - 1), 1e-12, 1 - 1e-12)
        distances = np.mean(leverages / (1 - leverages), axis=1) * n * n / (n - 1)
        volumes = np.log1p(-leverages).mean(axis=1) - np.log1p(-shares).sum(axis=1)
        variances = _RIDGES * distances / varying
        best = first_least(volumes + varying * np.log(variances))
        return replace(self, axes=axes.T * np.sqrt(shares[best]), deviation=variances[best] ** 0.5)

    def standard(self, X: Array) -> Array:
        """Standardised rows, with 0 at gaps."""
        return np.nan_to_num((X - self.centre) * self.factors)

    def given(self, X: Array, noise: Array) -> tuple[Array, Array]:
        """The rows with their conditional means, and each row's lines of noise as errors."""
        mean, errors = X.copy(), np.zeros(noise.shape)
        W = self._innovations(self.standard(X))
        W -= W @ self.axes @ self.axes.T
        units = np.divide(1, self.factors, out=0 * self.factors, where=self.factors > 0)
        drawing = noise.any()
        for rows, columns in _patterns(np.isnan(X)):
            steps = self._innovations(columns[:, None] == np.arange(X.shape[1]))
            along = steps @ self.axes
            root = cholesky(steps @ steps.T - along @ along.T)  # of the gaps' precision
            shifts = cho_solve((root, False), steps @ W[rows].T).T
            mean[np.ix_(rows, columns)] = self.centre[columns] - shifts * units[columns]
            if drawing:
                spread = solve_triangular(root, np.eye(len(columns))).T * units[columns]
                place = np.ix_(rows, np.arange(noise.shape[1]), columns)
                errors[place] = self.deviation * noise[place] @ spread
        return mean, errors

    def _innovations(self, Z: Array) -> Array:
        return (Z - self.correlations * Z[:, self.previous]) / np.sqrt(1 - self.correlations**2)


def _patterns(gaps: Array) -> Iterator[tuple[Array, Array]]:
    """The rows that share a set of gaps, and the columns of those."""
    rows: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(gaps.any(axis=1)).tolist():
        rows.setdefault(gaps[row].tobytes(), []).append(row)
    return ((np.array(own), np.flatnonzero(gaps[own[0]])) for own in rows.values())
