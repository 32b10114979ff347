"""What is learned in closed form before the search: the kernel, and the scale to fit Y on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.data.variables import Variable, guess_from_values
from convfor.kernels.base import Kernel
from convfor.tuned.search.contest import contender, simplest
from convfor.tuned.search.evidence import KernelFamily
from convfor.tuned.search.progress import ProgressBar
from convfor.tuned.search.subsample import Subsample

_FIRST_CURVES = 300  # these settle the variables, and more refine the weights
_STEPS = 8, 16  # to find the relevant variables, and to weigh them
_REFINING = 4, 24  # the least and the most steps on more curves


@dataclass(frozen=True)
class LearnedKernel:
    """A kernel with a diagonal of about 1, and what was found along with it."""

    kernel: Kernel
    gamma: float
    transform: str | None
    relevance: dict[Variable, float]
    subsample: Subsample  # the first curves that it was learned from, after the transform


def learn(
    sample: Sample,
    holdout: Holdout,
    most_curves: int,
    transforms: list[str | None],
    clean: bool,
    plain: bool,
    progress: ProgressBar,
) -> LearnedKernel:
    """Unless ``clean``, Y may hold outliers. With ``plain``, a plain kernel may win."""
    first, more = (
        Subsample.of(sample, holdout, min(most_curves, n)) for n in (_FIRST_CURVES, most_curves)
    )
    readings = [sample.variables]
    if not sample.grouped:
        readings = guess_from_values(first.inputs.values, sample.variables)
    if not clean:
        families = (KernelFamily.of(each, readings[-1], len(each.Y)) for each in (first, more))
        first, more = (f.subsample.tamed(f.gram(f.prior)) for f in families)
    Y, found = first.transformed(transforms[0]).Y, []
    for variables in readings:
        family = KernelFamily.of(first, variables, len(more.Y))
        estimate = family.learn(Y, family.start(), _STEPS[0], progress.advance)
        if len(variables) > 1:
            estimate = family.start(estimate.logarithms)
        found.append((family.learn(Y, estimate, _STEPS[1], progress.advance), family))
    estimate, family = min(found, key=lambda each: each[0].cost)

    learned = contender(more, *family.kernel(estimate.logarithms), transforms)
    relevance = family.relevance(estimate.logarithms)
    winner = simplest(more, learned, relevance, transforms[0]) if plain else learned
    kernel, gamma, name, _ = winner
    if winner is learned and (name != transforms[0] or len(more.Y) > len(first.Y)):
        # The longer the fits to come will take, the more steps are worth their time.
        steps = int(np.clip(_REFINING[0] * (more.thinning - 1) ** 2, *_REFINING))
        larger = KernelFamily.of(more, family.variables, len(more.Y))
        estimate = larger.learn(more.transformed(name).Y, estimate, steps, progress.advance)
        kernel, gamma = family.kernel(estimate.logarithms)
        relevance = family.relevance(estimate.logarithms)
    return LearnedKernel(kernel, gamma, name, relevance, first.transformed(name))
