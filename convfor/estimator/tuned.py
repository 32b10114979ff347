"""The estimator that tunes itself."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from joblib import Parallel
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils.validation import check_is_fitted

from ..bands.calibration import Calibration
from ..constraints import project
from ..domain import Domain
from ..fitting import TrainingSet, fit
from ..losses import Huber
from ..numerics import Array
from ..outliers.scale import NoiseScale
from ..outliers.verdict import curve_scores
from ..search.pattern import Trial
from ..search.progress import Progress
from ..search.tuner import Tuner
from ..tables import check_alignment
from ..tuning.procedure import tune
from ..tuning.splits import is_partition, make_splits
from .base import CurveRegressor, curves_given
from .regressor import FunctionalRegressor, recipe_of, with_fit

_SEARCH_ONLY = ("loss", "param_grid", "cv", "mask_outliers", "n_jobs", "verbose")


class FunctionalRegressorCV(CurveRegressor):
    """A `FunctionalRegressor` that tunes itself, masks outliers and gives prediction bands.

    A robust first search gives out-of-fold residuals, from which bad curves and bad points are
    flagged. They are masked, and a second search picks the final parameters. Whatever is left
    at None is searched, in scales taken from the data.

    Parameters
    ----------
    loss : ConvexFunction or list of them, optional
        The loss, or candidates for it. By default ``Huber`` with a tuned threshold.
    param_grid : dict or list of dicts, optional
        Candidates for parameters of `FunctionalRegressor`, such as ``lam``, ``kernel`` or
        ``loss__kappa``. Every combination is tried, with the free parameters tuned for each.
    cv : int, splitter or iterable of splits, default=5
        A number gives shuffled folds, or group folds if ``groups`` is passed to `fit`.
    mask_outliers : bool, default=True
        If False nothing is flagged or masked, and one search by absolute error decides.
    lam, gamma, output_gamma : float, optional
        Give a value to fix it.
    fit_intercept : bool or "constant", optional
        By default the search chooses between True and "constant".
    n_components, n_output_components : int, optional
        The kernels' ranks. Beyond 3,000 curves or locations a rank is chosen, and reported in
        ``best_params_``.
    kernel, output_kernel, grid, quadrature, n_basis, solver, tol, max_iter
        As in `FunctionalRegressor`.
    variables, output_transform, constraints, cvxpy_solver, max_cvxpy_size, max_memory
        As in `FunctionalRegressor`.
    n_jobs : int, optional
        The number of joblib workers. It does not change the result.
    random_state : int or RandomState, optional
        Shuffles the folds. Without it they are shuffled the same way every time.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    best_estimator_ : FunctionalRegressor
        Fitted to all that was not masked.
    best_params_ : dict
    best_score_ : float
        Minus its cross-validated error.
    best_index_ : int
        Its row in ``cv_results_``.
    cv_results_ : dict of arrays
        The candidates of the final search, laid out as in ``GridSearchCV``.
    outlier_curves_ : ndarray of bool, of shape (n,)
    outlier_points_ : ndarray of bool, of shape (n, m)
        Bad points in the curves that are not flagged as a whole.
    outlier_scores_ : ndarray of shape (n,)
        Each curve's out-of-fold residual over the usual one: about 1, and NaN for an empty curve.
    grid_, n_iter_, n_components_
        Those of ``best_estimator_``.
    """

    _noise: NoiseScale | None
    _calibrations: tuple[Calibration, Calibration]

    __metadata_request__fit = {"locations": True, "groups": True}

    def __init__(
        self,
        loss: Any = None,
        *,
        param_grid: Any = None,
        cv: Any = 5,
        mask_outliers: bool = True,
        lam: float | None = None,
        kernel: Any = "rbf",
        gamma: float | None = None,
        output_kernel: Any = "rbf",
        output_gamma: float | None = None,
        grid: Any = None,
        quadrature: Any = "uniform",
        variables: Any = None,
        fit_intercept: bool | str | None = None,
        output_transform: str | None = None,
        constraints: Any = None,
        n_basis: int | None = None,
        n_components: int | None = None,
        n_output_components: int | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        cvxpy_solver: str = "SCS",
        max_cvxpy_size: int = 10_000,
        max_memory: float = 4e9,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(
        self,
        X: Any,
        Y: Any = None,
        sample_weight: Any = None,
        locations: Any = None,
        groups: Any = None,
        *,
        y: Any = None,
    ) -> Self:
        """Tune, flag, mask and refit. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X, Y, sample_weight, locations, y
            As in `FunctionalRegressor.fit`.
        groups : array-like of shape (n,), optional
            Curves of one group are never split between training and validation.

        Returns
        -------
        self
        """
        own = self.get_params(deep=False)
        sample, tables = self._read(X, curves_given(Y, y), sample_weight, locations)
        check_alignment(X=X, groups=groups)
        template, combinations, free = _plan(own)
        splits = partition = make_splits(own["cv"], sample, groups, own["random_state"])
        if not is_partition(splits, sample):
            partition = make_splits(5, sample, groups, own["random_state"])
        if not splits:
            warnings.warn("One curve cannot be cross-validated: nothing is tuned.", stacklevel=2)

        progress = Progress(2 + bool(own["mask_outliers"] and partition), own["verbose"])
        with Parallel(n_jobs=own["n_jobs"]) as parallel:
            tuner = Tuner(
                recipe_of(template),
                combinations,
                free,
                sample,
                splits,
                partition,
                parallel,
                progress,
            )
            tuned = tune(tuner, own["mask_outliers"])
        progress.begin("refitting")
        verdict, parameters = tuned.verdict, tuned.best.parameters
        best = clone(template).set_params(**clone(parameters, safe=False))
        ranks = tuner.ranks(recipe_of(best))
        kept = TrainingSet(sample.without(verdict.mask))
        with_fit(best, fit(recipe_of(best.set_params(**ranks)), kept), tables)
        progress.begin("done")
        if not tuned.trustworthy:
            warnings.warn(
                f"Too much of the data looks bad: {tuned.masked_share:.0%} of the "
                "values were masked as outliers, and more may be hidden. The fit cannot be "
                "trusted to follow the good part. Inspect the curves.",
                stacklevel=2,
            )

        index = next(k for k, trial in enumerate(tuned.trials) if trial is tuned.best)
        return self._keep(
            tables,
            best._predictor,
            {
                "best_estimator_": best,
                "best_params_": parameters | ranks,
                "best_score_": -tuned.best.error,
                "best_index_": index,
                "cv_results_": _results(tuned.trials),
                **{name: getattr(best, name) for name in ("n_iter_", "n_components_")},
                "outlier_curves_": verdict.curves,
                "outlier_points_": verdict.points,
                "outlier_scores_": verdict.scores,
                "_noise": verdict.noise,
                "_calibrations": tuned.calibrations,
            },
        )

    def predict_band(
        self,
        X: Any,
        coverage: float = 0.9,
        pointwise: bool = False,
        *,
        grid: Any = None,
        locations: Any = None,
        as_frame: bool = False,
    ) -> tuple[Any, Any]:
        """A band ŷ ± q·σ(θ, ŷ) that holds a whole new curve with probability ``coverage``.

        σ is the usual size of a residual, and q is calibrated on out-of-fold residuals.

        Parameters
        ----------
        X, grid, locations, as_frame
            As in `predict`.
        coverage : float, default=0.9
        pointwise : bool, default=False
            Hold that share of the points, instead of that share of whole curves.

        Returns
        -------
        lower, upper : ndarray of the shape that `predict` returns

        Raises
        ------
        ValueError
            If there were too few training curves for this coverage.
        """
        inputs, domain = self._read_query(X, grid, locations)
        predicted = self._predictor(inputs, domain)
        multiplier = self._calibrations[bool(pointwise)].multiplier(coverage)
        margin = multiplier * self._sigma(domain, predicted)
        lower, upper = (
            self._labelled(
                project(edge, self._predictor.constraints, domain), X, grid, locations, as_frame
            )
            for edge in (predicted - margin, predicted + margin)
        )
        return lower, upper

    def outlier_score(self, X: Any, Y: Any, locations: Any = None) -> Array:
        """Score new pairs as ``outlier_scores_`` does: the median of |y − ŷ| / σ, scaled to 1.

        Parameters
        ----------
        X, Y, locations
            As in `fit`.

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        sample = self._tables.sample(X, Y, None, locations)
        predicted = self._predictor(sample.X, sample.domain)
        sigma = self._sigma(sample.domain, predicted)
        return curve_scores(np.abs(sample.Y - predicted) / sigma, sigma)

    def _sigma(self, domain: Domain, predicted: Array) -> Array:
        if self._noise is None:
            raise ValueError("One training curve is too few to tell how large a residual is.")
        return self._noise(domain, predicted)


