"""What a fit leaves behind: one frozen value, which every later question is put to."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..domain import Domain
from ..fitting import Predictor
from ..noise.bands import Bands
from ..noise.findings import findings_table
from ..noise.record import Record
from ..numerics import Array
from ..tables import TableSchema, check_alignment
from ..variables import Variable

if TYPE_CHECKING:
    from pandas import DataFrame


class Query(NamedTuple):
    """New inputs and where to predict their curves, as the user gave them."""

    X: ArrayLike
    grid: ArrayLike | None = None
    locations: ArrayLike | None = None
    as_frame: bool = False


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A function from inputs to curves, and how the user's tables are read for it."""

    tables: TableSchema
    predictor: Predictor

    def variable(self, name: Hashable) -> Variable:
        """The variable of X that a user names."""
        known = {each.name: each for each in self.tables.variables}
        if name not in known:
            names = list(known) if len(known) <= 20 else [*[*known][:10], "…", *[*known][-10:]]
            raise ValueError(
                f"X has no variable {name!r}. Pass one of {names}. To take several columns "
                "as one curve, name it with variables= in the model."
            )
        return known[name]

    def read(self, query: Query) -> tuple[Array, Domain]:
        """The encoded inputs, and the domain of their curves."""
        check_alignment(X=query.X, locations=query.locations)
        inputs = self.tables.inputs(query.X)
        return inputs, self.tables.domain(len(inputs), query.grid, query.locations)

    def labelled(self, curves: Array, query: Query) -> Array | DataFrame:
        """Curves in the shape, and with the labels, that the query implies."""
        X, grid, locations, as_frame = query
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

    @property
    def record(self) -> Record:
        """The training data, and what was found in it."""
        if self.kept is None:
            raise ValueError(
                "This model was saved by an earlier release, which did not keep the training "
                "data. It must be refitted first: call fit(X, Y)."
            )
        return self.kept

    def novelty(self, X: ArrayLike) -> Array:
        """How far each input is from the training inputs."""
        return (self.bands.space or self.record.read()[0])(self.tables.inputs(X)).novelty

    def findings(self) -> DataFrame:
        """The flagged curves and stretches."""
        return findings_table(self.record, self.bands, self.tables.y.labels)


class Estimator(Protocol):
    """Either estimator, once it is fitted."""

    @property
    def _model(self) -> FittedModel:
        """What ``fit`` left. Only the estimators themselves, `fitted` and saving read it."""


def fitted(estimator: Estimator) -> FittedModel:
    """The model of an estimator, which must have been fitted."""
    check_is_fitted(estimator)
    return estimator._model


def tuned(estimator: Estimator) -> TunedModel:
    """The same, of one that tunes itself."""
    if not isinstance(model := fitted(estimator), TunedModel):
        raise TypeError(f"This needs a FunctionalRegressorCV, got {type(estimator).__name__}.")
    return model
