"""What the self-tuning estimators share: their distribution, their studies and their report."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from convfor.data.labels import check_alignment, row_labels
from convfor.data.notice import collected, warn
from convfor.data.outputs import OutputLayout
from convfor.data.rows import dates_of, read_row_labels
from convfor.fit.cluster.arrays import blockwise
from convfor.fit.memory import check_result_size
from convfor.numerics import Array, check_count, check_levels
from convfor.plot.report.sections import model_sections, write_page
from convfor.tuned.effects.contrast import Contrast
from convfor.tuned.effects.study import Study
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
from convfor.tuned.updating import read_later


class SelfTuningRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """An estimator with a `TunedModel` for each output. A single output is a list of one.

    A subclass states the ``_settings`` that its parameters ask of the procedure.
    """

    _layout: OutputLayout | None = None  # the output of each column of Y, if there are several

    __metadata_request__fit = {"locations": True, "groups": True, "trusted": True}
    __metadata_request__predict = {"locations": True, "groups": True, "observed": True}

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
        law = self._distribution(X, grid, locations, groups, observed, exposure, n_samples)
        dates = dates_of(read_row_labels(X, observed))
        steps = None if dates is None else np.unique(dates, return_inverse=True)[1]
        samples = Distribution(law.outputs, steps).samples(n_samples, as_random_state(random_state))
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
        if self._layout:
            curves = curves[:, self._layout.order[self._layout.places(Y, "Y")]]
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

    def contrast(
        self,
        variable: Hashable | list[Hashable],
        reference: Hashable | Mapping[Hashable, Hashable] = None,
        coverage: float = 0.95,
        simultaneous: bool = True,
        *,
        at: Mapping[Hashable, Hashable] | None = None,
        pairs: bool = False,
    ) -> Contrast:
        """What a category or a number does to the curve, with the other variables held fixed.

        It is β in y(θ) = d·β(θ) + g(other variables, θ) + noise, where g may be curved. Unlike
        `effect` it is not shrunk. It is in Y's units, and leaves out faults but no value that is
        only unusual. The band and the test come from flipping the signs of whole groups' residuals,
        or in time order those of long stretches. Several outputs get one band and one test.

        Parameters
        ----------
        variable : label, or list of labels
            Its name; in a plain array, the number of its column. A list asks for the interaction:
            how the effect of the first differs with the second.
        reference : label, or dict, optional
            The level that the others are compared with; by default the first. A dict gives it by
            the name of the variable.
        coverage : float, default=0.95
        simultaneous : bool, default=True
            The band holds all locations and levels at once, instead of each on its own.
        at : dict, optional
            A level or a value of other variables, by name. The effect is the one there.
        pairs : bool, default=False
            Compare every pair of levels, and not only each with the reference.

        Returns
        -------
        Contrast
            With the DataFrames ``estimate``, ``standard_error``, ``lower``, ``upper`` and
            ``stretches``, the ``p_value`` for no effect anywhere, and ``n_curves``, ``n_groups``
            and ``left_out``. With several outputs, ``result[name]`` is the part of one.

        Raises
        ------
        ValueError
            If the other variables determine this one, or there are too few groups.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> X, Y = np.arange(40)[:, None] % 2, np.random.default_rng(0).normal(size=(40, 10))
        >>> Y[:, 3:6] += 3 * X
        >>> FunctionalRegressorCV(grid=range(10)).fit(X, Y).contrast(0).stretches[["from", "to"]]
           from   to
        0   3.0  5.0
        """
        study = Study.of(dict(zip(self._estimators, self._models, strict=True)), "contrast")
        find = self._models[0].variable
        asked = list(map(find, variable if isinstance(variable, list) else [variable]))
        if not isinstance(at, Mapping | None) or None in (at or {}).values():
            raise TypeError(f"at must be a dict such as {{'group': 'novice'}}, got {at!r}.")
        given = {find(name): value for name, value in (at or {}).items()}
        if not asked or len({*asked, *given}) < len(asked) + len(given):
            raise ValueError("Name at least one variable, and each only once, in variable and at.")
        names = [each.name for each in asked]
        if not isinstance(reference, Mapping) and len(asked) == 1:
            reference = {names[0]: reference}
        if not isinstance(reference, Mapping | None) or set(reference or ()) - set(names):
            raise ValueError(
                f"reference must give levels of {names} by name, as in {{{names[0]!r}: level}}. "
                f"Got {reference!r}."
            )
        references = {each: (reference or {}).get(each.name) for each in asked}
        return study.contrast(references, given, bool(pairs), coverage, bool(simultaneous))

    def significance(self) -> pd.DataFrame:
        """For each variable, the p-value for no effect anywhere once the others are known.

        A category is tested as in `contrast`. A number is tested with its square, and an input
        curve through its main components, so that a bent effect is found too. If there are at most
        six numbers and categories, each pair has a row ``"a × b"`` for its interaction. Several
        outputs get one test. The sign flips can give no p-value under 1/2048.

        Returns
        -------
        DataFrame
            With the columns ``p_value``; ``adjusted``, which is corrected for the number of rows by
            Holm's method; and ``note``, which says why a p-value is NaN.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> X, Y = np.hsplit(np.random.default_rng(0).normal(size=(40, 10)), [2])
        >>> model = FunctionalRegressorCV().fit(X, Y + 2 * X[:, :1])
        >>> (model.significance()["adjusted"] < 0.01).to_dict()
        {0: True, 1: False, '0 × 1': False}
        """
        study = Study.of(dict(zip(self._estimators, self._models, strict=True)), "significance")
        table = study.significance(study.questions(study.variables))
        # Nobody asked for a particular interaction, so one without an answer is no cause to warn.
        notes = list(filter(None, table["note"].iloc[: len(study.variables)]))
        if notes:
            warn(
                f"{len(notes)} variable(s) have no p-value; the column 'note' says why. {notes[0]}"
            )
        return table

    def report(
        self,
        path: str | os.PathLike[str],
        title: str = "Report on a model of curves",
        X: ArrayLike | None = None,
        Y: ArrayLike | None = None,
        *,
        locations: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        """Write one self-contained HTML page about the model. It needs matplotlib.

        On unseen curves it shows the error beside that of simple forecasts, whether the band
        holds, and what matters where. Then come the contrasts, the faults, the unusual curves, and
        the chosen model with its certificate. It loads nothing from elsewhere, and runs no script.
        Several outputs share one page, which begins with their joint band.

        Parameters
        ----------
        path : str or path-like
        title : str, optional
        X, Y, locations, groups : optional
            New curves to check the model on. Without them the whole fit is repeated once, with a
            quarter of the groups held out, or in time order of the dates, up to the latest 91.

        Examples
        --------
        >>> import tempfile
        >>> from convfor import FunctionalRegressorCV
        >>> from convfor.datasets import make_curves
        >>> X, Y = make_curves(30, 10, n_features=3, noise=0.1, random_state=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     FunctionalRegressorCV().fit(X, Y).report(f"{folder}/report.html")
        """
        estimators = self._estimators
        tests = None
        if any(table is not None for table in (X, Y, locations, groups)):
            if X is None or Y is None:
                raise ValueError(
                    "Pass both X and Y, or neither to check the model on an outer fold."
                )
            pairs = zip(self._models, split_curves(self._layout, Y, None, locations), strict=True)
            tests = [read_later(model, X, *part, groups) for model, part in pairs]
        write_page(path, title, model_sections(estimators, self._settings, tests))

    @property
    def _estimators(self) -> dict[Hashable, Any]:
        """The fitted estimator of each output, by name. A single output has the name None."""
        check_is_fitted(self)
        if self._layout is None:
            return {None: self}
        return dict(zip(self.outputs_, self.estimators_, strict=True))

    @property
    def _models(self) -> list[TunedModel]:
        """The model of each output."""
        return [tuned(estimator) for estimator in self._estimators.values()]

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
        """Read the arguments of a prediction, whose result has ``count`` curves for each row.

        A ``plain`` prediction or band can be made by a model that was saved without its training
        data. When ``repairing``, faults in ``observed`` are expected, and cause no warning.
        """
        models = self._models
        if not plain:
            models[0].check_kept()
        check_alignment(X=X, groups=groups, observed=observed, exposure=exposure)
        given = {"grid": grid, "locations": locations, "observed": observed, "exposure": exposure}
        parts = [_split(self._layout, table, name) for name, table in given.items()]
        labels = read_row_labels(X, observed) if any(model.change for model in models) else None
        outputs: list[Prediction] = []
        width = 0
        for model, its_grid, its_locations, its_observed, its_exposure in zip(
            models, *parts, strict=True
        ):
            with collected() if outputs else nullcontext():  # all outputs share X and its warnings
                sample, domain = read_rows(model, X, its_grid, its_locations, its_observed)
                numbers = model.group_numbers(groups, len(sample.X))
            width += domain.width
            check_result_size(
                f"A result of {len(sample.X):,} rows, {count:,} curves a row and {width:,} points",
                (len(sample.X), count + 4, width),
                next(iter(self._estimators.values())).max_memory,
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
        layout = self._layout
        models = self._models
        if layout is None:
            return models[0].labelled(curves, X, grid, locations, as_frame)
        like_y = grid is None and (locations is not None or not models[0].tables.y.own_locations)
        if not as_frame:
            return curves[..., layout.order] if like_y else curves
        ends = np.cumsum([output.domain.width for output in law.outputs])
        places = _split(layout, grid, "grid"), _split(layout, locations, "locations")
        parts = zip(models, np.hsplit(curves, ends[:-1]), *places, strict=True)
        frames = [model.labelled(part, X, at, own, True) for model, part, at, own in parts]
        return layout.frame(frames, like_y)

    def _as_trained(self, curves: Array, as_frame: bool) -> Any:
        """A result for the rows of the record, in the order and the shape of the training Y."""
        first = self._models[0]
        order = first.record.given_order
        curves = curves[order][:, self._layout.order] if self._layout else curves[order]
        if not as_frame:
            return curves[:, 0] if first.tables.y.flat and not self._layout else curves
        rows = pd.Index(list(first.record.labels[order]))
        # Tables without rows carry each output's column labels.
        headers = [
            pd.DataFrame(model.record.predicted[:0])
            if model.tables.y.own_locations
            else pd.DataFrame(columns=model.tables.y.columns())
            for model in self._models
        ]
        header = self._layout.frame(headers, True) if self._layout else headers[0]
        return pd.DataFrame(curves, rows, header.columns)


def as_random_state(seed: Any) -> np.random.RandomState:
    """The ``random_state`` of ``sample``, which may also be a NumPy ``Generator``."""
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    return check_random_state(seed)


def split_curves(
    layout: OutputLayout | None,
    Y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    locations: ArrayLike | None,
) -> list[tuple[Any, Any, Any]]:
    """Each output's Y, weights and locations."""
    curves = _split(layout, Y, "Y")
    weights = _split(layout, sample_weight, "sample_weight")
    for k, part in enumerate(curves):
        if layout and part is None:
            raise ValueError(
                f"Y lacks the output {layout.names[k]!r}. Pass all outputs, with NaN at gaps."
            )
    return list(zip(curves, weights, _split(layout, locations, "locations"), strict=True))


def _split(layout: OutputLayout | None, table: Any, name: str) -> list[Any]:
    """Each output's part of an argument: its columns of a table, or its entry in ``grid``."""
    if layout is None:
        return [table]
    if name == "grid" and isinstance(table, Mapping):
        unknown = table.keys() - set(layout.names)
        if unknown:
            raise ValueError(f"grid names {unknown.pop()!r}, but the outputs are {layout.names}.")
        return [table.get(output) for output in layout.names]
    # One grid, and one number for each row, apply to all outputs.
    by_row = name in ("exposure", "sample_weight") and np.asarray(table).shape[1:] <= (1,)
    return [table] * len(layout.names) if by_row or name == "grid" else layout.parts(table, name)
