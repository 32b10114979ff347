"""What is learned before the search: the kernel, and the transform of Y.

`evidence` gives a kernel with a weight for each variable. It must then beat plainer kernels, and
a transform must beat Y as it is, by their held-out errors in closed form.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.data.variables import Variable, guess_from_values
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.fit.recipe import TRANSFORMS
from convfor.kernels.base import Kernel
from convfor.kernels.standard import Gaussian, Linear
from convfor.numerics import Array, typical_size
from convfor.tuned.search.closed_form import Subsample, rounded
from convfor.tuned.search.evidence import FEW_CURVES, KernelFamily
from convfor.tuned.search.progress import ProgressBar

_FIRST_CURVES = 300  # so many curves settle which variables matter; more refine their weights
_STEPS = 8, 16  # to find the relevant variables, and to weigh them
_REFINING = 4, 24  # the least and the most steps on more curves
_MOST_POINTS = 48  # on which kernels are compared
_TRANSFORM_GAIN = 0.01  # a transform biases the mean, so it must lower the error by this share
_TIE = 0.03  # the share by which a kernel's error is too low on the curves it was learned from
_WIDE = 0.05  # gamma, for inputs with a total variance of 1
_NEARLY_LINEAR = 1.5  # the linear kernel's error over the learned one's
_BEND = 0.03  # the learned kernel's factor beside a line


@dataclass(frozen=True, eq=False)
class LearnedKernel:
    """A kernel with a diagonal of about 1, and what was found along with it."""

    kernel: Kernel
    gamma: float
    relevance: dict[Variable, float]
    subsample: Subsample  # the first curves that it was learned from, before the transform
    transform: str | None = None
    errors: Array = field(default_factory=lambda: np.empty(0))  # held out and squared, by unit

    @property
    def error(self) -> float:
        """The held-out squared error."""
        return float(self.errors.sum())

    def standard_error(self, other: LearnedKernel) -> float:
        """The standard error of the difference between two kernels' errors."""
        return float(np.std(self.errors - other.errors) * np.sqrt(len(self.errors)))


def learn(
    sample: Sample,
    holdout: Holdout,
    most_curves: int,
    transforms: list[str | None],
    clean: bool,
    plain: bool,
    progress: ProgressBar,
) -> LearnedKernel:
    """Learn a kernel, and choose among ``transforms``, of which the first is preferred.

    Unless ``clean``, Y may hold outliers. With ``plain``, a plainer kernel may win.
    """
    first = Subsample.of(sample, holdout, min(most_curves, _FIRST_CURVES))
    more = Subsample.of(sample, holdout, most_curves)
    readings = [sample.variables]  # the ways to read the columns of X as variables
    if not sample.grouped:
        readings = guess_from_values(first.inputs.values, sample.variables)
    if not clean:
        families = (KernelFamily(each, readings[-1], len(each.Y)) for each in (first, more))
        first, more = (family.subsample.winsorised(family.prior_gram()) for family in families)

    # Learn each reading on the first curves, and keep the most probable.
    Y = first.transformed(transforms[0]).Y
    found = []
    for variables in readings:
        family = KernelFamily(first, variables, len(more.Y))
        estimate = family.learn(Y, family.start(), _STEPS[0], progress.advance)
        if len(variables) > 1:
            estimate = family.start(estimate.logarithms)
        found.append((family.learn(Y, estimate, _STEPS[1], progress.advance), family))
    estimate, family = min(found, key=lambda each: each[0].cost)

    learned = LearnedKernel(
        *family.kernel(estimate.logarithms), family.relevance(estimate.logarithms), first
    )
    learned = scored(more, learned, transforms)
    winner = simplest(more, learned, transforms[0]) if plain else learned
    if winner is not learned or (winner.transform == transforms[0] and len(more.Y) <= len(first.Y)):
        return winner

    # Refine the weights on more curves, or under the transform that won. The longer the fits to
    # come will take, the more steps are worth their time.
    steps = int(np.clip(_REFINING[0] * (more.thinning - 1) ** 2, *_REFINING))
    larger = KernelFamily(more, family.variables, len(more.Y))
    estimate = larger.learn(more.transformed(winner.transform).Y, estimate, steps, progress.advance)
    kernel, gamma = family.kernel(estimate.logarithms)
    relevance = family.relevance(estimate.logarithms)
    return replace(winner, kernel=kernel, gamma=gamma, relevance=relevance)


