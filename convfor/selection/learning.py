"""What is learned in closed form before the search: the kernel, and the scale to fit Y on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..holdout import Holdout
from ..kernels import Kernel
from ..linalg.ridge import SpectralRidge
from ..numerics import Array
from ..tables.sample import Sample
from ..transforms import TRANSFORMS
from ..variables import guess_from_values
from .evidence import KernelFamily
from .progress import ProgressBar
from .subsample import Subsample

_FIRST_CURVES = 300  # these settle the variables and the transform, and more refine the weights
_STEPS = 8, 16, 4  # to find the relevant variables, to weigh them, and then on all curves
_TRANSFORM_GAIN = 0.01  # a transform biases the mean, so it must lower the error by this share


@dataclass(frozen=True)
class LearnedKernel:
    """A member of a family of kernels, and the name of a transform."""

    family: KernelFamily
    logarithms: Array
    transform: str | None

    @property
    def kernel(self) -> tuple[Kernel, float]:
        """The kernel, and its ``gamma``."""
        return self.family.kernel(self.logarithms)

    @property
    def subsample(self) -> Subsample:
        """The first curves that it was learned from, after the transform."""
        subsample = self.family.subsample
        return replace(subsample, Y=transformed(subsample.Y, self.transform))


def learn(
    sample: Sample,
    holdout: Holdout,
    most_curves: int,
    transforms: list[str | None],
    clean: bool,
    progress: ProgressBar,
) -> LearnedKernel:
    """Learn a kernel and choose among transforms. Unless ``clean``, Y may hold outliers."""
    subsample, whole = (
        Subsample.of(sample, holdout, min(most_curves, n)) for n in (_FIRST_CURVES, most_curves)
    )
    readings = [sample.variables]
    if not sample.grouped:
        readings = guess_from_values(subsample.inputs.values, sample.variables)
    if not clean:
        families = (KernelFamily.of(each, readings[-1], len(each.Y)) for each in (subsample, whole))
        subsample, whole = (f.subsample.tamed(f.gram(f.prior)) for f in families)
    Y, found = transformed(subsample.Y, transforms[0]), []
    for variables in readings:
        family = KernelFamily.of(subsample, variables, len(whole.Y))
        estimate = family.learn(Y, family.start(), _STEPS[0], progress.advance)
        if len(variables) > 1:
            estimate = family.start(estimate.logarithms)
        found.append((family.learn(Y, estimate, _STEPS[1], progress.advance), family))
    estimate, family = min(found, key=lambda each: each[0].cost)
    name = _best_transform(subsample, family.gram(estimate.logarithms), transforms)
    if name != transforms[0] or len(whole.Y) > len(subsample.Y):
        larger, Y = (
            KernelFamily.of(whole, family.variables, len(whole.Y)),
            transformed(whole.Y, name),
        )
        estimate = larger.learn(Y, estimate, _STEPS[2], progress.advance)
    return LearnedKernel(family, estimate.logarithms, name)


def transformed(Y: Array, name: str | None) -> Array:
    """Completed curves on a scale. Interpolation may have taken some values below zero."""
    return TRANSFORMS[name](np.maximum(Y, 0)) if name else Y


def _best_transform(subsample: Subsample, gram: Array, names: list[str | None]) -> str | None:
    """The one of least held-out error in Y's own units."""
    if len(names) == 1:
        return names[0]
    ridge = SpectralRidge.of_gram(gram, subsample.inputs.weights)

    def error(name: str | None) -> float:
        predicted = subsample.left_out(ridge, transformed(subsample.Y, name))
        bounded = np.minimum(TRANSFORMS[name].inverse(predicted), 1e100)
        errors = ridge.weights @ (subsample.Y - bounded) ** 2
        return errors @ subsample.measure * (1 + _TRANSFORM_GAIN * bool(name))

    return min(names, key=error)
