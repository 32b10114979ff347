"""What a self-tuned model says besides its predictions: bands, scores and flagged curves."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..constraints import project
from ..noise.bands import Bands
from ..noise.findings import findings_table
from ..noise.record import Record
from ..numerics import Array
from ..report import write_report
from .base import CurveRegressor


class AssessingRegressor(CurveRegressor):
    """A regressor whose ``fit`` also leaves `Bands`, and a `Record` of the training data."""

    _bands: Bands
    _record: Record | None  # None in a model saved in format 1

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
        """A band [ŷ − q·σ₋, ŷ + q·σ₊] that holds a whole new curve with probability ``coverage``.

        σ₋ and σ₊ are the sizes of residuals below and above the prediction. They depend on the
        location, the predicted level and the input. q is calibrated on out-of-fold residuals.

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

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(240, 10, n_features=5, noise=0.1, random_state=0)
        >>> lower, upper = FunctionalRegressorCV().fit(X[:40], Y[:40]).predict_band(X[40:])
        >>> bool(((lower <= Y[40:]) & (Y[40:] <= upper)).all(axis=1).mean() > 0.8)
        True
        """
        inputs, domain = self._read_query(X, grid, locations)
        predicted = self._predictor(inputs, domain)
        lower, upper = (
            self._labelled(
                project(edge, self._predictor.constraints, domain), X, grid, locations, as_frame
            )
            for edge in self._bands.edges(inputs, domain, predicted, coverage, pointwise)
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

        Examples
        --------
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(42, 10, n_features=5, noise=0.1, random_state=0)
        >>> model = FunctionalRegressorCV().fit(X[:40], Y[:40])
        >>> model.outlier_score(X[40:], Y[40:] + [[0], [3]]) > 4
        array([False,  True])
        """
        check_is_fitted(self)
        sample = self._tables.sample(X, Y, None, locations)
        predicted = self._predictor(sample.X, sample.domain)
        return self._bands.scores(sample.X, sample.Y, sample.domain, predicted)

    def novelty(self, X: Any) -> Array:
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
        self._training()
        assert self._bands.space is not None
        return self._bands.space(self._tables.inputs(X)).novelty

    def outliers(self) -> Any:
        """The flagged training curves and stretches, one to a line. It needs pandas.

        Returns
        -------
        DataFrame
            ``row`` is the curve's label and ``position`` its number. ``from`` and ``to`` are the
            first and the last flagged location, and ``points`` counts the values between them.
            ``score`` is their residual over the usual one, ``reason`` says in words what was
            seen, and ``masked`` whether the fit left them out.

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
        return findings_table(self._training(), self._bands, self._tables.y.labels)

    def report(
        self, path: str | os.PathLike[str], title: str = "Report on a model of curves"
    ) -> None:
        """Write one self-contained HTML page about the model. It needs matplotlib and pandas.

        The page shows the out-of-fold error beside the typical curve's, what matters where, the
        flagged curves with their pictures, the bands' coverage, and the chosen model with its
        certificate. It loads nothing from elsewhere, and runs no script.

        Parameters
        ----------
        path : str or path-like
        title : str, optional

        Examples
        --------
        >>> import tempfile
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(30, 10, n_features=3, noise=0.1, random_state=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     FunctionalRegressorCV().fit(X, Y).report(f"{folder}/report.html")
        """
        write_report(self, path, title)

    def _training(self) -> Record:
        """The training data, and what was found in it."""
        check_is_fitted(self)
        if self._record is None:
            raise ValueError(
                "This model was saved by an earlier release, which did not keep the training "
                "data. It must be refitted first: call fit(X, Y)."
            )
        return self._record


def read_trusted(trusted: Any, n: int) -> Array:
    """Check the argument ``trusted``."""
    if trusted is None:
        return np.zeros(n, dtype=bool)
    given = np.asarray(trusted)
    if given.shape != (n,) or not all(value in (0, 1) for value in set(map(_plain, given))):
        raise ValueError(
            f"trusted must hold True or False for each of the {n} curves, but it has shape "
            f"{given.shape} and begins {given.ravel()[:3].tolist()}. To trust rows by number, pass "
            "numpy.isin(range(len(X)), numbers)."
        )
    return given.astype(bool)


def _plain(value: Any) -> Any:
    """None for a missing value of pandas, which refuses to be compared."""
    return value if isinstance(value, (int, float, np.bool_, np.number)) else None
