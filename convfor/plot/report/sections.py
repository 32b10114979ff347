"""The report on a self-tuned model, section by section."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from convfor.data.notice import collected
from convfor.io.version import __version__
from convfor.plot.common import axes_along, matplotlib, plain
from convfor.plot.flags import flagged_curve, worst_curves
from convfor.plot.report.accuracy import COVERAGE, accuracy, band_tile, band_verdict, error_tile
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
from convfor.tuned.evaluation import Check, check_on, cross_validate, outcome_of, outer_fold
from convfor.tuned.model import TunedModel, tuned
from convfor.tuned.procedure import Rows, Settings

_MOST_PICTURES = 6  # of faults, and of unusual curves
_MOST_LINES = 1000
_MOST_WARNINGS = 5
_TIERS = (
    (True, "Faults", "These cannot be right, so bands and tests take them for gaps."),
    (
        False,
        "Unusual curves",
        "These are far from their predictions, but may be real, so bands and tests count them.",
    ),
)


def write_page(path: str | os.PathLike[str], title: str, sections: Iterator[Html]) -> None:
    """Work out the sections, and write them. Warnings on the way go on the page, near its top."""
    folder = Path(path).parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {folder} first.")
    matplotlib("figure")  # if it is missing, say so before the work
    with collected() as caught:
        introduction, *rest = sections
    messages = list(caught)[:_MOST_WARNINGS]
    notes = [paragraph(f"While checking: {text}", warning=True) for text in messages]
    Path(path).write_text(page(str(title), [introduction, *notes, *rest]), encoding="utf-8")


def model_sections(
    estimators: Mapping[Hashable, BaseEstimator], settings: Settings, tests: Sequence[Rows] | None
) -> Iterator[Html]:
    """The report on each output's `FunctionalRegressorCV`, judged on ``tests`` or an outer fold."""
    models = list(map(tuned, estimators.values()))
    record = models[0].whole("report")
    if tests is None:
        checks, source = _outer_checks(models, settings)
    else:
        checks = list(map(check_on, models, tests))
        source = f"It is judged on the {len(tests[0]):,} curves given to this report."
    n = len(record.labels)
    yield paragraph(f"convfor {__version__} fitted this model to {n:,} curves. {source}")

    holdout = checks[0].test.holdout(record.holdout.in_order)
    several = len(checks) > 1
    if several:
        joint = outcome_of(checks, COVERAGE)
        yield tiles([band_tile(joint, "unseen rows, with all their outputs,")])
        yield from band_verdict(joint, np.hstack([check.faulty for check in checks]), holdout)
    for (name, estimator), model, check in zip(estimators.items(), models, checks, strict=True):
        if several:
            yield heading(plain(name), level=1)
        outcome = outcome_of([check], COVERAGE)
        message = model.warning()
        if message:
            yield paragraph(message, warning=True)
        flags = model.record.flags
        faulty, unusual = (tier.any(axis=1).sum() for tier in (flags.faulty, flags.unusual))
        flagged = tile(f"{faulty:,}", f"of {n:,} curves have a fault, and {unusual:,} are unusual")
        yield tiles([error_tile(outcome, check.judged), band_tile(outcome), flagged])
        yield from band_verdict(outcome, check.faulty, holdout)
        yield from accuracy(check, outcome)
        yield from effects(model, check)
        yield from outlier_sections(model.findings(), "row", model)
        yield from _chosen(estimator)


def _outer_checks(models: Sequence[TunedModel], settings: Settings) -> tuple[list[Check], str]:
    """Repeat the whole fit without some rows. Returns their checks, and a sentence on them."""
    record = models[0].record
    outputs = [Rows.of_record(model.tables, model.record) for model in models]
    train, test = outer_fold(outputs, record.holdout)
    which = f"{len(test):,} of the curves"
    if record.holdout.in_order:
        which = f"the latest {len(test):,} curves, which it then forecast with no update"
    elif outputs[0].groups is not None:
        which = f"{record.holdout[test].count:,} of the groups, which have {len(test):,} curves"
    # A splitter may need groups, which an old file lacks.
    settings = replace(settings, verbose=False, cv=settings.cv if record.groups else 5)
    checks = next(cross_validate(settings, outputs, [(train, test)]))
    return checks, f"To judge it, the whole fit was repeated without {which}."


def outlier_sections(
    findings: pd.DataFrame, owner: str | None, model: TunedModel | None = None
) -> Iterator[Html]:
    """A section for the faults of an ``outliers()`` table, and one for its unusual values.

    ``owner`` is the column that says whose they are. Given the model, the worst curves are drawn.
    """
    for fault, title, meaning in _TIERS:
        yield heading(title)
        part = findings[findings["fault"] == fault]
        if part.empty:
            yield paragraph("None were found.")
            continue
        yield paragraph(f"{meaning} There are {part['points'].sum():,} such values.")
        worst = list(_worst_pictures(model, part)) if model else []
        if worst:
            yield paragraph("The worst follow. The dashed line is what the model expected.")
            yield tiles(worst)
        yield paragraph("A score is the distance from what was expected, over the usual one.")
        shown = part[:_MOST_LINES]
        cells = {
            str(owner).capitalize(): shown[owner].map(plain) if owner else None,
            "From": shown["from"].map(_cell),
            "To": shown["to"].map(_cell),
            "Input": shown["variable"].map(_cell) if part["variable"].notna().any() else None,
            "Score": shown["score"].map(_cell),
            "Reason": shown["reason"],
            "Left out of the fit": np.where(shown["masked"], "yes", "no"),
        }
        columns = {name: column for name, column in cells.items() if column is not None}
        yield table(list(columns), zip(*columns.values(), strict=True))
        if len(part) > _MOST_LINES:
            yield paragraph(f"outliers() lists {len(part) - _MOST_LINES:,} more.")


def _worst_pictures(model: TunedModel, findings: pd.DataFrame) -> Iterator[Html]:
    """A small picture of each of the flagged curves that are furthest off."""
    for row, reason in worst_curves(model.record, findings)[:_MOST_PICTURES]:
        ax = axes_along(model, 3.2, 2.1)
        flagged_curve(ax, model.record, row)
        caption = f"{plain(model.record.labels[row])}: {reason.removeprefix('unusual: ')}"
        yield picture(ax, caption, caption=True)


def _chosen(model: BaseEstimator) -> Iterator[Html]:
    """The parameters that the search chose, and the duality gap of the final fit."""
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


def _cell(value: object) -> str:
    """A location, a name or a score as text, and nothing for a blank."""
    if value is None or value != value:
        return ""
    return number(value, 4) if isinstance(value, float) else plain(value)
