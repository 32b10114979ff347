"""What a solver receives, and what it returns."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import sparray

from convfor.fit.problem.design import Design, Hessian
from convfor.fit.problem.weights import Weights
from convfor.fit.recipe import Recipe
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.node import Node
from convfor.numerics import Array, row_blocks


class Block(NamedTuple):
    """Some rows of a problem, few enough to stay in the processor's cache."""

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
    def smooth_loss(self) -> Envelope:
        """The ``envelope``, for the solvers that take only problems which have one."""
        return cast(Envelope, self.envelope)

    @cached_property
    def delta(self) -> float:
        """The typical ratio of a residual to its dual variable."""
        if self.envelope:
            return self.envelope.delta
        return self.size / (self.loss.slope(self.size) or 1.0)  # a loss may be flat there

    @cached_property
    def hessian(self) -> Hessian:
        """The square loss's Hessian Φᵀ Ω Φ, or a cheap approximation of it."""
        return self.design.hessian(self.weights)

    @cached_property
    def blocks(self) -> list[Block]:
        """The rows, in blocks."""
        cuts = row_blocks(*self.Y.shape)
        return [Block(rows, self.Y[rows], self.weights[rows], self.design[rows]) for rows in cuts]

    def residuals(self, C: Array) -> Array:
        """Y − ΦC, and zero at gaps."""
        return self.weights.mask(self.Y - self.design.apply(C))

    def pullback(self, A: Array) -> Array:
        """Φᵀ (Ω∘A). At the solution it equals λC."""
        total = np.zeros(self.shape)
        for rows, _, weights, design in self.blocks:
            design.add_adjoint(weights.weigh(A[rows]), total)
        return total

    def leading(self, tol: float, dtype: type = float) -> Problem:
        """The problem on the features that matter at ``tol``, in a given precision.

        A feature of spectrum s adds about s·t_max / (nλ) to the relative gap while it is left
        at zero, because residuals spread evenly over the n curves; likewise for the locations.
        """
        n, m = self.Y.shape
        spectra = self.design.input_spectrum, self.design.output_spectrum
        allowance = 0.3 * tol * self.lam * self.delta
        input_rank, output_rank = (
            max(1, int(np.count_nonzero(side[::-1].cumsum() * other.max() > allowance * count)))
            for side, other, count in zip(spectra, spectra[::-1], (n, m), strict=True)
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
            return not any(
                self.envelope.rows(rows).inlier_part(Y, weights.mu).any()
                for rows, Y, weights, _ in self.blocks
            )
        if self.loss.has_value:
            return not any(
                self.loss.rows(rows).value(Y, weights.mu).any()
                for rows, Y, weights, _ in self.blocks
            )
        return not self.Y.any()

    def zero(self) -> Solution:
        """The solution h = 0 of a problem with P(0) = 0."""
        return Solution(np.zeros(self.shape), np.zeros(self.Y.shape), 0.0, 0.0, 0.0)


class WarmStart(NamedTuple):
    """An earlier solution, from which a solver begins.

    A solver gets it with coefficients on its problem's own features. Between two fits, whose
    features may differ, it describes fitted values instead: they are coef·outputsᵀ + terms.
    `convfor.fit.start.on_features` turns the second form into the first.
    """

    coef: Array
    dual: Array
    state: object = None  # as in `Solution`
    settled: bool = False  # it may be the solution already, so its gap is worth a check
    outputs: Array | sparray | None = None  # the earlier output features, a row for each point
    terms: Array | None = None  # what concurrent terms add to each entry


class Stop(Enum):
    """Why a solver stopped. The value is the advice for its user, if any is needed."""

    CONVERGED = "The gap meets tol."
    UNCERTIFIED = "Another program found the solution, and there is no gap to check it by."
    UNFINISHED = "The curves may break the constraints. Raise max_iter, or rescale what you added."
    MAX_ITER = "It ran out of iterations. Raise max_iter, tol or lam, or try another solver."
    STALLED = "It could make no more progress. Raise tol or lam, or try another solver."
    ROUNDING = (
        "The kernel's values are so large beside lam that their rounding errors matter. "
        "Centre and scale its inputs, or raise lam or tol."
    )
    STEEP = (
        "lam is so small beside the slope of the loss that the kernels' rounding errors matter. "
        "Raise lam or tol, or give steep terms, such as high derivatives, a smaller factor."
    )


@dataclass  # L-BFGS builds one at each step, and a frozen one takes much longer to build
class Solution:
    """A primal point, a feasible dual point and the gap between them."""

    coef: Array  # C
    dual: Array  # A
    objective: float  # P(C)
    gap: float  # P(C) − D(A)
    relative_gap: float
    divisor: float = 0.0  # what the relative gap is relative to, where that is known
    # λC − Φᵀ (Ω∘A). If A is the gradient of the loss, this is the gradient of P.
    gradient: Array = field(default_factory=lambda: np.empty(0))
    n_iter: int = 1
    stop: Stop = Stop.UNCERTIFIED  # until `Monitor.finish` has judged it
    history: Array | None = None  # the seconds and the relative gap, a row for each iteration
    solver: str = ""  # the name of the one that found it
    reason: str = ""  # why a conic solver stopped, as it says itself
    state: object = None  # what else that solver needs in order to go on from here

    @property
    def start(self) -> WarmStart:
        """A warm start from here, for a problem with the same features."""
        return WarmStart(self.coef, self.dual, self.state)

    def after(self, first: Solution) -> Solution:
        """The solution, with the iterations and the history of a run that came before it."""
        history = None
        if first.history is not None and self.history is not None:
            history = np.vstack([first.history, self.history + np.array([first.history[-1, 0], 0])])
        return replace(self, n_iter=first.n_iter + self.n_iter, history=history)


class Monitor:
    """The limits and the record of one run.

    ``max_iter`` is the solver's own limit, which holds unless the recipe has one. After ``budget``
    steps, the solver is to stop so that CVXPY can take the problem over.
    """

    def __init__(self, recipe: Recipe, max_iter: int, budget: float = np.inf) -> None:
        self.recipe = recipe
        self.tol = recipe.tol
        self.max_iter = int(min(recipe.max_iter or max_iter, budget))
        self.budget = budget
        self._started = time.perf_counter()
        self._rows: list[tuple[float, float]] = []

    def record(self, relative_gap: float) -> None:
        """Note the time and the gap of an iteration."""
        self._rows.append((time.perf_counter() - self._started, relative_gap))

    def finish(self, solution: Solution, solver: str) -> Solution:
        """The solution with its solver's name, its history and the reason why the run ended."""
        stop = Stop.MAX_ITER if solution.n_iter >= self.max_iter else Stop.STALLED
        if not self._rows or self._rows[-1][1] != solution.relative_gap:
            self.record(solution.relative_gap)
        return replace(
            solution,
            n_iter=max(solution.n_iter, 1),
            stop=Stop.CONVERGED if solution.relative_gap <= self.tol else stop,
            history=np.array(self._rows) if self.recipe.record_history else None,
            solver=solver,
        )
