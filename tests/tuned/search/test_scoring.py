"""Blank parameters, the score of a loss that is not symmetric, and ``scoring``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import KFold, cross_val_predict

from convfor import (
    Ball,
    Box,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Parameter,
    Pinball,
    SquaredNorm,
    TotalVariation,
    inf,
    load,
)
from convfor.datasets import add_local_outliers, make_curves
from convfor.metrics import nmse
from convfor.tuned.search.validation import Validation, holdout_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, TRUTH = make_curves(140, 12, n_features=4, random_state=0)
NOISY = np.random.default_rng(0).normal(TRUTH[:40], 0.1)
SPIKED = add_local_outliers(NOISY, 0.15, random_state=0)[0]
A, B, SQUARE = Parameter("a"), Parameter("b"), SquaredNorm()
EXPECTILE = 4 * (SQUARE | Box(-inf, 0)) + (SQUARE | Box(0, inf))
FIXED = {"gamma": 0.1, "output_gamma": 50, "fit_intercept": True}
LAMS = [1e-1, 1e-3]


def unmasked(loss, Y=SPIKED, **settings):
    return FunctionalRegressorCV(loss, cv=2, mask_outliers=False, **settings).fit(X[:40], Y)


def scores(loss, scoring=None, Y=NOISY):
    grid = {"lam": LAMS}
    search = FunctionalRegressorCV(
        loss, param_grid=grid, scoring=scoring, cv=KFold(2), mask_outliers=False, **FIXED
    )
    return -search.fit(X[:40], Y).cv_results_["mean_test_score"]


def held_out(loss):
    models = [FunctionalRegressor(loss, lam=lam, **FIXED) for lam in LAMS]
    return [cross_val_predict(model, X[:40], NOISY, cv=KFold(2)) for model in models]


@pytest.mark.parametrize(
    ("loss", "powers"),
    [
        (SQUARE | A * Norm(1), {"a": 1}),
        (A * SQUARE | Norm(1), {"a": -1}),
        (SQUARE | A * Norm(1) | Ball(inf, B), {"a": 1, "b": 1}),
    ],
    ids=repr,
)
def test_blanks_are_tuned_in_any_unit(loss, powers):
    model, other = (unmasked(loss, unit * SPIKED) for unit in (1, 700))
    values = model.best_params_["loss"].parameters
    for name, power in powers.items():
        assert_allclose(other.best_params_["loss"].parameters[name], 700**power * values[name])
        assert len(set(model.cv_results_[f"param_loss__{name}"])) > 2
    assert_allclose(other.predict(X) / 700, model.predict(X), atol=1e-3)
    plain = unmasked(SQUARE).predict(X[40:])
    assert nmse(TRUTH[40:], model.predict(X[40:])) < nmse(TRUTH[40:], plain) / 2


def test_only_the_blanks_are_tuned_and_they_are_saved(tmp_path):
    loss = SQUARE | A * Norm(1) | Ball(inf, B)
    model = unmasked(loss, param_grid={"loss__b": [0.01]}, **FIXED)
    assert model.best_params_["loss"].parameters["b"] == 0.01
    assert loss.parameters == {"a": None, "b": None}
    again = FunctionalRegressor(**FIXED | {"loss": model.best_params_["loss"]})
    again.set_params(**model.best_params_).fit(X[:40], SPIKED)
    assert_allclose(again.predict(X), model.predict(X), atol=1e-6)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").best_params_ == model.best_params_
    assert "loss" not in unmasked(Huber(Parameter("a", 0.2)), **FIXED).best_params_


@pytest.mark.parametrize(
    "loss", [EXPECTILE, SQUARE | Pinball(0.8), EXPECTILE + 0.01 * TotalVariation()], ids=repr
)
def test_a_loss_that_is_not_symmetric_scores_itself(loss):
    expected = [loss(NOISY - predicted).mean() for predicted in held_out(loss)]
    assert_allclose(scores(loss), expected, rtol=0.02)


@pytest.mark.parametrize("masking", [True, False])
def test_an_expectile_is_tuned_as_one(masking, rng):
    """The 80 % expectile of the standard normal law is 0.549."""
    x = rng.uniform(-1, 1, (100, 2))
    mean = 0.5 * x[:, :1] * np.sin(np.linspace(0, 3, 10))
    model = FunctionalRegressorCV(EXPECTILE, mask_outliers=masking).fit(x, rng.normal(mean))
    assert_allclose(np.mean(model.predict(x) - mean), 0.549, atol=0.12)


def test_losses_that_estimate_different_curves_need_a_scoring():
    with pytest.raises(ValueError, match="symmetric and some are not.*scoring"):
        scores([SQUARE, EXPECTILE])
    assert np.argmin(scores([SQUARE, EXPECTILE], Pinball(0.9))) in (2, 3)


@pytest.mark.parametrize(
    ("scoring", "truth"),
    [
        (Norm(1), mean_absolute_error),
        (mean_absolute_error, mean_absolute_error),
        (Norm(inf), lambda Y, predicted: np.abs(Y - predicted).max(axis=1).mean()),
    ],
    ids=["loss", "function", "whole curves"],
)
def test_scoring_overrides_the_score(scoring, truth):
    expected = [truth(NOISY, predicted) for predicted in held_out(SQUARE)]
    assert_allclose(scores(SQUARE, scoring), expected, rtol=1e-3)


def test_a_scoring_function_meets_no_gaps_and_may_be_negative():
    Y = np.where(np.eye(40, 12, dtype=bool), np.nan, NOISY)
    model = unmasked(SQUARE, Y, scoring=lambda Y, predicted: -r2_score(Y, predicted))
    assert 0.5 < model.best_score_ <= 1
    assert model.best_score_ > model.cv_results_["mean_test_score"].max() - 0.003


@pytest.mark.parametrize(
    ("scoring", "error", "message"),
    [
        ("r2", TypeError, "scoring must be a loss"),
        (np.subtract, ValueError, "one finite number"),
        (lambda Y, predicted: np.nan, ValueError, "one finite number"),
        (A * Norm(1), ValueError, "has no value"),
    ],
)
def test_a_bad_scoring_is_refused(scoring, error, message):
    with pytest.raises(error, match=message):
        scores(SQUARE, scoring)


def test_a_shuffled_search_still_predicts_by_forecasts():
    sample = FunctionalRegressor()._read(X[:40], NOISY, None, None)[0]
    holdout = holdout_of(sample, None, True)
    scoring, partition = Validation.of(holdout, sample, 5, None, 0, shuffled=True).splits(sample)
    for (train, test), expected in zip(
        scoring, KFold(5, shuffle=True, random_state=0).split(NOISY), strict=True
    ):
        assert (list(train), list(test)) == tuple(map(list, expected))
    assert all(train.max() < test.min() for train, test in partition[-5:])
