"""The model of the noise, which says what is far from its prediction.

A residual is σ·z. One mixture tells outlying values z from a heavy tail, and another does so for
the size of each curve, the root mean square of its z.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special, stats

from convfor.numerics import Array, first_least, weighted_quantile
from convfor.tuned.faults.habits import WIDER, Habits, neighbours, run_sums
from convfor.tuned.faults.kinds import Evidence, runs_of
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import (
    MEDIAN_TO_SIGMA,
    InputFactor,
    NoiseScale,
    curve_scores,
    fit_factor,
    fit_scale,
)

ORDINARY = WIDER / 2  # in σ: no smaller value or curve is ever flagged
CLEARLY = 1.25  # the factor by which one prediction must beat another
SURPRISE = 0.1  # the number of outliers expected in a table that shows no sign of any
_WINDOW = 1.6  # sizes within this factor of each other are counted together
_DEEP = 2.5  # a valley holds fewer sizes than a window beyond it, by so many standard errors
_ONE_SIDED = 0.15  # large curves keep to one side if at most this share lies on the other
_SMALL = 0.5  # in σ: smaller residuals say nothing of either law
_FREEDOMS = (2, 2.8, 4, 7, 14, 70)  # of a good tail
_SKEWS = (1.0, 1.3, 1.6)  # σ of the logarithm of log-normal noise
_INDEPENDENT = (1, 2, 4, 10, 30, 100)  # how many independent values a curve may be worth

_STEP = 0.1  # the width of a bin of log sizes
_BINS = 150  # to either side of the good law's median
_WIDTHS = np.r_[0:30:3, 30:90:8]  # the bad law's median, in bins beyond the least
_EDGES = _STEP * np.arange(-2 * _BINS, 2 * _BINS + 1)  # log sizes, over a law's median


@dataclass(frozen=True, eq=False)
class Mixture:
    """(1 − share)·good + share·bad, for sizes of which an ordinary one is about 1.

    A good size is √F(k, ν): the root mean square of k normal values, under a variance that itself
    scatters. For one value that is the size of Student's t, and the upper half of log-normal noise
    is allowed too. Bad sizes are far wider, and either scatter broadly or mostly agree.
    """

    good: Array  # a law's chance of passing each of `_EDGES`
    bad: Array
    median: float  # of the good law
    width: float  # the median of the bad law
    share: float

    @classmethod
    def of(cls, sizes: Array, counts: tuple[int, ...], penalty: float) -> Mixture:
        """Maximum likelihood on a histogram, with k among ``counts``.

        The share is estimated only if that gains more than ``penalty`` in log-likelihood.
        """
        goods, bads = _laws(counts)
        least = SURPRISE / (len(sizes) + 1)
        sizes = sizes[sizes > 0]
        if not len(sizes):
            return cls(goods[0], bads[0], 1.0, WIDER, least)
        # The small sizes share one bin. Their shape says nothing of the tail, and where σ is at
        # its floor they are so tiny that all the others would pass for outliers beside them.
        # Where most sizes are outliers, the quartiles are too, but a good size is still about 1.
        origin, upper = np.log(np.quantile(sizes, [0.25, 0.75]).clip(_SMALL, [1, ORDINARY]))
        places = np.ceil((np.log(sizes) - origin) / _STEP - 1e-6).clip(0, _BINS).astype(int)
        bins, tallies = np.unique(places, return_counts=True)

        def masses(tails: Array, centres: Array) -> Array:
            """The chance of each bin, by law and by the bin of its median."""
            edges = bins - centres[:, None] + 2 * _BINS
            above = np.where(bins == _BINS, 0.0, tails[:, edges])
            return np.maximum(np.where(bins == 0, 1.0, tails[:, edges - 1]) - above, 1e-300)

        def likeliest(good: Array, bad: Array) -> tuple[tuple[np.intp, ...], float]:
            """The index of the best pair of laws, and the share of the bad one."""
            odds = good / bad
            share = np.full((*odds.shape[:-1], 1), 0.1)
            for _ in range(6):  # expectation–maximisation
                share = (share / (share + (1 - share) * odds) @ tallies)[..., None] / len(sizes)
            shares = np.stack([np.full_like(share, least), share.clip(least, 1 - least)])
            likelihood = np.log(shares * bad + (1 - shares) * good) @ tallies
            likelihood[1] -= penalty
            best = np.unravel_index(first_least(-likelihood), likelihood.shape)
            return best[1:], float(shares[best][0])

        # Searching all at once would be slow. The good law's median comes first, then the bad
        # law, and then that median again. The good law's shape is free each time.
        medians = np.arange(-6, min(int((upper - origin) / _STEP + 1.5), 30))
        good = masses(goods, medians)
        widths = (np.log(WIDER) - origin) // _STEP + _WIDTHS
        (_, median), _ = likeliest(good, masses(bads, widths.astype(int))[0, 0])
        # Outliers that agree could mimic the shoulder of any tail, so they need a valley.
        agreeing = _beyond_a_valley(sizes)[1].any() or len(counts) > 1
        unit = origin + _STEP * medians[median] + np.log(1 if agreeing else MEDIAN_TO_SIGMA)
        widths = (widths + max(unit, np.log(1 / MEDIAN_TO_SIGMA) * agreeing) // _STEP).astype(int)
        bad = masses(bads if agreeing else bads[:1], widths)
        (_, form, width), _ = likeliest(good[:, median, None, None], bad)
        (shape, median), share = likeliest(good[:, : median + 2], bad[form, width])
        good_median, bad_median = np.exp(
            origin + _STEP * np.array([medians[median], widths[width]])
        )
        return cls(goods[shape], bads[form], good_median, bad_median, share)

    def chance(self, sizes: Array, scales: Array | float = 1.0) -> Array:
        """The probability that each size is an outlier's.

        ``scales`` is the unit of each size over the usual one, which outliers do not follow.
        """
        sizes = np.fmax(sizes, self.median)
        good = _log_density(self.good, sizes / self.median)
        bad = _log_density(self.bad, sizes * scales / self.width)
        return special.expit(special.logit(self.share) + bad - good)


def _beyond_a_valley(sizes: Array) -> tuple[Array, Array]:
    """The sizes in order, and those with far fewer just below them than there are further out."""
    ordered = np.sort(sizes)
    below = np.arange(len(sizes)) - np.searchsorted(ordered, ordered / _WINDOW)
    densest = np.maximum.accumulate(below[::-1])[::-1]
    return below, (densest - below > _DEEP * np.sqrt(densest + below)) & (ordered > ORDINARY)


@cache
def _laws(counts: tuple[int, ...]) -> tuple[Array, Array]:
    """The tails of the good laws and of the bad laws, at `_EDGES`."""
    sizes = np.exp(_EDGES)
    k, nu = np.transpose([(k, nu) for k in counts for nu in _FREEDOMS])[..., None]
    students = stats.f.sf(stats.f.median(k, nu) * sizes**2, k, nu)
    skews = np.array(_SKEWS)[:, None]
    skewed = 2 * stats.norm.sf(np.log1p(np.expm1(skews / MEDIAN_TO_SIGMA) * sizes) / skews)
    broad = stats.halfcauchy.sf(sizes)
    flat = 2 * stats.norm.sf(sizes / MEDIAN_TO_SIGMA)
    narrow = special.expit(-4 * _EDGES)
    # A broad tenth keeps each bad law's tail the heavier one.
    return np.vstack([students, skewed]), 0.9 * np.stack([broad, flat, narrow]) + 0.1 * broad


def _log_density(tail: Array, sizes: Array) -> Array:
    """The log chance of a bin around each size, which is given over the law's median."""
    masses = np.maximum(-np.diff(tail), 1e-300)
    return np.interp(np.log(sizes), _EDGES[1:] - _STEP / 2, np.log(masses))


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """residual = scale(θ, ŷ)·factor(x)·z, with a law for z on each side, and one for the sizes."""

    training: Residuals
    habits: Habits
    least: float  # the smallest σ that a flag may rest on
    quantile: float | None  # that the loss estimates
    scale: NoiseScale
    factor: InputFactor
    usual: float  # the usual scale, in the units of Y
    spared: tuple[float, float]  # no residual between them is an outlier
    sides: tuple[Mixture, ...] = ()  # the laws of single values, downwards and upwards
    shortest: int = 2  # no shorter run of like residuals is a stretch: spikes meet by chance
    cut: float = np.inf  # a curve of a larger size is far off

    @classmethod
    def of(
        cls, table: Residuals, habits: Habits, suspects: Array, least: float, quantile: float | None
    ) -> NoiseModel:
        """Fit the model. σ is taken from what is not suspect, and is at least ``least``.

        ``quantile`` is the one that the loss estimates, if any.
        """
        residuals = table.values
        used = table.seen
        for unwanted in (suspects, table.ceiling):  # a ceiling hides the noise just below it
            used = used & ~unwanted if (used & ~unwanted).any() else used
        if table.intermittent:  # the events are the noise, however many entries rest between them
            least = max(least, MEDIAN_TO_SIGMA * np.quantile(np.abs(residuals[table.free]), 0.75))
        scale, usual = fit_scale(table, used, least)

        sizes = _median_sizes(
            table, scale(table.domain, table.predicted) * habits.sampling_noise(table)
        )
        large = _unexplained((sizes >= WIDER) | (suspects | ~table.free).all(axis=1), habits)
        factor = fit_factor(table, sizes, ~large & ~np.isnan(sizes))
        spared = _spared(residuals[table.seen], (1 + 1e-6) * least, quantile)
        model = cls(table, habits, least, quantile, scale, factor, usual, spared)

        sigma = model._sigma(table)
        z = model._standardised(table, sigma)[0]
        counted = table.free & ~large[:, None]
        sides = tuple(
            Mixture.of(np.abs(z[side]), (1,), np.log(side.sum() + 1))
            for side in counted & [z < 0, z > 0]
        )
        model = replace(model, sides=sides)

        chances, lone = model._points(table, sigma)
        model = replace(model, shortest=_shortest_stretch(lone & (chances > 0.5), table.seen))
        chances, lone = model._points(table, sigma)
        sizes = model._sizes(table.without(lone & (chances > 0.5)), sigma)
        known = ~np.isnan(sizes)
        above = np.nansum(residuals, axis=1) > 0
        return replace(model, cut=_cut(sizes[known], above[known]))

    def judge(self, table: Residuals) -> tuple[Evidence, Array]:
        """What is far in curves beside their predictions, and each entry's chance of a spike."""
        sigma = self._sigma(table)
        chances, lone = self._points(table, sigma)
        # In a curve of mostly spikes, the larger ones hide the smaller ones. So look once more.
        chances = np.fmax(chances, self._points(table.without(lone & (chances > 0.5)), sigma)[0])
        points = chances > 0.5
        rest = table.without(points & lone)
        curves = self._sizes(rest, sigma) > self.cut

        # A far value, or a far curve, takes with it the stretches that lead up to it.
        off = self._beyond(rest) & (np.abs(rest.values) > ORDINARY * sigma)
        runs = _like_residuals(rest, off)
        seeds = run_sums(runs, points | curves[:, None]) > 0
        stretches = off & seeds & (run_sums(runs, off) >= self.shortest)
        whole = curves & (_median_sizes(rest, sigma) > ORDINARY)
        whole &= 2 * self._beyond(rest).sum(axis=1) >= rest.free.sum(axis=1)
        far = points | stretches
        far = (far & ~_only_predictions_jump(table, far)) | whole[:, None]
        return Evidence(table, self.habits, self.training, far, far & points & lone), chances * lone

    def _sigma(self, table: Residuals) -> Array:
        sigma = self.scale(table.domain, table.predicted) * self.factor(table.inputs)[:, None]
        return sigma * self.habits.sampling_noise(table)

    def _beyond(self, table: Residuals) -> Array:
        """The residuals that are not spared."""
        residuals = table.values
        return (residuals < self.spared[0]) | (residuals > self.spared[1])

    def _standardised(self, table: Residuals, sigma: Array) -> tuple[Array, Array]:
        """Each residual over the σ that single values are judged by, and that over the usual σ.

        A curve that is large as a whole sets its own σ: its single values are then no news.
        A prediction that is far too low also makes σ too small, so the level halfway counts too.
        """
        # The lowest third of |z| tells its size even if half of its values are spikes.
        sizes = np.where(table.free, np.abs(table.values) / sigma, 0.0)
        third = weighted_quantile(sizes.T, np.where(table.free, sigma, 0.0).T, 1 / 3)
        excess = np.fmax(_shrunk(third / special.ndtri(2 / 3), table) / ORDINARY, 1)
        halfway = self._sigma(table.against((table.predicted + table.Y) / 2))
        sigma = np.fmax(sigma, halfway) * excess[:, None]
        return table.values / sigma, np.nan_to_num(sigma / self.usual, nan=1.0)

    def _points(self, table: Residuals, sigma: Array) -> tuple[Array, Array]:
        """Each value's chance of being an outlier, and whether it is no part of a stretch."""
        z, scales = self._standardised(table, sigma)
        off = self._beyond(table) & (np.abs(z) > ORDINARY)
        chances = np.zeros(z.shape)
        for law, side in zip(self.sides, off & [z < 0, z > 0], strict=True):
            chances[side] = law.chance(np.abs(z[side]), scales[side])
        return chances, run_sums(_like_residuals(table, off), off) < self.shortest

    def _sizes(self, table: Residuals, sigma: Array) -> Array:
        """The root mean square of each curve's z, in which entries count in proportion to σ."""
        weights = np.where(table.free, sigma, 0.0)
        totals = weights.sum(axis=1)
        squares = np.nansum(weights * (table.values / sigma) ** 2, axis=1)
        return _shrunk(np.sqrt(squares / np.where(totals > 0, totals, np.nan)), table)


