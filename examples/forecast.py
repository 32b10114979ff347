"""Forecast tomorrow's solar power from a meter's log, and write a report that backtests it."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from convfor import CurveForecaster
from convfor.datasets import load_solar

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the report")
folder = parser.parse_args().output
folder.mkdir(parents=True, exist_ok=True)


def hourly_log(table, name):
    """Half a year of a table with a row for each day, as a reading for each hour."""
    values = table.loc["2013-04-01":"2013-09-30"].stack()
    times = [pd.Timestamp.combine(day, time) for day, time in values.index]
    return pd.Series(values.to_numpy(), times, name=name).resample("h").mean()


irradiance, power = map(hourly_log, load_solar(), ("irradiance", "power (W)"))

# The measured irradiance stands in for a weather forecast.
forecaster = CurveForecaster().fit(power[:-24], irradiance)
lower, upper = forecaster.predict_band()
day = {"lower": lower, "forecast": forecaster.predict(), "upper": upper, "came true": power[-24:]}
print(pd.DataFrame(day).between_time("6:00", "18:00").round())
low, high = forecaster.predict_interval(of=np.sum, coverage=0.8)
print(f"The day's total: {low:,.0f} to {high:,.0f} Wh, and {power[-24:].sum():,.0f} came true.")

forecaster.report(folder / "forecast.html", title="Tomorrow's solar power")
print(f"Open the report: {(folder / 'forecast.html').resolve()}")
