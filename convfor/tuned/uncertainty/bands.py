"""Prediction bands: the spread of the noise, times a multiplier calibrated on held-out curves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convfor.data.domains import Domain
from convfor.numerics import Array
from convfor.tuned.faults.flags import WILD, Flags
from convfor.tuned.inputs import InputFeatures, InputSpace
from convfor.tuned.residuals import Residuals
from convfor.tuned.uncertainty.calibration import Calibration, CalibrationWeights, calibrate
from convfor.tuned.uncertainty.input_range import InputRange
from convfor.tuned.uncertainty.spread import Spread, fit_spread

_PARTS = 10


@dataclass(frozen=True, eq=False)
class Bands:
    """All that a fitted model needs to give bands and to score new curves."""

    space: InputSpace | None  # None in a model saved in format 1
    spread: Spread | None  # None if no curve could be held out
    calibrations: tuple[Calibration, Calibration]  # for whole curves, and for points
    extent: InputRange | None = None  # an old file lacks it

    def reach(
        self, X: Array, domain: Domain, predicted: Array, doubt: Array | float = 0.0
    ) -> Array:
        """The unit of the band below and above, for a prediction with the variance ``doubt``."""
        spread, inputs = self._spread(), self._place(X)
        reach = np.array(spread.reach(domain, predicted, inputs))
        return reach * np.hypot(1, np.sqrt(doubt) / spread.sigma(domain, predicted, inputs))

    def scores(self, X: Array, Y: Array, domain: Domain, predicted: Array) -> Array:
        """Each curve's residual over the usual one."""
        return self._spread().scores(Y, domain, predicted, self._place(X))

    def sigma(self, X: Array, domain: Domain, predicted: Array) -> Array:
        """The usual size of a residual."""
        return self._spread().sigma(domain, predicted, self._place(X))

    def _place(self, X: Array) -> InputFeatures | None:
        return self.space(X) if self.space else None

    def _spread(self) -> Spread:
        if self.spread is None:
            raise ValueError("One training curve is too few to tell how large a residual is.")
        return self.spread


def calibrate_bands(
    curves: Residuals, predicted: Array, flags: Flags, apart: Spread | None = None
) -> tuple[Calibration, Calibration]:
    """From good curves' residuals, in units that were fitted without it, as a new one's are.

    A spread that was fitted ``apart`` from all of these curves serves for each of them.
    """
    mask = flags.mask
    sizes, judged = np.empty(mask.shape), curves.without(mask & (flags.kinds != WILD))
    folds = [(np.arange(len(mask)), apart)] if apart else unseen(curves.without(mask), predicted)
    for held, spread in folds:
        sizes[held] = spread.sizes(judged[held], predicted[held])
    # A new curve has the whole grid, or else as many points as these.
    seen = curves.seen
    width = seen.any(axis=0).sum() if curves.domain.shared else seen.sum() / len(seen)
    return calibrate(sizes, flags.chances, float(width), CalibrationWeights.of(curves.holdout))


def unseen(curves: Residuals, predicted: Array) -> Iterator[tuple[Array, Spread]]:
    """The rows of each fold, and the spread that is fitted to the good curves of the others."""
    folds = curves.holdout.codes % (_PARTS if curves.holdout.count < 200 else 3)  # few spare few
    for own in folds == np.unique(folds)[:, None]:
        others = curves.thinned(np.flatnonzero(~own if curves.seen[~own].any() else own))
        yield np.flatnonzero(own), fit_spread(curves[others], predicted[others])
