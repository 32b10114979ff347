"""Add later rows to a tuned model: forecast them, flag them, put them in place, and refit."""

from __future__ import annotations

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.domains import OwnLocations
from convfor.data.holdout import Holdout
from convfor.data.notice import warn
from convfor.data.rows import Groups, check_time_order, dates_of, given_again
from convfor.data.sample import Sample
from convfor.data.tables import Table
from convfor.fit.memory import check_data_size
from convfor.numerics import Array, fingerprints, is_constant
from convfor.tuned.faults.flags import InputFlags
from convfor.tuned.model import TunedModel
from convfor.tuned.procedure import Rows, Settings, Tuning, final_fit, outgrows_transform, tune
from convfor.tuned.record import Record, as_read, entry_weights, spared, with_inputs

# The parameters that an update takes as they are set now. All others stay as the search left them.
LIMITS = ("max_memory", "n_components", "n_output_components")


def update(
    settings: Settings, earlier: Tuning, rows: Rows, omitted: Collection[str] = ()
) -> Tuning:
    """Refit to old and new rows, with the parameters that the search chose.

    ``omitted`` names the arguments that the user left out, such as "trusted". For those, a row
    that is given again keeps what it had.
    """
    old = earlier.model.record
    old.check_grid(rows.sample, "update")
    limits = {name: settings.plan.fixed[name] for name in LIMITS if name in settings.plan.fixed}
    recipe = earlier.recipe.updated(**limits)
    if recipe.simplified_loss.likelihood:
        recipe.simplified_loss.likelihood.check(rows.sample.Y)

    sources = _earlier_rows(old, rows)
    new = _judged(earlier.model, rows, sources, omitted)
    record, given = _in_place(old.followed_by(new), sources)
    if outgrows_transform(record, earlier.parameters):
        return tune(settings.for_other_rows(), Rows.of_record(rows.tables, record))

    _warn_of_new_variation(old.sample, record.sample)
    check_data_size(record.sample.X, record.sample.Y, recipe.max_memory, record.memory_needed)
    basis = earlier.basis if recipe.n_components == earlier.recipe.n_components else None
    tuning = final_fit(rows.tables, record, recipe, earlier.parameters, basis)
    message = tuning.model.warning(given)
    if message:
        warn(message)
    return tuning


def read_later(
    model: TunedModel,
    X: Table,
    Y: Table,
    sample_weight: ArrayLike | None,
    locations: ArrayLike | None,
    groups: ArrayLike | None,
    trusted: ArrayLike | None = None,
) -> Rows:
    """Rows that follow those of training. A new level of a category gets a column of its own."""
    tables = model.tables.extended(X)
    sample = tables.sample(X, Y, sample_weight, locations)
    return Rows.read(tables, sample, X, Y, groups, trusted, first=len(model.record.labels))


def as_known(new: Sample, old: Sample) -> Sample:
    """New pairs as a model of the old ones reads them: a level that it never saw is a gap."""
    width = old.X.shape[1]
    X = new.X[:, :width].copy()
    missing = np.isnan(as_read(new))[:, :width]
    for variable in old.variables:
        if variable.levels:
            columns = list(variable.columns)
            shares = old.X[:, columns].mean(axis=0)
            unseen = np.ix_(X[:, columns] @ shares == 0, columns)
            X[unseen] = shares
            missing[unseen] = True
    return replace(new, X=X, missing=missing, variables=old.variables)


def _earlier_rows(old: Record, rows: Rows) -> Array:
    """For each new row, the old row that it gives again, or −1."""
    numbers: tuple[Array, ...] = ()
    if old.groups and old.groups.names and rows.groups is not None:
        numbers = (old.groups.numbers, old.groups.later(rows.groups, len(rows)).numbers)
    inputs = as_read(rows.sample)[:, : old.sample.X.shape[1]]
    again = given_again(old.labels, old.input_flags.X, rows.labels, inputs, *numbers)
    sources = np.full(len(rows), -1)
    sources[again[again >= 0]] = np.flatnonzero(again >= 0)
    return sources


