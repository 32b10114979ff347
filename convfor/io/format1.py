"""The migration from format 1, which named the classes and fields of release 0.1."""

from __future__ import annotations

from typing import Any

import numpy as np

from convfor import kernels
from convfor.data.domains import Grid
from convfor.data.inputs import InputSchema
from convfor.data.outputs import OutputSchema
from convfor.data.schema import TableSchema
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.predictor import GridOnly, Predictor
from convfor.io.entry import Entry
from convfor.io.schema import SCHEMA as CURRENT
from convfor.io.schema.estimators import EstimatorEntry
from convfor.numerics import Array
from convfor.tuned.uncertainty.bands import Bands
from convfor.tuned.uncertainty.spread import Spread


class _Estimator(EstimatorEntry):
    """An estimator, whose predictor also held what is now the schema of its tables."""

    def build(self, fields: dict[str, Any], state: dict[str, Any]) -> Any:
        (predictor, points, flat), own = state["_predictor"], state.pop("_own_locations")
        grid = None
        if points is not None:
            rule = fields["quadrature"]  # a weight for each location may have been set anew
            fits = isinstance(rule, str) or len(rule) == len(points)
            grid = Grid.of(points, rule if fits and not own else "uniform")
        by_label = isinstance(fields["grid"], str)
        names = tuple(map(str, state.get("feature_names_in_", ()))) or None
        outputs = OutputSchema(grid, flat=flat, own_locations=own, by_label=by_label)
        tables = TableSchema(InputSchema(state["n_features_in_"], names), outputs)
        state |= {"_predictor": predictor, "_tables": tables}
        if "dual_coef_" in state:
            state["history_"] = None
        else:  # one scale served both edges of a band, and the training data was not kept
            scale = state.pop("_noise")
            spread = scale and Spread(scale, scale, scale, None)
            state |= {"_bands": Bands(None, spread, state.pop("_calibrations")), "_record": None}
        return super().build(fields, state)


def _predictor(
    inputs: FeatureMap,
    outputs: FeatureMap | None,
    intercept: TypicalCurve | None,
    grid: Any,
    dimension: int,
    flat: bool,
) -> tuple[Predictor, Array | None, bool]:
    zero = TypicalCurve(np.zeros((1, dimension)), np.zeros(1))
    return Predictor(inputs, outputs or GridOnly(grid), intercept or zero), grid, flat


# Every entry that is not named below was stored as it is today.
SCHEMA = [
    *CURRENT,
    *(_Estimator(**vars(entry)) for entry in CURRENT if entry.name.startswith("Functional")),
    Entry("Predictor", Predictor, "inputs outputs intercept grid dimension flat", read=_predictor),
    Entry("Custom", kernels.given.FunctionKernel, "function"),
    Entry("Gaussian", kernels.Gaussian, "gamma centre"),
    Entry("Named", kernels.Named, "name gamma"),
    Entry("Precomputed", kernels.Precomputed, "columns"),
    Entry("Shifted", kernels.base.Shifted, "kernel"),
]
