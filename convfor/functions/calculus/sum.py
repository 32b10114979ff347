"""The sum of functions, and the normal form that it shares with the infimal convolution."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np

from convfor.functions.atoms.norms import ORIGIN, Ball
from convfor.functions.base import ConvexFunction, parameters_in, without_prox
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.conic import Expression, Form, Split
from convfor.functions.measure import agree, beyond_rounding, orthogonal_part, orthonormal
from convfor.functions.node import Node, as_node
from convfor.functions.notation import OPERAND, Style
from convfor.functions.parameters import Number, Parameter
from convfor.functions.proximal import project_box_and_ball
from convfor.functions.traits import Traits, joint_rates
from convfor.numerics import Array

_MAX_PASSES = 10  # of alternating projections

ProxRule = Callable[[Array, float, Array], Array]  # of the curves, the step and the measure


@dataclass(frozen=True, init=False)
class Operation(Node):
    """An associative, commutative operation on functions.

    Whatever has to visit all terms is cached. Otherwise each level of a nested expression would
    multiply the cost of the level below.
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

    @staticmethod
    @abstractmethod
    def _merge(f: Node, g: Node) -> Node | None:
        """The operation on two like terms, as one term."""

    @classmethod
    def of_terms(cls, terms: Iterable[Node]) -> Node:
        """The normal form of the operation on any number of simplified terms."""
        kept: list[Node] = []
        flattened = (term.parts if isinstance(term, cls) else [term] for term in terms)
        for part in chain.from_iterable(flattened):
            for k, other in enumerate(kept):
                # Which of two parameters is the larger is not known yet.
                merged = None if parameters_in([part, other]) else cls._merge(other, part)
                if merged is not None:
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
        # Mark the result as a normal form, so that `simplify` does not work through it again.
        vars(result).update(_normal=None)
        return result

    @cached_property
    def _normal(self) -> Node | None:
        """The normal form, or None if this is one."""
        return self.of_terms(term.simplify() for term in self.parts)

    def simplify(self) -> Node:
        return self if self._normal is None else self._normal

    @cached_property
    def _conjugate(self) -> Node:
        # (f □ g)* = f* + g*, and (f + g)* is the closure of f* □ g* (Rockafellar, Theorem 16.4).
        return self.dual.of_terms(term.conjugate().simplify() for term in self.parts)

    def conjugate(self) -> Node:
        return self._conjugate

    def children(self) -> tuple[Node, ...]:
        return self.parts

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        terms = [change(term) for term in self.parts]
        unchanged = all(new is old for new, old in zip(terms, self.parts, strict=True))
        return self if unchanged else type(self)(*terms)

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        unchanged = factor == stretch == 1
        return self if unchanged else self.mapped(lambda term: term.rescaled(factor, stretch))

    @cached_property
    def _parameters(self) -> tuple[Parameter, ...]:
        return parameters_in(self.terms)

    def _rebuilt(self, change: Callable[[Any], Any]) -> Self:
        return type(self)(*map(change, self.terms))

    def __reduce__(self) -> tuple[type, tuple[ConvexFunction, ...]]:
        return type(self), self.terms  # without what is cached

    def _total(self, R: Expression, arguments: list[Expression], mu: Array) -> Form:
        """The form whose value is the sum of the terms, each at its argument."""
        parts = [term.form(part, mu) for term, part in zip(self.parts, arguments, strict=True)]
        constraints = [constraint for part in parts for constraint in part.constraints]
        return Form(R, sum(part.value for part in parts), constraints, parts)

    def matches(self, other: Node) -> bool:
        if type(other) is not type(self) or len(other.parts) != len(self.parts):
            return False
        unmatched = list(other.parts)
        for term in self.parts:
            equal = [k for k, candidate in enumerate(unmatched) if term.matches(candidate)]
            if not equal:
                return False
            del unmatched[equal[0]]
        return True

    def _written(self, style: Style) -> str:
        return self.symbols[style].join(
            term._written(style) if type(term) is type(self) else term._within(style, OPERAND)
            for term in self.terms
        )


def common_traits(each: list[Traits]) -> Traits:
    """The traits that a sum or a convolution has if each of its terms has them."""
    degrees = {traits.degree for traits in each}
    return Traits(
        separable=all(traits.separable for traits in each),
        radial=all(traits.radial for traits in each),
        degree=degrees.pop() if len(degrees) == 1 else None,
        indicator=all(traits.indicator for traits in each),
    )


