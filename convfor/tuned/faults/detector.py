"""Find the outliers of Y: in the training curves before the search, and in later curves.

The exact kinds are taken out first. A pilot then predicts each curve without it, the model of the
noise says what is far from those predictions, and the other kinds share out what is far.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import stats

from convfor.fit.intercept import pooled_curve
from convfor.numerics import Array, row_blocks, typical_size
from convfor.tuned.faults.flags import Flags
from convfor.tuned.faults.habits import NEGLIGIBLE, Habits
from convfor.tuned.faults.kinds import EXACT, FAR, SPIKE, Evidence, Masking, classify, fault_codes
from convfor.tuned.faults.noise import CLEARLY, SURPRISE, NoiseModel
from convfor.tuned.faults.pilot import Pilot
from convfor.tuned.inputs import InputSpace
from convfor.tuned.record import Record
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.search.validation import find_duplicates

_TAMED = (0.01, 0.99)  # quantiles at which a least-squares fit clips its data
_MAX_ROUNDS = 4
_SETTLED = 0.002  # the rounds end once one changes less than this share of the entries


@dataclass(frozen=True, eq=False)
class Screening:
    """The outliers of the training curves, as they are found before any search."""

    flags: Flags
    table: Residuals  # the curves without their exact faults, beside the pilot's predictions
    exact: Array  # the code of each exact fault, and 0 elsewhere
    rows: Array  # those that the pilot and the model of the noise are fitted to
    model: NoiseModel
    masking: Masking

    @classmethod
    def of(cls, record: Record) -> Screening:
        """Screen the curves of a record, whose inputs are free of faults."""
        table = record.residuals()
        originals = find_duplicates(record.sample)
        rows = table.thinned(np.unique(originals))
        habits = Habits(table[rows])
        exact = exact_faults(table, habits)
        table = table.without(exact > 0)
        table = table.against(median_curve(table, rows))
        pilot, model = _settle(table[rows], habits, record.trusted[rows], record.quantile)

        deviations = pilot(table.inputs)
        deviations[rows] = pilot.held_out
        table = table.against(table.predicted + table.scatter(deviations[originals]))
        flags = _verdict(model, table, exact, record.mask_outliers, training=True)
        return cls(flags, table, exact, rows, model, record.mask_outliers)

    @property
    def error(self) -> float:
        """The size of the pilot's held-out errors outside the flags."""
        return self._error(self.table.predicted) or self.model.least

    @property
    def spike_share(self) -> float:
        """The share of the observed values that are spikes."""
        return float(np.mean(self.flags.kinds[self.table.seen] == SPIKE.code))

    def revised(self, predicted: Array) -> Flags:
        """The final flags, given the held-out predictions of the tuned model."""
        # The user's model may not aim at the middle of the data, and then the pilot decides. Its
        # error leaves out just what it missed, so it must be clearly the smaller.
        if not self._error(predicted) < CLEARLY * self.error:
            return self.flags
        table = self.table.against(predicted)
        old = self.model
        suspects = self.flags.mask[self.rows]
        model = NoiseModel.of(table[self.rows], old.habits, suspects, old.least, old.quantile)
        return _verdict(model, table, self.exact, self.masking, training=True)

    def _error(self, predicted: Array) -> float:
        """The root mean square error outside the flags. In rain, that of the events."""
        part = self.model.training
        errors = (part.Y - predicted[self.rows])[part.free & ~self.flags.mask[self.rows]]
        return float(np.linalg.norm(errors) / np.sqrt(max(len(errors), 1)))


@dataclass(frozen=True, eq=False)
class FaultDetector:
    """Finds the outliers of curves that training did not have."""

    model: NoiseModel | None  # None if no curve could be held out
    space: InputSpace

    @classmethod
    def of(cls, record: Record) -> FaultDetector:
        """Learn from the held-out residuals of a bounded number of the training rows."""
        known = (~np.isnan(record.predicted - record.sample.Y)).any(axis=1)
        rows = np.intersect1d(np.flatnonzero(known), find_duplicates(record.sample))
        if not len(rows):
            return cls(None, record.space)
        enough = record[rows[:1]].residuals(record.space).enough
        part = record[record.some(rows, enough)]
        table = part.residuals(record.space).without(np.isnan(part.predicted))
        habits = Habits(table)
        table = table.without(exact_faults(table, habits) > 0)
        least = _least_sigma(table.against(median_curve(table, np.arange(len(table.Y)))))
        model = NoiseModel.of(table, habits, part.flags.mask, least, record.quantile)
        return cls(model, record.space)

    def __call__(self, new: Record) -> Flags:
        """The outliers of later rows, by their predictions."""
        if self.model is None:
            return new.flags
        table = new.residuals(self.space).without(np.isnan(new.predicted))
        exact = exact_faults(table, self.model.habits)
        return _verdict(self.model, table.without(exact > 0), exact, new.mask_outliers)


def exact_faults(table: Residuals, habits: Habits) -> Array:
    """The code of each entry that is of an exact kind, and 0 elsewhere."""
    blocks = row_blocks(len(table.Y), table.Y.shape[1], ENOUGH_ENTRIES)
    return np.vstack([classify(Evidence(table[rows], habits), EXACT) for rows in blocks])


