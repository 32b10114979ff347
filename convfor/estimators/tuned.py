"""The estimator that tunes itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from convfor.data.sample import Sample
from convfor.data.tables import is_lazy
from convfor.estimators.base import CurveRegressor, curves_given
from convfor.estimators.regressor import FunctionalRegressor, recipe_of, with_fit
from convfor.estimators.self_tuning import SelfTuningRegressor
from convfor.fit.cluster.arrays import blockwise
from convfor.fit.cluster.rounds import refusal
from convfor.numerics import Array
from convfor.tuned.effects import inspection
from convfor.tuned.model import tuned
from convfor.tuned.procedure import Rows, Settings, Tuning, tune
from convfor.tuned.search.pattern import as_cv_results
from convfor.tuned.updating import LIMITS, read_later, update
from convfor.tuned.workers import tune_on_workers


class FunctionalRegressorCV(SelfTuningRegressor, CurveRegressor):
    """A `FunctionalRegressor` that tunes itself, masks outliers and gives prediction bands.

    Bad curves, stretches and points are found first, by a model of the noise, and are masked.
    A search then picks whatever is left at None, in scales taken from the data. The same model
    of the noise gives the bands.

    Parameters
    ----------
    loss : ConvexFunction or list of them, optional
        The loss, or candidates for it. By default ``Huber`` with a tuned threshold. Each
        `Parameter` without a value is tuned.
    param_grid : dict or list of dicts, optional
        Candidates for parameters of `FunctionalRegressor`, such as ``lam``, ``kernel`` or
        ``loss__kappa``. Every combination is tried, with the free parameters tuned for each.
    scoring : ConvexFunction or callable, optional
        What compares the candidates: a loss, or ``scoring(Y, predicted)``. Lower is better. By
        default a loss that is not symmetric scores itself, and others are scored robustly.
    cv : int, splitter or iterable of splits, default=5
        A number gives shuffled folds, or group folds if ``groups`` is passed to `fit`.
    mask_outliers : bool, "all", "report" or list of str, default=True
        Whatever is flagged is left out of the fit. *Faults* are also gaps in bands, samples and
        tests, and in X. Values that are only *unusual* count there as they were read. "all" takes
        those for faults too. A list names the kinds that are faults, among "sentinel", "stuck",
        "dropout", "unit" and "spike". "report" keeps everything in the fit. False looks for none.
    time_ordered : bool, optional
        Whether new rows come later than those of training. Bands are then calibrated on forecasts
        of later rows from earlier ones. By default this holds if the rows are labelled with dates,
        in any order, and have no ``groups``. With True, rows without dates must be oldest first,
        and candidates are scored by forecasts too.
    kernel : "auto", or as in `FunctionalRegressor`, default="auto"
        "auto" learns a kernel with a weight for each variable: see ``best_params_["kernel"]``.
    output_transform : "auto", None, "sqrt" or "log1p", default="auto"
        "auto" chooses among the others if Y is non-negative, by the error in Y's own units.
    lam, gamma, output_gamma : float, optional
        Give a value to fix it. With a ``gamma``, the kernel "auto" is "rbf".
    fit_intercept : bool or "constant", optional
        By default the search chooses between True and "constant".
    n_components, n_output_components : int, optional
        The kernels' ranks. Beyond 3,000 curves or locations a rank is chosen, and reported in
        ``best_params_``.
    output_kernel, grid, quadrature, n_basis, solver, tol, max_iter
        As in `FunctionalRegressor`.
    variables, constraints, cvxpy_solver, max_cvxpy_size, max_memory
        As in `FunctionalRegressor`.
    n_jobs : int, optional
        The number of joblib workers. It does not change the result.
    random_state : int or RandomState, optional
        Shuffles the folds. Without it they are shuffled the same way every time.
    verbose : bool, default=False
        Show the stage of the work, and count the fits.

    Attributes
    ----------
    best_estimator_ : FunctionalRegressor
        Fitted to all that was not masked.
    best_params_ : dict
    best_score_ : float
        Minus the cross-validated error of the best candidate.
    best_index_ : int
        The best candidate's row in ``cv_results_``.
    cv_results_ : dict of arrays
        The candidates of the final search, laid out as in ``GridSearchCV``.
    outlier_curves_ : ndarray of bool, of shape (n,)
    outlier_points_ : ndarray of bool, of shape (n, m)
        Bad points in the curves that are not flagged as a whole.
    outlier_inputs_ : ndarray of bool, of X's shape
        The flagged values of X. The faults among them were filled in, as gaps are.
    outlier_scores_ : ndarray of shape (n,)
        Each curve's out-of-fold residual over the usual one: about 1, and NaN for an empty curve.
    grid_, n_iter_, n_components_
        As in ``best_estimator_``.

    Examples
    --------
    >>> from convfor import FunctionalRegressorCV
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(60, 10, n_features=5, noise=0.1, random_state=0)
    >>> Y[3] = -999
    >>> model = FunctionalRegressorCV().fit(X[:40], Y[:40])
    >>> model.outlier_curves_.nonzero()[0], model.score(X[40:], Y[40:]) > 0.9
    (array([3]), True)
    """

    best_estimator_: FunctionalRegressor

    def __init__(
        self,
        loss: Any = None,
        *,
        param_grid: Any = None,
        scoring: Any = None,
        cv: Any = 5,
        mask_outliers: bool | str | Sequence[str] = True,
        time_ordered: bool | None = None,
        lam: float | None = None,
        kernel: Any = "auto",
        gamma: float | None = None,
        output_kernel: Any = "rbf",
        output_gamma: float | None = None,
        grid: ArrayLike | None = None,
        quadrature: Any = "uniform",
        variables: Any = None,
        fit_intercept: bool | str | None = None,
        output_transform: str | None = "auto",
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
        X: ArrayLike,
        Y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        trusted: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> Self:
        """Flag, mask, tune and refit. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X, Y, sample_weight, locations, y
            As in `FunctionalRegressor.fit`. With Dask arrays the search takes a sample of the
            rows, the workers flag and fit all of them, and the flags are lazy Dask arrays.
        groups : array-like of shape (n,), optional
            Each curve's subject or site. Every step then holds out whole groups, so the model and
            its bands are for a new group, unless `predict` is given a known one.
        trusted : array-like of bool, of shape (n,), optional
            Curves that are known to be good. Nothing in them is masked.

        Returns
        -------
        self

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(40, 10, n_features=5, noise=0.1, random_state=0)
        >>> Y[:2] += 9
        >>> model = FunctionalRegressorCV().fit(X, Y, trusted=[True] + 39 * [False])
        >>> model.outlier_curves_[:3]
        array([False,  True, False])
        """
        settings = self._settings
        Y = curves_given(Y, y)
        if is_lazy(X, Y, sample_weight):
            for name, given in {
                "locations": locations,
                "groups": groups,
                "trusted": trusted,
            }.items():
                if given is not None:
                    raise refusal(f"cannot take {name}")
            return self._fit_on_workers(settings, X, Y, sample_weight)
        sample, tables = self._read(X, Y, sample_weight, locations)
        rows = Rows.read(tables, sample, X, Y, groups, trusted)
        return self._keep_tuning(tune(settings, rows), settings.plan.fixed)

    def _fit_on_workers(
        self, settings: Settings, X: ArrayLike, Y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Self:
        """`fit` for Dask arrays: tune on a sample, and then fit all rows on the workers."""
        read = partial(self._read, locations=None)
        tuning, arrays, flags = tune_on_workers(settings, read, X, Y, sample_weight)
        best = _regressor(settings.plan.fixed | tuning.parameters).fit(*arrays)
        model = replace(tuning.model, tables=best._model.tables, predictor=best._model.predictor)
        return self._keep(model, _attributes(tuning, best, flags))

    def update(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        trusted: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Add newer curves without tuning again. If this fails, the model stays as it was.

        The new curves are forecast and flagged first. Then the model is refitted to old and new
        with ``best_params_``, and the bands are calibrated again. ``outlier_curves_`` and its
        like grow by the new rows.

        Where each date, or each date of a group, has one row, the date names the row: what is
        given again replaces the old value, and all else is kept. Where dates repeat, the inputs
        must agree too. Only a negative value, under a transform that the search chose, makes it
        search again.

        Parameters
        ----------
        X, Y, sample_weight, locations, trusted, groups
            As in `fit`, for the new curves alone.

        Returns
        -------
        self

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(43, 10, n_features=5, noise=0.1, random_state=0)
        >>> Y[41] += 9
        >>> model = FunctionalRegressorCV(time_ordered=True).fit(X[:40], Y[:40])
        >>> model.update(X[40:], Y[40:]).outlier_curves_[40:]
        array([False,  True, False])
        """
        if tuned(self).precomputed:
            raise ValueError(
                "With kernel='precomputed', update lacks the kernel among the new inputs. Call "
                "fit on the Gram matrix of all inputs, with best_params_ fixed to save the search."
            )
        best = self.best_estimator_
        earlier = Tuning(tuned(self), self.best_params_, recipe_of(best), best._basis)
        earlier.model.whole("update")
        rows = read_later(earlier.model, X, Y, sample_weight, locations, groups, trusted)
        arguments = {"sample_weight": sample_weight, "trusted": trusted}
        omitted = [name for name, value in arguments.items() if value is None]
        settings = self._settings
        tuning = update(settings, earlier, rows, omitted)
        if tuning.selection:  # it had to search again
            return self._keep_tuning(tuning, settings.plan.fixed)
        limits = {name: getattr(tuning.recipe, name) for name in LIMITS}
        return self._keep_tuning(tuning, best.get_params(deep=False) | limits)

    @blockwise()
    def outlier_score(
        self, X: ArrayLike, Y: ArrayLike, locations: ArrayLike | None = None
    ) -> Array:
        """Score new pairs as ``outlier_scores_`` does: the median of |y − ŷ| / σ, scaled to 1.

        Parameters
        ----------
        X, Y, locations
            As in `fit`.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(42, 10, n_features=5, noise=0.1, random_state=0)
        >>> model = FunctionalRegressorCV().fit(X[:40], Y[:40])
        >>> model.outlier_score(X[40:], Y[40:] + [[0], [3]]) > 4
        array([False,  True])
        """
        model = tuned(self)
        sample = model.sample(X, Y, None, locations)
        predicted = model.predictor(sample.X, sample.domain)
        return model.bands.scores(sample.X, sample.Y, sample.domain, predicted)

    @blockwise()
    def novelty(self, X: ArrayLike) -> Array:
        """How far each input is from the training inputs: about 1 for an ordinary one.

        It is the mean distance to the five nearest training inputs, over the median of that
        distance among the training inputs themselves. Each variable is standardised first.

        Parameters
        ----------
        X
            As in `predict`.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(41, 10, n_features=5, noise=0.1, random_state=0)
        >>> FunctionalRegressorCV().fit(X[:40], Y[:40]).novelty([X[40], X[40] + 9]) > 3
        array([False,  True])
        """
        return tuned(self).novelty(X)

    def outliers(self) -> pd.DataFrame:
        """The faults and unusual stretches of the training tables, one to a line.

        Returns
        -------
        DataFrame
            ``row`` is the curve's label and ``position`` its number. ``from`` and ``to`` are the
            first and the last flagged location, and ``points`` counts the values between them.
            ``score`` is their residual over the usual one, ``reason`` says in words what was
            seen, and ``masked`` whether the fit left them out. ``kind`` is the kind of outlier,
            ``fault`` is False if it is only unusual, and ``variable`` is its input, or None in Y.

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(40, 10, n_features=5, noise=0.1, random_state=0)
        >>> Y[7, 2:8] = 0
        >>> model = FunctionalRegressorCV(grid=range(10)).fit(X, Y)
        >>> model.outliers()[["row", "from", "to", "reason", "masked"]]
           row  from   to           reason  masked
        0    7   2.0  7.0  dropout to zero    True
        """
        model = tuned(self)
        table = model.findings()
        table["position"] = model.record.sample.ids[table["position"]]  # as the user gave the rows
        return table.sort_values("position", kind="stable", ignore_index=True)

    @property
    def _settings(self) -> Settings:
        """What the parameters ask of the procedure."""
        return Settings.of(self.get_params(deep=False))

    def _shares(self, sample: Sample) -> list[Array]:
        """Each term's share of a sample's residuals, under the loss that the search chose."""
        if self.best_params_.get("output_transform"):  # the user did not rule out negative values
            sample = replace(sample, Y=np.maximum(sample.Y, 0))
        return inspection.shares(self._model.predictor, self.best_estimator_.loss, sample)

    def _keep_tuning(self, tuning: Tuning, fixed: dict[str, Any]) -> Self:
        """Take on the result of `tune` or `update`. ``fixed`` holds what it did not choose."""
        assert tuning.fit is not None
        model = tuning.model
        best = _regressor(fixed | tuning.parameters)
        with_fit(best, tuning.fit, model.tables)._basis = tuning.basis
        as_given = model.record.given_order
        best.dual_coef_ = best.dual_coef_[as_given]
        best.support_ = np.flatnonzero(best.dual_coef_.any(axis=1))
        flags = model.record.faults[as_given]
        scores = model.bands.scores_of(model.record)[as_given]
        inputs = model.in_given_columns(model.record.input_flags.kinds[as_given] > 0)
        found = (flags.curves, flags.points, scores, inputs)
        return self._keep(model, _attributes(tuning, best, found))


def _regressor(parameters: dict[str, Any]) -> FunctionalRegressor:
    """An unfitted `FunctionalRegressor` with copies of these parameters."""
    return clone(FunctionalRegressor().set_params(**parameters))


def _attributes(
    tuning: Tuning, best: FunctionalRegressor, found: Sequence[object]
) -> dict[str, Any]:
    """The fitted attributes. After an update with no search, the last search's stay as they are."""
    names = ("outlier_curves_", "outlier_points_", "outlier_scores_", "outlier_inputs_")
    attributes: dict[str, Any] = {
        **dict(zip(names, found, strict=True)),
        "best_estimator_": best,
        "best_params_": tuning.parameters,
        "n_iter_": best.n_iter_,
        "n_components_": best.n_components_,
    }
    if tuning.selection:
        winner = tuning.selection.best
        trials = tuning.selection.trials
        attributes["best_score_"] = -winner.error
        attributes["best_index_"] = [trial is winner for trial in trials].index(True)
        attributes["cv_results_"] = as_cv_results(trials)
    return attributes
