"""The groups that a fit has seen, such as subjects or sites."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.frames import Labels
from convfor.data.labels import meanings
from convfor.numerics import Array


@dataclass(frozen=True, eq=False)
class Groups:
    """Their names, and each row's number among them: −1 for a row that belongs to none."""

    names: Labels
    numbers: Array

    @classmethod
    def of(cls, labels: Array | None, n: int) -> Groups:
        """Those of ``n`` rows."""
        return cls((), np.zeros(0, int)).later(labels, n)

    def numbers_of(self, labels: Array) -> Array:
        """The number of each label, or −1. A name that came back from a file as text is found."""
        exact = {name: k for k, name in enumerate(self.names)}
        meant = {key: k for k, key in enumerate(meanings(self.names))}
        meant = meant if len(meant) == len(exact) else {}
        pairs = zip(labels, meanings(labels), strict=True)
        return np.array([exact.get(label, meant.get(key, -1)) for label, key in pairs], dtype=int)

    def later(self, labels: Array | None, n: int) -> Groups:
        """Those of ``n`` later rows. New names are added."""
        if labels is None:
            return Groups(self.names, np.full(n, -1))
        added = tuple(dict.fromkeys(labels[self.numbers_of(labels) < 0]))
        wider = Groups(self.names + added, self.numbers)
        return Groups(wider.names, wider.numbers_of(labels))
