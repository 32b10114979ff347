"""What training curves usually do: the values they take, and where they rest or repeat.

Sentinels, dropouts and stuck values are told by these habits, in training and in later rows alike.
Each is learned when it is first asked for, as most tables need few of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, first_least
from convfor.tuned.knots import Knots
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import MEDIAN_TO_SIGMA, NoiseScale, by_place_and_level, medians

WIDER = 4.0  # outliers scatter at least so many times as widely as good residuals
NEGLIGIBLE = 0.01  # of the spread of the values: no flag rests on a smaller σ
CLUSTERING = 3.0  # good repeats come in runs, so each is taken as so many times likelier
_CONTINUOUS = 10  # distinct values; fewer are levels, and no gap between them means anything
_BLOCKS = 10  # parts of the table; rows in the same or the next part cannot vouch for a value
_PER_KNOT = 20  # observed values, from which the share of zeros near one location is taken
_PENALTIES = np.logspace(1, -5, 4)

# What loggers write for "no data": nines, and the limits of integers.
_NINES = [999.9, 9999.9, *(10.0 ** np.arange(3, 10) - 1)]
_CODES = np.array([-99, -99.9, -99.99, *_NINES, *np.negative(_NINES), -32768, 32767, 65535])


@dataclass(frozen=True, eq=False)
class Habits:
    """The habits of a bounded number of training curves."""

    table: Residuals
    jump: float = WIDER  # so many usual steps at once are a jump

    # Sentinels.

    def is_sentinel(self, values: Array) -> Array:
        """Whether each value marks "no data": as it did in training, or as such codes do."""
        return np.isin(values, self._sentinels)

    @cached_property
    def _sentinels(self) -> Array:
        table = self.table
        found = sentinel_values(table.Y[table.seen], table.Y[table.tied])
        others = np.abs(table.Y[table.seen & ~np.isin(table.Y, found)]).max(initial=0)
        # A modest value that fills a whole column is a reading, like a standby load at night.
        modest = found[~np.isin(found, _CODES) & (np.abs(found) < others)]
        return np.setdiff1d(found, [value for value in modest if self._fills_a_column(value)])

    def _fills_a_column(self, value: float) -> bool:
        table = self.table
        observed = np.bincount(table.place[table.seen], minlength=table.width)
        return bool(
            ((table.rates(np.equal(table.Y, value)) == 1) & (2 * observed > len(table.Y))).any()
        )

    @cached_property
    def _readings(self) -> Residuals:
        """The table without its sentinels."""
        return self.table.without(self.is_sentinel(self.table.Y))

    # Zeros.

    def usual_steps(self, table: Residuals, levels: Array) -> Array:
        """σ of the step from one value to the next, for curves that are at these levels."""
        if self._step_scale is None:
            return np.ones(table.Y.shape) * np.inf
        heights = self.heights(table)
        sigma = heights * self._step_scale(table.domain, np.abs(np.nan_to_num(levels / heights)))
        return np.fmax(sigma, self._readings.resolution) * self.sampling_noise(table)

    def heights(self, table: Residuals) -> Array:
        """The median size of the training values at each entry's place, zeros apart."""
        return self._heights[self._knots.nearest(table.domain)]

    @cached_property
    def _heights(self) -> Array:
        """The median size of the values at each knot, zeros apart."""
        table = self._readings
        used = table.seen & (table.Y != 0)
        if not used.any():
            return np.full(len(self._knots), np.nan)
        places = np.broadcast_to(self._knots.nearest(table.domain), used.shape)
        return medians(np.abs(table.Y[used]), places[used], len(self._knots), np.array(0.0))

    @cached_property
    def _step_scale(self) -> NoiseScale | None:
        """σ of a step, in units of `_heights`, so that the curves' common shape makes no steps."""
        table = self._readings.without(self._readings.Y == 0)
        if (table.seen.sum(axis=1) < 2).all():
            return None
        relative = table.Y / self.heights(table)
        before, after = neighbours(table.along(relative))
        after[np.isnan(after)] = before[np.isnan(after)]
        steps = np.abs(relative - table.back(after))
        levels = np.abs(np.nan_to_num(relative)).clip(max=1)
        sizes = MEDIAN_TO_SIGMA * steps
        return by_place_and_level(table.domain, sizes, levels, ~np.isnan(steps), NEGLIGIBLE)

    def zero_chances(self, table: Residuals) -> Array:
        """The chance of a zero at each entry, given its place and its input."""
        knots, rates = self._zero_rates
        return np.fmax(self._chances(self._zero_model, table), rates[knots.nearest(table.domain)])

    @cached_property
    def _zero_model(self) -> tuple[Array, Array]:
        return self._learn(self._readings.Y == 0)

    @cached_property
    def _zero_rates(self) -> tuple[Knots, Array]:
        """Finer knots, with their shares of zeros: a night may end between two of the others."""
        table = self._readings
        knots = Knots.of(table.domain, table.seen, table.seen.sum() // _PER_KNOT)
        places = np.broadcast_to(knots.nearest(table.domain), table.Y.shape)[table.seen]
        counts = np.bincount(places, minlength=len(knots))
        return knots, np.bincount(places, table.Y[table.seen] == 0, len(knots)) / counts.clip(1)

    # Repeats.

    @property
    def size(self) -> int:
        """The number of training values."""
        return int(self.table.seen.sum())

    def could_be_stuck(self, table: Residuals) -> bool:
        """Whether any run would be improbable if repeats were as rare as they can be."""
        return bool(improbable(table, self._least_chance, self.size).any())

    def repeat_chances(self, table: Residuals) -> Array:
        """The chance that each entry repeats the one before it, given its place and its input."""
        return self._chances(self._repeat_model, table) * self.sampling_noise(table)

    @cached_property
    def _repeat_model(self) -> tuple[Array, Array]:
        """Stuck runs would raise the chances, so these are learned again without the suspects."""
        table = self._readings
        repeats = table.back(_repeats(table))
        model = self._learn(repeats)
        suspects = improbable(table, self._chances(model, table), self.size)
        suspects &= ~np.isin(table.Y, self.common_values)
        return self._learn(repeats & ~suspects) if suspects.any() else model

    @cached_property
    def common_values(self) -> Array:
        """The values that most curves take, as zero is in rain."""
        ordered = np.sort(self._readings.Y, axis=1)
        once_a_curve = ordered[np.diff(ordered, axis=1, prepend=-np.inf) > 0]
        values, holders = np.unique(once_a_curve, return_counts=True)
        return values[2 * holders > len(ordered)]

    @cached_property
    def ceiling(self) -> float:
        """The largest value if several curves rest at it, or else NaN."""
        table = self._readings
        return table.Y[table.ceiling][0] if table.ceiling.any() else np.nan

    def sampling_noise(self, table: Residuals) -> Array:
        """How much noisier than usual each entry is for its small exposure; at least 1."""
        usual = np.median(self.table.exposure)
        return np.sqrt(usual / np.where(table.exposure > 0, table.exposure, usual)).clip(1)

    # What X foretells.

    def foretold(self, values: Array) -> Array:
        """Predict each row of a complete table from the training rows that are far from it.

        A run of faulty rows cannot then vouch for itself, even with time among the inputs.
        """
        return _by_block(self._regress(values), self.table)

    def _regress(self, values: Array) -> Array:
        """Ridge coefficients for each block of rows, under the penalty that predicts them best."""
        width = self.table.inputs.features.shape[1]
        coef = np.zeros((len(_PENALTIES), _BLOCKS, 1 + width, values.shape[1]))
        for block, (rows, ridge) in self._distant_ridges.items():
            for k, penalty in enumerate(_PENALTIES):
                slopes = ridge.axes @ ridge.coefficients(values[rows], penalty)[1:]
                coef[k, block] = np.vstack([values[rows].mean(0) - ridge.centre @ slopes, slopes])
        errors = np.array([np.sum((_by_block(each, self.table) - values) ** 2) for each in coef])
        return coef[first_least(errors, 1e-6 * errors.min())].copy()

    @cached_property
    def _distant_ridges(self) -> dict[int, tuple[Array, SpectralRidge]]:
        """For each block, the rows that are far from it, and their ridge regression."""
        features = self.table.inputs.features
        distant = np.abs(_blocks(self.table) - np.arange(_BLOCKS)[:, None]) > 1
        return {
            block: (rows, SpectralRidge.of_features(features[rows]))
            for block, rows in enumerate(distant)
            if rows.any()
        }

    def _learn(self, events: Array) -> tuple[Array, Array]:
        """The share of ``events`` at each knot, and their regression on X."""
        table = self._readings
        shares = self._knots.mean(np.where(table.seen, events, np.nan), table.domain)
        rates = np.nansum(shares, axis=0) / np.maximum(np.sum(~np.isnan(shares), axis=0), 1)
        return rates, self._regress(np.where(np.isnan(shares), rates, shares))

    def _chances(self, model: tuple[Array, Array], table: Residuals) -> Array:
        rates, coef = model
        chances = np.maximum(_by_block(coef, table), rates).clip(self._least_chance)
        places = np.broadcast_to(self._knots.nearest(table.domain), table.Y.shape)
        return np.take_along_axis(chances, places, axis=1)

    @property
    def _least_chance(self) -> float:
        return 1 / (len(self.table.Y) + 1)

    @cached_property
    def _knots(self) -> Knots:
        return Knots.of(self.table.domain, self.table.seen)


def sentinel_values(values: Array, tied: Array) -> Array:
    """The values that mark "no data" among a sample of readings. Zero is always a reading.

    A sentinel recurs, and stands further from the others than their quartiles do from each other.
    A customary code need not recur, nor be in the sample, if no reading comes near it.
    """
    distinct, counts = np.unique(values, return_counts=True)
    readings = distinct[~np.isin(distinct, _CODES)]
    if not len(readings):
        return readings
    # A code is no sentinel if other readings come within half of it: it may be a reading itself.
    nearest = np.array([np.abs(readings / code - 1).min() for code in _CODES])
    codes = _CODES[nearest > 0.5]
    if len(distinct) < _CONTINUOUS:
        return codes
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    lower, upper = np.quantile(distinct, [0.25, 0.75])
    # The gap on the side of the other values counts: those beyond may be faults too.
    alone = np.where(distinct < lower, gaps[1:], gaps[:-1]) > (1 + 1e-6) * (upper - lower)
    # Among counts, the few largest values are far apart and recur by chance, but not in a row.
    recurring = (counts > 2 * np.median(counts)) | np.isin(distinct, tied)
    return np.union1d(codes, distinct[alone & recurring & (distinct != 0)])


def improbable(table: Residuals, chances: Array | float, size: int) -> Array:
    """The runs of equal values of which fewer than one is expected among ``size`` values.

    A run of L repeats has the chance p₁·…·p_L, where p is the chance of a repeat at each entry.
    """
    repeats = _repeats(table)
    runs = table.back(table.stretches(repeats[:, 1:]))
    surprise = -np.log(np.minimum(chances, 1)) * table.back(repeats)
    return run_sums(runs, surprise) > np.log(size)


def run_sums(runs: Array, values: Array) -> Array:
    """For each entry, the sum of the values that share its number in ``runs``, without NaN."""
    return np.bincount(runs.ravel(), np.where(np.isnan(values), 0, values).ravel())[runs]


def neighbours(table: Array) -> Array:
    """The entry before each, and the entry after it; NaN at the ends."""
    edge = np.full((len(table), 1), np.nan)
    return np.stack([np.hstack([edge, table[:, :-1]]), np.hstack([table[:, 1:], edge])])


def _repeats(table: Residuals) -> Array:
    """Along each curve, whether a value equals the one before it."""
    return np.diff(table.along(table.Y), axis=1, prepend=np.nan) == 0


def _blocks(table: Residuals) -> Array:
    """The part of its table that each row lies in."""
    return table.holdout.codes * _BLOCKS // table.holdout.count


def _by_block(coef: Array, table: Residuals) -> Array:
    """Predict each row by the regression of its block. For a later row, any of them will do."""
    blocks = _blocks(table)
    predicted = coef[blocks, 0]
    for block in np.unique(blocks):
        predicted[blocks == block] += table.inputs.features[blocks == block] @ coef[block, 1:]
    return predicted
