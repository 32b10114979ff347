"""The estimator that tunes itself."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from joblib import Parallel
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from ..estimator import FunctionalRegressor
from ..estimator.base import CurveRegressor
from ..estimator.memory import largest_rank, spare_doubles
from ..estimator.sample import Sample, read_sample
from ..grid import as_grid
from ..io import storable
from ..losses import Huber
from ..numerics import Array
from ..tables import as_locations, as_outputs, check_alignment
from .bands import Calibration, calibrate
from .folds import make_splits
from .noise import Layout, NoiseScale
from .outliers import curve_scores
from .progress import Progress
from .search import Trial
from .tuning import Tuned, Tuner

_SEARCH_ONLY = ("loss", "param_grid", "cv", "mask_outliers", "n_jobs", "verbose")
_MAX_EXACT = 3000  # beyond so many curves or locations, the final fit takes a low-rank kernel
_FINAL_RANK = 1000
_TOO_MUCH = 0.4  # the share of bad values beyond which a fit is not to be trusted


@storable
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
    n_components, n_output_components : int, optional
        The kernels' ranks. Beyond 3,000 curves or locations a rank is chosen, and reported in
        ``best_params_``.
    kernel, output_kernel, grid, quadrature, fit_intercept, n_basis, solver, tol, max_iter, \
cvxpy_solver, max_cvxpy_size, max_memory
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
        fit_intercept: bool = True,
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
        arguments = locals()
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def fit(
        self, X: Any, Y: Any, sample_weight: Any = None, locations: Any = None, groups: Any = None
    ) -> Self:
        """Tune, flag, mask and refit. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X, Y, sample_weight, locations
            As in `FunctionalRegressor.fit`.
        groups : array-like of shape (n,), optional
            Curves of one group are never split between training and validation.

        Returns
        -------
        self
        """
        own = self.get_params(deep=False)
        sample = read_sample(self, X, Y, sample_weight, locations)
        check_alignment(X=X, groups=groups)
        template, combinations, free = _plan(own)
        splits = partition = make_splits(own["cv"], sample, groups, own["random_state"])
        default = make_splits(5, sample, None, own["random_state"])
        if sorted(k for _, test in splits for k in test) != sorted(k for _, t in default for k in t):
            partition = make_splits(5, sample, groups, own["random_state"])
        if not splits:
            warnings.warn("One curve cannot be cross-validated: nothing is tuned.", stacklevel=2)

        progress = Progress(2 + bool(own["mask_outliers"] and partition), own["verbose"])
        with Parallel(n_jobs=own["n_jobs"]) as parallel:
            tuner = Tuner(template, combinations, free, sample, splits, partition, parallel, progress)
            tuned = tuner.run(own["mask_outliers"])
        progress.begin("refitting")
        parameters = tuned.best.parameters | _ranks(tuner, tuned.best)
        best = clone(template).set_params(**clone(parameters, safe=False))
        best._adopt(X, best._solve(tuned.sample))
        progress.begin("done")

        bad = np.isnan(tuned.sample.Y[tuner.counted]).mean()
        if bad > _TOO_MUCH:
            warnings.warn(
                f"{bad:.0%} of the values look like outliers. With so many, good data cannot be "
                "told from bad, and the fit should not be trusted. Inspect the curves.",
                stacklevel=2,
            )
        index = next(k for k, trial in enumerate(tuned.trials) if trial is tuned.best)
        shared = ("_predictor", "_own_locations", "grid_", "n_iter_", "n_components_")
        return self._adopt(
            X,
            {
                "best_estimator_": best,
                "best_params_": parameters,
                "best_score_": -tuned.best.error,
                "best_index_": index,
                "cv_results_": _results(tuned.trials),
                **{name: getattr(best, name) for name in shared},
                **_findings(tuned, sample),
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
    ) -> tuple[Array, Array]:
        """A band ŷ ± q·σ(θ, ŷ) that holds a whole new curve with probability ``coverage``.

        σ is the usual size of a residual, and q is calibrated on out-of-fold residuals.

        Parameters
        ----------
        X, grid, locations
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
        predicted = self.predict(X, grid, locations)
        multiplier = self._calibrations[bool(pointwise)].multiplier(coverage)
        margin = multiplier * self._sigma(predicted, grid, locations).reshape(predicted.shape)
        return predicted - margin, predicted + margin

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
        check_alignment(X=X, Y=Y)
        grid = self._grid_of(Y, locations)
        predicted = self.predict(X, grid, locations)
        n = len(predicted)
        observed, predicted = as_outputs(Y, n).reshape(n, -1), predicted.reshape(n, -1)
        if observed.shape != predicted.shape:
            raise ValueError(
                f"Y has {observed.shape[1]} columns but the model predicts {predicted.shape[1]}. "
                "Pass curves on the training grid, or their locations."
            )
        sigma = self._sigma(predicted, grid, locations)
        return curve_scores(np.abs(observed - predicted) / sigma, sigma)

    def _sigma(self, predicted: Array, grid: Any, locations: Any) -> Array:
        if self._noise is None:
            raise ValueError("One training curve is too few to tell how large a residual is.")
        n = len(predicted)
        points = self._predictor.grid if grid is None else as_grid(grid)
        layout = Layout.of(points, None if locations is None else as_locations(locations, n), n)
        return self._noise(layout, predicted.reshape(n, -1))


