"""The self-tuning model on Dask arrays."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.utils import estimator_html_repr

from convfor import FunctionalRegressor, FunctionalRegressorCV, MultiCurveRegressor, Norm, load
from convfor.tuned import workers

RNG, N = np.random.default_rng(0), 3000
X = RNG.uniform(-1, 1, (N + 1000, 2))
X[:N] = X[np.argsort(X[:N, 0])]  # no one block stands for all
TRUTH = 5 + np.sin(2 * X[:, :1] + np.linspace(0, 4, 12)) + X[:, 1:]
CLEAN = TRUTH + 0.1 * RNG.normal(size=TRUTH.shape)
FAULTS = RNG.random((N, 12)) < 0.03
Y = CLEAN[:N] + FAULTS * RNG.choice([-3, 3], FAULTS.shape)
Y[::20, 4:8], FAULTS[::20, 4:8] = -999, True


@pytest.fixture(scope="module", autouse=True)
def no_cluster():
    with dask.config.set(scheduler="synchronous"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "_MOST_CURVES", 300)
        patch.setattr(workers, "_FEWEST_CURVES", 100)
        yield


def lazy(*tables):
    return [da.from_array(table, chunks=(1000, -1)[: table.ndim]) for table in tables]


@pytest.fixture(scope="module")
def model():
    return FunctionalRegressorCV().fit(*lazy(X[:N], Y))


def test_every_block_is_flagged_and_fitted(model):
    curves, points, scores = dask.compute(
        model.outlier_curves_, model.outlier_points_, model.outlier_scores_
    )
    flagged = curves[:, None] | points
    assert isinstance(model.outlier_points_, da.Array)
    assert flagged[FAULTS].mean() > 0.99 and flagged[~FAULTS].mean() < 0.01
    assert_allclose(np.median(scores), 1, atol=0.1)
    errors = [
        np.mean((each.predict(X[N:]) - TRUTH[N:]) ** 2)
        for each in (model, FunctionalRegressorCV().fit(X[:N:10], Y[::10]))
    ]
    assert errors[0] < errors[1] / 3
    again = FunctionalRegressor(**model.best_params_).fit(X[:N], np.where(flagged, np.nan, Y))
    assert_allclose(again.predict(X[N:]), model.predict(X[N:]), atol=1e-3)


def test_the_sample_is_not_in_step_with_the_rows():
    site = np.arange(298) % 3  # an even sample of 100 takes every third row
    y = site[:, None] * np.ones(4) + 0.1 * np.random.default_rng(0).normal(size=(298, 4))
    model = FunctionalRegressorCV(kernel="linear").fit(*lazy(site[:, None], y))
    assert model.outlier_curves_.mean().compute() < 0.05
    assert_allclose(model.predict([[0], [1], [2]]).mean(axis=1), [0, 1, 2], atol=0.05)


def test_answers_are_lazy_and_those_in_memory(model):
    lower, upper = model.predict_band(X[N:])
    assert 0.86 < ((lower <= CLEAN[N:]) & (CLEAN[N:] <= upper)).all(axis=1).mean() < 0.96
    x, y = da.from_array(X[:30], chunks=(12, 1)), da.from_array(Y[:30], chunks=7)
    for ask in [
        lambda x, y: model.predict(x, grid=[0.1, 0.2]),
        lambda x, y: model.predict_band(x, 0.8, True)[1],
        lambda x, y: model.predict_quantiles(x, [0.1, 0.5]),
        lambda x, y: model.predict_interval(X=x, of=np.max)[0],
        lambda x, y: model.novelty(x),
        lambda x, y: model.predict_band(x, observed=y * np.r_[np.ones(3), np.full(9, np.nan)])[0],
        model.repair,
        model.outlier_score,
    ]:
        answer, expected = ask(x, y), ask(X[:30], Y[:30])
        assert isinstance(answer, da.Array) and answer.shape == expected.shape
        assert_allclose(answer.compute(), expected)


def test_blocks_draw_their_own_samples_and_keep_them(model):
    x = da.from_array(np.repeat(X[:1], 4, axis=0), chunks=2)
    samples = model.sample(x, 500)
    drawn = samples.compute()
    assert_array_equal(samples.compute(), drawn)
    for seed in (int, np.random.RandomState, np.random.default_rng):
        assert_array_equal(*(model.sample(x, 3, random_state=seed(1)).compute() for _ in range(2)))
    assert abs(np.corrcoef(drawn[0, :, 0], drawn[2, :, 0])[0, 1]) < 0.2
    assert_allclose(drawn.mean(axis=(0, 1)), TRUTH[0], atol=0.05)
    assert_allclose(drawn.std(axis=1).mean(), 0.1, rtol=0.15)


def test_it_is_saved_without_its_flags(model, tmp_path):
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_band(X[:5]), model.predict_band(X[:5]))
        assert copy.outlier_points_ is None
        with pytest.raises(ValueError, match="update needs all training curves"):
            copy.update(X[:2], Y[:2])


def test_a_vector_with_weights_and_gaps_in_X():
    x, weights = X[:400].copy(), np.arange(400) % 3
    x = np.c_[x, np.where(np.arange(400) == 202, 1, np.nan)]  # a column that is seen only once
    x[::9, 0], y = np.nan, np.where(weights > 0, CLEAN[:400, 0], 50)
    model = FunctionalRegressorCV(lam=1e-5, n_components=20).fit(*lazy(x, y, weights))
    assert model.best_estimator_.n_components == 20 and model.best_estimator_.lam == 1e-5
    assert model.outlier_points_.shape == (400, 1)
    assert (
        np.abs(model.predict(*lazy(np.c_[X[:400], np.ones(400)])).compute() - TRUTH[:400, 0]).mean()
        < 0.05
    )


def test_masks_and_faults_in_x_count_in_every_block():
    rng = np.random.default_rng(0)
    x = np.c_[X[-400:], X[-400:].sum(axis=1)]
    y = 50 * np.exp(2 * x[:, 2:] + 0.03 * rng.normal(size=(400, 4)))
    marked = np.where((np.arange(400) % 40 == 7)[:, None] & [True, False, False], -999, x)
    hidden = rng.random(y.shape) < 0.2
    model = FunctionalRegressorCV(cv=2, n_components=20)
    model.fit(*lazy(marked, np.ma.array(np.where(hidden, 1e6, y), mask=hidden)))
    assert_array_equal(model.outlier_inputs_.compute(), marked == -999)
    assert model.outlier_points_.mean().compute() < 0.02
    assert model.score(x, y) > 0.9


def test_a_negative_value_outside_the_sample_rules_out_a_transform():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 3))
    y = 50 * np.exp(1.5 * x.sum(axis=1, keepdims=True) + rng.normal(0, 0.03, (300, 4)))
    model = FunctionalRegressorCV(mask_outliers=False, cv=2, n_components=20)
    assert model.fit(*lazy(x, y)).best_estimator_.output_transform
    y[123, 2] = -0.01
    assert model.fit(*lazy(x, y)).best_estimator_.output_transform is None


def poisoned(*shape):
    return da.zeros(shape, chunks=50).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"time_ordered": True}, {}, "time_ordered"),
        ({"cv": KFold(3)}, {}, "number as cv"),
        ({"loss": Norm(1)}, {}, "smooth loss"),
        ({"param_grid": {"solver": ["lbfgs", "cvxpy"]}}, {}, "solver"),
        ({"max_memory": 30_000}, {}, "This data needs"),
        ({"kernel": "precomputed"}, {}, "precomputed"),
        ({"grid": [0, 1]}, {}, "grid has 2 locations"),
        ({}, {"groups": np.arange(200)}, "groups"),
        ({}, {"trusted": np.ones(200)}, "trusted"),
        ({}, {"locations": np.ones((200, 8))}, "locations"),
    ],
)
def test_what_cannot_work_is_refused_at_once(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressorCV(**settings).fit(poisoned(200, 3), poisoned(200, 8), **arguments)


def test_so_are_questions_about_all_training_curves(model, tmp_path):
    x, y = poisoned(200, 2), poisoned(200, 12)
    assert "FunctionalRegressorCV" in estimator_html_repr(model)
    for call, message in [
        (model.outliers, r"outliers\(\) needs all"),
        (model.repair, r"repair\(\) needs all"),
        (lambda: model.residuals_, "residuals_ needs all"),
        (lambda: model.report(tmp_path / "page"), "report needs all"),
        (lambda: model.predict_band(x, as_frame=True), "cannot take as_frame"),
        (lambda: model.predict_band(x, 2), "coverage"),
        (lambda: model.sample(x, groups=np.arange(200)), "cannot take groups"),
        (lambda: model.predict(x, observed=y[:, :5]), "observed has 5 columns"),
        (lambda: model.predict(X, grid=x[:, 0]), "needs grid in memory"),
        (lambda: model.importance(x, y), "needs X in memory"),
        (lambda: MultiCurveRegressor().fit(x, y), "needs Y in memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
