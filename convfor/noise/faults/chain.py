"""Bad points and bad stretches: a hidden chain of two states along each curve.

While the sensor is good, a standardised residual is ρ times the one before plus a heavy-tailed
step, whose law may differ upwards and downwards. While it is bad, the value is far-flung and owes
nothing to its neighbours. So a smooth excursion is cheap to explain, and a jump is not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...numerics import Array
from .. import rules
from .mixture import Mixture, fit_mixture


@dataclass(frozen=True)
class FaultChain:
    """The laws of both states, and the chances of changing between them."""

    correlation: float  # ρ
    sides: tuple[Mixture, Mixture]  # of the steps downwards and upwards
    enter: float  # the chance that a bad point follows a good one
    stay: float  # and that it follows a bad one

    def chances(self, z: Array, scales: Array, exempt: Array) -> Array:
        """The probability that each point is bad.

        The tables are in the order of the curves, with NaN at the end of ``z``. ``scales`` holds
        each σ over the usual σ: faults do not follow σ. ``exempt`` points are known to be good.
        """
        return self._posterior(*self._ratios(z, scales, exempt))[0]

    def _ratios(self, z: Array, scales: Array, exempt: Array) -> tuple[Array, Array]:
        """The likelihood of each point if it is bad, and if it is good after a bad one.

        Both are relative to that of a good point after a good one.
        """
        ended, z = np.isnan(z), np.nan_to_num(z)
        down, up = self.sides

        def good(values: Array, scale: Array | float) -> Array:
            sizes = np.abs(values) / scale
            return np.where(values < 0, down.good(sizes), up.good(sizes)) - np.log(scale)

        rho, before = self.correlation, z[:, :-1]
        fresh, swell = good(z, 1.0), np.hypot(1, rules.SWELL * before)
        smooth = good(z[:, 1:] - rho * before, np.sqrt(1 - rho**2) * swell)
        going_on = np.c_[fresh[:, :1], np.logaddexp(smooth, good(z[:, 1:], swell)) - np.log(2)]
        sizes, both = np.abs(z) * scales, (down.share + up.share) / 2
        bad = [side.bad(sizes) + np.log(side.share / both) for side in self.sides]
        faulty = np.where(exempt, -np.inf, np.where(z < 0, *bad) + np.log(scales))
        return tuple(  # type: ignore[return-value]
            np.where(ended, 1.0, np.exp((each - going_on).clip(-200, 200)))
            for each in (faulty, fresh)
        )

    def _posterior(self, bad: Array, fresh: Array) -> tuple[Array, Array]:
        """The chance that each point is bad, and that it and the next one both are."""
        bad, fresh = bad.T.copy(), fresh.T.copy()
        enter, stay = self.enter, self.stay
        odds, both = np.empty_like(bad), np.zeros_like(bad)
        before = np.full(bad.shape[1], enter / (1 - stay))
        for j in range(len(bad)):  # the odds of being bad, given the points so far
            before = bad[j] * (enter + stay * before) / (1 - enter + (1 - stay) * before * fresh[j])
            odds[j] = before = np.minimum(before, 1e100)
        chances = odds / (1 + odds)
        for j in range(len(bad) - 2, -1, -1):
            both[j] = chances[j + 1] * stay * odds[j] / (enter + stay * odds[j])
            leaving = (1 - stay) * odds[j] * fresh[j + 1]
            chances[j] = both[j] + (1 - chances[j + 1]) * leaving / (1 - enter + leaving)
        return chances.T, both.T


def fit_chain(z: Array, scales: Array, exempt: Array, trusted: Array) -> FaultChain:
    """Fit to tables as `FaultChain.chances` takes them. ρ comes from the ``trusted`` points."""
    counted = ~np.isnan(z) & ~exempt
    pairs = (counted & trusted)[:, 1:] & (counted & trusted)[:, :-1]
    correlation = 0.0
    if pairs.any():  # from the spreads of sums and differences, which faults barely move
        a, b = z[:, 1:][pairs], z[:, :-1][pairs]
        wide, narrow = (np.median(np.abs(values)) ** 2 + 1e-12 for values in (a + b, a - b))
        correlation = float(np.clip((wide - narrow) / (wide + narrow), 0, 0.99))
    down, up = (fit_mixture(side[side > 0]) for side in (-z[counted], z[counted]))
    chain, seen = (
        FaultChain(correlation, (down, up), (down.share + up.share) / 2, 0.5),
        ~np.isnan(z[:, 1:]),
    )
    for _ in range(2 if seen.any() else 0):  # Baum and Welch's updates
        ratios = chain._ratios(z, scales, exempt)
        chances, both = chain._posterior(*ratios)
        bad, stayed = chances[:, :-1][seen].sum(), both[:, :-1][seen].sum()
        entered = chances[:, 1:][seen].sum() - stayed
        enter = max(entered, rules.SURPRISE) / (max(seen.sum() - bad, entered) + 1)
        tables = scales[counted], chances[counted]
        sides = _refitted(down, -z[counted], *tables), _refitted(up, z[counted], *tables)
        chain = FaultChain(
            correlation, sides, min(enter, 2 * chain.enter), (stayed + 1) / (bad + 2)
        )
    return chain


def _refitted(law: Mixture, z: Array, scales: Array, chances: Array) -> Mixture:
    """One side's law, now that each point's chance of being bad is known."""
    if not (found := (z > 0) & (chances > 0.5)).any():
        return law
    good = fit_mixture(z[z > 0], weights=1 - chances[z > 0])
    width = max(float(np.median((z * scales)[found])), rules.WIDER)
    return replace(good, width=width, share=law.share)