def _judged(model: TunedModel, rows: Rows, sources: Array, omitted: Collection[str]) -> Record:
    """The record of the new rows, completed from their ``sources``, with forecasts and flags."""
    old = model.record
    again = sources >= 0
    before = old[sources]  # of use only in the rows that are given again
    sample, optimism = _completed(model, copy.deepcopy(rows.sample), before, again, omitted)
    trusted = np.where(again & ("trusted" in omitted), before.trusted, rows.trusted)

    # An input that is not given again keeps its old value. The columns of new levels are not
    # searched for faults, as the model knows nothing of them.
    values = as_read(sample)
    known_columns = values[:, : old.sample.X.shape[1]]
    not_given = again[:, None] & np.isnan(known_columns)
    known_columns[not_given] = before.input_flags.X[not_given]
    found = spared(model.input_flags(known_columns), trusted)
    new_levels = [(0, 0), (0, values.shape[1] - known_columns.shape[1])]
    faults = InputFlags(values, np.pad(found.kinds, new_levels), np.pad(found.faulty, new_levels))
    sample = with_inputs(sample, faults.with_gaps, rows.tables)

    # Without ``groups``, a row that is given again keeps its group.
    groups = old.groups if rows.groups is None else model.groups
    groups = groups and groups.later(rows.groups, len(rows))
    if groups and before.groups and groups.names and rows.groups is None:
        groups = replace(groups, numbers=np.where(again, before.groups.numbers, -1))
        if not again.all():
            warn(
                "The model was fitted with groups, but these rows have none, so each counts as a "
                "new group. If some share one, bands and p-values will be too small: pass groups=."
            )

    # What is kept is the forecast of a model that had seen nothing of the row, or of its group.
    known = as_known(sample, old.sample)
    optimism = np.where(np.isnan(optimism), _group_optimism(model, known, groups), optimism)
    forecast = model.predictor(known.X, known.domain) + optimism
    new = old.of_later(known, model.predictor.allowed(forecast, known.domain))
    expected = new.predicted + _new_level_shifts(sample, new.predicted, old)
    return replace(
        new,
        sample=sample,
        labels=rows.labels,
        trusted=trusted,
        groups=groups,
        flags=model.flags(replace(new, predicted=expected)),
        input_flags=faults,
    )


def _completed(
    model: TunedModel, new: Sample, before: Record, again: Array, omitted: Collection[str]
) -> tuple[Sample, Array]:
    """New curves, with each value that they had ``before`` and that is not given again.

    The second result is the *optimism*: each entry's earlier held-out prediction less that of the
    model, which has seen the row since. It is NaN for an entry that the model has not seen.
    """
    old = before.sample
    optimism = np.where(
        again[:, None], before.predicted - model.predictor(old.X, old.domain), np.nan
    )
    inherited = again & ("sample_weight" in omitted)
    weights = np.where(inherited, old.sample_weight, new.sample_weight)
    # A value that is kept also keeps its weight, which is held relative to that of its curve.
    factors = np.divide(old.sample_weight, weights, out=np.ones(len(weights)), where=weights > 0)
    old_ratios = entry_weights(old) * factors[:, None]
    kept = again[:, None] & ~np.isnan(old.Y) & (old_ratios > 0)

    if new.domain.shared:
        kept &= np.isnan(new.Y)
        Y = np.where(kept, old.Y, new.Y)
        ratios = np.where(kept | inherited[:, None], old_ratios, entry_weights(new))
        domain = new.domain
    else:
        # The values that are kept go into further columns, after those that were given now.
        kept &= ~np.isin(_places(old), _places(new)[~np.isnan(new.Y)])
        rows = np.arange(len(kept))[:, None]
        further = rows, np.argsort(~kept, axis=1, kind="stable")[:, : kept.sum(axis=1).max()]
        Y = np.hstack([new.Y, np.where(kept, old.Y, np.nan)[further]])
        ratios = np.hstack([entry_weights(new), np.where(kept, old_ratios, 1)[further]])
        optimism = np.hstack([np.full(new.Y.shape, np.nan), optimism[further]])
        locations = np.where(kept[..., None], old.domain.locations, np.nan)[further]
        locations = np.hstack([new.domain.locations, locations])
        domain = replace(cast(OwnLocations, new.domain), locations=locations)
    entry_weight = None if (ratios == 1).all() else ratios
    sample = replace(new, Y=Y, domain=domain, sample_weight=weights, entry_weight=entry_weight)
    return sample, optimism


