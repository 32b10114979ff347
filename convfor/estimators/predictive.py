"""The questions that a self-tuned model answers about the whole distribution of a curve."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from convfor.data.labels import check_alignment, row_labels
from convfor.data.notice import collected
from convfor.data.outputs import OutputLayout
from convfor.data.rows import dates_of, read_row_labels
from convfor.fit.cluster.arrays import blockwise
from convfor.fit.memory import check_result_size
from convfor.numerics import Array, check_count, check_levels
from convfor.tuned.model import TunedModel, tuned
from convfor.tuned.uncertainty.distribution import Distribution
from convfor.tuned.uncertainty.prediction import (
    Prediction,
    prediction_of,
    read_exposure,
    read_rows,
    training_prediction,
    warn_of_ignored_rows,
    warn_of_unseen_locations,
)


class PredictiveMixin:
    """The views of the predictive distribution, for an estimator of one output or of several."""

    @blockwise()
    def predict(
        self,
        X: ArrayLike,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        as_frame: bool = False,
        groups: ArrayLike | None = None,
        observed: ArrayLike | None = None,
    ) -> Any:
        """Predict a curve for each row of X. It warns of inputs far outside those of training.

        Parameters
        ----------
        X, grid, locations, as_frame
            As in `FunctionalRegressor.predict`.
        groups : array-like of shape (n,), optional
            A group that training had gets its own curve. Any other is a new one.
        observed : array-like or DataFrame like Y, optional
            What is known of the curves so far, with NaN elsewhere. The rest is conditioned on it.
            Faults in it are ignored, and its other values come back as they are. Beside ``grid``
            it may have its own ``locations``, or columns that are labelled with them.

        Returns
        -------
        ndarray of shape (n, m), or (n,) for a model fitted to a vector

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(41, 10, n_features=5, noise=0.1, random_state=0)
        >>> morning = np.where(np.arange(10) < 5, Y[40:], np.nan)
        >>> day = FunctionalRegressorCV().fit(X[:40], Y[:40]).predict(X[40:], observed=morning)
        >>> bool((day[:, :5] == Y[40:, :5]).all())
        True
        """
        law = self._distribution(X, grid, locations, groups, observed, plain=observed is None)
        return self._labelled(law.point(), law, X, grid, locations, as_frame)

    @blockwise()
    def predict_band(
        self,
        X: ArrayLike,
        coverage: float = 0.9,
        pointwise: bool = False,
        *,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        as_frame: bool = False,
        groups: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """A band [ŷ − q·σ₋, ŷ + q·σ₊] that holds a whole new curve with probability ``coverage``.

        σ₋ and σ₊ are the sizes of residuals below and above the prediction. They depend on the
        location, the predicted level and the input. q is calibrated on held-out residuals.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed
            As in `predict`.
        coverage : float, default=0.9
        pointwise : bool, default=False
            Hold that share of the points, instead of that share of whole curves.
        exposure : array-like of shape (n,) or (n, m), optional
            Under a likelihood, what ``sample_weight`` is in ``fit``: the time or the number of
            trials behind each rate. Without it, the band holds over all exposures of training.

        Returns
        -------
        lower, upper : ndarray of the shape that `predict` returns

        Raises
        ------
        ValueError
            If there were too few training curves for this coverage. Too few groups only warn.

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(240, 10, n_features=5, noise=0.1, random_state=0)
        >>> lower, upper = FunctionalRegressorCV().fit(X[:40], Y[:40]).predict_band(X[40:])
        >>> bool(((lower <= Y[40:]) & (Y[40:] <= upper)).all(axis=1).mean() > 0.8)
        True
        """
        plain = observed is None and exposure is None
        law = self._distribution(X, grid, locations, groups, observed, exposure, 2, plain)
        edges = law.band(coverage, bool(pointwise))
        lower, upper = (self._labelled(edge, law, X, grid, locations, as_frame) for edge in edges)
        return lower, upper

    @blockwise()
    def sample(
        self,
        X: ArrayLike,
        n_samples: int = 100,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        *,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        as_frame: bool = False,
        groups: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Any:
        """Possible curves ŷ + σ·z, where z is a held-out residual curve over its own σ.

        A few go beyond the past, so that rare events have a chance. In time order, the rows are
        taken as consecutive, and sample k of all of them is one course of events.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed, exposure
            As in `predict` and `predict_band`.
        n_samples : int, default=100
        random_state : int, RandomState or Generator, optional

        Returns
        -------
        ndarray of shape (n, n_samples, m)
            As a frame, it has a line for each row and sample.

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(43, 10, n_features=5, noise=0.1, random_state=0)
        >>> FunctionalRegressorCV().fit(X[:40], Y[:40]).sample(X[40:], 500).shape
        (3, 500, 10)
        """
        check_count(n_samples or 0, "n_samples")
        if isinstance(random_state, np.random.Generator):
            random_state = np.random.RandomState(random_state.bit_generator)
        law = self._distribution(X, grid, locations, groups, observed, exposure, n_samples)
        dates = dates_of(read_row_labels(X, observed))
        steps = None if dates is None else np.unique(dates, return_inverse=True)[1]
        samples = Distribution(law.outputs, steps).samples(
            n_samples, check_random_state(random_state)
        )
        if not as_frame:
            return self._labelled(samples, law, X, grid, locations, False)
        first = self._labelled(samples[:, 0], law, X, grid, locations, True)
        rows = first.index.repeat(n_samples)
        numbers = pd.Index(np.arange(len(rows)) % n_samples, name="sample")
        table = pd.DataFrame(samples.reshape(len(rows), -1), rows, first.columns)
        return table.set_index(numbers, append=True)

    @blockwise(axis=1)
    def predict_quantiles(
        self,
        X: ArrayLike,
        levels: ArrayLike,
        *,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        as_frame: bool = False,
        groups: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Any:
        """The curves q with P(y(θ) ≤ q(θ)) = level at each location θ. They never cross.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed, exposure
            As in `predict` and `predict_band`.
        levels : array-like of numbers between 0 and 1

        Returns
        -------
        ndarray of shape (len(levels), n, m)
            As a frame, it has a line for each level and row.

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(43, 10, n_features=5, noise=0.1, random_state=0)
        >>> model = FunctionalRegressorCV().fit(X[:40], Y[:40])
        >>> low, high = model.predict_quantiles(X[40:], [0.1, 0.9])
        >>> bool((low < high).all())
        True
        """
        shares = check_levels(levels)
        law = self._distribution(X, grid, locations, groups, observed, exposure, len(shares))
        quantiles = law.quantiles(shares).swapaxes(0, 1)
        if not as_frame:
            return self._labelled(quantiles, law, X, grid, locations, False)
        tables = [self._labelled(each, law, X, grid, locations, True) for each in quantiles]
        return pd.concat(tables, keys=shares.tolist(), names=["level"])

    @blockwise()
    def predict_interval(
        self,
        X: ArrayLike,
        of: Callable[..., Array],
        coverage: float = 0.9,
        *,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        as_frame: bool = False,
        groups: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """An interval for one number of each curve, such as its total or its peak.

        Its ends are the quantiles (1 ∓ coverage) / 2 of that number, over all possible curves.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed, exposure
            As in `predict` and `predict_band`.
        of : callable
            It is called as ``of(curves, axis=-1)``, as ``numpy.sum`` and ``numpy.max`` can be.
            Several outputs stand side by side in ``curves``, in the order of ``outputs_``.
        coverage : float, default=0.9

        Returns
        -------
        lower, upper : ndarray of shape (n,), or Series

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(240, 10, n_features=5, noise=0.1, random_state=0)
        >>> model = FunctionalRegressorCV().fit(X[:40], Y[:40])
        >>> lower, upper = model.predict_interval(X[40:], np.sum)
        >>> bool(np.mean((lower <= Y[40:].sum(axis=1)) & (Y[40:].sum(axis=1) <= upper)) > 0.75)
        True
        """
        if not callable(of):
            raise TypeError(f"of must be a function such as numpy.sum or numpy.max, got {of!r}.")
        law = self._distribution(X, grid, locations, groups, observed, exposure)
        lower, upper = law.interval(of, coverage)
        if not as_frame:
            return lower, upper
        rows = row_labels(X)
        return pd.Series(lower, rows, name="lower"), pd.Series(upper, rows, name="upper")

    @blockwise()
    def repair(
        self,
        X: ArrayLike | None = None,
        Y: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        as_frame: bool = False,
    ) -> Array | pd.DataFrame:
        """Curves with their gaps and faults filled in, from X and from the rest of each curve.

        All other values stay as they are, even unusual ones.

        Parameters
        ----------
        X, Y, locations : optional
            As in ``fit``. By default the training curves are repaired.
        groups, as_frame
            As in `predict`.

        Returns
        -------
        ndarray of Y's shape

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(40, 10, n_features=5, noise=0.1, random_state=0)
        >>> dirty = Y.copy()
        >>> dirty[3, 2:5], dirty[7, 6] = np.nan, -999
        >>> bool(np.abs(FunctionalRegressorCV().fit(X, dirty).repair() - Y).max() < 0.5)
        True
        """
        if X is None and Y is None and locations is None and groups is None:
            training = [training_prediction(model) for model in self._models]
            return self._as_trained(Distribution(training).repaired(), as_frame)
        if X is None or Y is None:
            raise ValueError("Pass both X and Y, or nothing to repair the training curves.")
        law = self._distribution(X, None, locations, groups, Y, repairing=True)
        curves = Distribution([output.source or output for output in law.outputs]).repaired()
        layout = self._outputs
        if layout:
            curves = curves[:, layout.order[layout.places(Y, "Y")]]
        else:
            curves = self._models[0].tables.y.as_given(curves, Y, locations)
        curves = curves.reshape(np.shape(Y))
        if not as_frame:
            return curves
        rows = row_labels(X if row_labels(Y) is None else Y)
        return pd.DataFrame(curves, rows, getattr(Y, "columns", None))

    @property
    def residuals_(self) -> Array:
        """Each training curve less its prediction by a fit without it, in Y's units.

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(60, 10, n_features=5, noise=0.1, random_state=0)
        >>> FunctionalRegressorCV().fit(X, Y).residuals_.shape
        (60, 10)
        """
        records = [model.whole("residuals_") for model in self._models]
        return self._as_trained(np.hstack([r.sample.Y - r.predicted for r in records]), False)

    @property
    def _estimators(self) -> list[Any]:
        """The fitted estimator of each output."""
        check_is_fitted(self)
        return getattr(self, "estimators_", [self])

    @property
    def _models(self) -> list[TunedModel]:
        return [tuned(estimator) for estimator in self._estimators]

    @property
    def _outputs(self) -> OutputLayout | None:
        """Which output each column of Y belongs to, if there are several."""
        return getattr(self, "_layout", None)

    def _parts(self, table: Any, name: str) -> list[Any]:
        """Each output's part of an argument: its columns of a table, or its entry in ``grid``."""
        layout = self._outputs
        if layout is None:
            return [table]
        if name == "grid" and isinstance(table, Mapping):
            unknown = table.keys() - set(layout.names)
            if unknown:
                raise ValueError(
                    f"grid names {unknown.pop()!r}, but the outputs are {layout.names}."
                )
            return [table.get(output) for output in layout.names]
        for_all = name == "grid" or (name == "exposure" and np.shape(table)[1:] <= (1,))
        return [table] * len(layout.names) if for_all else layout.parts(table, name)

    def _distribution(
        self,
        X: Any,
        grid: Any,
        locations: Any,
        groups: Any,
        observed: Any,
        exposure: Any = None,
        count: int = 1,
        plain: bool = False,
        repairing: bool = False,
    ) -> Distribution:
        """Read the user's tables, for ``count`` curves of each row.

        A ``plain`` question needs no training data.
        """
        models = self._models
        if not plain:
            models[0].check_kept()
        check_alignment(X=X, groups=groups, observed=observed, exposure=exposure)
        given = {"grid": grid, "locations": locations, "observed": observed, "exposure": exposure}
        parts = zip(
            models, *(self._parts(table, name) for name, table in given.items()), strict=True
        )
        labels = read_row_labels(X, observed) if any(model.change for model in models) else None
        outputs: list[Prediction] = []
        width = 0
        for model, its_grid, its_locations, its_observed, its_exposure in parts:
            with collected() if outputs else nullcontext():  # all outputs share X and its warnings
                sample, domain = read_rows(model, X, its_grid, its_locations, its_observed)
                numbers = model.group_numbers(groups, len(sample.X))
            width += domain.width
            check_result_size(
                f"A result of {len(sample.X):,} rows, {count:,} curves a row and {width:,} points",
                (len(sample.X), count + 4, width),
                self._estimators[0].max_memory,
                "ask for fewer rows or locations, or for fewer curves (n_samples or levels)",
                copies=2,
            )
            rates = read_exposure(model, its_exposure, (len(sample.X), domain.width))
            outputs.append(prediction_of(model, sample, numbers, domain, rates, labels=labels))
            if not repairing:
                warn_of_ignored_rows(sample, outputs[-1])
            if count > 1 or not (plain or repairing):
                warn_of_unseen_locations(model, domain)
        return Distribution(outputs)

    def _labelled(
        self, curves: Array, law: Distribution, X: Any, grid: Any, locations: Any, as_frame: bool
    ) -> Any:
        """A result of the distribution, in the shape and with the labels that the call implies."""
        locations = locations if grid is None else None  # beside a grid, they are of ``observed``
        layout = self._outputs
        models = self._models
        if layout is None:
            return models[0].labelled(curves, X, grid, locations, as_frame)
        like_y = grid is None and (locations is not None or not models[0].tables.y.own_locations)
        if not as_frame:
            return curves[..., layout.order] if like_y else curves
        ends = np.cumsum([output.domain.width for output in law.outputs])
        places = self._parts(grid, "grid"), self._parts(locations, "locations")
        parts = zip(models, np.hsplit(curves, ends[:-1]), *places, strict=True)
        frames = [model.labelled(part, X, at, own, True) for model, part, at, own in parts]
        return layout.frame(frames, like_y)

    def _as_trained(self, curves: Array, as_frame: bool) -> Any:
        """A result for the rows of the record, in the order and the shape of the training Y."""
        layout = self._outputs
        first = self._models[0]
        order = first.record.given_order
        curves = curves[order][:, layout.order] if layout else curves[order]
        if not as_frame:
            return curves[:, 0] if first.tables.y.flat and not layout else curves
        rows = pd.Index(list(first.record.labels[order]))
        schemas = [model.tables.y for model in self._models]
        widths = [model.record.predicted.shape[1] for model in self._models]
        columns = [
            pd.RangeIndex(width) if schema.own_locations else schema.columns()
            for schema, width in zip(schemas, widths, strict=True)
        ]
        if layout:
            columns = [layout.frame([pd.DataFrame(columns=c) for c in columns], True).columns]
        return pd.DataFrame(curves, rows, columns[0])
