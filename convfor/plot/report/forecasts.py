"""The report on a forecaster of a log, section by section."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from convfor.data.holdout import Holdout
from convfor.io.version import __version__
from convfor.plot.common import as_text, beside_expected, labelled, matplotlib, new_axes, plain
from convfor.plot.report.accuracy import (
    COVERAGE,
    band_tile,
    band_verdict,
    error_table,
    error_tile,
    errors_along,
)
from convfor.plot.report.markup import (
    Html,
    heading,
    number,
    paragraph,
    percent,
    picture,
    table,
    tiles,
)
from convfor.plot.report.sections import outlier_sections
from convfor.tuned.forecasting import Backtest

_PERIODS_SHOWN = 14


def forecast_sections(backtest: Callable[[], Backtest], findings: pd.DataFrame) -> Iterator[Html]:
    """The errors and the band in a backtest, for each site, and then the log's outliers."""
    test = backtest()
    outcome = test.outcome
    count = len(outcome.truth)
    yield paragraph(
        f"To judge this forecaster, convfor {__version__} repeated its fit without the end of the "
        f"log. It then forecast {test.horizon} period(s) ahead from each of {count:,} origins, "
        "with the readings up to that time and the true inputs. An error is the root of the mean "
        "squared difference between a reading and its forecast."
    )
    several = len(test.sites) > 1
    judged = ~test.faulty
    overall = [] if several else [error_tile(outcome, judged)]
    yield tiles([*overall, band_tile(outcome, "whole forecasts")])
    yield from band_verdict(outcome, test.faulty, Holdout(np.arange(count), in_order=True))
    for k, site in enumerate(test.sites):
        own = test.keys[0] == k
        counted = outcome.tested & own & judged
        if not counted.any():
            continue
        yield heading(plain(site) if several else "How well it forecasts")
        yield from error_table(outcome, counted, own)
        if test.horizon > 1:
            errors = test.lead_errors(counted) ** 0.5
            lines = ([lead, *map(number, column)] for lead, column in errors.items())
            yield table(["Periods ahead", *errors.index], lines)
        hours = test.hours[test.keys[2]]
        yield errors_along(new_axes(8, 2.8), "hour", outcome, counted, hours, len(test.hours))
        yield _latest(test, k)
    yield from outlier_sections(findings, "site" if several else None)


def _latest(test: Backtest, site: int) -> Html:
    """A picture of one site's last readings, beside their forecasts and bands."""
    shown = slice(-_PERIODS_SHOWN * len(test.hours), None)
    truth, forecast, *band = (each.iloc[shown, site].to_numpy() for each in test.tables)
    times = test.tables[0].index[shown].tz_localize(None)
    ax = new_axes(8, 2.8)
    beside_expected(ax, times.to_numpy(), truth, forecast, band)
    locator = ax.xaxis.get_major_locator()
    ax.xaxis.set_major_formatter(matplotlib("dates").ConciseDateFormatter(locator))
    name = test.sites[site]
    labelled(ax, as_text(times.name or "time"), as_text(name) if name != 0 else "value")
    return picture(
        ax,
        f"The latest forecasts, each made one period ahead, with their {percent(COVERAGE)} band",
        caption=True,
    )
