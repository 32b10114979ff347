"""The learned kernel against the plain ones, and the scales of Y against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convfor.data.variables import Variable
from convfor.fit.transforms import TRANSFORMS
from convfor.kernels.base import Kernel
from convfor.kernels.standard import Gaussian, Linear
from convfor.numerics import Array
from convfor.tuned.search.evidence import FEW_CURVES, rounded
from convfor.tuned.search.subsample import Subsample

_MOST_POINTS = 48
_TRANSFORM_GAIN = 0.01  # a transform biases the mean, so it must lower the error by this share
_TIE = 0.03  # about what a kernel is flattered by when it was learned from the curves it predicts
_WIDE = 0.05  # gamma, for inputs with a total variance of 1
_NEARLY_LINEAR = 1.5  # the linear kernel's error over the learned one's
_BEND = 0.03  # the learned kernel's factor beside a line


class Contender(NamedTuple):
    """A kernel at a width, its transform, and each unit's share of the held-out error."""

    kernel: Kernel
    gamma: float
    transform: str | None
    errors: Array

    @property
    def error(self) -> float:
        """The held-out squared error."""
        return float(self.errors.sum())

    def doubt(self, other: Contender) -> float:
        """The standard error of the difference between two errors."""
        return float(np.std(self.errors - other.errors) * np.sqrt(len(self.errors)))


def contender(
    subsample: Subsample, kernel: Kernel, gamma: float, transforms: Sequence[str | None]
) -> Contender:
    """Kernel ridge on the first scale, unless another is clearly better in Y's own units."""
    subsample = subsample.on_fewer_points(_MOST_POINTS)
    ridge, found = subsample.ridge(kernel.with_gamma(gamma)), []
    for name in dict.fromkeys(transforms):
        predicted = TRANSFORMS[name].inverse(subsample.transformed(name).left_out(ridge))
        errors = (subsample.Y - np.minimum(predicted, 1e50)) ** 2 @ subsample.measure
        by_unit = np.bincount(subsample.holdout.codes, ridge.weights * errors)
        found.append(Contender(kernel, gamma, name, by_unit))
    first, best = found[0], min(found, key=lambda each: each.error)
    clear = first.error - best.error > max(best.doubt(first), _TRANSFORM_GAIN * best.error)
    return best if clear else first


def simplest(
    subsample: Subsample,
    learned: Contender,
    relevance: dict[Variable, float],
    unchanged: str | None,
) -> Contender:
    """The simplest that ties with the best: linear, wide, learned around a line, or as learned.

    A tie is within a standard error, which is large where a few extreme curves decide. The kernel
    around a line gives up no shape, so it is allowed two. Few curves cannot show a tie, and then
    a simpler kernel must win by two.
    """
    # Halfway between the learned weights and even ones, so that no variable is lost by chance.
    weights = {v.name: rounded((share + 1 / len(relevance)) / 2) for v, share in relevance.items()}
    scales, line = [unchanged, learned.transform], Linear().weighted(weights)
    simpler = [
        contender(subsample, line, 1.0, scales),
        contender(subsample, Gaussian(1).weighted(weights), _WIDE, scales),
    ]
    if simpler[0].error < _NEARLY_LINEAR * learned.error:
        # Beyond the training inputs only a line goes on, so it should carry all that it can.
        simpler.append(contender(subsample, line + _BEND * learned.kernel, learned.gamma, scales))
    few = len(subsample.Y) < FEW_CURVES
    best = learned if few else min(*simpler, learned, key=lambda each: each.error)
    # With more curves than these to fit, a flexible kernel risks less.
    flattery = _TIE * best.error / np.sqrt(subsample.thinning)
    for each, allowed in zip(simpler, (1, 1, 2), strict=False):
        doubt = each.doubt(best)
        if each.error - best.error < (-2 * doubt if few else allowed * doubt + flattery):
            return each
    return learned
