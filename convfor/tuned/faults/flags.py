"""What was found in a table: which entries stand out, of what kind, and which are faults.

There are two tiers. Every flagged entry is left out of the fit. Only a *fault* is also a gap in
bands, samples, tests and repairs; a value that is merely *unusual* counts there as it was read.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from convfor.numerics import Array


@dataclass(frozen=True, eq=False)
class Flags:
    """The outliers of a table of curves."""

    curves: Array  # the curves that are flagged as a whole
    kinds: Array  # of each entry: the code of its kind, or 0
    chances: Array  # that each entry is a fault; 0 for an unusual one
    faulty: Array  # the flagged entries that are faults under ``mask_outliers``

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Flags:
        """Flags for a table without outliers."""
        return cls(
            curves=np.zeros(shape[0], bool),
            kinds=np.zeros(shape, np.int8),
            chances=np.zeros(shape, np.float32),
            faulty=np.zeros(shape, bool),
        )

    def __getitem__(self, rows: Array | slice | int) -> Flags:
        return Flags(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def mask(self) -> Array:
        """All flagged entries, faulty or unusual: what the fit leaves out."""
        return (self.kinds > 0) | self.curves[:, None]

    @property
    def unusual(self) -> Array:
        """The flagged entries that are no faults."""
        return self.mask & ~self.faulty

    @property
    def points(self) -> Array:
        """The flagged entries of the curves that are not flagged as a whole."""
        return (self.kinds > 0) & ~self.curves[:, None]

    def replaced(self, rows: Array | slice, other: Flags) -> Flags:
        """These flags, with ``other`` in some rows."""
        tables = {field.name: getattr(self, field.name).copy() for field in fields(self)}
        for name, table in tables.items():
            table[rows] = getattr(other, name)
        return Flags(**tables)

    def sparing(self, rows: Array) -> Flags:
        """These flags, but none in some rows."""
        return self.replaced(rows, Flags.none(self.kinds[rows].shape))


@dataclass(frozen=True, eq=False)
class InputFlags:
    """The faults of a table of encoded inputs."""

    X: Array  # as it was read, with NaN at its gaps
    kinds: Array  # of each entry: the code of its kind, or 0
    faulty: Array  # the flagged entries that become gaps under ``mask_outliers``

    @classmethod
    def none(cls, X: Array) -> InputFlags:
        """Flags for inputs without faults."""
        return cls(X, np.zeros(X.shape, np.int8), np.zeros(X.shape, bool))

    def __getitem__(self, rows: Array | slice) -> InputFlags:
        return InputFlags(self.X[rows], self.kinds[rows], self.faulty[rows])

    @property
    def with_gaps(self) -> Array:
        """The inputs, with NaN at their faults too."""
        return np.where(self.faulty, np.nan, self.X)

    def followed_by(self, later: InputFlags) -> InputFlags:
        """With more rows, which may have further columns for new levels of a category."""
        padding = [(0, 0), (0, later.X.shape[1] - self.X.shape[1])]
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return InputFlags(*(np.vstack([np.pad(old, padding), new]) for old, new in pairs))
