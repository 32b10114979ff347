"""What is searched: the user's candidates, and lattices in the data's own scales for the rest."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from convfor.fit.linalg.gram import Gram
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.convolution import as_envelope
from convfor.functions.losses import Huber
from convfor.kernels.base import Kernel
from convfor.kernels.given import Named
from convfor.kernels.points import TrainingPoints
from convfor.tuned.search.results import Trial

TICKS = 4  # lattice points to a decade
STEP = 2  # ticks in one move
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
    options: tuple[float | str, ...] = ()  # if given, the ticks count these instead

    def value(self, tick: int) -> float | str:
        """The parameter at a tick."""
        return self.options[tick] if self.options else self.unit * 10 ** (tick / TICKS)

    def clip(self, tick: int) -> int:
        """The nearest tick within the limits."""
        return max(self.low, min(self.high, tick))


@dataclass
class Space:
    """One combination of the user's candidates, and the axes that remain free."""

    recipe: Recipe
    chosen: dict[str, object]
    axes: dict[str, Axis] = field(default_factory=dict)

    def start(self, origin: dict[str, int]) -> Point:
        """The point nearest to some ticks; other axes are at their own start."""
        return tuple(axis.clip(origin.get(name, axis.start)) for name, axis in self.axes.items())

    def moved(self, point: Point, move: Point) -> Point:
        """The point after a move, within the limits."""
        steps = zip(self.axes.values(), point, move, strict=True)
        return tuple(axis.clip(k + d * (1 if axis.options else STEP)) for axis, k, d in steps)

    def candidate(self, point: Point) -> Trial:
        """The candidate at a point of the lattice, yet to be scored."""
        ticks = dict(zip(self.axes, point, strict=True))
        values = {name: self.axes[name].value(tick) for name, tick in ticks.items()}
        if "kappa" in values:
            values["loss"] = Huber(values.pop("kappa"), self.recipe.loss.p)  # type: ignore
        recipe = self.recipe.updated(**values)
        return Trial(recipe, self.chosen | values, ticks, np.empty(0), np.nan)

    def recipe_at(self, ticks: dict[str, int]) -> Recipe:
        """The recipe at the point nearest to some ticks."""
        return self.candidate(self.start(ticks)).recipe

    def moves(self) -> list[list[Point]]:
        """Steps both ways along each axis in turn. A new ``gamma`` costs most, so it comes last.

        With it go steps along the valley in which a wider kernel needs a smaller λ. The intercept
        comes first: gaps make a pointwise one rough, and a narrow output kernel would undo that.
        """
        names = sorted(self.axes, key=lambda name: name != "fit_intercept")
        groups = [[{name}] for name in names if name != "gamma"]
        if "gamma" in self.axes:
            groups.append([{"gamma"}, {"gamma", "lam"}])
        steps = [[np.isin(list(self.axes), list(step)) for step in group] for group in groups]
        return [[tuple((sign * s).tolist()) for s in group for sign in (-1, 1)] for group in steps]


def make_space(
    recipe: Recipe,
    chosen: dict[str, object],
    free: set[str],
    data: TrainingSet,
    spread: float,
    known: dict[str, Axis],
) -> Space:
    """Lay axes for the ``free`` parameters beside those ``known``. ``spread`` is Y's size."""
    axes = {}
    if "gamma" in free - known.keys() and recipe.kernel.has_width:
        unit = _usual_gamma(recipe.kernel, data.inputs)
        axes["gamma"] = Axis(unit, -TICKS // 2, -4 * TICKS, 3 * TICKS)
    if "output_gamma" in free and recipe.output_kernel.has_width and len(data.points) > 1:
        axes["output_gamma"] = _output_width(recipe.output_kernel, data)
    if "lam" in free:
        loss = recipe.simplified_loss
        envelope = as_envelope(loss)
        unit = 1 / envelope.delta if envelope else loss.slope(spread) / spread
        if loss.likelihood:  # its curvature is the variance at the mean
            unit *= float(loss.likelihood.variance(np.nanmean(data.Y)))
        unit = unit if 0 < unit < np.inf else 1.0
        if not recipe.kernel.has_width and "gamma" not in known:  # else its diagonal is about 1
            kernel = recipe.separable.bind(data.inputs)
            unit *= Gram(kernel, data.X, data.weights.curves, "kernel").largest or 1.0
        axes["lam"] = Axis(unit, -4 * TICKS, -10 * TICKS, 4 * TICKS)
    if "fit_intercept" in free:
        # A pointwise median follows sharp common features, but it is as rough as the noise.
        axes["fit_intercept"] = Axis(1, 0, 0, 1, options=(True, "constant"))
    return Space(recipe, chosen, axes | known)


def threshold_axis(spread: float, scale: float | None) -> Axis:
    """Huber's thresholds κ, for curves of size ``spread`` and clean residuals of size ``scale``."""
    if not scale:
        return Axis(spread, -1, -2 * TICKS, TICKS)
    # The largest is beyond every residual, so that the loss is the square.
    options = tuple(scale * share for share in (0.25, 0.5, 1, 2, 100))
    return Axis(1, len(options) - 1, 0, len(options) - 1, options)


def _usual_gamma(kernel: Kernel, points: TrainingPoints) -> float:
    """The default width of a kernel that leaves it open; other kernels take gamma as a factor."""
    return 1.0 if getattr(kernel, "gamma", 1.0) else kernel.bind(points).gamma  # type: ignore


def _output_width(kernel: Kernel, data: TrainingSet) -> Axis:
    """No narrower than the spacing of the locations: between them it would predict nothing."""
    unit = _usual_gamma(kernel, data.locations)
    probes = data.points[:: 1 + len(data.points) // 1000]
    spacing = np.median(KDTree(data.points).query(probes, k=2)[0][:, 1])
    reach = unit * spacing ** (1 if kernel == Named("laplacian") else 2)
    high = int(min(4 * TICKS, -TICKS * np.log10(max(reach, 1e-300)) + 1e-6))
    return Axis(unit, min(TICKS, high), min(-3 * TICKS, high), high)
