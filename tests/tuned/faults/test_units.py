"""No tie in the noise model is decided by rounding, so units change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor import FunctionalRegressorCV, SquaredNorm

THETA = np.linspace(0, 1, 12)
CORNERS = np.tile(np.indices((2, 2, 2)).reshape(3, -1).T, (8, 1)) * 1.0
# Each is full of exact ties: a constant scale, equal distances, equal values.
TIED = {
    "white noise": lambda x, rng: x[:, :1] * THETA + rng.normal(0, 0.1, (64, 12)),
    "counts": lambda x, rng: rng.poisson(1 + 2 * x[:, :1] * THETA),
    "a coarse scale": lambda x, rng: np.round(9 + 4 * x[:, :1] + rng.normal(size=(64, 12))),
    "nights": lambda x, rng: (THETA > 0.4) * (3 + x[:, :1] + rng.normal(0, 0.2, (64, 12))),
}


@pytest.mark.parametrize("kind", TIED)
def test_flags_and_bands_agree_in_any_unit(kind, rng):
    Y = 1.0 * TIED[kind](CORNERS, rng)
    Y[::9, 7] += 30 + rng.random(8)

    def outcome(x_unit, y_unit):
        model = FunctionalRegressorCV(
            SquaredNorm(), kernel="rbf", gamma=x_unit**-2, lam=1e-3, output_gamma=30.0
        ).fit(x_unit * CORNERS, y_unit * Y)
        band = model.predict_band(x_unit * np.r_[CORNERS[:8], [[0.5, 2, 3]]])
        return model.outlier_points_, np.array(band) / y_unit

    flags, band = outcome(1.0, 1.0)
    for other in (outcome(0.1, 0.3), outcome(7e3, 1e5 / 7)):
        assert_array_equal(other[0], flags)
        assert_allclose(other[1], band, atol=1e-4 * Y.std())
