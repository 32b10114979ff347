"""What the report says of the errors and the band, on curves that the model has not seen."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convfor.data.holdout import Holdout
from convfor.numerics import Array, evenly
from convfor.plot.common import (
    FAULTY,
    Axes,
    axes_along,
    axis_names,
    beside_expected,
    labelled,
    line_of,
    plain,
)
from convfor.plot.report.markup import (
    Html,
    heading,
    number,
    paragraph,
    percent,
    picture,
    table,
    tile,
    tiles,
)
from convfor.tuned.evaluation import Check, Outcome

COVERAGE = 0.9  # of the bands in a report, and in a forecaster's ``history_``
_EXAMPLES = ((0.1, "easy"), (0.5, "typical"), (0.9, "hard"))  # by the rank of their errors
_CLEARLY_BETTER = 0.9  # a simple forecast wins with under this share of the model's squared error


def error_tile(outcome: Outcome, judged: Array) -> Html:
    """The model's error beside that of the best forecast that ignores the inputs."""
    errors = outcome.errors(judged)
    rival = min(errors.keys() - {"model", "ridge"}, key=lambda name: (errors[name], name))
    against = f"{number(errors[rival] ** 0.5)} with no model ({rival})"
    return tile(number(errors["model"] ** 0.5), f"usual error, against {against}")


def band_tile(outcome: Outcome, what: str = "unseen curves") -> Html:
    """How often the band held, faults or not."""
    share = outcome.coverage()
    if np.isnan(share):
        return tile("too few curves", f"for a {percent(COVERAGE)} band")
    return tile(percent(share), f"of {what} lie in the {percent(COVERAGE)} band")


def band_verdict(outcome: Outcome, faulty: Array, holdout: Holdout) -> Iterator[Html]:
    """Whether the band holds, as far as this many curves can say."""
    held = outcome.held()
    if np.isnan(held).all():
        return
    low, high = outcome.plausible_coverage(holdout)
    counted = (
        f"{np.nansum(held):,.0f} of {(~np.isnan(held)).sum():,} curves lay wholly inside it, so "
        f"its true share is likely between {percent(low)} and {percent(high)}."
    )
    verdict = "The band holds, as far as this check can tell."
    if high < COVERAGE:
        verdict = "The band does not hold."
    elif low > COVERAGE:
        verdict = "The band holds, and is wider than it need be."
    without_faults = outcome.coverage(~faulty)
    if (faulty & outcome.tested).any() and not np.isnan(without_faults):
        counted += f" With what look like faults left out, {percent(without_faults)} lay inside."
        if high < COVERAGE <= outcome.plausible_coverage(holdout, ~faulty)[1]:
            verdict = "The band does not hold, unless the flagged values are really faults."
    yield paragraph(f"{verdict} {counted}", warning=high < COVERAGE)


def error_table(outcome: Outcome, judged: Array, among: Array | bool = True) -> Iterator[Html]:
    """The error of each forecast, and a warning if a simple one is clearly the best."""
    errors = outcome.errors(judged)
    columns = {"Error": errors}
    if (outcome.tested & among & ~judged).any():
        columns["Counting faults too"] = outcome.errors(among)
    lines = ([name, *(number(each[name] ** 0.5) for each in columns.values())] for name in errors)
    yield table(["Forecast", *columns], lines)
    best = min(errors, key=errors.__getitem__)
    if errors[best] < _CLEARLY_BETTER * errors["model"]:
        yield paragraph(f"A simple forecast, {best}, beat the model on these curves.", warning=True)


def accuracy(check: Check, outcome: Outcome) -> Iterator[Html]:
    """The errors as a table and along the curve, and a few curves with their bands."""
    yield heading("How well it predicts")
    yield paragraph(
        "The error is the root of the mean squared difference between a curve and its prediction, "
        "in the units of the curves. The mean curve ignores the inputs, and ridge is a linear "
        "regression on them."
    )
    yield from error_table(outcome, check.judged)
    most = 200 if check.sample.domain.shared else 20  # curves' own locations need wide bins
    ax = axes_along(check.model, 8, 2.8)
    yield errors_along(
        ax, axis_names(check.model)[0], outcome, check.judged, line_of(check.sample), most
    )
    yield paragraph(
        f"Some of those curves follow. The dashed line is the prediction, the shade its "
        f"{percent(COVERAGE)} band, and the solid line what was observed."
    )
    yield tiles(_examples(check, outcome))


def errors_along(
    ax: Axes, across: str, outcome: Outcome, judged: Array, places: Array, most: int
) -> Html:
    """Each forecast's error against the entries' places, gathered in at most so many bins.

    ``across`` is what those places are called.
    """
    places = np.broadcast_to(places, judged.shape)[judged]
    centres = evenly(np.unique(places), most)
    bins = np.searchsorted((centres[1:] + centres[:-1]) / 2, places)
    for name, curves in outcome.forecasts.items():
        squares = (outcome.truth - curves)[judged] ** 2
        errors = np.sqrt(np.bincount(bins, squares) / np.bincount(bins))
        ax.plot(centres, errors, ".-", ms=3, lw=2 if name == "model" else 1, label=name)
    ax.set_ylim(0, None)
    labelled(ax, across, "error")
    return picture(ax, "The error of the model and of simple forecasts, along the curve")


def _examples(check: Check, outcome: Outcome) -> Iterator[Html]:
    """Pictures of a curve that was easy to predict, of a typical one and of a hard one."""
    rows = np.flatnonzero(check.judged.any(axis=1))
    squares = (outcome.truth - check.predicted)[rows] ** 2
    ranked = rows[np.argsort(squares.mean(axis=1, where=check.judged[rows]), kind="stable")]
    chosen = {ranked[int(rank * len(rows))]: kind for rank, kind in _EXAMPLES}
    tables = (line_of(check.sample), outcome.truth, check.predicted, check.faulty)
    for row, kind in chosen.items():
        places, truth, predicted, faulty = (table[row] for table in tables)
        ax = axes_along(check.model, 3.2, 2.1)
        beside_expected(ax, places, truth, predicted, [outcome.lower[row], outcome.upper[row]])
        ax.plot(places[faulty], truth[faulty], ".", color=FAULTY, ms=5)
        yield picture(ax, f"Curve {plain(check.test.labels[row])}, {kind} to predict", caption=True)
