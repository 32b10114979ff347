"""What sums and infimal convolutions share: their normal form, equality and notation."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ...numerics import Array
from ..base import ConvexFunction
from ..conic import Form, Split
from ..notation import Style


@dataclass(frozen=True, init=False)
class Operation(ConvexFunction):
    """An associative, commutative operation on functions.

    What takes a walk through the terms is worked out once, when it is first asked for. Otherwise
    each level of a nested expression would multiply the cost of the one below.
    """

    terms: tuple[ConvexFunction, ...]

    neutral: ClassVar[ConvexFunction]
    absorbing: ClassVar[ConvexFunction]
    symbols: ClassVar[dict[str, str]]

    def __init__(self, *terms: ConvexFunction) -> None:
        if len(terms) < 2 or not all(isinstance(term, ConvexFunction) for term in terms):
            raise TypeError(
                f"{type(self).__name__} takes two or more convex functions, got {terms!r}."
            )
        levels = {term.quantile for term in terms} - {None}
        vars(self).update(
            terms=terms,
            separable=all(term.separable for term in terms),
            radial=all(term.radial for term in terms),
            indicator=all(term.indicator for term in terms),
            degree=1 if all(term.homogeneity == 1 for term in terms) else None,
            located=any(term.located for term in terms),
            quantile=levels.pop() if len(levels) == 1 else None,
        )

    @staticmethod
    @abstractmethod
    def _merge(f: ConvexFunction, g: ConvexFunction) -> ConvexFunction | None:
        """The operation on two like terms, as one term."""

    @staticmethod
    @abstractmethod
    def _dual() -> type[Operation]:
        """The operation that the conjugate is."""

    @classmethod
    def of(cls, terms: Iterable[ConvexFunction]) -> ConvexFunction:
        """The normal form of the operation on any number of simplified terms."""
        kept: list[ConvexFunction] = []
        for term in terms:
            for part in term.terms if isinstance(term, cls) else [term]:
                for k, other in enumerate(kept):
                    if (merged := cls._merge(other, part)) is not None:
                        kept[k] = merged
                        break
                else:
                    kept.append(part)
        if any(term.matches(cls.absorbing) for term in kept):
            return cls.absorbing
        kept = [term for term in kept if not term.matches(cls.neutral)] or [cls.neutral]
        if len(kept) == 1:
            return kept[0]
        result = cls(*kept)
        vars(result).update(_normal=None)
        return result

    @cached_property
    def _normal(self) -> ConvexFunction | None:
        """The normal form, or None if this is one."""
        return self.of(term.simplify() for term in self.terms)

    def simplify(self) -> ConvexFunction:
        return self if self._normal is None else self._normal

    @cached_property
    def _conjugate(self) -> ConvexFunction:
        return self._dual().of(term.conjugate().simplify() for term in self.terms)

    def conjugate(self) -> ConvexFunction:
        return self._conjugate

    def mapped(self, change: Callable[[ConvexFunction], ConvexFunction]) -> ConvexFunction:
        terms = [change(term) for term in self.terms]
        same = all(new is old for new, old in zip(terms, self.terms, strict=True))
        return self if same else type(self)(*terms)

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        if factor == stretch == 1:
            return self
        return self.mapped(lambda term: term.rescaled(factor, stretch))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.terms

    def _with_splits(self, split: Split | None) -> list[tuple[ConvexFunction, Any]]:
        parts = split.parts if split and split.parts else [None] * len(self.terms)
        return list(zip(self.terms, parts, strict=True))

    def children(self) -> tuple[ConvexFunction, ...]:
        return self.terms

    def conic(self, R: Any, mu: Array) -> Any:
        form = self.form(R, mu)
        return form.value, form.constraints

    def _total(self, R: Any, arguments: list[Any], mu: Array) -> Form:
        parts = [term.form(part, mu) for term, part in zip(self.terms, arguments, strict=True)]
        constraints = [constraint for part in parts for constraint in part.constraints]
        return Form(R, sum(part.value for part in parts), constraints, parts)

    def matches(self, other: ConvexFunction) -> bool:
        if type(other) is not type(self) or len(other.terms) != len(self.terms):
            return False
        unmatched = list(other.terms)
        for term in self.terms:
            twins = [k for k, candidate in enumerate(unmatched) if term.matches(candidate)]
            if not twins:
                return False
            del unmatched[twins[0]]
        return True

    def written(self, style: Style) -> str:
        return self.symbols[style].join(
            term.written(style) if type(term) is type(self) else term.operand(style)
            for term in self.terms
        )

    def operand(self, style: Style) -> str:
        return f"({self.written(style)})"
