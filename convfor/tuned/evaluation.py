"""The whole procedure on curves that it has never seen: the engine of `evaluate` and the report.

`cross_validate` trains on some rows and yields a `Check` of the others. A check's `Outcome` holds
the forecasts beside the truth, and every error and coverage is computed from one.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from convfor.data.holdout import Holdout, Split
from convfor.data.notice import warn
from convfor.data.sample import Sample
from convfor.fit.fit import Fit, fit
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.numerics import Array, fingerprints
from convfor.tuned.baselines import earlier_curves, fitted_baselines
from convfor.tuned.model import FittedModel, TunedModel
from convfor.tuned.procedure import Rows, Settings, Tuning, tune, with_common_folds
from convfor.tuned.search.validation import holdout_of
from convfor.tuned.uncertainty.distribution import Distribution
from convfor.tuned.uncertainty.errors import TooFewCurves
from convfor.tuned.uncertainty.prediction import Prediction, prediction_of
from convfor.tuned.updating import as_known, update

LONGEST_FORECAST = 91  # the most steps in time that a report holds out
_WEEK = 7  # rows in time order count in stretches of so many, as they miss their band together


@dataclass(frozen=True, eq=False)
class Outcome:
    """Curves beside their forecasts. All tables have one shape, and NaN where they say nothing."""

    truth: Array
    weights: Array  # of the entries
    lower: Array
    upper: Array
    forecasts: Mapping[str, Array]  # "model" comes first

    @classmethod
    def of(cls, sample: Sample, forecasts: Mapping[str, Array]) -> Outcome:
        """A sample's curves and weights beside their forecasts, as yet without a band."""
        truth = sample.Y
        weights = np.broadcast_to(sample.given_weights.reshape(len(truth), -1), truth.shape)
        no_band = np.full(truth.shape, np.nan)
        return cls(truth, weights, no_band, no_band, forecasts)

    @classmethod
    def joined(cls, parts: Sequence[Outcome], axis: int) -> Outcome:
        """Outcomes of other rows below each other (axis 0), or of other outputs side by side."""
        fields = zip(
            *((part.truth, part.weights, part.lower, part.upper) for part in parts), strict=True
        )
        truth, weights, lower, upper = (np.concatenate(tables, axis) for tables in fields)
        forecasts = {
            name: np.concatenate([part.forecasts[name] for part in parts], axis)
            for name in parts[0].forecasts
            if all(name in part.forecasts for part in parts)
        }
        return cls(truth, weights, lower, upper, forecasts)

    @property
    def tested(self) -> Array:
        """The entries that were both observed and forecast."""
        return ~np.isnan(self.truth - self.forecasts["model"]) & (self.weights > 0)

    def errors(self, among: Array | bool = True) -> dict[str, float]:
        """The mean squared error of each forecast, over some of the entries."""
        used = self.tested & among
        total = self.weights[used].sum() or np.nan  # without any entry, the errors are NaN
        return {
            name: float(self.weights[used] @ (self.truth - curves)[used] ** 2 / total)
            for name, curves in self.forecasts.items()
        }

    def errors_by(self, keys: Array, names: Iterable[Hashable]) -> pd.DataFrame:
        """The errors with a column for each name, over the entries whose key is its number."""
        return pd.DataFrame({name: self.errors(keys == k) for k, name in enumerate(names)})

    def summary(
        self, nominal: float, predicted: Any, lower: Any, upper: Any, **details: pd.DataFrame | None
    ) -> Evaluation:
        """The public result, given the forecasts and their band with the labels of Y."""
        errors = pd.Series(self.errors(), name="mean squared error")
        count = int(self.tested.any(axis=1).sum())
        return Evaluation(
            predicted, lower, upper, self.coverage(), errors, nominal, count, **details
        )

    def held(self, among: Array | bool = True) -> Array:
        """1 for a curve that lies wholly in its band, 0 for another, and NaN for one not judged."""
        used = self.tested & among & ~np.isnan(self.lower)
        outside = used & ((self.truth < self.lower) | (self.truth > self.upper))
        return np.where(used.any(axis=1), ~outside.any(axis=1), np.nan)

    def coverage(self, among: Array | bool = True) -> float:
        """The share of the curves that lie wholly in their band."""
        return float(pd.Series(self.held(among)).mean())

    def plausible_coverage(
        self, holdout: Holdout, among: Array | bool = True
    ) -> tuple[float, float]:
        """A 95 % interval for the band's true coverage: Jeffreys's, on an effective count.

        Curves of one group, or of one week, count for less as far as they fail together.
        """
        held = self.held(among)
        judged = ~np.isnan(held)
        units = (holdout.stretches(_WEEK) if holdout.in_order else holdout)[judged]
        share = held[judged].mean()
        count = float(units.count)
        if 0 < share < 1 and count > 1:
            sums = np.bincount(units.codes, held[judged] - share)
            variance = np.sum(sums**2) * count / (count - 1)
            if_independent = judged.sum() * share * (1 - share)
            count = judged.sum() / max(1, variance / if_independent)
        low, high = stats.beta.interval(0.95, share * count + 0.5, (1 - share) * count + 0.5)
        return min(low, share), max(high, share)