def _cut(sizes: Array, above: Array) -> float:
    """The size beyond which a curve is more likely an outlier than not.

    ``above`` marks the curves that lie above their predictions. Large curves that keep to one side
    may be the long tail of floods or of skewed noise, and leaving that out would bias the fit. A
    tail only thins out, so there the outliers begin beyond a valley.
    """
    law = Mixture.of(sizes, _INDEPENDENT, penalty=1.0)
    candidates = ORDINARY * np.exp(_EDGES[_EDGES >= 0])
    cut = candidates[law.chance(candidates) > 0.5].min(initial=np.inf)
    if np.bincount(above[sizes > cut], minlength=2).min() > _ONE_SIDED * np.sum(sizes > cut):
        return cut
    ordered = np.sort(sizes)
    below, apart = _beyond_a_valley(sizes)
    first = ordered[(apart | (below <= 1)) & (ordered > cut)].min(initial=np.inf)
    return max(cut, ordered[ordered < first].max(initial=0) * (1 + 1e-6))


def _unexplained(large: Array, habits: Habits) -> Array:
    """The large curves, without those that are a noisy group: X foretells them, as a weekend."""
    if not large.any():
        return large
    chances = habits.foretold(1.0 * large[:, None])[:, 0]
    if CLEARLY * np.mean((chances - large) ** 2) > large.var():
        return large
    return large & (chances < 0.5 - 1e-9)


