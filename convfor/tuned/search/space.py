"""What is searched: a grid of values for each free parameter, in scales taken from the data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from convfor.fit.linalg.gram import Gram
from convfor.fit.recipe import Recipe, with_loss_fields
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.convolution import as_envelope
from convfor.kernels.base import Kernel
from convfor.kernels.given import Named
from convfor.kernels.points import TrainingPoints
from convfor.numerics import Array

DECADE = 4  # grid indices to a factor of ten
Point = dict[str, int]  # a grid index for each parameter; or a move, with a direction for some


@dataclass(frozen=True)
class Axis:
    """The values unit·10^(k / DECADE) of one parameter, at the grid indices k.

    A search goes wherever the score leads. ``low`` and ``high`` only stop it where the model no
    longer changes, or arithmetic gives out.
    """

    unit: float
    start: int
    low: int
    high: int
    step: int = 2  # grid indices in one move
    options: tuple[float | str, ...] = ()  # if given, the index picks one of these instead

    def value(self, index: int) -> float | str:
        """The parameter at a grid index."""
        return self.options[index] if self.options else self.unit * 10 ** (index / DECADE)


@dataclass(frozen=True)
class Trial:
    """A candidate and, once it is scored, its errors: infinite where a fit did not converge."""

    recipe: Recipe
    parameters: dict[str, Any]  # what the search chose, as `FunctionalRegressor` takes it
    point: Point
    errors: Array = field(default_factory=lambda: np.empty(0))  # one for each fold
    error: float = np.nan


@dataclass(frozen=True)
class Space:
    """One combination of the user's candidates, and an axis for each parameter that is free."""

    recipe: Recipe
    chosen: dict[str, Any]
    axes: dict[str, Axis]
    blanks: list[str]  # the axes that stand for a `Parameter` of the loss that has no value

    def candidate(self, near: Point) -> Trial:
        """The candidate nearest to some grid indices."""
        point = self.moved(near, {})
        values = {name: self.axes[name].value(index) for name, index in point.items()}
        changes = with_loss_fields(self.recipe.loss, dict(values))
        return Trial(self.recipe.updated(**changes), self.chosen | changes, point)

    def moved(self, point: Point, move: Point) -> Point:
        """The point after a move, within the limits. An axis that it lacks is at its start."""
        indices = {
            name: point.get(name, axis.start) + move.get(name, 0) * axis.step
            for name, axis in self.axes.items()
        }
        return {name: max(a.low, min(a.high, indices[name])) for name, a in self.axes.items()}

    def moves(self) -> list[list[Point]]:
        """Moves both ways along each axis in turn. Those of one list are tried together.

        The intercept comes first: gaps make a pointwise one rough, and a narrow output kernel
        would undo that. A new ``gamma`` costs most, so it comes last. With it go moves along the
        valley in which a wider kernel needs a smaller λ.
        """
        names = sorted(self.axes, key=lambda name: (name != "fit_intercept", name == "gamma"))
        moves = [[{name: -1}, {name: 1}] for name in names]
        if {"gamma", "lam"} <= self.axes.keys():
            moves[-1] += [{"gamma": sign, "lam": sign} for sign in (-1, 1)]
        if self.blanks and "lam" in self.axes:  # where a loss is linear, only weight / λ matters
            moves.append([dict.fromkeys(["lam", *self.blanks], sign) for sign in (-1, 1)])
        return moves


def model_axes(recipe: Recipe, free: set[str], data: TrainingSet, noise: float) -> dict[str, Axis]:
    """Axes for the ``free`` widths, λ and the intercept. ``noise`` is the size of a residual."""
    axes = {}
    # A learned kernel keeps its width: a search over that would follow the folds' noise.
    if "gamma" in free and "kernel" not in free and recipe.kernel.has_width:
        unit = _usual_gamma(recipe.kernel, data.inputs)
        axes["gamma"] = Axis(unit, -DECADE // 2, -4 * DECADE, 3 * DECADE)
    if "output_gamma" in free and recipe.output_kernel.has_width and len(data.points) > 1:
        axes["output_gamma"] = _output_width_axis(recipe.output_kernel, data)
    if "lam" in free:
        unit = _curvature(recipe, data, noise)
        if not (recipe.kernel.has_width or "kernel" in free):  # else its diagonal is about 1
            kernel = recipe.separable.bind(data.inputs)
            unit *= Gram(kernel, data.X, data.weights.curves, "kernel").largest or 1.0
        axes["lam"] = Axis(unit, -4 * DECADE, -10 * DECADE, 4 * DECADE)
    if "fit_intercept" in free:
        # A pointwise median follows sharp common features, but it is as rough as the noise.
        axes["fit_intercept"] = Axis(1, 0, 0, 1, step=1, options=(True, "constant"))
    return axes


def threshold_axis(spread: float, scale: float | None) -> Axis:
    """Huber's thresholds κ, for curves of size ``spread`` and clean residuals of size ``scale``."""
    if not scale:
        return Axis(spread, -1, -2 * DECADE, DECADE)
    # The largest is beyond every residual, so that the loss is the square.
    options = tuple(scale * share for share in (0.25, 0.5, 1, 2, 100))
    return Axis(1, len(options) - 1, 0, len(options) - 1, step=1, options=options)


def _curvature(recipe: Recipe, data: TrainingSet, noise: float) -> float:
    """Roughly the second derivative of the expected loss, which is the natural unit of λ."""
    loss = recipe.simplified_loss
    envelope = as_envelope(loss)
    curvature = 1 / envelope.delta if envelope else loss.slope(noise) / noise
    if loss.likelihood:  # its curvature is the information at the mean
        typical = loss.likelihood.finite_link(np.nanmean(data.Y))
        curvature *= float(loss.likelihood.information(typical))
    return curvature if 0 < curvature < np.inf else 1.0


def _usual_gamma(kernel: Kernel, points: TrainingPoints) -> float:
    """The default width of a kernel that leaves it open; other kernels take gamma as a factor."""
    return 1.0 if getattr(kernel, "gamma", 1.0) else kernel.bind(points).gamma  # type: ignore


def _output_width_axis(kernel: Kernel, data: TrainingSet) -> Axis:
    """Widths down to the spacing of the locations. A narrower kernel predicts nothing between."""
    unit = _usual_gamma(kernel, data.locations)
    probes = data.points[:: 1 + len(data.points) // 1000]
    spacing = np.median(KDTree(data.points).query(probes, k=2)[0][:, 1])
    # Between neighbours the kernel is exp(−exponent) at the index 0, and 1/e at the highest.
    exponent = unit * spacing ** (1 if kernel == Named("laplacian") else 2)
    high = int(min(4 * DECADE, -DECADE * np.log10(max(exponent, 1e-300)) + 1e-6))
    return Axis(unit, min(DECADE, high), min(-3 * DECADE, high), high)
