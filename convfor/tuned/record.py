"""What a self-tuning fit keeps of its training data, for its flags, its report and its updates."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.data.domains import OwnLocations
from convfor.data.holdout import Holdout
from convfor.data.rows import Groups
from convfor.data.sample import Sample
from convfor.numerics import Array, evenly, row_blocks, typical_size
from convfor.tuned.faults import rules
from convfor.tuned.faults.flags import RUN, SENTINEL, WILD, Flags
from convfor.tuned.inputs import MAX_ANCHORS, InputSpace
from convfor.tuned.knots import Knots
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.scale import fit_scale
from convfor.tuned.search.validation import find_duplicates
from convfor.tuned.uncertainty.bands import Bands, calibrate_bands
from convfor.tuned.uncertainty.calibration import Calibration
from convfor.tuned.uncertainty.change import Change
from convfor.tuned.uncertainty.input_range import InputRange
from convfor.tuned.uncertainty.spread import fit_spread

_MAX_CALIBRATED = 5000
_LONGEST_CHANGE = 1000
_ADVICE = (
    "The fit cannot be trusted to follow the good part. Inspect the curves and model.outliers(), "
    "and pass trusted= for curves that you know to be good."
)


@dataclass(frozen=True, eq=False)
class Record:
    """The training pairs as they were given, and what was found in them."""

    sample: Sample
    labels: Array  # of the rows
    trusted: Array
    predicted: Array  # without the row itself; NaN for a curve of no weight
    flags: Flags
    mask_outliers: bool | str
    holdout: Holdout
    period: float | None  # of the output kernel
    doubtful: bool = False  # half of the data agrees on a far closer fit than the whole
    groups: Groups | None = None  # an old file does not say whether there were any
    partial: bool = False  # these are a few of the rows of Dask arrays
    quantile: float | None = None  # that the loss estimates
    rates: bool = False  # the loss is a likelihood, so the weights are exposures

    @classmethod
    def of(
        cls,
        sample: Sample,
        labels: Array | None,
        trusted: Array,
        mask_outliers: bool | str,
        holdout: Holdout,
        period: float | None,
        groups: Groups | None,
    ) -> Record:
        """With nothing found yet. It copies the arrays, which the caller may go on to change."""
        own, shape = copy.deepcopy(sample), sample.Y.shape
        labels = np.arange(shape[0]) if labels is None else labels
        unknown = np.broadcast_to(np.nan, shape)
        flags = Flags.none(shape)
        return cls(
            own, labels, trusted, unknown, flags, mask_outliers, holdout, period, groups=groups
        )

    def of_later(self, sample: Sample, predicted: Array) -> Record:
        """One like this, of other rows and their forecasts. They are numbered on."""
        rows, trusted = np.arange(len(sample.Y)), np.zeros(len(sample.Y), bool)
        labels, alone = len(self.labels) + rows, replace(self.holdout, units=rows)
        groups = self.groups and self.groups.later(None, len(rows))
        record = Record.of(sample, labels, trusted, self.mask_outliers, alone, self.period, groups)
        return replace(
            record,
            predicted=np.where(sample.mass[:, None] > 0, predicted, np.nan),
            rates=self.rates,
        )

    def __getitem__(self, rows: Array) -> Record:
        return replace(
            self,
            sample=self.sample[rows],
            labels=self.labels[rows],
            trusted=self.trusted[rows],
            predicted=self.predicted[rows],
            flags=Flags(*(table[rows] for table in vars(self.flags).values())),
            holdout=self.holdout[rows],
            groups=self.groups and replace(self.groups, numbers=self.groups.numbers[rows]),
        )

    @property
    def flagged(self) -> Array:
        """The entries that look faulty, whether or not the fit left them out."""
        return self.flags.mask

    @property
    def faults(self) -> Flags:
        """The flags outside the trusted rows."""
        return self.flags.sparing(self.trusted)

    @property
    def masked(self) -> Array:
        """The entries that the fit left out."""
        return self.faults.mask & (self.mask_outliers != "report")

    @property
    def warning(self) -> str | None:
        """What was seen, if good and bad may have been confused."""
        hidden = (
            "Too much of the data looks bad: about half of the values agree on a much closer fit "
            f"than all of them do, but the rest could not be told apart. {_ADVICE}"
        )
        return self.warning_for(slice(None)) or (hidden if self.doubtful else None)

    def warning_for(self, rows: Array | slice) -> str | None:
        """The same for some of the rows."""
        if self.change and not self.trusted[-1]:
            return self.change.warning(self.labels, bool(self.masked[-1].any()))
        faults, seen = self.faults, weighted_entries(self.sample)[rows]
        whole, kinds = (
            faults.curves[rows],
            np.where(faults.points[rows] & seen, faults.kinds[rows], 0),
        )
        if (bad := (faults.mask[rows] & seen).sum()) <= rules.TOO_MUCH * seen.sum():
            return None
        names = {RUN: "stuck or zeroed values", SENTINEL: "sentinels", WILD: "far-off points"}
        counts = {"whole curves": whole.sum()} | {v: (kinds == k).sum() for k, v in names.items()}
        found = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        return (
            f"Too much of the data looks bad: {bad / seen.sum():.0%} of the values in "
            f"{seen.any(axis=1).sum()} curves ({found}), and more may be hidden. {_ADVICE}"
        )

    @cached_property
    def change(self) -> Change | None:
        """In time order, a change that lasts through the latest rows and could be real."""
        if not (self.holdout.in_order and len(self.good_rows)):
            return None
        part = self[np.arange(len(self.labels))[-_LONGEST_CHANGE:]]
        few = self[evenly(self.good_rows, _LONGEST_CHANGE)]
        good = few.residuals(self.space).without(~few.good)
        least = max(good.resolution, 1e-9 * typical_size(good.Y))
        scale = fit_scale(good, good.seen, least)[0]
        Y, domain = part.sample.Y, part.sample.domain.with_period(self.period)
        plausible = weighted_entries(part.sample) & np.isin(part.faults.kinds, (0, WILD))
        plausible &= np.abs(Y) <= rules.UNITS * np.nanmax(np.abs(good.Y))
        residuals = np.where(plausible, Y, np.nan) - part.predicted
        sigma = self.knots.gather(0 * residuals + scale(domain, part.predicted), domain)
        return Change.find(self.knots.gather(residuals, domain), sigma, self.knots)

    @property
    def upkeep(self) -> int:
        """How many numbers the flags and bands take, beside the working copies of a fit."""
        (n, m), width = self.sample.Y.shape, self.sample.X.shape[1]
        # Three tables more, the inputs' features, and the noise model's work on some of the curves.
        return n * (3 * m + width + min(n, MAX_ANCHORS)) + 36 * min(n * m, ENOUGH_ENTRIES)

    @property
    def good(self) -> Array:
        """The entries that carry weight and are no faults."""
        return weighted_entries(self.sample) & ~self.faults.mask

    @cached_property
    def good_rows(self) -> Array:
        """The rows with good entries and a held-out prediction, without their copies."""
        good = (self.good & ~np.isnan(self.predicted)).any(axis=1)
        return np.flatnonzero(good & (find_duplicates(self.sample) == np.arange(len(good))))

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
        """That of the inputs."""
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

    def bands(self) -> Bands:
        """Fit the bands."""
        space, rows = self.space, self.good_rows
        if not len(rows):
            return Bands(space, None, (Calibration.none(), Calibration.none()))
        part = self[some := evenly(rows, _MAX_CALIBRATED)]
        curves = part.residuals(space).without(part.faults.mask)
        few = curves.thinned(np.arange(len(part.labels)))
        spread = fit_spread(curves[few], part.predicted[few])
        spare = rows[~np.isin(self.holdout.codes[rows], self.holdout.codes[some[few]])]
        apart = spread if len(spare) >= _MAX_CALIBRATED else None
        part = self[self.some(spare if apart else rows, _MAX_CALIBRATED)]
        calibrations = calibrate_bands(part.residuals(space), part.predicted, part.faults, apart)
        extent = InputRange.of(self.sample.X[self.good.any(axis=1)], self.holdout.count)
        return Bands(space, spread, calibrations, extent)

    def scores(self, bands: Bands) -> Array:
        """Each curve's held-out residual over the usual one."""
        scores, Y = np.full(len(self.labels), np.nan), self.sample.Y
        Y = np.where(weighted_entries(self.sample), Y, np.nan)
        for rows in row_blocks(*Y.shape) if bands.spread else ():
            X, domain = self.sample.X[rows], self.sample.domain[rows]
            scores[rows] = bands.scores(X, Y[rows], domain, self.predicted[rows])
        return scores

    def followed_by(self, later: Record) -> Record:
        """With more rows, whose groups and columns of X may go on beyond those of these."""
        old, new = self.sample, later.sample
        n, width = len(old.Y), max(old.Y.shape[1], new.Y.shape[1])

        def joined(first: Array, second: Array, fill: float = np.nan) -> Array:
            table = np.full((n + len(second), width, *first.shape[2:]), fill, first.dtype)
            table[:n, : first.shape[1]], table[n:, : second.shape[1]] = first, second
            return table

        domain = old.domain
        if isinstance(domain, OwnLocations):
            domain = replace(domain, locations=joined(domain.locations, new.domain.locations))
        X = np.vstack([np.pad(old.X, [(0, 0), (0, new.X.shape[1] - old.X.shape[1])]), new.X])
        weights, ids = np.r_[old.sample_weight, new.sample_weight], np.arange(len(X))
        sample = replace(new, X=X, Y=joined(old.Y, new.Y), sample_weight=weights, domain=domain)
        if old.entry_weight is not None or new.entry_weight is not None:
            first, second = (
                np.ones(s.Y.shape) if s.entry_weight is None else s.entry_weight for s in (old, new)
            )
            sample = replace(sample, entry_weight=joined(first, second, 1.0))
        missing = np.zeros(X.shape, bool)
        for rows, part in ((slice(n), old), (slice(n, None), new)):
            missing[rows, : part.X.shape[1]] = False if part.missing is None else part.missing
        sample = replace(sample, missing=missing)
        groups, ties = None, [np.r_[self.holdout.codes, ids[n:]]]
        if self.groups and later.groups:
            numbers = np.r_[self.groups.numbers, later.groups.numbers]
            groups = replace(later.groups, numbers=numbers)
            ties.append(np.where(numbers < 0, -1 - ids, numbers))
        return replace(
            self,
            sample=replace(sample, ids=ids),
            labels=np.concatenate([self.labels, later.labels]),
            trusted=np.r_[self.trusted, later.trusted],
            predicted=joined(self.predicted, later.predicted),
            holdout=Holdout.tying(*ties, in_order=self.holdout.in_order),
            groups=groups,
            flags=Flags(
                np.r_[self.flags.curves, later.flags.curves],
                joined(self.flags.kinds, later.flags.kinds, 0),
                joined(self.flags.chances, later.flags.chances, 0),
                joined(self.flags.faulty, later.flags.faulty, 0),
            ),
        )


def weighted_entries(sample: Sample) -> Array:
    """The observed entries that carry weight."""
    return ~np.isnan(sample.Y) & (sample.sample_weight > 0)[:, None] & (sample.domain.measure > 0)