class Sum(Operation):
    """The sum f + g of two or more terms, whose conjugate is the infimal convolution f* □ g*.

    Examples
    --------
    >>> from convfor import Norm, SquaredNorm
    >>> (SquaredNorm() + Norm(1)).conjugate()
    SquaredNorm() | Ball(inf)
    """

    neutral = ZERO
    absorbing = ORIGIN
    symbols = {"code": " + ", "text": " + ", "latex": " + "}

    @cached_property
    def traits(self) -> Traits:
        each = [part.traits for part in self.parts]
        return common_traits(each)._replace(
            finite=all(traits.finite for traits in each),
            interior=all(traits.solid for traits in each),
            rates=joint_rates([traits for traits in each if traits.rates != (0, 0)] or each, sum),
        )

    @staticmethod
    def _merge(f: Node, g: Node) -> Node | None:
        return f.merged(g)

    def value(self, R: Array, mu: Array) -> Array:
        return np.sum([term.value(R, mu) for term in self.parts], axis=0)

    @cached_property
    def _rule(self) -> ProxRule | None:
        return _prox_rule([term for term in self.parts if not term.curvature])

    @property
    def has_prox(self) -> bool:
        return self._rule is not None

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        if self._rule is None:
            raise without_prox(self)
        # Completing the square: a term (a/2)‖·‖² divides the point and the step by 1 + step·a.
        damping = 1 + step * sum(term.curvature for term in self.parts)
        return self._rule(R if np.all(damping == 1) else R / damping, step / damping, mu)

    def form(self, R: Expression, mu: Array) -> Form:
        return self._total(R, [R] * len(self.parts), mu)

    def null_space(self, mu: Array) -> list[Array]:
        # Keep the first term's directions that lie in the null spaces of all others.
        common = self.parts[0].null_space(mu)
        for term in self.parts[1:]:
            basis = orthonormal(term.null_space(mu) if common else [], mu)
            common = [q for q in common if agree(q - orthogonal_part(q, mu, basis), q).all()]
        return common

    def _with_splits(self, split: Split | None) -> list[tuple[Node, Split | None]]:
        """Each term with its part of the solver's split, if there is one."""
        parts = split.parts if split and split.parts else [None] * len(self.parts)
        return list(zip(self.parts, parts, strict=True))

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        # A solid term has 0 inside its domain, so shrinking can satisfy it later. A thin one, such
        # as a subspace, has not, so the thin terms come last.
        pairs = self._with_splits(split)
        solid = [pair for pair in pairs if pair[0].traits.solid]
        thin = [pair for pair in pairs if not pair[0].traits.solid]
        R = _into_each(solid, R, mu)
        if not thin or sum(not term.traits.finite for term in self.parts) == 1:
            return _into_each(thin, R, mu)
        # The domain is orthogonal to the null space of the conjugate.
        mu = np.broadcast_to(mu, R.shape)
        normals = self.conjugate().null_space(mu)
        for _ in range(2 if solid and normals else 0):
            # Projecting would push some entries over their bounds, and then the whole row would
            # have to shrink. So the entries that are at no bound make up for the others.
            inflated = R * (1 + 1e-9)
            mobility = np.where(_into_each(solid, inflated, mu) == inflated, 1.0, 1e-3)
            R = _into_each(solid, _made_orthogonal(R, mu, normals, mobility), mu)
        if len(thin) == 1:
            return _into_each(thin, R, mu)
        # Alternating projections, with one on all subspaces among the terms at once.
        basis = orthonormal(normals, mu)
        for _ in range(_MAX_PASSES):
            before = beyond_rounding(orthogonal_part(R, mu, basis), R)
            R = _into_each(thin, before, mu)
            if agree(R, before, np.abs(R).max(axis=1) / 1000).all():
                break
        return R

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        # The least factor is feasible for all terms, and each bound shrinks with it by convexity.
        bounds = [term.upper_bound(R, mu, part) for term, part in self._with_splits(split)]
        factors, values = np.array(bounds).swapaxes(0, 1)
        factor = factors.min(axis=0)
        return factor, (values * (factor / np.maximum(factors, 1e-300))).sum(axis=0)

    def slope(self, size: float) -> float:
        return sum(term.slope(size) for term in self.parts)


def _into_each(terms: list[tuple[Node, Split | None]], R: Array, mu: Array) -> Array:
    """``R``, moved into the domain of one term after the other."""
    for term, split in terms:
        R = term.into_domain(R, mu, split)
    return R


def _made_orthogonal(R: Array, mu: Array, normals: list[Array], mobility: Array) -> Array:
    """The rows that are orthogonal to ``normals`` and least in ∫ (x − r)² / mobility dμ."""
    nu = mu / mobility  # ⟨q, x⟩ under μ is ⟨mobility·q, x⟩ under this measure
    return orthogonal_part(R, nu, orthonormal([mobility * q for q in normals], nu))


def _prox_rule(terms: list[Node]) -> ProxRule | None:
    """The proximal map of a sum of simplified terms, none of them a square, if a rule gives it.

    The map of f + g is that of g after that of f if g's map keeps the subgradients of f (Yu,
    "On decomposing the proximal map", 2013, Theorem 1).
    """
    if not all(term.has_prox for term in terms):
        return None
    match sorted(terms, key=lambda term: not term.fuses):
        case []:
            return lambda R, step, mu: R
        case [f]:
            return f.proximal
        case [f, *rest] if f.fuses and all(term.traits.separable for term in rest):
            # A pointwise map keeps the order of neighbours, and so the subgradients of f.
            then = _prox_rule(rest)
            return then and (lambda R, step, mu: then(f.proximal(R, step, mu), step, mu))
    boxes = [term.bounds for term in terms if term.bounds]
    if boxes:
        lower = max(box[0] for box in boxes)
        upper = min(box[1] for box in boxes)
        match [term for term in terms if not term.bounds]:
            case []:
                return lambda R, step, mu: R.clip(lower, upper)
            case [f] if f.traits.separable or f.likelihood:  # both act entry by entry
                return lambda R, step, mu: f.proximal(R, step, mu).clip(lower, upper)
            case [Ball(p=2, radius=radius)]:
                return lambda R, step, mu: project_box_and_ball(R, lower, upper, radius, mu)
        return None
    match sorted(terms, key=lambda term: (term.traits.degree != 1, term.traits.radial)):
        case [f, g] if f.traits.degree == 1 and g.traits.radial:
            # g's map only rescales a row, which leaves the subgradients of f as they are.
            return lambda R, step, mu: g.proximal(f.proximal(R, step, mu), step, mu)
    return None