def _median_sizes(table: Residuals, sigma: Array) -> Array:
    """The median of each curve's |z|, scaled to be about 1. Ties do not count."""
    sizes = np.where(table.free, np.abs(table.values) / sigma, np.nan)
    return _shrunk(curve_scores(sizes, sigma), table)


def _shrunk(sizes: Array, table: Residuals) -> Array:
    """The sizes of curves, drawn towards 1 as if by one more ordinary point."""
    counts = table.free.sum(axis=1)
    return np.where(counts, np.maximum(sizes, 1e-3) ** (counts / (counts + 1)), np.nan)


def _like_residuals(table: Residuals, members: Array) -> Array:
    """A number for each entry, which neighbouring members within a factor of 2 share."""
    residuals = table.along(np.where(members, table.values, np.nan))
    ratios = residuals[:, 1:] / residuals[:, :-1]
    return table.back(table.stretches((ratios > 0.5 + 1e-9) & (ratios < 2 - 1e-9)))


def _only_predictions_jump(table: Residuals, far: Array) -> Array:
    """The runs of far entries at which the residual jumps, but the curve goes on smoothly."""
    runs = runs_of(table, far)
    jumps = []
    for values in map(table.along, (table.Y, table.values)):
        steps = np.fmax(*np.abs(values - neighbours(values)))
        jumps.append(run_sums(runs, table.back(steps) ** 2))
    return WIDER * jumps[0] < (1 - 1e-6) * jumps[1]


def _shortest_stretch(spikes: Array, seen: Array) -> int:
    """The least length at which so many spikes would hardly ever make a run of like residuals."""
    count = spikes.sum() + SURPRISE
    link = count / (seen.sum() + 1) / 2  # half of the next spikes lie on the same side
    return max(2, 1 + int(np.ceil(np.log(SURPRISE / count) / np.log(link))))


def _spared(residuals: Array, least: float, quantile: float | None) -> tuple[float, float]:
    """The residuals that are too small to matter, and the tail that a quantile lies in.

    That tail looks just like outliers. Only what dwarfs nine tenths of it can be told from it.
    """
    if quantile is None or quantile == 0.5:
        return -least, least
    tail = min(quantile, 1 - quantile) / 10
    low, middle, high = np.quantile(residuals, [tail, 0.5, 1 - tail])
    if quantile > 0.5:
        return -least, max(middle + WIDER * (high - middle), least)
    return min(middle + WIDER * (low - middle), -least), least
