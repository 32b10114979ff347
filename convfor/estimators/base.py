"""What all estimators of curves share: scikit-learn's conventions, prediction and saving."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from convfor.data.sample import Sample, TableSchema, read_sample
from convfor.data.tables import is_lazy
from convfor.fit.cluster import arrays
from convfor.fit.cluster.arrays import blockwise
from convfor.fit.cluster.rounds import refusal
from convfor.fit.memory import check_data_size, check_result_size
from convfor.fit.recipe import with_loss_fields
from convfor.io import archive
from convfor.metrics import pooled_r2
from convfor.numerics import Array, check_count
from convfor.tuned.effects import inspection
from convfor.tuned.model import FittedModel, fitted


class CurveRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor whose ``fit`` leaves a `FittedModel`. It reads tables, and puts labels back."""

    _model: FittedModel
    loss: Any
    kernel: Any
    grid: Any
    quadrature: Any
    variables: Any
    max_memory: float

    # A curve without its locations means nothing, so they are routed without being asked for.
    __metadata_request__fit = {"locations": True}
    __metadata_request__predict = {"locations": True}
    __metadata_request__score = {"locations": True}

    @blockwise()
    def predict(
        self,
        X: ArrayLike,
        grid: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        as_frame: bool = False,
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
        model = fitted(self)
        inputs, domain = model.read(X, grid, locations)
        self._check_result(len(inputs), domain.width)
        return model.labelled(model.predictor(inputs, domain), X, grid, locations, as_frame)

    def score(
        self,
        X: ArrayLike,
        Y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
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
        model = fitted(self)
        Y = curves_given(Y, y)
        if is_lazy(X, Y, sample_weight):
            if locations is not None:
                raise refusal("needs a common grid in place of locations")
            return arrays.score(model.predictor, model.sample, X, Y, sample_weight)
        sample = model.sample(X, Y, sample_weight, locations)
        predicted = model.predictor(sample.X, sample.domain)
        return pooled_r2(sample.Y, predicted, sample_weight=sample.given_weights)

    def importance(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        locations: ArrayLike | None = None,
        *,
        n_repeats: int = 5,
        random_state: int | np.random.RandomState = 0,
    ) -> pd.DataFrame:
        """How much each variable matters at each location.

        It is the rise in the mean of (y − ŷ)² when the rows of that whole variable are shuffled.
        Pass curves that the model has not seen, to learn what matters for new ones.

        Parameters
        ----------
        X, Y, locations
            As in ``fit``.
        n_repeats : int, default=5
            The number of shuffles to average.
        random_state : int or RandomState, default=0

        Returns
        -------
        DataFrame
            One row a variable and one column a location, in the squared units of Y. Curves with
            their own locations are gathered at up to 20 of them.

        Examples
        --------
        >>> import pandas as pd
        >>> from convfor import FunctionalRegressor
        >>> X = pd.DataFrame({"sun": [0, 1, 0, 1], "wind": [0, 0, 1, 1]})
        >>> Y = pd.DataFrame({"noon": 5 * X.sun, "night": 2 * X.wind})
        >>> model = FunctionalRegressor(output_kernel="identity").fit(X, Y)
        >>> model.importance(X, Y).idxmax().to_dict()
        {'noon': 'sun', 'night': 'wind'}
        """
        check_count(n_repeats or 0, "n_repeats")
        sample = fitted(self).sample(X, Y, None, locations)
        return inspection.importance(self._model, sample, n_repeats, random_state)

    def effect(
        self, X: ArrayLike, variable: Hashable, grid: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The mean predicted curve as one variable is set to each of its typical values.

        The mean is over the rows of X, whose other variables stay as they are. A category takes
        each level. A number takes each value if it has up to seven, and otherwise five quantiles
        from 10 % to 90 %. An input curve takes the mean curve of each fifth of X by level.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, n_features)
        variable : label
            Its name; in a plain array, the number of its column.
        grid : array-like, optional
            As in ``predict``.

        Returns
        -------
        DataFrame
            One row a value (of an input curve, its mean level) and one column a location.

        Examples
        --------
        >>> import pandas as pd
        >>> from convfor import FunctionalRegressor
        >>> X = pd.DataFrame({"day": ["work", "rest", "work", "rest"]})
        >>> Y = pd.DataFrame({"am": [8, 2, 8, 2], "pm": [4, 6, 4, 6]})
        >>> FunctionalRegressor(output_kernel="identity").fit(X, Y).effect(X, "day").round(1)
               am   pm
        day
        rest  2.0  6.0
        work  8.0  4.0
        """
        if grid is not None:  # each value predicts all rows
            self._check_result(np.shape(X)[0], fitted(self).tables.y.domain(1, grid).width)
        return inspection.effect(fitted(self), X, variable, grid)

    @property
    def coef_(self) -> Array:
        """The coefficient surface β of a linear kernel: ŷ(θ_j) = ŷ₀(θ_j) + Σ_k β_jk·x_k.

        It has a row for each location of ``grid_``, and a column for each column of X, or for
        each level of a category. With an ``output_transform`` it is on the transformed scale.

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> model = FunctionalRegressor(kernel="linear", lam=1e-9)
        >>> model.fit([[0], [1], [2]], [[1, 0], [3, -1], [5, -2]]).coef_.round(3)
        array([[ 2.],
               [-1.]])
        """
        return inspection.coefficients(fitted(self))

    def decompose(
        self, X: ArrayLike, Y: ArrayLike, locations: ArrayLike | None = None
    ) -> tuple[Array, ...]:
        """Each term's share of the residuals, in the cheapest split under the loss f □ g □ ….

        Under ``SquaredNorm() | 0.1 * Norm(1)``, for example, the shares are noise and spikes.

        Parameters
        ----------
        X, Y, locations
            As in ``fit``.

        Returns
        -------
        tuple of ndarray, each of Y's shape
            One for each term, in the order written, with NaN at gaps. They sum to
            ``Y - predict(X)``, or with an ``output_transform`` to the residuals on its scale.
            Under a likelihood, a term's share is how far it moves the mean.

        Examples
        --------
        >>> from convfor import FunctionalRegressor, Huber
        >>> model = FunctionalRegressor(Huber(1)).fit([[0]], [[0, 0, 0]])
        >>> noise, spikes = model.decompose([[0]], [[0.5, 9, -0.25]])
        >>> noise, spikes
        (array([[ 0.5 ,  1.  , -0.25]]), array([[0., 8., 0.]]))
        """
        tables = fitted(self).tables
        shares = self._shares(self._model.sample(X, Y, None, locations))
        return tuple(
            tables.y.as_given(share, Y, locations).reshape(np.shape(Y)) for share in shares
        )

    def _shares(self, sample: Sample) -> list[Array]:
        """Each term's share of a sample's residuals."""
        return inspection.shares(self._model.predictor, self.loss, sample)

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
        archive.save(self, path)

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
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None,
        locations: ArrayLike | None,
    ) -> tuple[Sample, TableSchema]:
        """Check the arguments of ``fit`` against each other and against the parameters."""
        check_data_size(X, Y, self.max_memory)
        return read_sample(
            X,
            Y,
            sample_weight,
            locations,
            grid=self.grid,
            quadrature=self.quadrature,
            variables=self.variables,
            precomputed=self._precomputed,
            admit=lambda encoded: check_data_size(encoded, Y, self.max_memory),
        )

    @property
    def _precomputed(self) -> bool:
        """Whether X is a Gram matrix."""
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _check_result(self, n: int, m: int) -> None:
        """Refuse to predict more than ``max_memory`` holds."""
        what = f"A result of {n:,} rows and {m:,} locations"
        check_result_size(what, (n, m), self.max_memory, "ask for fewer rows, or a coarser grid")

    def _keep(self, model: FittedModel, attributes: dict[str, Any]) -> Self:
        """Take on the result of a fit. Nothing changes before this, so a failure loses nothing."""
        tables = model.tables
        grid = None if tables.y.grid is None else tables.y.grid.points.copy()
        self.__dict__.pop("feature_names_in_", None)
        if tables.x.feature_names is not None:
            self.feature_names_in_ = tables.x.feature_names
        self.n_features_in_ = tables.x.width
        self.grid_ = grid[:, 0] if grid is not None and grid.shape[1] == 1 else grid
        self.__dict__.update(attributes, _model=model)
        return self

    def __getstate__(self) -> dict[str, object]:
        # Lazy attributes would carry the user's whole Dask graph with them.
        state = super().__getstate__()
        return {name: None if is_lazy(value) else value for name, value in state.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.allow_nan = not self._precomputed
        return tags


def curves_given(Y: ArrayLike | None, y: ArrayLike | None) -> Any:
    """The curves, under their own name or under scikit-learn's."""
    if Y is not None and y is not None:
        raise TypeError("Pass the curves once, as Y or as y.")
    return y if Y is None else Y
