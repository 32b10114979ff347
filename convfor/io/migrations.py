"""How files of earlier formats become today's objects.

Nothing outside this module knows of an earlier format. Where a file lacks something, a step here
builds a neutral value in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convfor import kernels
from convfor.data.domains import Grid
from convfor.data.holdout import Holdout
from convfor.data.inputs import InputSchema
from convfor.data.locations import Ruler
from convfor.data.outputs import OutputSchema
from convfor.data.sample import TableSchema
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.predictor import GridOnly, Predictor
from convfor.functions.atoms.families import Logistic, Poisson
from convfor.functions.atoms.shapes import Complement, Trend
from convfor.functions.calculus.composition import Composed, Transposed
from convfor.functions.calculus.maps import Slopes
from convfor.io.codec import Entry, Stored, Upgrade, decode
from convfor.io.schema import SCHEMA
from convfor.numerics import Array
from convfor.tuned.faults.flags import InputFlags
from convfor.tuned.faults.kinds import DROPOUT, SPIKE, STUCK, UNIT, UNUSUAL
from convfor.tuned.inputs import InputSpace
from convfor.tuned.record import as_read
from convfor.tuned.scale import InputFactor, Spread
from convfor.tuned.search.validation import find_duplicates
from convfor.tuned.uncertainty.errors import Bands


def decode_version(node: Any, version: int, array: Callable[[int], Array]) -> Any:
    """The value of some JSON in a format version. ``array`` reads the file's array of a number."""
    retired = [entry for last, listed in _RETIRED.items() if version <= last for entry in listed]
    entries = {entry.name: entry for entry in SCHEMA + retired}
    upgrades = [(name, step) for last, name, step in _UPGRADES if version <= last]
    return decode(node, entries, array, upgrades)


def _rename(old: str, new: str, fields: Stored, state: Stored) -> None:
    fields[new] = fields.pop(old)


# Format 1.


def _read_first_predictor(
    inputs: FeatureMap,
    outputs: FeatureMap | None,
    intercept: TypicalCurve | None,
    grid: Any,
    dimension: int,
    flat: bool,
) -> tuple[Predictor, Array | None, bool]:
    """The predictor, and beside it what now belongs to the schema of Y."""
    zero = TypicalCurve(np.zeros((1, dimension)), np.zeros(1))
    return Predictor(inputs, outputs or GridOnly(grid), intercept or zero), grid, flat


def _add_table_schema(fields: Stored, state: Stored) -> None:
    """Format 1 kept what it knew of the tables in the predictor and in loose attributes."""
    state["_predictor"], points, flat = state["_predictor"]
    own_locations = state.pop("_own_locations")
    grid = None
    if points is not None:
        rule = fields["quadrature"]  # a weight for each location may have been set anew
        applies = isinstance(rule, str) or len(rule) == len(points)
        grid = Grid.of(points, rule if applies and not own_locations else "uniform")
    by_label = isinstance(fields["grid"], str)
    names = tuple(map(str, state.get("feature_names_in_", ()))) or None
    # Locations that were not column labels were read as plain numbers.
    rulers = () if by_label else (Ruler(),) * state["_predictor"].intercept.knots.shape[1]
    outputs = OutputSchema(grid, rulers, flat=flat, own_locations=own_locations, by_label=by_label)
    state["_tables"] = TableSchema(InputSchema(state["n_features_in_"], names), outputs)


def _add_history(fields: Stored, state: Stored) -> None:
    state["history_"] = None


def _gather_bands(fields: Stored, state: Stored) -> None:
    """In format 1, one scale served both edges of a band, and the training data was not kept."""
    scale = state.pop("_noise")
    origin = np.zeros((1, state["n_features_in_"]))
    space = InputSpace(origin[0], origin[0], origin, origin, np.zeros((1, 0)), 1.0)
    factor = InputFactor(0.0, origin[0], np.zeros(0), 0.0, (0.0, 0.0))  # 1 for every input
    spread = scale and Spread(scale, scale, scale, factor)
    state["_bands"] = Bands(space, spread, None, state.pop("_calibrations"))
    state["_record"] = None


# Format 2.


def _add_holdout(fields: Stored, state: Stored) -> None:
    """Format 2 did not keep which rows were held out together."""
    fields["holdout"] = Holdout(
        find_duplicates(fields["sample"]), fields.pop("time_ordered", False)
    )


# Format 3.


def _add_likelihood(fields: Stored, state: Stored) -> None:
    """Up to format 3, a link was stored by its name."""
    likelihoods = {"log": Poisson(), "logit": Logistic()}
    if fields["name"] in likelihoods:
        fields.update(name="link", likelihood=likelihoods[fields["name"]])


def _name_solver(fields: Stored, state: Stored) -> None:
    """Up to format 3, "lbfgs" stood for three solvers. Only format 3 says which of them ran."""
    if fields["solver"] == "lbfgs":
        fields["solver"] = "auto"
    if state.get("solver_") == "lbfgs":
        state["solver_"] = state.get("method_")
    state.pop("method_", None)


