"""Reading users' tables: arrays, DataFrames, their labels and long tables."""

from .arrays import as_inputs, as_numbers, as_outputs
from .frames import row_labels
from .gaps import FillGaps
from .labels import check_alignment
from .locations import as_locations
from .long import from_long
from .sample import Sample
from .schema import TableSchema, read_sample

__all__ = [
    "FillGaps",
    "Sample",
    "TableSchema",
    "as_inputs",
    "as_locations",
    "as_numbers",
    "as_outputs",
    "check_alignment",
    "from_long",
    "read_sample",
    "row_labels",
]
