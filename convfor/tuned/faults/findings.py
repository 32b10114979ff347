"""The flags as a table that names each bad curve and stretch, with a reason in words."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults import rules
from convfor.tuned.faults.flags import RUN, SENTINEL, WILD
from convfor.tuned.record import Record, weighted_entries
from convfor.tuned.scale import curve_scores
from convfor.tuned.uncertainty.errors import Bands

_TYPES = {"position": int, "points": int, "score": float, "masked": bool}
_COLUMNS = ["row", "position", "from", "to", "points", "score", "reason", "masked"]


def findings_table(record: Record, bands: Bands, labels: Sequence[Hashable] | None) -> Any:
    """The pandas DataFrame of ``outliers()``. ``labels`` are those of Y's columns."""
    import pandas as pd

    with np.errstate(over="ignore", invalid="ignore"):  # the largest float is a common sentinel
        return pd.DataFrame(_lines(record, bands, labels), columns=_COLUMNS).astype(_TYPES)


def _lines(
    record: Record, bands: Bands, labels: Sequence[Hashable] | None
) -> Iterator[tuple[Any, ...]]:
    if not len(rows := np.flatnonzero(record.flagged.any(axis=1))):
        return
    sample, predicted, masked = record.sample[rows], record.predicted[rows], record.masked
    sigmas = bands.sigma(sample.X, sample.domain, predicted)
    locations = np.broadcast_to(sample.domain.locations, (*sigmas.shape, sample.domain.dimension))
    for row, y, expected, sigma, points, seen in zip(
        rows, sample.Y, predicted, sigmas, locations, weighted_entries(sample), strict=True
    ):
        kinds, columns = record.flags.kinds[row], np.flatnonzero(seen)
        if points.shape[1] == 1:
            columns = columns[np.argsort(points[columns, 0], kind="stable")]
        whole = record.flags.curves[row]
        for part in [columns] if whole else _stretches(columns, kinds, y):
            ends = [
                labels[j] if labels else points[j, 0] if points.shape[1] == 1 else tuple(points[j])
                for j in (part[0], part[-1])
            ]
            score = curve_scores((np.abs(y - expected) / sigma)[None, part], sigma[None, part])[0]
            reason = _reason(kinds[part], y[part], expected[part], whole)
            yield record.labels[row], row, *ends, len(part), score, reason, masked[row, part[0]]


def _stretches(columns: Array, kinds: Array, y: Array) -> list[Array]:
    """The runs of ``columns`` that hold one fault each."""
    changes = (np.diff(kinds[columns]) != 0) | (np.diff(y[columns]) != 0) & (
        kinds[columns[1:]] != WILD
    )
    return [part for part in np.split(columns, np.flatnonzero(changes) + 1) if kinds[part[0]]]


def _reason(kinds: Array, y: Array, expected: Array, whole: bool) -> str:
    if (kind := np.bincount(kinds).argmax()) in (RUN, SENTINEL):
        value = y[kinds == kind][0]
        if kind == SENTINEL:
            return f"sentinel value {value:g}"
        return f"stuck at {value:g}" if value else "dropout to zero"
    if len(y) == 1:
        return "spike"
    # This only chooses the words: the flag stands either way.
    ratio = y @ expected / (expected @ expected or 1.0)
    multiple = len(y) > 2 and ratio > 0 and not 1 / rules.UNITS < ratio < rules.UNITS
    if multiple and np.linalg.norm(y / ratio - expected) < np.linalg.norm(expected) / 2:
        # Snow can scale a day's power too, but not by a power of ten at every hour.
        exact = np.linalg.norm(y / 10 ** np.log10(ratio).round() - expected)
        hint = ": wrong units?" * bool(exact < np.linalg.norm(expected) / 10)
        return f"about {float(f'{ratio:.1g}'):g} times the expected curve{hint}"
    side = "above" if (y > expected).all() else "below" if (y < expected).all() else "from"
    return f"{'whole curve' if whole else 'stretch'} far {side} expected"
