"""How forecasts of unseen curves turned out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convfor.numerics import Array

if TYPE_CHECKING:
    from pandas import DataFrame, Series


@dataclass(frozen=True, eq=False)
class Outcome:
    """Curves beside their forecasts. All tables have one shape, and NaN where they say nothing."""

    truth: Array
    forecasts: Mapping[str, Array]  # "model" comes first
    lower: Array
    upper: Array
    weights: Array  # of the entries, or a column of them for the rows

    @property
    def tested(self) -> Array:
        """The entries that were both observed and forecast."""
        return ~np.isnan(self.truth - self.forecasts["model"]) & (self.weights > 0)

    def errors(self, among: Array | bool = True) -> dict[str, float]:
        """The mean squared error of each forecast, over some of the entries."""
        used = self.tested & among
        if not len(weights := np.broadcast_to(self.weights, used.shape)[used]):
            return dict.fromkeys(self.forecasts, np.nan)
        return {
            name: float(np.average((self.truth - curves)[used] ** 2, weights=weights))
            for name, curves in self.forecasts.items()
        }

    def held(self, among: Array | bool = True) -> Array:
        """1 for a curve that lies wholly in its band, 0 for another, and NaN for one not judged."""
        used = self.tested & among & ~np.isnan(self.lower)
        outside = used & ((self.truth < self.lower) | (self.truth > self.upper))
        return np.where(used.any(axis=1), ~outside.any(axis=1), np.nan)

    def coverage(self, among: Array | bool = True) -> float:
        """The share of the curves that lie wholly in their band."""
        held = self.held(among)
        return np.nan if np.isnan(held).all() else float(np.nanmean(held))


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `convfor.evaluate`. It prints as a table.

    Attributes
    ----------
    predicted, lower, upper : like Y
        The forecasts and their band, with NaN in rows that were never tested.
    coverage : float
        The share of the tested curves that lie wholly in their band; NaN for a model without one.
    errors : Series
        The mean squared error of "model", "mean curve", "ridge" and, in time order,
        "previous curve".
    output_errors : DataFrame or None
        With several outputs, the same with a column for each.
    nominal : float
        The coverage that was asked for.
    n_curves : int
        How many curves were tested.
    """

    predicted: Array | DataFrame
    lower: Array | DataFrame
    upper: Array | DataFrame
    coverage: float
    errors: Series
    output_errors: DataFrame | None
    nominal: float
    n_curves: int

    def __repr__(self) -> str:
        table = self.output_errors
        if table is None:
            table = self.errors.to_frame("mean squared error")
            table["over the model's"] = (self.errors / self.errors["model"]).round(2)
        band = f"the {100 * self.nominal:g} % band held {100 * self.coverage:.0f} % of them"
        band = "the model gives no band" if np.isnan(self.coverage) else band
        lines = table.to_string(float_format="{:.4g}".format)
        return f"{lines}\n{self.n_curves:,} unseen curves were tested, and {band}."
