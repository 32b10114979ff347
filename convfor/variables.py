"""The variables of an input table: curves, scalars and categories."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Variable:
    """One variable, and the columns that hold it in the encoded X."""

    name: Hashable
    columns: tuple[int, ...]
    levels: tuple[Hashable, ...] | None = None  # of a category, one for each column
    locations: tuple[float, ...] | None = None  # of an input curve, one for each column
    boolean: bool = False  # its one column holds 0 for False and 1 for True
