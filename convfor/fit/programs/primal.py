"""The primal problem as a CVXPY program that users can add to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from convfor.data.domains import Domain, Grid, distinct_points
from convfor.fit.fit import Fit
from convfor.fit.linalg.concurrent import term_features
from convfor.fit.posing import Posed, pose
from convfor.fit.problem.problem import Solution, Stop
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import REFERENCE
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.norms import SquaredNorm
from convfor.functions.conic import cp
from convfor.functions.cvxpy_solve import Outcome, solve
from convfor.kernels.base import Kernel
from convfor.kernels.given import Precomputed
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array

_Model = TypeVar("_Model")
_SCORES = "scaled_scores"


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
        data = posed.data
        problem = self._problem = posed.problem
        self._grid = grid
        self._finish = finish
        self._inputs = inputs = data.sample.X if at is None else np.vstack([data.sample.X, at])
        self._posed = wide = widened(posed, inputs, grid)

        # The solver sees numbers of order one: Y in units of its size, P in units of its own.
        # A loss may be zero, or all but zero, where a penalty is to take its place.
        size = problem.size
        slope = problem.loss.slope(size)
        unit = max(slope, problem.lam * size) if np.isfinite(slope) else size
        self._scale = problem.Y.size / (size * unit)
        design = wide.problem.design
        self._coef = cp.Variable(design.shape, name="scaled_C")
        matrix, self._extra = design.split(self._coef)
        # Two stages keep the program sparse.
        self._scores = cp.Variable((len(inputs), design.ranks[1]), name=_SCORES)
        n, m = problem.Y.shape
        residuals = cp.Variable((n, m), name="scaled_R")
        place = np.broadcast_to(data.place, (n, m)).ravel()
        terms = cp.multiply(
            self._scores[np.repeat(data.rows, m)],
            data.at_points(partial(output_features, wide))[place],
        )
        values = cp.reshape(cp.sum(terms, axis=1), (n, m), order="C")
        values += self._terms(data.X, data.domain)
        self._link = problem.Y / size - values == residuals
        loss = problem.loss.rescaled(1 / (size * unit), 1 / size)
        form = loss.form(residuals, np.broadcast_to(problem.weights.mu, (n, m)))
        self._constraints = [
            wide.inputs.map(inputs) @ matrix == self._scores,
            self._link,
            *form.constraints,
        ]
        penalty = self._scale * problem.lam * size**2 / 2 * cp.sum_squares(self._coef)
        self._objective = (n * m * problem.weights.curves) @ form.value + penalty
        # Users get the coefficients in the units of the loss.
        self._coefficients = cp.Variable(design.shape, name="C")
        self._units = self._coefficients == size * self._coef

    @cached_property
    def problem(self) -> cp.Problem:
        """The unedited program, whose optimal value is the model's ``objective_``.

        Its variable "C" holds the coefficients of h on orthonormal features, so that ‖C‖ = ‖h‖.
        It may stand in the edits that you pass to `solve`.
        """
        objective = cp.Minimize(self._objective / self._scale)
        return cp.Problem(objective, [*self._constraints, self._units])

    @property
    def fitted(self) -> cp.Expression:
        """The curves at the training inputs on the whole grid: an n × m CVXPY expression."""
        return self._curves(slice(len(self._posed.data.sample.X)))

    @property
    def predicted(self) -> cp.Expression:
        """The curves at the inputs ``at`` on the whole grid: a CVXPY expression."""
        if len(self._inputs) == len(self._posed.data.sample.X):
            raise ValueError("No new inputs were given. Call model.primal(X, Y, at=X_new).")
        return self._curves(slice(len(self._posed.data.sample.X), None))

    def _curves(self, rows: slice) -> cp.Expression:
        """The curves at some of the inputs, in the units of the loss."""
        if self._grid is None:
            raise ValueError(
                "The curves have their own locations, so there is no grid to constrain them on. "
                "Give the model a grid."
            )
        values = self._scores[rows] @ output_features(self._posed, self._grid.points).T
        values += self._terms(self._inputs[rows], self._grid)
        intercept = np.tile(self._posed.intercept(self._grid.points), (values.shape[0], 1))
        return self._problem.size * values + intercept

    def _terms(self, X: Array, domain: Domain) -> cp.Expression | int:
        """What the concurrent terms add to some curves."""
        if not self._posed.terms:
            return 0
        features = np.nan_to_num(term_features(self._posed.terms, X, domain))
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
        if np.prod(np.shape(penalty)) != 1:
            raise ValueError(f"penalty has shape {np.shape(penalty)}. Add it up, as with cp.sum.")
        objective = cp.Minimize(self._objective + self._scale * cp.sum(penalty))
        program = cp.Problem(objective, self._constraints + added)
        if any(variable is self._coefficients for variable in program.variables()):
            program = cp.Problem(objective, [*program.constraints, self._units])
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
        outcome = solve(program, accuracy=1e-10, max_iter=self._posed.recipe.max_iter)
        _check(outcome)

        # The multipliers of the residuals' definition are Ω∘A.
        omega = self._problem.weights.table()
        multipliers = self._link.dual_value / (self._scale * self._problem.size)
        dual = np.divide(multipliers, omega, out=np.zeros(omega.shape), where=omega > 0)
        solution = Solution(
            self._problem.size * self._coef.value,
            dual,
            objective=float(objective.value) / self._scale,
            gap=np.nan,
            relative_gap=np.nan,
            n_iter=outcome.n_iter,
            stop=Stop.UNCERTIFIED if outcome.optimal else Stop.UNFINISHED,
            solver=REFERENCE.name,
            reason=outcome.reason,
        )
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


@dataclass(frozen=True, eq=False)
class _AlreadyBound(Kernel):
    """A kernel that keeps the widths and scales of an earlier binding."""

    kernel: Kernel

    def bind(self, points: TrainingPoints) -> Kernel:
        return self.kernel

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)


def pose_exactly(recipe: Recipe, data: TrainingSet) -> Posed:
    """The problem as the reference solver gets it: on explicit features, with none left out."""
    return pose(recipe.updated(solver=REFERENCE.name, max_cvxpy_size=np.inf), data)


def widened(posed: Posed, X: Array, grid: Grid | None) -> Posed:
    """The kernels of a problem, factored at all of ``X`` and also on the ``grid``.

    The representer theorem then covers every value there. Only the result's features mean
    anything; its own problem is a placeholder. A low rank is its own model, and stays as it is.
    """
    recipe = posed.recipe
    data = posed.data
    if recipe.n_components or recipe.n_output_components:
        return posed
    if grid is not None and data.domain.shared:
        measure = np.where(grid.measure > 0, grid.measure, data.domain.measure.min())
        grid = replace(grid, measure=measure)
    else:
        points = data.points if grid is None else np.vstack([data.points, grid.points])
        grid = Grid.of(distinct_points(points)[0])
    everywhere = replace(
        data.sample,
        X=X,
        Y=np.zeros((len(X), grid.width)),
        sample_weight=np.ones(len(X)),
        domain=grid,
        ids=np.arange(len(X)),
        entry_weight=None,
    )
    same = replace(recipe, loss=SquaredNorm(), max_cvxpy_size=np.inf)
    if recipe.kernel != Precomputed():
        same = replace(same, kernel=_AlreadyBound(posed.inputs.map.kernel), fit_intercept=False)
    if not recipe.output_kernel.grid_only:
        same = replace(same, output_kernel=_AlreadyBound(posed.side.kernel))
    wide = pose(same, TrainingSet(everywhere))
    # The concurrent terms hold anywhere. One row shows the design how many features they have.
    design = wide.problem.design.with_terms(term_features(posed.terms, X[:1], grid))
    problem = replace(wide.problem, design=design)
    return replace(
        posed,
        problem=problem,
        inputs=wide.inputs,
        outputs=wide.outputs,
        side=wide.side,
        largest=wide.largest,
    )


def output_features(posed: Posed, points: Array) -> Array:
    """Φ_Θ at any points that the model can predict at, a row for each."""
    matrix, outputs = posed.side.for_prediction(posed.outputs, np.eye(len(posed.outputs.spectrum)))
    return outputs(points) @ matrix.T
