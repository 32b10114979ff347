"""Flag curves that training did not have, by a model of faults that is fitted once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.tuned.faults.flags import Flags
from convfor.tuned.faults.model import FaultModel
from convfor.tuned.faults.repeats import find_repeats
from convfor.tuned.faults.screening import FaultSearch, verdict
from convfor.tuned.inputs import InputSpace
from convfor.tuned.residuals import Record
from convfor.tuned.search.validation import find_twins

_COMPANY = 500  # training curves, among which a new one's repeats are judged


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
        part = record[record.some(known, record[known[:1]].curves(record.space).enough)]
        curves = part.curves(record.space).without(np.isnan(part.predicted))
        screen = FaultSearch.of(curves, find_twins(part.sample), record.quantile)
        company = part[part.some(np.arange(len(part.labels)), _COMPANY)]
        return cls(screen.model(part.predicted, part.flagged), record.space, company)

    def __call__(self, new: Record) -> Flags:
        """The faults of later rows, by their predictions."""
        if self.model is None:
            return new.flags
        known, own = self.company.sample.domain, new.sample.domain
        alike = np.array_equal(known.locations, own.locations) or not (known.shared or own.shared)
        both, rows = self.company.followed_by(new) if alike else new, slice(-len(new.labels), None)
        curves = both.curves(self.space).without(np.isnan(both.predicted))
        repeats = find_repeats(curves)[rows]
        curves = curves[rows].without(repeats > 0)
        return verdict(self.model, curves, repeats, both.predicted[rows])
