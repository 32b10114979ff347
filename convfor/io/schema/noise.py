"""`FunctionalRegressorCV`, with its flags and bands."""

from dataclasses import fields
from typing import Any

from ...holdout import Holdout
from ...noise.bands import Bands
from ...noise.calibration import Calibration
from ...noise.extent import Extent
from ...noise.faults.flags import Flags
from ...noise.inputs import InputSpace
from ...noise.record import Record
from ...noise.scale import InputFactor, NoiseScale
from ...noise.spread import Spread
from ...selection import find_twins
from ...tables.groups import Groups
from ...tables.layout import OutputLayout
from ..entry import Entry
from .estimators import PARAMETERS, STATE, EstimatorEntry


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
    Entry("Extent", Extent, "ends steps"),
    Entry("Flags", Flags, "curves kinds chances"),
    Entry("Bands", Bands, "space spread calibrations extent"),
    Entry("InputSpace", InputSpace, "centre scales references anchors whitening spacing"),
    Entry("Spread", Spread, "middle below above factor"),
    Entry("NoiseScale", NoiseScale, "profile levels gains floor"),
    Entry("InputFactor", InputFactor, "doubt slopes coef intercept limits"),
    Entry("Calibration", Calibration, "scores counts n_curves exponent n_groups"),
]
