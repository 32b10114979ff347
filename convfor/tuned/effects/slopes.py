"""Slopes of the curves at each location, and their null law by sign flips. Plain arrays only.

A *unit* is a set of rows that is independent of the others: a curve, a group, or a stretch of
time. If a variable has no effect, each unit's residual curves might as well have had the opposite
sign. Flipping those signs shows how large a slope chance makes, anywhere along the curve, and
keeps each unit's own size, shape and gaps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csc_array

from convfor.numerics import Array, is_constant

FEWEST_UNITS = 6  # five have 16 distinct flips, and so no p-value under 1/16
_FLIPS = 2048
_MOST_SIGNS = 64  # further units share these, which loses nothing that 2,048 flips could show
_MOST_COLUMNS = 256  # that are flipped at once, to bound the memory
_UNEVEN = 0.5  # noise counts as uneven from a sandwich variance of 1.26 times the pooled one
_NEGLIGIBLE = 1e-6
_ROUNDING = 1e-9


class Design(NamedTuple):
    """A linear model of each location, and the combinations of its slopes that are asked for."""

    tested: Array  # n × k
    fixed: Array  # the columns that are held fixed, besides a constant
    contrasts: Array  # a row of k weights for each combination
    correlation: float = 0.0  # of the errors of two rows of one unit


@dataclass(frozen=True, eq=False)
class Slopes:
    """Tables of contrasts by locations, with NaN where too little was observed.

    There are two sets of flips. The band prefers those of the residuals with the slope, which no
    effect changes. Where the noise is uneven their law is too narrow for a test, which then takes
    the residuals without the slope. A real effect stays in those, and costs some power.
    """

    largest: Array  # 2 × flips: each flip's largest statistic, for the test and for the band
    estimate: Array
    standard_error: Array  # right even if the units' noise differs
    pooled_error: Array  # what the test divides by: steadier for a rare level or skewed curves
    freedom: Array  # the degrees of freedom of the pooled error
    statistic: Array  # see `_statistic`
    least_p: Array  # the share of the flips that only repeat the data
    pointwise: Array  # the statistic's critical value for each entry on its own, if asked for

    @classmethod
    def of(
        cls,
        outputs: Sequence[tuple[Array, Array, Design]],
        units: Array,
        pointwise: float | None = None,
    ) -> Slopes:
        """Regress each output's curves, with their weights, on its design; all under one law.

        ``units`` numbers the rows' units from 0. ``pointwise`` is the coverage of a pointwise band.
        """
        signs = _signs(min(units.max() + 1, _MOST_SIGNS))
        largest = np.zeros((2, len(signs)))
        tables = []
        for Y, weights, design in outputs:
            table = np.full((7, len(design.contrasts), Y.shape[1]), np.nan)
            regressions = _regressions(Y, weights, design, units, signs, bool(pointwise))
            for row, columns, found, laws in regressions:
                statistic = found[4]
                largest = np.maximum(largest, laws.max(axis=2))
                critical = _critical(statistic, laws, pointwise) if pointwise else np.nan
                table[:, row, columns] = np.broadcast_arrays(*found, critical)
            tables.append(table)
        largest *= 1 + _ROUNDING  # a tie, as counts have many, goes against the data
        return cls(largest, *np.concatenate(tables, axis=2))

    @property
    def p_value(self) -> float:
        """The chance of so large a statistic anywhere, if there is no effect."""
        return float(np.mean(self.largest[0] >= np.nanmax(self.statistic)))

    def band(self, coverage: float, simultaneous: bool) -> tuple[Array, Array]:
        """Half the band's width, and each entry's p-value in view of all the others."""
        top = np.nanmax(self.statistic)
        critical = _critical(top, self.largest, coverage)
        # The p-values come from the law that gave the band, so that the two agree.
        law = np.sort(self.largest[int(critical == _quantile(self.largest[1], coverage))])
        beyond = 1 - np.searchsorted(law, self.statistic) / len(law)
        p_values = np.where(self.statistic == top, self.p_value, beyond.clip(self.p_value))
        if not simultaneous:
            critical = self.pointwise * (1 + _ROUNDING)
        if np.nanmin(self.least_p) >= 1 - coverage:
            return self.pooled_error + np.inf, p_values
        ratio = np.sqrt(self.freedom * np.expm1(critical / (self.freedom - 0.5)))
        return self.pooled_error * ratio, p_values


def totals(units: Array, count: int | None = None) -> csc_array:
    """The matrix that adds up the rows of each unit."""
    shape = count or units.max() + 1, len(units)
    return csc_array((np.ones(len(units)), units, np.arange(len(units) + 1)), shape)


def rests_on_one_unit(columns: Array, units: Array) -> Array:
    """Whether each column is constant once a single unit is left out."""
    above_least = totals(units) @ (columns > columns.min(axis=0))
    below_most = totals(units) @ (columns < columns.max(axis=0))
    return np.count_nonzero([above_least, below_most], axis=1).min(axis=0) < 2


@cache
def _signs(count: int) -> Array:
    """A row of signs for each flip: all of them if they are few. The first row flips nothing."""
    if 2 ** (count - 1) <= _FLIPS:  # flipping every sign at once changes no statistic
        return np.array([(1.0, *rest) for rest in product([1.0, -1.0], repeat=count - 1)])
    signs = np.random.RandomState(0).choice([1.0, -1.0], (_FLIPS, count))
    signs[0] = 1
    return signs


def _statistic(share: Array, freedom: float, widening: Array | float = 1.0) -> Array:
    """The likelihood ratio for a slope that explains this share of the residuals' squares.

    It grows with |t|. With Bartlett's factor it has nearly the same law for any degrees of freedom,
    so a location that few curves observe cannot drown the others.
    """
    return (freedom - 0.5) * np.log1p(widening * share / np.maximum(1 - share, 1e-15))


def _quantile(law: Array, coverage: float) -> Array:
    """The value that a statistic must exceed for its p-value to be under 1 − coverage."""
    return np.sort(law, axis=0)[-ceil((1 - coverage) * len(law))]


def _critical(observed: Array, laws: Array, coverage: float) -> Array:
    """The band's quantile, unless the band would then contradict the test."""
    test = _quantile(laws[0], coverage)
    band = _quantile(laws[1], coverage)
    return np.where((observed > test) == (observed > band), band, test)


