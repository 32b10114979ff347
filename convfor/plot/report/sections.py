"""What the report says."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from convfor.io.version import __version__
from convfor.plot.common import plain
from convfor.plot.flags import flagged_curve, worst_curves
from convfor.plot.report.accuracy import accuracy, band_tile, band_verdict, error_tile
from convfor.plot.report.checks import Check, joint_outcome
from convfor.plot.report.effects import effects
from convfor.plot.report.markup import (
    Html,
    heading,
    number,
    page,
    paragraph,
    picture,
    rounded,
    table,
    tile,
    tiles,
)
from convfor.plot.report.pictures import axes_along
from convfor.tuned.model import TunedModel, tuned

_MOST_PICTURES, _MOST_LINES, _MOST_WARNINGS = 12, 1000, 5


def write_report(
    outputs: Mapping[Hashable, BaseEstimator],
    checks: Sequence[Check],
    source: str,
    caught: Sequence[str],
    path: Path,
    title: str,
) -> None:
    """Write the page of each output's `FunctionalRegressorCV`.

    ``source`` says where the checks' curves come from. ``caught`` grows by the warnings meanwhile.
    """
    several, parts = len(outputs) > 1, list[Html]()
    if several:
        joint, flagged = joint_outcome(checks), np.hstack([check.flagged for check in checks])
        parts += [tiles([band_tile(joint, "unseen rows, with all their outputs,")])]
        parts += band_verdict(joint, flagged, checks[0].holdout)
    for (name, search), check in zip(outputs.items(), checks, strict=True):
        parts += [heading(plain(name), level=1)] * several
        parts += [*_summary(model := tuned(search), check), *accuracy(check)]
        parts += [*effects(model, check), *_flags(model), *_chosen(search)]
    said = dict.fromkeys(caught)
    notes = [paragraph(f"While checking: {text}", warning=True) for text in said][:_MOST_WARNINGS]
    fitted = f"convfor {__version__} fitted this model to {len(model.record.labels):,} curves."
    path.write_text(
        page(title, [paragraph(f"{fitted} {source}"), *notes, *parts]), encoding="utf-8"
    )


def _summary(model: TunedModel, check: Check) -> Iterator[Html]:
    if (record := model.record).warning:
        yield paragraph(record.warning, warning=True)
    count, n = record.flagged.any(axis=1).sum(), len(record.labels)
    flagged = tile(f"{count:,}", f"of {n:,} training curves have something flagged")
    yield tiles([error_tile(check), band_tile(check.outcome), flagged])
    yield from band_verdict(check.outcome, check.flagged, check.holdout)


def _flags(model: TunedModel) -> Iterator[Html]:
    yield heading("Flagged curves")
    worst = worst_curves(record := model.record, flags := model.findings())
    if not worst:
        yield paragraph("Nothing was flagged.")
        return
    shown = "" if len(worst) <= _MOST_PICTURES else f" The {_MOST_PICTURES} worst are shown."
    yield paragraph(
        f"{record.flagged.sum():,} values in {len(worst):,} curves were flagged, and "
        f"{record.masked.sum():,} were left out of the fit.{shown} The dashed line is what the "
        "model expected, and red dots are the flagged values."
    )
    pictures = []
    for row, reason in worst[:_MOST_PICTURES]:
        flagged_curve(ax := axes_along(model, 3.2, 2.1), record, row)
        pictures.append(picture(ax, f"{plain(record.labels[row])}: {reason}", caption=True))
    yield tiles(pictures)
    rest = len(flags) - _MOST_LINES
    yield paragraph(
        "Every flagged stretch follows. Its score is its distance from what was expected, in "
        "multiples of the usual one." + (rest > 0) * f" model.outliers() lists the last {rest:,}."
    )
    columns = flags[["row", "from", "to", "score", "reason", "masked"]][:_MOST_LINES]
    yield table(
        ["Curve", "From", "To", "Score", "Reason", "Left out"],
        (
            [plain(row), *map(_place, ends), number(score), reason, "yes" if masked else "no"]
            for row, *ends, score, reason, masked in columns.itertuples(index=False)
        ),
    )


def _chosen(model: BaseEstimator) -> Iterator[Html]:
    best = model.best_estimator_
    yield heading("The model and its certificate")
    yield paragraph(
        f"Of {len(model.cv_results_['params'])} candidates, cross-validation chose these "
        "parameters of FunctionalRegressor."
    )
    chosen = {"loss": best.loss} | model.best_params_
    written = (
        [k, rounded(repr(float(v) if isinstance(v, float) else v))] for k, v in chosen.items()
    )
    yield table(["Parameter", "Value"], written)
    yield paragraph("The duality gap proves how close the final fit is to the exact solution.")
    if not best.duality_gap_ <= best.tol:
        yield paragraph(f"The gap does not meet the tolerance of {best.tol:g}.", warning=True)
    yield table(
        ["Solver", "Iterations", "Relative duality gap", "Most that a fitted value can be off"],
        [[best.solver_, best.n_iter_, f"{best.duality_gap_:.1e}", f"{best.error_bound_:.2g}"]],
    )


def _place(location: object) -> str:
    return number(location, 4) if isinstance(location, float) else plain(location)
