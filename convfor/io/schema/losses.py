"""Losses."""

from typing import Any

import numpy as np

from ... import functions, losses
from ...functions.atoms import pointwise, trend, variation
from ...functions.calculus import derivative, weighted
from ..entry import Entry


def _weighted(f: weighted.Weighted) -> dict[str, Any]:
    if callable(f.weight):
        raise TypeError(
            f"Cannot save the loss {f!r}: a saved model holds no Python code, such as a callable. "
            "Give weighted one value for each location of the grid, or pickle the model."
        )
    return {"function": f.function, "weight": np.array(f.weight)}


ENTRIES = [
    Entry("Ball", functions.Ball, "p radius"),
    Entry("Box", functions.Box, "lower upper"),
    Entry("Logistic", functions.Logistic),
    Entry("Poisson", functions.Poisson),
    Entry("Norm", functions.Norm, "p"),
    Entry("Pinball", functions.Pinball, "tau"),
    Entry("SquaredNorm", functions.SquaredNorm),
    Entry("Scaled", functions.Scaled, "factor function stretch"),
    Entry("Sum", functions.Sum, "terms", read=lambda terms: functions.Sum(*terms)),
    Entry("InfConv", functions.InfConv, "terms", read=lambda terms: functions.InfConv(*terms)),
    Entry("TotalVariation", functions.TotalVariation),
    Entry("Trend", functions.Trend, "degree"),
    Entry("Weighted", weighted.Weighted, "function weight", write=_weighted),
    Entry("OfDerivative", derivative.OfDerivative, "function"),
    # The conjugates that have no public name.
    Entry("Hinges", pointwise.Hinges, "lower upper"),
    Entry("Tube", variation.Tube, "radius"),
    Entry("Trendless", trend.Trendless, "degree"),
    Entry("OfIntegral", derivative.OfIntegral, "function"),
    Entry("Huber", losses.Huber, "kappa p"),
    Entry("EpsilonInsensitive", losses.EpsilonInsensitive, "epsilon p"),
]