def _plan(own: dict[str, Any]) -> tuple[FunctionalRegressor, list[dict[str, Any]], set[str]]:
    """The model with all that the user fixed, the user's candidates, and what is free."""
    fixed = {k: v for k, v in own.items() if k not in _SEARCH_ONLY and v is not None}
    for name in ("lam", "gamma", "output_gamma", "kernel", "fit_intercept", "n_components"):
        if isinstance(own[name], (list, tuple, np.ndarray)):
            raise ValueError(
                f"{name} takes one value. Pass candidates as param_grid={{{name!r}: [...]}}."
            )
    free = {"lam", "gamma", "output_gamma", "fit_intercept"} - fixed.keys()
    loss, given = own["loss"], own["param_grid"] or {}
    grids = [given] if isinstance(given, Mapping) else list(given)
    if isinstance(loss, (list, tuple)):
        grids, loss = [{"loss": loss, **grid} for grid in grids], None
    if loss is None:
        loss, free = Huber(1.0), free | {"kappa"}
    combinations = list(ParameterGrid(grids))
    if any(key in combination for combination in combinations for key in ("grid", "quadrature")):
        raise ValueError("grid and quadrature describe the data, and cannot be in param_grid.")
    return FunctionalRegressor(loss, **fixed), combinations, free


def _results(trials: list[Trial]) -> dict[str, Any]:
    """The trials in the layout of scikit-learn's ``cv_results_``."""
    scores = -np.array([trial.errors for trial in trials])
    means = -np.array([trial.error for trial in trials])
    results: dict[str, Any] = {"params": [trial.parameters for trial in trials]}
    for name in dict.fromkeys(name for trial in trials for name in trial.parameters):
        values = [trial.parameters.get(name) for trial in trials]
        numeric = all(
            isinstance(value, float) or value is None or type(value) is int for value in values
        )
        values = [np.nan if numeric and value is None else value for value in values]
        results[f"param_{name}"] = np.fromiter(values, dtype=float if numeric else object)
    results |= {f"split{k}_test_score": column for k, column in enumerate(scores.T)}
    return results | {
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1) if scores.size else means,
        "rank_test_score": 1 + (means[None] > means[:, None]).sum(axis=1),
    }
