"""Which entries are faulty and of what kind."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from convfor.numerics import Array

# A repeated value or a dropout, a mark for no data, a point far from expected, a rescaled curve.
RUN, SENTINEL, WILD, RESCALED = 1, 2, 3, 4


@dataclass(frozen=True, eq=False)
class Flags:
    """The faults of a table of curves."""

    curves: Array  # those that are bad as a whole
    kinds: Array  # of each entry: one of the above, or 0
    chances: Array  # that each entry of the other curves is bad

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Flags:
        """No faults."""
        return cls(np.zeros(shape[0], bool), np.zeros(shape, np.int8), np.zeros(shape, np.float32))

    @property
    def points(self) -> Array:
        """The bad points of the curves that are not bad as a whole."""
        return (self.kinds > 0) & ~self.curves[:, None]

    @property
    def mask(self) -> Array:
        """All faulty entries."""
        return (self.kinds > 0) | self.curves[:, None]

    def replaced(self, rows: Array | slice, other: Flags) -> Flags:
        """These flags, with ``other`` in some rows."""
        tables = {field.name: getattr(self, field.name).copy() for field in fields(self)}
        for name, table in tables.items():
            table[rows] = getattr(other, name)
        return Flags(**tables)

    def sparing(self, rows: Array) -> Flags:
        """These flags, but none in some rows."""
        return self.replaced(rows, Flags.none(self.kinds[rows].shape))
