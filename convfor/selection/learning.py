"""What is learned in closed form before the search: the kernel, and the scale to fit Y on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..kernels import Kernel
from ..numerics import Array
from ..tables.sample import Sample
from ..transforms import TRANSFORMS
from ..variables import Variable
from .evidence import Family
from .grouping import groupings
from .overview import Overview
from .progress import Progress

_FIRST_CURVES = 300  # these settle the variables and the transform, and more refine the weights
_STEPS = 8, 16, 4  # to find the relevant variables, to weigh them, and then on all curves
_TRANSFORM_GAIN = 0.01  # a transform biases the mean, so it must lower the error by this share


@dataclass(frozen=True)
class Learned:
    """A member of a family of kernels, and the name of a transform."""

    family: Family
    logarithms: Array
    transform: str | None

    @property
    def kernel(self) -> tuple[Kernel, float]:
        """The kernel, and its ``gamma``."""
        return self.family.kernel(self.logarithms)

    @property
    def overview(self) -> Overview:
        """The first curves that it was learned from, after the transform."""
        overview = self.family.overview
        return replace(overview, Y=transformed(overview.Y, self.transform))


def learn(
    sample: Sample,
    most_curves: int,
    transforms: list[str | None],
    clean: bool,
    progress: Progress,
) -> Learned:
    """Learn a kernel and choose among transforms. Unless ``clean``, Y may hold outliers."""
    overview, whole = (
        Overview.of(sample, min(most_curves, n)) for n in (_FIRST_CURVES, most_curves)
    )
    readings = [sample.variables] if sample.grouped else groupings(overview.inputs)
    if not clean:
        overview, whole = (_tamed(each, readings[-1]) for each in (overview, whole))
    Y, found = transformed(overview.Y, transforms[0]), []
    for variables in readings:
        family = Family.of(overview, variables, len(whole.Y))
        estimate = family.learn(Y, family.start(), _STEPS[0], progress.advance)
        if len(variables) > 1:
            estimate = family.start(estimate.logarithms)
        found.append((family.learn(Y, estimate, _STEPS[1], progress.advance), family))
    estimate, family = min(found, key=lambda each: each[0].cost)
    name = _best_transform(overview, family.gram(estimate.logarithms), transforms)
    if name != transforms[0] or len(whole.Y) > len(overview.Y):
        larger, Y = Family.of(whole, family.variables, len(whole.Y)), transformed(whole.Y, name)
        estimate = larger.learn(Y, estimate, _STEPS[2], progress.advance)
    return Learned(family, estimate.logarithms, name)


def _tamed(overview: Overview, variables: tuple[Variable, ...]) -> Overview:
    family = Family.of(overview, variables, len(overview.Y))
    return overview.tamed(family.gram(family.prior))


def transformed(Y: Array, name: str | None) -> Array:
    """Completed curves on a scale. Interpolation may have taken some values below zero."""
    return TRANSFORMS[name](np.maximum(Y, 0)) if name else Y


def _best_transform(overview: Overview, gram: Array, names: list[str | None]) -> str | None:
    """The one of least leave-one-out error in Y's own units."""
    if len(names) == 1:
        return names[0]
    eigenpairs = overview.diagonalise(gram)

    def error(name: str | None) -> float:
        predicted = overview.left_out(eigenpairs, transformed(overview.Y, name))
        bounded = np.minimum(TRANSFORMS[name].inverse(predicted), 1e100)
        return overview.error(bounded) * (1 + _TRANSFORM_GAIN * bool(name))

    return min(names, key=error)
