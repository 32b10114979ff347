"""An expression as a network: simple terms at its ports, and linear ties between them.

The terms of a sum share their argument, and their subgradients add up. Those of a convolution
share their subgradient, and their arguments add up. So the argument x of every port is a fixed
combination of the residual and of some free shares, the same at each entry of the table. A
function of a linear image has two ports, for the curve and for its image, which is a new share.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.mapped import Mapped
from convfor.functions.calculus.operation import Operation
from convfor.functions.calculus.sum import Sum
from convfor.functions.calculus.weighted import Weighted
from convfor.functions.conic import Split
from convfor.functions.node import Node
from convfor.numerics import Array

# Writes the proximal points X of its ports, given the points S and the stiffness of all ports.
Element = Callable[[Array, Array, Array], None]
Mix = dict[int, float]  # the coefficient of each unknown; unknown 0 is the residual


class Port(NamedTuple):
    """A place where a term, or one end of a link, meets the linear ties."""

    mix: Mix
    mu: Array
    gain: float  # the rough size of its argument over that of the residual
    curvature: float = 0.0  # of a square, which is linear and needs no proximal map


class Wiring(NamedTuple):
    """The minimiser of Σ ρ_k‖x_k − v_k‖²/2 under the ties, where v is zero at the squares.

    As a function of the residual r, the minimum is stiffness·‖r − rest @ v‖²/2 and a constant.
    If a is its gradient, then x = spread @ v + give·a.
    """

    stiffness: float
    rest: Array
    spread: Array
    give: Array


@dataclass
class Branch:
    """A subexpression and its conjugate, which has the same shape, with their ports."""

    function: Node
    conjugate: Node
    port: int | None = None
    parts: list[Branch] = field(default_factory=list)

    def split(self, arguments: Array, dual: bool) -> Split:
        """The split of the function, or of its conjugate, that has these arguments at the ports."""
        parts = [part.split(arguments, dual) for part in self.parts]
        if self.port is not None:
            return Split(arguments[self.port], parts)
        f = self.conjugate if dual else self.function
        if isinstance(f, InfConv):
            return Split(sum((part.argument for part in parts[1:]), parts[0].argument), parts)
        # The terms of a sum nearly agree. The one that is hardest to please has its way.
        terms = zip(f.children(), parts, strict=True)
        _, strictest = min(terms, key=lambda t: (t[0].traits.solid, t[0].finite, t[0].curvature))
        return Split(strictest.argument, parts)


def is_simple(f: Node) -> bool:
    """Whether a function can stand at a port: its proximal map and both its values are known."""
    return f.has_prox and f.has_value and f.conjugate().simplify().has_value


def has_network(f: Node) -> bool:
    """Whether a simplified function falls into simple terms, as all of the built-in atoms do."""
    if isinstance(f, (Operation, Mapped)):
        return all(map(has_network, f.children()))
    return is_simple(f)


def count_ports(f: Node) -> int:
    """The ports of a function's `Network`, but for squares, which hold nothing."""
    if isinstance(f, Weighted) and not is_simple(f):
        f = f.distributed()
    if isinstance(f, Operation):
        return sum(map(count_ports, f.parts))
    if isinstance(f, Mapped) and not is_simple(f):
        return 2 + sum(map(count_ports, f.children()))
    return int(not f.curvature)


class Network:
    """The ports of a simplified function, on a table of the shape of ``mu``. Squares come last."""

    def __init__(self, function: Node, mu: Array) -> None:
        self.ports: list[Port] = []
        self.elements: list[Element] = []
        self._squares: list[tuple[Branch, Port]] = []
        self._unknowns = 1
        self.root = self._branch(function, Port({0: 1.0}, mu, 1.0))
        self.active = len(self.ports)
        for branch, port in self._squares:
            branch.port = self._attach(port)
        self.mixes = np.array(
            [[port.mix.get(k, 0.0) for k in range(self._unknowns)] for port in self.ports]
        )

    def wiring(self, rho: Array) -> Wiring:
        """The ties, when the ports have these stiffnesses."""
        # Through QR, because the stiffnesses may differ by many orders of magnitude.
        root, order = np.sqrt(rho), np.argsort(-rho)
        Q, T = np.linalg.qr((root[:, None] * self.mixes)[order])
        Q, first = Q[np.argsort(order)], np.linalg.inv(T)[0]
        reach, active = Q @ first, slice(self.active)
        spread = (Q / root[:, None]) @ (Q.T * root)[:, active]
        return Wiring(1 / float(first @ first), (reach * root)[active], spread, reach / root)

    def _branch(self, f: Node, at: Port) -> Branch:
        if isinstance(f, Weighted) and not is_simple(f):
            f = f.distributed()
        if isinstance(f, Operation):
            mixes = self._shares(at.mix, len(f.parts)) if isinstance(f, InfConv) else None
            parts = [
                self._branch(term, at._replace(mix=mixes[k]) if mixes else at)
                for k, term in enumerate(f.parts)
            ]
            same, dual = (InfConv, Sum) if mixes else (Sum, InfConv)
            function = same(*(part.function for part in parts))
            return Branch(function, dual(*(part.conjugate for part in parts)), parts=parts)
        if isinstance(f, Mapped) and not is_simple(f):
            return self._linked(f, at)
        branch = Branch(f, f.conjugate().simplify())
        if f.curvature:
            self._squares.append((branch, at._replace(curvature=f.curvature)))
            return branch
        k, prox = self._attach(at), f.prox_map(at.mu)

        def element(S: Array, rho: Array, X: Array) -> None:
            X[k] = prox(S[k], 1 / rho[k])

        self.elements.append(element)
        branch.port = k
        return branch

    def _linked(self, f: Mapped, at: Port) -> Branch:
        link = f.link(at.mu)
        projection = lru_cache(1)(link.projection)
        image = Port(self._unknown(), link.mu, at.gain * link.gain)
        j, k = self._attach(at), self._attach(image)

        def element(S: Array, rho: Array, X: Array) -> None:
            X[j], X[k] = projection(rho[k] / rho[j])(S[j], S[k])

        self.elements.append(element)
        branch = self._branch(link.function, image)
        for node in filter(None, (link.through, f)):
            function = replace(node, function=branch.function)
            branch = Branch(function, node.transposed(branch.conjugate), j, [branch])
        return branch

    def _shares(self, mix: Mix, count: int) -> list[Mix]:
        """``count`` arguments that add up to ``mix``."""
        free = [self._unknown() for _ in range(count - 1)]
        return [mix | {k: -1.0 for share in free for k in share}, *free]

    def _unknown(self) -> Mix:
        self._unknowns += 1
        return {self._unknowns - 1: 1.0}

    def _attach(self, port: Port) -> int:
        self.ports.append(port)
        return len(self.ports) - 1
