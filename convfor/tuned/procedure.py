"""The whole procedure: flag, mask, tune, and flag again."""

from __future__ import annotations

from dataclasses import replace

from convfor.tuned.faults.flags import WILD
from convfor.tuned.faults.screening import FaultSearch
from convfor.tuned.residuals import Record
from convfor.tuned.search.results import Selection
from convfor.tuned.search.tuner import Tuner
from convfor.tuned.search.validation import find_twins


def tune(tuner: Tuner, record: Record) -> tuple[Selection, Record]:
    """The search's result, and ``record`` with its predictions and flags filled in."""
    if tuner.likelihood:
        tuner.likelihood.check(record.sample.Y)
    record = replace(record, quantile=tuner.quantile)
    if not (record.mask_outliers and tuner.validation.possible):
        selection = tuner.select()
        return selection, replace(record, predicted=selection.predicted)

    tuner.progress.begin("finding outliers")
    curves = record.curves(record.space)
    screen = FaultSearch.of(curves, twins := find_twins(record.sample), record.quantile)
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
    return selection, record
