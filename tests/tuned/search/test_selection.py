"""Tuning, flags and bands."""

from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_predict

from convfor import FunctionalRegressor, FunctionalRegressorCV, Huber, Norm, Pinball, SquaredNorm
from convfor.data.holdout import Holdout
from convfor.datasets import add_global_outliers, add_local_outliers, make_curves
from convfor.metrics import nmse
from convfor.tuned.search import progress
from convfor.tuned.uncertainty.errors import calibrate

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.* curves are unusual")
X, TRUTH = make_curves(700, 40, random_state=0)
NOISY = make_curves(700, 40, noise=0.1, random_state=0)[1]
THETA, TRAIN, TEST = np.linspace(0, 1, 40), slice(100), slice(100, None)


def spoil(points, curves):
    Y, bad_curves = add_global_outliers(NOISY[TRAIN], curves, random_state=1)
    return *add_local_outliers(Y, points, random_state=2), bad_curves


def coverage(model, Y, **options):
    lower, upper = model.predict_band(X[TEST], **options)
    return (lower <= Y[TEST]) & (Y[TEST] <= upper)


@pytest.fixture(scope="module")
def tuned():
    Y, bad_points, bad_curves = spoil(0.1, 0.1)
    return FunctionalRegressorCV(mask_outliers="all").fit(X[TRAIN], Y), Y, bad_points, bad_curves


def test_outliers_are_found_and_cost_little(tuned):
    model, Y, bad_points, bad_curves = tuned
    assert_array_equal(model.outlier_curves_, bad_curves)
    assert model.outlier_scores_[bad_curves].min() > model.outlier_scores_[~bad_curves].max()
    gross = (np.abs(Y - TRUTH[TRAIN]) > 0.6) & ~bad_curves[:, None]
    assert model.outlier_points_[gross].mean() > 0.99
    assert model.outlier_points_[~bad_points].mean() < 0.01
    assert nmse(TRUTH[TEST], model.predict(X[TEST])) < 0.2 * 0.1**2
    assert not model.best_estimator_.dual_coef_[model.outlier_points_ | bad_curves[:, None]].any()


def test_new_pairs_are_scored(tuned):
    scores = tuned[0].outlier_score(X[TEST], NOISY[TEST])
    assert 0.9 < np.median(scores) < 1.1
    assert tuned[0].outlier_score(X[TEST], NOISY[TEST] + 1).min() > 2 * scores.max()


def test_bands_cover_after_contaminated_training(tuned):
    assert 0.82 < coverage(tuned[0], NOISY).all(axis=1).mean() < 0.98
    assert 0.87 < coverage(tuned[0], NOISY, pointwise=True).mean() < 0.94
    assert 0.35 < coverage(tuned[0], NOISY, coverage=0.5).all(axis=1).mean() < 0.7
    with pytest.raises(ValueError, match="Too few curves.*at least 199.*there are 90"):
        tuned[0].predict_band(X, 0.995)


def test_without_bad_points_calibration_is_the_conformal_order_statistic(rng):
    sizes = np.abs(rng.normal(size=(50, 8)))
    whole, _ = calibrate(sizes, np.zeros_like(sizes), 8, Holdout(np.arange(50)))
    assert whole.multiplier(0.9) == np.sort(sizes.max(axis=1))[45]  # rank ⌈51 · 0.9⌉


def test_units_change_nothing(tuned):
    model, Y = tuned[:2]
    other = FunctionalRegressorCV(mask_outliers="all", grid=3600 * THETA)
    other.fit(1e-3 * X[TRAIN] + 5, 250 * Y - 7)
    assert_allclose((other.predict(1e-3 * X + 5) + 7) / 250, model.predict(X), atol=1e-6)
    assert_allclose(
        (np.array(other.predict_band(1e-3 * X + 5)) + 7) / 250, model.predict_band(X), atol=1e-5
    )
    assert_array_equal(other.outlier_points_, model.outlier_points_)


STRUCTURES = {
    "noise that varies along the curve": lambda z, rng: TRUTH + (0.01 + 0.4 * THETA**2) * z,
    "noise that grows with the level": lambda z, rng: np.exp(TRUTH) * (1 + 0.1 * z),
    "heavy tails": lambda z, rng: TRUTH + 0.1 * rng.standard_t(3, z.shape),
    "skewed noise": lambda z, rng: TRUTH + 0.1 * np.exp(z),
    "no noise": lambda z, rng: TRUTH,
    "night": lambda z, rng: (3 + TRUTH + 0.1 * z) * np.maximum(1 - 25 * (THETA - 0.5) ** 2, 0),
}


EVENTS = {
    "low counts": lambda x, rng: rng.poisson(0.5 * x * (1 + np.sin(6 * THETA))),
    "rain": lambda x, rng: (rng.random((300, 40)) < 0.4 * x) * rng.lognormal(size=(300, 40)),
    "moving peak": lambda x, rng: (
        np.exp(-((THETA - x) ** 2) / 0.01) + rng.normal(0, 0.01, (300, 40))
    ),
    "one number": lambda x, rng: x + rng.normal(0, 0.1, x.shape),
}


