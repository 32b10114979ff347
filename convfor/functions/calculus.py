"""Sums and infimal convolutions, each the conjugate of the other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..numerics import Array
from .base import ConvexFunction
from .conic import Form, evaluate
from .envelope import Envelope
from .norms import ORIGIN
from .notation import Style
from .projections import project_box_and_ball
from .scaled import ZERO

Prox = Callable[[Array, float, Array], Array]


@dataclass(frozen=True, init=False)
class _Operation(ConvexFunction):
    """An associative, commutative operation on functions."""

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
            degree=1 if all(term.degree == 1 for term in terms) else None,
            quantile=levels.pop() if len(levels) == 1 else None,
        )

    @staticmethod
    @abstractmethod
    def _merge(f: ConvexFunction, g: ConvexFunction) -> ConvexFunction | None:
        """The operation on two like terms, as one term."""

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
        return kept[0] if len(kept) == 1 else cls(*kept)

    def simplify(self) -> ConvexFunction:
        return self.of(term.simplify() for term in self.terms)

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        return type(self)(*(term.rescaled(factor, stretch) for term in self.terms))

    def atoms(self) -> list[ConvexFunction]:
        return [atom for term in self.terms for atom in term.atoms()]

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


class Sum(_Operation):
    """The sum f + g, whose conjugate is the infimal convolution f* □ g*.

    Parameters
    ----------
    *terms : ConvexFunction
        Two or more functions.
    """

    neutral, absorbing = ZERO, ORIGIN
    symbols = {"code": " + ", "text": " + ", "latex": " + "}

    def __init__(self, *terms: ConvexFunction) -> None:
        super().__init__(*terms)
        vars(self).update(
            finite=all(term.finite for term in terms),
            has_value=all(term.has_value for term in terms),
        )

    def conjugate(self) -> ConvexFunction:
        return InfConv.of(term.conjugate().simplify() for term in self.terms)

    @staticmethod
    def _merge(f: ConvexFunction, g: ConvexFunction) -> ConvexFunction | None:
        return f.merged(g)

    def value(self, R: Array, mu: Array) -> Array:
        return np.sum([term.value(R, mu) for term in self.terms], axis=0)

    @property
    def has_prox(self) -> bool:
        return self._prox_without_square() is not None

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        prox = self._prox_without_square()
        if prox is None:
            return super().proximal(R, step, mu)
        damping = 1 + step * sum(term.curvature for term in self.terms)
        return prox(R if damping == 1 else R / damping, step / damping, mu)

    def _prox_without_square(self) -> Prox | None:
        """The proximal map of the terms other than the square, where a rule gives it."""
        boxes = [term.bounds for term in self.terms if term.bounds]
        rest = [term for term in self.terms if not (term.bounds or term.curvature)]
        if not all(term.has_prox for term in rest):
            return None
        if boxes:
            lower, upper = max(box[0] for box in boxes), min(box[1] for box in boxes)
            match rest:
                case []:
                    return lambda R, step, mu: R.clip(lower, upper)
                case [f] if f.separable:
                    return lambda R, step, mu: f.proximal(R, step, mu).clip(lower, upper)
                case [f] if (radius := f.round_radius) is not None:
                    return lambda R, step, mu: project_box_and_ball(R, lower, upper, radius, mu)
            return None
        match sorted(rest, key=lambda term: (term.degree != 1, term.radial)):
            case [f]:
                return f.proximal
            case [f, g] if f.degree == 1 and g.radial:
                # g's map only rescales a row, which leaves the subgradients of f as they are.
                return lambda R, step, mu: g.proximal(f.proximal(R, step, mu), step, mu)
        return None

    def form(self, R: Any, mu: Array) -> Form:
        return self._total(R, [R] * len(self.terms), mu)

    def into_domain(self, R: Array, mu: Array) -> Array:
        for term in self.terms:
            R = term.into_domain(R, mu)
        return R

    def upper_bound(self, R: Array, mu: Array, form: Form) -> tuple[Array, Array]:
        factors, values = np.stack(
            [f.upper_bound(R, mu, part) for f, part in zip(self.terms, form.parts, strict=True)],
            axis=1,
        )
        factor = factors.min(axis=0)
        return factor, (values * factor / np.maximum(factors, 1e-300)).sum(axis=0)

    def slope(self, size: float) -> float:
        return sum(term.slope(size) for term in self.terms)


class InfConv(_Operation):
    """The infimal convolution (f □ g)(r) = inf_u f(r − u) + g(u), also written ``f | g``.

    Each residual is split among the terms in the cheapest way. The conjugate is f* + g*.

    Parameters
    ----------
    *terms : ConvexFunction
        Two or more functions.
    """

    neutral, absorbing = ORIGIN, ZERO
    symbols = {"code": " | ", "text": " □ ", "latex": r" \,\square\, "}

    def __init__(self, *terms: ConvexFunction) -> None:
        super().__init__(*terms)
        vars(self).update(finite=any(term.finite for term in terms))

    def conjugate(self) -> ConvexFunction:
        return Sum.of(term.conjugate().simplify() for term in self.terms)

    @staticmethod
    def _merge(f: ConvexFunction, g: ConvexFunction) -> ConvexFunction | None:
        if type(f.unscaled()[1]) is not type(g.unscaled()[1]):
            return None
        merged = f.conjugate().simplify().merged(g.conjugate().simplify())
        return None if merged is None else merged.conjugate().simplify()

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self._closed_form() is not None

    def value(self, R: Array, mu: Array) -> Array:
        closed_form = self._closed_form()
        return closed_form(R, mu) if closed_form else evaluate(self, R, mu)

    def _closed_form(self) -> Callable[[Array, Array], Array] | None:
        if envelope := as_envelope(self):
            return envelope.value
        match sorted(self.terms, key=lambda term: term.finite):
            case [zone, f] if (
                f.finite
                and f.has_value
                and ((zone.bounds and f.separable) or (zone.round_radius and f.radial))
            ):
                # A dead zone of f's own shape takes all that it can hold.
                return lambda R, mu: f.value(R - zone.proximal(R, 1.0, mu), mu)
        return None

    @property
    def has_prox(self) -> bool:
        return self.conjugate().has_prox

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        conjugate = self.conjugate()
        if not conjugate.has_prox:
            return super().proximal(R, step, mu)
        return R - step * conjugate.proximal(R / step, 1 / step, mu)

    def form(self, R: Any, mu: Array) -> Form:
        import cvxpy as cp

        shares = [cp.Variable(mu.shape) for _ in self.terms]
        form = self._total(R, shares, mu)
        form.constraints.append(sum(shares) == R)
        return form

    def upper_bound(self, R: Array, mu: Array, form: Form) -> tuple[Array, Array]:
        if self.finite and self.has_value:
            return np.ones(len(R)), self.value(R, mu)
        # Each term gets a feasible share, and the most tolerant one whatever is left of R.
        *others, (last, last_form) = sorted(
            zip(self.terms, form.parts, strict=True),
            key=lambda pair: (pair[0].finite, pair[0].curvature, pair[0].bounds is None),
        )
        total = np.zeros(len(R))
        for term, part in others:
            share = term.into_domain(np.where(mu > 0, part.argument.value, 0.0), mu)
            factor, values = term.upper_bound(share, mu, part)
            R, total = R - factor[:, None] * share, total + values
        factor, values = last.upper_bound(R, mu, last_form)
        return factor, factor * total + values

    def slope(self, size: float) -> float:
        return min(term.slope(size) for term in self.terms)


def as_envelope(function: ConvexFunction) -> Envelope | None:
    """A simplified function as a square convolved with the rest, if its gradient is known."""
    terms = function.terms if isinstance(function, InfConv) else (function,)
    squares = [term for term in terms if term.curvature]
    if not squares:
        return None
    rest = InfConv.of(term for term in terms if not term.curvature)
    envelope = Envelope(sum(1 / term.curvature for term in squares), rest)
    return envelope if envelope.dual.has_prox else None
