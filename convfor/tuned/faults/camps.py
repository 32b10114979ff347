"""Whether the residual curves fall into two camps, between which a fit can only compromise."""

from __future__ import annotations

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults import rules
from convfor.tuned.faults.pilot import fit_pilot
from convfor.tuned.residuals import Residuals


def in_two_camps(curves: Residuals, Y: Array, least: float) -> bool | None:
    """Judged along the residuals' leading direction; None if they vary in many others too.

    Each camp must hold more than the share `TOO_MUCH`. No spread counts as less than ``least``.
    """
    (n, m), offsets = Y.shape, np.zeros_like(Y)
    for _ in range(2):  # the second fit is sharper, as it need not explain the camps
        # Equal weights, since robust ones favour whatever lies between the camps.
        residuals = np.nan_to_num(
            Y - fit_pilot(curves.inputs.features, Y - offsets, curves.holdout).held_out
        )
        scores, sizes, axes = np.linalg.svd(residuals - residuals.mean(axis=0), full_matrices=False)
        offsets = np.outer(np.sign(scores[:, 0]), np.abs(scores[:, 0]).mean() * sizes[0] * axes[0])
    counts = np.arange(1, n)[np.abs(np.arange(1, n) / n - 0.5) < 0.5 - rules.TOO_MUCH]
    if not (sizes[0] and len(counts)):
        return False
    ordered = np.sort(scores[:, 0])  # their sum is 0, and that of their squares 1
    products = counts * (n - counts) / n
    distances = -ordered.cumsum()[counts - 1] / products
    # One more curve at the overall variance keeps a few curves from agreeing by chance.
    within = (1 - products * distances**2 + 1 / n) / n + m * (least / sizes[0]) ** 2
    if (distances**2 > rules.APART**2 * within).any():
        return True
    return False if sizes[0] > rules.WIDER * np.linalg.norm(sizes[1:]) else None
