"""What a fit leaves behind: one frozen value, which every later question is put to."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from convfor.data.domains import Domain
from convfor.data.labels import check_alignment, row_name
from convfor.data.notice import warn
from convfor.data.rows import Groups, dates_of, read_groups
from convfor.data.sample import Sample, TableSchema
from convfor.data.variables import Variable
from convfor.fit.predictor import Predictor
from convfor.kernels.given import Precomputed
from convfor.numerics import Array
from convfor.tuned.faults.detector import FaultDetector
from convfor.tuned.faults.findings import findings_table, frequent_pauses, too_much
from convfor.tuned.faults.flags import Flags, InputFlags
from convfor.tuned.faults.inputs import InputDetector
from convfor.tuned.record import Record, as_read, with_inputs
from convfor.tuned.uncertainty.adjustments import Change, Subjects
from convfor.tuned.uncertainty.errors import Bands, ErrorModel

_MOST_NAMED = 10  # rows or variables, in one message


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A function from inputs to curves, and how the user's tables are read for it."""

    tables: TableSchema
    predictor: Predictor

    @property
    def precomputed(self) -> bool:
        """Whether X is a kernel's values, and not the inputs themselves."""
        kernel = self.predictor.inputs.kernel
        return isinstance(getattr(kernel, "kernel", kernel), Precomputed)

    def variable(self, name: Hashable) -> Variable:
        """The variable of X that a user names."""
        known = {each.name: each for each in self.tables.x.variables}
        if not isinstance(name, Hashable) or name not in known:
            names = list(known) if len(known) <= 20 else [*[*known][:10], "…", *[*known][-10:]]
            raise ValueError(
                f"X has no variable {name!r}. Pass one of {names}. To take several columns "
                "as one curve, name it with variables= in the model."
            )
        return known[name]

    def input_flags(self, values: Array) -> InputFlags:
        """The faults of encoded inputs. A model that does not tune itself looks for none."""
        return InputFlags.none(values)

    def in_given_columns(self, marks: Array) -> Array:
        """Marks on encoded inputs, as marks on the columns of the user's X."""
        # The levels of a category are marked together, so its first one stands for all.
        return marks[:, np.unique(self.tables.x.sources, return_index=True)[1]]

    def inputs_with_gaps(self, X: ArrayLike) -> Array:
        """New inputs, encoded, with NaN at gaps and at faults. It warns of the faults."""
        values = self.tables.x.with_gaps(X)
        self.tables.x.filled(values, X)  # refuses a blank row by its name
        return self._without_faults(values, X)

    def inputs(self, X: ArrayLike) -> Array:
        """New inputs as the predictor takes them: encoded, with gaps and faults filled in."""
        return self.tables.x.filled(self.inputs_with_gaps(X))

    def sample(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        locations: ArrayLike | None = None,
    ) -> Sample:
        """New pairs, whose inputs are read as by `inputs`."""
        return self.screened(self.tables.sample(X, Y, sample_weight, locations), X)

    def screened(self, sample: Sample, X: ArrayLike | None = None) -> Sample:
        """A sample with the faults of its inputs filled in. Given the user's X, it warns."""
        return with_inputs(sample, self._without_faults(as_read(sample), X), self.tables)

    def _without_faults(self, values: Array, X: ArrayLike | None) -> Array:
        flags = self.input_flags(values)
        rows = np.flatnonzero(flags.faulty.any(axis=1))
        if len(rows) and X is not None:
            places = _some([row_name(X, row) for row in rows[:_MOST_NAMED]], len(rows))
            names = [
                repr(v.name) for v in self.tables.x.variables if flags.faulty[:, v.columns].any()
            ]
            warn(
                f"X looks faulty in {places}, in {_some(names, len(names))}. Those values "
                "were taken for gaps. If they are true, fit with mask_outliers='report'."
            )
        return flags.with_gaps

    def read(
        self, X: ArrayLike, grid: ArrayLike | None, locations: ArrayLike | None
    ) -> tuple[Array, Domain]:
        """The encoded inputs, and the domain of their curves."""
        check_alignment(X=X, locations=locations)
        inputs = self.inputs(X)
        return inputs, self.tables.y.domain(len(inputs), grid, locations)

    def labelled(
        self,
        curves: Array,
        X: ArrayLike,
        grid: ArrayLike | None,
        locations: ArrayLike | None,
        as_frame: bool,
    ) -> Array | pd.DataFrame:
        """Curves in the shape, and with the labels, that the arguments of ``predict`` imply."""
        if as_frame:
            return self.tables.frame(curves, X, grid, locations)
        flat = self.tables.y.flat and grid is None
        vector = flat if locations is None else np.ndim(locations) == 1
        return curves[..., 0] if vector else curves