@pytest.mark.parametrize("kind", EVENTS)
def test_rare_events_are_not_outliers(kind, rng):
    x = rng.random((300, 2))
    Y = EVENTS[kind](x[:, :1], rng)
    model = FunctionalRegressorCV().fit(x[TRAIN], Y[TRAIN])
    plain = FunctionalRegressorCV(SquaredNorm(), mask_outliers=False).fit(x[TRAIN], Y[TRAIN])
    assert not (model.outlier_curves_.any() or model.outlier_points_.any())
    assert model.score(x[TEST], Y[TEST]) > plain.score(x[TEST], Y[TEST]) - 0.03


@pytest.mark.parametrize("structure", STRUCTURES)
def test_legitimate_structure_survives(structure, rng):
    Y = STRUCTURES[structure](rng.normal(size=TRUTH.shape), rng)
    model = FunctionalRegressorCV().fit(X[TRAIN], Y[TRAIN])
    assert model.outlier_curves_.mean() <= 0.01
    assert model.outlier_points_.mean() <= 0.002
    assert coverage(model, Y).all(axis=1).mean() > 0.8


def test_a_dark_day_is_found_although_most_of_every_day_is_dark(rng):
    Y = STRUCTURES["night"](rng.normal(size=TRUTH.shape), rng)[TRAIN]
    Y[5] *= 0.05
    assert_array_equal(
        np.flatnonzero(FunctionalRegressorCV().fit(X[TRAIN], Y).outlier_curves_), [5]
    )


def test_the_band_follows_the_noise(rng):
    Y = STRUCTURES["noise that varies along the curve"](rng.normal(size=TRUTH.shape), rng)
    lower, upper = (
        FunctionalRegressorCV().fit(X[TRAIN], Y[TRAIN]).predict_band(X[TEST], grid=[0.45, 0.9])
    )
    assert_allclose(np.divide(*(upper - lower).mean(axis=0)), 0.091 / 0.334, rtol=0.3)


@pytest.mark.parametrize("shares", [(0.3, 0.3), (0.5, 0), (0, 0.45)])
def test_too_much_contamination_warns(shares):
    with pytest.warns(UserWarning, match="cannot be trusted"):
        FunctionalRegressorCV().fit(X[TRAIN], spoil(*shares)[0])


def test_the_search_goes_as_far_as_the_data_asks(rng):
    x = rng.uniform(0, 1, (300, 1))
    Y = np.sin(40 * x + THETA)
    model = FunctionalRegressorCV().fit(x[:200], Y[:200] + 0.05 * rng.normal(size=(200, 40)))
    assert model.best_params_["gamma"] > 5 * FunctionalRegressor().fit(x, Y).gamma_
    assert nmse(Y[200:], model.predict(x[200:])) < 1e-3


def test_a_sharp_common_shape_gets_the_pointwise_intercept(rng):
    model = FunctionalRegressorCV().fit(X[TRAIN], NOISY[TRAIN] + 5 * rng.normal(size=40))
    assert model.best_params_["fit_intercept"] is True


@pytest.mark.parametrize(("loss", "score"), [(Huber(0.2), Norm(1)), (Pinball(0.8), Pinball(0.8))])
def test_scores_are_those_of_plain_cross_validation(loss, score):
    fixed = {"gamma": 0.01, "output_gamma": 50, "fit_intercept": True}
    x, Y, lams, folds = X[:40], NOISY[:40], [1e-1, 1e-2, 1e-3], KFold(4)
    model = FunctionalRegressorCV(
        loss, param_grid={"lam": lams}, cv=folds, mask_outliers=False, **fixed
    ).fit(x, Y)
    errors = [
        score(
            Y - cross_val_predict(FunctionalRegressor(loss, lam=lam, **fixed), x, Y, cv=folds)
        ).mean()
        for lam in lams
    ]
    assert_allclose(-model.cv_results_["mean_test_score"], errors, rtol=5e-3)
    assert model.best_params_ == {"lam": lams[np.argmin(errors)]}
    assert_array_equal(
        model.predict(x),
        FunctionalRegressor(loss, **model.best_params_, **fixed).fit(x, Y).predict(x),
    )
    assert not model.outlier_points_.any()