@dataclass(frozen=True, eq=False)
class Check:
    """The self-tuned model of one output, and rows that it has not seen."""

    model: TunedModel
    test: Rows

    @cached_property
    def sample(self) -> Sample:
        """The test pairs, as the model reads them."""
        return self.model.screened(as_known(self.test.sample, self.model.record.sample))

    @cached_property
    def prediction(self) -> Prediction:
        """What the model expects of the test rows, before it sees any of their curves."""
        groups = self.model.group_numbers(self.test.groups, len(self.test))
        return prediction_of(
            self.model, self.sample.without(np.array(True)), groups, labels=self.test.labels
        )

    @cached_property
    def predicted(self) -> Array:
        """The model's forecasts."""
        return Distribution([self.prediction]).point()

    @cached_property
    def faulty(self) -> Array:
        """The test values that the model takes for faults."""
        flags = self.model.flags(self.model.record.of_later(self.sample, self.predicted))
        return flags.sparing(self.test.trusted).faulty

    @cached_property
    def judged(self) -> Array:
        """The test values whose errors a report counts: all but the faults, unless most are."""
        tested = self.sample.weights() > 0
        return tested & ~self.faulty if self.faulty[tested].mean() < 0.5 else tested

    @cached_property
    def forecasts(self) -> dict[str, Array]:
        """The model's forecasts, and simple ones that learn from the same values."""
        record = self.model.record
        forecasts = {"model": self.predicted}
        forecasts |= fitted_baselines(
            record.unmasked, self.sample, record.holdout, self.model.precomputed
        )
        if record.holdout.in_order:
            # A fault is not carried forward: no one would forecast −999 for tomorrow.
            test = replace(self.test, sample=self.sample.without(self.faulty))
            past = replace(record, sample=record.sample.without(record.faults.faulty))
            both = past.followed_by(test.as_later(record, self.predicted))
            for name, curves in earlier_curves(both).items():
                forecasts[name] = curves[-len(test) :, : self.sample.Y.shape[1]]
        return forecasts


def outcome_of(checks: Sequence[Check], coverage: float) -> Outcome:
    """How the forecasts of some outputs turned out, with one band that is to hold them all."""
    outcome = Outcome.joined([Outcome.of(each.sample, each.forecasts) for each in checks], axis=1)
    try:
        lower, upper = Distribution([check.prediction for check in checks]).band(coverage)
    except TooFewCurves as error:
        warn(str(error))
        return outcome
    return replace(outcome, lower=lower, upper=upper)


def outcome_of_recipe(recipe: Recipe, train: Rows, test: Rows) -> Outcome:
    """How a fit with fixed parameters predicts other rows. It has no band."""
    result = fit(recipe, TrainingSet(train.sample))
    warn_unless_converged(result)
    model = FittedModel(train.tables, result.predictor)
    sample = model.screened(as_known(test.sample, train.sample))
    holdout = holdout_of(train.sample, train.groups, False)
    baselines = fitted_baselines(train.sample, sample, holdout, model.precomputed)
    return Outcome.of(sample, {"model": model.predictor(sample.X, sample.domain)} | baselines)


