"""`FunctionalRegressorCV`, with its flags and bands."""

from dataclasses import fields
from typing import Any

from convfor.data.groups import Groups
from convfor.data.holdout import Holdout
from convfor.data.several_outputs import OutputLayout
from convfor.io.entry import Entry
from convfor.io.schema.estimators import PARAMETERS, STATE, EstimatorEntry
from convfor.tuned.faults.flags import Flags
from convfor.tuned.inputs import InputSpace
from convfor.tuned.residuals import Record
from convfor.tuned.scale import InputFactor, NoiseScale
from convfor.tuned.search.validation import find_twins
from convfor.tuned.uncertainty.bands import Bands
from convfor.tuned.uncertainty.calibration import Calibration
from convfor.tuned.uncertainty.input_range import InputRange
from convfor.tuned.uncertainty.spread import Spread


def _record(time_ordered: bool = False, **fields: Any) -> Record:
    """Format 2 kept no holdout."""
    if "holdout" not in fields:
        fields["holdout"] = Holdout(find_twins(fields["sample"]), time_ordered)
    return Record(**fields)


ENTRIES = [
    EstimatorEntry(
        "FunctionalRegressorCV",
        "convfor:FunctionalRegressorCV",
        f"{PARAMETERS} param_grid cv mask_outliers time_ordered n_jobs verbose",
        state=f"{STATE} best_estimator_ best_params_ best_score_ best_index_ cv_results_ "
        "outlier_curves_ outlier_points_ outlier_scores_ _bands _record",
    ),
    Entry(
        "Record",
        Record,
        "sample labels trusted predicted flags mask_outliers time_ordered period doubtful holdout "
        "groups partial quantile",
        write=lambda record: {each.name: getattr(record, each.name) for each in fields(record)},
        read=_record,
    ),
    Entry(
        "MultiCurveRegressor",
        "convfor:MultiCurveRegressor",
        "estimator outputs",
        state="estimators_ outputs_ _layout n_features_in_ feature_names_in_",
    ),
    Entry("OutputLayout", OutputLayout, "owners labels level_names"),
    Entry("Holdout", Holdout, "units in_order"),
    Entry("Groups", Groups, "names numbers"),
    Entry("Extent", InputRange, "ends steps"),
    Entry("Flags", Flags, "curves kinds chances"),
    Entry("Bands", Bands, "space spread calibrations extent"),
    Entry("InputSpace", InputSpace, "centre scales references anchors whitening spacing"),
    Entry("Spread", Spread, "middle below above factor"),
    Entry("NoiseScale", NoiseScale, "profile levels gains floor"),
    Entry("InputFactor", InputFactor, "doubt slopes coef intercept limits"),
    Entry("Calibration", Calibration, "scores counts n_curves exponent n_groups"),
]
