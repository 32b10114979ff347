"""The base class of all kernels, and the kernels that its operators and methods build."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Real
from typing import ClassVar, Self, cast

import numpy as np
from scipy.fft import dct

from convfor.data.variables import in_order
from convfor.kernels.points import BANDS, NamedWeights, TrainingPoints, read_weights
from convfor.numerics import Array, check_number, row_blocks


def bound_later() -> Array:
    """A field that `Kernel.bind` fills in. It is no part of the kernel's value."""
    return cast(Array, field(default=None, compare=False, repr=False))


class Kernel(ABC):
    """A kernel k(x, x'). Kernels are immutable values.

    ``k + l`` and ``k * l`` are their sum and product, where ``l`` may be a non-negative number.
    ``k.on(*names)`` reads only some variables, and ``k.weighted({name: weight})`` scales them.

    A fit first calls `bind`, which fills in what depends on the data. The result compares
    *prepared* points with *anchors*, the training points that a model keeps. A new kernel needs
    only ``__call__``; `Linear` and `Matern` in ``standard.py`` are the ones to copy.

    Examples
    --------
    >>> from convfor.kernels import Gaussian
    >>> 2 * Gaussian(0.5).on("temperature") + 1
    2 * Gaussian(gamma=0.5).on('temperature') + 1
    """

    terms: tuple[Kernel, ...] = ()  # the kernels that it is made of, whose traits it shares
    grid_only = False  # an output kernel of the columns' numbers, not of their locations

    __array_ufunc__ = None  # NumPy scalars then leave `c * k` to __rmul__

    @property
    def positive(self) -> bool:
        """Whether it is positive semidefinite by construction, and so needs no check."""
        return all(term.positive for term in self.terms)

    @property
    def has_width(self) -> bool:
        """Whether it reads ``gamma``."""
        return any(term.has_width for term in self.terms)

    @property
    def linear(self) -> bool:
        """Whether its functions are affine in x."""
        return bool(self.terms) and all(term.linear for term in self.terms)

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return KernelSum.of(self, other)
        return Shifted(self, float(other)) if isinstance(other, Real) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return KernelProduct.of(self, other)
        return ScaledKernel(self, float(other)) if isinstance(other, Real) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def on(self, *variables: Hashable) -> Kernel:
        """The kernel of these variables alone; in a plain array, of the columns so numbered.

        Examples
        --------
        >>> from convfor.kernels import Linear, Matern
        >>> Matern(gamma=2).on("temperature", "wind") + Linear().on("day")
        Matern(nu=2.5, gamma=2).on('temperature', 'wind') + Linear().on('day')
        """
        return OnVariables(self, variables)

    def weighted(self, weights: NamedWeights) -> Kernel:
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
        return WeightedKernel(self, weights)

    def with_gamma(self, gamma: float) -> Kernel:
        """The kernel with ``gamma`` for each width that is None, and as a factor on the others."""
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


def _operand(kernel: Kernel, of_method: bool = False) -> str:
    """The repr, in brackets if it needs them in a product, or before the call of a method."""
    loose = (Shifted, ScaledKernel, _Combination) if of_method else (Shifted, KernelSum)
    return f"({kernel!r})" if isinstance(kernel, loose) else repr(kernel)


@dataclass(frozen=True, repr=False)
class _Wrapper(Kernel):
    """A kernel that wraps one other. It passes on every call that a subclass does not override."""

    kernel: Kernel

    @property
    def terms(self) -> tuple[Kernel, ...]:  # type: ignore[override]
        return (self.kernel,)

    def with_gamma(self, gamma: float) -> Kernel:
        return replace(self, kernel=self.kernel.with_gamma(gamma))

    def bind(self, points: TrainingPoints) -> Kernel:
        return replace(self, kernel=self.kernel.bind(points))

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(points)

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        return self.kernel.features(points)

    def anchors(self, points: Array, rows: Array) -> Array:
        return self.kernel.anchors(points, rows)

    def restricted(self, rows: Array) -> Kernel:
        return replace(self, kernel=self.kernel.restricted(rows))


@dataclass(frozen=True, repr=False)
class Shifted(_Wrapper):
    """k + c. With c = 1, a fit can correct its intercept."""

    constant: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.constant, "A number added to a kernel")

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors) + self.constant

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points) + self.constant

    def features(self, points: Array) -> Array | None:
        inner = self.kernel.features(points)
        return None if inner is None else np.c_[inner, np.full(len(inner), np.sqrt(self.constant))]

    def __repr__(self) -> str:
        return f"{self.kernel!r} + {self.constant:.15g}"


@dataclass(frozen=True, repr=False)
class ScaledKernel(_Wrapper):
    """c·k."""

    factor: float

    def __post_init__(self) -> None:
        check_number(self.factor, "The factor of a kernel")

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors) * self.factor

    def diagonal(self, points: Array) -> Array:
        return self.factor * self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        inner = self.kernel.features(points)
        return None if inner is None else np.sqrt(self.factor) * inner

    def __repr__(self) -> str:
        return f"{self.factor:.15g} * {_operand(self.kernel)}"


