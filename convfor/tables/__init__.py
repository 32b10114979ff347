"""Reading users' tables: arrays, DataFrames, their labels and long tables."""

from .arrays import as_inputs, as_numbers, as_outputs
from .frames import is_lazy, row_labels
from .gaps import FillGaps
from .labels import check_alignment
from .long import from_long
from .rows import (
    check_time_order,
    given_again,
    group_codes,
    read_groups,
    read_row_labels,
    read_trusted,
)
from .sample import Sample
from .schema import TableSchema, read_sample

__all__ = [
    "FillGaps",
    "Sample",
    "TableSchema",
    "as_inputs",
    "as_numbers",
    "as_outputs",
    "check_alignment",
    "check_time_order",
    "from_long",
    "given_again",
    "group_codes",
    "is_lazy",
    "read_groups",
    "read_row_labels",
    "read_sample",
    "read_trusted",
    "row_labels",
]
