"""Tell faults from heavy tails: a mixture of a good law and a far wider one, for any sizes.

A good size is scale·√F(k, ν): the root mean square of k normal values under a variance that
itself scatters. For one value, k = 1, that is the size of Student's t. A fault's size is Cauchy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats

from convfor.numerics import Array, first_least
from convfor.tuned.faults import rules

MEDIAN_TO_SIGMA = 1.4826  # for the absolute value of a normal variable
_WIDTHS = 2.0 ** np.array([0, 1, 2, 3, 5, 8])  # of the faults, over the least
_STEP = 0.1  # the width of a bin of log sizes
_REACH = 150  # bins to either side of the good law's median


@dataclass(frozen=True)
class Mixture:
    """(1 − share)·good + share·bad."""

    count: float  # k
    freedom: float  # ν
    scale: float
    width: float  # of the faults
    share: float

    def good(self, sizes: Array) -> Array:
        """The log density of the good law."""
        return _log_density(sizes / self.scale, self.count, self.freedom) - np.log(self.scale)

    def bad(self, sizes: Array) -> Array:
        """The log density of the faults."""
        return _log_density(sizes / self.width, 1, 1) - np.log(self.width)

    def either(self, sizes: Array) -> Array:
        """The log density of the mixture."""
        good, bad = np.log1p(-self.share) + self.good(sizes), np.log(self.share) + self.bad(sizes)
        return np.logaddexp(good, bad)

    def chance(self, sizes: Array, scales: Array | float = 1.0) -> Array:
        """The probability that each size is a fault's. A small one is never a sign of that.

        ``scales`` is the unit of each size over the usual one, which faults do not follow.
        """
        sizes = np.maximum(sizes, self.scale)
        bad = self.bad(sizes * scales) + np.log(scales)
        return special.expit(special.logit(self.share) + bad - self.good(sizes))


def fit_mixture(sizes: Array, counts: tuple[int, ...] = (1,)) -> Mixture:
    """Maximum likelihood on a histogram, with k among ``counts``. An ordinary size is about 1.

    The share of faults is estimated only if that gains more than log N in likelihood, as the
    Bayesian information criterion asks for two parameters.
    """
    least = rules.SURPRISE / (len(sizes) + 1)
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return Mixture(1, rules.HEAVIEST, 1.0, rules.WIDER, least)
    # The small sizes share one bin. Their shape says nothing of the tail, and where σ is at its
    # floor they are so tiny that all the others would pass for faults beside them.
    origin, upper = np.log(np.maximum(np.quantile(sizes, [0.25, 0.75]), rules.SMALL))
    places = np.ceil((np.log(sizes) - origin) / _STEP - 1e-6).clip(0, _REACH).astype(int)
    bins, tallies = np.unique(places, return_counts=True)
    highest = min((upper - origin) / _STEP + 1, _REACH - 1)
    medians = np.unique(np.linspace(-6, highest, 16).round().astype(int))
    middles = np.exp(origin + _STEP * medians)
    shapes, units, tails = _tails(counts, rules.HEAVIEST)
    widths = rules.WIDER * _WIDTHS[:, None] * np.maximum(MEDIAN_TO_SIGMA * middles, 1)

    def masses(tail: Callable[[Array], Array]) -> Array:
        """By law, median and bin."""
        above = np.where(bins == _REACH, 0.0, tail(bins))
        return np.maximum(np.where(bins == 0, 1.0, tail(bins - 1)) - above, 1e-300)

    good = masses(lambda edges: tails[:, edges - medians[:, None] + _REACH])[:, None]
    bad = masses(
        lambda edges: np.arctan(widths[..., None] / np.exp(origin + _STEP * edges)) / (np.pi / 2)
    )
    share = np.full((len(shapes), len(widths), len(medians), 1), 0.1)
    for _ in range(8):  # expectation–maximisation, over a table of the other parameters
        faulty = share * bad
        share = (faulty / (faulty + (1 - share) * good) @ tallies)[..., None] / (tallies.sum() + 1)
    shares = np.stack([np.full_like(share, least), share.clip(least, 1 - least)])
    likelihood = np.log(shares * bad + (1 - shares) * good) @ tallies
    likelihood[1] -= np.log(len(sizes) + 1)
    best = np.unravel_index(first_least(-likelihood), likelihood.shape)
    _, shape, width, median = best
    scale = middles[median] / units[shape]
    return Mixture(*shapes[shape], scale, widths[width, median], shares[best][0])


def valley(sizes: Array) -> float:
    """The middle of the emptiest octave that parts the sizes beyond it from the rest; at least 2.

    A later octave must hold several times as many. Real extremes only thin out, so their valley
    lies beyond the largest of them.
    """
    logs = np.sort(np.log2(sizes))
    starts = 1e-6 + np.r_[0, logs[logs > 0]]
    counts = np.searchsorted(logs, starts + 1) - np.searchsorted(logs, starts)
    fullest = np.maximum.accumulate(counts[::-1])[::-1]
    first = np.argmax(rules.DEEP * counts <= fullest)
    lowest = first + counts[first:][: counts[first:].argmax() + 1].argmin()
    return float(2 ** max(starts[lowest] + 0.5, 1))


@cache
def _tails(
    counts: tuple[int, ...], heaviest: float
) -> tuple[list[tuple[int, float]], Array, Array]:
    """The good laws' shapes, medians and tails.

    A tail is the chance of passing each edge of a bin, with sizes in units of the good median.
    """
    shapes = [(k, nu) for k in counts for nu in heaviest * np.array([1, 1.4, 2, 3.5, 7, 35])]
    k, nu = np.transpose(shapes)[..., None]
    edges, units = np.exp(_STEP * np.arange(-_REACH, 2 * _REACH)), stats.f.median(k, nu)
    return shapes, np.sqrt(units[:, 0]), stats.f.sf(units * edges**2, k, nu)


def _log_density(sizes: Array, k: float, nu: float) -> Array:
    """Of √F(k, ν)."""
    sizes = np.clip(sizes, 1e-100, 1e100)
    constant = np.log(2) + k / 2 * np.log(k / nu) - special.betaln(k / 2, nu / 2)
    return constant + (k - 1) * np.log(sizes) - (k + nu) / 2 * np.log1p(k / nu * sizes**2)
