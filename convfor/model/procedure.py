"""The whole procedure: flag, mask, tune, flag again, and calibrate the bands."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..noise.bands import Bands
from ..noise.curves import Curves
from ..noise.faults.flags import WILD, Flags
from ..noise.faults.screening import Screen
from ..noise.inputs import InputSpace
from ..noise.record import Record
from ..numerics import Array
from ..selection import Selection, Tuner, find_twins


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


def tune(tuner: Tuner, record: Record) -> tuple[Selection, Assessed]:
    """The search's result, and ``record`` with its predictions and flags filled in."""
    space, curves = record.read()
    if not (record.mask_outliers and tuner.validation.possible):
        selection = tuner.select()
        return selection, Assessed.of(replace(record, predicted=selection.predicted), space, curves)

    tuner.progress.begin("finding outliers")
    screen = Screen.of(curves, twins := find_twins(record.sample))
    flags, pilot, doubtful = screen.first_flags(twins, record.trusted)
    record = replace(record, flags=flags, doubtful=doubtful)
    suspects, masked = record.flagged, record.masked
    scale = screen.error(pilot, suspects) or screen.least
    tuner = replace(tuner, sample=record.sample.without(masked))
    clean = record.mask_outliers != "report"
    wild = float((record.faults.kinds == WILD)[curves.seen].mean())
    selection = tuner.select(scale if clean else None, wild)
    record = replace(record, predicted=(predicted := selection.predicted))
    # The user's model may not aim at the middle of the data, so the better predictions decide.
    if screen.error(predicted, suspects) < scale:
        record = replace(record, flags=screen.flag(predicted, suspects))
    return selection, Assessed.of(record, space, curves)


def judge_latest(record: Record, first: int) -> Assessed:
    """Flag the rows from ``first`` on by their forecasts. Earlier flags stay as they are."""
    space, curves = record.read()
    if record.mask_outliers:
        known = curves.without(np.isnan(record.predicted))
        flags = Screen.of(known, find_twins(record.sample)).flag(record.predicted, record.flagged)
        latest = Flags(flags.curves[first:], flags.kinds[first:], flags.chances[first:])
        record = replace(record, flags=record.flags.replaced(slice(first, None), latest))
    return Assessed.of(record, space, curves)
