"""The self-tuning fit, from top to bottom: flag, mask, search, flag again, and refit.

`tune` takes `Rows` to a `Tuning`. The estimators, `evaluate`, the report and the fit to Dask
arrays all call it. `convfor.tuned.updating` adds later rows to its result.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv

from convfor.data.holdout import Holdout
from convfor.data.labels import check_alignment
from convfor.data.notice import warn
from convfor.data.rows import (
    Groups,
    check_time_order,
    dates_of,
    group_codes,
    read_groups,
    read_row_labels,
    read_trusted,
)
from convfor.data.sample import Sample, TableSchema, read_sample
from convfor.fit.constraints import breach
from convfor.fit.fit import Fit, refit
from convfor.fit.memory import check_data_size
from convfor.fit.recipe import Recipe
from convfor.fit.start import Basis
from convfor.fit.training import TrainingSet
from convfor.kernels.given import Precomputed
from convfor.numerics import Array
from convfor.tuned.faults.detector import Screening
from convfor.tuned.faults.flags import Flags, InputFlags
from convfor.tuned.faults.inputs import find_input_faults
from convfor.tuned.faults.kinds import Masking, read_masking
from convfor.tuned.model import TunedModel
from convfor.tuned.record import Record, as_read, spared, with_inputs
from convfor.tuned.search.pattern import Selection
from convfor.tuned.search.plan import Plan
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.tuner import Tuner, ranks
from convfor.tuned.search.validation import Validation, holdout_of
from convfor.tuned.uncertainty.errors import ErrorModel, weighted_for_gaps

_ROWS_CHECKED = 1000  # against the constraints
_RESTORED = 0.01  # if a larger share of the values loses its flag, the search is run again


@dataclass(frozen=True)
class Settings:
    """The parameters of `FunctionalRegressorCV`, checked."""

    plan: Plan
    mask_outliers: Masking
    time_ordered: bool | None
    cv: Any
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Settings:
        """Read an estimator's parameters. Those not named here describe the fit itself."""
        rest = dict(parameters)
        masking = read_masking(rest.pop("mask_outliers"))
        time_ordered = rest.pop("time_ordered")
        if not isinstance(time_ordered, (bool, np.bool_, type(None))):
            raise TypeError(f"time_ordered must be None, True or False, got {time_ordered!r}.")
        search = {name: rest.pop(name) for name in ("cv", "n_jobs", "verbose")}
        scoring = rest.pop("scoring")
        plan = Plan.of(rest.pop("loss"), rest.pop("param_grid"), rest, scoring)
        return cls(plan, masking, None if time_ordered is None else bool(time_ordered), **search)

    @property
    def recipe(self) -> Recipe:
        """The fit with all that the user fixed, and defaults for what the search will choose."""
        return Recipe().updated(**self.plan.fixed)

    def for_other_rows(self) -> Settings:
        """The settings without a list of splits, whose numbers would mean other rows."""
        reusable = self.cv is None or isinstance(self.cv, Integral) or hasattr(self.cv, "split")
        return self if reusable else replace(self, cv=5)


@dataclass(frozen=True, eq=False)
class Rows:
    """Pairs of an input and a curve, with all else that the user said about each row."""

    tables: TableSchema  # how the sample was read
    sample: Sample
    labels: Array
    groups: Array | None  # the name of each row's group
    trusted: Array

    @classmethod
    def read(
        cls,
        tables: TableSchema,
        sample: Sample,
        X: ArrayLike,
        Y: ArrayLike,
        groups: ArrayLike | None = None,
        trusted: ArrayLike | None = None,
        first: int = 0,
    ) -> Rows:
        """Complete the sample that was read from X and Y. Its rows count from ``first``."""
        check_alignment(X=X, Y=Y, groups=groups, trusted=trusted)
        n = len(sample.Y)
        sample = replace(sample, ids=first + sample.ids)
        labels = read_row_labels(X, Y)
        if labels is None:
            labels = sample.ids
        return cls(tables, sample, labels, read_groups(groups, n), read_trusted(trusted, n))

    @classmethod
    def of_record(cls, tables: TableSchema, record: Record) -> Rows:
        """The rows that a model was trained on."""
        groups = None
        if record.groups and record.groups.names:
            # A row that came without a group is a group of its own.
            pairs = enumerate(record.groups.numbers)
            names = (record.groups.names[k] if k >= 0 else f"row {row}" for row, k in pairs)
            groups = np.fromiter(names, dtype=object)
        sample = with_inputs(record.sample, record.input_flags.X, tables)  # faults and all
        return cls(tables, sample, record.labels, groups, record.trusted)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array) -> Rows:
        groups = None if self.groups is None else self.groups[rows]
        return Rows(self.tables, self.sample[rows], self.labels[rows], groups, self.trusted[rows])

    def holdout(self, in_order: bool) -> Holdout:
        """Which of these rows are not independent: those of a group, or else those of a date."""
        dates = dates_of(self.labels) if in_order else None
        if self.groups is not None:
            return Holdout(group_codes(self.groups), in_order)
        return Holdout(np.arange(len(self)) if dates is None else dates, in_order)

    def as_later(self, record: Record, predicted: Array) -> Record:
        """A record of these rows and their forecasts, to follow that of a model's training rows."""
        later = record.of_later(self.sample, predicted)
        groups = record.groups and record.groups.later(self.groups, len(self))
        return replace(later, labels=self.labels, trusted=self.trusted, groups=groups)


