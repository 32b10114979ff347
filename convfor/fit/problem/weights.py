"""The weights Ω that carry gaps, quadrature and sample weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.numerics import Array


@dataclass(frozen=True)
class Weights:
    """Ω_ij ∝ s_i w_j M_ij, summing to 1. Complete data holds no n × m array."""

    curves: Array  # c_i = Σ_j Ω_ij
    columns: Array  # Σ_i Ω_ij
    mu: Array  # μ_i = Ω_i / c_i, as one row where all are the same
    observed: Array | None  # M, or None for complete data
    omega: Array | float | None  # Ω; a number if it is constant; None if it is c ⊗ μ

    @classmethod
    def of(cls, sample_weight: Array, quadrature: Array, observed: Array | None) -> Weights:
        """Combine positive weights s and w with a mask in which every row has an entry."""
        if observed is None:
            c = sample_weight / sample_weight.sum()
            w = quadrature / quadrature.sum()
            constant = (c == c[0]).all() and (w == w[0]).all()
            return cls(c, w, w, None, float(c[0] * w[0]) if constant else None)
        omega = observed * quadrature * sample_weight[:, None]
        omega /= omega.sum()
        c = omega.sum(axis=1)
        return cls(c, omega.sum(axis=0), omega / c[:, None], observed, omega)

    def __getitem__(self, rows: slice) -> Weights:
        """The weights of some of the curves. They are not normalised again."""
        if self.observed is None or not isinstance(self.omega, np.ndarray):
            return Weights(self.curves[rows], self.columns, self.mu, None, self.omega)
        return Weights(
            self.curves[rows], self.columns, self.mu[rows], self.observed[rows], self.omega[rows]
        )

    def astype(self, dtype: type) -> Weights:
        """The same weights in another precision."""
        omega = self.omega
        if isinstance(omega, np.ndarray):
            omega = omega.astype(dtype, copy=False)
        return replace(
            self, curves=self.curves.astype(dtype), mu=np.asarray(self.mu, dtype), omega=omega
        )

    def table(self) -> Array:
        """Ω as a new n × m array."""
        return self.weigh(np.ones((len(self.curves), len(self.columns))))

    def weigh(self, A: Array) -> Array:
        """Ω∘A."""
        return A * (np.outer(self.curves, self.mu) if self.omega is None else self.omega)

    def mask(self, R: Array) -> Array:
        """Set the gaps of ``R`` to zero, in place."""
        if self.observed is not None:
            R *= self.observed
        return R
