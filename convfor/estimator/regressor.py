"""The estimator."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import solvers
from ..functions import ConvexFunction, SquaredNorm
from ..io import storable
from ..kernels import Factor, Shifted
from ..numerics import Array
from ..problem import Settings
from ..solvers import conic
from .assembly import Assembly, assemble
from .base import CurveRegressor, either
from .sample import Sample, read_sample
from .training import Training

_SQUARE = SquaredNorm()


@storable
class FunctionalRegressor(CurveRegressor):
    """Kernel regression from vectors to curves, under a declared loss.

    It minimises (1/n) Σ_i L(y_i − h(x_i)) + (λ/2)‖h‖² over the Hilbert space of the kernel
    k_X(x, x')·T, where T is the integral operator of the output kernel.

    Parameters
    ----------
    loss : ConvexFunction, default=SquaredNorm()
        L. It must be finite, non-negative and zero at 0.
    lam : float, default=1e-3
        λ > 0.
    kernel : str, callable or sklearn.gaussian_process kernel, default="rbf"
        k_X, as in ``KernelRidge``: a name, a function of two rows, or "precomputed".
    gamma : float, optional
        The γ of exp(−γ Σ(x − x')²). By default one over the median non-zero squared distance.
    output_kernel : str, callable, sklearn.gaussian_process kernel or matrix, default="rbf"
        The kernel over the locations. "identity" treats them independently. That, and an m × m
        matrix, predict on the training grid only.
    output_gamma : float, optional
        As ``gamma``, in the units of the grid.
    grid : array-like of shape (m,) or (m, d), or "columns", optional
        The location of each column of Y; "columns" reads a DataFrame's labels. By default
        ``linspace(0, 1, m)``. With ``locations`` it is only where ``predict`` looks by default.
    quadrature : "uniform", "trapezoid" or array-like of shape (m,), default="uniform"
        The measure of each location.
    fit_intercept : bool or "constant", default=True
        Subtract a typical curve, and add 1 to the input kernel so that the fit can correct it.
        The typical curve is the mean under the square loss, the τ-quantile under a loss with
        ``Pinball(τ)``, and otherwise the median. "constant" subtracts one typical number instead,
        which leaves the curves' common shape to the kernel and so keeps noise out of it.
    n_basis : int, optional
        Project Y on so many leading eigenfunctions of T. For losses built from 2-norms, on
        complete curves.
    n_components, n_output_components : int, optional
        Approximate the input or the output kernel at no more than this rank. The gap then
        certifies the low-rank problem.
    solver : {"auto", "ridge", "lbfgs", "fista", "cvxpy"}, default="auto"
        "auto" takes the fastest that the loss allows.
    tol : float, default=1e-8
        The bound on the relative duality gap. Fitted values err by about its square root.
    max_iter : int, optional
        The most iterations; by default the solver's own limit.
    warm_start : bool, default=False
        Start from the previous fit, if Y has the same shape.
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
        The dual solution A, zero at gaps.
    duality_gap_ : float
        The relative duality gap.
    objective_ : float
        The primal objective.
    error_bound_ : float
        What the gap implies: no fitted value is further than this from the exact solution's.
    n_iter_ : int
    solver_ : str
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
    """

    def __init__(
        self,
        loss: ConvexFunction = _SQUARE,
        *,
        lam: float = 1e-3,
        kernel: Any = "rbf",
        gamma: float | None = None,
        output_kernel: Any = "rbf",
        output_gamma: float | None = None,
        grid: Any = None,
        quadrature: Any = "uniform",
        fit_intercept: bool | str = True,
        n_basis: int | None = None,
        n_components: int | None = None,
        n_output_components: int | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        cvxpy_solver: str = "SCS",
        max_cvxpy_size: int = 10_000,
        max_memory: float = 4e9,
        random_state: Any = None,
    ) -> None:
        self.loss = loss
        self.lam = lam
        self.kernel = kernel
        self.gamma = gamma
        self.output_kernel = output_kernel
        self.output_gamma = output_gamma
        self.grid = grid
        self.quadrature = quadrature
        self.fit_intercept = fit_intercept
        self.n_basis = n_basis
        self.n_components = n_components
        self.n_output_components = n_output_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.cvxpy_solver = cvxpy_solver
        self.max_cvxpy_size = max_cvxpy_size
        self.max_memory = max_memory
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        Y: Any = None,
        sample_weight: Any = None,
        locations: Any = None,
        *,
        y: Any = None,
    ) -> Self:
        """Fit the model. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            One input a row, without NaN (see `FillGaps`).
        Y : array-like of shape (n, m) or (n,)
            One curve a row. NaN marks a gap, which the loss leaves out.
        sample_weight : array-like of shape (n,), optional
            A weight of 2 is the same as a repeated curve.
        locations : array-like of shape (n, m) or (n, m, d), optional
            Each curve's own locations, padded with NaN (see `from_long`).
        y : array-like, optional
            scikit-learn's name for ``Y``.

        Returns
        -------
        self
        """
        return self._adopt(
            X, self._solve(read_sample(self, X, either(Y, y), sample_weight, locations))
        )

    def to_cvxpy(self, X: Any, Y: Any, sample_weight: Any = None, locations: Any = None) -> Any:
        """The dual problem, unsolved, as assembled from the conjugate of the loss.

        Its optimal value is ``objective_``, and its variable "A" is ``dual_coef_`` without the
        curves and locations of zero weight.

        Parameters
        ----------
        X, Y, sample_weight, locations
            As in `fit`.

        Returns
        -------
        cvxpy.Problem
        """
        data = Training(read_sample(self, X, Y, sample_weight, locations))
        return conic.assemble(assemble(self, data, solver="cvxpy").problem).program

    def _solve(self, sample: Sample) -> dict[str, Any]:
        """Solve the problem, and return the fitted attributes."""
        data, warm = Training(sample), self._can_resume(sample)
        posed = assemble(self, data, orthogonal=warm)
        settings = Settings(self.tol, self.max_iter, self.cvxpy_solver)
        start = self._resume(data, posed) if warm else None
        solution = solvers.solve(posed.solver, posed.problem, settings, start)
        if not solution.relative_gap <= self.tol:
            warnings.warn(
                f"solver={posed.solver!r} stopped at a relative duality gap of "
                f"{solution.relative_gap:.2g} after {solution.n_iter} iterations, short of "
                f"tol={self.tol:g}. Raise max_iter, tol or lam, or try another solver.",
                ConvergenceWarning,
                stacklevel=3,
            )

        inputs, outputs, grid = posed.inputs, posed.outputs, sample.grid
        intercept = None
        if grid is not None:
            intercept = posed.intercept(grid) if posed.intercept else np.zeros(len(grid))
        active, observed = solution.dual != 0, data.weights.observed
        n_observed = active.size if observed is None else np.count_nonzero(observed)
        return {
            "_predictor": data.predictor(
                solution.coef, inputs, outputs, posed.intercept, self.output_kernel
            ),
            "_own_locations": sample.locations is not None,
            "dual_coef_": data.scatter(solution.dual),
            "duality_gap_": solution.relative_gap,
            "objective_": solution.objective,
            "error_bound_": float(np.sqrt(2 * solution.gap / self.lam * posed.largest)),
            "n_iter_": solution.n_iter,
            "solver_": posed.solver,
            "support_": data.rows[active.any(axis=1)],
            "sparsity_": float(1 - np.count_nonzero(active) / n_observed),
            "gamma_": _width(inputs),
            "output_gamma_": _width(outputs) if outputs else None,
            "grid_": None if grid is None else (grid[:, 0] if grid.shape[1] == 1 else grid).copy(),
            "intercept_": intercept,
            "n_components_": posed.problem.shape[0],
            "n_output_components_": posed.problem.shape[1],
            "approximation_error_": inputs.error,
            "output_approximation_error_": outputs.error if outputs else 0.0,
        }

    def _can_resume(self, sample: Sample) -> bool:
        if not (self.warm_start and hasattr(self, "dual_coef_")):
            return False
        domain = sample.grid if sample.locations is None else sample.locations
        return (
            self.dual_coef_.shape == sample.Y.shape
            and self.n_features_in_ == sample.X.shape[1]
            and self._predictor.dimension == np.shape(domain)[-1]  # type: ignore[arg-type]
            and (self._predictor.outputs is not None or sample.locations is None)
        )

    def _resume(self, data: Training, posed: Assembly) -> Array:
        old = self._predictor
        left, right = old.inputs(data.X), old.outputs(data.points) if old.outputs else None
        left = left[:, data.columns] if right is None else left
        dual = data.select(self.dual_coef_)
        return data.start_near(posed.problem, posed.outputs, left, right, dual)


def _width(factor: Factor) -> float | None:
    kernel = factor.map.kernel
    return getattr(kernel.kernel if isinstance(kernel, Shifted) else kernel, "gamma", None)
