"""Recognise a periodic kernel on a line, so that the intercept can share its period."""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq

from convfor.kernels.base import Kernel
from convfor.kernels.given import FunctionKernel
from convfor.numerics import Array, is_constant


def find_period(kernel: Kernel, points: Array) -> float | None:
    """The period of a user's kernel, if it has one within four times the span of the points."""
    if not isinstance(kernel, FunctionKernel) or points.shape[1] != 1 or is_constant(points, None):
        return None
    span = np.ptp(points)
    origin, shifts = points.min(axis=0, keepdims=True), np.linspace(0, 4 * span, 2000)
    step, probes = shifts[1], points[:: 1 + len(points) // 8]

    def similarity(shift: Array | float) -> Array:
        return kernel(origin + np.reshape(shift, (-1, 1)), origin)[:, 0]

    try:
        with np.errstate(all="ignore"):
            values = similarity(shifts)
    except (ArithmeticError, LookupError, ValueError):
        return None  # the kernel is defined on the grid alone
    middle, swing = values[1:-1], np.ptp(values)
    peaks = (middle > values[:-2]) & (middle >= values[2:]) & (middle > values[0] - swing / 2)
    for peak in shifts[1:-1][peaks][:10]:
        # A stationary kernel is symmetric about its peaks, which places them to rounding.
        def tilt(shift: float) -> float:
            return float(np.diff(similarity(np.array([shift - step, shift + step])))[0])

        if tilt(peak - step) * tilt(peak + step) < 0:
            period = brentq(tilt, peak - step, peak + step, xtol=1e-15 * span)
            mismatch = kernel(probes + period, probes) - kernel(probes, probes)
            if np.abs(mismatch).max() <= 1e-9 * swing:
                return float(period)
    return None
