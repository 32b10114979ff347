"""`FunctionalRegressorCV`, with its flags and bands."""

from ...bands.calibration import Calibration
from ...outliers.scale import NoiseScale
from ..entry import Entry
from .estimators import PARAMETERS, STATE

ENTRIES = [
    Entry(
        "FunctionalRegressorCV",
        "convfor:FunctionalRegressorCV",
        f"{PARAMETERS} param_grid cv mask_outliers n_jobs verbose",
        state=f"{STATE} best_estimator_ best_params_ best_score_ best_index_ cv_results_ "
        "outlier_curves_ outlier_points_ outlier_scores_ _noise _calibrations",
    ),
    Entry("NoiseScale", NoiseScale, "profile levels gains floor"),
    Entry("Calibration", Calibration, "scores counts n_curves exponent"),
]
