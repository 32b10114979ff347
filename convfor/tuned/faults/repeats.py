"""Faults that show in exact values: stuck sensors, dropouts and sentinels.

A run of L repeats has the chance p₁·…·p_L under the good law, where p is how often a curve repeats
itself at that place and for that input. The run is a fault if no such run is expected in the table.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults import rules
from convfor.tuned.faults.flags import RUN, SENTINEL
from convfor.tuned.faults.jumps import neighbours
from convfor.tuned.faults.mixture import MEDIAN_TO_SIGMA
from convfor.tuned.faults.pilot import from_distant_rows
from convfor.tuned.knots import Knots
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import by_place_and_level, medians

_CONTINUOUS = 10  # distinct values; fewer are levels, and no gap between them means anything
_NEAR = 20  # entries that stand for one location


def find_repeats(curves: Residuals) -> Array:
    """RUN, SENTINEL or 0 for each entry. A long table is taken in interleaved parts."""
    kinds = np.zeros(curves.Y.shape, dtype=np.int8)
    observed = np.flatnonzero(curves.seen.any(axis=1))
    count = -(-len(observed) // curves.enough)
    for rows in (observed[start::count] for start in range(count)):
        sentinels = _sentinels(part := curves[rows])
        dropouts = _dropouts(part := part.without(sentinels))
        runs = dropouts | _runs(part.without(dropouts))
        kinds[rows] = np.where(sentinels, SENTINEL, RUN * runs)
    return kinds


def _sentinels(curves: Residuals) -> Array:
    """The entries that hold a recurring value which stands far from all the others.

    Zero is a reading, and so is a value that fills a whole column, like a standby load at night.
    """
    values, counts = np.unique(curves.Y[curves.seen], return_counts=True)
    if len(values) < _CONTINUOUS:
        return np.zeros(curves.Y.shape, dtype=bool)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    lower, upper = np.quantile(values, [0.25, 0.75])
    # The gap on the side of the other values: those beyond may be faults too.
    alone = np.where(values < lower, gaps[1:], gaps[:-1]) > (1 + 1e-6) * (upper - lower)
    # Among counts, the few largest values are far apart and recur by chance, but not in a row.
    recurring = (counts > 2 * np.median(counts)) | np.isin(values, curves.Y[curves.tied])
    candidates = values[alone & recurring & (values != 0)]
    sentinels = [v for v in candidates if not _fills_a_column(curves, v == curves.Y)]
    return np.isin(curves.Y, sentinels)


def _dropouts(curves: Residuals) -> Array:
    """The zeros that a curve jumps to or from, unless zero is the rule at that place and input."""
    zeros = curves.along(curves.Y == 0)
    if not zeros.any():
        return zeros
    heights = curves.along(_in_steps(curves.without(curves.Y == 0), curves.resolution))
    runs = curves.stretches(zeros[:, 1:] & zeros[:, :-1])
    edges = np.nansum(np.square(neighbours(heights)), axis=0)
    jumps = np.bincount(runs.ravel(), edges.ravel()) > (1 + 1e-6) * rules.WIDER**2
    if (found := zeros & jumps[runs]).any():
        # Among curves with their own locations, the night may end in the middle of a place.
        knots = Knots.of(curves.domain, curves.seen, curves.seen.sum() // _NEAR)
        place = np.broadcast_to(knots.nearest(curves.domain), zeros.shape)
        near = replace(curves, place=place, width=len(knots)).rates(curves.Y == 0)[place]
        found &= np.maximum(_chances(curves, zeros), curves.along(near)) < 2 / 3 - 1e-9
    return curves.back(found)


def _in_steps(curves: Residuals, grain: float) -> Array:
    """How many usual steps each value is from zero. A real rest, like a night, is one away."""
    seen = curves.seen
    if (seen.sum(axis=1) < 2).all():
        return np.zeros(seen.shape)
    # Over the usual height at each place, so that the curves' common shape makes no steps.
    usual = medians(np.abs(curves.Y[seen]), curves.place[seen], curves.width, np.array(grain))
    heights = curves.Y / usual[curves.place]
    before, after = neighbours(curves.along(heights))
    steps = np.abs(heights - curves.back(np.where(np.isnan(after), before, after)))
    # A spike beside a zero says nothing of the zero.
    heights, used = np.abs(np.nan_to_num(heights)).clip(max=1), ~np.isnan(steps)
    scale = by_place_and_level(
        curves.domain, MEDIAN_TO_SIGMA * steps, heights, used, rules.NEGLIGIBLE
    )
    sigma = np.fmax(scale(curves.domain, heights), grain / usual[curves.place])
    return heights / sigma


def _runs(curves: Residuals) -> Array:
    """The entries of runs of equal values that chance does not explain."""
    values = curves.along(curves.Y)
    repeats = np.diff(values, axis=1, prepend=np.nan) == 0
    runs = curves.stretches(repeats[:, 1:])
    needed = np.log(np.count_nonzero(curves.seen))

    def unlikely(chances: Array) -> Array:
        evidence = np.bincount(runs.ravel(), (-np.log(chances.clip(max=1)) * repeats).ravel())
        return evidence[runs] > needed

    if not unlikely(np.full(values.shape, 1 / len(values))).any():
        return np.zeros(values.shape, dtype=bool)
    # Faults would raise p, so it is estimated again without the suspects. A value that most
    # curves take, as zero is in rain, always counts.
    common = np.isin(values, _common_values(values))
    chances = _chances(curves, repeats)
    if (suspects := unlikely(chances) & ~common).any():
        chances = _chances(curves, repeats & ~suspects)
    chances *= rules.CLUSTERING
    found = unlikely(chances)
    # A dropout ends where the night begins.
    resting = curves.rates(curves.back(common) & curves.tied)[curves.place]
    return (
        curves.back(found)
        & ~curves.ceiling
        & ~(curves.back(common) & (rules.CLUSTERING * resting > 1))
    )


def _chances(curves: Residuals, events: Array) -> Array:
    """The chance of an event at each entry; both are in the order of the curves."""
    table = curves.gather(curves.back(events) * 1.0)
    known, rates = ~np.isnan(table), curves.rates(curves.back(events))
    predicted = from_distant_rows(
        curves.inputs.features, np.where(known, table, rates), curves.holdout
    )
    least = 1 / (len(table) + 1)
    return curves.along(curves.scatter(np.maximum(predicted, np.maximum(rates, least))))


def _common_values(values: Array) -> Array:
    ordered = np.sort(values, axis=1)
    once = ordered[(np.diff(ordered, axis=1, prepend=-np.inf) > 0)]
    distinct, holders = np.unique(once, return_counts=True)
    return distinct[holders > len(values) / 2]


def _fills_a_column(curves: Residuals, entries: Array) -> bool:
    observed = np.bincount(curves.place[curves.seen], minlength=curves.width)
    return bool(((curves.rates(entries) == 1) & (observed > len(entries) / 2)).any())