def _plan(own: dict[str, Any]) -> tuple[FunctionalRegressor, list[dict[str, Any]], set[str]]:
    """The model with all that the user fixed, the user's candidates, and what is free."""
    fixed = {k: v for k, v in own.items() if k not in _SEARCH_ONLY and v is not None}
    free = {"lam", "gamma", "output_gamma"} - fixed.keys()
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


def _ranks(tuner: Tuner, best: Trial) -> dict[str, int]:
    """Ranks for the kernels that are too large to factor exactly."""
    data, ranks = tuner.data, {}
    spare = spare_doubles(data.X.size, data.Y.size, best.model.max_memory) / 3
    for name, count in (("n_components", len(data.X)), ("n_output_components", len(data.points))):
        searched = getattr(best.model, name)
        given = best.parameters.get(name) or getattr(tuner.template, name)
        if searched and not given and count > _MAX_EXACT:
            ranks[name] = max(searched, min(_FINAL_RANK, largest_rank(spare, 3 * count)))
    return ranks


def _findings(tuned: Tuned, sample: Sample) -> dict[str, Any]:
    """The fitted attributes that come from the out-of-fold residuals."""
    verdict, (n, m) = tuned.verdict, sample.Y.shape
    good = ~verdict.curves if verdict else np.zeros(n, dtype=bool)
    sizes, chances = (verdict.sizes, verdict.chances) if verdict else (sample.Y, np.zeros((n, m)))
    width = np.count_nonzero((~np.isnan(sizes)).any(axis=0))
    if sample.locations is not None:
        width = np.count_nonzero(~np.isnan(sizes)) / n
    return {
        "outlier_curves_": verdict.curves if verdict else good,
        "outlier_points_": chances > 0.5,
        "outlier_scores_": verdict.scores if verdict else np.full(n, np.nan),
        "_noise": verdict.noise if verdict else None,
        "_calibrations": calibrate(sizes[good], chances[good], width),
    }


def _results(trials: list[Trial]) -> dict[str, Any]:
    """The trials in the layout of scikit-learn's ``cv_results_``."""
    scores = -np.array([trial.errors for trial in trials])
    means = -np.array([trial.error for trial in trials])
    results: dict[str, Any] = {"params": [trial.parameters for trial in trials]}
    for name in dict.fromkeys(name for trial in trials for name in trial.parameters):
        values = [trial.parameters.get(name) for trial in trials]
        numeric = all(isinstance(value, (int, float)) for value in values)
        results[f"param_{name}"] = np.fromiter(values, dtype=float if numeric else object)
    results |= {f"split{k}_test_score": column for k, column in enumerate(scores.T)}
    return results | {
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1) if scores.size else means,
        "rank_test_score": 1 + (means[None] > means[:, None]).sum(axis=1),
    }
