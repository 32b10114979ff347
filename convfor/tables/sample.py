"""A user's pairs of an input and a curve, checked and held as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..domain import Domain
from ..numerics import Array
from ..variables import Variable


@dataclass(frozen=True, eq=False)
class Sample:
    """Pairs of an input and a curve. The arrays may be the caller's own, and are never changed."""

    X: Array  # encoded
    Y: Array  # n × m, NaN at gaps
    sample_weight: Array
    domain: Domain
    variables: tuple[Variable, ...]
    ids: Array  # each row's position in the user's data
    grouped: bool = False  # the user said which columns form a variable

    @property
    def mass(self) -> Array:
        """The weight of all that each curve observes."""
        return self.sample_weight * (~np.isnan(self.Y) @ self.domain.measure)

    def __getitem__(self, rows: Array) -> Sample:
        return replace(
            self,
            X=self.X[rows],
            Y=self.Y[rows],
            sample_weight=self.sample_weight[rows],
            domain=self.domain[rows],
            ids=self.ids[rows],
        )

    def without(self, mask: Array) -> Sample:
        """The sample with gaps at ``mask``."""
        return replace(self, Y=np.where(mask, np.nan, self.Y))
