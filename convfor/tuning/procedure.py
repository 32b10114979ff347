"""The whole procedure: flag, mask, tune, and calibrate the bands."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..bands.calibration import Calibration, calibrate
from ..functions import ConvexFunction, Norm, Pinball
from ..losses import Huber
from ..numerics import Array
from ..outliers.judge import Judge
from ..outliers.scale import cross_fitted_sizes
from ..outliers.screening import screen
from ..outliers.verdict import Verdict
from ..search.pattern import Trial
from ..search.space import TICKS, Space, threshold_axis
from ..search.tuner import Tuner

_TOO_MUCH = 0.4  # the share of bad values beyond which a fit is not to be trusted


@dataclass(frozen=True)
class Tuned:
    """The result of the procedure."""

    best: Trial
    trials: list[Trial]
    verdict: Verdict
    calibrations: tuple[Calibration, Calibration]  # for whole curves, and for points
    trustworthy: bool
    masked_share: float


def tune(tuner: Tuner, mask_outliers: bool) -> Tuned:
    """Carry out the procedure."""
    judge = Judge.of(tuner)
    spread, nothing = tuner.spread, np.zeros(judge.Y.shape, dtype=bool)
    score: ConvexFunction = Norm(1)
    threshold = threshold_axis(spread, spread / 2, spread / 100, 10 * spread)
    screening, mask, origin = None, nothing, {}
    if mask_outliers and tuner.partition:
        tuner.progress.begin("finding outliers")
        screening = screen(tuner, judge)
        judge = screening.judge
        mask, origin, sigma = screening.verdict.mask, dict(screening.ticks), screening.verdict.sigma
        # With the outliers gone, a loss near the square wins back its efficiency.
        threshold = threshold_axis(spread, 2 * sigma, sigma / 3, 6 * sigma)
        score = Huber(3 * sigma).simplify()
        if "kappa" not in tuner.free:
            del origin["lam"]  # it belongs to another loss

    tuner.progress.begin("tuning")
    spaces = tuner.spaces(tuner.combinations, tuner.free, threshold)
    quantile = _quantile_score(spaces)
    search = tuner.search(mask, quantile or score)
    best = search.run(spaces, TICKS // 2, origin)

    predicted = tuner.predict(best.recipe, mask)
    verdict = judge(predicted, mask)
    if screening is None:
        verdict = replace(verdict, curves=nothing[:, 0], chances=nothing * 0.0)
    elif tuner.combinations != [{}] or not {"kappa", "lam"} <= tuner.free:
        # The user's model may not aim at the middle of the data, so the robust flags stand.
        verdict = replace(screening.verdict, noise=verdict.noise)
    trustworthy = judge.share(verdict.mask) <= _TOO_MUCH
    return Tuned(
        best,
        search.trials,
        verdict,
        _calibrate(judge, predicted, verdict),
        bool(trustworthy) and not (screening and screening.doubtful),
        judge.share(verdict.mask),
    )


def _calibrate(judge: Judge, predicted: Array, verdict: Verdict) -> tuple[Calibration, Calibration]:
    sizes = cross_fitted_sizes(judge.domain, judge.Y, predicted, verdict.mask, verdict.noise)
    seen = ~np.isnan(judge.Y)
    # A new curve has the whole grid, or else as many points as these.
    width = seen.any(axis=0).sum() if judge.domain.shared else seen.sum() / seen.any(axis=1).sum()
    return calibrate(sizes[~verdict.curves], verdict.chances[~verdict.curves], width)


def _quantile_score(spaces: list[Space]) -> ConvexFunction | None:
    """The pinball loss that scores the candidates, if they estimate a quantile."""
    levels = {space.recipe.simplified_loss.quantile for space in spaces}
    if len(levels) > 1 and levels != {None, 0.5}:
        raise ValueError(
            "The candidate losses estimate different quantiles, so no one score can compare "
            "them. Fit one model for each quantile."
        )
    level = None if None in levels else levels.pop()
    return None if level is None else Pinball(level)
