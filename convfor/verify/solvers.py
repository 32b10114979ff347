"""Run every applicable solver against CVXPY."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .. import solvers
from ..estimator import FunctionalRegressor
from ..estimator.regressor import recipe_of
from ..fitting import TrainingSet, fit
from ..fitting.posing import loss_at
from ..functions.calculus import as_envelope

_ROUNDING = 1e-9  # the relative difference that is allowed beyond the gaps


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


@dataclass(frozen=True, repr=False)
class CrossCheck:
    """The report of `cross_check`, which prints as a table.

    Attributes
    ----------
    results : tuple of SolverResult
        CVXPY's comes first.
    """

    results: tuple[SolverResult, ...]

    @property
    def max_difference(self) -> float:
        """The largest difference of any solver's fitted values from CVXPY's."""
        return float(np.max([result.difference for result in self.results]))

    @property
    def ok(self) -> bool:
        """Whether all solvers converged, and differ by no more than their gaps allow."""
        return all(result.converged and result.agrees for result in self.results)

    def __repr__(self) -> str:
        lines = ["solver         objective      gap  difference  iterations   seconds"]
        for row in self.results:
            verdict = "DISAGREES" if not row.agrees else "ok" if row.converged else "NOT CONVERGED"
            lines.append(
                f"{row.solver:<7}{row.objective:>17.10e}{row.gap:>9.1e}{row.difference:>12.1e}"
                f"{row.n_iter:>12}{row.seconds:>10.4f}  {verdict}"
            )
        return "\n".join(lines)


def cross_check(
    model: Any, X: Any, Y: Any, sample_weight: Any = None, locations: Any = None
) -> CrossCheck:
    """Fit clones of a model with CVXPY and with every other solver that applies, and compare.

    A gap bounds the distance to the solution, ‖h − h*‖² ≤ 2(P − D)/λ. Two correct solvers
    therefore differ by no more than the sum of their bounds.

    Parameters
    ----------
    model : FunctionalRegressor, or a Pipeline that ends in one
        It is left as it is. Of a fitted `FunctionalRegressorCV`, pass ``best_estimator_``.
    X, Y, sample_weight, locations
        As in ``fit``. A few dozen curves keep CVXPY quick.

    Returns
    -------
    CrossCheck
    """
    if isinstance(model, Pipeline):
        X = clone(model[:-1]).fit_transform(X, Y) if len(model) > 1 else X
        model = model[-1]
    if not isinstance(model, FunctionalRegressor):
        raise TypeError(
            f"cross_check takes a FunctionalRegressor, got {type(model).__name__}. "
            "Of a fitted search, pass best_estimator_."
        )
    import cvxpy  # noqa: F401  (so that its import is not timed)

    recipe, data = recipe_of(model), TrainingSet(model._read(X, Y, sample_weight, locations)[0])
    loss = loss_at(recipe.loss, data)
    others = solvers.applicable(loss, as_envelope(loss), data.complete)[:-1]
    recipes = [recipe.updated(solver="cvxpy", tol=min(recipe.tol, 1e-8), max_iter=None)]
    runs = []
    for each in recipes + [recipe.updated(solver=name) for name in others]:
        started = time.perf_counter()
        result = fit(each, data)
        seconds = time.perf_counter() - started
        values = result.predictor.raw(data.X, data.domain)[~np.isnan(data.Y)]
        runs.append((result, values, seconds))

    reference, exact, _ = runs[0]
    results = []
    for result, values, seconds in runs:
        own, best = result.solution, reference.solution
        difference = float(np.abs(values - exact).max())
        allowed = result.error_bound + reference.error_bound + _ROUNDING * np.abs(exact).max()
        slack = (own.relative_gap + best.relative_gap + _ROUNDING) * best.objective
        results.append(
            SolverResult(
                result.posed.solver,
                own.objective,
                own.relative_gap,
                difference,
                float(allowed),
                own.n_iter,
                seconds,
                converged=bool(own.relative_gap <= recipe.tol),
                agrees=bool(
                    difference <= allowed
                    and abs(own.objective - best.objective)
                    <= slack + own.relative_gap * own.objective
                ),
            )
        )
    return CrossCheck(tuple(results))
