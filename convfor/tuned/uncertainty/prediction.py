"""What a tuned model expects of new rows, with all that widens or narrows their errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from convfor.data.domains import Domain
from convfor.data.labels import are_positions, check_alignment
from convfor.data.notice import warn
from convfor.data.outputs import OutputSchema
from convfor.data.sample import Sample
from convfor.data.tables import as_numbers, as_outputs, column_labels
from convfor.fit.constraints import Constraint, project
from convfor.numerics import Array, patterns
from convfor.tuned.knots import Knots
from convfor.tuned.model import TunedModel
from convfor.tuned.record import as_read
from convfor.tuned.uncertainty.errors import ErrorModel

_DRAWS = 32  # of the inputs of a row with gaps
_ALIKE = 1.5  # a calibration serves curves whose number of points is within this factor of its own


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output of some new rows: the predicted curves, and what else is known of them."""

    errors: ErrorModel
    X: Array
    domain: Domain
    centre: Array
    observed: Array  # on ``domain``, with NaN where unknown or faulty
    limits: tuple[float, float]
    constraints: tuple[Constraint, ...]
    variance: Callable[[], Array]  # of the centre, beyond what σ allows for
    exposure: Array | None  # n × m or n × 1, for errors that are modelled by exposure
    familiar: Array  # the rows from known groups
    group_errors: ErrorModel | None  # the errors of the familiar rows, if there are any
    source: Prediction | None = None  # the rows where they were observed, if on another domain
    uncertain: Array | bool = False  # the rows with gaps in X
    draws: Prediction | None = None  # each uncertain row, repeated for every draw of its gaps

    def errors_for(self, familiar: bool) -> ErrorModel:
        """The model of the errors of rows from known groups, or from new ones."""
        return self.group_errors if familiar and self.group_errors else self.errors

    @cached_property
    def sides(self) -> Array:
        """The units in which a band extends downwards and upwards: shape (2, n, m)."""
        sides = np.empty((2, *self.centre.shape))
        variance = self.variance()
        for (familiar,), rows in patterns(self.familiar[:, None]):
            errors = self.errors_for(familiar)
            place = self.X[rows], self.domain[rows], self.centre[rows]
            sides[:, rows] = errors.bands.sides(*place, variance[rows])
            if self.exposure is not None:
                sides[:, rows] *= errors.exposure_factor(self.exposure[rows])
        return sides

    @cached_property
    def sigma(self) -> Array:
        """The unit of an error."""
        return self.sides.mean(axis=0)

    @cached_property
    def residuals(self) -> Array:
        """The observed errors at the knots, in units of σ; NaN where there are none."""
        there = self.source or self
        errors = (there.observed - there.centre) / there.sigma
        return self.errors.record.knots.gather(errors, there.domain)

    @property
    def informed(self) -> Array:
        """The rows of which anything was observed."""
        return ~np.isnan((self.source or self).observed).all(axis=1)

    def calibrated_band(self, coverage: float, pointwise: bool, wanted: Array) -> Array:
        """The band of the ``wanted`` rows by their conformal multiplier: shape (n, 2, m).

        It is NaN for other rows, and for those with far more or fewer points than were calibrated.
        """
        multipliers = np.full(len(self.X), np.nan)
        points = np.count_nonzero(~np.isnan(self.centre), axis=1)
        for familiar in np.unique(self.familiar[wanted]):
            calibration = self.errors_for(familiar).calibrations[pointwise]
            ratios = points / calibration.width if calibration.width else 1.0
            rows = (
                wanted & (self.familiar == familiar) & (ratios <= _ALIKE) & (ratios * _ALIKE >= 1)
            )
            if rows.any():
                multipliers[rows] = calibration.multiplier(coverage)
        errors = multipliers[:, None, None] * self.sides.swapaxes(0, 1) * [[-1], [1]]
        edges = self.allowed(self.centre[:, None] + errors, np.arange(len(self.X)))
        return np.where(np.isnan(errors), np.nan, edges)

    def drawn(self, table: Array, rows: Array) -> Array:
        """A table with a line for each of `draws`, as (rows, draws, m) for some uncertain rows."""
        by_row = table.reshape(np.count_nonzero(self.uncertain), -1, table.shape[1])
        return by_row[np.cumsum(self.uncertain)[rows] - 1]

    def allowed(self, curves: Array, rows: Array, signed: bool = True) -> Array:
        """The nearest curves that obey the limits and constraints, and pass through the observed.

        ``curves`` has several for each of ``rows``. Unless ``signed``, data that was never negative
        stays so.
        """
        low, high = self.limits
        if not signed and self.errors.record.non_negative:
            low = max(low, 0.0)
        repeated = np.repeat(rows, curves.shape[1])
        known = None if np.isnan(self.observed[rows]).all() else self.observed[repeated]
        flat = curves.reshape(len(repeated), -1).clip(low, high)
        return project(flat, self.constraints, self.domain[repeated], known).reshape(curves.shape)

    @cached_property
    def whole(self) -> bool:
        """Whether its values, times their exposure if that is known, are counts."""
        record = self.errors.record
        values = record.sample.Y
        if self.exposure is not None:
            values = values * record.sample.given_weights.reshape(len(values), -1)
        values = values[record.good]
        return record.non_negative and np.allclose(values, values.round(), rtol=0, atol=1e-6)

    @cached_property
    def between_knots(self) -> bool:
        """Whether some of its locations are none of the knots, where the errors are known."""
        located = ~np.isnan(self.centre)
        return bool(((self.errors.record.knots.distances(self.domain) > 1e-9) & located).any())


