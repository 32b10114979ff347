"""A model's problem as plain arrays, and the judge of a user's solution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.domains import Grid
from convfor.fit.fit import Fit, solved
from convfor.fit.intercept import deviations
from convfor.fit.linalg.concurrent import term_features
from convfor.fit.memory import check_result_size
from convfor.fit.posing import Posed
from convfor.fit.problem.certificate import certify
from convfor.fit.problem.problem import Solution
from convfor.fit.programs.primal import output_features, widened
from convfor.fit.solvers.choice import applicable
from convfor.functions.evaluation import feasible
from convfor.numerics import Array

# A dual point may leave its domain by 100·tol of its size, as rounding does, within these limits.
_OUTSIDE = 1e-7, 1e-2


class Certificate(NamedTuple):
    """What `DenseProblem.certify` finds: a primal objective, and its relative duality gap.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> problem = FunctionalRegressor(fit_intercept=False).problem([[0]], [[2, 2]])
    >>> problem.certify([[0, 0]])
    Certificate(objective=2.0, gap=1.0)
    """

    objective: float
    gap: float


class DenseProblem:
    """The dual problem as arrays, which ``model.problem`` returns for a solver of your own.

    With B = weights ∘ A, the task is to maximise

        ⟨B, Y⟩ − Σ_i c_i L*(a_i) − ⟨B, input_gram · B · output_gram⟩ / 2λ

    over A, where c_i is the sum of row i of ``weights``. The fitted values, less the intercept,
    are then input_gram · B · output_gram / λ.

    Attributes
    ----------
    input_gram : ndarray of shape (n, n)
        It includes the 1 that the intercept adds.
    output_gram : ndarray of shape (m, m)
    concurrent : ndarray of shape (n, m, q)
        The features Ψ of a kernel's ``Concurrent`` terms; q is 0 without one. They add
        Ψ(Ψᵀ B)/λ to the fitted values, and take ‖Ψᵀ B‖²/2λ from the objective.
    Y : ndarray of shape (n, m)
        Less the intercept, and zero at gaps.
    observed : ndarray of shape (n, m)
        Y with its intercept, for ``loss.prox(..., y=observed)`` if the loss sees y.
    weights : ndarray of shape (n, m)
        Ω, which sums to 1 and is zero at gaps.
    lam : float
    loss : ConvexFunction
    grid : ndarray of shape (m,) or (m, d)
        For ``loss.prox(..., grid=grid)``, if the loss reads the locations.

    Examples
    --------
    >>> import numpy as np
    >>> from convfor import FunctionalRegressor
    >>> p = FunctionalRegressor().problem([[0], [1]], [[1, 2], [4, 0]])
    >>> K = np.kron(p.input_gram, p.output_gram) * p.weights.ravel() / p.lam
    >>> A = np.linalg.solve(np.eye(4) + K, p.Y.ravel()).reshape(2, 2)
    >>> p.certify(A).gap < 1e-12
    True
    """

    def __init__(self, posed: Posed) -> None:
        data = posed.data
        grid = data.sample.domain
        n, m = data.sample.Y.shape
        what = f"A problem with the Gram matrices of {n:,} curves and {m:,} locations"
        check_result_size(what, (n * n + m * m,), posed.recipe.max_memory, "pass fewer", copies=2)
        if not isinstance(grid, Grid):
            raise ValueError(
                "A problem of plain arrays needs a common grid. Leave out locations, and mark "
                "what a curve does not observe with NaN."
            )
        self._posed = posed
        self._primal = cache(partial(best_primal, posed))
        wide = widened(posed, data.sample.X, grid)
        features = wide.inputs.map(data.sample.X), output_features(wide, grid.points)
        self.input_gram, self.output_gram = (each @ each.T for each in features)
        self.concurrent = term_features(posed.terms, data.sample.X, grid)
        self.observed = np.nan_to_num(posed.recipe.output_transform(data.sample.Y))
        Y = posed.problem.Y
        if posed.problem.loss.likelihood:  # as users call it, it takes the residuals y − f
            Y = deviations(data, data.Y, posed.intercept)
        self.Y = data.scatter(Y).copy()
        self.weights = data.scatter(posed.problem.weights.table())
        self.lam = posed.problem.lam
        self.loss = posed.recipe.loss
        self.grid = (grid.points[:, 0] if grid.dimension == 1 else grid.points).copy()

    def certify(self, A: ArrayLike) -> Certificate:
        """Judge a dual point by the formula that certifies the built-in solvers.

        Parameters
        ----------
        A : array-like of shape (n, m)
            Entries of zero weight are ignored.

        Returns
        -------
        Certificate
            A primal objective, and the relative gap from A's dual objective to it. The objective
            is that of the model that A gives, or a built-in solver's if that is much nearer. The
            gap is infinite if A lies outside the domain of the conjugate.

        Examples
        --------
        >>> from convfor import FunctionalRegressor, Huber
        >>> FunctionalRegressor(Huber(0.5)).problem([[0], [1]], [1, 4]).certify([[-9], [9]]).gap
        inf
        """
        solution = judged(self._posed, A, self._primal).solution
        return Certificate(solution.objective, solution.relative_gap)


def best_primal(posed: Posed) -> Array:
    """Coefficients far nearer to the solution than ``tol`` asks, from the built-in solvers."""
    solver = next(applicable(posed.problem.loss, posed.problem.envelope, posed.data.complete))
    closer = replace(posed.recipe, solver="auto", tol=posed.recipe.tol / 100, max_iter=None)
    return solved(replace(posed, recipe=closer, solver=solver)).solution.coef


def judged(posed: Posed, A: ArrayLike, primal: Callable[[], Array]) -> Fit:
    """The fit that a user's dual point gives, with its gap.

    The built-in solvers bring a primal point of their own, because the one that A gives magnifies
    A's errors by 1/λ. So A may be paired with ``primal`` too, whose objective then goes with the
    gap. That gap still bounds the error of A's own model, as the dual is λ-strongly concave in C.
    """
    data = posed.data
    problem = posed.problem
    A = np.asarray(A, dtype=float)
    if A.shape != data.sample.Y.shape:
        raise ValueError(
            f"A has shape {A.shape} but Y has shape {data.sample.Y.shape}. "
            "Return one dual variable for each entry of Y."
        )
    A = np.where(problem.weights.table() > 0, data.select(A), 0.0)
    if not np.isfinite(A).all():
        return Fit(posed, Solution(np.zeros(problem.shape), A, np.inf, np.inf, np.inf))
    inside, conjugates = feasible(
        problem.loss.conjugate().simplify(), A, problem.weights.mu, slope=problem.size
    )
    if np.abs(inside - A).max() > np.clip(100 * posed.recipe.tol, *_OUTSIDE) * np.abs(A).max():
        conjugates = np.full(len(A), np.inf)
    found = certify(problem, problem.pullback(inside) / problem.lam, inside, conjugates)
    if posed.recipe.tol < found.relative_gap < np.inf:
        paired = certify(problem, primal(), inside, conjugates)
        if paired.relative_gap <= max(found.relative_gap / 2, posed.recipe.tol):
            found = replace(paired, coef=found.coef)
    return Fit(posed, found)
