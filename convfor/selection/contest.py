"""The learned kernel against the plain ones, and the scales of Y against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels import Gaussian, Kernel, Linear
from ..numerics import Array
from ..transforms import TRANSFORMS
from ..variables import Variable
from .evidence import FEW_CURVES, rounded
from .subsample import Subsample

_MOST_POINTS = 48
_TRANSFORM_GAIN = 0.01  # a transform biases the mean, so it must lower the error by this share
_TIE = 0.03  # about what a kernel is flattered by when it was learned from the curves it predicts
_WIDE = 0.05  # gamma, for inputs with a total variance of 1


class Contender(NamedTuple):
    """A kernel at a width, its best transform, and each curve's share of the held-out error."""

    kernel: Kernel
    gamma: float
    transform: str | None
    errors: Array


def contender(
    subsample: Subsample, kernel: Kernel, gamma: float, transforms: Sequence[str | None]
) -> Contender:
    """Kernel ridge on each scale, judged in Y's own units."""
    subsample = subsample.on_fewer_points(_MOST_POINTS)
    ridge, found = subsample.ridge(kernel.with_gamma(gamma)), []
    for name in dict.fromkeys(transforms):
        predicted = TRANSFORMS[name].inverse(subsample.transformed(name).left_out(ridge))
        errors = (subsample.Y - np.minimum(predicted, 1e100)) ** 2 @ subsample.measure
        errors *= ridge.weights * (1 + _TRANSFORM_GAIN * bool(name))
        found.append(Contender(kernel, gamma, name, errors))
    return min(found, key=lambda each: each.errors.sum())


def simplest(
    subsample: Subsample,
    learned: Contender,
    relevance: dict[Variable, float],
    unchanged: str | None,
) -> Contender:
    """The first of the linear kernel, a wide Gaussian and the learned one that ties with the best.

    A tie is within a standard error, which is large where a few extreme curves decide. Few curves
    cannot show a tie, so then a plain kernel must win by two standard errors.
    """
    # Halfway between the learned weights and even ones, so that no variable is lost by chance.
    weights = {v.name: rounded((share + 1 / len(relevance)) / 2) for v, share in relevance.items()}
    plain = [
        contender(subsample, kernel.weighted(weights), gamma, [unchanged, learned.transform])
        for kernel, gamma in ((Linear(), 1.0), (Gaussian(1), _WIDE))
    ]
    few = len(subsample.Y) < FEW_CURVES
    best = learned if few else min(*plain, learned, key=lambda each: each.errors.sum())
    # With more curves than these to fit, a flexible kernel risks less.
    flattery = _TIE * best.errors.sum() / np.sqrt(subsample.thinning)
    for each in plain:
        excess = np.bincount(subsample.holdout.codes, each.errors - best.errors)
        doubt = excess.std() * np.sqrt(len(excess))
        if excess.sum() < (-2 * doubt if few else max(doubt, flattery)):
            return each
    return learned
