"""The saved format: every kind of object that a file can hold, with its fields.

To change an entry that has been released, raise ``FORMAT_VERSION`` and add a step to `migrations`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convfor import kernels
from convfor.data.categories import Category
from convfor.data.domains import Grid, OwnLocations
from convfor.data.holdout import Holdout
from convfor.data.imputation import Imputer
from convfor.data.inputs import InputSchema
from convfor.data.locations import Ruler
from convfor.data.logs import Log, Schedule
from convfor.data.outputs import OutputLayout, OutputSchema
from convfor.data.rows import Groups
from convfor.data.sample import Sample, TableSchema
from convfor.data.variables import Variable
from convfor.fit.constraints import Between, Decreasing, Increasing
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.concurrent import ConcurrentMap, Context, Reading
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.predictor import GridOnly, Predictor
from convfor.fit.recipe import Transform
from convfor.functions import losses
from convfor.functions.atoms import pointwise, shapes
from convfor.functions.atoms.families import Gamma, Logistic, Poisson, Tweedie
from convfor.functions.atoms.norms import Ball, Norm, SquaredNorm
from convfor.functions.atoms.pointwise import Box, Pinball
from convfor.functions.atoms.shapes import TotalVariation, Trend
from convfor.functions.calculus import composition, maps, matrix
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.scaled import Scaled
from convfor.functions.calculus.sum import Sum
from convfor.functions.parameters import Parameter, Product
from convfor.io import foreign
from convfor.io.codec import Entry
from convfor.kernels import base, given
from convfor.tuned.faults.flags import Flags, InputFlags
from convfor.tuned.inputs import InputRange, InputSpace
from convfor.tuned.model import FittedModel, TunedModel
from convfor.tuned.record import Record
from convfor.tuned.scale import InputFactor, NoiseScale, Spread
from convfor.tuned.uncertainty.errors import Bands, Calibration

FORMAT_VERSION = 4

PARAMETERS = (
    "loss lam kernel gamma output_kernel output_gamma grid quadrature variables fit_intercept "
    "output_transform constraints n_basis n_components n_output_components solver tol max_iter "
    "cvxpy_solver max_cvxpy_size max_memory random_state"
)
STATE = "_predictor _tables n_features_in_ feature_names_in_ grid_ n_iter_ n_components_"

# For each part of an estimator's model: its name in a file, and its field in `TunedModel`.
_PARTS = {"_tables": "tables", "_predictor": "predictor", "_bands": "bands", "_record": "kept"}


class EstimatorEntry(Entry):
    """An estimator. The parts of its ``_model`` are stored among its attributes."""

    def state_of(self, value: Any) -> dict[str, Any]:
        """The fitted attributes of an estimator, and the parts of its model."""
        parts = dict(vars(value._model)) if hasattr(value, "_model") else {}
        if "bands" in parts and parts["bands"].spread:  # so a later release gives the same band
            parts["bands"] = replace(
                parts["bands"], calibrations=value._model.errors().calibrations
            )
        return super().state_of(value) | {k: parts[v] for k, v in _PARTS.items() if v in parts}

    def build(self, fields: dict[str, Any], state: dict[str, Any]) -> Any:
        """The estimator that was stored."""
        parts = {name: state.pop(key) for key, name in _PARTS.items() if key in state}
        estimator = super().build(fields, state)
        if parts:
            estimator._model = (TunedModel if "bands" in parts else FittedModel)(**parts)
        return estimator


def _write_map_values(name: str, held: Any) -> dict[str, Any]:
    if callable(held):
        raise TypeError(
            "Cannot save the loss: a saved model holds no Python code, such as the callable "
            f"{held!r}. Give weighted one value for each location of the grid, give of a matrix, "
            "or pickle the model."
        )
    return {name: np.array(held)}


SCHEMA = [
    # Estimators.
    EstimatorEntry(
        "FunctionalRegressor",
        "convfor:FunctionalRegressor",
        f"{PARAMETERS} warm_start record_history",
        state=f"{STATE} dual_coef_ duality_gap_ objective_ error_bound_ solver_ history_ support_ "
        "sparsity_ gamma_ output_gamma_ intercept_ n_output_components_ approximation_error_ "
        "output_approximation_error_",
    ),
    EstimatorEntry(
        "FunctionalRegressorCV",
        "convfor:FunctionalRegressorCV",
        f"{PARAMETERS} param_grid scoring cv mask_outliers time_ordered n_jobs verbose",
        state=f"{STATE} best_estimator_ best_params_ best_score_ best_index_ cv_results_ "
        "outlier_curves_ outlier_points_ outlier_scores_ outlier_inputs_ _bands _record",
    ),
    Entry(
        "CurveForecaster",
        "convfor:CurveForecaster",
        "estimator period horizon",
        state="estimators_ _history _log _series",
    ),
    Entry(
        "MultiCurveRegressor",
        "convfor:MultiCurveRegressor",
        "estimator outputs",
        state="estimators_ outputs_ _layout n_features_in_ feature_names_in_ outlier_inputs_",
    ),
    # Predictors.
    Entry(
        "Predictor",
        Predictor,
        "inputs outputs intercept transform constraints concurrent",
        write=lambda value: {
            "concurrent" if k == "terms" else k: v for k, v in vars(value).items()
        },
        read=lambda concurrent=(), **fields: Predictor(**fields, terms=concurrent),
    ),
    Entry("FeatureMap", FeatureMap, "kernel anchors matrix"),
    Entry("GridOnly", GridOnly, "points"),
    Entry("TypicalCurve", TypicalCurve, "knots values period"),
    Entry("Transform", Transform, "name likelihood"),
    Entry("Between", Between, "lower upper"),
    Entry("Increasing", Increasing),
    Entry("Decreasing", Decreasing),
    # Kernels. Anchors are stored as the kernel's ``prepare`` gives them.
    Entry("kernel.Gaussian", kernels.Gaussian, "gamma centre"),
    Entry("kernel.Matern", kernels.Matern, "nu gamma centre"),
    Entry("kernel.Linear", kernels.Linear, "centre"),
    Entry("kernel.Named", kernels.Named, "name gamma"),
    Entry("kernel.Custom", given.FunctionKernel, "function"),
    Entry("kernel.Precomputed", kernels.Precomputed, "columns"),
    Entry("kernel.Matrix", given.Matrix, "values"),
    Entry("kernel.Identity", kernels.Identity, "points weights"),
    Entry("kernel.Shifted", base.Shifted, "kernel constant"),
    Entry("kernel.Scaled", base.ScaledKernel, "factor kernel"),
    Entry("kernel.OnVariables", base.OnVariables, "kernel names columns"),
    Entry("kernel.Sum", base.KernelSum, "terms ends"),
    Entry("kernel.Product", base.KernelProduct, "terms ends"),
    Entry("kernel.Weighted", base.WeightedKernel, "kernel weights columns centre factors curves"),
    Entry("kernel.Concurrent", kernels.Concurrent, "weights location lag n_components centred"),
    Entry("concurrent.Map", ConcurrentMap, "context features probes"),
    Entry("concurrent.Context", Context, "readings origin span factor lag"),
    Entry("concurrent.Reading", Reading, "columns places factor"),
    # Losses.
    Entry("Ball", Ball, "p radius"),
    Entry("Box", Box, "lower upper"),
    Entry("Gamma", Gamma),
    Entry("Logistic", Logistic),
    Entry("Poisson", Poisson),
    Entry("Tweedie", Tweedie, "power"),
    Entry("Norm", Norm, "p"),
    Entry("Pinball", Pinball, "tau"),
    Entry("SquaredNorm", SquaredNorm),
    Entry("Scaled", Scaled, "factor function stretch"),
    Entry("Sum", Sum, "terms", read=lambda terms: Sum(*terms)),
    Entry("InfConv", InfConv, "terms", read=lambda terms: InfConv(*terms)),
    Entry("TotalVariation", TotalVariation),
    Entry("Trend", Trend, "degree"),
    Entry("Composed", composition.Composed, "function map"),
    Entry("Weighting", maps.Weighting, "weight", lambda M: _write_map_values("weight", M.weight)),
    Entry("Matrix", matrix.Matrix, "matrix", lambda M: _write_map_values("matrix", M.matrix)),
    Entry("Slopes", maps.Slopes),
    # The conjugates that have no public name.
    Entry("Hinges", pointwise.Hinges, "lower upper"),
    Entry("Tube", shapes.Tube, "radius"),
    Entry("Complement", shapes.Complement, "function"),
    Entry("Transposed", composition.Transposed, "function map"),
    Entry("Parameter", Parameter, "name value"),
    Entry("Product", Product, "coefficient powers"),
    Entry("Huber", losses.Huber, "kappa p"),
    Entry("EpsilonInsensitive", losses.EpsilonInsensitive, "epsilon p"),
    # Tables and logs.
    Entry("Log", Log, "schedule readings unit inputs forms"),
    Entry("Schedule", Schedule, "period step slots weekdays"),
    Entry("TableSchema", TableSchema, "x y"),
    Entry("InputSchema", InputSchema, "width labels categories named grouped layout imputer"),
    Entry("Imputer", Imputer, "rows errors chains"),
    Entry(
        "OutputSchema",
        OutputSchema,
        "grid rulers labels level_names flat own_locations by_label guessed",
    ),
    Entry("Category", Category, "position levels shares gappy"),
    Entry("Variable", Variable, "name columns levels locations boolean"),
    Entry("Ruler", Ruler, "kind origin day_start zone"),
    Entry("Grid", Grid, "points measure rulers rule period"),
    Entry("OwnLocations", OwnLocations, "locations rulers period"),
    Entry("Sample", Sample, "X Y sample_weight domain variables ids grouped entry_weight missing"),
    # The self-tuning fit.
    Entry(
        "Record",
        Record,
        "sample labels trusted predicted flags mask_outliers period holdout "
        "groups partial quantile rates input_flags",
    ),
    Entry("OutputLayout", OutputLayout, "owners labels level_names"),
    Entry("Holdout", Holdout, "units in_order"),
    Entry("Groups", Groups, "names numbers"),
    Entry("Extent", InputRange, "ends steps"),
    Entry("InputFlags", InputFlags, "X kinds faulty"),
    Entry("Flags", Flags, "curves kinds chances faulty"),
    Entry("Bands", Bands, "space spread calibrations extent"),
    Entry("InputSpace", InputSpace, "centre scales references anchors whitening spacing"),
    Entry("Spread", Spread, "middle below above factor"),
    Entry("NoiseScale", NoiseScale, "profile levels gains floor"),
    Entry("InputFactor", InputFactor, "novelty_share slopes coef intercept limits"),
    Entry("Calibration", Calibration, "scores counts n_curves exponent n_groups width"),
    *foreign.ENTRIES,
]