def residual_size(sample: Sample, holdout: Holdout, most_curves: int) -> float:
    """The typical size of a held-out residual under a plain kernel, whatever outliers Y holds."""
    subsample = Subsample.of(sample, holdout, min(most_curves, _FIRST_CURVES))
    gram = KernelFamily(subsample, sample.variables, len(subsample.Y)).prior_gram()
    clipped = subsample.on_fewer_points(_MOST_POINTS).winsorised(gram)
    ridge = SpectralRidge.of_gram(gram, clipped.inputs.weights)
    return typical_size(clipped.Y - clipped.left_out(ridge))


def scored(
    subsample: Subsample, learned: LearnedKernel, transforms: Sequence[str | None]
) -> LearnedKernel:
    """A kernel with its errors in kernel ridge regression, measured in Y's units.

    It takes the first of the ``transforms``, unless another is clearly better.
    """
    subsample = subsample.on_fewer_points(_MOST_POINTS)
    ridge = subsample.ridge(learned.kernel.with_gamma(learned.gamma))
    found = []
    for name in dict.fromkeys(transforms):
        predicted = TRANSFORMS[name].inverse(subsample.transformed(name).left_out(ridge))
        residuals = subsample.Y - np.minimum(predicted, 1e50)  # the square must not overflow
        errors = ridge.weights * (residuals**2 @ subsample.measure)
        by_unit = np.bincount(subsample.holdout.codes, errors)
        found.append(replace(learned, transform=name, errors=by_unit))
    best = min(found, key=lambda each: each.error)
    margin = max(best.standard_error(found[0]), _TRANSFORM_GAIN * best.error)
    return best if found[0].error - best.error > margin else found[0]


def simplest(subsample: Subsample, learned: LearnedKernel, preferred: str | None) -> LearnedKernel:
    """The simplest that ties with the best: linear, wide, learned around a line, or as learned.

    A tie is within a standard error, which is large where a few extreme curves decide. The kernel
    around a line gives up no shape, so it is allowed two. Few curves cannot show a tie, and then
    a simpler kernel must win by two. Each is tried under the ``preferred`` transform too.
    """
    # Halfway between the learned weights and even ones, so that no variable is lost by chance.
    even = 1 / len(learned.relevance)
    weights = {v.name: rounded((share + even) / 2) for v, share in learned.relevance.items()}
    line = replace(learned, kernel=Linear().weighted(weights), gamma=1.0)
    wide = replace(learned, kernel=Gaussian(1).weighted(weights), gamma=_WIDE)
    transforms = [preferred, learned.transform]
    simpler = [scored(subsample, each, transforms) for each in (line, wide)]
    if simpler[0].error < _NEARLY_LINEAR * learned.error:
        # Beyond the training inputs only a line goes on, so it should carry all that it can.
        bent = replace(learned, kernel=line.kernel + _BEND * learned.kernel)
        simpler.append(scored(subsample, bent, transforms))
    few = len(subsample.Y) < FEW_CURVES
    best = learned if few else min(*simpler, learned, key=lambda each: each.error)
    # With more curves than these to fit, a flexible kernel risks less.
    optimism = _TIE * best.error / np.sqrt(subsample.thinning)
    for each, allowed in zip(simpler, (1, 1, 2), strict=False):
        uncertain = each.standard_error(best)
        if each.error - best.error < (-2 * uncertain if few else allowed * uncertain + optimism):
            return each
    return learned