@dataclass(frozen=True, eq=False)
class Tuning:
    """A tuned model, and how it came about."""

    model: TunedModel
    parameters: dict[str, Any]  # what the search chose
    recipe: Recipe  # of the final fit
    basis: Basis | None  # the features of a low-rank fit, for the next update to start from
    fit: Fit | None = None  # an estimator does not keep this one and the next
    selection: Selection | None = None


def tune(settings: Settings, rows: Rows) -> Tuning:
    """Find the outliers, search for the best parameters without them, and fit with those."""
    rows, cv = _sorted_by_date(settings, rows)
    rows, input_flags = _without_input_faults(settings, rows)
    validation = _validation(settings, rows, cv)
    if not validation.possible:
        warn("One curve cannot be cross-validated: nothing is tuned.")

    with ProgressBar(settings.verbose) as progress, Parallel(settings.n_jobs) as parallel:
        sample = copy.deepcopy(rows.sample)  # the caller may go on to change the arrays
        tuner = Tuner(settings.plan, sample, validation, parallel, progress)
        if tuner.likelihood:
            tuner.likelihood.check(sample.Y)
        record = Record(
            sample=sample,
            labels=rows.labels,
            trusted=rows.trusted,
            groups=Groups.of(rows.groups, len(rows)),
            holdout=validation.holdout,
            predicted=np.broadcast_to(np.nan, sample.Y.shape),
            flags=Flags.none(sample.Y.shape),
            input_flags=input_flags,
            mask_outliers=settings.mask_outliers,
            period=tuner.period,
            quantile=tuner.quantile,
            rates=bool(tuner.likelihood),
        )
        check_data_size(sample.X, sample.Y, tuner.template.max_memory, record.memory_needed)
        selection, record = _search(replace(tuner, reserved=record.memory_needed), record)

        progress.begin("refitting")
        chosen = selection.best.parameters
        tuning = final_fit(rows.tables, record, settings.recipe.updated(**chosen), chosen)
    message = tuning.model.warning()
    if message:
        warn(message)
    return replace(tuning, selection=selection)


def time_order(settings: Settings, rows: Rows) -> Array | None:
    """Each row's step in time, from 0, or None if the rows are not taken in time order.

    Rows of one date share a step. Rows without dates are in the order in which they were given.
    """
    dates = dates_of(rows.labels)
    if dates is None or len(np.unique(dates[rows.sample.mass > 0])) < 2:
        return np.arange(len(rows)) if settings.time_ordered else None
    # With groups, a new row is one from a new group, and its date may be that of a visit.
    in_order = rows.groups is None if settings.time_ordered is None else settings.time_ordered
    return np.unique(dates, return_inverse=True)[1] if in_order else None


def _sorted_by_date(settings: Settings, rows: Rows) -> tuple[Rows, Any]:
    """Rows in time order with the oldest first, and ``cv`` as it applies to them then."""
    times = time_order(settings, rows)
    if times is None or (np.diff(times) >= 0).all():
        return rows, settings.cv
    order = np.argsort(times, kind="stable")
    if isinstance(settings.cv, Integral | None):
        return rows[order], settings.cv
    # The user's splits count the rows as the user gave them.
    places = np.argsort(order)
    splits = check_cv(settings.cv).split(rows.sample.X, rows.sample.Y, rows.groups)
    return rows[order], [(places[train], places[test]) for train, test in splits]


