"""CurveForecaster on real logs: each of the last 91 days is forecast, and then given to update.

The peers' errors were measured once, on the same days and with the same inputs. Chronos-2 saw the
last 56 days; boosting had the inputs, the calendar, yesterday and a week ago.
"""

import argparse
import copy
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, each, publish, real_table, row

from convfor import CurveForecaster, FunctionalRegressorCV

DAY = pd.Timedelta("1D")
SECOND = pd.Timedelta("1s")
DAYS = 91
RISEN_DAYS = 14
# The mean squared error of the better of Chronos-2 and boosting.
PEERS = {"adelaide": 8866, "bike": 3316, "traffic": 101_800, "pjm": 1.755e6}
INPUTS = {
    "adelaide": ["temperature"],
    "bike": ["temp", "humidity", "wind", "weathersit", "workingday"],
    "london": ["ws", "wind_east", "wind_north"],
}


def real_log(folder, name):
    """Y and X: as published, or the last 730 rows of a table of days, unstacked."""
    if name in ("traffic", "pjm"):
        table = pd.read_csv(folder / f"{name}_log.csv", index_col=0, parse_dates=True)
        return table.iloc[:, 0], table.iloc[:, 1:] if name == "traffic" else None
    X, Y = (table[-730:] for table in real_table(folder, name))
    dated = Y.index.dtype.kind != "i"
    days = pd.to_datetime(Y.index) if dated else pd.date_range("2010", periods=len(Y))
    times = pd.DatetimeIndex(
        np.add.outer(days, pd.to_timedelta(Y.columns.astype(float), "h")).ravel()
    )
    inputs = {k: np.broadcast_to(X[k].astype(float), Y.shape).ravel() for k in INPUTS.get(name, ())}
    return pd.Series(Y.to_numpy().ravel(), times), pd.DataFrame(inputs, times) if inputs else None


def between(log, start, end):
    """The rows of a log in a stretch of time. A gap marks its end, if the last row is missing."""
    step = pd.Series(log.index.unique().sort_values()).diff().min()
    part = log[(log.index >= start) & (log.index < end)]
    return pd.concat([part, log[:1].set_axis([end - step]) * np.nan])


def backtest(model, y, X, days, weeks=None):
    """The day-ahead forecasts. Each week's forecast and interval is appended to ``weeks``."""
    model = copy.copy(model)
    forecasts = []
    for k, day in enumerate(days):
        if weeks is not None and k % 7 == 0:
            weekly = copy.copy(model).set_params(horizon=7)
            weeks.append((weekly.predict(X), weekly.predict_interval(X, np.sum, 0.8)))
        forecasts.append(model.predict(X))
        model.update(between(y, day, day + DAY), X)
    return pd.concat(forecasts), model


def error(truth, forecast):
    return ((forecast - truth) ** 2).mean()


def seconds(call):
    started = time.process_time()
    return call(), time.process_time() - started


