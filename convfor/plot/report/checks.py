"""A model's forecasts of curves that it has not seen, for the report to judge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.numerics import Array
from convfor.tuned.baselines import baselines, previous_curves
from convfor.tuned.evaluation import Outcome
from convfor.tuned.uncertainty.forecast import Forecast
from convfor.tuned.uncertainty.request import Request

COVERAGE = 0.9
_WEEK = 7  # rows in time order that tend to miss their band together


@dataclass(frozen=True, eq=False)
class Check:
    """One output's test curves, and what a model is asked about them."""

    request: Request
    sample: Sample
    labels: Array  # of the rows
    flagged: Array
    holdout: Holdout

    @cached_property
    def outcome(self) -> Outcome:
        """The forecasts and the band. The simple forecasts learn from the same unmasked values."""
        model, test = self.request.model, self.sample
        train = model.record.sample.without(model.record.masked)
        forecasts = {"model": self.request.predicted}
        forecasts |= baselines(train, test, model.record.holdout, model.precomputed)
        if self.holdout.in_order and not (model.record.groups and model.record.groups.names):
            later = model.record.of_later(test.without(self.flagged), self.request.predicted)
            both = replace(model.record, sample=train).followed_by(later).sample
            previous = previous_curves(both, np.zeros(len(both.Y)))
            forecasts["previous curve"] = previous[len(train.Y) :, : test.Y.shape[1]]
        weights = test.given_weights.reshape(len(test.Y), -1)
        return Outcome(test.Y, forecasts, *_band([self.request]), weights)

    @property
    def judged(self) -> Array:
        """The entries whose errors count: those not flagged, unless that is the lesser part."""
        tested = self.outcome.tested
        return tested & ~self.flagged if self.flagged[tested].mean() < 0.5 else tested


def joint_outcome(checks: Sequence[Check]) -> Outcome:
    """That of all outputs side by side, with the band that is to hold them all at once."""
    truth = np.hstack([np.where(c.outcome.tested, c.sample.Y, np.nan) for c in checks])
    predicted = np.hstack([check.request.predicted for check in checks])
    lower, upper = _band([check.request for check in checks])
    return Outcome(truth, {"model": predicted}, lower, upper, np.ones(1))


def plausible_coverage(held: Array, holdout: Holdout) -> tuple[float, float]:
    """A 95 % interval for the share of curves held. Those of a unit count for less if alike."""
    judged = ~np.isnan(held)
    units = (holdout.stretches(_WEEK) if holdout.in_order else holdout)[judged]
    share, count = held[judged].mean(), float(units.count)
    if 0 < share < 1 and count > 1:
        spread = np.sum(np.bincount(units.codes, held[judged] - share) ** 2) * count / (count - 1)
        count = judged.sum() / max(1, spread / (judged.sum() * share * (1 - share)))
    low, high = stats.beta.interval(0.95, share * count + 0.5, (1 - share) * count + 0.5)
    return min(low, share), max(high, share)


def _band(requests: Sequence[Request]) -> tuple[Array, Array]:
    """NaN, if there were too few training curves for one."""
    forecast = Forecast(requests)
    try:
        lower, upper = forecast.band(COVERAGE, False)
    except ValueError as error:
        if "Too few" not in str(error):
            raise
        lower = upper = np.nan * forecast.expected()
    return lower, upper
