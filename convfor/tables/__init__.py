"""Reading users' tables: arrays, DataFrames, their labels and long tables."""

from .arrays import as_inputs, as_locations, as_numbers, as_outputs, check_alignment
from .gaps import FillGaps
from .labels import grid_from_labels, warn_if_uneven
from .long import from_long

__all__ = [
    "FillGaps",
    "as_inputs",
    "as_locations",
    "as_numbers",
    "as_outputs",
    "check_alignment",
    "from_long",
    "grid_from_labels",
    "warn_if_uneven",
]
