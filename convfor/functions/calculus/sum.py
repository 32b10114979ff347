"""The sum of functions."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convfor.functions.atoms.norms import ORIGIN
from convfor.functions.base import without_prox
from convfor.functions.calculus.operation import Operation
from convfor.functions.calculus.scaled import ZERO
from convfor.functions.conic import Expression, Form, Split
from convfor.functions.measure import agree, beyond_rounding, orthogonal_part, orthonormal
from convfor.functions.node import Node
from convfor.functions.proximal.sums import Rule, rule_for_sum
from convfor.functions.traits import Traits, joint_rates
from convfor.numerics import Array

_MAX_PASSES = 10  # of alternating projections


class Sum(Operation):
    """The sum f + g of two or more terms, whose conjugate is the infimal convolution f* □ g*.

    Examples
    --------
    >>> from convfor import Norm, SquaredNorm
    >>> (SquaredNorm() + Norm(1)).conjugate()
    SquaredNorm() | Ball(inf)
    """

    neutral, absorbing = ZERO, ORIGIN
    symbols = {"code": " + ", "text": " + ", "latex": " + "}

    @cached_property
    def traits(self) -> Traits:
        each = [part.traits for part in self.parts]
        return self._common_traits()._replace(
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
    def _rule(self) -> Rule | None:
        return rule_for_sum([term for term in self.parts if not term.curvature])

    @property
    def has_prox(self) -> bool:
        return self._rule is not None

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        if self._rule is None:
            raise without_prox(self)
        damping = 1 + step * sum(term.curvature for term in self.parts)
        return self._rule(R if np.all(damping == 1) else R / damping, step / damping, mu)

    def form(self, R: Expression, mu: Array) -> Form:
        return self._total(R, [R] * len(self.parts), mu)

    def forgiven(self, mu: Array) -> list[Array]:
        common = self.parts[0].forgiven(mu)
        for term in self.parts[1:]:
            basis = orthonormal(term.forgiven(mu), mu) if common else []
            common = [q for q in common if agree(q - orthogonal_part(q, mu, basis), q).all()]
        return common

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        # Shrinking will satisfy the solid terms, so the others have the last word.
        pairs = self._with_splits(split)
        for term, part in pairs:
            R = term.into_domain(R, mu, part) if term.traits.solid else R
        thin = [(term, part) for term, part in pairs if not term.traits.solid]
        if len(thin) < 2:
            return thin[0][0].into_domain(R, mu, thin[0][1]) if thin else R
        # Alternating projections, with one on all of the subspaces at once.
        normals = orthonormal(self.conjugate().forgiven(np.broadcast_to(mu, R.shape)), mu)
        for _ in range(_MAX_PASSES):
            R = before = beyond_rounding(orthogonal_part(R, mu, normals), R)
            for term, part in thin:
                R = term.into_domain(R, mu, part)
            if agree(R, before, np.abs(R).max(axis=1) / 1000).all():
                break
        return R

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        bounds = [term.upper_bound(R, mu, part) for term, part in self._with_splits(split)]
        factors, values = np.array(bounds).swapaxes(0, 1)
        factor = factors.min(axis=0)
        return factor, (values * (factor / np.maximum(factors, 1e-300))).sum(axis=0)

    def slope(self, size: float) -> float:
        return sum(term.slope(size) for term in self.parts)
