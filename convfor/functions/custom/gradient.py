"""The proximal map of a smooth atom, from its gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convfor.functions.measure import integral
from convfor.numerics import Array

if TYPE_CHECKING:
    from convfor.functions.base import ConvexFunction

_MAX_STEPS = 5000
_PATIENCE = 30  # steps without progress, after which rounding is taken to be the limit


def prox_by_gradient(function: ConvexFunction, R: Array, step: float, mu: Array) -> Array:
    """Solve u + step·∇f(u) = r for each row, by Barzilai–Borwein steps.

    The left side is strongly monotone, so its error bounds that of u. A step that raises the
    error a hundredfold, or overshoots the least cost along its line by far, is taken back.
    """
    seen = mu > 0

    def error(U: Array) -> Array:
        return np.where(seen, U - R + step * function.gradient(U, mu), 0.0)

    U, lengths = np.zeros_like(R), np.full(len(R), 0.5)
    E, scale = error(U), np.maximum(integral(R * R, mu), 1e-300)
    sizes = integral(E * E, mu) / scale
    best, least, idle = U, sizes, 0
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(_MAX_STEPS):
            if least.max() <= 1e-29 or (idle > _PATIENCE and least.max() <= 1e-18):
                return best
            trial = U - lengths[:, None] * E
            new = error(trial)
            change = E - new
            along, squares = integral(E * change, mu), integral(change * change, mu)
            kept = (along <= 2 * sizes * scale) & (squares <= 1e4 * sizes * scale)
            # 1 is the step of a flat function, and the longest that can be right.
            ratio = np.divide(along, squares, out=np.full(len(R), 2.0), where=along * squares > 0)
            lengths = np.minimum(lengths * np.where(kept, ratio, 0.25), 1.0)
            U, E = (np.where(kept[:, None], a, b) for a, b in ((trial, U), (new, E)))
            sizes = integral(E * E, mu) / scale
            idle = 0 if ((sizes < least / 2) & (least > 1e-29)).any() else idle + 1
            best, least = np.where((sizes < least)[:, None], U, best), np.minimum(sizes, least)
    raise ValueError(
        f"The proximal map of {function!r} could not be found from its gradient, which must be "
        "that of a smooth convex function. Run check_function, or define proximal()."
    )
