"""New rows of one output, read into arrays, and how sure their prediction is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.domains import Domain
from convfor.data.labels import check_alignment
from convfor.data.notice import warn
from convfor.data.sample import Sample
from convfor.data.tables import as_outputs, column_labels
from convfor.numerics import Array
from convfor.tuned.model import Query, TunedModel
from convfor.tuned.uncertainty.predictive_scale import PredictiveScale

_DRAWS = 16  # of each input that is not fully known


@dataclass(frozen=True, eq=False)
class Request:
    """What a model is asked to predict, and what it is told."""

    model: TunedModel
    X: Array
    domain: Domain
    groups: Array  # each row's number among the groups that have their own curve, or −1
    given: Query | None = None  # what the user passed
    observed: Sample | None = None
    screened: bool = False  # the faults have been taken out of ``observed``

    @classmethod
    def of(cls, model: TunedModel, query: Query) -> Request:
        """Read a user's query."""
        check_alignment(X=query.X, groups=query.groups, observed=query.observed)
        X, domain = model.read(query)
        request = cls(model, X, domain, model.group_numbers(query.groups, len(X)), query)
        if query.observed is None:
            return request
        return replace(request, observed=_observed(model, query.observed, query, X, domain))

    @classmethod
    def of_training(cls, model: TunedModel) -> Request:
        """The training rows, with their good values observed."""
        record, groups = model.whole("repair()"), np.full(len(model.record.labels), -1)
        if record.groups and record.groups.names and model.subjects:
            groups = record.groups.numbers
        good = record.sample.without(record.faults.mask)
        return cls(model, good.X, good.domain, groups, None, good, True)

    @cached_property
    def predicted(self) -> Array:
        """The curves, before anything is observed of them."""
        return self.model.curves(self.X, self.domain, self.groups)

    @property
    def informed(self) -> bool:
        """Whether anything was observed."""
        return self.observed is not None and not np.isnan(self.observed.Y).all()

    @cached_property
    def good(self) -> Array:
        """The observed values, without those that `update` would flag."""
        if self.observed is None:
            return np.full(self.predicted.shape, np.nan)
        if self.screened or not self.informed:
            return self.observed.Y
        faults = self.model.flags(
            self.model.record.of_later(self.observed, self.at_observed.predicted)
        )
        return np.where(faults.mask, np.nan, self.observed.Y)

    def warn_if_ignored(self) -> None:
        """Say so if all that was observed of a row is taken for a fault. It may be a rare day."""
        if self.observed is None:
            return
        lost = np.isnan(self.good).all(axis=1) & ~np.isnan(self.observed.Y).all(axis=1)
        if lost.any():
            warn(
                f"All observed values of {lost.sum()} row(s), first row {lost.argmax()}, look "
                "faulty and were ignored. If they are true, fit with mask_outliers=False."
            )

    def residuals(self) -> Array:
        """Those of the good values at the knots, in units of σ."""
        knots = self.model.record.knots
        if not self.informed:
            return np.full((len(self.X), len(knots)), np.nan)
        there = self.at_observed
        return knots.gather((self.good - there.predicted) / there.reach.mean(axis=0), there.domain)

    def known(self, odd: Array) -> Array | None:
        """The good values among the predicted entries, but for those at the ``odd`` knots."""
        if not self.informed:
            return None
        there = self.at_observed
        near = self.model.record.knots.spread(odd[:, None] * 1.0, there.domain)[:, 0]
        values = np.where(near >= 0.5, np.nan, self.good)
        if there is self:
            return values
        columns = {tuple(point): k for k, point in enumerate(there.domain.locations.tolist())}
        places = np.array([columns.get(tuple(at), -1) for at in self.domain.locations.tolist()])
        return np.where(places >= 0, values[:, places], np.nan)

    def multipliers(self, coverage: float, pointwise: bool) -> Array:
        """How many times its reach each row's band extends."""
        multipliers = np.empty(len(self.X))
        for familiar, rows in self._kinds():
            calibration = self.model.source(familiar).bands.calibrations[pointwise]
            multipliers[rows] = calibration.multiplier(coverage)
        return multipliers

    def outlook(self) -> PredictiveScale:
        """The prediction with the size of its errors."""
        predictor, record = self.model.predictor, self.model.kept
        if record and self.given and len(unseen := record.knots.unseen(self.domain)):
            warn(
                f"No training curve was observed at or near {len(np.unique(unseen, axis=0))} of "
                f"these locations, such as {_named(unseen[0], self.model)}. Nothing "
                "says how large the error is there, so a band may not hold. Ask for other "
                "locations with grid=, or add curves that have these."
            )
        limits = predictor.transform.range
        return PredictiveScale(
            self.domain, self.predicted, self.reach, limits, predictor.constraints
        )

    @cached_property
    def reach(self) -> Array:
        """How far errors reach downwards and upwards, with the doubt about each row."""
        reach, doubt = np.empty((2, *self.predicted.shape)), self._doubt()
        for familiar, rows in self._kinds():
            X, domain, bands = self.X[rows], self.domain[rows], self.model.source(familiar).bands
            if familiar and self.model.subjects:
                doubt[rows] += self.model.subjects.doubt(domain, self.groups[rows])
            reach[:, rows] = bands.reach(X, domain, self.predicted[rows], doubt[rows])
        return reach

    def _doubt(self) -> Array:
        """The variance that the prediction has because X is not known, or lies outside the data."""
        doubt, others = np.zeros_like(self.predicted), []
        if self.given:
            others.append(self.model.tables.input_draws(self.given.X, _DRAWS))
        if extent := self.model.bands.extent:
            others.append(extent.stand_ins(self.X))
        for rows, inputs in others:
            for X in inputs if len(rows) else ():
                curves = self.model.curves(X, self.domain[rows], self.groups[rows])
                doubt[rows] += (curves - self.predicted[rows]) ** 2 / len(inputs)
        return doubt

    def _kinds(self) -> Iterator[tuple[bool, Array]]:
        """The rows from new groups, and those from known ones."""
        for familiar in np.unique(self.groups >= 0).tolist():
            yield familiar, np.flatnonzero((self.groups >= 0) == familiar)

    @cached_property
    def at_observed(self) -> Request:
        """The same rows, predicted where they were observed."""
        if self.observed is None or np.array_equal(
            self.observed.domain.locations, self.domain.locations, equal_nan=True
        ):
            return self
        return replace(self, domain=self.observed.domain)