@dataclass(frozen=True, repr=False)
class OnVariables(_Wrapper):
    """A kernel that reads only some variables."""

    names: tuple[Hashable, ...]
    columns: tuple[int, ...] = field(default=(), compare=False)  # filled in by `bind`

    def bind(self, points: TrainingPoints) -> Kernel:
        columns, variables = points.select(self.names or [None])
        part = replace(points, values=points.values[:, columns], variables=variables)
        return OnVariables(self.kernel.bind(part), self.names, tuple(columns))

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(points[:, self.columns])

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, True)}.on({', '.join(map(repr, self.names))})"


@dataclass(frozen=True, repr=False)
class WeightedKernel(_Wrapper):
    """A kernel of the variables √w_v·(x_v − mean) / σ_v, with σ_v² the total variance of x_v."""

    weights: NamedWeights  # pairs of a name and its weight, once they are checked
    # `bind` fills in the rest. These three have an entry for each column that is read.
    columns: Array = bound_later()
    centre: Array = bound_later()
    factors: Array = bound_later()
    curves: tuple[tuple[int, int], ...] = field(default=(), compare=False)  # read as cosines

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_weights(self.weights, banded=True))

    def bind(self, points: TrainingPoints) -> Kernel:
        weights = dict(self.weights)
        columns = np.concatenate([in_order(points.variable(name)) for name in weights])
        variables = points.select(list(weights))[1]
        factors = np.empty(len(columns))
        curves = []
        for variable, weight in zip(variables, weights.values(), strict=True):
            places = np.array(variable.columns)  # among the columns that are read
            if isinstance(weight, tuple):  # each cosine takes the weight of its band
                curves.append((variable.columns[0], variable.columns[-1] + 1))
                weight = np.take(weight, np.digitize(places - places[0], BANDS[len(weight)]))
            factors[places] = np.sqrt(weight) * points.unit_factor(columns[places])
        bound = replace(
            self,
            columns=columns,
            centre=points.mean[columns],
            factors=factors,
            curves=tuple(curves),
        )
        scaled = replace(points, values=bound._scaled(points.values), variables=variables)
        return replace(bound, kernel=self.kernel.bind(scaled))

    def _scaled(self, points: Array) -> Array:
        values = points[:, self.columns] - self.centre
        for start, stop in self.curves:
            values[:, start:stop] = dct(values[:, start:stop], norm="ortho")
        values *= self.factors
        return values

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(self._scaled(points))

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, True)}.weighted({dict(self.weights)!r})"


@dataclass(frozen=True, repr=False)
class _Combination(Kernel):
    """A sum or a product. A prepared point holds those of all terms, side by side."""

    terms: tuple[Kernel, ...]
    ends: tuple[int, ...] = field(default=(), compare=False)  # of each term's prepared columns

    operation: ClassVar[np.ufunc]

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        """The combination of some kernels, in which those of the same kind are flattened."""
        return cls(sum((k.terms if isinstance(k, cls) else (k,) for k in kernels), ()))

    def with_gamma(self, gamma: float) -> Kernel:
        return type(self)(tuple(term.with_gamma(gamma) for term in self.terms))

    def bind(self, points: TrainingPoints) -> Kernel:
        terms = tuple(term.bind(points) for term in self.terms)
        widths = [term.prepare(points.values[:1]).shape[1] for term in terms]
        return type(self)(terms, tuple(np.cumsum(widths).tolist()))

    def prepare(self, points: Array) -> Array:
        return np.hstack([term.prepare(points) for term in self.terms])

    def _parts(self) -> Iterator[tuple[Kernel, slice]]:
        """Each term, with its columns among those of a prepared point."""
        return zip(self.terms, map(slice, (0, *self.ends), self.ends), strict=True)

    def __call__(self, points: Array, anchors: Array) -> Array:
        tables = (term(points[:, part], anchors[:, part]) for term, part in self._parts())
        return reduce(lambda total, table: self.operation(total, table, out=total), tables)

    def diagonal(self, points: Array) -> Array:
        return self.operation.reduce([k.diagonal(points[:, part]) for k, part in self._parts()])


class KernelSum(_Combination):
    """k + l: the effects of the terms add up."""

    operation = np.add

    def features(self, points: Array) -> Array | None:
        tables = [term.features(points[:, part]) for term, part in self._parts()]
        return None if any(table is None for table in tables) else np.hstack(cast(list, tables))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


class KernelProduct(_Combination):
    """k·l: the terms interact."""

    operation = np.multiply
    linear = False

    def __repr__(self) -> str:
        return " * ".join(map(_operand, self.terms))
