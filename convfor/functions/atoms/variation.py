"""Total variation, and its conjugate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.functions.atoms.indicator import SET, Indicator
from convfor.functions.conic import Conic, Expression, Split, cp
from convfor.functions.located import Located
from convfor.functions.measure import agree
from convfor.functions.node import Node, ProxMap
from convfor.functions.notation import RECEIVER, Style, indicator_symbol, number
from convfor.functions.parameters import multiple
from convfor.functions.proximal.fusion import Fusion
from convfor.functions.traits import Traits
from convfor.numerics import Array


@dataclass(frozen=True)
class TotalVariation(Located):
    """The total variation Σ |r(θ_{j+1}) − r(θ_j)|, over consecutive observed locations.

    It is not weighted by μ, so a stretch that is shifted by s costs 2|s| whatever its length.
    Entries at one location count as their weighted mean. The locations must lie on a line.

    The conjugate is 0 where the running integral of a stays in [−1, 1] and ends at 0, else ∞.

    Examples
    --------
    >>> from convfor import TotalVariation
    >>> float(TotalVariation()([0, 2, 2, 0]))
    4.0
    >>> float(TotalVariation()([0, 2, 2, 0], grid=[0, 2, 3, 1]))
    2.0
    """

    traits = Traits(degree=1, rates=(0, 0), symmetric=True)

    def __post_init__(self) -> None:
        vars(self).update(fuses=not self.repeated, measure_free=not self.repeated)

    def value(self, R: Array, mu: Array) -> Array:
        line = self.line(mu, R.shape)
        return line.table(np.abs(line.jumps(R))).sum(axis=1)

    def conjugate(self) -> Node:
        return Tube(1.0, sites=self.sites)

    def prox_map(self, mu: Array) -> ProxMap:
        return Fusion(self.line(mu, mu.shape), -1.0, 1.0)

    def forgiven(self, mu: Array) -> list[Array]:
        return [(mu > 0).astype(float)]

    def conic(self, R: Expression, mu: Array) -> Conic:
        return cp.sum(cp.abs(self.line(mu, mu.shape).conic_jumps(R)), axis=1)

    def slope(self, size: float) -> float:
        return float(self.sites.points.shape[1]) if self.sites else 1.0

    def _written(self, style: Style) -> str:
        return {"code": "TotalVariation()", "text": "TV", "latex": r"\mathrm{TV}"}[style]


@dataclass(frozen=True)
class Tube(Located, Indicator):
    """The conjugate of radius·TV: the running integral stays within ± radius, and ends at 0."""

    radius: float

    traits = SET

    def conjugate(self) -> Node:
        return TotalVariation(sites=self.sites).rescaled(self.radius)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        rest = R - TotalVariation(sites=self.sites).proximal(R, self.radius, mu)
        return self.into_domain(rest, mu, None)

    def conic(self, R: Expression, mu: Array) -> Conic:
        flows, seen = cp.Variable(mu.shape, name="flows"), np.nonzero(mu)
        constraints = [flows <= 1, flows >= -1]
        sources = self.line(mu, mu.shape).conic_sources(flows)[seen]
        tie = R[seen] == multiple(self.radius, sources, constraints)
        return 0, [tie, *constraints]

    def rescaled(self, factor: float, stretch: float = 1.0) -> Node:
        return replace(self, radius=self.radius * stretch)

    def merged(self, other: Node) -> Node | None:
        return min(self, other, key=lambda f: f.radius) if isinstance(other, Tube) else None

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return self.line(mu, R.shape).balanced(R)

    def room(self, R: Array, mu: Array) -> Array:
        line = self.line(mu, R.shape)
        reach = line.table(np.abs(line.flows(R))).max(axis=1)
        factor = self.radius / np.maximum(reach, self.radius)
        return factor * agree(line.balanced(R), R)

    def _written(self, style: Style) -> str:
        if style == "code":
            return self.conjugate()._within(style, RECEIVER) + ".conjugate()"
        running = r"\|\textstyle\int^\theta \cdot\|_\infty" if style == "latex" else "‖∫ᶿ·‖_∞"
        total = r",\ \textstyle\int \cdot = 0" if style == "latex" else ", ∫· = 0"
        return indicator_symbol([running, number(self.radius, style) + total], style)
