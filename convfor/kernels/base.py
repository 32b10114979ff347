"""The base class of all kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from ..numerics import Array, row_blocks
from ..variables import Variable

if TYPE_CHECKING:
    from .concurrent import Concurrent

Parts = tuple["Kernel | None", tuple[tuple[float, "Concurrent"], ...]]


@dataclass(frozen=True, eq=False)
class TrainingPoints:
    """The inputs, or the locations, that a kernel is bound to."""

    values: Array  # one point a row
    weights: Array
    parameter: str  # "kernel" or "output_kernel", for errors
    variables: tuple[Variable, ...] = ()
    ids: Array | None = None  # each point's position in the user's table

    @property
    def mean(self) -> Array:
        """The weighted mean point."""
        return self.weights @ self.values / self.weights.sum()

    def variable(self, name: Hashable) -> Variable:
        """The variable of that name. A ``range`` stands for the columns at those positions."""
        if isinstance(name, range) and name and 0 <= min(name) <= max(name) < self.values.shape[1]:
            return Variable(name, tuple(name))
        for variable in self.variables:
            if variable.name == name:
                return variable
        raise ValueError(
            f"{self.parameter} names the variable {name!r}, but the data has only "
            f"{[v.name for v in self.variables[:20]]}. Name one of these, or pass variables=."
        )

    def select(self, names: Sequence[Hashable]) -> tuple[list[int], tuple[Variable, ...]]:
        """The columns of some variables, and the variables of a table of those columns alone."""
        columns: list[int] = []
        chosen = []
        for variable in map(self.variable, names):
            places = range(len(columns), len(columns) + len(variable.columns))
            chosen.append(replace(variable, columns=tuple(places)))
            columns += variable.columns
        return columns, tuple(chosen)


class Kernel(ABC):
    """A kernel k(x, x'). Kernels are immutable values.

    ``k + l`` and ``k * l`` are their sum and product, where ``l`` may be a non-negative number.
    ``k.on(*names)`` reads only some variables, and ``k.weighted({name: weight})`` scales them.

    A fit first calls `bind`, which fills in what depends on the data. The result compares
    *prepared* points with *anchors*, the training points that a model keeps.

    Examples
    --------
    >>> from convfor.kernels import Gaussian
    >>> 2 * Gaussian(0.5).on("temperature") + 1
    2 * Gaussian(gamma=0.5).on('temperature') + 1
    """

    positive = True  # positive semidefinite by construction, so it needs no check
    has_width = False  # it reads ``gamma``
    linear = False  # its functions are affine in x
    grid_only = False  # an output kernel of the columns' numbers, not of their locations

    __array_ufunc__ = None  # NumPy scalars then leave `c * k` to __rmul__

    def __add__(self, other: Kernel | float) -> Kernel:
        from .algebra import Shifted, Sum

        if isinstance(other, Kernel):
            return Sum.of(self, other)
        return Shifted(self, float(other)) if isinstance(other, Real) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        from .algebra import Product, Scaled

        if isinstance(other, Kernel):
            return Product.of(self, other)
        return Scaled(float(other), self) if isinstance(other, Real) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def on(self, *variables: Hashable) -> Kernel:
        """The kernel of these variables alone; in a plain array, of the columns so numbered.

        Examples
        --------
        >>> from convfor.kernels import Linear, Matern
        >>> Matern(gamma=2).on("temperature", "wind") + Linear().on("day")
        Matern(nu=2.5, gamma=2).on('temperature', 'wind') + Linear().on('day')
        """
        from .algebra import OnVariables

        return OnVariables(self, variables)

    def weighted(self, weights: Mapping[Hashable, float | tuple[float, ...]]) -> Kernel:
        """The kernel of these variables, each centred and scaled to a total variance of its weight.

        The units of the variables then do not matter. In a plain array, a number names a column
        and ``range(0, 24)`` several columns that are scaled as one.

        A curve may have two weights. The first is for its outline, the part made of its six
        slowest cosines. The second is for the rest, its detail. With three, the curve's mean level
        has the first to itself.

        Examples
        --------
        >>> from convfor.kernels import Linear
        >>> Linear().weighted({range(0, 24): (1, 0.1), 24: 2})
        Linear().weighted({range(0, 24): (1.0, 0.1), 24: 2.0})
        """
        from .weighted import Weighted

        return Weighted(self, weights)

    def parts(self) -> Parts:
        """What is left without the concurrent terms, and each of these with its factor."""
        return self, ()

    def with_gamma(self, gamma: float) -> Kernel:
        """The kernel whose open widths are ``gamma``, and whose given ones are multiplied by it."""
        return self

    def bind(self, points: TrainingPoints) -> Kernel:
        """The kernel with all that it takes from the training points filled in."""
        return self

    # What a bound kernel does

    @abstractmethod
    def __call__(self, points: Array, anchors: Array) -> Array:
        """A new matrix with a row for each prepared point and a column for each anchor."""

    def prepare(self, points: Array) -> Array:
        """The points in the form that the other methods take."""
        return points

    def anchors(self, points: Array, rows: Array) -> Array:
        """Some of the prepared training points, as anchors."""
        return points[rows]

    def restricted(self, rows: Array) -> Kernel:
        """The kernel for which only these rows of the training points remain."""
        return self

    def diagonal(self, points: Array) -> Array:
        """k(x, x) for the prepared training points."""
        blocks = (np.arange(rows.start, rows.stop) for rows in row_blocks(len(points), 256))
        return np.concatenate([self.gram(points, rows).diagonal() for rows in blocks])

    def gram(self, points: Array, rows: Array) -> Array:
        """The Gram matrix of some of the prepared training points."""
        return self(points[rows], self.anchors(points, rows))

    def features(self, points: Array) -> Array | None:
        """φ(x) with k(x, x') = φ(x)·φ(x') for prepared points, if there are few such features."""
        return None

    def operand(self) -> str:
        """The repr, in brackets if it needs them inside a product."""
        return repr(self)
