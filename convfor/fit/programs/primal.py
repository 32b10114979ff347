"""The primal problem as a CVXPY program that users can add to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from convfor.data.domains import Domain, Grid
from convfor.fit.fit import Fit
from convfor.fit.posing import Posed
from convfor.fit.problem.solution import Solution, Stop
from convfor.fit.programs.expansion import output_features, widened
from convfor.fit.solvers.choice import REFERENCE
from convfor.functions.conic import cp
from convfor.functions.cvxpy_solve import Outcome, solve
from convfor.numerics import Array

_Model = TypeVar("_Model")
_SCORES = "primal scores"


class PrimalProgram(Generic[_Model]):
    """min_h Σ_i c_i L(y_i − h(x_i)) + (λ/2)‖h‖² in CVXPY, as ``model.primal`` returns it.

    Write constraints and penalties in `fitted` and `predicted`, and pass them to `solve`. With
    an ``output_transform``, both are on the transformed scale.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> program = FunctionalRegressor().primal([[0], [1]], [[1, 2], [3, 5]], at=[[2]])
    >>> program.solve([program.predicted == 7]).predict([[2]]).round(4)
    array([[7., 7.]])
    """

    def __init__(
        self, posed: Posed, at: Array | None, grid: Grid | None, finish: Callable[[Fit], _Model]
    ) -> None:
        X, problem = posed.data.sample.X, posed.problem
        self._exact, self._grid, self._finish, self._new = posed, grid, finish, at is not None
        inputs = X if at is None else np.vstack([X, at])
        self._posed = wide = widened(posed, inputs, grid)

        # The solver sees numbers of order one: Y in units of its size, P in units of its own.
        # A loss may be zero, or all but zero, where a penalty is to take its place.
        size, slope = problem.size, problem.loss.slope(problem.size)
        unit = max(slope, problem.lam * size) if np.isfinite(slope) else size
        self._scale = problem.Y.size / (size * unit)
        self._inputs, design = inputs, wide.problem.design
        self._coef = cp.Variable(design.ranks, name="C")
        self._extra = (
            None if design.separable else cp.Variable(design.split(np.zeros(design.shape))[1].size)
        )
        # Two stages keep the program sparse.
        self._scores = cp.Variable((len(inputs), design.ranks[1]), name=_SCORES)
        self._residuals = cp.Variable(problem.Y.shape)

        data, (n, m) = posed.data, problem.Y.shape
        place = np.broadcast_to(data.place, (n, m)).ravel()
        terms = cp.multiply(
            self._scores[np.repeat(data.rows, m)],
            data.at_points(partial(output_features, wide))[place],
        )
        values = cp.reshape(cp.sum(terms, axis=1), (n, m), order="C")
        values += self._terms(data.X, data.domain)
        self._link = problem.Y / size - values == self._residuals
        loss = problem.loss.rescaled(1 / (size * unit), 1 / size)
        form = loss.form(self._residuals, np.broadcast_to(problem.weights.mu, (n, m)))
        self._constraints = [
            wide.inputs.map(inputs) @ self._coef == self._scores,
            self._link,
            *form.constraints,
        ]
        self._objective = (n * m * problem.weights.curves) @ form.value + (
            self._scale * problem.lam * size**2 / 2
        ) * sum(cp.sum_squares(each) for each in (self._coef, self._extra) if each is not None)

    @property
    def fitted(self) -> cp.Expression:
        """The curves at the training inputs on the whole grid: an n × m CVXPY expression."""
        return self._curves(slice(len(self._exact.data.sample.X)))

    @property
    def predicted(self) -> cp.Expression:
        """The curves at the inputs ``at``, likewise."""
        if not self._new:
            raise ValueError("No new inputs were given. Call model.primal(X, Y, at=X_new).")
        return self._curves(slice(len(self._exact.data.sample.X), None))

    def _curves(self, rows: slice) -> cp.Expression:
        if self._grid is None:
            raise ValueError(
                "The curves have their own locations, so there is no grid to constrain them on. "
                "Give the model a grid."
            )
        points, size = self._grid.points, self._exact.problem.size
        values = self._scores[rows] @ (size * output_features(self._posed, points).T)
        values += size * self._terms(self._inputs[rows], self._grid)
        return values + np.tile(self._posed.intercept(points), (values.shape[0], 1))

    def _terms(self, X: Array, domain: Domain) -> cp.Expression | int:
        """What the design's further terms add to some curves."""
        if self._extra is None:
            return 0
        features = np.nan_to_num(self._posed.terms(X, domain))
        values = features.reshape(-1, features.shape[2]) @ self._extra
        return cp.reshape(values, features.shape[:2], order="C")

    def solve(
        self, constraints: Iterable[cp.Constraint] = (), penalty: cp.Expression | float = 0
    ) -> _Model:
        """Minimise the objective plus a penalty, under constraints. The program stays as it is.

        Parameters
        ----------
        constraints : list of CVXPY constraints
        penalty : convex scalar CVXPY expression, default=0

        Returns
        -------
        FunctionalRegressor
            Fitted. Its ``objective_`` includes the penalty. convfor cannot certify what you add,
            so its ``duality_gap_`` and ``error_bound_`` are NaN.

        Raises
        ------
        ValueError
            If the program is not convex, is infeasible or is unbounded, or if the solver fails.

        Warns
        -----
        ConvergenceWarning
            If the solver stops short.

        Examples
        --------
        >>> import cvxpy as cp
        >>> from convfor import FunctionalRegressor
        >>> program = FunctionalRegressor().primal([[0], [1]], [[1, 2], [3, 5]])
        >>> level = program.solve(penalty=9 * cp.norm1(cp.diff(program.fitted, axis=1)))
        >>> level.predict([[1]]).round(1)
        array([[4., 4.]])
        """
        added = [constraints] if isinstance(constraints, cp.Constraint) else list(constraints)
        if np.prod(shape := getattr(penalty, "shape", ())) != 1:
            raise ValueError(f"penalty has shape {shape}. Add it up, as with cp.sum.")
        objective = cp.Minimize(self._objective + self._scale * cp.sum(penalty))
        program = cp.Problem(objective, self._constraints + added)
        if any(v.name() == _SCORES and v is not self._scores for v in program.variables()):
            raise ValueError(
                "An edit uses the curves of another program, and would have no effect on this one. "
                "Call model.primal once, and use that program's fitted and predicted."
            )
        if not program.is_dcp():
            culprit = next((c for c in added if not c.is_dcp()), None)
            what = "The penalty" if culprit is None else f"Constraint {added.index(culprit)}"
            raise ValueError(f"{what} is not convex by CVXPY's rules. Write it in a convex form.")
        if program.is_mixed_integer():
            raise ValueError("The conic solvers take no integer variables. Relax them to reals.")
        recipe, problem = self._exact.recipe, self._exact.problem
        _check(outcome := solve(program, accuracy=1e-10, max_iter=recipe.max_iter))

        size, omega = problem.size, problem.weights.table()
        pulls = self._link.dual_value / (self._scale * size)
        dual = np.divide(pulls, omega, out=np.zeros(omega.shape), where=omega > 0)
        extra = np.empty(0) if self._extra is None else self._extra.value
        coef = self._posed.problem.design.join(self._coef.value, extra)
        value = float(objective.value) / self._scale
        stop = Stop.UNCERTIFIED if outcome.optimal else Stop.UNFINISHED
        solution = Solution(size * coef, dual, value, np.nan, np.nan, outcome.n_iter, stop)
        solution = replace(solution, solver=REFERENCE.name, reason=outcome.reason)
        return self._finish(Fit(self._posed, solution))


def _check(outcome: Outcome) -> None:
    """Refuse a program that has no solution, with the solver's own reason."""
    if outcome.status.startswith("infeasible"):
        raise ValueError(
            "The edited program is infeasible: no curves of these kernels obey all constraints. "
            "Loosen the constraints, turn them into a penalty, or raise gamma or output_gamma."
        )
    if outcome.status.startswith("unbounded"):
        raise ValueError("The edited program is unbounded. Bound the penalty from below.")
    if not outcome.has_point:
        raise ValueError(f"CVXPY could not solve the edited program. {outcome.reason}")
