"""The learned kernel against simpler ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from convfor import FunctionalRegressor, FunctionalRegressorCV, load
from convfor.kernels import Gaussian
from convfor.metrics import nmse
from convfor.tuned.search.closed_form import Subsample
from convfor.tuned.search.learning import LearnedKernel, scored, simplest
from convfor.tuned.search.validation import holdout_of

THETA = np.linspace(0, 1, 12)


def against_ridge(X, Y, n):
    """The model of the first n rows, and its error on the others over that of RidgeCV."""
    model = FunctionalRegressorCV().fit(X[:n], Y[:n])
    ridge = RidgeCV(np.logspace(-3, 5, 17)).fit(X[:n], Y[:n])
    return model, np.divide(*(nmse(Y[n:], each.predict(X[n:])) for each in (model, ridge)))


def test_a_linear_truth_gets_a_linear_kernel(rng):
    X = rng.normal(size=(1200, 12)).cumsum(axis=1)
    model, ratio = against_ridge(X, rng.normal(X @ rng.normal(size=(12, 12)) / 4), 200)
    assert model.best_params_["kernel"].linear
    assert ratio < 1.03


def test_a_curved_truth_does_not(rng):
    X = rng.uniform(-1, 1, (500, 2))
    model, ratio = against_ridge(X, rng.normal(np.sin(4 * X[:, :1] + THETA) + X[:, 1:], 0.1), 120)
    assert not model.best_params_["kernel"].linear
    assert ratio < 0.1


@pytest.mark.filterwarnings("ignore:.*far outside the training inputs")
def test_a_slightly_bent_line_goes_on_beyond_the_training_inputs(rng, tmp_path):
    X = rng.uniform(-1, 1, (200, 1))
    Y = rng.normal(X * (1 + THETA) + 0.06 * np.sin(8 * X), 0.1)
    model = FunctionalRegressorCV().fit(X, Y)
    assert nmse(X * (1 + THETA) + 0.06 * np.sin(8 * X), model.predict(X)) < 0.06**2 / 6
    assert_allclose(model.predict([[5]])[0], 5 * (1 + THETA), rtol=0.2)
    model.save(tmp_path / "model")
    rebuilt = FunctionalRegressor(**load(tmp_path / "model").best_params_).fit(X, Y)
    assert_allclose(rebuilt.predict(X), model.predict(X), atol=1e-6)


def test_a_kernel_that_levels_off_is_put_around_a_line(rng):
    X = rng.uniform(-1, 1, (200, 1))
    Y = rng.normal(X * (1 + THETA) + 0.06 * np.sin(12 * X), 0.1)
    sample = FunctionalRegressor()._read(X, Y, None, None)[0]
    subsample = Subsample.of(sample, holdout_of(sample, None, False), 200)
    narrow = LearnedKernel(Gaussian(1), 20.0, {sample.variables[0]: 1.0}, subsample)
    found = simplest(subsample, scored(subsample, narrow, [None]), None)
    model = FunctionalRegressor(
        kernel=found.kernel, gamma=found.gamma, lam=1e-5, output_kernel="identity"
    )
    assert not found.kernel.linear
    assert_allclose(model.fit(X, Y).predict([[5]])[0], 5 * (1 + THETA), rtol=0.2)


def test_skewed_noise_that_the_inputs_say_nothing_of_is_predicted_by_its_mean(rng):
    X, Y = rng.normal(size=(150, 3)), rng.exponential(size=(150, 12))
    assert_allclose(FunctionalRegressorCV().fit(X, Y).predict(X).mean(), Y.mean(), rtol=0.03)
