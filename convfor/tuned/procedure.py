"""The whole procedure: flag, mask, tune, and flag again."""

from __future__ import annotations

from dataclasses import replace

from convfor.tuned.faults.detector import Screening
from convfor.tuned.residuals import Record
from convfor.tuned.search.results import Selection
from convfor.tuned.search.tuner import Tuner


def tune(tuner: Tuner, record: Record) -> tuple[Selection, Record]:
    """The search's result, and ``record`` with its predictions and flags filled in."""
    if tuner.likelihood:
        tuner.likelihood.check(record.sample.Y)
    record = replace(record, quantile=tuner.quantile)
    if not (record.mask_outliers and tuner.validation.possible):
        selection = tuner.select()
        return selection, replace(record, predicted=selection.predicted)

    tuner.progress.begin("finding outliers")
    screening = Screening.of(record)
    record = replace(record, flags=screening.flags, doubtful=screening.doubtful)
    tuner = replace(tuner, sample=record.sample.without(record.masked))
    clean = record.mask_outliers != "report"
    selection = tuner.select(screening.error if clean else None, screening.spike_share)
    flags = screening.revised(selection.predicted)
    return selection, replace(record, predicted=selection.predicted, flags=flags)