@dataclass(frozen=True, eq=False)
class TunedModel(FittedModel):
    """A model that also knows how large its errors are."""

    bands: Bands
    kept: Record | None  # an old file may lack it
    memo: dict[Hashable, ErrorModel] = field(default_factory=dict, init=False)  # found when needed

    @property
    def record(self) -> Record:
        """The training data, and what was found in it."""
        return self.check_kept()

    def check_kept(self) -> Record:
        """The record, or an error if the model's file did not hold it."""
        if self.kept is None:  # also an AttributeError, as hasattr and notebooks need
            raise NotFittedError(
                "This model was saved by an earlier release, which did not keep the training "
                "data. It must be refitted first: call fit(X, Y)."
            )
        return self.kept

    def whole(self, question: str) -> Record:
        """The record, for a question that needs all of the training rows."""
        if self.record.partial:
            raise NotFittedError(
                f"{question} needs all training curves, but a fit to Dask arrays keeps only a few. "
                "Use the lazy outlier_points_ and repair(X, Y), or fit a sample in memory."
            )
        return self.record

    @property
    def groups(self) -> Groups:
        """The groups of the training rows."""
        if self.record.groups is None:
            raise ValueError(
                "This model was saved by an earlier release, which did not keep the groups. It "
                "must be refitted first: call fit(X, Y, groups=groups)."
            )
        return self.record.groups

    @cached_property
    def subjects(self) -> Subjects | None:
        """Each group's typical departure from the model, if enough curves share a group."""
        return Subjects.of(self.record, self.groups, self.predictor)

    @cached_property
    def change(self) -> Change | None:
        """In time order, a new level that lasts through the latest rows."""
        return Change.of(self.kept, self.predictor) if self.kept else None

    def errors(self, familiar: bool = False, by_exposure: bool = False) -> ErrorModel:
        """The errors of rows from new groups, or from known ones; perhaps of a known exposure."""
        if (familiar, by_exposure) not in self.memo:
            record = self.subjects.record if familiar and self.subjects else self.kept
            if record and self.change:  # its rows are no errors of forecasts that follow it
                predicted = record.predicted.copy()
                predicted[-self.change.rows :] = np.nan
                record = replace(record, predicted=predicted)
            bands = None if familiar or by_exposure else self.bands
            self.memo[familiar, by_exposure] = ErrorModel(cast(Record, record), bands, by_exposure)
        return self.memo[familiar, by_exposure]

    def warning(self, rows: Array | None = None) -> str | None:
        """What the user should know of the training rows, or of those that an update gave."""
        record = self.record
        if self.change and not record.trusted[-1]:
            return self.change.warning(record.labels)
        messages = too_much(record, rows) or self.errors().warning(), frequent_pauses(record, rows)
        return " ".join(filter(None, messages)) or None

    def group_numbers(self, groups: ArrayLike | None, n: int) -> Array:
        """Each row's number among the groups that have their own curve, or −1."""
        labels = read_groups(groups, n, blanks=True)
        if labels is None:
            return np.full(n, -1)
        if self.subjects:
            return self.groups.numbers_of(labels)
        if not self.groups.names or (self.groups.numbers_of(labels) >= 0).any():
            warn(
                "Every row is predicted as from a new group: too few training curves shared a "
                "group to learn its own curve. Pass groups= to fit, with several curves of each."
            )
        return np.full(n, -1)

    def after_change(self, labels: Array | None, n: int) -> Array:
        """Which new rows a lasting change applies to: all but those that are dated before it."""
        if not self.change:
            return np.zeros(n, bool)
        start = self.record.labels[-self.change.rows :]
        dates = None if labels is None else dates_of(np.concatenate([labels, start]))
        return np.ones(n, bool) if dates is None else dates[:n] >= dates[n]

    def curves(self, X: Array, domain: Domain, groups: Array, changed: Array) -> Array:
        """The predictions for rows of groups given by number, some at a ``changed`` level."""
        curves = self.predictor(X, domain)
        rows = np.flatnonzero(groups >= 0)
        if len(rows) and self.subjects:
            adjusted = self.subjects.adjusted(curves[rows], X[rows], domain[rows], groups[rows])
            curves[rows] = self.predictor.allowed(adjusted, domain[rows])
        rows = np.flatnonzero(changed)
        if len(rows) and self.change:
            adjusted = self.change.adjusted(curves[rows], domain[rows])
            curves[rows] = self.predictor.allowed(adjusted, domain[rows])
        return curves

    def input_flags(self, values: Array) -> InputFlags:
        """The faults of encoded inputs that training did not have."""
        if self.kept is None or not self.kept.mask_outliers or self.precomputed:
            return InputFlags.none(values)
        return self._input_detector(values)

    @cached_property
    def _input_detector(self) -> InputDetector:
        record = self.record
        return InputDetector.of(record.input_flags, record.sample.variables, record.mask_outliers)

    def flags(self, new: Record) -> Flags:
        """The faults of rows that training did not have, by their predictions."""
        return self._fault_detector(new) if self.record.mask_outliers else new.flags

    @cached_property
    def _fault_detector(self) -> FaultDetector:
        return FaultDetector.of(self.record)

    def novelty(self, X: ArrayLike) -> Array:
        """How far each input is from the training inputs."""
        space = self.bands.space if self.record.partial else self.record.space
        return space(self.inputs(X)).novelty

    def findings(self) -> pd.DataFrame:
        """The flagged curves and stretches."""
        return findings_table(self.whole("outliers()"), self.bands, self.tables.y.labels)


def _some(names: list[str], count: int) -> str:
    """The first few of ``count`` names, for a message."""
    rest = f" and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest


def fitted(estimator: BaseEstimator) -> FittedModel:
    """The model of an estimator, which must have been fitted."""
    check_is_fitted(estimator)
    if hasattr(estimator, "schedule_"):
        raise TypeError(
            "This takes a regressor, not a forecaster. Use its report() for pictures, or pass "
            "model.estimators_[0][0], which is the first site's model of a table of days."
        )
    if hasattr(estimator, "estimators_"):
        raise TypeError("This takes the model of one output. Pass one of model.estimators_.")
    return estimator._model


def tuned(estimator: BaseEstimator) -> TunedModel:
    """The model of a fitted estimator that tunes itself."""
    model = fitted(estimator)
    if not isinstance(model, TunedModel):
        raise TypeError(f"This needs a FunctionalRegressorCV, got {type(estimator).__name__}.")
    return model
