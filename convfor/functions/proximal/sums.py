"""The sums whose proximal map follows from those of their terms."""

from __future__ import annotations

from collections.abc import Callable

from convfor.functions.atoms.norms import Ball
from convfor.functions.node import Node
from convfor.functions.proximal.projections import project_box_and_ball
from convfor.numerics import Array

Rule = Callable[[Array, float, Array], Array]


def rule_for_sum(terms: list[Node]) -> Rule | None:
    """The proximal map of a sum of simplified terms, none of them a square, if a rule gives it."""
    if not all(term.has_prox for term in terms):
        return None
    match sorted(terms, key=lambda term: not term.fuses):
        case []:
            return lambda R, step, mu: R
        case [f]:
            return f.proximal
        case [f, *rest] if f.fuses and all(term.traits.separable for term in rest):
            # A pointwise map keeps the order of neighbours, and so the subgradients of f.
            then = rule_for_sum(rest)
            return then and (lambda R, step, mu: then(f.proximal(R, step, mu), step, mu))
    if boxes := [term.bounds for term in terms if term.bounds]:
        lower, upper = max(box[0] for box in boxes), min(box[1] for box in boxes)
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
