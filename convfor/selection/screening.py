"""The first stage: a robust search, and flags from its out-of-fold residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..estimator import FunctionalRegressor
from ..functions import Norm
from ..losses import Huber
from ..numerics import Array
from .outliers import Verdict, curve_scores
from .space import TICKS, Space
from .tuner import Tuner

_THRESHOLD = 0.2  # of the spread of Y; Huber's loss is then close to the absolute error
_MAX_ROUNDS = 4
_SETTLED = 0.02  # flags are final once a round changes less than this share of the entries
_KEPT = 0.45  # the share of the data that a concentrated fit keeps
_POWERS = (0.5, 4.0)  # trim mainly points, or mainly whole curves
_CURVES_TO_CONCENTRATE = (30, 1000)  # fewer agree by chance; more would add nothing


@dataclass(frozen=True)
class Screening:
    """The flags, and where the robust search ended."""

    verdict: Verdict
    ticks: dict[str, int]
    overruled: bool  # the robust fit broke down, and a minority of the data set it right


def screen(tuner: Tuner) -> Screening:
    """Flag outliers, whatever loss and λ the user asked for."""
    spaces, mask = _robust_spaces(tuner), np.zeros(tuner.Y.shape, dtype=bool)
    robust = tuner.search(mask, Norm(1)).run(spaces, TICKS, {})
    verdict, predicted = _flag(tuner, robust.model, mask)

    # If about half of the data is bad, the fit lies between good and bad and flags neither. It
    # shows in that a fit to the most consistent part predicts that part far more closely.
    if np.count_nonzero(tuner.counted.any(axis=1)) >= _CURVES_TO_CONCENTRATE[0]:
        unbiased = spaces[0].candidate(spaces[0].start({}))
        gain, power, mask = min(
            (_concentrate(tuner, unbiased, power, predicted, predicted) for power in _POWERS),
            key=lambda result: result[0],
        )
        if gain < 0.9:
            other = tuner.search(mask, Norm(1)).run(spaces, TICKS, {})
            first = tuner.predict(other.model, mask)
            gain, _, mask = _concentrate(tuner, other.model, power, predicted, first)
            if gain < 0.8:
                rival = _flag(tuner, other.model, mask)[0]
                # Skewed noise gains a little too, by fitting its mode, but condemns no curves.
                if gain < 0.5 or rival.curves.mean() > 0.15:
                    return Screening(rival, other.ticks, True)
    return Screening(verdict, robust.ticks, False)


def _flag(tuner: Tuner, model: FunctionalRegressor, mask: Array) -> tuple[Verdict, Array]:
    """Flag, mask and predict again until the flags settle."""
    for _ in range(_MAX_ROUNDS):
        predicted = tuner.predict(model, mask)
        verdict = tuner.judge(predicted, mask)
        changed, mask = (verdict.mask != mask)[tuner.counted].mean(), verdict.mask
        if changed < _SETTLED:
            break
    return verdict, predicted


def _concentrate(
    tuner: Tuner, model: FunctionalRegressor, power: float, reference: Array, predicted: Array
) -> tuple[float, float, Array]:
    """Refit a few times to the entries that fit best, as least trimmed squares does.

    An entry's misfit is its error times a ``power`` of its curve's. Returns the lower quartile
    of the out-of-fold errors as a share of the ``reference``'s, the power, and what was left out.
    """
    Y = np.where(tuner.ordinary, np.nan, tuner.Y)
    Y[np.arange(len(Y)) % (1 + len(Y) // _CURVES_TO_CONCENTRATE[1]) > 0] = np.nan
    before = np.abs(Y - reference)
    errors = np.abs(Y - predicted)
    mask = np.zeros(Y.shape, dtype=bool)
    for _ in range(3):
        misfit = errors * curve_scores(errors, np.ones(Y.shape))[:, None] ** power
        if np.isnan(misfit).all():
            return 1.0, power, mask
        mask = ~(misfit <= np.nanquantile(misfit, _KEPT)) & ~tuner.ordinary
        errors = np.abs(Y - tuner.predict(model, mask))
    if np.isnan(errors).all():
        return 1.0, power, mask
    # Below this, the first fit is as good as exact.
    least = 0.02 * tuner.spread
    gain = (np.nanquantile(errors, 0.25) + least) / (np.nanquantile(before, 0.25) + least)
    return gain, power, mask


def _robust_spaces(tuner: Tuner) -> list[Space]:
    """The user's kernels, under a robust loss and with λ free."""
    robust = {"loss": Huber(_THRESHOLD * tuner.spread), "solver": "auto", "n_basis": None}
    distinct: dict[Any, dict[str, Any]] = {}
    for given in tuner.combinations:
        kept = {k: v for k, v in given.items() if k != "lam" and not k.startswith("loss")} | robust
        distinct[frozenset((key, id(value)) for key, value in kept.items())] = kept
    return tuner.spaces(list(distinct.values()), tuner.free | {"lam"})
