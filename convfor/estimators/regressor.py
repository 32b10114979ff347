"""The estimator that makes one certified fit, with the parameters that the user gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from convfor.data.sample import TableSchema
from convfor.data.tables import is_lazy
from convfor.estimators.base import CurveRegressor, curves_given
from convfor.fit.cluster import rounds
from convfor.fit.cluster.rounds import refusal
from convfor.fit.constraints import Constraint
from convfor.fit.fit import Fit, fit, path
from convfor.fit.posing import pose
from convfor.fit.programs.dense import DenseProblem
from convfor.fit.programs.dual import dual_program
from convfor.fit.programs.primal import PrimalProgram, pose_exactly
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import REFERENCE
from convfor.fit.start import Basis, start_from
from convfor.fit.training import TrainingSet
from convfor.functions.atoms.norms import SquaredNorm
from convfor.functions.base import ConvexFunction
from convfor.kernels.base import Kernel, Shifted
from convfor.kernels.given import KernelLike
from convfor.numerics import Array, check_number
from convfor.tuned.evaluation import warn_unless_converged
from convfor.tuned.model import FittedModel

if TYPE_CHECKING:
    import cvxpy as cp

_Model = TypeVar("_Model", bound="FunctionalRegressor")
_SQUARE = SquaredNorm()


class FunctionalRegressor(CurveRegressor):
    """Kernel regression from vectors to curves, under a declared loss.

    It minimises (1/n) Σ_i L(y_i − h(x_i)) + (λ/2)‖h‖² over the Hilbert space of the kernel
    k_X(x, x')·T, where T is the integral operator of the output kernel.

    Parameters
    ----------
    loss : ConvexFunction, default=SquaredNorm()
        L. It must be finite, non-negative and zero at 0. Each `Parameter` in it needs a value,
        which ``loss__<name>`` sets.
    lam : float, default=1e-3
        λ > 0.
    kernel : str, Kernel, callable or sklearn.gaussian_process kernel, default="rbf"
        k_X: a name as in ``KernelRidge``, a value from `convfor.kernels`, a function of two rows,
        or "precomputed".
    gamma : float, optional
        The γ of exp(−γ Σ(x − x')²). By default one over the median non-zero squared distance.
        It multiplies the widths that a kernel value already has.
    output_kernel : as ``kernel``, or a matrix, default="rbf"
        The kernel over the locations. "identity" treats them independently. That, and an m × m
        matrix, predict on the training grid only.
    output_gamma : float, optional
        As ``gamma``, in the units of the grid.
    grid : array-like of shape (m,) or (m, d), or "columns", optional
        The location of each column of Y; "columns" reads a DataFrame's labels. By default
        ``linspace(0, 1, m)``. With ``locations`` it is only where ``predict`` looks by default.
    quadrature : "uniform", "trapezoid" or array-like of shape (m,), default="uniform"
        The measure of each location.
    variables : array-like of shape (n_features,), optional
        The variable of each column of X. A DataFrame with two levels of columns names its own.
    fit_intercept : bool or "constant", default=True
        Subtract a typical curve, and add 1 to the input kernel so that the fit can correct it.
        The typical curve is the mean under the square loss, and the median under any other
        symmetric loss. If the loss is not symmetric, it is the curve that minimises the loss.
        "constant" subtracts one typical number instead, which leaves the curves' common shape to
        the kernel and so keeps noise out of it.
    output_transform : {None, "sqrt", "log1p"}, default=None
        Fit a non-negative Y on this scale. The loss and its thresholds are on that scale, and
        predictions and scores in Y's own units.
    constraints : list of Between, Increasing or Decreasing, optional
        Every prediction is projected on the curves that obey them.
    n_basis : int, optional
        Project Y on so many leading eigenfunctions of T. For losses built from 2-norms, on
        complete curves.
    n_components, n_output_components : int, optional
        Approximate the input or the output kernel at no more than this rank. The gap then
        certifies the low-rank problem.
    solver : {"auto", "ridge", "lbfgs", "lagrangian", "splitting", "fista", "cvxpy"}, default="auto"
        "auto" takes the fastest that the loss allows.
    tol : float, default=1e-8
        The bound on the relative duality gap. Fitted values err by about its square root.
    max_iter : int, optional
        The most iterations; by default the solver's own limit.
    warm_start : bool, default=False
        Start from the previous fit, if Y has the same shape.
    record_history : bool, default=False
        Keep the gap at each iteration in ``history_``.
    cvxpy_solver : str, default="SCS"
        The conic solver behind ``solver="cvxpy"``.
    max_cvxpy_size : int, default=10_000
        The largest n·m that it is given.
    max_memory : float, default=4e9
        The limit on working memory, in bytes. A fit that would pass it is refused.
    random_state : int or RandomState, optional
        Varies the points that a low-rank kernel is built on. Without it, fits are deterministic.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n, m)
        The dual solution A, zero at gaps. After a fit to Dask arrays, it and ``support_`` are
        lazy Dask arrays, and None in a saved model.
    duality_gap_ : float
        The relative duality gap.
    objective_ : float
        The primal objective.
    error_bound_ : float
        What the gap implies: no fitted value is further than this from the exact solution's.
    n_iter_ : int
    solver_ : str
        The solver that found the solution.
    history_ : ndarray of shape (k, 2), or None
        The seconds spent and the relative gap, at each iteration, if ``record_history`` is set.
    support_ : ndarray of int
        The training curves whose dual coefficients are not all zero.
    sparsity_ : float
        The share of observed entries whose dual coefficient is zero.
    gamma_, output_gamma_ : float or None
        The widths used.
    grid_ : ndarray of shape (m,) or (m, d), or None
        Where ``predict`` looks by default.
    intercept_ : ndarray of shape (m,), or None
        The typical curve on ``grid_``.
    n_components_, n_output_components_ : int
        The ranks to which the two kernels were factored.
    approximation_error_, output_approximation_error_ : float
        The share of each kernel's trace that its factor leaves out.

    See Also
    --------
    FunctionalRegressorCV : Tunes the parameters, flags outliers and gives bands.
    cross_check : Compares every solver with CVXPY.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, Huber
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(60, 20, noise=0.05, random_state=0)
    >>> model = FunctionalRegressor(Huber(0.1), lam=1e-5, output_gamma=100).fit(X[:50], Y[:50])
    >>> model.score(X[50:], Y[50:]) > 0.9, model.duality_gap_ < 1e-8
    (True, True)
    """

    warm_start: bool
    dual_coef_: Array
    _memory: object = None  # the solver's own state, for a warm start
    _basis: Basis | None = None  # low-rank features, which an update of a tuned model reuses

    def __init__(
        self,
        loss: ConvexFunction = _SQUARE,
        *,
        lam: float = 1e-3,
        kernel: KernelLike = "rbf",
        gamma: float | None = None,
        output_kernel: KernelLike | ArrayLike = "rbf",
        output_gamma: float | None = None,
        grid: ArrayLike | None = None,
        quadrature: str | ArrayLike = "uniform",
        variables: ArrayLike | None = None,
        fit_intercept: bool | str = True,
        output_transform: str | None = None,
        constraints: Sequence[Constraint] | None = None,
        n_basis: int | None = None,
        n_components: int | None = None,
        n_output_components: int | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        record_history: bool = False,
        cvxpy_solver: str = "SCS",
        max_cvxpy_size: int = 10_000,
        max_memory: float = 4e9,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(
        self,
        X: ArrayLike,
        Y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, n_features)
            One input a row. Text columns are categories, and NaN is filled in from the rest.
            With ``n_components``, X, Y and the weights may be Dask arrays.
        Y : array-like of shape (n, m) or (n,)
            One curve a row. NaN marks a gap, which the loss leaves out.
        sample_weight : array-like of shape (n,) or (n, m), optional
            A weight of 2 is the same as a repeated curve. A table weights each entry, and a
            weight of 0 makes it a gap.
        locations : array-like of shape (n, m) or (n, m, d), optional
            Each curve's own locations, padded with NaN (see `from_long`).
        y : array-like, optional
            scikit-learn's name for ``Y``.

        Returns
        -------
        self

        Examples
        --------
        >>> from math import nan
        >>> from convfor import FunctionalRegressor
        >>> FunctionalRegressor().fit([[0], [1]], [[1, 2, 3], [2, nan, 4]]).dual_coef_.shape
        (2, 3)
        """
        Y = curves_given(Y, y)
        if is_lazy(X, Y, sample_weight):
            return self._fit_on_workers(X, Y, sample_weight, locations)
        data, tables = training_set(self, X, Y, sample_weight, locations)
        start = None
        if self.warm_start and isinstance(getattr(self, "dual_coef_", None), np.ndarray):
            start = start_from(self._model.predictor, self.dual_coef_, self._memory, data)
        return with_fit(self, fit(recipe_of(self), data, start=start), tables)

    def path(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        lams: ArrayLike,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> list[Self]:
        """Fit a copy of the model for each λ. This one stays as it is.

        The kernels are factored once, and each fit starts from that of the next larger λ.

        Parameters
        ----------
        X, Y, sample_weight, locations
            As in `fit`.
        lams : array-like of shape (k,)
            The values of ``lam``.

        Returns
        -------
        list of FunctionalRegressor
            Fitted and certified as by `fit`, in the order of ``lams``.

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> models = FunctionalRegressor().path([[0], [1]], [[1, 2], [3, 5]], [1e-6, 1e6])
        >>> [model.predict([[0]]).round(2).tolist() for model in models]
        [[[1.0, 2.0]], [[2.0, 3.5]]]
        """
        values = np.asarray(list(lams) if isinstance(lams, Iterator) else lams, dtype=object)
        if values.ndim != 1 or not len(values):
            raise ValueError(f"lams must be a list of at least one value of lam, got {lams!r}.")
        for lam in values:
            check_number(lam, "Each of lams", ends="()")
        data, tables = training_set(self, X, Y, sample_weight, locations)
        fits = path(recipe_of(self), values.tolist(), data)
        return [
            with_fit(clone(self).set_params(lam=lam), result, tables)
            for lam, result in zip(values, fits, strict=True)
        ]

    def _fit_on_workers(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None,
        locations: ArrayLike | None,
    ) -> Self:
        """`fit` for Dask arrays, whose rows stay on the workers."""
        if locations is not None:
            raise refusal("needs a common grid, with NaN at gaps, in place of locations")
        read = partial(self._read, locations=None)
        result, tables, dual, sparsity = rounds.fit(recipe_of(self), read, X, Y, sample_weight)
        support = np.flatnonzero(dual.any(axis=1))  # lazy, as the dual is
        lazy = {"dual_coef_": dual, "support_": support, "sparsity_": sparsity}
        return self._keep(with_fit(self, result, tables)._model, lazy)

    def to_cvxpy(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> cp.Problem:
        """The dual problem, unsolved, as assembled from the conjugate of the loss.

        Its optimal value is ``objective_``, and its variable "A" is ``dual_coef_`` without the
        curves and locations of zero weight. It follows CVXPY's rules for parameters (DPP), so it
        is compiled once and can be solved again for new values. Its ``param_dict`` has "lam", each
        `Parameter` of the loss, and the ``kappa`` or ``epsilon`` of a named loss.

        Parameters
        ----------
        X, Y, sample_weight, locations
            As in `fit`.

        Returns
        -------
        cvxpy.Problem

        Examples
        --------
        >>> from convfor import FunctionalRegressor, Huber
        >>> model, X, Y = FunctionalRegressor(Huber(0.5)), [[0], [1]], [[1, 2], [4, 0]]
        >>> dual = model.to_cvxpy(X, Y)
        >>> dual.param_dict["kappa"].value = 0.1
        >>> objective = model.set_params(loss__kappa=0.1).fit(X, Y).objective_
        >>> bool(abs(dual.solve("CLARABEL") - objective) < 1e-6)
        True
        """
        data = training_set(self, X, Y, sample_weight, locations)[0]
        return dual_program(pose_exactly(recipe_of(self), data))

    def primal(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        at: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> PrimalProgram[FunctionalRegressor]:
        """The primal problem in CVXPY, to add constraints and penalties to.

        Parameters
        ----------
        X, Y, sample_weight, locations
            As in `fit`. Y may have at most ``max_cvxpy_size`` values.
        at : array-like of shape (k, n_features), optional
            New inputs whose curves you want to constrain. They join the kernel expansion as
            curves of zero weight, so the solution is exact.

        Returns
        -------
        PrimalProgram
            With the CVXPY expressions ``fitted`` and ``predicted``, the ``problem`` itself, and a
            method ``solve`` that returns a new, fitted model. This one stays as it is.

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> X, Y = [[0], [1]], [[1, 2], [3, 5]]
        >>> program = FunctionalRegressor().primal(X, Y)
        >>> float(program.solve([program.fitted <= 4]).predict(X).max().round(4))
        4.0
        """
        data, tables = training_set(self, X, Y, sample_weight, locations)
        if at is not None and self._precomputed:
            raise ValueError(
                "With kernel='precomputed', the kernel among the new inputs is unknown. Add them "
                "to X, with rows of NaN in Y, and constrain those rows of fitted."
            )
        unfitted = clone(self)  # so that a later set_params does not reach the program's models
        posed = pose(recipe_of(self).updated(solver=REFERENCE.name), data)
        return PrimalProgram(
            posed,
            None if at is None else tables.x.read(at),
            tables.y.grid,
            lambda result: with_fit(clone(unfitted), result, tables),
        )

    def problem(
        self, X: ArrayLike, Y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> DenseProblem:
        """The dual problem as plain arrays, for a solver of your own.

        Parameters
        ----------
        X, Y, sample_weight
            As in `fit`.

        Returns
        -------
        DenseProblem
            With ``input_gram``, ``output_gram``, ``Y``, ``weights``, ``lam``, ``loss`` and
            ``grid``, and a method ``certify(A)`` that returns the objective and the gap.

        Examples
        --------
        >>> from math import nan
        >>> from convfor import FunctionalRegressor
        >>> FunctionalRegressor().problem([[0], [1], [2]], [[1, 2], [4, 0], [nan, nan]]).weights
        array([[0.25, 0.25],
               [0.25, 0.25],
               [0.  , 0.  ]])
        """
        data = training_set(self, X, Y, sample_weight)[0]
        return DenseProblem(pose_exactly(recipe_of(self), data))


def recipe_of(model: FunctionalRegressor) -> Recipe:
    """The fit that an estimator's parameters describe."""
    return Recipe().updated(**{name: vars(model)[name] for name in _PARAMETERS})


def training_set(
    model: FunctionalRegressor,
    X: ArrayLike,
    Y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    locations: ArrayLike | None = None,
) -> tuple[TrainingSet, TableSchema]:
    """The arguments of ``fit`` as an estimator reads them."""
    sample, tables = model._read(X, Y, sample_weight, locations)
    return TrainingSet(sample), tables


def with_fit(model: _Model, result: Fit, tables: TableSchema) -> _Model:
    """Make ``model`` the fitted estimator of a result. It warns first if that did not converge."""
    warn_unless_converged(result)
    posed = result.posed
    solution = result.solution
    data = posed.data
    grid = tables.y.grid
    dual = result.dual
    attributes = {
        "dual_coef_": data.scatter(dual),
        "duality_gap_": solution.relative_gap,
        "objective_": solution.objective,
        "error_bound_": result.error_bound,
        "n_iter_": solution.n_iter,
        "solver_": solution.solver,
        "history_": solution.history,
        "support_": data.rows[dual.any(axis=1)],
        "sparsity_": float(1 - np.count_nonzero(dual) / np.count_nonzero(data.observed)),
        "gamma_": _width(posed.inputs.map.kernel, posed.recipe.gamma),
        "output_gamma_": _width(posed.side.kernel, posed.recipe.output_gamma),
        "intercept_": None if grid is None else posed.intercept(grid.points),
        "n_components_": posed.problem.design.ranks[0],
        "n_output_components_": posed.problem.design.ranks[1],
        "approximation_error_": posed.inputs.error,
        "output_approximation_error_": posed.outputs.error,
        "_memory": solution.state if model.warm_start else None,
        "_basis": None,
    }
    return model._keep(FittedModel(tables, result.predictor), attributes)


def _width(kernel: Kernel, gamma: float | None) -> float | None:
    """The width of a bound kernel, or the factor on its widths if it has several."""
    kernel = kernel.kernel if isinstance(kernel, Shifted) else kernel
    return getattr(kernel, "gamma", gamma or 1.0) if kernel.has_width else None


# The parameters that describe a fit. A subclass may have more.
_PARAMETERS = tuple(FunctionalRegressor().get_params(deep=False))