def cross_validate(
    settings: Settings, outputs: Sequence[Rows], splits: Iterable[Split]
) -> Iterator[list[Check]]:
    """For each split, tune on its first part, and yield each output's check on the second.

    In time order each split's training rows go on from those of the split before, so the model is
    updated, as it would be in use.
    """
    tunings: list[Tuning] = []
    seen = 0
    for train, test in splits:
        if tunings and tunings[0].model.record.holdout.in_order:
            pairs = zip(tunings, outputs, strict=True)
            tunings = [update(settings, tuning, rows[train[seen:]]) for tuning, rows in pairs]
        else:
            parts = [rows[train] for rows in outputs]
            common = with_common_folds(settings.for_other_rows(), parts)
            tunings = [tune(common, rows) for rows in parts]
        seen = len(train)
        for tuning in tunings:
            warn_unless_converged(tuning.fit)
        yield [
            Check(tuning.model, rows[test]) for tuning, rows in zip(tunings, outputs, strict=True)
        ]


def outer_fold(outputs: Sequence[Rows], holdout: Holdout) -> Split:
    """One split for a report: a quarter of the units held out, or in time order the latest ones."""
    usable = np.flatnonzero(np.all([rows.sample.mass > 0 for rows in outputs], axis=0))
    units = holdout[usable]
    if units.count < 2:
        raise ValueError(
            "No curve can be held out, so there is nothing to report. Fit more curves."
        )
    if units.in_order:
        # With groups the units are the groups, and time passes from row to row.
        times = units.codes if outputs[0].groups is None else np.arange(len(usable))
        count = min(LONGEST_FORECAST, math.ceil((times.max() + 1) / 4))
        test = usable[times > times.max() - count]
    else:
        test = usable[units.folds(4)[0][1]]
    return np.delete(np.arange(len(holdout.units)), test), test


def check_on(model: TunedModel, test: Rows) -> Check:
    """A check on curves that the user gave, which may be unsuitable."""
    known = model.record.sample
    model.record.check_grid(test.sample, "report")
    if not test.sample.mass.any():
        raise ValueError("Y holds no observed value, so there is nothing to check the model on.")
    again = np.isin(_marks(test.sample), _marks(known)).sum()
    if again:
        warn(
            f"{again:,} of these curves were among the training curves, so the check flatters the "
            "model. Pass new curves, or none."
        )
    return Check(model, test)


def _marks(sample: Sample) -> Array:
    """A fingerprint of each observed pair of input and curve, which only its copies share."""
    return (fingerprints(sample.X) + 1j * fingerprints(np.nan_to_num(sample.Y)))[sample.mass > 0]


def warn_unless_converged(result: Fit | None) -> None:
    """Warn of a fit that stopped short of its tolerance."""
    if result and not result.converged:
        warn(result.shortfall, ConvergenceWarning)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `convfor.evaluate`. It prints as a table.

    Attributes
    ----------
    predicted, lower, upper : like Y
        The forecasts and their band, with NaN in rows that were never tested.
    coverage : float
        The share of the tested curves that lie wholly in their band; NaN for a model without one.
    errors : Series
        The mean squared error of "model", "mean curve", "ridge" and, in time order,
        "previous curve". Rows that are dated by the day also get "a week ago".
    output_errors : DataFrame or None
        With several outputs or sites, the errors with a column for each.
    lead_errors : DataFrame or None
        For a `CurveForecaster`, the errors with a column for each period ahead, from 1.
    nominal : float
        The coverage that was asked for.
    n_curves : int
        How many curves were tested.
    """

    predicted: Array | pd.DataFrame
    lower: Array | pd.DataFrame
    upper: Array | pd.DataFrame
    coverage: float
    errors: pd.Series
    nominal: float
    n_curves: int
    output_errors: pd.DataFrame | None = None
    lead_errors: pd.DataFrame | None = None

    def __repr__(self) -> str:
        table = self.output_errors
        if table is None:
            table = self.errors.to_frame("mean squared error")
            table["over the model's"] = (self.errors / self.errors["model"]).round(2)
        band = f"the {100 * self.nominal:g} % band held {100 * self.coverage:.0f} % of them"
        band = "the model gives no band" if np.isnan(self.coverage) else band
        lines = table.to_string(float_format="{:.4g}".format)
        if self.lead_errors is not None and self.lead_errors.shape[1] > 1:
            lines += "\n\n" + self.lead_errors.to_string(float_format="{:.4g}".format)
        return f"{lines}\n{self.n_curves:,} unseen curves were tested, and {band}."
