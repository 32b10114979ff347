"""The self-tuning fit, from top to bottom: flag, mask, search, flag again, and refit.

`tune` takes `Rows` to a `Tuning`. The estimators, `evaluate`, the report and the fit to Dask
arrays all call it. `convfor.tuned.updating` adds later rows to its result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel
from numpy.typing import ArrayLike

from convfor.data.labels import check_alignment
from convfor.data.notice import warn
from convfor.data.rows import Groups, check_time_order, read_groups, read_row_labels, read_trusted
from convfor.data.sample import Sample, TableSchema, read_sample
from convfor.fit.constraints import breach
from convfor.fit.fit import Fit, refit
from convfor.fit.memory import check_data_size
from convfor.fit.recipe import Recipe
from convfor.fit.start import Basis
from convfor.fit.training import TrainingSet
from convfor.numerics import Array
from convfor.tuned.faults.detector import Screening
from convfor.tuned.faults.kinds import Masking, read_masking
from convfor.tuned.model import TunedModel
from convfor.tuned.record import Record
from convfor.tuned.search.pattern import Selection
from convfor.tuned.search.plan import Plan
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.tuner import Tuner, ranks
from convfor.tuned.search.validation import Validation, holdout_of

_ROWS_CHECKED = 1000  # against the constraints


@dataclass(frozen=True)
class Settings:
    """The parameters of `FunctionalRegressorCV`, checked."""

    plan: Plan
    mask_outliers: Masking
    time_ordered: bool
    cv: Any
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Settings:
        """Read an estimator's parameters. Those not named here describe the fit itself."""
        rest = dict(parameters)
        masking = read_masking(rest.pop("mask_outliers"))
        time_ordered = rest.pop("time_ordered")
        if not isinstance(time_ordered, (bool, np.bool_)):
            raise TypeError(f"time_ordered must be True or False, got {time_ordered!r}.")
        search = {name: rest.pop(name) for name in ("cv", "n_jobs", "verbose")}
        scoring = rest.pop("scoring")
        plan = Plan.of(rest.pop("loss"), rest.pop("param_grid"), rest, scoring)
        return cls(plan, masking, time_ordered, **search)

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
        return cls(tables, record.sample, record.labels, groups, record.trusted)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array) -> Rows:
        groups = None if self.groups is None else self.groups[rows]
        return Rows(self.tables, self.sample[rows], self.labels[rows], groups, self.trusted[rows])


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
    sample = rows.sample
    if settings.time_ordered:
        check_time_order(rows.labels)
    validation = validation_of(settings, rows)
    if not validation.possible:
        warn("One curve cannot be cross-validated: nothing is tuned.")

    with ProgressBar(settings.verbose) as progress, Parallel(settings.n_jobs) as parallel:
        tuner = Tuner(settings.plan, sample, validation, parallel, progress)
        record = Record.of(
            sample,
            rows.labels,
            rows.trusted,
            settings.mask_outliers,
            validation.holdout,
            tuner.period,
            Groups.of(rows.groups, len(rows)),
        )
        check_data_size(sample.X, sample.Y, tuner.template.max_memory, record.upkeep)
        if tuner.likelihood:
            tuner.likelihood.check(sample.Y)
        record = replace(record, quantile=tuner.quantile, rates=bool(tuner.likelihood))
        selection, record = _search(replace(tuner, reserved=record.upkeep), record)

        progress.begin("refitting")
        chosen = selection.best.parameters
        tuning = final_fit(rows.tables, record, settings.recipe.updated(**chosen), chosen)
    if record.warning:
        warn(record.warning)
    return replace(tuning, selection=selection)


def validation_of(settings: Settings, rows: Rows) -> Validation:
    """Which rows are held out together, and how they are split."""
    holdout = holdout_of(rows.sample, rows.groups, settings.time_ordered)
    seed = settings.recipe.random_state
    return Validation.of(holdout, rows.sample, settings.cv, rows.groups, seed)


def _search(tuner: Tuner, record: Record) -> tuple[Selection, Record]:
    """The search's result, and the record with its held-out predictions and flags filled in."""
    if not (record.mask_outliers and tuner.validation.possible):
        selection = tuner.select()
        return selection, replace(record, predicted=selection.predicted)

    # The first flags come from a plain robust fit, so that no outlier has a say in the search.
    tuner.progress.begin("finding outliers")
    screening = Screening.of(record)
    record = replace(record, flags=screening.flags, doubtful=screening.doubtful)
    tuner = replace(tuner, sample=record.sample.without(record.masked))
    clean = record.mask_outliers != "report"
    selection = tuner.select(screening.error if clean else None, screening.spike_share)

    # The tuned model predicts better than that plain fit, so the curves are judged again.
    flags = screening.revised(selection.predicted)
    return selection, replace(record, predicted=selection.predicted, flags=flags)


def final_fit(
    tables: TableSchema,
    record: Record,
    recipe: Recipe,
    chosen: dict[str, Any],
    basis: Basis | None = None,
) -> Tuning:
    """Fit all that is not masked, at a low rank if need be. ``basis`` is that of an earlier fit."""
    sample = record.sample.without(record.masked)
    if chosen.get("output_transform"):
        sample = replace(sample, Y=np.maximum(sample.Y, 0))
    data = TrainingSet(sample)
    low_ranks = ranks(recipe, data, record.upkeep)
    recipe = recipe.updated(**low_ranks)
    fit, basis = refit(recipe, data, None if "n_components" in low_ranks else basis)

    checked = record[record.some(record.good_rows, _ROWS_CHECKED)]
    curves = np.where(checked.good, checked.sample.Y, np.nan)
    message = breach(curves, recipe.constraints, checked.sample.domain)
    if message:
        warn(message)
    model = TunedModel(tables, fit.predictor, record.bands(), record)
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
    rows = all_outputs(outputs)
    splits = validation_of(settings, rows).splits(rows.sample)[0]
    return replace(settings, cv=splits or settings.cv)
