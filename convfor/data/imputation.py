"""What the gaps in X may hold, given the rest of their row.

The standardised columns are taken as jointly Gaussian. Their covariance is that of the training
rows, shrunk towards a chain in which each column depends on its neighbour alone. So with few rows
a gap is nearly interpolated, and with many it draws on all variables.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import aslinearoperator

from convfor.numerics import Array, condition, evenly, fingerprints, first_least, standardiser

# How many training rows are kept.
_ROWS_FOR_EACH_COLUMN = 20
_FEWEST_ROWS = 300
_MOST_ENTRIES = 1_000_000

_RIDGES = np.logspace(-4, 2, 19)  # the chain's weight, against the data's
_TIGHTEST = 0.999  # the largest correlation of neighbours
_ROUNDS = 8  # of expectation maximisation

Chains = tuple[tuple[int, ...], ...]  # the columns of each curve, in order


@dataclass(frozen=True, eq=False)
class Imputer:
    """Some training rows. Nothing is computed from them until a gap is met."""

    rows: Array  # complete
    errors: Array  # for each of them that had gaps, a draw of the error made in filling them
    chains: Chains | None  # by default, all columns form one

    @classmethod
    def of(cls, X: Array, chains: Chains | None) -> Imputer:
        """Gaps in the training rows are filled by expectation maximisation."""
        most = min(_ROWS_FOR_EACH_COLUMN * X.shape[1], _MOST_ENTRIES // X.shape[1])
        kept = evenly(np.arange(len(X)), max(most, _FEWEST_ROWS))
        if not np.isnan(X).any():
            return cls(X[kept], X[:0].copy(), chains)
        X = X[np.union1d(kept, np.isnan(X).argmin(axis=0))]  # every column must be seen
        model = _Gaussian.chained(X, chains)
        # The rows are sorted by their values, so that the noise does not depend on their order.
        X = X[np.argsort(fingerprints(np.nan_to_num(model.standard(X))))]
        gappy = np.isnan(X).any(axis=1)
        noise = np.random.RandomState(0).standard_normal((gappy.sum(), 1, X.shape[1]))
        for _ in range(_ROUNDS):
            rows = X.copy()
            rows[gappy], errors = model.given(X[gappy], noise)
            imputer = cls(rows, errors[:, 0], chains)
            model = imputer._model
        return imputer

    def widened(self, width: int) -> Imputer:
        """With further columns, which held 0 in training."""
        more = [(0, 0), (0, width - self.rows.shape[1])]
        return replace(self, rows=np.pad(self.rows, more), errors=np.pad(self.errors, more))

    def __call__(self, X: Array, noise: Array | None = None) -> Array:
        """The rows with the expected value at each gap; or a draw for each line of ``noise``."""
        lines = None if noise is None else np.broadcast_to(noise, (len(X), *noise.shape))
        mean, errors = self._model.given(X, lines)
        drawn = mean if noise is None else mean + errors.swapaxes(0, 1)
        # A column that was never negative is clipped at 0, unless the row has a negative value in
        # such a column itself.
        positive = (self.rows >= 0).all(axis=0)
        bounded = positive & ~((X < 0) & positive).any(axis=1, keepdims=True)
        return np.where(bounded & (drawn < 0), 0.0, drawn)

    @cached_property
    def _model(self) -> _Gaussian:
        return _Gaussian.chained(self.rows, self.chains).learned(self.rows, self.errors)


@dataclass(frozen=True, eq=False)
class _Gaussian:
    """The joint distribution of the columns.

    With w the innovations along the chains, minus twice the log density is |w|² − |w·axes|².
    """

    centre: Array
    factors: Array
    innovations: csr_array  # maps a standardised row to w: what each neighbour leaves unexplained
    axes: Array
    deviation: float = 1.0  # the unit of w

    @classmethod
    def chained(cls, X: Array, chains: Chains | None) -> _Gaussian:
        """The chains alone, from rows that may have gaps."""
        columns = np.arange(X.shape[1])
        centre, factors = standardiser(np.where(np.isnan(X), np.nanmean(X, axis=0), X))
        previous = columns.copy()
        for chain in [columns] if chains is None else map(np.array, chains):
            previous[chain[1:]] = chain[:-1]
        Z = (X - centre) * factors
        ours, theirs = np.where(np.isnan(Z + Z[:, previous]), 0.0, [Z, Z[:, previous]])
        norms = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
        slopes = _TIGHTEST * (ours * theirs).sum(axis=0) / (norms + 1e-9) * (previous != columns)
        explained = csr_array((slopes, (columns, previous)), shape=(len(columns),) * 2)
        innovations = diags_array((1 - slopes**2) ** -0.5) @ (eye_array(len(columns)) - explained)
        return cls(centre, factors, innovations, np.zeros((len(columns), 0)))

    def learned(self, X: Array, errors: Array) -> _Gaussian:
        """Add the rows' own covariance, in the share under which left-out rows are likeliest."""
        n = len(X)
        varying = np.count_nonzero(self.factors)
        if n < 3 or not varying:
            return self
        W = np.vstack([self.standard(X), errors * self.factors]) @ self.innovations.T / np.sqrt(n)
        left, roots, axes = np.linalg.svd(W, full_matrices=False)
        shares = roots**2 / (roots**2 + _RIDGES[:, None])
        # Leaving a row out is a change of rank one, so its leverage gives both the Mahalanobis
        # distance (Sherman–Morrison) and the log determinant (the matrix determinant lemma).
        leverages = np.clip(shares @ left[:n].T ** 2 * n / (n - 1), 1e-12, 1 - 1e-12)
        distances = np.mean(leverages / (1 - leverages), axis=1) * n * n / (n - 1)
        volumes = np.log1p(-leverages).mean(axis=1) - np.log1p(-shares).sum(axis=1)
        variances = _RIDGES * distances / varying
        best = first_least(volumes + varying * np.log(variances))
        return replace(self, axes=axes.T * np.sqrt(shares[best]), deviation=variances[best] ** 0.5)

    def standard(self, X: Array) -> Array:
        """Standardised rows, with NaN at gaps."""
        return (X - self.centre) * self.factors

    def given(self, X: Array, noise: Array | None) -> tuple[Array, Array]:
        """The rows with the conditional mean at each gap, and an error for each line of noise."""
        # As an operator, the precision takes no memory in the square of the number of columns.
        along = aslinearoperator(self.innovations.T @ self.axes)
        precision = aslinearoperator(self.innovations.T @ self.innovations) - along @ along.T
        mean, errors = condition(self.standard(X), precision, noise)
        units = np.divide(1, self.factors, out=0 * self.factors, where=self.factors > 0)
        return np.where(np.isnan(X), self.centre + mean * units, X), self.deviation * errors * units
