"""The estimator for several output curves."""

from __future__ import annotations

import copy
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from convfor.data.notice import collected, warn
from convfor.data.outputs import OutputLayout
from convfor.estimators.base import curves_given
from convfor.estimators.self_tuning import SelfTuningRegressor, split_curves
from convfor.estimators.tuned import FunctionalRegressorCV
from convfor.io import archive
from convfor.tuned.procedure import Rows, Settings, tune, with_common_folds


class MultiCurveRegressor(SelfTuningRegressor):
    """Several output curves from the same inputs, with joint bands and samples.

    Each output gets a self-tuning model of its own, so their lengths and units may differ. Their
    held-out residual curves, side by side, say how the errors of the outputs go together.

    Parameters
    ----------
    estimator : FunctionalRegressorCV, optional
        It is cloned for each output.
    outputs : array-like of shape (m,), optional
        The output of each column of Y. A DataFrame with two levels of columns names its own.

    Attributes
    ----------
    estimators_ : list of FunctionalRegressorCV
    outputs_ : list
        The names of the outputs, in the same order.
    outlier_inputs_ : ndarray of bool, of X's shape
        As in `FunctionalRegressorCV`. The flags of Y are in ``estimators_`` and `outliers`.

    Examples
    --------
    >>> import numpy as np
    >>> from convfor import MultiCurveRegressor
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(43, 10, n_features=5, noise=0.1, random_state=0)
    >>> model = MultiCurveRegressor(outputs=["flow"] * 10 + ["level"] * 5)
    >>> model.fit(X[:40], np.c_[Y, 1000 * Y[:, ::2]][:40]).sample(X[40:]).shape
    (3, 100, 15)
    """

    estimators_: list[FunctionalRegressorCV]
    outputs_: list[Hashable]
    _layout: OutputLayout

    __metadata_request__score = {"locations": True}

    def __init__(
        self,
        estimator: FunctionalRegressorCV | None = None,
        outputs: Sequence[Hashable] | None = None,
    ) -> None:
        self.estimator = estimator
        self.outputs = outputs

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
        """Fit a model to each output, as `FunctionalRegressorCV.fit` does, on the same folds."""
        layout, outputs = read_outputs(
            self, X, curves_given(Y, y), sample_weight, locations, groups, trusted
        )
        settings = with_common_folds(self._settings, outputs)
        template = copy.copy(self._template).set_params(cv=settings.cv)
        estimators = []
        for name, rows in zip(layout.names, outputs, strict=True):
            with _naming(name):
                tuning = tune(settings, rows)
            estimators.append(clone(template)._keep_tuning(tuning, settings.plan.fixed))
        return self._keep(estimators, layout)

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
        """Add newer curves to each output, as `FunctionalRegressorCV.update` does."""
        estimators = list(map(copy.copy, self._estimators.values()))
        parts = split_curves(self._layout, Y, sample_weight, locations)
        for name, estimator, part in zip(self.outputs_, estimators, parts, strict=True):
            with _naming(name):
                estimator.update(X, *part, trusted=trusted, groups=groups)
        return self._keep(estimators, self._layout)

    def score(
        self,
        X: ArrayLike,
        Y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
    ) -> float:
        """The mean of the outputs' own R², so that their units do not matter."""
        parts = split_curves(self._layout, curves_given(Y, y), sample_weight, locations)
        pairs = zip(self._estimators.values(), parts, strict=True)
        with collected() as caught:
            scores = [estimator.score(X, *part) for estimator, part in pairs]
        for message, category in caught.items():  # all outputs share X, and so its warnings
            warn(message, category)
        return float(np.mean(scores))

    def outliers(self) -> pd.DataFrame:
        """The tables of `FunctionalRegressorCV.outliers`, with the ``output`` as first column."""
        tables = [estimator.outliers() for estimator in self._estimators.values()]
        table = pd.concat(tables, ignore_index=True)
        names = [name for name, part in zip(self.outputs_, tables, strict=True) for _ in part.index]
        table.insert(0, "output", names)
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the models of all outputs to one file, which `convfor.load` reads."""
        check_is_fitted(self)
        archive.save(self, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator or FunctionalRegressorCV()).input_tags
        return tags

    @property
    def _settings(self) -> Settings:
        """What the parameters ask of the procedure, for every output."""
        return self._template._settings

    @property
    def _template(self) -> FunctionalRegressorCV:
        """The estimator that is cloned for each output."""
        template = FunctionalRegressorCV() if self.estimator is None else self.estimator
        if not isinstance(template, FunctionalRegressorCV):
            raise TypeError(
                f"estimator must be a FunctionalRegressorCV, got {type(template).__name__}: joint "
                "bands need held-out residuals. To skip the search, fix its parameters."
            )
        return template

    def _keep(self, estimators: list[FunctionalRegressorCV], layout: OutputLayout) -> Self:
        """Take on a result. Nothing changes before this, so a failure loses nothing."""
        self.__dict__.pop("feature_names_in_", None)
        about_x = ("n_features_in_", "feature_names_in_", "outlier_inputs_")
        self.__dict__.update({k: v for k, v in vars(estimators[0]).items() if k in about_x})
        self.__dict__.update(estimators_=estimators, outputs_=layout.names, _layout=layout)
        return self


def read_outputs(
    model: MultiCurveRegressor,
    X: ArrayLike,
    Y: ArrayLike,
    sample_weight: ArrayLike | None,
    locations: ArrayLike | None,
    groups: ArrayLike | None,
    trusted: ArrayLike | None = None,
) -> tuple[OutputLayout, list[Rows]]:
    """Which output each column of Y belongs to, and each output's rows as ``fit`` reads them."""
    layout = OutputLayout.of(Y, model.outputs)
    parts = split_curves(layout, Y, sample_weight, locations)
    outputs = []
    for name, (curves, weights, places) in zip(layout.names, parts, strict=True):
        with _naming(name):
            sample, tables = model._template._read(X, curves, weights, places)
        outputs.append(Rows.read(tables, sample, X, curves, groups, trusted))
    return layout, outputs


@contextmanager
def _naming(output: Hashable) -> Iterator[None]:
    """Say which output an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the output {output!r}: {error}") from error
