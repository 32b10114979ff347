"""What all estimators of curves share: scikit-learn's conventions, prediction and saving."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from .. import cluster, io
from ..domain import Domain
from ..fitting import Predictor
from ..fitting.memory import check_data_size
from ..fitting.recipe import with_loss_fields
from ..kernels import Kernel
from ..metrics import pooled_r2
from ..numerics import Array
from ..tables import Sample, TableSchema, check_alignment, read_sample
from .explaining import ExplainingMixin


class CurveRegressor(ExplainingMixin, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor whose ``fit`` leaves a `Predictor`, and what it learned of the user's tables."""

    kernel: Any
    grid: Any
    quadrature: Any
    variables: Any
    max_memory: float

    # A curve without its locations means nothing, so they are routed without being asked for.
    __metadata_request__fit = {"locations": True}
    __metadata_request__predict = {"locations": True}
    __metadata_request__score = {"locations": True}

    def predict(
        self, X: Any, grid: Any = None, locations: Any = None, *, as_frame: bool = False
    ) -> Any:
        """Predict a curve for each row of X.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, n_features)
            With ``kernel="precomputed"``, the kernel between the new and the training inputs.
        grid : array-like of shape (m,) or (m, d), optional
            Any locations in the domain, as numbers or times; by default those of training.
        locations : array-like of shape (n, m) or (n, m, d), optional
            Each curve's own locations, padded with NaN.
        as_frame : bool, default=False
            Return a pandas DataFrame with X's row labels and Y's column labels.

        Returns
        -------
        ndarray of shape (n, m), or (n,) for a model fitted to a vector
            If X is a Dask array, so is the result, and nothing is computed yet.

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> model = FunctionalRegressor(grid=[0, 10]).fit([[0]], [[1, 3]])
        >>> model.predict([[0]], grid=[0, 5, 10])
        array([[1., 2., 3.]])
        """
        if cluster.is_lazy(X):
            return self._predict_lazily(X, grid, locations, as_frame)
        inputs, domain = self._read_query(X, grid, locations)
        curves = self._predictor(inputs, domain)
        return self._labelled(curves, X, grid, locations, as_frame)

    def score(
        self,
        X: Any,
        Y: Any = None,
        sample_weight: Any = None,
        locations: Any = None,
        *,
        y: Any = None,
    ) -> float:
        """R² = 1 − Σ (y − ŷ)² / Σ (y − ȳ)², pooled over the observed entries of Y.

        ȳ is the mean of all those entries, so predicting the typical curve already scores above 0.

        Parameters
        ----------
        X, Y, sample_weight, locations, y
            As in ``fit``.

        Returns
        -------
        float

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> FunctionalRegressor().fit([[0]], [[1, 3]]).score([[0]], [[1, 5]])
        0.5
        """
        check_is_fitted(self)
        Y = curves_given(Y, y)
        if cluster.is_lazy(X, Y, sample_weight):
            return cluster.score(partial(self.predict, locations=locations), X, Y, sample_weight)
        sample = self._tables.sample(X, Y, sample_weight, locations)
        predicted = self._predictor(sample.X, sample.domain)
        return pooled_r2(sample.Y, predicted, sample_weight=sample.sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `convfor.load` reads.

        The file holds arrays and JSON, never a pickle. It replaces an old one atomically, and
        keeps that one's permissions.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        TypeError
            If the model holds Python code: a callable kernel, a generator, or a user's own atom.

        Examples
        --------
        >>> import tempfile
        >>> from convfor import FunctionalRegressor
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     FunctionalRegressor().fit([[0]], [[1, 2]]).save(f"{folder}/model.convfor")
        """
        check_is_fitted(self)
        io.save(self, path)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``loss__kappa`` and its like replace the loss, which is immutable.

        Examples
        --------
        >>> from convfor import FunctionalRegressor, Huber
        >>> FunctionalRegressor(Huber(1)).set_params(loss__kappa=0.2).loss
        Huber(kappa=0.2, p=1)
        """
        return super().set_params(**with_loss_fields(self.loss, params))

    def _read(
        self, X: Any, Y: Any, sample_weight: Any, locations: Any
    ) -> tuple[Sample, TableSchema]:
        """Check the arguments of ``fit`` against each other and against the parameters."""
        if cluster.is_lazy(X, Y, sample_weight, locations):
            raise ValueError(
                "Only FunctionalRegressor's fit, predict and score take Dask arrays. Pass a sample "
                "in memory here, such as X[::1000].compute(), and then fit on everything."
            )
        check_data_size(X, Y, self.max_memory)
        return read_sample(
            X,
            Y,
            sample_weight,
            locations,
            grid=self.grid,
            quadrature=self.quadrature,
            variables=self.variables,
            precomputed=_is_named(self.kernel, "precomputed"),
            as_numbers=not (isinstance(self.kernel, Kernel) or _is_named(self.kernel, "auto")),
        )

    def _predict_lazily(self, X: Any, grid: Any, locations: Any, as_frame: bool) -> Any:
        check_is_fitted(self)
        if locations is not None or as_frame:
            raise ValueError(
                "Predictions for a Dask array are a Dask array on one grid. Leave out locations "
                "and as_frame, or call .compute() on X."
            )
        tables = self._tables
        curves = cluster.predict(self._predictor, tables.inputs, X, tables.domain(1, grid))
        return self._labelled(curves, X, grid, None, False)

    def _read_query(self, X: Any, grid: Any, locations: Any) -> tuple[Array, Domain]:
        """New inputs, and where to predict their curves."""
        check_is_fitted(self)
        check_alignment(X=X, locations=locations)
        inputs = self._tables.inputs(X)
        return inputs, self._tables.domain(len(inputs), grid, locations)

    def _labelled(self, curves: Array, X: Any, grid: Any, locations: Any, as_frame: bool) -> Any:
        """Curves in the shape, and with the labels, that the user's call implies."""
        if as_frame:
            return self._tables.frame(curves, X, grid, locations)
        vector = (
            self._tables.flat and grid is None if locations is None else np.ndim(locations) == 1
        )
        return curves[:, 0] if vector else curves

    def _keep(self, tables: TableSchema, predictor: Predictor, attributes: dict[str, Any]) -> Self:
        """Take on the result of a fit. Nothing changes before this, so a failure loses nothing."""
        grid = None if tables.default_grid is None else tables.default_grid.points.copy()
        self.__dict__.pop("feature_names_in_", None)
        if tables.feature_names is not None:
            self.feature_names_in_ = np.array(tables.feature_names, dtype=object)
        self.n_features_in_ = tables.n_features
        self.grid_ = grid[:, 0] if grid is not None and grid.shape[1] == 1 else grid
        self.__dict__.update(attributes, _tables=tables, _predictor=predictor)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = _is_named(self.kernel, "precomputed")
        return tags


def curves_given(Y: Any, y: Any) -> Any:
    """The curves, under their own name or under scikit-learn's."""
    if Y is not None and y is not None:
        raise TypeError("Pass the curves once, as Y or as y.")
    return y if Y is None else Y


def _is_named(kernel: Any, name: str) -> bool:
    return isinstance(kernel, str) and kernel == name
