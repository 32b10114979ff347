"""What is learned in closed form before the search: the kernel, and the scale to fit Y on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..kernels import Kernel
from ..numerics import Array
from ..tables.sample import Sample
from ..transforms import TRANSFORMS
from .evidence import Family, Parameters
from .grouping import groupings
from .overview import Overview
from .progress import Progress

_STEPS = 25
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
        """The curves that it was learned from, after the transform."""
        overview = self.family.overview
        return replace(overview, Y=transformed(overview.Y, self.transform))

    @property
    def relevance(self) -> Array:
        """Each variable's share of what the kernel varies by."""
        *weights, (a, b) = Parameters.of(self.logarithms)
        smooth, rough, linear = map(self.family.by_variable, weights)
        shares = a * smooth / (1 + smooth.sum()) + b * rough / (1 + rough.sum()) + linear
        return shares / (shares.sum() or 1.0)


def learn(
    sample: Sample,
    most_curves: int,
    transforms: list[str | None],
    clean: bool,
    progress: Progress,
) -> Learned:
    """Learn a kernel and choose among transforms. Unless ``clean``, Y may hold outliers."""
    overview = Overview.of(sample, most_curves)
    readings = [sample.variables] if sample.grouped else groupings(overview.inputs)
    if not clean:
        first = Family.of(overview, readings[-1])
        overview = overview.tamed(first.gram(first.prior))
    Y, found = transformed(overview.Y, transforms[0]), []
    for variables in readings:
        family = Family.of(overview, variables)
        found.append((*family.learn(Y, None, _STEPS, progress.advance), family))
    logarithms, _, family = min(found, key=lambda each: each[1])
    learned = Learned(family, logarithms, transforms[0])
    if len(transforms) > 1 and (name := _best_transform(learned, transforms)) != transforms[0]:
        Y = transformed(overview.Y, name)
        logarithms = family.learn(Y, logarithms, _STEPS // 3, progress.advance)[0]
        return replace(learned, logarithms=logarithms, transform=name)
    return learned


def transformed(Y: Array, name: str | None) -> Array:
    """Completed curves on a scale. Interpolation may have taken some values below zero."""
    return TRANSFORMS[name](np.maximum(Y, 0)) if name else Y


def _best_transform(learned: Learned, names: list[str | None]) -> str | None:
    """The one of least leave-one-out error in Y's own units."""
    overview = learned.family.overview
    eigenpairs = overview.diagonalise(learned.family.gram(learned.logarithms))

    def error(name: str | None) -> float:
        predicted = overview.left_out(eigenpairs, transformed(overview.Y, name))
        bounded = np.minimum(TRANSFORMS[name].inverse(predicted), 1e100)
        return overview.error(bounded) * (1 + _TRANSFORM_GAIN * bool(name))

    return min(names, key=error)
