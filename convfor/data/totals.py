"""The totals that spreadsheets and pivot tables add to a table, which are not data."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.frames import column_labels, row_labels
from convfor.numerics import Array

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum|all|mean|average", re.I)
_ROUNDING = 1e-3  # a total is often written with fewer digits


def names_a_total(label: Hashable) -> bool:
    """Whether a label is a word such as "Total" or "All"."""
    label = label[0] if isinstance(label, tuple) and label else label
    return isinstance(label, str) and bool(_TOTAL.fullmatch(label.strip()))


def sums_up(values: Array, others: Array) -> bool:
    """Whether the values are, to rounding, the total or the mean of the others."""
    values, others = values[~np.isnan(values)], others[~np.isnan(others)]
    if not 0 < len(values) < len(others):
        return False
    return bool(
        np.isclose([values.sum(), values.mean()], [others.sum(), others.mean()], _ROUNDING).any()
    )


def total_error(what: str) -> ValueError:
    """The error for a row, column or curve that sums up the others."""
    return ValueError(f"{what} is the total or the mean of the others, not data. Drop it.")


def refuse_totals(values: Array, table: ArrayLike, name: str) -> None:
    """Refuse a table of curves whose last row or column sums up the others."""
    rows, columns = row_labels(table), column_labels(table)
    matrix = values.reshape(len(values), -1)
    for noun, labels, lines in [("Row", rows, matrix), ("Column", columns, matrix.T)]:
        if labels is None or len(lines) < 3 or not names_a_total(labels[-1]):
            continue
        sums, counts = np.nansum(lines[:-1], axis=0), np.sum(~np.isnan(lines[:-1]), axis=0)
        seen = ~np.isnan(lines[-1]) & (counts > 0)
        margins = (sums[seen], sums[seen] / counts[seen]) if seen.any() else ()
        if any(np.allclose(lines[-1][seen], margin, _ROUNDING) for margin in margins):
            raise total_error(f"{noun} {labels[-1]!r} of {name}")
