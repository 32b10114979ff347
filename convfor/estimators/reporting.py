"""The unseen curves on which a report judges a model: the user's own, or one outer fold."""

from __future__ import annotations

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from convfor.data.holdout import Holdout
from convfor.data.notice import collected, warn
from convfor.data.rows import group_codes, read_groups, read_row_labels
from convfor.data.sample import Sample
from convfor.numerics import Array, fingerprints
from convfor.plot.common import matplotlib
from convfor.plot.report.checks import Check
from convfor.plot.report.sections import write_report
from convfor.tuned.model import Query, TunedModel, tuned
from convfor.tuned.procedure import Rows, Settings, tune
from convfor.tuned.uncertainty.request import Request

if TYPE_CHECKING:
    from convfor.estimators.tuned import FunctionalRegressorCV

_Estimator = TypeVar("_Estimator", bound=BaseEstimator)
_LONGEST_FORECAST = 91  # rows; the fold is not updated, and a model in use would be


def report(
    outputs: Mapping[Hashable, FunctionalRegressorCV],
    path: str | os.PathLike[str],
    title: str,
    queries: Sequence[Query] | None,
) -> None:
    """Write the page. The ``observed`` of each output's query are its test curves."""
    models = list(map(tuned, outputs.values()))
    models[0].whole("report")
    if not (target := Path(path)).parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    matplotlib("figure")
    with collected() as caught:
        if queries is None:
            train, test, source = _outer_fold(models)
            checks = [_refitted(search, train, test) for search in outputs.values()]
        else:
            checks = list(map(_given, models, queries))
            source = f"It is judged on the {len(checks[0].labels):,} curves given to this report."
        write_report(outputs, checks, source, caught, target, str(title))


def tested_on(
    X: ArrayLike | None, Y: ArrayLike | None, locations: ArrayLike | None, groups: ArrayLike | None
) -> Query | None:
    """The arguments of ``report`` as a query, if there are any."""
    if X is None and Y is None and locations is None and groups is None:
        return None
    if X is None or Y is None:
        raise ValueError("Pass both X and Y, or neither to check the model on an outer fold.")
    return Query(X, None, locations, False, groups, Y)


def for_other_rows(model: _Estimator) -> _Estimator:
    """A clone without a list of splits, whose numbers would mean other rows."""
    cv = getattr(model, "cv", None)
    listed = not (cv is None or isinstance(cv, Integral) or hasattr(cv, "split"))
    return clone(copy.copy(model).set_params(cv=5) if listed else model)


def _outer_fold(models: Sequence[TunedModel]) -> tuple[Array, Array, str]:
    """The rows to fit again and those to test, and a sentence that says so."""
    usable = np.flatnonzero(np.all([model.record.sample.mass > 0 for model in models], axis=0))
    holdout = models[0].record.holdout[usable]
    if holdout.count < 2:
        raise ValueError(
            "No curve can be held out, so there is nothing to report. Fit more curves."
        )
    if holdout.in_order:
        test = usable[-min(_LONGEST_FORECAST, -(-len(usable) // 4)) :]
        which = f"the latest {len(test):,} curves, which it then forecast with no update"
    else:
        test = usable[(fold := holdout.folds(4)[0][1])]
        which = f"{len(test):,} of the curves"
        if models[0].record.groups and models[0].record.groups.names:
            which = f"{holdout[fold].count:,} of the groups, which have {len(test):,} curves"
    source = f"To judge it, the whole fit was repeated without {which}."
    return np.delete(np.arange(len(models[0].record.labels)), test), test, source


def _refitted(search: FunctionalRegressorCV, train: Array, test: Array) -> Check:
    model = tuned(search)
    record = model.record
    settings = Settings.of(search.get_params(deep=False) | {"verbose": False}).for_other_rows()
    if record.groups is None:  # an old file: a splitter may need the groups that it lacks
        settings = replace(settings, cv=5)
    fresh = tune(settings, Rows.of_record(model.tables, record)[train]).model
    unseen = record.sample[test]
    request = Request(fresh, unseen.X, unseen.domain, np.full(len(test), -1))
    return Check(
        request, unseen, record.labels[test], record.faults.mask[test], record.holdout[test]
    )


def _given(model: TunedModel, query: Query) -> Check:
    if query.observed is None:
        raise ValueError("Y lacks an output. Pass the curves of all outputs.")
    sample = model.tables.sample(query.X, query.observed, None, query.locations)
    known = model.record.sample.domain
    if known.shared and not np.array_equal(known.locations, sample.domain.locations):
        raise ValueError(
            "report needs curves on the grid that the model was fitted to. Pass the same columns, "
            "with NaN at gaps, or fit the model with locations."
        )
    if not sample.mass.any():
        raise ValueError("Y holds no observed value, so there is nothing to check the model on.")
    request = Request.of(model, query._replace(observed=None))
    request = replace(request, domain=sample.domain)
    flagged = np.isnan(replace(request, observed=sample).good) & ~np.isnan(sample.Y)
    if again := np.isin(_marks(sample), _marks(model.record.sample)).sum():
        warn(
            f"{again:,} of these curves were among the training curves, so the check flatters the "
            "model. Pass new curves, or none."
        )
    labels, n = read_row_labels(query.X, query.observed), len(sample.Y)
    groups, in_order = read_groups(query.groups, n), model.record.holdout.in_order
    units = np.arange(n) if groups is None else group_codes(groups)
    return Check(
        request,
        sample,
        np.arange(n) if labels is None else labels,
        flagged,
        Holdout(units, in_order),
    )


def _marks(sample: Sample) -> Array:
    """A number for each observed pair, which only its copies share."""
    return (fingerprints(sample.X) + 1j * fingerprints(np.nan_to_num(sample.Y)))[sample.mass > 0]
