"""What users read of the flags: a table with a line for each outlier, and the warnings."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from convfor.data.variables import in_order
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, evenly
from convfor.tuned.faults.kinds import BY_CODE, DROPOUT, EXACT, KINDS, UNUSUAL
from convfor.tuned.record import Record, weighted_entries
from convfor.tuned.scale import curve_scores
from convfor.tuned.uncertainty.errors import Bands

_TOO_MUCH = 0.35  # the share of flagged values beyond which good and bad may be confused
_FEW = 5  # among fewer curves, an unusual one says nothing of the rest
_APART = 5.0  # two clusters lie so many times their spread apart
_CLUSTERED = 500  # curves that are searched for clusters
_FREQUENT = 0.1  # dropouts in a larger share of the curves may be real pauses

_COLUMNS = [
    "row",
    "position",
    "from",
    "to",
    "points",
    "score",
    "reason",
    "masked",
    "kind",
    "variable",
    "fault",
]
_TYPES = {"position": int, "points": int, "score": float, "masked": bool, "fault": bool}


def findings_table(record: Record, bands: Bands, labels: Sequence[Hashable] | None) -> pd.DataFrame:
    """The table of ``outliers()``. ``labels`` are those of Y's columns."""
    with np.errstate(over="ignore", invalid="ignore"):  # the largest float is a common sentinel
        lines = [*_input_lines(record), *_output_lines(record, bands, labels)]
    table = pd.DataFrame(lines, columns=_COLUMNS).astype(_TYPES)
    # Left to pandas, the number of a column would become a float beside None.
    table["variable"] = pd.Series([line.get("variable") for line in lines], dtype=object)
    return table


def _output_lines(
    record: Record, bands: Bands, labels: Sequence[Hashable] | None
) -> Iterator[dict[str, Any]]:
    """A line for each flagged curve, stretch or point of Y."""
    rows = np.flatnonzero(record.flags.mask.any(axis=1))
    if not len(rows):
        return
    part = record[rows]
    sample = part.sample
    sigma = bands.sigma(sample.X, sample.domain, part.predicted)
    sizes = np.abs(sample.Y - part.predicted) / sigma
    locations = np.broadcast_to(sample.domain.locations, (*sigma.shape, sample.domain.dimension))
    masked = part.masked
    for k, seen in enumerate(weighted_entries(sample)):
        columns = np.flatnonzero(seen)
        names: Any = labels or [tuple(point) for point in locations[k]]
        if sample.domain.dimension == 1:
            columns = columns[np.argsort(locations[k, columns, 0], kind="stable")]
            names = labels or locations[k, :, 0]
        flags = part.flags[k]
        runs = _runs(columns, flags.kinds, sample.Y[k])
        if flags.curves:  # one line, and more only for faults inside an unusual curve
            mostly = flags.faulty[columns].mean() > 0.5
            runs = [columns, *(run for run in runs if flags.faulty[run[0]] and not mostly)]
        for run in runs:
            code = np.bincount(flags.kinds[run], flags.kinds[run] > 0).argmax()
            shown = run[flags.kinds[run] == code]
            kind = BY_CODE.get(int(code), UNUSUAL)
            reason = kind.reason(sample.Y[k, shown], part.predicted[k, shown])
            yield {
                "row": part.labels[k],
                "position": rows[k],
                "from": names[run[0]],
                "to": names[run[-1]],
                "points": len(run),
                "score": curve_scores(sizes[None, k, run], sigma[None, k, run])[0],
                "reason": reason.format(what="whole curve" if run is columns else "stretch"),
                "masked": masked[k, run[0]],
                "kind": kind.name,
                "fault": flags.faulty[shown[0]],
            }


def _input_lines(record: Record) -> Iterator[dict[str, Any]]:
    """A line for each flagged number, or stretch of an input curve, in X."""
    flags = record.input_flags
    for variable in record.sample.variables:
        columns = in_order(variable)
        places = variable.locations or range(len(columns))
        names = dict(zip(variable.columns, places, strict=True)) if len(columns) > 1 else {}
        for row in np.flatnonzero(flags.kinds[:, columns].any(axis=1)):
            for run in _runs(columns, flags.kinds[row], flags.X[row]):
                kind = BY_CODE[flags.kinds[row, run[0]]]
                yield {
                    "row": record.labels[row],
                    "position": row,
                    "from": names.get(run[0]),
                    "to": names.get(run[-1]),
                    "points": len(run),
                    "reason": kind.reason(flags.X[row, run], record.sample.X[row, run]),
                    "masked": flags.faulty[row, run[0]],
                    "kind": kind.name,
                    "variable": variable.name,
                    "fault": flags.faulty[row, run[0]],
                }


