"""The first stage: a robust search, and flags from its out-of-fold residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom

from ..fitting import Recipe
from ..fitting.intercept import deviations, typical_curve
from ..functions import ConvexFunction, Norm, SquaredNorm
from ..losses import Huber
from ..numerics import Array
from ..search.pattern import Trial
from ..search.space import TICKS, Space
from ..search.tuner import Tuner
from .judge import Judge
from .scale import MEDIAN_TO_SIGMA
from .verdict import Verdict, curve_scores

_THRESHOLD = 0.2  # of the spread of Y; Huber's loss is then close to the absolute error
_NOTICEABLE = 0.02  # a share of flagged entries that may be a feature of the curves
_MAX_ROUNDS = 4
_SETTLED = 0.02  # flags are final once a round changes less than this share of the entries
_KEPT = 0.45  # the share of the data that a concentrated fit keeps
_POWERS = (0.5, 4.0)  # trim mainly points, or mainly whole curves
_CURVES_TO_CONCENTRATE = (30, 1000)  # fewer agree by chance; more would add nothing


@dataclass(frozen=True)
class Screening:
    """The flags, and where the robust search ended."""

    judge: Judge
    verdict: Verdict
    predicted: Array  # out of fold
    ticks: dict[str, int]
    doubtful: bool = False  # a minority of the data fits far better than the whole


def screen(tuner: Tuner, judge: Judge) -> Screening:
    """Flag outliers, whatever loss and λ the user asked for."""
    spaces = _spaces(tuner, Huber(_THRESHOLD * tuner.spread))
    nothing = np.zeros(judge.Y.shape, dtype=bool)
    result = _flag(tuner, judge, tuner.search(nothing, Norm(1)).run(spaces, TICKS, {}), nothing)
    if len(tuner.data.X) >= _CURVES_TO_CONCENTRATE[0] and not judge.intermittent:
        result = _second_opinion(tuner, judge, spaces, result)
    if judge.share(result.verdict.mask) > _NOTICEABLE:
        plain = tuner.search(nothing, SquaredNorm()).run(_spaces(tuner, SquaredNorm()), TICKS, {})
        if size := _predictable_size(tuner, judge, plain.recipe, result):
            return _flag(tuner, replace(judge, least_sigma=size), plain, nothing)
    return result


def _flag(tuner: Tuner, judge: Judge, trial: Trial, mask: Array) -> Screening:
    """Flag, mask and predict again until the flags settle."""
    for _ in range(_MAX_ROUNDS):
        predicted = tuner.predict(trial.recipe, mask)
        verdict = judge(predicted, mask)
        changed, mask = judge.share(verdict.mask != mask), verdict.mask
        if changed < _SETTLED:
            break
    return Screening(judge, verdict, predicted, trial.ticks)


def _second_opinion(
    tuner: Tuner, judge: Judge, spaces: list[Space], robust: Screening
) -> Screening:
    """The same flags, or those from the most consistent data if the robust fit broke down.

    If about half of the data is bad, that fit lies between good and bad and flags neither. It
    shows in that a fit to the most consistent part predicts that part far more closely.
    """
    untuned, predicted = spaces[0].candidate(spaces[0].start({})), robust.predicted
    gain, power, mask = min(
        (_concentrate(tuner, judge, untuned, power, predicted, predicted) for power in _POWERS),
        key=lambda result: result[0],
    )
    if gain > 0.9:
        return robust
    trial = tuner.search(mask, Norm(1)).run(spaces, TICKS, {})
    first = tuner.predict(trial.recipe, mask)
    gain, _, mask = _concentrate(tuner, judge, trial.recipe, power, predicted, first)
    if gain > 0.8:
        return robust
    rival = replace(_flag(tuner, judge, trial, mask), doubtful=True)
    # Skewed noise gains a little too, by fitting its mode, but condemns no curves.
    if gain < 0.5 or rival.verdict.curves.mean() > 0.15:
        return rival
    return replace(robust, doubtful=gain < 0.7)


def _predictable_size(tuner: Tuner, judge: Judge, plain: Recipe, robust: Screening) -> float:
    """The size of the flagged residuals if a least-squares model predicts them, and otherwise 0.

    To a robust loss a narrow peak that moves with X looks like bad points. But real outliers
    cannot be predicted out of fold.
    """
    missed = np.abs(judge.Y - robust.predicted)
    flagged = robust.verdict.mask & ~np.isnan(missed)
    errors = np.abs(judge.Y - tuner.predict(plain, np.zeros_like(flagged)))
    # A mean is drawn towards outliers too, which is not yet predicting them.
    data = tuner.data
    from_mean = deviations(data, data.Y, typical_curve(data, data.Y, None))
    baseline = np.minimum(missed, np.abs(data.scatter(from_mean)))
    # A sign test over the curves: on real outliers the model wins no more often than it loses.
    wins = np.where(flagged, 0.9 * baseline - errors, 0.0).sum(axis=1)[flagged.any(axis=1)] > 0
    predictable = binom.sf(wins.sum() - 1, len(wins), 0.5) < 0.01
    return MEDIAN_TO_SIGMA * float(np.median(missed[flagged])) if predictable else 0.0


def _concentrate(
    tuner: Tuner, judge: Judge, recipe: Recipe, power: float, reference: Array, predicted: Array
) -> tuple[float, float, Array]:
    """Refit a few times to the entries that fit best, as least trimmed squares does.

    An entry's misfit is its error times a ``power`` of its curve's. Returns the lower quartile
    of the out-of-fold errors as a share of the ``reference``'s, the power, and what was left out.
    """
    Y = np.where(judge.exempt, np.nan, judge.Y)
    Y[np.arange(len(Y)) % (1 + len(Y) // _CURVES_TO_CONCENTRATE[1]) > 0] = np.nan
    before = np.abs(Y - reference)
    errors = np.abs(Y - predicted)
    mask = np.zeros(Y.shape, dtype=bool)
    for _ in range(3):
        misfit = errors * curve_scores(errors, np.ones(Y.shape))[:, None] ** power
        if np.isnan(misfit).all():
            return 1.0, power, mask
        mask = ~(misfit <= np.nanquantile(misfit, _KEPT)) & ~judge.exempt
        errors = np.abs(Y - tuner.predict(recipe, mask))
    if np.isnan(errors).all():
        return 1.0, power, mask
    # Below this, the first fit is as good as exact.
    least = 0.02 * tuner.spread
    gain = (np.nanquantile(errors, 0.25) + least) / (np.nanquantile(before, 0.25) + least)
    return gain, power, mask


def _spaces(tuner: Tuner, loss: ConvexFunction) -> list[Space]:
    """The user's kernels, under another loss and with λ free."""
    own = {"loss": loss, "solver": "auto", "n_basis": None}
    distinct: dict[Any, dict[str, Any]] = {}
    for given in tuner.combinations:
        kept = {k: v for k, v in given.items() if k != "lam" and not k.startswith("loss")} | own
        distinct[frozenset((key, id(value)) for key, value in kept.items())] = kept
    return tuner.spaces(list(distinct.values()), tuner.free | {"lam"})
