"""The whole procedure, tried on curves that it has never seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags

from convfor.data.holdout import Holdout, Split
from convfor.data.labels import check_alignment
from convfor.data.outputs import OutputLayout
from convfor.data.rows import group_codes, read_groups
from convfor.data.sample import Sample
from convfor.data.tables import as_outputs, is_lazy
from convfor.estimators.multi import MultiCurveRegressor, _parts
from convfor.estimators.regressor import FunctionalRegressor
from convfor.estimators.reporting import for_other_rows
from convfor.estimators.tuned import FunctionalRegressorCV
from convfor.numerics import Array, check_count, check_number
from convfor.tuned.baselines import baselines, previous_curves
from convfor.tuned.evaluation import Evaluation, Outcome
from convfor.tuned.search.validation import holdout_of

if TYPE_CHECKING:
    from pandas import DataFrame

Model: TypeAlias = FunctionalRegressor | FunctionalRegressorCV | MultiCurveRegressor
_FOLDS = 5


def evaluate(
    model: Model,
    X: ArrayLike,
    Y: ArrayLike,
    groups: ArrayLike | None = None,
    coverage: float = 0.9,
    every: int = 7,
    *,
    locations: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Evaluation:
    """Test a model's errors and its band on curves that played no part in it. It needs pandas.

    A clone is fitted, search and all, on each of five outer folds. With ``time_ordered`` it is
    fitted to the first three quarters, and forecasts the rest with regular updates. The mean curve
    and a linear ridge regression learn from the same rows. Every observed value counts, so set
    known faults to NaN first.

    Parameters
    ----------
    model : FunctionalRegressorCV, MultiCurveRegressor or FunctionalRegressor
        It need not be fitted, and is not changed.
    X, Y, locations, sample_weight
        As in ``fit``. The weights also weigh the errors.
    groups : array-like of shape (n,), optional
        Whole groups are held out. In time order, each row is forecast as one of its group.
    coverage : float, default=0.9
        That of the band.
    every : int, default=7
        In time order, the number of rows between updates.

    Returns
    -------
    Evaluation
        With ``predicted``, ``lower``, ``upper``, ``coverage`` and ``errors``. It prints as a table.

    Examples
    --------
    >>> from convfor import FunctionalRegressor, evaluate
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(60, 10, n_features=5, noise=0.1, random_state=0)
    >>> evaluate(FunctionalRegressor(), X, Y).errors.idxmax()
    'mean curve'
    """
    import pandas as pd

    _check(model, X, Y, coverage, every)
    check_alignment(X=X, Y=Y, groups=groups, locations=locations, sample_weight=sample_weight)
    if isinstance(Y, pd.DataFrame) and isinstance(locations, pd.DataFrame):
        locations = locations[Y.columns] if set(Y) == set(locations) else locations
    model, single, outputs = _prepared(model, X, Y, sample_weight, locations)
    samples, shape = [sample for sample, _ in outputs.values()], as_outputs(Y).shape
    n, in_order = shape[0], bool(getattr(single, "time_ordered", False))
    labels, pairwise = read_groups(groups, n), get_tags(single).input_tags.pairwise
    tunes = not isinstance(model, FunctionalRegressor)
    if pairwise and in_order:
        raise ValueError(
            "In time order evaluate updates the model, which a precomputed kernel does not allow. "
            "Pass the inputs themselves."
        )

    def inputs(rows: Array, train: Array) -> ArrayLike:
        part = _safe_indexing(X, rows)
        return _safe_indexing(part, train, axis=1) if pairwise else part

    def learn(method: str, rows: Array) -> None:
        tables = (_rows(table, rows) for table in (Y, sample_weight, locations))
        grouping = {"groups": _rows(labels, rows)} if tunes else {}
        getattr(model, method)(inputs(rows, rows), *tables, **grouping)

    truth = as_outputs(Y).reshape(n, -1)
    found: dict[str, Array] = defaultdict(lambda: np.full(truth.shape, np.nan))
    holdout = holdout_of(samples[0], labels, in_order)
    for k, (train, test) in enumerate(_splits(holdout, every)):
        learn(*(("update", train[-every:]) if in_order and k else ("fit", train)))
        new, own = inputs(test, train), _rows(locations, test)
        if isinstance(model, FunctionalRegressor):
            answers = [model.predict(new, locations=own)]
        else:
            known = _rows(labels, test) if in_order else None
            band = model.predict_band(new, coverage, locations=own, groups=known)
            answers = [model.predict(new, locations=own, groups=known), *band]
        for name, curves in zip(("model", "lower", "upper"), answers, strict=False):
            found[name][test] = np.reshape(curves, (len(test), -1))
        for sample, columns in outputs.values():
            simple = baselines(sample[train], sample[test], holdout[train], pairwise)
            for name, curves in simple.items():
                found[name][np.ix_(test, columns)] = curves

    weights = np.zeros(truth.shape)
    for sample, columns in outputs.values():
        weights[:, columns] = sample.given_weights.reshape(n, -1)
        if in_order:
            series = np.zeros(n) if labels is None else group_codes(labels)
            found["previous curve"][:, columns] = previous_curves(sample, series)
    edges = found["lower"], found["upper"]
    forecasts = {name: table for name, table in found.items() if name not in ("lower", "upper")}
    outcome = Outcome(truth, forecasts, *edges, weights)
    each = {
        name: outcome.errors(np.isin(np.arange(truth.shape[1]), columns))
        for name, (_, columns) in outputs.items()
    }
    predicted, lower, upper = (_like(Y, table.reshape(shape)) for table in (found["model"], *edges))
    return Evaluation(
        predicted,
        lower,
        upper,
        outcome.coverage(),
        pd.Series(outcome.errors(), name="mean squared error"),
        pd.DataFrame(each) if isinstance(model, MultiCurveRegressor) else None,
        coverage,
        int(outcome.tested.any(axis=1).sum()),
    )


def _check(model: Model, X: ArrayLike, Y: ArrayLike, coverage: float, every: int) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            "evaluate takes a FunctionalRegressorCV, a MultiCurveRegressor or a "
            f"FunctionalRegressor, got {type(model).__name__}."
        )
    if is_lazy(X, Y):
        raise ValueError("evaluate does not take Dask arrays. Pass a sample that fits in memory.")
    check_number(coverage, "coverage", 0, 1, ends="()")
    check_count(every or 0, "every")


def _prepared(
    model: Model,
    X: ArrayLike,
    Y: ArrayLike,
    sample_weight: ArrayLike | None,
    locations: ArrayLike | None,
) -> tuple[
    Model, FunctionalRegressor | FunctionalRegressorCV, dict[Hashable, tuple[Sample, Array]]
]:
    """A clone, its estimator for one output, and each output's sample and columns of Y."""
    if not isinstance(model, MultiCurveRegressor):
        single = for_other_rows(model)
        sample = single._read(X, Y, sample_weight, locations)[0]
        return single, single, {None: (sample, np.arange(sample.Y.shape[1]))}
    tuner, layout = for_other_rows(model._template), OutputLayout.of(Y, model.outputs)
    parts = zip(layout.names, _parts(layout, Y, sample_weight, locations), strict=True)
    outputs = {
        name: (tuner._read(X, *part)[0], np.flatnonzero([own == name for own in layout.owners]))
        for name, part in parts
    }
    return clone(model).set_params(estimator=tuner), tuner, outputs


def _splits(holdout: Holdout, every: int) -> Iterator[Split]:
    rows = np.arange(len(holdout.units))
    if holdout.count < 3 and not holdout.in_order or len(rows) < 3:
        raise ValueError(
            f"evaluate needs at least 3 different curves or groups, but has {holdout.count}."
        )
    if not holdout.in_order:
        yield from holdout.folds(_FOLDS)
        return
    for start in range(3 * len(rows) // 4, len(rows), every):
        yield rows[:start], rows[start : start + every]


def _rows(table: ArrayLike | None, rows: Array) -> ArrayLike | None:
    return None if table is None else _safe_indexing(table, rows)


def _like(Y: ArrayLike, values: Array) -> Array | DataFrame:
    if not isinstance(Y, (pd.DataFrame, pd.Series)):
        return values
    if Y.ndim == 1:
        return pd.Series(values, Y.index, name=Y.name)
    return pd.DataFrame(values, Y.index, Y.columns)
