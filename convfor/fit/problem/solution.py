"""How far a solver is to go, and what it returns."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from convfor.numerics import Array


@dataclass(frozen=True)
class Settings:
    """How far to solve, and with what."""

    tol: float
    max_iter: int | None = None
    cvxpy_solver: str = "SCS"
    record_history: bool = False
    handover_steps: float = np.inf  # the steps that another solver would be worth, if there is one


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


@dataclass(frozen=True)
class Solution:
    """A primal point, a feasible dual point and the gap between them."""

    coef: Array  # C
    dual: Array  # A
    objective: float  # P(C)
    gap: float  # P(C) − D(A)
    relative_gap: float
    n_iter: int = 1
    stop: Stop = Stop.UNCERTIFIED  # until `Monitor.finish` has judged it
    history: Array | None = None  # the seconds and the relative gap, a row for each iteration
    solver: str = ""  # the one that found it
    reason: str = ""  # why a conic solver stopped, as it says itself
    state: object = None  # what else that method needs in order to go on from here


class WarmStart(NamedTuple):
    """Where a solver begins."""

    coef: Array
    dual: Array | None = None
    state: object = None
    settled: bool = False  # the pair may be the solution already
    inputs: Array | None = None
    outputs: Array | None = None
    terms: Array | None = None


class Monitor:
    """The limits and the record of one run. ``max_iter`` is the solver's own default."""

    def __init__(self, settings: Settings, max_iter: int = 1) -> None:
        self.tol = settings.tol
        self.max_iter = int(min(settings.max_iter or max_iter, settings.handover_steps))
        self.recording = settings.record_history
        self._started, self._rows = time.perf_counter(), list[tuple[float, float]]()

    def record(self, relative_gap: float) -> None:
        """Note the gap of an iteration, if the settings ask for a history."""
        if self.recording:
            self._rows.append((time.perf_counter() - self._started, relative_gap))

    def finish(self, solution: Solution, n_iter: int) -> Solution:
        """The solution with its count, its history and the reason why the run ended."""
        stop = Stop.MAX_ITER if n_iter >= self.max_iter else Stop.STALLED
        if not self._rows or self._rows[-1][1] != solution.relative_gap:
            self.record(solution.relative_gap)
        return replace(
            solution,
            n_iter=max(n_iter, 1),
            stop=Stop.CONVERGED if solution.relative_gap <= self.tol else stop,
            history=np.array(self._rows) if self.recording else None,
        )
