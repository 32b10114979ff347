"""Prediction bands: the spread of the noise, times a multiplier calibrated on held-out curves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..domain import Domain
from ..numerics import Array
from . import rules
from .calibration import Calibration, calibrate
from .curves import Curves
from .faults.flags import WILD, Flags
from .faults.mixture import MEDIAN_TO_SIGMA, fit_mixture
from .inputs import InputSpace, Placed
from .spread import Spread, fit_spread

_PARTS = 10


@dataclass(frozen=True, eq=False)
class Bands:
    """All that a fitted model needs to give bands and to score new curves."""

    space: InputSpace | None  # None in a model saved in format 1
    spread: Spread | None  # None if no curve could be held out
    calibrations: tuple[Calibration, Calibration]  # for whole curves, and for points

    def edges(
        self, X: Array, domain: Domain, predicted: Array, coverage: float, pointwise: bool
    ) -> tuple[Array, Array]:
        """The lower and the upper edge."""
        multiplier = self.calibrations[bool(pointwise)].multiplier(coverage)
        below, above = self._spread().reach(domain, predicted, self._place(X))
        return predicted - multiplier * below, predicted + multiplier * above

    def scores(self, X: Array, Y: Array, domain: Domain, predicted: Array) -> Array:
        """Each curve's residual over the usual one."""
        return self._spread().scores(Y, domain, predicted, self._place(X))

    def sigma(self, X: Array, domain: Domain, predicted: Array) -> Array:
        """The usual size of a residual."""
        return self._spread().sigma(domain, predicted, self._place(X))

    def _place(self, X: Array) -> Placed | None:
        return self.space(X) if self.space else None

    def _spread(self) -> Spread:
        if self.spread is None:
            raise ValueError("One training curve is too few to tell how large a residual is.")
        return self.spread


@dataclass(frozen=True, eq=False)
class Conformity:
    """The good curves' residuals, each in units that were fitted without it, as a new one's are."""

    sizes: Array  # NaN at gaps
    chances: Array  # that each point is bad
    width: float  # the number of points of a new curve
    time_ordered: bool

    @classmethod
    def of(
        cls, curves: Curves, predicted: Array, flags: Flags, rows: Array, time_ordered: bool
    ) -> Conformity:
        """Of the given rows, which hold good curves."""
        mask, count = flags.mask, _PARTS if len(rows) < 200 else 3  # few curves can spare few
        sizes, folds = np.empty((len(rows), mask.shape[1])), np.arange(len(rows)) % count
        for own in folds == np.unique(folds)[:, None]:
            others = curves.thinned(rows if own.all() else rows[~own])
            spread = fit_spread(curves[others].without(mask[others]), predicted[others])
            held = rows[own]
            judged = curves[held].without(mask[held] & (flags.kinds[held] != WILD))
            sizes[own] = spread.sizes(judged, predicted[held])
        # A new curve has the whole grid, or else as many points as these.
        seen = curves.seen[rows]
        width = seen.any(axis=0).sum() if curves.domain.shared else seen.sum() / max(len(rows), 1)
        chances = _sharpened(flags.chances[rows], np.where(curves.tied[rows], np.nan, sizes))
        return cls(sizes, chances, float(width), time_ordered)

    def calibrations(self, rows: Array | slice = slice(None)) -> tuple[Calibration, Calibration]:
        """From some of the curves; if they are in time order, mostly from the latest of those."""
        memory = rules.RECENT if self.time_ordered else np.inf
        return calibrate(self.sizes[rows], self.chances[rows], self.width, memory)

    def coverage(self, level: float, pointwise: bool) -> float:
        """The share inside the band when it is calibrated on other curves, or on earlier ones."""
        positions, inside = np.arange(len(self.sizes)), []
        blocks = np.array_split(positions, _PARTS)
        for block in filter(len, blocks[_PARTS // 2 :] if self.time_ordered else blocks):
            others = positions < block[0] if self.time_ordered else ~np.isin(positions, block)
            calibration = self.calibrations(others)[bool(pointwise)]
            if not calibration.reaches(level):
                return np.nan
            sizes = np.where(self.chances[block] > 0.5, np.nan, self.sizes[block])
            missed = sizes > calibration.multiplier(level)
            inside.append(~missed[~np.isnan(sizes)] if pointwise else ~missed.any(axis=1))
        return float(np.concatenate(inside).mean()) if inside else np.nan


def _sharpened(chances: Array, sizes: Array) -> Array:
    """Each point's chance of being bad, raised towards what its size alone says.

    Flags give a point the benefit of the doubt. The faults that they spare would widen the band,
    and size alone would cut off good tails. No larger share of faults is assumed than was flagged.
    """
    judged = sizes > 0
    if not (chances[judged] > 0.5).any():
        return chances
    z = sizes[judged] / (MEDIAN_TO_SIGMA * np.median(sizes[judged]))
    law = fit_mixture(z)
    chances = chances.copy()
    own = replace(law, share=min(law.share, chances[judged].mean())).chance(z)
    chances[judged] += rules.STRICTER * np.maximum(own - chances[judged], 0)
    return chances