def median_curve(table: Residuals, rows: Array) -> Array:
    """The median curve of some rows, at every entry of the table."""
    part = table[rows]
    points, place = part.domain.index(part.seen)
    place = np.broadcast_to(place, part.Y.shape)
    median = pooled_curve(part.Y, part.seen * 1.0, points, place, 0.5, part.domain.period)
    return np.broadcast_to(table.domain.tabulate(median), table.Y.shape)


def _least_sigma(table: Residuals) -> float:
    """The smallest σ that a flag may rest on, from curves beside their median curve."""
    return max(NEGLIGIBLE * typical_size(table.values), table.resolution)


def _settle(
    table: Residuals, habits: Habits, trusted: Array, quantile: float | None
) -> tuple[Pilot, NoiseModel]:
    """Fit the pilot and the model of its noise in turn, until the flags stay as they are.

    The robust pilot also tames what is large but real, so it is refitted to all that the model of
    the noise accepts. ``table`` has the curves beside their median curve.
    """
    least = _least_sigma(table)
    pilot = Pilot.of(table, least)
    mask = pilot.suspects
    for count in range(_MAX_ROUNDS + 1):
        judged = table.against(pilot.predicted)
        model = NoiseModel.of(judged, habits, mask, least, quantile)
        found = model.judge(judged)[0].far & table.seen
        found &= ~_shared_by_a_level(judged, found)
        if count == _MAX_ROUNDS or (count and np.mean((found != mask)[table.seen]) < _SETTLED):
            break
        start = _vouched(table, habits, found, pilot.predicted)
        mask = found & (start == pilot.predicted)
        pilot = pilot.refitted(mask & ~trusted[:, None], start)
    return pilot, model


def _vouched(table: Residuals, habits: Habits, mask: Array, predicted: Array) -> Array:
    """The predictions, but those of distant rows where these explain a curve's flags better.

    A peak that moves with X looks like an outlier, and a fit that leaves it out never learns it.
    The fit to the distant rows leaves nothing out.
    """
    if not mask.any():
        return predicted
    deviations = table.Y - table.predicted
    tamed = deviations.clip(*np.nanquantile(deviations, _TAMED))
    foretold = habits.foretold(np.nan_to_num(table.gather(tamed)))
    # Faults draw the mean towards themselves, which is not yet predicting them.
    distant = table.predicted + table.scatter(foretold - np.median(foretold, axis=0))
    rivals = distant, predicted, table.predicted
    theirs, *others = (np.abs(table.Y - each).sum(axis=1, where=mask) for each in rivals)
    # To come nearer only by shrinking towards the median curve explains nothing.
    return np.where(mask & (CLEARLY * theirs < np.minimum(*others))[:, None], distant, predicted)


def _verdict(
    model: NoiseModel, table: Residuals, exact: Array, masking: Masking, training: bool = False
) -> Flags:
    """The flags of curves from which the ``exact`` faults were taken out."""
    flags = Flags.none(table.Y.shape)
    faults = fault_codes(masking)
    for rows in row_blocks(len(table.Y), table.Y.shape[1], ENOUGH_ENTRIES):
        part = table[rows]
        evidence, chances = model.judge(part)
        if training:
            evidence = evidence.sparing(_shared_by_a_level(part, evidence.far & part.seen))
        kinds = exact[rows] + classify(evidence, FAR)
        whole = kinds.any(axis=1) & ~(part.free & (kinds == 0)).any(axis=1)
        faulty = np.isin(kinds, faults)
        # A dead curve's night is a fault too.
        faulty |= (whole & (faulty == (kinds > 0)).all(axis=1))[:, None]
        # Only of spikes is there doubt. A value that may be one counts in part, flagged or not.
        doubtful = (kinds == SPIKE.code) | ((kinds == 0) & ~whole[:, None] & (chances <= 0.5))
        flags.chances[rows] = np.where(doubtful, chances * (SPIKE.code in faults), faulty)
        flags.curves[rows] = whole
        flags.kinds[rows] = kinds
        flags.faulty[rows] = faulty
    return flags


def _shared_by_a_level(table: Residuals, far: Array) -> Array:
    """The far entries that X foretells: most rows of their level are far there, on that side.

    A level is the rows that share the least or the greatest value of a column, as those of a
    category do. It may be too small, or lie too close together, for distant rows to vouch for it.
    """
    shared = np.zeros(far.shape, bool)
    if not far.any():
        return shared
    X = table.inputs.standard
    levels = np.hstack([X.min(axis=0) == X, X.max(axis=0) == X]).T
    levels = 1.0 * levels[levels.sum(axis=1) > 2]
    for side in far & [table.values < 0, table.values > 0]:
        events = table.gather(1.0 * side)
        counts = levels @ (events > 0)
        sizes = levels @ ~np.isnan(events)
        most = np.nonzero(2 * counts > sizes)
        by_chance = stats.binom.sf(counts[most] - 1, sizes[most], table.rates(side)[most[1]])
        beyond_chance = np.zeros(counts.shape)
        beyond_chance[most] = by_chance * counts.size < SURPRISE
        shared |= side & table.scatter(levels.T @ beyond_chance > 0)
    return shared