def _places(sample: Sample) -> Array:
    """For curves with their own locations, a number that names each entry's row and location."""
    points = np.nan_to_num(sample.domain.locations).reshape(sample.Y.size, -1)
    return np.arange(len(sample.Y))[:, None] + 1j * fingerprints(points).reshape(sample.Y.shape)


def _group_optimism(model: TunedModel, sample: Sample, groups: Groups | None) -> Array:
    """How the forecasts would differ if the model had not seen the earlier rows of their groups."""
    record = model.record
    changes = np.zeros(sample.Y.shape)
    if not (groups and groups.names):
        return changes
    numbers = model.groups.numbers[record.good_rows]
    for group in np.intersect1d(groups.numbers, numbers[numbers >= 0]):
        earlier = record[record.good_rows[numbers == group]]
        domain = earlier.sample.domain
        apart = earlier.predicted - model.predictor(earlier.sample.X, domain)
        mean = np.ma.masked_invalid(record.knots.gather(apart, domain)).mean(axis=0)
        rows = np.flatnonzero(groups.numbers == group)
        changes[rows] = record.knots.spread(mean.filled(0)[None], sample.domain[rows])
    return changes


def _new_level_shifts(sample: Sample, predicted: Array, old: Record) -> Array:
    """The median error of the rows of each level that the model has never seen.

    No forecast could know that shift, so it must not be flagged as a fault.
    """
    seen = np.flatnonzero(old.sample.X.any(axis=0))
    levels = [column for v in sample.variables if v.levels for column in v.columns]
    shifts = np.zeros(sample.Y.shape)
    for column in np.setdiff1d(levels, seen).astype(int):
        rows = np.flatnonzero(sample.X[:, column] == 1)
        domain = sample.domain[rows]
        errors = np.ma.masked_invalid(
            old.knots.gather((sample.Y - predicted - shifts)[rows], domain)
        )
        if errors.count():  # one spike among fewer than three values would be their median
            level = np.where(errors.count(0) > 2, np.ma.median(errors, 0), np.ma.median(errors))
            shifts[rows] += old.knots.spread(level[None], domain)
    return shifts


def _in_place(record: Record, sources: Array) -> tuple[Record, Array]:
    """Put each of the last rows in the place of its source, if any, and dated rows in order.

    The second result says where those last rows stand then.
    """
    n_old = len(record.labels) - len(sources)
    again = np.flatnonzero(sources >= 0)
    order = np.arange(len(record.labels))
    order[sources[again]] = n_old + again
    order = np.delete(order, n_old + again)
    ids = np.delete(record.sample.ids, n_old + again)  # a place keeps its number
    if len(again):  # close the holes that the replaced rows leave in the numbering
        ids = np.argsort(np.argsort(ids))

    units = record.holdout[order]
    dates = dates_of(record.labels[order]) if units.in_order else None
    if dates is None and units.in_order:
        check_time_order(record.labels[n_old - 1 :])
    if dates is not None and not (record.groups and record.groups.names):
        units = Holdout.tying(units.units, dates, in_order=True)
    by_date = slice(None) if dates is None else np.argsort(dates, kind="stable")
    record = record[order[by_date]]
    sample = replace(record.sample, ids=ids[by_date])
    given = np.flatnonzero(order[by_date] >= n_old)
    return replace(record, sample=sample, holdout=units[by_date]), given


def _warn_of_new_variation(old: Sample, whole: Sample) -> None:
    """Warn of each variable that has begun to vary. The search could give it no weight."""
    before = is_constant(old.X)
    now = is_constant(whole.X)
    for was, variable in zip(old.variables, whole.variables, strict=True):
        if before[list(was.columns)].all() and not now[list(variable.columns)].all():
            warn(
                f"The variable {variable.name!r} was constant until now, so the model may ignore "
                "it. Call fit on all the data to learn what it does."
            )
