"""The concurrent term: an output's dependence on what the input curves do at the same location."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from convfor.kernels.base import Kernel, KernelSum, ScaledKernel, Shifted
from convfor.kernels.points import NamedWeights, TrainingPoints, read_weights
from convfor.kernels.standard import Linear
from convfor.numerics import Array, check_count, check_number

_ZERO = 0 * Linear()  # what is left of a kernel that has only concurrent terms


@dataclass(frozen=True, repr=False)
class Concurrent(Kernel):
    """A term g(θ, x(θ), x(θ − lag)) that all locations θ share.

    Add it to an input kernel. It is not multiplied by the output kernel: g has the Matérn kernel
    with ν = 2.5, through ``n_components`` features. Scalars and categories enter g as they are.
    Each variable is scaled to a variance of 1 and multiplied by the root of its weight.

    An input curve is read at the location θ of Y. If their locations do not overlap for the most
    part, the input's first and last location are matched with those of Y.

    Parameters
    ----------
    weights : dict
        The weight of each variable that g sees. In an array, ``range(0, 24)`` names a curve.
    location : float, default=0.1
        The weight of θ itself.
    lag : float, default=0.08
        How far back g looks, as a share of the length of Y's domain.
    n_components : int, default=96
    centred : bool, default=False
        Subtract the term's mean along each curve, and so leave the curve's level to the other
        terms. An error that a whole curve shares then cannot pass for evidence at each point.

    Examples
    --------
    >>> import numpy as np
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Concurrent, Gaussian
    >>> X = np.random.default_rng(0).uniform(-1, 1, (60, 20))
    >>> model = FunctionalRegressor(kernel=Gaussian() + Concurrent({range(20): 1}), lam=1e-5)
    >>> model.fit(X[:30], X[:30] ** 2).score(X[30:], X[30:] ** 2) > 0.9
    True
    """

    weights: NamedWeights  # pairs, once they are checked
    location: float = 0.1
    lag: float = 0.08
    n_components: int = 96
    centred: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_weights(self.weights))
        check_number(self.location, "location")
        check_number(self.lag, "lag", -1, 1, ends="[]")
        check_count(self.n_components or 0, "n_components")

    def bind(self, points: TrainingPoints) -> Kernel:
        raise ValueError(
            f"{points.parameter} uses Concurrent where it has no meaning. Add it to the input "
            "kernel as a term of its own, as in kernel=Matern() + 0.1 * Concurrent({...})."
        )

    def __call__(self, points: Array, anchors: Array) -> Array:
        raise TypeError("Concurrent compares entries of Y, not inputs.")

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={getattr(self, name)!r}"
            for name in ("location", "lag", "n_components", "centred")
            if getattr(self, name) != getattr(Concurrent, name)
        )
        return f"Concurrent({dict(self.weights)!r}{options})"


def summands(kernel: Kernel) -> tuple[Kernel, list[tuple[float, Concurrent]]]:
    """Split a kernel into the part that compares inputs, and concurrent terms with factors."""
    if isinstance(kernel, Concurrent):
        return _ZERO, [(1.0, kernel)]
    additive = isinstance(kernel, (KernelSum, ScaledKernel, Shifted))
    parts = [summands(term) for term in kernel.terms] if additive else []
    concurrent = [term for _, terms in parts for term in terms]
    if not concurrent:
        return kernel, []
    rest = reduce(KernelSum.of, [part for part, _ in parts if part is not _ZERO] or [_ZERO])
    if isinstance(kernel, ScaledKernel):
        scaled = [(kernel.factor * factor, term) for factor, term in concurrent]
        return rest if rest is _ZERO else kernel.factor * rest, scaled
    return rest + kernel.constant if isinstance(kernel, Shifted) else rest, concurrent
