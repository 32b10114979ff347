"""The proximal map of total variation and of its one-sided relatives, for all rows at once."""

from __future__ import annotations

import numpy as np

from convfor.functions.polyline import Polyline
from convfor.numerics import Array

# Changing every faulty interval at once is fast, but may cycle. From this round on only the first
# of each row changes, which is Murty's rule and always ends.
_BOLD_ROUNDS = 100


class Fusion:
    """The map r ↦ argmin_u step·Σ max(upper·d, lower·d) + ½‖u − r‖², over the jumps d of u.

    The solution is constant on stretches. The running sum p of μ·(u − r) stays between
    step·lower and step·upper, and touches the upper bound where u rises and the lower where it
    falls. So a guess of the rises and falls gives u and p by sums over the stretches, and shows
    which intervals were guessed wrongly: a primal–dual active set method, which ends exactly.
    Each call starts from the rises and falls of the one before.
    """

    def __init__(self, line: Polyline, lower: Array | float, upper: Array | float) -> None:
        # One entry for each node, about what follows it. The end of a row is a cut at which p = 0.
        self.line, count = line, len(line.mass)
        self.lower, self.upper, self.ends = np.zeros(count), np.zeros(count), np.ones(count, bool)
        self.lower[line.left], self.upper[line.left], self.ends[line.left] = lower, upper, False
        self.signs: Array | None = None

    def __call__(self, R: Array, step: float) -> Array:
        if not len(self.line.left):
            return R
        y, mass = self.line.values(R), self.line.mass
        lower, upper, moments = step * self.lower, step * self.upper, mass * y
        if self.signs is None:
            jumps = np.diff(y, append=0.0)
            rises, falls = (jumps > 0) & (upper < np.inf), (jumps < 0) & (lower > -np.inf)
            self.signs = (rises.astype(np.int8) - falls) * ~self.ends
        signs, rounds = self.signs, 0
        while True:
            cuts = np.logical_or(signs, self.ends).nonzero()[0]
            starts, sides = np.concatenate(([0], cuts[:-1] + 1)), signs[cuts]
            held = np.where(sides > 0, upper[cuts], lower[cuts])
            before, sizes = np.concatenate(([0.0], held[:-1])), cuts - starts + 1
            levels = np.add.reduceat(moments, starts) + held - before
            levels /= np.add.reduceat(mass, starts)
            faulty = cuts[:-1][sides[:-1] * (levels[1:] - levels[:-1]) < 0]
            if len(faulty) and rounds < _BOLD_ROUNDS:
                signs[faulty] = 0
                continue
            rounds += 1  # joining alone cannot cycle, so it does not count
            u = levels.repeat(sizes)
            p = (mass * u - moments).cumsum()
            p -= (p[cuts] - held).repeat(sizes)
            excess = np.maximum(p - upper, lower - p)
            excess[cuts] = 0
            broken = (excess > 0).nonzero()[0]
            if len(broken):
                noise = 1e-14 * (np.add.reduceat(np.abs(moments), starts) + abs(held) + abs(before))
                broken = broken[excess[broken] > noise[cuts.searchsorted(broken)]]
            if not (len(broken) or len(faulty)):
                return self.line.moved(R, u)
            if rounds < _BOLD_ROUNDS:  # a stretch breaks where the strain peaks
                faulty = broken[
                    excess[broken] >= np.maximum(excess[broken - 1], excess[broken + 1])
                ]
            else:
                faulty = np.union1d(faulty, broken)
                faulty = faulty[np.diff(self.line.row[faulty], prepend=-1) > 0]
            signs[faulty] = np.where(signs[faulty], 0, np.where(p[faulty] > upper[faulty], 1, -1))
