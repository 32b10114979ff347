"""The report on a forecaster of a log, section by section."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from convfor.data.holdout import Holdout
from convfor.io.version import __version__
from convfor.numerics import Array
from convfor.plot.common import as_text, labelled, matplotlib, new_axes, plain
from convfor.plot.report.accuracy import COVERAGE, band_tile, band_verdict, error_table, error_tile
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
        if not (outcome.tested & own & judged).any():
            continue
        yield heading(plain(site) if several else "How well it forecasts")
        yield from error_table(outcome, judged & own, own)
        if test.horizon > 1:
            errors = test.lead_errors(judged & own) ** 0.5
            lines = ([lead, *map(number, column)] for lead, column in errors.items())
            yield table(["Periods ahead", *errors.index], lines)
        yield _errors_along(test, judged & own)
        yield _latest(test, k)
    yield from outlier_sections(findings, "site" if several else None)


def _errors_along(test: Backtest, among: Array) -> Html:
    errors = test.outcome.errors_by(np.where(among, test.keys[2], -1), test.hours) ** 0.5
    ax = new_axes(8, 2.8)
    for name, line in errors.iterrows():
        ax.plot(test.hours, line, ".-", ms=3, lw=2 if name == "model" else 1, label=name)
    ax.set_ylim(0, None)
    labelled(ax, "hour", "error")
    return picture(ax, "The error of the model and of simple forecasts, along the period")


def _latest(test: Backtest, site: int) -> Html:
    shown = slice(-_PERIODS_SHOWN * len(test.hours), None)
    truth, forecast, lower, upper = (each.iloc[shown, site] for each in test.tables)
    times = truth.index.tz_localize(None)
    ax = new_axes(8, 2.8)
    ax.fill_between(times, lower, upper, alpha=0.2, lw=0, label=f"{percent(COVERAGE)} band")
    ax.plot(times, forecast, "--", label="forecast")
    ax.plot(times, truth, color="0.3", lw=1, label="read")
    locator = ax.xaxis.get_major_locator()
    ax.xaxis.set_major_formatter(matplotlib("dates").ConciseDateFormatter(locator))
    name = test.sites[site]
    labelled(ax, as_text(times.name or "time"), as_text(name) if name != 0 else "value")
    return picture(ax, "The latest forecasts, each made one period ahead", caption=True)
