"""A change that lasts through the latest rows, which may be a fault or a new level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.domains import Domain
from convfor.numerics import Array, first_least
from convfor.tuned.faults import rules
from convfor.tuned.knots import Knots

_DECILE = 1.28  # of a normal variable


@dataclass(frozen=True, eq=False)
class Change:
    """How long the curves have been on one side of their forecasts, where, and how far."""

    rows: int  # the latest so many
    changed: Array  # the knots at which it shows
    knots: Knots
    shifts: Array  # how far the new level lies below and above the forecast, at the knots

    @classmethod
    def find(cls, residuals: Array, sigma: Array, knots: Knots) -> Change | None:
        """By Page's cumulative sums, in tables of the knots with the latest row last.

        A row counts 1 at most, so that no single one decides.
        """
        z = (residuals / sigma)[::-1]
        off = (1 + rules.WIDER) / 2  # midway between an ordinary residual and a fault
        evidence = (np.stack([-z, z]).clip(-rules.WIDER, rules.WIDER) - off) / (rules.WIDER - off)
        sums = np.nancumsum(evidence, axis=1)
        going_on = sums[:, min(rules.LASTING, len(z)) - 1] > 0
        if not (found := going_on & (sums.max(axis=1) > rules.LASTING + 1e-6)).any():
            return None
        rows = first_least(-sums.swapaxes(0, 1)[:, found].sum(axis=1)) + 1
        latest = slice(-min(rows, rules.RECENT), None)
        known, shifts = ~np.isnan(residuals[latest]).all(axis=0), np.zeros((2, len(knots)))
        # The deciles, less what noise makes of them: a change by a factor differs from day to day.
        noise = _DECILE * np.nanmedian(sigma[latest][:, known], axis=0)
        low, middle, high = np.nanquantile(residuals[latest][:, known], [0.1, 0.5, 0.9], axis=0)
        shifts[0, known] = np.minimum(middle, low + noise).clip(max=0)
        shifts[1, known] = np.maximum(middle, high - noise).clip(min=0)
        return cls(rows, found.any(axis=0), knots, shifts)

    def __call__(self, domain: Domain) -> Array:
        """What to add to the lower and the upper edge of a band: shape (n or 1, 2, m)."""
        return self.knots.spread(self.shifts[None], domain)

    def warning(self, labels: Array, masked: bool) -> str:
        """What was seen in the rows with these labels, and what to do about it."""
        first, last = (str(labels[k]).removesuffix(" 00:00:00") for k in (-self.rows, -1))
        return (
            f"A lasting change: the latest {self.rows} rows, {first} to {last}, keep far to one "
            f"side of their forecasts at {self.changed.sum()} of {len(self.knots)} locations. "
            + ("They are masked there, so the prediction keeps the old level. " if masked else "")
            + "The band covers both levels meanwhile. If the change is real, accept it: fit again "
            "with these rows as trusted= and an input that tells them apart, such as the "
            "date, or fit to these rows alone. If it is a fault, set the values to NaN."
        )