def _without_input_faults(settings: Settings, rows: Rows) -> tuple[Rows, InputFlags]:
    """The rows with the faults of X filled in as its gaps are, and those faults."""
    values = as_read(rows.sample)
    if not settings.mask_outliers or settings.recipe.kernel == Precomputed():
        return rows, InputFlags.none(values)
    flags = find_input_faults(values, rows.sample.variables, settings.mask_outliers)
    flags = spared(flags, rows.trusted)
    if not flags.faulty.any():
        return rows, flags
    tables = replace(rows.tables, x=rows.tables.x.relearned(flags.with_gaps))
    sample = with_inputs(rows.sample, flags.with_gaps, tables)
    return replace(rows, tables=tables, sample=sample), flags


def _validation(settings: Settings, rows: Rows, cv: Any) -> Validation:
    """Which of the sorted rows are held out together, and how they are split."""
    times = time_order(settings, rows)
    units = rows.groups
    if times is not None:
        check_time_order(rows.labels)
        if units is None and times.max() + 1 < len(rows):
            units = times  # the rows of one date share that day's error
    holdout = holdout_of(rows.sample, units, times is not None)
    # Shuffled folds score candidates on every row, so they choose with less noise. Unless the user
    # asks for time order, only the held-out errors are those of forecasts.
    shuffled = settings.time_ordered is None
    seed = settings.recipe.random_state
    return Validation.of(holdout, rows.sample, cv, rows.groups, seed, shuffled)


def _search(tuner: Tuner, record: Record) -> tuple[Selection, Record]:
    """The search's result, and the record with its held-out predictions and flags filled in."""
    if not (record.mask_outliers and tuner.validation.possible):
        selection = tuner.select()
        return selection, replace(record, predicted=selection.predicted)

    # The first flags come from a plain robust fit, so that no outlier has a say in the search.
    tuner.progress.begin("finding outliers")
    screening = Screening.of(record)
    record = replace(record, flags=screening.flags)
    tuner = replace(tuner, sample=record.unmasked)
    error = None if record.mask_outliers == "report" else screening.error
    selection = tuner.select(error, screening.spike_share)

    # The tuned model predicts better than that plain fit, so the curves are judged again.
    first = record.masked
    record = replace(record, flags=screening.revised(selection.predicted))
    misled = np.mean(first & ~record.masked) > _RESTORED
    if misled or outgrows_transform(record, selection.best.parameters):
        selection = replace(tuner, sample=record.unmasked).select(error, screening.spike_share)
    return selection, replace(record, predicted=selection.predicted)


def outgrows_transform(record: Record, chosen: dict[str, Any]) -> bool:
    """Whether a negative value is to be fitted, under a transform chosen when there was none."""
    return bool(chosen.get("output_transform") and (record.unmasked.Y < 0).any())


def final_fit(
    tables: TableSchema,
    record: Record,
    recipe: Recipe,
    chosen: dict[str, Any],
    basis: Basis | None = None,
) -> Tuning:
    """Fit all that is not masked, at a low rank if need be. ``basis`` is that of an earlier fit."""
    data = TrainingSet(weighted_for_gaps(record))
    low_ranks = ranks(recipe, data, record.memory_needed)
    recipe = recipe.updated(**low_ranks)
    fit, basis = refit(recipe, data, None if "n_components" in low_ranks else basis)

    checked = record[record.some(record.good_rows, _ROWS_CHECKED)]
    curves = np.where(checked.good, checked.sample.Y, np.nan)
    message = breach(curves, recipe.constraints, checked.sample.domain)
    if message:
        warn(message)
    model = TunedModel(tables, fit.predictor, ErrorModel(record).bands, record)
    return Tuning(model, chosen | low_ranks, recipe, basis, fit)


def all_outputs(outputs: Sequence[Rows]) -> Rows:
    """The rows of several outputs as one table, with their curves side by side."""
    first = outputs[0]
    if len(outputs) == 1:
        return first
    curves = np.hstack([rows.sample.Y for rows in outputs])
    joint = read_sample(first.sample.X, curves)[0]
    sample = replace(first.sample, Y=joint.Y, domain=joint.domain, entry_weight=None)
    return replace(first, sample=replace(sample, sample_weight=joint.sample_weight))


def with_common_folds(settings: Settings, outputs: Sequence[Rows]) -> Settings:
    """Settings under which several outputs hold out the same rows, so their errors line up.

    Left to itself, each output would split only the rows in which it is observed.
    """
    if len(outputs) == 1:
        return settings
    given = all_outputs(outputs)
    numbered = replace(given, sample=replace(given.sample, ids=np.arange(len(given))))
    rows, cv = _sorted_by_date(settings, numbered)
    validation = _validation(settings, rows, cv)
    places = rows.sample.ids
    splits = [(places[train], places[test]) for train, test in validation.splits(rows.sample)[0]]
    return replace(settings, cv=splits or settings.cv)
