"""An expression as a network for ADMM: simple terms in blocks, and linear ties between them.

The terms of a sum share their argument, and their subgradients add up. Those of a convolution
share their subgradient, and their arguments add up. So the argument x of every block is a fixed
combination of the residual and of some free shares, the same at each entry of the table. A
function of a linear image has two blocks, for the curve and for its image, which is a new share.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count, islice, repeat
from typing import NamedTuple

import numpy as np

from convfor.functions.calculus.composition import Composed, Mapped
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.sum import Operation
from convfor.functions.conic import Split
from convfor.functions.node import Node
from convfor.numerics import Array

# Writes the proximal points X of its blocks, given the points S and the penalties of all blocks.
ProxStep = Callable[[Array, Array, Array], None]


class Block(NamedTuple):
    """A variable of ADMM: the argument of a term, or one end of a linear map."""

    combination: dict[int, float]  # the coefficient of each unknown; unknown 0 is the residual
    mu: Array  # its measure, which has the shape of its table
    gain: float  # the rough size of its argument over that of the residual
    function: Node | None = None  # None at the end of a linear map


@dataclass
class Branch:
    """A subexpression and its conjugate, which has the same shape, with their blocks."""

    function: Node
    conjugate: Node
    width: int  # of its table
    block: int | None = None
    parts: list[Branch] = field(default_factory=list)

    def split(self, arguments: Array, dual: bool) -> Split:
        """The split of the function, or of its conjugate, whose blocks have these arguments."""
        parts = [part.split(arguments, dual) for part in self.parts]
        if self.block is not None:
            return Split(arguments[self.block, :, : self.width], parts)
        f = self.conjugate if dual else self.function
        if isinstance(f, InfConv):
            return Split(sum((part.argument for part in parts[1:]), parts[0].argument), parts)
        # The terms of a sum nearly agree. The argument of the one with the smallest domain is used.
        domains = [(term.traits.solid, term.traits.finite, term.curvature) for term in f.children()]
        return Split(parts[domains.index(min(domains))].argument, parts)


def is_simple(f: Node) -> bool:
    """Whether a function can be one block: its proximal map and both its values are known."""
    return f.has_prox and f.has_value and f.conjugate().simplify().has_value


def has_network(f: Node) -> bool:
    """Whether a simplified function falls into simple terms, as all of the built-in atoms do."""
    if isinstance(f, (Operation, Mapped)):
        return all(map(has_network, f.children()))
    return is_simple(f)


def count_blocks(f: Node) -> int:
    """The blocks of a function's `Network`, but for squares, which hold nothing."""
    f = _arranged(f)
    if isinstance(f, Operation):
        return sum(map(count_blocks, f.parts))
    if isinstance(f, Mapped) and not is_simple(f):
        return 2 + count_blocks(f.inner)
    return int(not f.curvature)


def _arranged(f: Node) -> Node:
    """The equivalent form of a function that needs the fewest blocks."""
    return f.distributed() if isinstance(f, Composed) and not is_simple(f) else f


class Network:
    """The blocks of a simplified function, on a table of the shape of ``mu``.

    A square is linear and needs no proximal map. So squares come last, after the ``active``
    blocks. All tables are padded with zeros to one ``width``.
    """

    def __init__(self, function: Node, mu: Array) -> None:
        self.blocks: list[Block] = []
        self.prox_steps: list[ProxStep] = []
        self._squares: list[tuple[Branch, Block]] = []
        self._unknowns = count(1)  # numbers the free shares
        self.root = self._branch(function, Block({0: 1.0}, mu, 1.0))
        self.active = len(self.blocks)
        for branch, block in self._squares:
            branch.block = self._add(block)
        self.width = max(block.mu.shape[1] for block in self.blocks)
        unknowns = range(next(self._unknowns))
        self.combinations = np.array(
            [[b.combination.get(k, 0.0) for k in unknowns] for b in self.blocks]
        )

    def ties(self, rho: Array) -> tuple[float, Array, Array, Array]:
        """Minimise Σ ρ_k‖x_k − v_k‖²/2 under the ties, where v is zero at the squares.

        Returns ``penalty``, ``target``, ``spread`` and ``response``. As a function of the residual
        r, the minimum is penalty·‖r − target @ v‖²/2 and a constant. If a is its gradient, then
        x = spread @ v + response·a.
        """
        # A weighted least squares problem, solved by QR with its rows in order of weight, because
        # the penalties may differ by many orders of magnitude.
        root = np.sqrt(rho)
        order = np.argsort(-rho)
        Q, T = np.linalg.qr((root[:, None] * self.combinations)[order])
        Q = Q[np.argsort(order)]
        first = np.linalg.inv(T)[0]
        influence = Q @ first  # of each weighted row on the residual
        spread = (Q / root[:, None]) @ (Q.T * root)[:, : self.active]
        target = (influence * root)[: self.active]
        return 1 / float(first @ first), target, spread, influence / root

    def _branch(self, f: Node, at: Block) -> Branch:
        """Add the blocks of a function whose argument is that of the block ``at``."""
        f = _arranged(f)
        width = at.mu.shape[1]
        if isinstance(f, Operation):
            places = self._shares(at, len(f.parts)) if isinstance(f, InfConv) else repeat(at)
            parts = list(map(self._branch, f.parts, places))
            function = type(f)(*(part.function for part in parts))
            return Branch(function, f.dual(*(part.conjugate for part in parts)), width, parts=parts)
        if isinstance(f, Mapped) and not is_simple(f):
            return self._linked(f, at)
        branch = Branch(f, f.conjugate().simplify(), width)
        if f.curvature:
            self._squares.append((branch, at._replace(function=f)))
            return branch
        k = branch.block = self._add(at._replace(function=f))
        prox = f.prox_map(at.mu)

        def step(S: Array, rho: Array, X: Array) -> None:
            X[k, :, :width] = prox(S[k, :, :width], 1 / rho[k])

        self.prox_steps.append(step)
        return branch

    def _linked(self, f: Mapped, at: Block) -> Branch:
        """Add the two ends of a linear map, and the blocks of the function of its image."""
        link = f.link(at.mu)
        projection = lru_cache(1)(link.projection)
        image = Block({next(self._unknowns): 1.0}, link.nu, at.gain * link.gain)
        j = self._add(at)
        k = self._add(image)
        curve_end = np.s_[j, :, : at.mu.shape[1]]
        image_end = np.s_[k, :, : link.nu.shape[1]]

        def step(S: Array, rho: Array, X: Array) -> None:
            X[curve_end], X[image_end] = projection(rho[k] / rho[j])(S[curve_end], S[image_end])

        self.prox_steps.append(step)
        branch = self._branch(link.function, image)
        for node in link.nodes:
            function = replace(node, function=branch.function)
            conjugate = node.transposed(branch.conjugate)
            branch = Branch(function, conjugate, at.mu.shape[1], j, [branch])
        return branch

    def _shares(self, at: Block, n_shares: int) -> list[Block]:
        """So many arguments that add up to that of ``at``."""
        free = list(islice(self._unknowns, n_shares - 1))
        rest = at.combination | dict.fromkeys(free, -1.0)
        return [at._replace(combination=share) for share in (rest, *({k: 1.0} for k in free))]

    def _add(self, block: Block) -> int:
        """Add a block, and return its index."""
        self.blocks.append(block)
        return len(self.blocks) - 1
