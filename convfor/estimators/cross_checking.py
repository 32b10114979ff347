"""Run every applicable solver, and users' own, against CVXPY."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from convfor.data.domains import Grid
from convfor.estimators.regressor import FunctionalRegressor, recipe_of, training_set
from convfor.fit.fit import Fit, fit
from convfor.fit.programs.dense import DenseProblem, best_primal, judged
from convfor.fit.programs.primal import PrimalProgram
from convfor.fit.solvers.choice import REFERENCE, applicable
from convfor.numerics import Array

_ROUNDING = 1e-9  # the relative difference that is allowed beyond the gaps
_CONIC_ACCURACY = 1e-6  # to which the primal program's value is taken to be right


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
        """All rows of the table, with the primal program's last."""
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
            verdict = "ok" if row.converged else "NOT CONVERGED"
            if not row.agrees:
                verdict = "INFEASIBLE" if row.gap == np.inf else "DISAGREES"
            lines.append(
                f"{row.solver:<{width}}{row.objective:>17.10e}{row.gap:>9.1e}{row.difference:>12.1e}"
                f"{row.n_iter:>12}{row.seconds:>10.4f}  {verdict}"
            )
        return "\n".join(lines)


def cross_check(
    model: FunctionalRegressor | Pipeline,
    X: ArrayLike,
    Y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    locations: ArrayLike | None = None,
    *,
    solvers: Mapping[str, Callable[[DenseProblem], ArrayLike]] | None = None,
) -> CrossCheck:
    """Solve a model's problem with CVXPY and with every other solver that applies, and compare.

    A gap bounds the distance to the solution, ‖h − h*‖² ≤ 2(P − D)/λ. Two correct solvers
    therefore differ by no more than the sum of their bounds. If only CVXPY takes the loss, its
    dual is compared with the primal program, which does not use the conjugate.

    Parameters
    ----------
    model : FunctionalRegressor, or a Pipeline that ends in one
        It is left as it is. Of a fitted `FunctionalRegressorCV`, pass ``best_estimator_``.
    X, Y, sample_weight, locations
        As in ``fit``. A few dozen curves keep CVXPY quick.
    solvers : dict, optional
        Your own solvers by name. Each takes ``model.problem(X, Y)`` and returns the dual A.

    Returns
    -------
    CrossCheck

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Huber, cross_check
    >>> model, X, Y = FunctionalRegressor(Huber(0.5)), [[0], [1]], [[1, 2], [4, 0]]
    >>> cross_check(model, X, Y).ok
    True
    >>> cross_check(model, X, Y, solvers={"lazy": lambda problem: 0 * problem.Y}).ok
    False
    """
    if isinstance(model, Pipeline):
        X = clone(model[:-1]).fit_transform(X, Y) if len(model) > 1 else X
        model = model[-1]
    if not isinstance(model, FunctionalRegressor):
        raise TypeError(
            f"cross_check takes a FunctionalRegressor, got {type(model).__name__}. "
            "Of a fitted search, pass best_estimator_."
        )
    solvers = {} if solvers is None else solvers
    if not (isinstance(solvers, Mapping) and all(map(callable, solvers.values()))):
        raise TypeError("solvers must map names to functions, as in {'mine': solve}.")
    import cvxpy  # noqa: F401  (so that its import is not timed)

    recipe = recipe_of(model)
    data, tables = training_set(model, X, Y, sample_weight, locations)

    def built_in(name: str, **limits: float | None) -> tuple[Fit, float]:
        # Each gets its own copy of a random state, so that all solve the same low-rank problem.
        state = clone(recipe.random_state, safe=False)
        each = recipe.updated(solver=name, record_history=True, random_state=state, **limits)
        return _timed(partial(fit, each, data))

    # The reference is not held to limits meant for another solver.
    reference, seconds = built_in(REFERENCE.name, tol=min(recipe.tol, 1e-8), max_iter=None)
    compare = partial(_compared, reference, recipe.tol)
    results = [compare(REFERENCE.name, reference, seconds)]
    posed = reference.posed
    able = applicable(posed.problem.loss, posed.problem.envelope, data.complete)
    others = [solver.name for solver in able if solver is not REFERENCE]
    results += [compare(name, *built_in(name)) for name in others]
    for name, solve in solvers.items():
        dual, seconds = _timed(partial(solve, DenseProblem(posed)))
        certified = judged(posed, dual, partial(best_primal, posed))
        results.append(compare(str(name), certified, seconds))
    return CrossCheck(tuple(results), None if others else _primal(reference, tables.y.grid))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result of a call, and the seconds that it took."""
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def _primal(dual: Fit, grid: Grid | None) -> SolverResult:
    """The primal program's row. Its gap is its distance from the value of the dual."""
    result, seconds = _timed(PrimalProgram(dual.posed, None, grid, lambda result: result).solve)
    value = result.solution.objective
    bound = dual.solution.objective - dual.solution.gap
    scale = max(abs(value), abs(bound), 1e-300)
    # A larger distance than the conic solver's accuracy is to count as a disagreement.
    gap = float(np.clip(abs(value - bound) / scale, _ROUNDING, _CONIC_ACCURACY))
    solution = replace(result.solution, gap=gap * scale, relative_gap=gap)
    return _compared(dual, _CONIC_ACCURACY, "primal", replace(result, solution=solution), seconds)


def _compared(reference: Fit, tol: float, name: str, result: Fit, seconds: float) -> SolverResult:
    """A solver's row. It agrees with the reference if both gaps allow for their difference."""
    found = result.solution
    best = reference.solution
    data = reference.posed.data
    values, exact = (
        each.predictor.raw(data.X, data.domain)[data.weights.table() > 0]
        for each in (result, reference)
    )
    difference = float(np.abs(values - exact).max())
    allowed = result.error_bound + reference.error_bound + _ROUNDING * np.abs(exact).max()
    slack = (found.relative_gap + best.relative_gap + _ROUNDING) * best.objective
    slack += found.relative_gap * found.objective
    close = difference <= allowed and abs(found.objective - best.objective) <= slack
    only_end = np.array([[seconds, found.relative_gap]])
    return SolverResult(
        name,
        found.objective,
        found.relative_gap,
        difference,
        float(allowed),
        found.n_iter,
        seconds,
        converged=bool(found.relative_gap <= tol),
        agrees=bool(close and np.isfinite(found.gap)),
        history=only_end if found.history is None else found.history,
    )
