"""Losses."""

from typing import Any

import numpy as np

from convfor.functions import losses
from convfor.functions.atoms import pointwise, trend, variation
from convfor.functions.atoms.likelihood import Logistic, Poisson
from convfor.functions.atoms.norms import Ball, Norm, SquaredNorm
from convfor.functions.atoms.pointwise import Box, Pinball
from convfor.functions.atoms.trend import Trend
from convfor.functions.atoms.variation import TotalVariation
from convfor.functions.calculus import derivative, weighted
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.scaled import Scaled
from convfor.functions.calculus.sum import Sum
from convfor.io.entry import Entry


def _weighted(f: weighted.Weighted) -> dict[str, Any]:
    if callable(f.weight):
        raise TypeError(
            f"Cannot save the loss {f!r}: a saved model holds no Python code, such as a callable. "
            "Give weighted one value for each location of the grid, or pickle the model."
        )
    return {"function": f.function, "weight": np.array(f.weight)}


ENTRIES = [
    Entry("Ball", Ball, "p radius"),
    Entry("Box", Box, "lower upper"),
    Entry("Logistic", Logistic),
    Entry("Poisson", Poisson),
    Entry("Norm", Norm, "p"),
    Entry("Pinball", Pinball, "tau"),
    Entry("SquaredNorm", SquaredNorm),
    Entry("Scaled", Scaled, "factor function stretch"),
    Entry("Sum", Sum, "terms", read=lambda terms: Sum(*terms)),
    Entry("InfConv", InfConv, "terms", read=lambda terms: InfConv(*terms)),
    Entry("TotalVariation", TotalVariation),
    Entry("Trend", Trend, "degree"),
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
