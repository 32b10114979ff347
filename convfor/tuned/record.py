"""What a self-tuning fit keeps of its training data, for its flags, its report and its updates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.data.domains import OwnLocations
from convfor.data.holdout import Holdout
from convfor.data.rows import Groups
from convfor.data.sample import Sample, TableSchema
from convfor.fit.memory import residual_memory
from convfor.numerics import Array, evenly
from convfor.tuned.faults.flags import Flags, InputFlags
from convfor.tuned.faults.kinds import Masking
from convfor.tuned.inputs import MAX_ANCHORS, InputSpace
from convfor.tuned.knots import Knots
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.search.validation import find_duplicates


@dataclass(frozen=True, eq=False)
class Record:
    """The training pairs, and what was found in them.

    If ``holdout.in_order``, the oldest row comes first, and `given_order` undoes that sorting.
    """

    sample: Sample  # Y as it was given; X with its gaps and faults filled in
    labels: Array  # of the rows
    trusted: Array
    holdout: Holdout
    predicted: Array  # without the row itself; NaN for a curve of no weight
    flags: Flags
    input_flags: InputFlags
    mask_outliers: Masking
    period: float | None  # of the output kernel
    groups: Groups | None = None  # an old file does not say whether there were any
    partial: bool = False  # these are a few of the rows of Dask arrays
    quantile: float | None = None  # that the loss estimates
    rates: bool = False  # the loss is a likelihood, so the weights are exposures

    def of_later(self, sample: Sample, predicted: Array) -> Record:
        """A record of later rows and their forecasts, with nothing flagged yet."""
        n = len(sample.Y)
        return replace(
            self,
            sample=sample,
            labels=len(self.labels) + np.arange(n),
            trusted=np.zeros(n, bool),
            groups=self.groups and self.groups.later(None, n),
            holdout=Holdout(np.arange(n), self.holdout.in_order),
            predicted=np.where(sample.mass[:, None] > 0, predicted, np.nan),
            flags=Flags.none(sample.Y.shape),
            input_flags=InputFlags.none(as_read(sample)),
        )

    def check_grid(self, later: Sample, question: str) -> None:
        """Refuse later curves that cannot be set below these."""
        domain = self.sample.domain
        if domain.shared and not np.array_equal(domain.locations, later.domain.locations):
            raise ValueError(
                f"{question} needs curves on the grid that the model was fitted to. Pass the same "
                "columns, with NaN at gaps, or fit the model with locations."
            )

    def __getitem__(self, rows: Array) -> Record:
        return replace(
            self,
            sample=self.sample[rows],
            labels=self.labels[rows],
            trusted=self.trusted[rows],
            predicted=self.predicted[rows],
            flags=self.flags[rows],
            input_flags=self.input_flags[rows],
            holdout=self.holdout[rows],
            groups=self.groups and replace(self.groups, numbers=self.groups.numbers[rows]),
        )

    @property
    def given_order(self) -> Array:
        """The rows in the order in which the user gave them."""
        return np.argsort(self.sample.ids)

    @property
    def faults(self) -> Flags:
        """The flags outside the trusted rows."""
        return self.flags.sparing(self.trusted)

    @property
    def masked(self) -> Array:
        """The entries that the fit left out."""
        return self.faults.mask & (self.mask_outliers != "report")

    @property
    def unmasked(self) -> Sample:
        """What the fit sees: the sample, with gaps at the entries that it leaves out."""
        return self.sample.without(self.masked)

    @property
    def memory_needed(self) -> int:
        """How many numbers the flags and bands take, beside the working copies of a fit."""
        return residual_memory(self.sample, MAX_ANCHORS, ENOUGH_ENTRIES)

    @property
    def good(self) -> Array:
        """The entries that carry weight and are no faults."""
        return weighted_entries(self.sample) & ~self.faults.mask

    @cached_property
    def good_rows(self) -> Array:
        """The rows with good entries and a held-out prediction, without their copies."""
        good = (self.good & ~np.isnan(self.predicted)).any(axis=1)
        return np.flatnonzero(good & self.originals)

    @cached_property
    def originals(self) -> Array:
        """Whether each row is no copy of an earlier one."""
        return find_duplicates(self.sample) == np.arange(len(self.labels))

    @cached_property
    def non_negative(self) -> bool:
        """Whether no good value is below zero."""
        return not (self.good & (self.sample.Y < 0)).any()

    @cached_property
    def knots(self) -> Knots:
        """Locations that stand for all at which good values were observed."""
        return Knots.of(self.sample.domain.with_period(self.period), self.good)

    @cached_property
    def space(self) -> InputSpace:
        """The standardised space of the training inputs, in which distances are measured."""
        sample = self.sample
        return InputSpace.of(sample.X[sample.mass > 0], sample.variables, sample.grouped)

    def residuals(self, space: InputSpace | None = None) -> Residuals:
        """The table of held-out residuals, with inputs in this space or in its own."""
        sample = self.sample
        domain = sample.domain.with_period(self.period)
        inputs = (space or self.space)(sample.X)
        exposure = sample.given_weights if self.rates else np.ones(len(sample.Y))
        exposure = np.where(exposure > 0, exposure, 1.0).reshape(len(sample.Y), -1)
        Y = np.where(weighted_entries(sample), sample.Y, np.nan)
        return Residuals.of(Y, self.predicted, domain, inputs, self.holdout, exposure)

    def some(self, rows: Array, count: int) -> Array:
        """At most so many of the rows: the latest, or without an order an even spread."""
        return rows[-count:] if self.holdout.in_order else evenly(rows, count)

    def followed_by(self, later: Record) -> Record:
        """With more rows, whose groups and columns of X may go on beyond those of these."""
        rows = np.arange(len(self.labels) + len(later.labels))
        ties = [np.r_[self.holdout.codes, rows[len(self.labels) :]]]
        groups = None
        if self.groups and later.groups:
            numbers = np.r_[self.groups.numbers, later.groups.numbers]
            groups = replace(later.groups, numbers=numbers)
            ties.append(np.where(numbers < 0, -1 - rows, numbers))
        flags = map(_stacked, vars(self.flags).values(), vars(later.flags).values())
        return replace(
            self,
            sample=_joined(self.sample, later.sample),
            labels=np.concatenate([self.labels, later.labels]),
            trusted=_stacked(self.trusted, later.trusted),
            groups=groups,
            holdout=Holdout.tying(*ties, in_order=self.holdout.in_order),
            predicted=_stacked(self.predicted, later.predicted, np.nan),
            flags=Flags(*flags),
            input_flags=self.input_flags.followed_by(later.input_flags),
        )


def as_read(sample: Sample) -> Array:
    """A sample's encoded inputs, with NaN where they were filled in."""
    return np.where(False if sample.missing is None else sample.missing, np.nan, sample.X)


