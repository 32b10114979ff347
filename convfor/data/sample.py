"""A user's pairs of an input and a curve, checked and held as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.data.domains import Domain
from convfor.data.variables import Variable
from convfor.numerics import Array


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
    entry_weight: Array | None = None  # n × m and positive; it multiplies ``sample_weight``
    guessed: Array | None = None  # n × variables: which were filled in, if that was kept

    @property
    def mass(self) -> Array:
        """The weight of all that each curve observes."""
        return self.sample_weight * (self._seen @ self.domain.measure)

    def weights(self) -> Array:
        """The weight of each entry, its location's measure included; zero at gaps."""
        return self._seen * self.domain.measure * self.sample_weight[:, None]

    @property
    def given_weights(self) -> Array:
        """``sample_weight`` as a user would pass it."""
        own = self.entry_weight
        return self.sample_weight if own is None else own * self.sample_weight[:, None]

    @property
    def _seen(self) -> Array:
        seen = ~np.isnan(self.Y)
        return seen if self.entry_weight is None else seen * self.entry_weight

    def __getitem__(self, rows: Array) -> Sample:
        return replace(
            self,
            X=self.X[rows],
            Y=self.Y[rows],
            sample_weight=self.sample_weight[rows],
            domain=self.domain[rows],
            ids=self.ids[rows],
            entry_weight=None if self.entry_weight is None else self.entry_weight[rows],
            guessed=None if self.guessed is None else self.guessed[rows],
        )

    def without(self, mask: Array) -> Sample:
        """The sample with gaps at ``mask``."""
        return replace(self, Y=np.where(mask, np.nan, self.Y))
