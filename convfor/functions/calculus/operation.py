"""What sums and infimal convolutions share: their normal form, equality and notation."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from convfor.functions.base import ConvexFunction, parameters_in
from convfor.functions.conic import Expression, Form, Split
from convfor.functions.node import Node, as_node
from convfor.functions.notation import OPERAND, Style
from convfor.functions.parameters import Parameter
from convfor.functions.traits import Traits
from convfor.numerics import Array


@dataclass(frozen=True, init=False)
class Operation(Node):
    """An associative, commutative operation on functions.

    What takes a walk through the terms is worked out once, when it is first asked for. Otherwise
    each level of a nested expression would multiply the cost of the one below.
    """

    terms: tuple[ConvexFunction, ...]  # as they were written

    neutral: ClassVar[Node]
    absorbing: ClassVar[Node]
    dual: ClassVar[type[Operation]]  # the operation that the conjugate is
    symbols: ClassVar[dict[str, str]]
    _binding = 0

    def __init__(self, *terms: ConvexFunction) -> None:
        if len(terms) < 2 or not all(isinstance(term, ConvexFunction) for term in terms):
            raise TypeError(
                f"{type(self).__name__} takes two or more convex functions, got {terms!r}."
            )
        vars(self).update(terms=terms)

    @cached_property
    def parts(self) -> tuple[Node, ...]:
        """The terms as nodes."""
        return tuple(map(as_node, self.terms))

    def _common_traits(self) -> Traits:
        """The traits that hold if they hold for every term."""
        each = [part.traits for part in self.parts]
        degrees = {traits.degree for traits in each}
        return Traits(
            separable=all(traits.separable for traits in each),
            radial=all(traits.radial for traits in each),
            symmetric=all(traits.symmetric for traits in each),
            degree=degrees.pop() if len(degrees) == 1 else None,
            indicator=all(traits.indicator for traits in each),
        )

    @staticmethod
    @abstractmethod
    def _merge(f: Node, g: Node) -> Node | None:
        """The operation on two like terms, as one term."""

    @classmethod
    def of(cls, terms: Iterable[Node]) -> Node:
        """The normal form of the operation on any number of simplified terms."""
        kept: list[Node] = []
        for term in terms:
            for part in term.parts if isinstance(term, cls) else [term]:
                for k, other in enumerate(kept):
                    if part._parameters or other._parameters:
                        continue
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
    def _normal(self) -> Node | None:
        """The normal form, or None if this is one."""
        return self.of(term.simplify() for term in self.parts)

    def simplify(self) -> Node:
        return self if self._normal is None else self._normal

    @cached_property
    def _conjugate(self) -> Node:
        return self.dual.of(term.conjugate().simplify() for term in self.parts)

    def conjugate(self) -> Node:
        return self._conjugate

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        terms = [change(term) for term in self.parts]
        same = all(new is old for new, old in zip(terms, self.parts, strict=True))
        return self if same else type(self)(*terms)

    def rescaled(self, factor: float, stretch: float = 1.0) -> Node:
        same = factor == stretch == 1
        return self if same else self.mapped(lambda term: term.rescaled(factor, stretch))

    @cached_property
    def _parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return parameters_in(self.terms)

    def _rebuilt(self, change: Callable[[object], object]) -> ConvexFunction:
        return type(self)(*map(change, self.terms))  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[type, tuple[ConvexFunction, ...]]:
        return type(self), self.terms

    def _with_splits(self, split: Split | None) -> list[tuple[Node, Split | None]]:
        parts = split.parts if split and split.parts else [None] * len(self.parts)
        return list(zip(self.parts, parts, strict=True))

    def children(self) -> tuple[Node, ...]:
        return self.parts

    def _total(self, R: Expression, arguments: list[Expression], mu: Array) -> Form:
        parts = [term.form(part, mu) for term, part in zip(self.parts, arguments, strict=True)]
        constraints = [constraint for part in parts for constraint in part.constraints]
        return Form(R, sum(part.value for part in parts), constraints, parts)

    def matches(self, other: Node) -> bool:
        if type(other) is not type(self) or len(other.parts) != len(self.parts):
            return False
        unmatched = list(other.parts)
        for term in self.parts:
            twins = [k for k, candidate in enumerate(unmatched) if term.matches(candidate)]
            if not twins:
                return False
            del unmatched[twins[0]]
        return True

    def _written(self, style: Style) -> str:
        return self.symbols[style].join(
            term._written(style) if type(term) is type(self) else term._within(style, OPERAND)
            for term in self.terms
        )
