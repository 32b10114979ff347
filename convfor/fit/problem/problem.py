"""What a solver receives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convfor.fit.problem.design import Design
from convfor.fit.problem.hessian import Hessian
from convfor.fit.problem.solution import Solution
from convfor.fit.problem.weights import Weights
from convfor.functions.calculus.envelope import Envelope
from convfor.functions.node import Node
from convfor.numerics import Array, row_blocks


class Block(NamedTuple):
    """Some rows of a problem, few enough to stay in cache."""

    rows: slice
    Y: Array
    weights: Weights
    design: Design


@dataclass(frozen=True)
class Problem:
    """Minimise P(C) = Σ_i c_i L(y_i − f_i) + (λ/2)‖C‖² over C, where F = ΦC."""

    Y: Array  # zero at gaps
    weights: Weights
    loss: Node  # simplified
    envelope: Envelope | None  # the loss again, if it is smooth with a known gradient
    lam: float
    size: float  # of a typical entry of Y
    design: Design  # Φ
    orthogonal: bool  # `hessian` is exact
    neglected: float  # a bound on the Ω-mean of the diagonal of the kernel that Φ leaves out

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of C."""
        return self.design.shape

    @property
    def delta(self) -> float:
        """The typical ratio of a residual to its dual variable."""
        return self.envelope.delta if self.envelope else self.size / self.loss.slope(self.size)

    @cached_property
    def hessian(self) -> Hessian:
        """Φᵀ Ω Φ, or something near it."""
        return self.design.hessian(self.weights)

    @cached_property
    def blocks(self) -> list[Block]:
        """The rows, in blocks."""
        cuts = list(row_blocks(*self.Y.shape))
        if len(cuts) == 1:
            return [Block(cuts[0], self.Y, self.weights, self.design)]
        return [Block(rows, self.Y[rows], self.weights[rows], self.design[rows]) for rows in cuts]

    def fitted(self, C: Array) -> Array:
        """F, also at gaps of a common grid."""
        return self.design.apply(C)

    def residuals(self, C: Array) -> Array:
        """Y − F, and zero at gaps."""
        return self.weights.mask(self.Y - self.fitted(C))

    def pullback(self, A: Array) -> Array:
        """Φᵀ (Ω∘A)."""
        total = np.zeros(self.shape)
        for rows, _, weights, design in self.blocks:
            design.add_adjoint(weights.weigh(A[rows]), total)
        return total

    def leading(self, tol: float, dtype: type = float) -> Problem:
        """The problem on the features that matter at ``tol``, in a given precision.

        A feature of spectrum s adds about s·t_max / (nλ) to the relative gap while it is left
        at zero, because residuals spread evenly over the n curves; likewise for the locations.
        """
        s, t, (n, m) = self.design.input_spectrum, self.design.output_spectrum, self.Y.shape
        allowance = 0.3 * tol * self.lam * self.delta
        input_rank, output_rank = (
            max(1, int(np.count_nonzero(own[::-1].cumsum() * other.max() > allowance * count)))
            for own, other, count in ((s, t, n), (t, s, m))
        )
        return replace(
            self,
            Y=self.Y.astype(dtype, copy=False),
            weights=self.weights.astype(dtype),
            design=self.design.leading(input_rank, output_rank, dtype),
            neglected=0.0,
        )

    def is_trivial(self) -> bool:
        """Whether P(0) = 0 is plain to see, so that h = 0 is the solution."""
        if self.envelope:
            parts = (
                self.envelope.rows(rows).inlier_part(Y, weights.mu)
                for rows, Y, weights, _ in self.blocks
            )
        elif self.loss.has_value:
            parts = (self.loss.rows(rows).value(Y, w.mu) for rows, Y, w, _ in self.blocks)
        else:
            return not self.Y.any()
        return not any(part.any() for part in parts)

    def zero(self) -> Solution:
        """The solution h = 0 of a problem with P(0) = 0."""
        return Solution(np.zeros(self.shape), np.zeros(self.Y.shape), 0.0, 0.0, 0.0)
