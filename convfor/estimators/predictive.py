"""The questions that a self-tuned model answers about the whole distribution of a curve."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from convfor.data.labels import row_labels
from convfor.fit.cluster.arrays import blockwise
from convfor.numerics import Array, check_count, check_levels, check_number
from convfor.tuned.model import Query, TunedModel
from convfor.tuned.uncertainty.forecast import Forecast
from convfor.tuned.uncertainty.request import Request

if TYPE_CHECKING:
    from pandas import DataFrame


class Forecaster(ABC):
    """An estimator whose held-out residual curves say what errors a new curve may have."""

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
            Faults in it are ignored, and its good values come back as they are.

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
        query = Query(X, grid, locations, as_frame, groups, observed)
        return self._labelled(self._forecast(query).expected(), query)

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
        query = Query(X, grid, locations, as_frame, groups, observed)
        lower, upper = self._forecast(query).band(coverage, bool(pointwise))
        return self._labelled(lower, query), self._labelled(upper, query)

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
    ) -> Any:
        """Possible curves ŷ + σ·z, where z is a held-out residual curve over its own σ.

        The rows are drawn independently of each other.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed
            As in `predict`.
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
        query = Query(X, grid, locations, as_frame, groups, observed)
        samples = self._forecast(query).law.samples(n_samples, check_random_state(random_state))
        if not as_frame:
            return self._labelled(samples, query)
        import pandas as pd

        first = self._labelled(samples[:, 0], query)
        rows = first.index.repeat(n_samples)
        table = pd.DataFrame(samples.reshape(len(rows), -1), rows, first.columns)
        return table.set_index(
            pd.Index(np.arange(len(rows)) % n_samples, name="sample"), append=True
        )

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
    ) -> Any:
        """The curves q with P(y(θ) ≤ q(θ)) = level at each location θ. They never cross.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed
            As in `predict`.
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
        shares, query = check_levels(levels), Query(X, grid, locations, as_frame, groups, observed)
        quantiles = self._forecast(query).law.quantiles(shares).swapaxes(0, 1)
        if not as_frame:
            return self._labelled(quantiles, query)
        import pandas as pd

        tables = [self._labelled(each, query) for each in quantiles]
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
    ) -> tuple[Any, Any]:
        """An interval for one number of each curve, such as its total or its peak.

        Its ends are the quantiles (1 ∓ coverage) / 2 of that number, over all possible curves.

        Parameters
        ----------
        X, grid, locations, as_frame, groups, observed
            As in `predict`.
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
        check_number(coverage, "coverage", 0, 1, ends="()")
        if not callable(of):
            raise TypeError(f"of must be a function such as numpy.sum or numpy.max, got {of!r}.")
        forecast = self._forecast(Query(X, grid, locations, as_frame, groups, observed))
        lower, upper = forecast.law.interval(of, coverage)
        if not as_frame:
            return lower, upper
        import pandas as pd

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
    ) -> Array | DataFrame:
        """Curves with their gaps and faults filled in, from X and from the rest of each curve.

        Good values stay as they are.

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
            curves = Forecast(list(map(Request.of_training, self._models))).repaired()
            return self._as_trained(curves, as_frame)
        if X is None or Y is None:
            raise ValueError("Pass both X and Y, or nothing to repair the training curves.")
        forecast = Forecast(self._requests(Query(X, None, locations, False, groups, Y)))
        curves = self._as_given(forecast.repaired(), Y, locations).reshape(np.shape(Y))
        if not as_frame:
            return curves
        import pandas as pd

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

    def _requests(self, query: Query) -> list[Request]:
        return list(map(Request.of, self._models, self._queries(query)))

    def _forecast(self, query: Query) -> Forecast:
        for request in (requests := self._requests(query)):
            request.warn_if_ignored()
        return Forecast(requests)

    @property
    @abstractmethod
    def _models(self) -> list[TunedModel]:
        """The models of all outputs."""

    @abstractmethod
    def _queries(self, query: Query) -> list[Query]:
        """The part of a query that concerns each output."""

    @abstractmethod
    def _labelled(self, curves: Array, query: Query) -> Any:
        """A result of `Forecast` in the shape, and with the labels, that the query implies."""

    @abstractmethod
    def _as_given(self, curves: Array, Y: ArrayLike, locations: ArrayLike | None) -> Array:
        """A result for the entries of Y, in its own columns."""

    @abstractmethod
    def _as_trained(self, curves: Array, as_frame: bool) -> Any:
        """A result for the training rows, in the shape of the training Y."""