def prediction_of(
    model: TunedModel,
    sample: Sample,
    groups: Array | None = None,
    domain: Domain | None = None,
    exposure: Array | None = None,
    training: bool = False,
    labels: Array | None = None,
) -> Prediction:
    """The prediction for a sample's rows, on its domain or another. Its Y is what was observed.

    ``groups`` holds each row's number among the known groups, or −1. The faults that `update`
    would flag in Y are ignored, unless these are the ``training`` rows, which have lost theirs.
    ``labels`` are those of the rows, which may be dates.
    """
    groups = np.full(len(sample.X), -1) if groups is None else groups
    elsewhere = domain is not None and not np.array_equal(
        domain.locations, sample.domain.locations, equal_nan=True
    )
    changed = model.after_change(labels, len(groups)) & (not training)
    predicted = partial(_predicted, model, sample, groups, changed)
    if np.isnan(sample.Y).all():
        return predicted(domain or sample.domain, exposure)
    # An exposure for each entry is for the locations that are asked for.
    by_row = None if exposure is None else exposure.mean(axis=1, keepdims=True)
    there = predicted(sample.domain, by_row if elsewhere else exposure)
    if by_row is not None:
        sample = replace(sample, sample_weight=by_row[:, 0])
    if not training:
        sample = sample.without(model.flags(model.record.of_later(sample, there.centre)).faulty)
    there = replace(there, observed=sample.Y)
    if domain is None or not elsewhere:
        return there
    return replace(
        predicted(domain, exposure), observed=_where_they_meet(sample, domain), source=there
    )


def _predicted(
    model: TunedModel,
    sample: Sample,
    groups: Array,
    changed: Array,
    domain: Domain,
    exposure: Array | None,
) -> Prediction:
    """The prediction before anything is observed. With gaps in X, it is the mean over draws."""

    def at(X: Array, rows: Array | slice) -> Prediction:
        by_exposure = exposure is not None
        place = X, domain[rows], groups[rows], changed[rows]
        centre = model.curves(*place)
        return Prediction(
            model.errors(False, by_exposure),
            X,
            domain[rows],
            centre,
            observed=np.broadcast_to(np.nan, centre.shape),
            limits=model.predictor.transform.range,
            constraints=model.predictor.constraints,
            variance=partial(_variance, model, *place, centre),
            exposure=None if exposure is None else exposure[rows],
            familiar=groups[rows] >= 0,
            group_errors=model.errors(True, by_exposure) if (groups >= 0).any() else None,
        )

    prediction = at(sample.X, slice(None))
    if sample.missing is None or not sample.missing.any():
        return prediction
    rows, inputs = model.tables.x.draws(as_read(sample), _DRAWS)
    if model.bands.extent:  # a normal draw may leave the range that the real values keep to
        inputs = np.where(sample.missing[rows], inputs.clip(*model.bands.extent.ends), inputs)
    draws = at(inputs.swapaxes(0, 1).reshape(-1, inputs.shape[2]), np.repeat(rows, _DRAWS))
    centre = prediction.centre.copy()
    centre[rows] = draws.centre.reshape(len(rows), _DRAWS, -1).mean(axis=1)
    return replace(prediction, centre=centre, uncertain=np.any(sample.missing, axis=1), draws=draws)


def _variance(
    model: TunedModel, X: Array, domain: Domain, groups: Array, changed: Array, centre: Array
) -> Array:
    """The variance of predictions that no held-out residual shows."""
    variance = np.zeros_like(centre)
    if model.bands.extent:  # beyond the training inputs: as much as the curves change within them
        rows, stand_ins = model.bands.extent.stand_ins(X)
        if len(rows):
            curves = [
                model.curves(each, domain[rows], groups[rows], changed[rows]) for each in stand_ins
            ]
            variance[rows] = np.mean((curves - centre[rows]) ** 2, axis=0)
    rows = np.flatnonzero(groups >= 0)
    if len(rows) and model.subjects:
        variance[rows] += model.subjects.variance(domain[rows], groups[rows])
    if model.change:
        variance += (
            changed[:, None] * model.change.excess * model.bands.sigma(X, domain, centre) ** 2
        )
    return variance


