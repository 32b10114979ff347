"""The whole procedure: flag, mask, tune, flag again, and calibrate the bands."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..bands.bands import Bands
from ..numerics import Array
from ..outliers.curves import Curves
from ..outliers.flags import Flags
from ..outliers.inputs import InputSpace
from ..outliers.screening import Screen
from ..search.results import Trial
from ..search.tuner import Tuner
from .record import Record
from .splits import find_twins


@dataclass(frozen=True)
class Assessed:
    """A record, and the bands and scores that follow from it."""

    record: Record
    bands: Bands
    scores: Array

    @classmethod
    def of(cls, record: Record, space: InputSpace, curves: Curves) -> Assessed:
        """The other arguments are those that `Record.read` gives."""
        bands = record.bands(space, curves)
        return cls(record, bands, record.scores(bands, curves))


def tune(tuner: Tuner, record: Record, twins: Array) -> tuple[Trial, list[Trial], Assessed]:
    """The best trial, all trials, and ``record`` with its predictions and flags filled in."""
    space, curves = record.read()
    screen, scale = None, None
    if record.mask_outliers and tuner.partition:
        tuner.progress.begin("finding outliers")
        screen = Screen.of(curves, twins)
        flags, pilot, doubtful = screen.first_flags(twins, record.trusted)
        record = replace(record, flags=flags, doubtful=doubtful)
        if record.mask_outliers != "report":
            scale = _root_mean_square((curves.Y - pilot)[curves.seen & ~flags.mask]) or screen.least

    best, trials, predicted = tuner.search(record.masked, scale)
    record = replace(record, predicted=predicted)
    # The user's model may not aim at the middle of the data, so the better predictions decide.
    if screen and screen.error(predicted, flags.mask) < screen.error(pilot, flags.mask):
        record = replace(record, flags=screen.flag(predicted, flags.mask))
    return best, trials, Assessed.of(record, space, curves)


def judge_latest(record: Record, first: int) -> Assessed:
    """Flag the rows from ``first`` on by their forecasts. Earlier flags stay as they are."""
    space, curves = record.read()
    if record.mask_outliers:
        known = curves.without(np.isnan(record.predicted))
        flags = Screen.of(known, find_twins(record.sample)).flag(record.predicted, record.flagged)
        latest = Flags(flags.curves[first:], flags.kinds[first:], flags.chances[first:])
        record = replace(record, flags=record.flags.replaced(slice(first, None), latest))
    return Assessed.of(record, space, curves)


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.sum(values**2) / max(len(values), 1)))