def test_a_quantile_model_is_tuned_as_one():
    model = FunctionalRegressorCV(Pinball(0.9), cv=3).fit(X[TRAIN], spoil(0.05, 0)[0])
    assert 0.85 < np.mean(NOISY[TEST] < model.predict(X[TEST])) < 0.94
    with pytest.raises(ValueError, match="different quantiles"):
        FunctionalRegressorCV([Pinball(0.1), Pinball(0.9)]).fit(X[:20], NOISY[:20])


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": [SquaredNorm(), Huber(0.2, 2)]},
        {"loss": Huber(1), "param_grid": {"loss__kappa": [0.1, 0.3]}},
        {"param_grid": {"kernel": ["linear", Matern(20)], "loss__p": [2]}},
        {"param_grid": {"output_kernel": ["identity", "laplacian"]}},
        {"output_kernel": rbf_kernel(THETA[:, None], gamma=100)},
        {"kernel": "precomputed"},
        {"cv": ShuffleSplit(2, test_size=0.2, random_state=0)},
        {"n_components": 30, "n_output_components": 25},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_users_choices_are_tried(settings):
    x = rbf_kernel(X, X[:50], gamma=1e-3) if settings.get("kernel") == "precomputed" else X
    model = FunctionalRegressorCV(**{"cv": 3} | settings).fit(x[:50], spoil(0.1, 0.1)[0][:50])
    assert nmse(TRUTH[TEST], model.predict(x[TEST])) < 0.1**2
    for name, candidates in settings.get("param_grid", {}).items():
        assert all(any(v == c for v in model.cv_results_[f"param_{name}"]) for c in candidates)


@pytest.mark.parametrize("cv", [5, GroupKFold(3)])
def test_groups_stop_a_leak_between_near_duplicates(cv, rng):
    x, Y = (np.repeat(table, 2, axis=0) for table in (X[:40], rng.normal(size=(40, 10))))
    x = x + 1e-6 * rng.normal(size=x.shape)  # exact copies would be kept together anyway
    grouped = FunctionalRegressorCV(cv=cv, mask_outliers=False).fit(x, Y, groups=np.arange(80) // 2)
    assert -grouped.best_score_ > 0.75  # the mean absolute value of the noise is 0.8
    assert -FunctionalRegressorCV(mask_outliers=False).fit(x, Y).best_score_ < 0.5


def test_own_locations_weights_and_an_empty_curve(rng):
    x, locations = rng.uniform(-1, 1, (80, 2)), rng.random((80, 12))
    Y = np.sin(4 * locations + x[:, :1]) + 0.05 * rng.normal(size=locations.shape)
    Y[3], Y[4], Y[5, 6:], Y[6, 2] = np.nan, 9, np.nan, 5
    model = FunctionalRegressorCV().fit(
        pd.DataFrame(x), Y, np.arange(80) % 4 + 0.0 + (np.arange(80) == 4), locations
    )
    assert_array_equal(np.flatnonzero(model.outlier_curves_), [4])
    assert model.outlier_points_[6, 2]
    assert np.isnan(model.outlier_scores_[[0, 3]]).all()
    assert nmse(np.sin(4 * THETA + x[:, :1]), model.predict(x, THETA)) < 1e-3
    assert model.predict_band(x, locations=locations)[0].shape == Y.shape


@pytest.mark.parametrize("n", [2, 3, 12])
def test_tiny_and_constant_data(n):
    model = FunctionalRegressorCV().fit(X[:n], np.full((n, 5), 0.7))
    assert (model.predict(0.9 * X[:n]) == 0.7).all()
    assert not model.outlier_curves_.any()
    assert FunctionalRegressorCV().fit(X[:n], NOISY[:n, 0]).predict(X[:1]).shape == (1,)


def test_a_list_of_values_is_sent_to_param_grid(data):
    with pytest.raises(ValueError, match="lam takes one value.*param_grid"):
        FunctionalRegressorCV(lam=[1e-3, 1e-4]).fit(*data)


def test_one_curve():
    with pytest.warns(UserWarning, match="nothing is tuned"):
        model = FunctionalRegressorCV().fit(X[:1], NOISY[:1])
    assert_array_equal(model.predict(X[:2]), NOISY[[0, 0]])
    with pytest.raises(ValueError, match="Too few"):
        model.predict_band(X[:1])


def test_progress_is_shown_only_when_asked(capsys, data):
    FunctionalRegressorCV().fit(*data)
    assert capsys.readouterr() == ("", "")
    FunctionalRegressorCV(verbose=True).fit(*data)
    assert "100%" in capsys.readouterr().err


def test_tqdm_can_be_switched_off(capsys, data, monkeypatch):
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, disable=True))
    FunctionalRegressorCV(verbose=True).fit(*data)
    assert capsys.readouterr() == ("", "")


def fit_with(n_jobs):
    model = FunctionalRegressorCV(cv=3, n_jobs=n_jobs, random_state=3)
    return model.fit(X[:40], spoil(0.1, 0.1)[0][:40])


@pytest.fixture(scope="module")
def serial():
    return fit_with(None)


def assert_same(parallel, serial):
    assert parallel.cv_results_["params"] == serial.cv_results_["params"]
    assert_array_equal(parallel.predict(X), serial.predict(X))
    assert_allclose(parallel.predict_band(X), serial.predict_band(X), atol=1e-9)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_change_nothing(backend, serial):
    with joblib.parallel_config(backend=backend):
        assert_same(fit_with(2), serial)


def test_a_dask_cluster_changes_nothing(serial):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",  # so that tasks are pickled, as they are for other processes
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(fit_with(None), serial)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