def _where_they_meet(sample: Sample, domain: Domain) -> Array:
    """A sample's values at those locations of a domain that it has too; NaN at the others."""
    asked = domain.locations.reshape(-1, domain.width, 1, domain.dimension)
    given = sample.domain.locations.reshape(-1, 1, sample.domain.width, domain.dimension)
    same = np.all(np.isclose(asked, given, rtol=1e-12, atol=0), axis=3)
    values = np.take_along_axis(sample.Y, same.argmax(axis=2), axis=1)
    return np.where(same.any(axis=2), values, np.nan)


def training_prediction(model: TunedModel) -> Prediction:
    """The prediction for the training rows, with all but their faults observed."""
    record = model.whole("repair()")
    known = record.groups and record.groups.names and model.subjects
    groups = model.groups.numbers if known else None
    return prediction_of(model, record.sample.without(record.faults.faulty), groups, training=True)


def read_rows(
    model: TunedModel, X: Any, grid: Any, locations: Any, observed: Any
) -> tuple[Sample, Domain]:
    """The rows with what was observed of them, and the domain on which to predict."""
    check_alignment(X=X, locations=locations)
    values = model.inputs_with_gaps(X)
    inputs = model.tables.x.filled(values)
    message = model.bands.extent and model.bands.extent.warning(inputs, model.tables.x.variables)
    if message:
        warn(message)
    n = len(inputs)
    of_observed = observed is not None and grid is not None
    domain = model.tables.y.domain(n, grid, None if of_observed else locations)
    curves = np.broadcast_to(np.nan, (n, domain.width))
    there = domain
    if observed is not None:
        curves, there = read_observed(model.tables.y, observed, n, grid, locations, domain)
    x = model.tables.x
    rows = np.arange(n)
    sample = Sample(
        inputs, curves, np.ones(n), there, x.variables, rows, x.grouped, None, np.isnan(values)
    )
    return sample, domain


def read_observed(
    schema: OutputSchema, observed: Any, n: int, grid: Any, locations: Any, domain: Domain
) -> tuple[Array, Domain]:
    """``observed`` is like Y; or else labelled with its locations; or else like the prediction."""
    values = as_outputs(observed, n, "observed").reshape(n, -1)
    labels = column_labels(observed)
    named = labels is not None and set(labels) <= set(schema.labels or ())
    fits = grid is None or named or (schema.grid and schema.grid.width == values.shape[1])
    if locations is not None or (fits and not schema.own_locations):
        return schema.read(observed, n, locations, "observed")
    if labels and (schema.own_locations or schema.by_label):
        numbers = all(isinstance(label, Real) for label in labels) and not are_positions(labels)
        if numbers or values.shape[1] != domain.width:
            return values, schema.domain(n, pd.Index(labels))
    if values.shape[1] != domain.width:
        raise ValueError(
            f"observed has {values.shape[1]} columns but grid has {domain.width} locations. Pass "
            "a column for each, with NaN where nothing is known, or pass its own locations=."
        )
    return values, domain


def read_exposure(model: TunedModel, exposure: Any, shape: tuple[int, int]) -> Array | None:
    """The exposure as a column, or as a table of the prediction's shape."""
    if exposure is None:
        return None
    if not model.record.rates:
        raise ValueError(
            "exposure is that of a rate, which needs a model fitted with a likelihood as its loss "
            "and the exposures as sample_weight. Fit such a model, or leave exposure out."
        )
    values = as_numbers(exposure, "exposure")
    if values.shape not in (shape, shape[:1], (shape[0], 1)):
        raise ValueError(
            f"exposure has shape {values.shape}, expected {shape[:1]} or {shape}. Pass one for "
            "each row of X, or one for each predicted value."
        )
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError("exposure must be positive and finite. Drop the rows that have none.")
    return values.reshape(shape[0], -1)


def warn_of_ignored_rows(sample: Sample, prediction: Prediction) -> None:
    """Say so if all that was observed of a row is taken for a fault. It may be a rare day."""
    lost = ~prediction.informed & ~np.isnan(sample.Y).all(axis=1)
    if lost.any():
        warn(
            f"All observed values of {lost.sum()} row(s), first row {lost.argmax()}, look "
            "faulty and were ignored. If they are true, fit with mask_outliers=False."
        )


def warn_of_unseen_locations(model: TunedModel, domain: Domain) -> None:
    """Say so if no residual tells the error at some locations."""
    record = model.kept
    if record is None:
        return
    trained = record.sample.domain.with_period(record.period)
    knots = Knots.of(trained, record.good, trained.width) if trained.shared else record.knots
    unseen = np.unique(knots.unseen(domain), axis=0)
    if len(unseen):
        schema = model.tables.y
        labels = (
            dict(zip(map(tuple, schema.grid.points), schema.labels or (), strict=False))
            if schema.grid
            else {}
        )
        name = labels.get(tuple(unseen[0]), ", ".join(f"{each:g}" for each in unseen[0]))
        warn(
            f"No training curve was observed at or near {len(unseen)} of these locations, such as "
            f"{name}. Nothing says how large the error is there, so a band may not hold. Ask for "
            "other locations with grid=, or add curves that have these."
        )
