"""`evaluate`: a model's errors and its band, on curves that played no part in it."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from convfor.data.holdout import Split
from convfor.data.tables import is_lazy
from convfor.estimators.forecaster import CurveForecaster, evaluate_forecaster
from convfor.estimators.multi import MultiCurveRegressor, read_outputs
from convfor.estimators.regressor import FunctionalRegressor, recipe_of
from convfor.estimators.tuned import FunctionalRegressorCV
from convfor.numerics import Array, check_count, check_number
from convfor.tuned.evaluation import (
    Evaluation,
    Outcome,
    cross_validate,
    outcome_of,
    outcome_of_recipe,
)
from convfor.tuned.procedure import Rows, all_outputs, time_order
from convfor.tuned.search.validation import holdout_of

Model = CurveForecaster | FunctionalRegressor | FunctionalRegressorCV | MultiCurveRegressor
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
    """Test a model's errors and its band on curves that played no part in it.

    The whole fit is repeated, search and all, on each of five outer folds. In time order, which a
    self-tuning model takes from dated rows, it is fitted to the first three quarters, and
    forecasts the rest with regular updates. Simple forecasts learn from the same values. Every
    observed value counts in the errors, so set known faults to NaN first.

    Parameters
    ----------
    model : FunctionalRegressorCV, MultiCurveRegressor, FunctionalRegressor or CurveForecaster
        It need not be fitted, and is not changed. A forecaster forecasts its horizon from the
        start of each period of the last quarter. Its Y is the log, and its X may be None.
    X, Y, locations, sample_weight
        As in ``fit``. The weights also weigh the errors.
    groups : array-like of shape (n,), optional
        Whole groups are held out. In time order, each row is forecast as one of its group.
    coverage : float, default=0.9
        The share of the curves that the band is to hold.
    every : int, default=7
        In time order, the number of rows between updates. The rows of one date count as one.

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
    if not isinstance(model, Model):
        raise TypeError(
            "evaluate takes a FunctionalRegressorCV, a MultiCurveRegressor, a CurveForecaster or a "
            f"FunctionalRegressor, got {type(model).__name__}."
        )
    if is_lazy(X, Y, sample_weight):
        raise ValueError("evaluate does not take Dask arrays. Pass a sample that fits in memory.")
    check_number(coverage, "coverage", 0, 1, ends="()")
    check_count(every or 0, "every")
    if isinstance(model, CurveForecaster):
        if any(given is not None for given in (groups, locations, sample_weight)):
            raise ValueError("A CurveForecaster takes no groups, locations or sample_weight.")
        return evaluate_forecaster(model, X, Y, coverage, every)

    layout = None
    if isinstance(model, MultiCurveRegressor):
        layout, outputs = read_outputs(model, X, Y, sample_weight, locations, groups)
    else:
        sample, schema = model._read(X, Y, sample_weight, locations)
        outputs = [Rows.read(schema, sample, X, Y, groups)]

    rows = all_outputs(outputs)
    if isinstance(model, FunctionalRegressor):
        splits = _splits(rows, None, every)
        parts = [outcome_of_recipe(recipe_of(model), rows[old], rows[new]) for old, new in splits]
    else:
        splits = _splits(rows, time_order(model._settings, rows), every)
        folds = cross_validate(model._settings, outputs, splits)
        parts = [outcome_of(checks, coverage) for checks in folds]
    outcome = Outcome.joined(parts, axis=0)
    tested = np.concatenate([test for _, test in splits])

    def like_y(curves: Array) -> Array | pd.DataFrame:
        table = np.full((len(rows), curves.shape[1]), np.nan)
        table[tested] = curves if layout is None else curves[:, layout.order]
        if isinstance(Y, pd.DataFrame):
            return pd.DataFrame(table, Y.index, Y.columns)
        if isinstance(Y, pd.Series):
            return pd.Series(table[:, 0], Y.index, name=Y.name)
        return table[:, 0] if rows.tables.y.flat else table

    output_errors = None
    if layout is not None:
        owners = np.repeat(range(len(outputs)), [each.sample.Y.shape[1] for each in outputs])
        output_errors = outcome.errors_by(owners, layout.names)
    tables = map(like_y, (outcome.forecasts["model"], outcome.lower, outcome.upper))
    return outcome.summary(coverage, *tables, output_errors=output_errors)


def _splits(rows: Rows, times: Array | None, every: int) -> list[Split]:
    """Five folds; or given the rows' steps in time, the last quarter in blocks of ``every`` steps.

    Each of those blocks is forecast from all rows before it.
    """
    holdout = holdout_of(rows.sample, rows.groups, False)
    count = holdout.count if times is None else times.max() + 1
    if count < 3:
        raise ValueError(
            f"evaluate needs at least 3 different curves, groups or dates, but has {count}."
        )
    if times is None:
        return holdout.folds(_FOLDS)
    order = np.argsort(times, kind="stable")
    cuts = np.searchsorted(times[order], range(3 * count // 4, count + every, every))
    return [(order[:first], order[first:last]) for first, last in pairwise(cuts)]
