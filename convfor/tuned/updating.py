"""Add later rows to a model's record: forecast them, flag them, and put them in their places."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.data.notice import warn
from convfor.data.rows import (
    check_time_order,
    given_again,
)
from convfor.data.sample import Sample
from convfor.fit.memory import check_data_size
from convfor.numerics import Array, is_constant
from convfor.tuned.model import TunedModel
from convfor.tuned.procedure import Rows, Settings, Tuning, final_fit
from convfor.tuned.record import Record

LIMITS = ("max_memory", "n_components", "n_output_components")  # taken as they are set now


def update(settings: Settings, earlier: Tuning, rows: Rows) -> Tuning:
    """Forecast and flag later rows, and refit to old and new with the parameters as they are."""
    record, given = _extended(earlier.model, rows)
    limits = {name: settings.plan.fixed[name] for name in LIMITS if name in settings.plan.fixed}
    recipe = earlier.recipe.updated(**limits)
    if recipe.simplified_loss.likelihood:
        recipe.simplified_loss.likelihood.check(rows.sample.Y)
    check_data_size(record.sample.X, record.sample.Y, recipe.max_memory, record.upkeep)
    basis = earlier.basis if recipe.n_components == earlier.recipe.n_components else None
    tuning = final_fit(rows.tables, record, recipe, earlier.parameters, basis)
    message = record.warning_for(given)
    if message:
        warn(message)
    return tuning


def _extended(model: TunedModel, rows: Rows) -> tuple[Record, Array]:
    """The record of all rows, and where the given ones stand in it."""
    old, sample, groups = model.record, rows.sample, rows.groups
    domain, n, first = sample.domain, len(sample.Y), len(old.labels)
    if old.sample.domain.shared and not np.array_equal(
        old.sample.domain.locations, domain.locations
    ):
        raise ValueError(
            "update needs curves on the grid that the model was fitted to. Pass the same "
            "columns, with NaN at gaps, or fit the model with locations."
        )
    known = replace(sample, X=_as_before(sample, old.sample), variables=old.sample.variables)
    forecast, names = model.predictor(known.X, domain), old.groups
    if groups is not None:
        names = model.groups.later(groups, n)
        forecast += _unlearned(model, sample, names.numbers)
    elif names and names.names:
        warn(
            "The model was fitted with groups, but these rows have none, so each counts as a new "
            "group. If some share one, bands and p-values will be too small: pass groups=."
        )
    new = old.of_later(known, model.predictor.allowed(forecast, domain))
    new = replace(
        new,
        sample=sample,
        flags=model.flags(replace(new, predicted=new.predicted + _levels(new, sample, old))),
        trusted=rows.trusted,
        labels=rows.labels,
        groups=new.groups if groups is None else names,
    )
    record, places = _replacing(old.followed_by(new), first)
    if record.holdout.in_order:
        check_time_order(record.labels[first - 1 :])
    _warn_of_new_variation(old.sample, record.sample)
    return record, places


def _as_before(new: Sample, old: Sample) -> Array:
    """The inputs in the columns that the model knows. A new level is the mean of the old ones."""
    X = new.X[:, : old.X.shape[1]].copy()
    for columns in (list(variable.columns) for variable in old.variables if variable.levels):
        X[:, columns] += np.outer(~X[:, columns].any(axis=1), old.X[:, columns].mean(axis=0))
    return X


def _levels(new: Record, sample: Sample, old: Record) -> Array:
    """What the rows of each new level share. No forecast could know it, so it is no fault."""
    unseen, shared = sample.X[:, old.sample.X.shape[1] :], np.zeros(sample.Y.shape)
    for rows in map(np.flatnonzero, unseen.T):
        domain = sample.domain[rows]
        errors = old.knots.gather(sample.Y[rows] - new.predicted[rows] - shared[rows], domain)
        errors = np.ma.masked_invalid(errors)
        if errors.count():  # one spike among fewer than three values would be their median
            level = np.where(errors.count(0) > 2, np.ma.median(errors, 0), np.ma.median(errors))
            shared[rows] += old.knots.spread(level[None, None], domain)[:, 0]
    return shared


def _unlearned(model: TunedModel, sample: Sample, groups: Array) -> Array:
    """How the forecasts would differ if the model had not seen the earlier rows of their groups."""
    record, changes = model.record, np.zeros(sample.Y.shape)
    for group in np.intersect1d(groups, model.groups.numbers[record.good_rows]):
        rows = record.good_rows[model.groups.numbers[record.good_rows] == group]
        earlier, own = record.sample[rows], np.flatnonzero(groups == group)
        apart = record.predicted[rows] - model.predictor(earlier.X, earlier.domain)
        mean = np.ma.masked_invalid(record.knots.gather(apart, earlier.domain)).mean(axis=0)
        changes[own] = record.knots.spread(mean.filled(0)[None, None], sample.domain[own])[:, 0]
    return changes


def _replacing(record: Record, first: int) -> tuple[Record, Array]:
    """Move each row from ``first`` on that was there before to that place. Say where each is."""
    keys, labels = record.sample.X, record.labels
    if record.groups and (record.groups.numbers[first:] >= 0).all():
        keys = np.c_[keys, record.groups.numbers]
    again = given_again(labels[:first], keys[:first], labels[first:], keys[first:])
    rows, places = np.arange(len(labels)), np.flatnonzero(again >= 0)
    if not len(places):
        return record, rows[first:]
    rows[places], predicted = first + again[places], record.predicted.copy()
    if record.sample.domain.shared:  # the earlier forecast had seen nothing of that day
        earlier = predicted[places]
        predicted[rows[places]] = np.where(np.isnan(earlier), predicted[rows[places]], earlier)
    rows = np.delete(rows, rows[places])
    record = replace(record, predicted=predicted)[rows]
    sample = replace(record.sample, ids=np.arange(len(rows)))
    return replace(record, sample=sample), np.flatnonzero(rows >= first)


def _warn_of_new_variation(old: Sample, whole: Sample) -> None:
    """The search could give no weight to a variable that was constant."""
    before, now = is_constant(old.X), is_constant(whole.X)
    for was, variable in zip(old.variables, whole.variables, strict=True):
        if before[list(was.columns)].all() and not now[list(variable.columns)].all():
            warn(
                f"The variable {variable.name!r} was constant until now, so the model may ignore "
                "it. Call fit on all the data to learn what it does."
            )
