"""What a self-tuning fit keeps of its training data, for its flags, its report and its updates."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from ..domain import OwnLocations
from ..holdout import Holdout
from ..numerics import Array, evenly, row_blocks
from ..selection import find_twins
from ..tables import Sample
from . import rules
from .bands import Bands, Conformity
from .curves import ENOUGH_ENTRIES, Curves
from .faults.flags import RUN, SENTINEL, WILD, Flags
from .inputs import MAX_ANCHORS, InputSpace
from .spread import fit_spread

_MAX_CALIBRATED = 5000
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

    @classmethod
    def of(
        cls,
        sample: Sample,
        labels: Array | None,
        trusted: Array,
        mask_outliers: bool | str,
        holdout: Holdout,
        period: float | None,
    ) -> Record:
        """With nothing found yet. It copies the arrays, which the caller may go on to change."""
        own, shape = copy.deepcopy(sample), sample.Y.shape
        labels = np.arange(shape[0]) if labels is None else labels
        unknown = np.broadcast_to(np.nan, shape)
        return cls(own, labels, trusted, unknown, Flags.none(shape), mask_outliers, holdout, period)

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
        """What was seen, if so much looks bad that good and bad may have been confused."""
        hidden = (
            "Too much of the data looks bad: about half of the values agree on a much closer fit "
            f"than all of them do, but the rest could not be told apart. {_ADVICE}"
        )
        return self.warning_for(slice(None)) or (hidden if self.doubtful else None)

    def warning_for(self, rows: slice) -> str | None:
        """The same for some of the rows."""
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

    @property
    def upkeep(self) -> int:
        """How many numbers the flags and bands take, beside the working copies of a fit."""
        (n, m), width = self.sample.Y.shape, self.sample.X.shape[1]
        # Three tables more, the inputs' features, and the noise model's work on some of the curves.
        return n * (3 * m + width + min(n, MAX_ANCHORS)) + 36 * min(n * m, ENOUGH_ENTRIES)

    def coverage(self, level: float = 0.9, pointwise: bool = False) -> float:
        """The share of the good curves, or points, that a band calibrated without them holds."""
        return self.conformity(self.read()[1]).coverage(level, pointwise)

    def band(self, level: float = 0.9) -> tuple[Array, Array]:
        """The band around the held-out predictions."""
        sample, bands = self.sample, self.bands(*self.read())
        return bands.edges(sample.X, sample.domain, self.predicted, level, False)

    def read(self) -> tuple[InputSpace, Curves]:
        """The sample as the noise model reads it."""
        sample, counted = self.sample, weighted_entries(self.sample)
        space = InputSpace.of(sample.X[counted.any(axis=1)], sample.variables, sample.grouped)
        domain = sample.domain.with_period(self.period)
        Y = np.where(counted, sample.Y, np.nan)
        return space, Curves.of(Y, domain, space(sample.X), self.holdout)

    def bands(self, space: InputSpace, curves: Curves) -> Bands:
        """Fit the bands. The arguments are those that `read` gives."""
        rows = curves.thinned(self._good_rows(curves))
        good = curves[rows].without(self.faults.mask[rows])
        spread = fit_spread(good, self.predicted[rows]) if len(rows) else None
        return Bands(space, spread, self.conformity(curves).calibrations())

    def conformity(self, curves: Curves) -> Conformity:
        """The held-out residuals that calibrate the bands."""
        rows = self._good_rows(curves)
        rows = rows[-_MAX_CALIBRATED:] if self.holdout.in_order else evenly(rows, _MAX_CALIBRATED)
        return Conformity.of(curves, self.predicted, self.faults, rows, self.holdout.in_order)

    def scores(self, bands: Bands, curves: Curves) -> Array:
        """Each curve's held-out residual over the usual one."""
        scores = np.full(len(curves.Y), np.nan)
        if bands.spread is None:
            return scores
        for rows in row_blocks(*curves.Y.shape):
            part = curves[rows]
            scores[rows] = bands.spread.scores(
                part.Y, part.domain, self.predicted[rows], part.inputs
            )
        return scores

    def extended(
        self, sample: Sample, labels: Array | None, trusted: Array, predicted: Array
    ) -> Record:
        """With more rows, as yet unflagged. Rows without ``labels`` are numbered on."""
        old, n = self.sample, len(self.labels)
        width = max(old.Y.shape[1], sample.Y.shape[1])

        def joined(first: Array, second: Array, fill: float = np.nan) -> Array:
            table = np.full((n + len(second), width, *first.shape[2:]), fill, first.dtype)
            table[:n, : first.shape[1]], table[n:, : second.shape[1]] = first, second
            return table

        domain = old.domain
        if isinstance(domain, OwnLocations):
            domain = replace(domain, locations=joined(domain.locations, sample.domain.locations))
        elif not np.array_equal(domain.locations, sample.domain.locations):
            raise ValueError(
                "update needs curves on the grid that the model was fitted to. Pass the same "
                "columns, with NaN at gaps, or fit the model with locations."
            )
        ids, weights = np.arange(n + len(trusted)), np.r_[old.sample_weight, sample.sample_weight]
        X, Y = np.vstack([old.X, sample.X]), joined(old.Y, sample.Y)
        labels = ids[n:] if labels is None else labels
        flags = self.flags, Flags.none(sample.Y.shape)
        return replace(
            self,
            sample=replace(old, X=X, Y=Y, sample_weight=weights, domain=domain, ids=ids),
            labels=np.concatenate([self.labels, labels]),
            trusted=np.r_[self.trusted, trusted],
            holdout=replace(self.holdout, units=np.r_[self.holdout.codes, ids[n:]]),
            predicted=joined(self.predicted, np.where(sample.mass[:, None] > 0, predicted, np.nan)),
            flags=Flags(
                np.r_[flags[0].curves, flags[1].curves],
                joined(flags[0].kinds, flags[1].kinds, 0),
                joined(flags[0].chances, flags[1].chances, 0),
            ),
        )

    def _good_rows(self, curves: Curves) -> Array:
        good = (curves.seen & ~self.faults.mask & ~np.isnan(self.predicted)).any(axis=1)
        return np.flatnonzero(good & (find_twins(self.sample) == np.arange(len(good))))


def weighted_entries(sample: Sample) -> Array:
    """The observed entries that carry weight."""
    return ~np.isnan(sample.Y) & (sample.sample_weight > 0)[:, None] & (sample.domain.measure > 0)