def _add_faulty(fields: Stored, state: Stored) -> None:
    """Up to format 3, whatever was flagged was a fault."""
    fields["faulty"] = (fields["kinds"] > 0) | fields["curves"][:, None]


def _name_kinds(fields: Stored, state: Stored) -> None:
    """Up to format 3, dropouts and wrong units had no kinds of their own. Find them again."""
    flags = fields["flags"]
    Y = fields["sample"].Y
    kinds = np.where((flags.kinds == STUCK.code) & (Y == 0), DROPOUT.code, flags.kinds)
    for row in np.flatnonzero(flags.curves & ~np.isin(flags.kinds, STUCK.code).any(axis=1)):
        far = np.isin(kinds[row], (0, UNIT.code)) & ~np.isnan(Y[row])
        expected = fields["predicted"][row, far]
        with np.errstate(all="ignore"):
            factor = 10 ** np.log10(Y[row, far] @ expected / (expected @ expected)).round()
            undone = np.linalg.norm(Y[row, far] / factor - expected) < np.linalg.norm(expected) / 10
        kinds[row, far] = UNIT.code if undone and factor != 1 else UNUSUAL.code
    fields["flags"] = replace(flags, kinds=kinds.astype(np.int8))
    fields.pop("doubtful", None)


def _name_stretches(fields: Stored, state: Stored) -> None:
    """Up to format 3, a far stretch had the code of a spike. It differs in having neighbours."""
    flags = fields["flags"]
    domain = fields["sample"].domain
    places = domain.locations[..., 0] if domain.dimension == 1 else 0.0
    order = np.argsort(np.where(np.isnan(fields["sample"].Y), np.inf, places), kind="stable")
    far = np.take_along_axis(flags.kinds == SPIKE.code, order, axis=1) & ~flags.curves[:, None]
    rows, first = np.nonzero(far[:, :-1] & far[:, 1:])
    flags.kinds[rows, order[rows, [first, first + 1]]] = UNUSUAL.code


def _add_missing(fields: Stored, state: Stored) -> None:
    """Format 3 kept which variables were filled in, not which of their columns."""
    guessed = fields.pop("guessed", None)
    fields["missing"] = np.zeros(fields["X"].shape, bool)
    for k, variable in enumerate(() if guessed is None else fields["variables"]):
        fields["missing"][:, variable.columns] = guessed[:, [k]]


def _add_input_flags(fields: Stored, state: Stored) -> None:
    """Up to format 3, no faults were looked for in X."""
    fields["input_flags"] = InputFlags.none(as_read(fields["sample"]))


def _add_rates(fields: Stored, state: Stored) -> None:
    """Up to format 3, only the link says that the loss was a likelihood."""
    if state.get("_record"):
        rates = state["_predictor"].transform.is_link
        state["_record"] = replace(state["_record"], rates=rates)


# The last format that needs a step, the entry that it changes, and the step. They run in order.
_UPGRADES: list[tuple[int, str, Upgrade]] = [
    (1, "FunctionalRegressor", _add_table_schema),
    (1, "FunctionalRegressor", _add_history),
    (1, "FunctionalRegressorCV", _add_table_schema),
    (1, "FunctionalRegressorCV", _gather_bands),
    (2, "Record", _add_holdout),
    (3, "FunctionalRegressor", _name_solver),
    (3, "FunctionalRegressorCV", _name_solver),
    (3, "FunctionalRegressorCV", _add_rates),
    (3, "Transform", _add_likelihood),
    (3, "Imputer", partial(_rename, "doubts", "errors")),
    (3, "Sample", _add_missing),
    (3, "Record", _add_input_flags),
    (3, "Record", _name_kinds),
    (3, "Record", _name_stretches),
    (3, "Flags", _add_faulty),
    (3, "InputFactor", partial(_rename, "doubt", "novelty_share")),
]

# Entries that today's format lacks, under the last format that had them. The newest format comes
# first, because of two entries with one name the later counts.
_RETIRED = {
    3: [
        Entry(
            "Weighted",
            Composed,
            "function weight",
            read=lambda function, weight: function.weighted(weight),
        ),
        Entry("OfDerivative", Composed, "function", read=lambda function: function.of_derivative()),
        Entry(
            "OfIntegral",
            Transposed,
            "function",
            read=lambda function: Transposed(function, Slopes()),
        ),
        Entry("Trendless", Complement, "degree", read=lambda degree: Trend(degree).conjugate()),
    ],
    1: [
        Entry(
            "Predictor",
            Predictor,
            "inputs outputs intercept grid dimension flat",
            read=_read_first_predictor,
        ),
        Entry("Custom", kernels.given.FunctionKernel, "function"),
        Entry("Gaussian", kernels.Gaussian, "gamma centre"),
        Entry("Named", kernels.Named, "name gamma"),
        Entry("Precomputed", kernels.Precomputed, "columns"),
        Entry("Shifted", kernels.base.Shifted, "kernel"),
    ],
}
