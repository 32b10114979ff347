"""The report of `cross_check`."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convfor.numerics import Array


@dataclass(frozen=True)
class SolverResult:
    """One row of a `CrossCheck`.

    Attributes
    ----------
    solver : str
    objective, gap : float
        The primal objective, and the relative duality gap.
    difference, allowed : float
        The largest difference of fitted values from CVXPY's, and the most that both gaps allow.
    n_iter : int
    seconds : float
    converged, agrees : bool
    history : ndarray of shape (k, 2)
        The seconds spent and the gap, at each iteration that the solver recorded.
    """

    solver: str
    objective: float
    gap: float
    difference: float
    allowed: float
    n_iter: int
    seconds: float
    converged: bool
    agrees: bool
    history: Array = field(default_factory=lambda: np.zeros((0, 2)), repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class CrossCheck:
    """The report of `cross_check`, which prints as a table.

    Attributes
    ----------
    results : tuple of SolverResult
        CVXPY's comes first.
    primal : SolverResult or None
        The primal program's, if no other built-in solver takes the loss.
    """

    results: tuple[SolverResult, ...]
    primal: SolverResult | None = None

    @property
    def _rows(self) -> tuple[SolverResult, ...]:
        return (*self.results, self.primal) if self.primal else self.results

    @property
    def max_difference(self) -> float:
        """The largest difference of any solver's fitted values from CVXPY's."""
        return float(np.max([result.difference for result in self._rows]))

    @property
    def ok(self) -> bool:
        """Whether all solvers converged, and differ by no more than their gaps allow."""
        return all(result.converged and result.agrees for result in self._rows)

    def __repr__(self) -> str:
        width = max(7, *(len(row.solver) + 1 for row in self._rows))
        lines = [
            "solver".ljust(width) + "        objective      gap  difference  iterations   seconds"
        ]
        for row in self._rows:
            verdict = "DISAGREES" if not row.agrees else "ok" if row.converged else "NOT CONVERGED"
            verdict = "INFEASIBLE" if row.gap == np.inf else verdict
            lines.append(
                f"{row.solver:<{width}}{row.objective:>17.10e}{row.gap:>9.1e}{row.difference:>12.1e}"
                f"{row.n_iter:>12}{row.seconds:>10.4f}  {verdict}"
            )
        return "\n".join(lines)
