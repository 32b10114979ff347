"""The closed forms against scikit-learn's ridge, refitted without each unit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from convfor.data.holdout import Holdout
from convfor.fit.linalg.ridge import SpectralRidge

UNITS = np.r_[np.zeros(9), np.arange(1, 6), np.tile([6, 7, 8], 2)]


@pytest.mark.parametrize("penalty", [0.05, 1e-4])
@pytest.mark.parametrize("width", [4, 30])
@pytest.mark.parametrize("from_gram", [False, True])
def test_held_out_residuals_are_those_of_refitting(penalty, width, from_gram):
    rng = np.random.default_rng(0)
    X, Y, w = rng.normal(2, 1, (20, width)), rng.normal(5, 1, (20, 3)), rng.uniform(1, 3, 20)
    w[[3, 10]] = 0
    ridge = SpectralRidge.of_gram(X @ X.T, w) if from_gram else SpectralRidge.of_features(X, w)
    residuals, peer = ridge.residuals(Y, penalty, Holdout(UNITS)), Ridge(penalty * w.sum())
    for unit in set(UNITS):
        out = unit == UNITS
        peer.fit(X[~out], Y[~out], w[~out])
        assert_allclose(residuals[out], Y[out] - peer.predict(X[out]), atol=1e-7)
    new = rng.normal(size=(3, width))
    predicted = ridge.predict(Y, penalty, new @ X.T if from_gram else new)
    assert_allclose(predicted, peer.fit(X, Y, w).predict(new), atol=1e-7)
