"""Matérn kernels, which allow a rougher dependence on the input than the Gaussian does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.kernels.base import bound_later
from convfor.kernels.radial import Radial
from convfor.numerics import Array


@dataclass(frozen=True)
class Matern(Radial):
    """The Matérn kernel of r = 2·√(νγ)·‖x − x'‖.

    It is e^(−r) for ν = 0.5, (1 + r)·e^(−r) for ν = 1.5, and (1 + r + r²/3)·e^(−r) for ν = 2.5.
    As ν grows it tends to ``Gaussian(gamma)``.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}, default=2.5
        The smoothness ν.
    gamma : float, optional
        γ > 0. By default one over the median non-zero squared distance.

    Examples
    --------
    >>> from convfor import FunctionalRegressor
    >>> from convfor.kernels import Matern
    >>> FunctionalRegressor(kernel=Matern(1.5)).fit([[0], [2]], [[1, 2], [3, 4]]).gamma_
    0.25
    """

    nu: float = 2.5
    gamma: float | None = None
    centre: Array = bound_later()

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}. Or use Gaussian().")
        super().__post_init__()

    def prepare(self, points: Array) -> Array:
        assert self.gamma is not None
        return (points - self.centre) * (2 * np.sqrt(self.nu * self.gamma))

    def profile(self, squares: Array) -> Array:
        r = np.sqrt(squares, out=squares)
        np.minimum(r, 200, out=r)  # subnormal numbers are slow
        factor = None if self.nu == 0.5 else 1 + (r if self.nu == 1.5 else r * (r * (1 / 3) + 1))
        values = np.exp(np.negative(r, out=r), out=r)
        return values if factor is None else np.multiply(values, factor, out=values)
