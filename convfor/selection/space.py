"""What is searched: the user's candidates, and lattices in the data's own scales for the rest."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..estimator import FunctionalRegressor
from ..estimator.assembly import check_parameters
from ..estimator.training import Training
from ..functions.calculus import as_envelope
from ..kernels import has_width, make_kernel
from ..losses import Huber, usable_loss

TICKS = 4  # lattice points to a decade
Point = tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    """The values unit·10^(k / TICKS) of one parameter.

    A search goes wherever the score leads. ``low`` and ``high`` only stop it where the model no
    longer changes, or arithmetic gives out.
    """

    unit: float
    start: int
    low: int
    high: int
    options: tuple[Any, ...] = ()  # if given, the ticks count these instead

    def value(self, tick: int) -> Any:
        """The parameter at a tick."""
        return self.options[tick] if self.options else self.unit * 10 ** (tick / TICKS)

    def clip(self, tick: int) -> int:
        """The nearest tick within the limits."""
        return max(self.low, min(self.high, tick))


@dataclass
class Space:
    """One combination of the user's candidates, and the axes that remain free."""

    model: FunctionalRegressor
    chosen: dict[str, Any]
    axes: dict[str, Axis] = field(default_factory=dict)

    def start(self, origin: dict[str, int]) -> Point:
        """The point nearest to some ticks; other axes are at their own start."""
        return tuple(axis.clip(origin.get(name, axis.start)) for name, axis in self.axes.items())

    def parameters(self, point: Point) -> dict[str, Any]:
        """The parameters at a point of the lattice."""
        values = {
            name: axis.value(tick)
            for (name, axis), tick in zip(self.axes.items(), point, strict=True)
        }
        if "kappa" in values:
            values["loss"] = Huber(values.pop("kappa"), self.model.loss.p)
        return self.chosen | values

    def candidate(self, point: Point) -> FunctionalRegressor:
        """An unfitted model with those parameters."""
        model = copy.copy(self.model)
        model.__dict__.update(
            {k: v for k, v in self.parameters(point).items() if k not in self.chosen}
        )
        return model

    def moves(self) -> list[Point]:
        """Steps along each axis, and along the valley in which a wider kernel needs a smaller λ."""
        steps = [{name: 1} for name in self.axes]
        if {"gamma", "lam"} <= self.axes.keys():
            steps.append({"gamma": 1, "lam": 1})
        return [
            tuple(sign * s.get(name, 0) for name in self.axes) for s in steps for sign in (-1, 1)
        ]


def make_space(
    model: FunctionalRegressor,
    chosen: dict[str, Any],
    free: set[str],
    data: Training,
    spread: float,
    threshold: Axis | None,
) -> Space:
    """Lay axes for the ``free`` parameters of a model. ``spread`` is the size of Y."""
    check_parameters(model)
    axes = {}
    if "gamma" in free and has_width(model.kernel):
        unit = make_kernel(model.kernel, None, data.X, data.weights.curves).gamma  # type: ignore
        axes["gamma"] = Axis(unit, -TICKS // 2, -4 * TICKS, 3 * TICKS)
    if "output_gamma" in free and has_width(model.output_kernel) and len(data.points) > 1:
        axes["output_gamma"] = _output_width(model.output_kernel, data)
    if "lam" in free:
        loss = usable_loss(model.loss)
        envelope = as_envelope(loss)
        unit = 1 / envelope.delta if envelope else loss.slope(spread) / spread
        unit = unit if 0 < unit < np.inf else 1.0
        if not has_width(model.kernel):
            unit *= data.input_gram(model.kernel, None, False).largest or 1.0
        axes["lam"] = Axis(unit, -4 * TICKS, -10 * TICKS, 4 * TICKS)
    if "fit_intercept" in free:
        # A pointwise median follows sharp common features, but it is as rough as the noise.
        axes["fit_intercept"] = Axis(1, 0, 0, 1, options=(True, "constant"))
    if "kappa" in free and threshold:
        axes["kappa"] = threshold
    return Space(model, chosen, axes)


def threshold_axis(spread: float, start: float, low: float, high: float) -> Axis:
    """Thresholds κ between two limits, on a lattice that only the data's spread fixes."""
    return Axis(spread, *(round(TICKS * np.log10(value / spread)) for value in (start, low, high)))


def _output_width(kernel: str, data: Training) -> Axis:
    """No narrower than the spacing of the locations: between them it would predict nothing."""
    unit = make_kernel(kernel, None, data.points, data.point_weights, "output_").gamma  # type: ignore
    probes = data.points[:: 1 + len(data.points) // 1000]
    spacing = np.median(KDTree(data.points).query(probes, k=2)[0][:, 1])
    reach = unit * spacing ** (1 if kernel == "laplacian" else 2)
    high = int(min(4 * TICKS, -TICKS * np.log10(max(reach, 1e-300)) + 1e-6))
    return Axis(unit, min(TICKS, high), min(-3 * TICKS, high), high)
