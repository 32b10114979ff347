"""Kernels made of other kernels."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import ClassVar, Self

import numpy as np

from ..numerics import Array, check_number
from .base import Kernel, Parts, TrainingPoints
from .kinds import Linear


class Wrapper(Kernel):
    """A kernel that changes one other kernel a little."""

    kernel: Kernel

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.kernel.positive

    @property
    def has_width(self) -> bool:  # type: ignore[override]
        return self.kernel.has_width

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.kernel.linear

    def _around(self, kernel: Kernel) -> Self:
        return replace(self, kernel=kernel)  # type: ignore[type-var]

    def _receiver(self) -> str:
        """The repr of the inner kernel, as it must stand before the call of a method."""
        composite = isinstance(self.kernel, (Shifted, Scaled, _Combination))
        return f"({self.kernel!r})" if composite else repr(self.kernel)

    def with_gamma(self, gamma: float) -> Kernel:
        return self._around(self.kernel.with_gamma(gamma))

    def bind(self, points: TrainingPoints) -> Kernel:
        return self._around(self.kernel.bind(points))

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(points)

    def anchors(self, points: Array, rows: Array) -> Array:
        return self.kernel.anchors(points, rows)

    def restricted(self, rows: Array) -> Kernel:
        return self._around(self.kernel.restricted(rows))


@dataclass(frozen=True, repr=False)
class Shifted(Wrapper):
    """k + c. With c = 1, a fit can correct its intercept."""

    kernel: Kernel
    constant: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.constant, "A number added to a kernel")

    def __call__(self, points: Array, anchors: Array) -> Array:
        values = self.kernel(points, anchors)
        values += self.constant
        return values

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points) + self.constant

    def features(self, points: Array) -> Array | None:
        own = self.kernel.features(points)
        return None if own is None else np.c_[own, np.full(len(own), np.sqrt(self.constant))]

    def parts(self) -> Parts:
        own, concurrent = self.kernel.parts()
        return Shifted(own or ZERO, self.constant), concurrent

    def __repr__(self) -> str:
        return f"{self.kernel!r} + {self.constant:.15g}"

    def operand(self) -> str:
        return f"({self!r})"


@dataclass(frozen=True, repr=False)
class Scaled(Wrapper):
    """c·k."""

    factor: float
    kernel: Kernel

    def __post_init__(self) -> None:
        check_number(self.factor, "The factor of a kernel")

    def __call__(self, points: Array, anchors: Array) -> Array:
        values = self.kernel(points, anchors)
        values *= self.factor
        return values

    def diagonal(self, points: Array) -> Array:
        return self.factor * self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        own = self.kernel.features(points)
        return None if own is None else np.sqrt(self.factor) * own

    def parts(self) -> Parts:
        own, concurrent = self.kernel.parts()
        return own and self._around(own), tuple((self.factor * c, k) for c, k in concurrent)

    def __repr__(self) -> str:
        return f"{self.factor:.15g} * {self.kernel.operand()}"


ZERO = Scaled(0.0, Linear())


@dataclass(frozen=True, repr=False)
class OnVariables(Wrapper):
    """A kernel that reads only some variables."""

    kernel: Kernel
    names: tuple[Hashable, ...]
    columns: tuple[int, ...] = field(default=(), compare=False)  # filled in by `bind`

    def bind(self, points: TrainingPoints) -> Kernel:
        columns, variables = points.select(self.names or [None])
        part = replace(points, values=points.values[:, columns], variables=variables)
        return OnVariables(self.kernel.bind(part), self.names, tuple(columns))

    def prepare(self, points: Array) -> Array:
        return self.kernel.prepare(points[:, self.columns])

    def __call__(self, points: Array, anchors: Array) -> Array:
        return self.kernel(points, anchors)

    def diagonal(self, points: Array) -> Array:
        return self.kernel.diagonal(points)

    def features(self, points: Array) -> Array | None:
        return self.kernel.features(points)

    def __repr__(self) -> str:
        return f"{self._receiver()}.on({', '.join(map(repr, self.names))})"


@dataclass(frozen=True, repr=False)
class _Combination(Kernel):
    """A sum or a product. A prepared point holds those of all terms, side by side."""

    terms: tuple[Kernel, ...]
    ends: tuple[int, ...] = field(default=(), compare=False)  # of each term's prepared columns

    operation: ClassVar[np.ufunc]

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        return cls(sum((k.terms if isinstance(k, cls) else (k,) for k in kernels), ()))

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return all(term.positive for term in self.terms)

    @property
    def has_width(self) -> bool:  # type: ignore[override]
        return any(term.has_width for term in self.terms)

    def with_gamma(self, gamma: float) -> Kernel:
        return type(self)(tuple(term.with_gamma(gamma) for term in self.terms))

    def bind(self, points: TrainingPoints) -> Kernel:
        terms = tuple(term.bind(points) for term in self.terms)
        widths = [term.prepare(points.values[:1]).shape[1] for term in terms]
        return type(self)(terms, tuple(np.cumsum(widths).tolist()))

    def prepare(self, points: Array) -> Array:
        return np.hstack([term.prepare(points) for term in self.terms])

    def _parts(self) -> Iterator[tuple[Kernel, slice]]:
        return zip(self.terms, map(slice, (0, *self.ends), self.ends), strict=True)

    def __call__(self, points: Array, anchors: Array) -> Array:
        parts = (term(points[:, own], anchors[:, own]) for term, own in self._parts())
        return reduce(lambda total, part: self.operation(total, part, out=total), parts)

    def diagonal(self, points: Array) -> Array:
        return self.operation.reduce([term.diagonal(points[:, own]) for term, own in self._parts()])


class Sum(_Combination):
    """k + l: the effects of the terms add up."""

    operation = np.add

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return all(term.linear for term in self.terms)

    def features(self, points: Array) -> Array | None:
        parts = [term.features(points[:, own]) for term, own in self._parts()]
        known = [part for part in parts if part is not None]
        return np.hstack(known) if len(known) == len(parts) else None

    def parts(self) -> Parts:
        own, concurrent = zip(*(term.parts() for term in self.terms), strict=True)
        rest = [term for term in own if term]
        return reduce(Sum.of, rest) if rest else None, sum(concurrent, ())

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def operand(self) -> str:
        return f"({self!r})"


class Product(_Combination):
    """k·l: the terms interact."""

    operation = np.multiply

    def __repr__(self) -> str:
        return " * ".join(term.operand() for term in self.terms)
