"""Reading users' tables: arrays, DataFrames, their labels and long tables."""

from .arrays import as_inputs, as_numbers, as_outputs
from .frames import column_labels, row_labels
from .gaps import FillGaps
from .labels import check_alignment
from .locations import as_locations, grid_from_labels
from .locations import warn_if_uneven as _warn
from .long import from_long
from .sample import Sample
from .schema import TableSchema, read_sample


def warn_if_uneven(table: object, name: str) -> None:
    """Warn if column labels name locations that an even grid would misplace."""
    _warn(column_labels(table), name)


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
    "grid_from_labels",
    "read_sample",
    "row_labels",
    "warn_if_uneven",
]
