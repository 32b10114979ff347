"""The search: what it learns of the inputs, which folds it scores on, and what it refuses."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import TimeSeriesSplit

from convfor import (
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Pinball,
    SquaredNorm,
    cross_check,
    kernels,
    load,
)
from convfor.datasets import make_curves
from convfor.metrics import nmse
from convfor.tuned.search import pattern
from convfor.tuned.search.closed_form import Subsample
from convfor.tuned.search.evidence import KernelFamily
from convfor.tuned.search.validation import holdout_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
THETA = np.linspace(0, 1, 12)
# With these, a fit is KernelRidge(alpha=n * lam), and a score is its mean absolute error.
RIDGE = {"loss": SquaredNorm(), "gamma": 1.0, "output_kernel": "identity", "fit_intercept": False}


def ridge_error(X, Y, train, test, alpha):
    model = KernelRidge(alpha, kernel="rbf", gamma=1.0).fit(X[train], Y[train])
    return np.abs(model.predict(X[test]) - Y[test]).mean()


def weather(n, rng):
    """A table with a curve, a number and a category, and the curves that follow from it."""
    warmth, size, free = rng.normal(size=(n, 12)).cumsum(axis=1), rng.random(n), rng.random(n) < 0.3
    parts = {"warmth": pd.DataFrame(warmth), "size": pd.Series(size)}
    X = pd.concat(parts | {"day": pd.Series(np.where(free, "free", "working"))}, axis=1)
    return X, np.abs(warmth) + 3 * np.sin(3 * THETA + 4 * size[:, None]) + 2 * free[:, None] - 2


@pytest.fixture(scope="module")
def learned():
    X, truth = weather(400, rng := np.random.default_rng(0))
    Y = rng.normal(truth[:100], 0.3)
    return FunctionalRegressorCV().fit(X[:100], Y), X, Y, truth


def test_the_learned_kernel_beats_one_width_for_all(learned):
    model, X, Y, truth = learned
    flat = pd.get_dummies(X.set_axis(range(14), axis=1)).to_numpy(float)
    flat /= flat.std(axis=0)
    plain = FunctionalRegressorCV(kernel="rbf").fit(flat[:100], Y).predict(flat[100:])
    assert nmse(truth[100:], model.predict(X[100:])) < nmse(truth[100:], plain) / 3


def test_the_unit_of_one_variable_changes_nothing(learned):
    model, X, Y, _ = learned
    other = X.copy()
    other["warmth"] = 1800 * X["warmth"] + 32
    again = FunctionalRegressorCV().fit(other[:100], Y)
    assert_allclose(again.predict(other[100:]), model.predict(X[100:]), atol=1e-3)


def test_irrelevant_curves_cost_little(learned, rng):
    model, X, Y, truth = learned
    noise = {k: pd.DataFrame(100 * rng.normal(size=(400, 12)).cumsum(axis=1)) for k in "abcdef"}
    wide = pd.concat([X, pd.concat(noise, axis=1)], axis=1)
    predicted = FunctionalRegressorCV().fit(wide[:100], Y).predict(wide[100:])
    assert nmse(truth[100:], predicted) < 1.5 * nmse(truth[100:], model.predict(X[100:]))


def test_the_learned_model_can_be_rebuilt_from_its_repr_and_cross_checked(learned):
    model, X, Y, _ = learned
    assert "Concurrent({'warmth'" in (text := repr(model.best_params_["kernel"]))
    rebuilt = FunctionalRegressor(**model.best_params_ | {"kernel": eval(text, vars(kernels))})
    masked = np.where(model.outlier_points_ | model.outlier_curves_[:, None], np.nan, Y)
    assert_allclose(rebuilt.fit(X[:100], masked).predict(X), model.predict(X), atol=1e-6)
    assert cross_check(rebuilt.set_params(loss=Huber(0.3), lam=1e-3), X[:12], Y[:12]).ok


def test_curves_that_were_found_in_a_bare_array_are_saved(learned, tmp_path):
    X = pd.get_dummies(learned[1].set_axis(range(14), axis=1)).to_numpy(float)
    model = FunctionalRegressorCV().fit(X[:100], learned[2])
    assert "range(0, 12)" in repr(model.best_params_["kernel"])
    model.save(tmp_path / "model")
    assert (loaded := load(tmp_path / "model")).best_params_ == model.best_params_
    assert_allclose(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("groups", [None, np.arange(30) // 3], ids=["rows", "groups"])
def test_the_gradient_of_the_evidence_is_its_slope(groups, rng):
    sample = FunctionalRegressor()._read(*weather(30, rng), rng.uniform(1, 2, 30), None)[0]
    family = KernelFamily(
        Subsample.of(sample, holdout_of(sample, groups, False), 30), sample.variables, 200
    )
    given, at = (rng.normal(size=(30, 3)), np.array([1, 0.5, 0.2])), rng.normal(family.prior)
    slope = approx_fprime(at, lambda each: family.objective(each, *given)[0], 1e-6)
    assert_allclose(family.objective(at, *given)[1], slope, atol=1e-3)


def test_a_drift_with_the_date_is_found_beside_a_rough_effect_of_a_curve(rng):
    wind, day = rng.normal(size=(400, 12)), rng.uniform(0, 1, 400)
    X = pd.concat({"wind": pd.DataFrame(wind.cumsum(axis=1)), "day": pd.Series(day)}, axis=1)
    drift = np.interp(day, np.linspace(0, 1, 30), rng.normal(size=30))
    Y = rng.normal(np.abs(X["wind"].to_numpy()) + drift[:, None], 0.3)
    effect = FunctionalRegressorCV().fit(X[:200], Y[:200]).predict(X) - np.abs(X["wind"])
    assert np.corrcoef(effect[200:].mean(axis=1), drift[200:])[0, 1] > 0.9


def test_a_centred_concurrent_term_leaves_the_level_alone(rng):
    X = rng.uniform(-1, 1, (40, 12))
    kernel = 1e-12 * kernels.Linear() + kernels.Concurrent({range(12): 1}, centred=True)
    model = FunctionalRegressor(kernel=kernel, lam=1e-6, fit_intercept=False).fit(X, X**2)
    assert_allclose(model.predict(X), X**2 - np.mean(X**2, axis=1, keepdims=True), atol=0.1)


@pytest.mark.parametrize(("inverse", "names"), [(np.exp, {"sqrt", "log1p"}), (np.asarray, {None})])
def test_the_transform_follows_the_data(inverse, names, rng):
    X = rng.uniform(-1, 1, (80, 6))
    Y = inverse(rng.normal(7 + X @ np.cos(np.outer(range(6), 3 * THETA)), 0.05))
    assert FunctionalRegressorCV().fit(X, Y).best_params_["output_transform"] in names


def test_a_time_series_is_scored_on_its_last_folds(rng):
    X, Y, cv = rng.normal(size=(900, 1)), rng.normal(size=(900, 2)), TimeSeriesSplit(5)
    Y *= np.linspace(1, 9, 900)[:, None]
    model = FunctionalRegressorCV(lam=1e-2, cv=cv, mask_outliers=False, **RIDGE).fit(X, Y)
    errors = [ridge_error(X, Y, a, b, 1e-2 * len(a)) for a, b in list(cv.split(X))[-2:]]
    assert_allclose(-model.best_score_, np.mean(errors), rtol=1e-3)


def test_a_thinned_fold_keeps_the_strength_of_the_prior(rng, monkeypatch):
    """A fold that keeps 100 of 400 curves must be penalised as all 400 would be."""
    monkeypatch.setattr(pattern, "_MAX_CURVES", 100)
    X, train, test = rng.normal(size=(450, 1)), np.arange(400), np.arange(400, 450)
    Y = np.c_[np.sin(X), np.cos(X)]
    model = FunctionalRegressorCV(lam=0.1, cv=[(train, test)], mask_outliers=False, **RIDGE)
    expected = ridge_error(X, Y, pattern.scattered(train, 100), test, 0.1 * 400)
    assert_allclose(-model.fit(X, Y).best_score_, expected, rtol=1e-3)


def test_a_candidate_that_did_not_converge_is_not_ranked(data, monkeypatch):
    grid = {"lam": [1e-4, 1e3]}
    search = FunctionalRegressorCV(Pinball(0.9), param_grid=grid, gamma=0.1, mask_outliers=False)
    assert search.fit(*data).best_params_["lam"] == 1e-4

    def starved(recipe, *rest, fit=pattern.fit):
        return fit(recipe.updated(max_iter=1) if recipe.lam < 1 else recipe, *rest)

    monkeypatch.setattr(pattern, "fit", starved)
    results = search.fit(*data).cv_results_
    assert search.best_params_["lam"] == 1e3
    assert np.isneginf(results["mean_test_score"][results["param_lam"] < 1]).all()


@pytest.mark.parametrize("shape", [(2000, 50), (150, 400)])
def test_the_search_keeps_to_max_memory(shape, rng):
    X = rng.uniform(-1, 1, (shape[0], 1))
    Y = rng.normal(np.sin(np.linspace(0, 6, shape[1]) + X), 0.1)
    with pytest.raises(ValueError, match="working memory"):
        FunctionalRegressorCV(max_memory=1.5e7).fit(X, Y)
    tracemalloc.start()
    try:
        model = FunctionalRegressorCV(max_memory=4.5e7).fit(X, Y)
        assert tracemalloc.get_traced_memory()[1] < 4.5e7
    finally:
        tracemalloc.stop()
    assert model.score(X, Y) > 0.9


def test_scattered_gaps_do_not_lead_the_search_to_a_rough_intercept(rng):
    X, truth = make_curves(200, 100, random_state=0)
    Y = truth[:100] + rng.normal(0, 0.1, (100, 100))
    errors = [
        np.mean((FunctionalRegressorCV().fit(X[:100], y).predict(X[100:]) - truth[100:]) ** 2)
        for y in (Y, np.where(rng.random(Y.shape) < 0.3, np.nan, Y))
    ]
    assert errors[1] < 2.5 * errors[0]
