"""What the indicators of sets share."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from convfor.functions.conic import Split
from convfor.functions.measure import ROUNDING
from convfor.functions.node import Node
from convfor.functions.traits import Traits
from convfor.numerics import Array

SET = Traits(finite=False, rates=(np.inf, np.inf), symmetric=True, indicator=True)


class Indicator(Node):
    """0 on a convex set that holds 0, and ∞ elsewhere."""

    @abstractmethod
    def room(self, R: Array, mu: Array) -> Array:
        """For each row, the largest factor up to 1 that takes it into the set."""

    def value(self, R: Array, mu: Array) -> Array:
        return np.where(self.room(R, mu) >= 1 - ROUNDING, 0.0, np.inf)

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return self.proximal(R, 1.0, mu)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        return self.room(R, mu), np.zeros(len(R))