def _runs(columns: Array, kinds: Array, values: Array) -> list[Array]:
    """The runs of ``columns`` that hold one outlier each: one kind, and if exact, one value."""
    exact = np.isin(kinds[columns[1:]], [kind.code for kind in EXACT])
    changes = (np.diff(kinds[columns]) != 0) | (exact & (np.diff(values[columns]) != 0))
    return [run for run in np.split(columns, np.flatnonzero(changes) + 1) if kinds[run[0]]]


def too_much(record: Record, rows: Array | None = None) -> str | None:
    """The warning that good and bad may have been confused, in all rows or in the new ones."""
    part = record if rows is None else record[rows]
    flags = part.faults
    seen = weighted_entries(part.sample)
    count = seen.any(axis=1).sum()
    bad = seen & (flags.mask if count >= _FEW else flags.faulty)
    if bad.sum() > _TOO_MUCH * seen.sum():
        kinds = flags.kinds[flags.points & seen]
        counts = {"whole curves": flags.curves.sum()}
        counts |= {f"{kind.name} values": np.sum(kinds == kind.code) for kind in KINDS}
        found = ", ".join(f"{number} {name}" for name, number in counts.items() if number)
        what = f"{bad.sum() / seen.sum():.0%} of the values in {count} curves ({found})"
    elif rows is None and record.mask_outliers and _in_two_clusters(record):
        what = "the curves fall into two large clusters that X does not explain"
    else:
        return None
    return (
        f"Too much of the data looks bad: {what}, and more may be hidden. The fit cannot be "
        "trusted to follow the good part. Inspect the curves and model.outliers(), and pass "
        "trusted= for curves that you know to be good."
    )


def _in_two_clusters(record: Record) -> bool:
    """Whether the curves form two large clusters that X does not explain.

    A robust fit may follow one cluster here and the other there, which hides them. So this takes
    the residuals of least squares, which lies between them.
    """
    counted = weighted_entries(record.sample) & ~record.faults.faulty
    rows = evenly(np.flatnonzero(counted.any(axis=1) & record.originals), _CLUSTERED)
    n = len(rows)
    if n < _FEW:
        return False
    table = record[rows].residuals(record.space).without(~counted[rows])
    curves = np.ma.masked_invalid(table.gather(table.Y))
    curves = (curves - curves.mean(axis=0)).filled(0)
    ridge = SpectralRidge.of_features(table.inputs.features)
    residuals = ridge.residuals(curves, ridge.best_penalty(curves, table.holdout), table.holdout)
    scores, sizes, _ = np.linalg.svd(residuals - residuals.mean(axis=0), full_matrices=False)
    ordered = np.sort(scores[:, 0])  # along the leading axis; their sum is 0, and their norm 1
    # For each split that leaves two large parts: the distance of their means, and their variance.
    counts = np.arange(int(_TOO_MUCH * n) + 1, n - int(_TOO_MUCH * n))
    products = counts * (n - counts) / n
    distances = -ordered.cumsum()[counts - 1] / products
    # A few curves can lie close together by chance. So the variance within the parts is raised by
    # 1/n of the overall variance.
    within = (1 - products * distances**2 + 1 / n) / n * sizes[0] ** 2
    # It is also raised by the step of a rounded scale, or the values 0 and 1 would be two clusters.
    within += table.width * table.resolution**2
    return bool(((distances * sizes[0]) ** 2 > _APART**2 * within).any())


def frequent_pauses(record: Record, rows: Array | None = None) -> str | None:
    """The warning that dropouts have become frequent. A user who named the kinds has decided."""
    paused = (record.faults.kinds == DROPOUT.code).any(axis=1)
    earlier = paused[:0] if rows is None else np.delete(paused, rows)
    now, before = (each.sum() > max(_FREQUENT * len(each), 1) for each in (paused, earlier))
    if before or not now or record.mask_outliers is not True:  # an update does not warn again
        return None
    others = [kind.name for kind in KINDS if kind not in (DROPOUT, UNUSUAL)]
    return (
        f"{paused.sum()} of {len(paused)} curves drop to zero. That was taken for a fault, so "
        "bands and tests leave it out. If these are real pauses, name them in X, or keep them "
        f"with mask_outliers={others}."
    )
