"""The whole procedure: flag, mask, tune, flag again, and calibrate the bands."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..bands.bands import Bands
from ..functions import ConvexFunction, Norm, Pinball
from ..losses import Huber
from ..numerics import Array
from ..outliers.curves import Curves
from ..outliers.flags import Flags
from ..outliers.inputs import InputSpace
from ..outliers.screening import Screen
from ..search.pattern import Trial
from ..search.space import TICKS, Space, threshold_axis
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

    tuner.progress.begin("tuning")
    best, trials = _search(tuner, record.masked, scale)
    predicted = tuner.predict(best.recipe, record.masked)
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


def _search(tuner: Tuner, mask: Array, scale: float | None) -> tuple[Trial, list[Trial]]:
    spread = tuner.spread
    score: ConvexFunction = Norm(1)
    threshold = threshold_axis(spread, spread / 2, spread / 100, 10 * spread)
    if scale:  # with the outliers gone, a loss near the square wins back its efficiency
        threshold = threshold_axis(spread, 3 * scale, scale / 3, 20 * scale)
        score = Huber(10 * scale).simplify()
    spaces = tuner.spaces(tuner.combinations, tuner.free, threshold)
    search = tuner.search(mask, _quantile_score(spaces) or score)
    return search.run(spaces, TICKS // 2, {}), search.trials


def _quantile_score(spaces: list[Space]) -> ConvexFunction | None:
    """The pinball loss that scores the candidates, if they estimate a quantile."""
    levels = {space.recipe.simplified_loss.quantile for space in spaces}
    if len(levels) > 1 and levels != {None, 0.5}:
        raise ValueError(
            "The candidate losses estimate different quantiles, so no one score can compare "
            "them. Fit one model for each quantile."
        )
    level = None if None in levels else levels.pop()
    return None if level is None else Pinball(level)