def measure(folder, name, parts):
    """The cells of one log's row."""
    warnings.simplefilter("ignore", UserWarning)
    y, X = real_log(folder, name)
    truth = y.groupby(level=0).mean()
    last = (truth.index[-1] + pd.Timedelta("1h")).normalize()
    days = pd.date_range(end=last - DAY, periods=DAYS)
    past = between(y, truth.index[0], days[0])
    model, fit_time = seconds(lambda: CurveForecaster().fit(past, X))
    week_ago = truth.shift(freq=7 * DAY)
    cells = dict.fromkeys(HEADER[1:], "")

    weeks = [] if "weeks" in parts else None
    if "days" in parts:
        forecast, updated = backtest(model, y, X, days, weeks)
        clean = error(truth, forecast)
        cells["Error over the better peer's"] = (
            f"{clean / PEERS[name]:.2f}" if name in PEERS else ""
        )
        cells["Over a week ago's"] = f"{clean / error(truth, week_ago[forecast.index[0] :]):.2f}"
        cells["Days in the 90 % band"] = f"{100 * updated.history_.held.dropna().mean():.0f} %"
    if weeks:
        # A missing reading takes its forecast, so that every week has a total.
        totals = [truth.reindex(week.index).fillna(week).sum() for week, _ in weeks]
        held = sum(
            low <= total <= high for total, (_, (low, high)) in zip(totals, weeks, strict=True)
        )
        weekly = pd.concat([week for week, _ in weeks])
        cells["Weeks' totals in the 80 % interval"] = f"{held} of {len(weeks)}"
        cells["A week ahead, over a week ago's"] = (
            f"{error(truth, weekly) / error(truth, week_ago[days[0] :]):.2f}"
        )
    if "faults" in parts:
        rng = np.random.default_rng(0)
        bad = rng.random(len(truth)) < 0.02
        bad |= (truth.index + pd.Timedelta("1h")).isin(days[::13])  # late in the day
        dirty = truth.mask(bad, rng.choice([0.0, -999.0], len(truth)))
        spoiled = CurveForecaster().fit(between(dirty, truth.index[0], days[0]), X)
        cells["With 2 % faults, over without"] = (
            f"{error(truth, backtest(spoiled, dirty, X, days)[0]) / clean:.2f}"
        )
    if "rise" in parts:
        # The usual error is that of the same days without the rise, and grows with the level.
        usual = backtest(model, y, X, days[:RISEN_DAYS])[0] if "days" not in parts else forecast
        risen = backtest(model, 1.2 * y, X, days[:RISEN_DAYS])[0]
        daily = ((risen - 1.2 * truth) ** 2).dropna().resample("1D").mean()
        ratios = daily / (1.2**2 * error(truth, usual))
        print(name, "error after the rise, over the usual one:", ratios.round(1).tolist())
        settled = np.flatnonzero(ratios[::-1].rolling(3).mean()[::-1] <= 2)
        cells["Days to follow a 20 % rise"] = settled[0] if len(settled) else f"over {RISEN_DAYS}"
    if "sites" in parts:
        # The other site is the same log a year before, and 15 times as large.
        large = 15 * truth.shift(freq=364 * DAY)
        both = pd.DataFrame({"small": truth, "large": large})[large.index[0] : truth.index[-1]]
        errors = [
            error(
                both["small"],
                CurveForecaster(horizon=7).fit(sites[: days[0] - SECOND], X).predict()["small"],
            )
            for sites in (both, both[["small"]])
        ]
        cells["Beside a site 15 times as large"] = f"{errors[0] / errors[1]:.2f}"
    if "time" in parts:
        tables = model._log.tables(model.readings_.columns[0])
        one_fit = seconds(lambda: FunctionalRegressorCV(grid="columns").fit(*tables))[1]
        warm = backtest(model, y, X, days[:1])[1]
        one_day = seconds(lambda: backtest(warm, y, X, days[1:4]))[1] / 3
        cells["Time of fit; of a day"] = f"{fit_time / one_fit:.1f}; {one_day / one_fit:.2f}"
    return row(f"`{name}`", *cells.values())


HEADER = [
    "Log",
    "Error over the better peer's",
    "Over a week ago's",
    "Days in the 90 % band",
    "Weeks' totals in the 80 % interval",
    "A week ahead, over a week ago's",
    "With 2 % faults, over without",
    "Days to follow a 20 % rise",
    "Beside a site 15 times as large",
    "Time of fit; of a day",
]
PARTS = ["days", "weeks", "faults", "rise", "sites", "time"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument(
        "--rows", nargs="+", default=list(PEERS), help="also: pedestrians, river, london"
    )
    parser.add_argument(
        "--parts", nargs="+", default=PARTS, choices=PARTS, help="weeks and faults need days"
    )
    parser.add_argument("--write", action="store_true", help="rewrite the table in the docs")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.exit(message=f"Skipping the logs: {options.data} is absent. Pass --data.\n")
    lines = each(measure, [(options.data, name, options.parts) for name in options.rows])
    if options.write:
        publish("forecasting.md", HEADER, lines, "logs")
