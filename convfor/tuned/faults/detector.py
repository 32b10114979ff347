"""Flag curves that training did not have, by a model of faults that is fitted once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults.flags import WILD, Flags
from convfor.tuned.faults.kinds import Masking
from convfor.tuned.faults.model import FaultModel
from convfor.tuned.faults.repeats import find_repeats
from convfor.tuned.faults.screening import FaultSearch, verdict
from convfor.tuned.inputs import InputSpace
from convfor.tuned.record import Record
from convfor.tuned.search.validation import find_duplicates

_COMPANY = 500  # training curves, among which a new one's repeats are judged


@dataclass(frozen=True, eq=False)
class Screening:
    """The outliers of the training curves, as they are found before any search."""

    flags: Flags
    error: float  # the root mean square of the pilot's held-out errors, outside the flags
    spike_share: float  # of the observed values
    doubtful: bool  # good and bad may have been confused
    search: FaultSearch
    masking: Masking

    @classmethod
    def of(cls, record: Record) -> Screening:
        """Screen the curves of a record, whose inputs are free of faults."""
        curves = record.residuals()
        twins = find_duplicates(record.sample)
        search = FaultSearch.of(curves, twins, record.quantile)
        flags, pilot, doubtful = search.first_flags(twins, record.trusted, record.mask_outliers)
        error = search.error(pilot, flags.mask) or search.least
        spikes = float((flags.sparing(record.trusted).kinds == WILD)[curves.seen].mean())
        return cls(flags, error, spikes, doubtful, search, record.mask_outliers)

    def revised(self, predicted: Array) -> Flags:
        """The final flags, given the held-out predictions of the tuned model."""
        search = self.search
        # The user's model may not aim at the middle of the data, so the better predictions decide.
        if search.error(predicted, self.flags.mask) >= self.error:
            return self.flags
        model = search.model(predicted, self.flags.mask)
        return verdict(model, search.curves, search.repeats, predicted, self.masking)


@dataclass(frozen=True, eq=False)
class FaultDetector:
    """What training says of faults."""

    model: FaultModel | None  # None if no curve could be held out
    space: InputSpace
    company: Record

    @classmethod
    def of(cls, record: Record) -> FaultDetector:
        """From the held-out residuals of a bounded number of the training rows."""
        known = np.flatnonzero((~np.isnan(record.predicted - record.sample.Y)).any(axis=1))
        if not len(known):
            return cls(None, record.space, record)
        part = record[record.some(known, record[known[:1]].residuals(record.space).enough)]
        curves = part.residuals(record.space).without(np.isnan(part.predicted))
        screen = FaultSearch.of(curves, find_duplicates(part.sample), record.quantile)
        company = part[part.some(np.arange(len(part.labels)), _COMPANY)]
        return cls(screen.model(part.predicted, part.flagged), record.space, company)

    def __call__(self, new: Record) -> Flags:
        """The faults of later rows, by their predictions."""
        if self.model is None:
            return new.flags
        known, own = self.company.sample.domain, new.sample.domain
        alike = np.array_equal(known.locations, own.locations) or not (known.shared or own.shared)
        both, rows = self.company.followed_by(new) if alike else new, slice(-len(new.labels), None)
        curves = both.residuals(self.space).without(np.isnan(both.predicted))
        repeats = find_repeats(curves)[rows]
        curves = curves[rows].without(repeats > 0)
        return verdict(self.model, curves, repeats, both.predicted[rows], new.mask_outliers)
