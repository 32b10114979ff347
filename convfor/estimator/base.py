"""What all estimators of curves share: scikit-learn's conventions, prediction and saving."""

from __future__ import annotations

import os
from dataclasses import is_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import io
from ..functions import ConvexFunction
from ..grid import as_grid
from ..metrics import pooled_r2
from ..numerics import Array
from ..tables import as_inputs, as_locations, check_alignment, grid_from_labels
from .predictor import Predictor


class CurveRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor whose ``fit`` leaves a `Predictor` in ``_predictor``."""

    loss: Any
    kernel: Any
    grid: Any
    _predictor: Predictor
    _own_locations: bool

    # A curve without its locations means nothing, so they are routed without being asked for.
    __metadata_request__fit = {"locations": True}
    __metadata_request__predict = {"locations": True}
    __metadata_request__score = {"locations": True}

    def predict(self, X: Any, grid: Any = None, locations: Any = None) -> Array:
        """Predict a curve for each row of X.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            With ``kernel="precomputed"``, the kernel between the new and the training inputs.
        grid : array-like of shape (m,) or (m, d), optional
            Any locations in the domain; by default those of training.
        locations : array-like of shape (n, m) or (n, m, d), optional
            Each curve's own locations, padded with NaN.

        Returns
        -------
        ndarray of shape (n, m), or (n,) for a model fitted to a vector
        """
        check_is_fitted(self)
        if grid is not None and locations is not None:
            raise ValueError("Pass either grid or locations, not both.")
        check_alignment(X=X, locations=locations)
        inputs = as_inputs(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        if locations is not None:
            curves = self._predictor.at_locations(inputs, as_locations(locations, len(inputs)))
            return curves[:, 0] if np.ndim(locations) == 1 else curves
        curves = self._predictor.on_grid(inputs, None if grid is None else as_grid(grid))
        return curves[:, 0] if grid is None and self._predictor.flat else curves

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

        Parameters
        ----------
        X, Y, sample_weight, locations, y
            As in ``fit``.

        Returns
        -------
        float
        """
        Y = either(Y, y)
        check_alignment(X=X, Y=Y, sample_weight=sample_weight)
        predicted = self.predict(X, self._grid_of(Y, locations), locations)
        return pooled_r2(Y, predicted, sample_weight=sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `convfor.load` reads.

        The file holds arrays and JSON, never a pickle, and replaces an old one atomically.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        TypeError
            If the model holds Python code: a callable kernel, or a user's own atom.
        """
        check_is_fitted(self)
        io.save(self, path)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``loss__kappa`` and its like replace the loss, which is immutable."""
        prefix = "loss__"
        fields = {
            key[len(prefix) :]: params.pop(key) for key in list(params) if key.startswith(prefix)
        }
        if fields:
            params["loss"] = with_fields(params.get("loss", self.loss), fields)
        return super().set_params(**params)

    def _grid_of(self, Y: Any, locations: Any) -> Array | None:
        """Where new curves lie, if their labels say so."""
        check_is_fitted(self)
        if locations is None and self._own_locations:
            raise ValueError(
                "The model was fitted with locations, so it needs the locations of Y too. In "
                "cross-validation, call sklearn.set_config(enable_metadata_routing=True) and "
                "pass params={'locations': locations}."
            )
        by_label = isinstance(self.grid, str) and locations is None and hasattr(Y, "columns")
        return grid_from_labels(Y, "Y") if by_label else None

    def _adopt(self, X: Any, fitted: dict[str, Any]) -> Self:
        """Take on the result of a fit. Nothing changes before this, so a failure loses nothing."""
        if type(X) is np.ndarray:  # validate_data would take a tenth of a small fit
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
        else:
            validate_data(self, X, skip_check_array=True)
        self.__dict__.update(fitted)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags


def either(Y: Any, y: Any) -> Any:
    """The curves, under their own name or under scikit-learn's."""
    if Y is not None and y is not None:
        raise TypeError("Pass the curves once, as Y or as y.")
    return y if Y is None else Y


def with_fields(loss: Any, fields: dict[str, Any]) -> ConvexFunction:
    """A copy of a loss with other values in some fields, which may be nested with ``__``."""
    known: dict[str, Any] = (
        loss.get_params() if isinstance(loss, ConvexFunction) and is_dataclass(loss) else {}
    )
    changes: dict[str, Any] = {}
    for key, value in sorted(fields.items()):
        name, _, inner = key.partition("__")
        if name not in known or name == "terms":
            raise ValueError(
                f"Invalid parameter {name!r} for the loss {loss!r}. Use a named loss such as "
                "Huber, whose fields can be set, or set the whole loss."
            )
        changes[name] = (
            with_fields(changes.get(name, known[name]), {inner: value}) if inner else value
        )
    return replace(loss, **changes)
