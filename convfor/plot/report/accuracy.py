"""What the report says of the errors and the band, on curves that the model has not seen."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convfor.data.holdout import Holdout
from convfor.numerics import Array, evenly
from convfor.plot.common import FLAGGED_POINT, plain
from convfor.plot.flags import line_of
from convfor.plot.report.checks import COVERAGE, Check, plausible_coverage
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
from convfor.plot.report.pictures import axes_along
from convfor.tuned.evaluation import Outcome

_EXAMPLES = ((0.1, "easy"), (0.5, "typical"), (0.9, "hard"))  # by the rank of their errors


def error_tile(check: Check) -> Html:
    """The model's error beside the mean curve's."""
    errors = {name: number(e**0.5) for name, e in check.outcome.errors(check.judged).items()}
    return tile(errors["model"], f"usual error, against {errors['mean curve']} with no model")


def band_tile(outcome: Outcome, what: str = "unseen curves") -> Html:
    """How often the band held, whatever was flagged."""
    if np.isnan(share := outcome.coverage()):
        return tile("too few curves", f"for a {percent(COVERAGE)} band")
    return tile(percent(share), f"of {what} lie in the {percent(COVERAGE)} band")


def band_verdict(outcome: Outcome, flagged: Array, holdout: Holdout) -> Iterator[Html]:
    """Whether the band holds, as far as this many curves can say."""
    if np.isnan(held := outcome.held()).all():
        return
    (low, high), spared = plausible_coverage(held, holdout), outcome.held(~flagged)
    counted = (
        f"{np.nansum(held):,.0f} of {(~np.isnan(held)).sum():,} curves lay wholly inside it, so "
        f"its true share is likely between {percent(low)} and {percent(high)}."
    )
    verdict = "The band holds, as far as this check can tell."
    if high < COVERAGE:
        verdict = "The band does not hold."
    elif low > COVERAGE:
        verdict = "The band holds, and is wider than it need be."
    if (flagged & outcome.tested).any() and not np.isnan(spared).all():
        counted += f" With the flagged values left out, {percent(np.nanmean(spared))} lay inside."
        if high < COVERAGE <= plausible_coverage(spared, holdout)[1]:
            verdict = "The band does not hold, unless the flagged values are really faults."
    yield paragraph(f"{verdict} {counted}", warning=high < COVERAGE)


def accuracy(check: Check) -> Iterator[Html]:
    """The errors as a table and along the curve, and a few curves with their bands."""
    outcome, judged = check.outcome, check.judged
    yield heading("How well it predicts")
    yield paragraph(
        "The error is the root of the mean squared difference between a curve and its prediction, "
        "in the units of the curves. The mean curve ignores the inputs, and ridge is a linear "
        "regression on them."
    )
    columns = {"Error": outcome.errors(judged)}
    if (outcome.tested & ~judged).any():
        columns["Counting flagged values too"] = outcome.errors()
    errors = columns["Error"]
    lines = ([name, *(number(each[name] ** 0.5) for each in columns.values())] for name in errors)
    yield table(["Forecast", *columns], lines)
    if errors[best := min(errors, key=errors.__getitem__)] < 0.9 * errors["model"]:
        yield paragraph(f"A simple forecast, {best}, beat the model on these curves.", warning=True)
    yield _along(check)
    yield paragraph(
        f"Some of those curves follow. The dashed line is the prediction, the shade its "
        f"{percent(COVERAGE)} band, and the solid line what was observed."
    )
    yield tiles(_examples(check))


def _along(check: Check) -> Html:
    judged, truth = check.judged, check.sample.Y
    centres = np.unique(places := line_of(check.sample)[judged])
    centres = evenly(centres, 200 if check.sample.domain.shared else 20)
    bins = np.searchsorted((centres[1:] + centres[:-1]) / 2, places)
    ax = axes_along(check.request.model, 8, 2.8)
    for k, (name, curves) in enumerate(check.outcome.forecasts.items()):
        means = np.bincount(bins, (truth - curves)[judged] ** 2) / np.bincount(bins)
        ax.plot(centres, means**0.5, ".-", ms=3, lw=1 if k else 2, label=name)
    ax.set(xlabel="location", ylabel="error", ylim=(0, None))
    ax.legend(fontsize="small")
    return picture(ax, "The error of the model and of simple forecasts, along the curve")


def _examples(check: Check) -> Iterator[Html]:
    outcome, judged = check.outcome, check.judged
    rows, predicted = np.flatnonzero(judged.any(axis=1)), outcome.forecasts["model"]
    errors = np.mean((outcome.truth - predicted)[rows] ** 2, axis=1, where=judged[rows])
    ranked = rows[np.argsort(errors, kind="stable")]
    tables = line_of(check.sample), outcome.truth, predicted, outcome.lower, outcome.upper
    for row, kind in {ranked[int(rank * len(rows))]: kind for rank, kind in _EXAMPLES}.items():
        order = np.argsort(tables[0][row])
        theta, truth, middle, lower, upper = (table[row, order] for table in tables)
        ax, flagged = axes_along(check.request.model, 3.2, 2.1), check.flagged[row, order]
        ax.fill_between(theta, lower, upper, alpha=0.2, lw=0)
        ax.plot(theta, middle, "--")
        ax.plot(theta, truth, ".-", color="0.3", lw=1, ms=2)
        ax.plot(theta[flagged], truth[flagged], ".", color=FLAGGED_POINT, ms=5)
        yield picture(ax, f"Curve {plain(check.labels[row])}, {kind} to predict", caption=True)