def _named(point: Array, model: TunedModel) -> str:
    """A location by its label, if it has one."""
    grid, labels = model.tables.y.grid, model.tables.y.labels
    if grid and labels and (same := (grid.points == point).all(axis=1)).any():
        return str(labels[same.argmax()])
    return ", ".join(f"{coordinate:g}" for coordinate in point)


def _observed(
    model: TunedModel, observed: ArrayLike, query: Query, X: Array, domain: Domain
) -> Sample:
    """``observed`` is like Y; or, where it cannot be, like the prediction."""
    schema, values = model.tables.y, as_outputs(observed, len(X), "observed")
    values, width = values.reshape(len(X), -1), schema.grid and schema.grid.width
    named = set(column_labels(observed) or [None]) <= set(schema.labels or ())
    like_y = not schema.own_locations and (named or values.shape[1] == width)
    if query.locations is not None or like_y or query.grid is None and not schema.own_locations:
        values, domain = schema.read(observed, len(X), query.locations, "observed")
    elif values.shape[1] != domain.width:
        raise ValueError(
            f"observed has {values.shape[1]} columns but grid has {domain.width} locations. Pass "
            "a column for each, with NaN where nothing is known."
        )
    sample = model.record.sample
    rows = np.arange(len(X))
    return Sample(X, values, np.ones(len(X)), domain, sample.variables, rows, sample.grouped)
