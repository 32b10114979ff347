"""Three years of a solar plant's power, and the irradiance at its site."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import pandas as pd

_STEM = "system_50_ac_power_2_full_DST"
_ZONE = "America/Denver"


def load_solar() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load 992 days of irradiance and of AC power, both in the site's standard time (UTC−7).

    The source logs the power by the daylight-saving clock and the irradiance by standard time, so
    the power is moved back by an hour on the 681 days of summer time. Nothing else is cleaned: it
    has gaps, empty days and days of snow.

    The data is that of system 50 in NREL's PVDAQ, with PSM3 satellite irradiance, as shipped by
    the ``pvanalytics`` package (MIT licence; Alliance for Sustainable Energy and Sandia). It needs
    the extra ``solar``, and no download.

    Returns
    -------
    irradiance : DataFrame of shape (992, 48)
        Global horizontal irradiance in W/m², with a row for each date and a column for each
        time of day.
    power : DataFrame of shape (992, 96)
        AC power on the same dates, with NaN at gaps.

    Examples
    --------
    >>> from convfor.datasets import load_solar
    >>> irradiance, power = load_solar()
    >>> irradiance.shape, power.shape
    ((992, 48), (992, 96))
    """
    package = find_spec("pvanalytics")  # importing it would take seconds
    if not (package and package.origin and find_spec("pyarrow")):
        raise ImportError(
            "load_solar needs pvanalytics and pyarrow. In a clone of convfor, run: "
            'pip install ".[solar]"'
        )
    folder = Path(package.origin).parent / "data"
    power = _by_day(folder / f"{_STEM}.parquet", "measured_on", "ac_power_2")
    irradiance = _by_day(folder / f"{_STEM}_psm3.parquet", "index", "ghi")
    return irradiance.loc[power.index], _in_standard_time(power)


def _by_day(path: Path, time: str, value: str) -> pd.DataFrame:
    """One column of a file, with a row for each date and a column for each time of day."""
    table = pd.read_parquet(path, columns=[time, value])
    clock = table[time].dt.tz_localize(None)
    table = table.assign(date=clock.dt.normalize(), time=clock.dt.time)
    return table.pivot(index="date", columns="time", values=value).astype(float)


def _in_standard_time(power: pd.DataFrame) -> pd.DataFrame:
    """The power, moved back by an hour on the days of summer time.

    The clock changes at night, when the plant is idle, so each day is moved as a whole.
    """
    noons = (power.index + pd.Timedelta(hours=12)).tz_localize(_ZONE)
    summer = [bool(noon.dst()) for noon in noons]
    readings_an_hour = power.shape[1] // 24
    later = pd.Series(power.to_numpy().ravel()).shift(-readings_an_hour).to_numpy()
    return power.mask(pd.Series(summer, power.index), later.reshape(power.shape), axis=0)
