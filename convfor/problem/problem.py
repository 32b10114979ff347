"""What a solver receives and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..functions import ConvexFunction, Envelope
from ..numerics import Array, row_blocks
from .features import IdentityFeatures, OutputFeatures
from .weights import Weights


class Block(NamedTuple):
    """Some rows of a problem, few enough to stay in cache."""

    rows: slice
    Y: Array
    weights: Weights
    inputs: Array
    outputs: OutputFeatures


@dataclass(frozen=True)
class Problem:
    """Minimise P(C) = Σ_i c_i L(y_i − f_i) + (λ/2)‖C‖² over C, where F = Φ_X C Φ_Θᵀ."""

    Y: Array  # zero at gaps
    weights: Weights
    loss: ConvexFunction  # simplified
    envelope: Envelope | None  # the loss again, if it is smooth with a known gradient
    lam: float
    size: float  # of a typical entry of Y
    inputs: Array  # Φ_X
    outputs: OutputFeatures  # Φ_Θ
    input_spectrum: Array  # s and t: the square loss has the Hessian λ + s ⊗ t, or nearly
    output_spectrum: Array
    orthogonal: bool  # that Hessian is exact
    neglected: float  # a bound on the Ω-mean of the diagonal of the kernel that Φ leaves out
    stride: int = 1  # see `thinned`
    origin: Array | None = None  # coefficients whose fitted values Y already has had taken out

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of C."""
        return len(self.input_spectrum), len(self.output_spectrum)

    @property
    def delta(self) -> float:
        """The typical ratio of a residual to its dual variable."""
        return self.envelope.delta if self.envelope else self.size / self.loss.slope(self.size)

    @cached_property
    def spectrum(self) -> Array:
        """S = s ⊗ t."""
        return self.input_spectrum[:, None] * self.output_spectrum

    @cached_property
    def blocks(self) -> list[Block]:
        """The rows, in blocks."""
        return [
            Block(rows, self.Y[rows], self.weights[rows], self.inputs[rows], self.outputs[rows])
            for rows in list(row_blocks(*self.Y.shape))[:: self.stride]
        ]

    def fitted(self, C: Array) -> Array:
        """F, also at gaps of a common grid."""
        return self.outputs.expand(self.inputs @ C)

    def residuals(self, C: Array) -> Array:
        """Y − F, and zero at gaps."""
        return self.weights.mask(self.Y - self.fitted(C))

    def pullback(self, A: Array, limit: float | None = None) -> Array:
        """Φ_Xᵀ (Ω∘A) Φ_Θ, with the entries of A clipped to ± ``limit`` if that is given."""
        total = np.zeros(self.shape)
        for rows, _, weights, inputs, outputs in self.blocks:
            part = A[rows] if limit is None else A[rows].clip(-limit, limit)
            total += inputs.T @ outputs.contract(weights.weigh(part))
        return total

    def leading(self, tol: float, dtype: type = float) -> Problem:
        """The problem on the features that matter at ``tol``, in a given precision.

        A feature of spectrum s adds about s·t_max / (nλ) to the relative gap while it is left
        at zero, because residuals spread evenly over the n curves; likewise for the locations.
        """
        s, t, (n, m) = self.input_spectrum, self.output_spectrum, self.Y.shape
        allowance = 0.3 * tol * self.lam * self.delta
        input_rank, output_rank = (
            max(1, int(np.count_nonzero(own[::-1].cumsum() * other.max() > allowance * count)))
            for own, other, count in ((s, t, n), (t, s, m))
        )
        if isinstance(self.outputs, IdentityFeatures):
            output_rank = len(t)
        return replace(
            self,
            Y=self.Y.astype(dtype, copy=False),
            weights=self.weights.astype(dtype),
            inputs=self.inputs[:, :input_rank].astype(dtype, copy=False),
            outputs=self.outputs.leading(output_rank, dtype),
            input_spectrum=self.input_spectrum[:input_rank],
            output_spectrum=self.output_spectrum[:output_rank],
            neglected=0.0,
        )

    def thinned(self, stride: int) -> Problem:
        """The problem on every ``stride``-th block of rows, to sweep for a start."""
        share = sum(float(block.weights.curves.sum()) for block in self.blocks[::stride])
        spectrum = share * self.input_spectrum
        return replace(self, stride=stride, lam=share * self.lam, input_spectrum=spectrum)

    def around(self, origin: Array, exact: Problem) -> Problem:
        """The same problem for `sweep`, with the values of ``origin`` taken out of Y beforehand.

        ``exact`` takes them out in double precision. Single precision then carries only the small
        change from the origin, and its rounding no longer limits the gap.
        """
        Y, C = np.empty_like(self.Y), exact.padded(origin)
        for rows, target, weights, inputs, outputs in exact.blocks:
            Y[rows] = weights.mask(target - outputs.expand(inputs @ C))
        return replace(self, Y=Y, origin=origin)

    def padded(self, C: Array) -> Array:
        """The coefficients of a `leading` problem, with zeros for the other features."""
        full = np.zeros(self.shape)
        full[: C.shape[0], : C.shape[1]] = C
        return full

    def is_trivial(self) -> bool:
        """Whether P(0) = 0 is plain to see, so that h = 0 is the solution."""
        if not (self.envelope or self.loss.has_value):
            return not self.Y.any()
        cost = self.envelope.inlier_part if self.envelope else self.loss.value
        return not any(cost(block.Y, block.weights.mu).any() for block in self.blocks)


@dataclass(frozen=True)
class Settings:
    """How far to solve, and with what."""

    tol: float
    max_iter: int | None = None
    cvxpy_solver: str = "SCS"


@dataclass(frozen=True)
class Solution:
    """A primal point, a feasible dual point and the gap between them."""

    coef: Array  # C
    dual: Array  # A
    objective: float  # P(C)
    gap: float  # P(C) − D(A)
    relative_gap: float
    n_iter: int = 1

    @classmethod
    def zero(cls, problem: Problem) -> Solution:
        """The solution h = 0 of a problem with P(0) = 0."""
        return cls(np.zeros(problem.shape), np.zeros(problem.Y.shape), 0.0, 0.0, 0.0)