def with_inputs(sample: Sample, values: Array, tables: TableSchema) -> Sample:
    """A sample with other encoded inputs, whose gaps are filled in."""
    return replace(sample, X=tables.x.filled(values), missing=np.isnan(values))


def spared(flags: InputFlags, trusted: Array) -> InputFlags:
    """The faults of X outside the trusted rows."""
    judged = ~trusted[:, None]
    return InputFlags(flags.X, flags.kinds * judged, flags.faulty & judged)


def entry_weights(sample: Sample) -> Array:
    """Each entry's weight over that of its curve."""
    return np.ones(sample.Y.shape) if sample.entry_weight is None else sample.entry_weight


def _stacked(first: Array, second: Array, fill: float = 0) -> Array:
    """One table below another. The narrower one is padded on the right."""
    if first.ndim == 1:
        return np.concatenate([first, second])
    width = max(first.shape[1], second.shape[1])
    table = np.full((len(first) + len(second), width, *first.shape[2:]), fill, first.dtype)
    table[: len(first), : first.shape[1]] = first
    table[len(first) :, : second.shape[1]] = second
    return table


def _joined(old: Sample, new: Sample) -> Sample:
    """One sample below another. The later one may have more columns of X, for new levels."""
    domain = old.domain
    if isinstance(domain, OwnLocations):
        locations = _stacked(domain.locations, new.domain.locations, np.nan)
        domain = replace(domain, locations=locations)
    entry_weight = None
    if old.entry_weight is not None or new.entry_weight is not None:
        entry_weight = _stacked(entry_weights(old), entry_weights(new), 1)
    return replace(
        new,
        X=_stacked(old.X, new.X),
        Y=_stacked(old.Y, new.Y, np.nan),
        sample_weight=_stacked(old.sample_weight, new.sample_weight),
        domain=domain,
        ids=_stacked(old.ids, new.ids),
        entry_weight=entry_weight,
        missing=_stacked(np.isnan(as_read(old)), np.isnan(as_read(new))),
    )


def weighted_entries(sample: Sample) -> Array:
    """The observed entries that carry weight."""
    return ~np.isnan(sample.Y) & (sample.sample_weight > 0)[:, None] & (sample.domain.measure > 0)
