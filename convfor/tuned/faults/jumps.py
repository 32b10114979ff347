"""The mechanical sign of a bad stretch: it arrives or leaves at once. A real one builds up."""

from __future__ import annotations

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults import rules
from convfor.tuned.residuals import Residuals


def abrupt(curves: Residuals, residuals: Array, far: Array) -> Array:
    """Whether each entry has a jump beside it that covers much of its residual.

    A stretch of ``far`` entries is judged as one. The jump must show in the residuals and in the
    curve itself, since a prediction can jump too.
    """
    places = np.broadcast_to(curves.domain.locations[..., 0], curves.Y.shape)
    if curves.domain.dimension > 1:
        places = np.broadcast_to(np.arange(curves.Y.shape[1]), places.shape)
    places, residuals, far = map(curves.along, (places, residuals, far))
    jumps = np.minimum(_jumps(curves.along(curves.Y), places), _jumps(residuals, places))
    jumps = np.fmax(jumps, np.fmax(*neighbours(jumps)))
    stretches = curves.stretches(far[:, 1:] & far[:, :-1])
    largest = np.full(stretches.max() + 1, np.nan)
    np.fmax.at(largest, stretches.ravel(), jumps.ravel())
    distances = np.bincount(stretches.ravel(), np.abs(residuals).ravel())
    smooth = largest < (1 - 1e-6) * rules.JUMP * distances / np.bincount(stretches.ravel())
    return curves.back(~smooth[stretches])


def _jumps(values: Array, places: Array) -> Array:
    """Each value's larger step, but at most twice its distance from its neighbours' line."""
    (before, after), (left, right) = neighbours(values), neighbours(places)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.nan_to_num((places - left) / (right - left), nan=0.5)
    bends = 2 * np.abs(values - before - share * (after - before))
    return np.fmin(bends, np.fmax(np.abs(values - before), np.abs(values - after)))


def neighbours(table: Array) -> tuple[Array, Array]:
    """The entry before each, and that after it; NaN at the ends."""
    padded = np.pad(table * 1.0, [(0, 0), (1, 1)], constant_values=np.nan)
    return padded[:, :-2], padded[:, 2:]