def _regressions(
    Y: Array, weights: Array, design: Design, units: Array, signs: Array, pointwise: bool
) -> Iterator[tuple[int, Array, tuple, Array]]:
    """Generalised least squares, once for all locations that have the same weights.

    It yields the number of a contrast, those locations, and what `_flip` finds there.
    """
    alike: dict[tuple[int, bytes], list[int]] = {}
    for column, weight in enumerate(weights.T):
        alike.setdefault((column // _MOST_COLUMNS, weight.tobytes()), []).append(column)
    for columns in map(np.array, alike.values()):
        rows = np.flatnonzero(weights[:, columns[0]])
        present, codes = np.unique(units[rows], return_inverse=True)
        if len(present) < FEWEST_UNITS:
            continue
        tested = design.tested[rows]
        if rests_on_one_unit(tested, codes).any():
            continue
        values = Y[np.ix_(rows, columns)]
        tied = np.mean(values == np.median(values, axis=0), axis=0) > 0.5
        values = (values - values.mean(axis=0)) * ~is_constant(values)
        table = np.c_[tested, values, design.fixed[rows], np.ones(len(rows))]
        table = _whitened(table, weights[rows, columns[0]], codes, design.correlation)
        tested, values, fixed = np.hsplit(table, np.cumsum([tested.shape[1], len(columns)]))

        # Frisch–Waugh–Lovell: the slopes are those on what the fixed columns leave of the tested.
        fixed = orth(fixed / np.linalg.norm(fixed, axis=0).clip(1e-300), _ROUNDING)
        norms = np.linalg.norm(tested, axis=0)
        left, sizes, right = np.linalg.svd((tested - fixed @ (fixed.T @ tested)) / norms, False)
        if sizes.min() < _ROUNDING:
            continue
        basis = np.c_[fixed, left]
        by_unit = totals(codes)
        by_sign = totals(present % signs.shape[1], signs.shape[1])
        for row, estimator in enumerate(design.contrasts / norms @ (right.T / sizes) @ left.T):
            result = _flip(estimator, values, basis, by_unit, by_sign, signs, tied, pointwise)
            if result:
                yield row, columns, *result


def _whitened(table: Array, weights: Array, units: Array, correlation: float) -> Array:
    """The rows, made independent and equally noisy if the weights and the correlation are right."""
    sizes = np.bincount(units)[:, None]
    shared = 1 - np.sqrt((1 - correlation) / (1 + (sizes - 1) * correlation))
    table = table * np.sqrt(weights / weights.mean())[:, None]
    return table - (shared / sizes * (totals(units) @ table))[units]


def _flip(
    estimator: Array,
    values: Array,
    basis: Array,
    by_unit: csc_array,
    by_sign: csc_array,
    signs: Array,
    tied: Array,
    pointwise: bool,
) -> tuple[tuple, Array] | None:
    """The slope ``estimator @ values``, in a model whose columns have this orthonormal basis.

    It returns the fields of `Slopes` from ``estimate`` to ``least_p``, and the statistic of each
    flip for the test and for the band, as 2 × flips × locations. Unless a ``pointwise`` band needs
    them all, only the largest of the locations is kept. None says that the residuals are too few.
    """
    length = np.linalg.norm(estimator)
    observed = estimator @ values / length

    # Each unit is reduced to one number a location, along the direction in which it informs the
    # slope. That is a subject's mean for a difference between groups, and its difference for a
    # paired one. So the pooled error is that of the textbook's t-test for the design.
    units = by_unit.indices
    influence = np.sqrt(by_unit @ estimator**2) / length
    informs = influence[units] > _NEGLIGIBLE
    single = np.bincount(units)[units] == 1
    direction = np.divide(estimator / length, influence[units], out=1.0 * single, where=informs)
    residuals = by_unit @ (direction[:, None] * (values - basis @ (basis.T @ values)))
    fitted = by_unit @ (direction[:, None] * basis)

    # The residuals have the covariance I − fitted·fittedᵀ, and are weighed by its pseudo-inverse.
    taken, axes = np.linalg.eigh(fitted.T @ fitted)
    spent = taken > 1 - _NEGLIGIBLE
    freedom = round(direction @ direction) - spent.sum()
    if freedom < 2:
        return None
    shrunk = axes[:, ~spent].T @ (fitted.T @ residuals)
    squares = np.sum(residuals**2, axis=0) + 1 / (1 - taken[~spent]) @ shrunk**2
    squares = np.maximum(squares, _NEGLIGIBLE**2 * np.sum(values**2, axis=0) + 1e-300)
    share = observed**2 / (squares + observed**2)

    # The sandwich variance gives back what the fit took from each unit, as Welch's does.
    terms = influence[:, None] * residuals
    kept = np.maximum(1 - np.sum(fitted**2, axis=1), _NEGLIGIBLE)
    sandwich = 1 / kept @ terms**2
    pooled = squares / freedom

    # If the units of most influence are also the noisiest, as in a small and varied group, a slope
    # that arose by chance came mostly from them, and their few residuals tell their noise badly.
    # `uneven` is 0 for equal noise. Without it, 8 noisy curves of 32 give 9 % false alarms.
    uneven = 1 - max(np.mean(sandwich / pooled), 1) ** -3
    origin = (1 - uneven) * influence**2 + uneven * influence**4 / np.sum(influence**4)
    # The jackknife's factor on t² allows for that. The band's law holds no slope, and needs more.
    jackknife = (np.sum(influence**2 / kept) * kept.mean()) ** uneven

    # A flipped slope is divided by its own standard deviation, as the model takes more from some
    # flips than from others. With equal Gaussian noise every flip then has the law of the data.
    flipped = signs @ (by_sign @ terms)
    absorbed = signs @ (by_sign @ (influence[:, None] * fitted))
    variance = np.maximum(1 - np.einsum("ij,ij->i", absorbed, absorbed), _NEGLIGIBLE)
    overlap = signs @ (by_sign @ influence**2)  # of the flipped estimator with the true one
    remaining = signs @ (by_sign @ origin)  # the share of the observed slope that a flip keeps
    repeats = np.abs(overlap) > 1 - _ROUNDING
    # A flip's statistic rises with its share, so it is enough to convert the largest share.
    max_over = () if pointwise else (1,)
    # The residuals with the slope have lost one more degree of freedom.
    shares = flipped**2 / squares / variance[:, None]
    shares[repeats] = 1  # the data count as one flip
    band_law = test_law = _statistic(shares.max(max_over, keepdims=True), freedom - 1, jackknife**4)
    if uneven > _UNEVEN:
        shares = (flipped + remaining[:, None] * observed) ** 2 / (squares + observed**2)
        shares /= (variance + remaining**2)[:, None]
        shares[repeats] = share
        widening = (variance + remaining**2) / np.maximum(variance + overlap**2, remaining**2)
        test_law = _statistic(
            shares.max(max_over, keepdims=True), freedom, jackknife * widening[:, None]
        )

    # Where most values tie, as rare counts do at 0, a small level may show no spread by chance.
    errors = length * np.sqrt([np.maximum(sandwich, pooled * tied), pooled]) * values.any(axis=0)
    found = length * observed, *errors, freedom, _statistic(share, freedom), repeats.mean()
    return found, np.stack([test_law, band_law])
