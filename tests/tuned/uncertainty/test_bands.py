"""The shape of bands, and how they hold as time goes on."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import convfor
from convfor import FunctionalRegressor, FunctionalRegressorCV, SquaredNorm
from convfor.data.sample import read_sample
from convfor.datasets import add_local_outliers, make_curves
from convfor.tuned.search.validation import Validation, holdout_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
X, TRUTH = make_curves(900, 24, n_features=6, random_state=0)
Z = np.random.default_rng(1).normal(size=TRUTH.shape)
NOISY, THETA, OLD, NEW = TRUTH + 0.1 * Z, np.linspace(0, 1, 24), slice(150), slice(150, None)
FIXED = {"kernel": "rbf", "lam": 1e-6, "gamma": 0.01, "output_gamma": 200.0, "fit_intercept": True}


def untuned(**settings):
    return FunctionalRegressorCV(SquaredNorm(), **FIXED | settings)


def held(model, x, Y):
    lower, upper = model.predict_band(x)
    return ((lower <= Y) & (upper >= Y)).all(axis=1)


def test_the_band_of_white_noise_is_about_as_narrow_as_can_be():
    lower, upper = untuned().fit(X[:400], NOISY[:400]).predict_band(X[400:])
    best = 2 * 0.1 * stats.norm.isf((1 - 0.9 ** (1 / 24)) / 2)
    assert best * 0.97 < (upper - lower).mean() < best * 1.12


def test_skewed_noise_gives_a_skewed_band():
    Y = TRUTH + 0.1 * np.exp(Z)
    model = untuned().fit(X[OLD], Y[OLD])
    lower, upper = model.predict_band(X[NEW]) - model.predict(X[NEW])
    assert upper.mean() > -3 * lower.mean()
    assert 0.83 < held(model, X[NEW], Y[NEW]).mean() < 0.97


def test_a_noisy_group_gets_a_wider_band():
    group = np.arange(900) % 4 == 0
    x, Y = np.c_[X, group], TRUTH + 0.1 * Z * (1 + 3 * group[:, None])
    model = untuned().fit(x[OLD], Y[OLD])
    inside, widths = held(model, x[NEW], Y[NEW]), np.ptp(model.predict_band(x), axis=0)
    assert min(inside[group[NEW]].mean(), inside[~group[NEW]].mean()) > 0.82
    assert_allclose(widths[group].mean() / widths[~group].mean(), 4, rtol=0.25)


def test_the_band_is_tight_at_night_after_contaminated_training():
    Y = (3 + NOISY) * np.maximum(1 - 12 * (THETA - 0.5) ** 2, 0)
    model = untuned().fit(X[OLD], add_local_outliers(Y[OLD], 0.1, random_state=0)[0])
    widths = np.ptp(model.predict_band(X[NEW]), axis=0).mean(axis=0)
    assert widths[:3].mean() < widths[12] / 5
    assert 0.82 < held(model, X[NEW], Y[NEW]).mean() < 0.97


def test_a_novel_input_gets_a_wider_band():
    model, far = untuned().fit(X[OLD], NOISY[OLD]), X[NEW] + 5 * X.std(axis=0)
    assert_allclose([np.median(model.novelty(x)) for x in (X[OLD], X[NEW])], 1, atol=0.15)
    assert model.novelty(far).min() > 3
    with pytest.warns(UserWarning, match="far outside"):
        near, away = (np.ptp(model.predict_band(x), axis=0).mean() for x in (X[NEW], far))
    assert away > 2 * near
    units = np.geomspace(1e-3, 1e3, 6)
    assert_allclose(
        untuned().fit(X[OLD] * units, NOISY[OLD]).novelty(far * units), model.novelty(far)
    )


@pytest.mark.parametrize("groups", [None, np.arange(60) // 7])
def test_in_time_order_candidates_are_scored_on_later_rows(groups):
    sample = read_sample(X[:60], NOISY[:60])[0]
    splits, partition = Validation.of(holdout_of(sample, groups, True), sample, 4, None, 0).splits(
        sample
    )
    assert len(splits) == 4 and splits[-1][1][-1] == 59
    for train, test in splits:
        assert_array_equal(train, np.arange(test[0]))
        assert groups is None or groups[train[-1]] != groups[test[0]]
    assert_array_equal(np.sort(np.concatenate([test for _, test in partition])), np.arange(60))


def test_updates_keep_the_band_honest_when_the_noise_grows():
    Y = TRUTH + 0.1 * Z * np.interp(np.arange(900), [150, 200], [1, 1.6])[:, None]
    model = untuned(time_ordered=True).fit(X[OLD], Y[OLD])
    assert held(model, X[350:], Y[350:]).mean() < 0.4
    for rows in np.split(np.arange(150, 350), 4):
        model.update(X[rows], Y[rows])
    assert 0.82 < held(model, X[350:], Y[350:]).mean() < 0.97


def test_update_flags_the_new_rows_and_refits_to_all(tmp_path):
    x, Y = pd.DataFrame(X[:70], pd.date_range("2024-01-01", periods=70)), NOISY[:70].copy()
    Y[62], Y[65, 4:14], Y[66], Y[67] = Y[62] + 5, 0, np.nan, Y[67] + 5
    first = untuned(time_ordered=True).fit(x[:60], Y[:60])
    first.save(tmp_path / "model")
    model = convfor.load(tmp_path / "model")
    assert model.update(x[60:], Y[60:], trusted=np.arange(60, 70) == 67) is model
    assert model.outliers()["row"].tolist() == x.index[[62, 65, 67]].tolist()
    assert_allclose(model._model.record.predicted[60], first.predict(x[60:61])[0])
    Y[62], Y[65, 4:14] = np.nan, np.nan
    assert_allclose(
        model.predict(x), FunctionalRegressor(SquaredNorm(), **FIXED).fit(x, Y).predict(x)
    )
    assert model.outlier_scores_.shape == (70,) and first.outlier_scores_.shape == (60,)


def test_update_refuses_a_negative_value_under_the_only_transform_it_was_given():
    Y = np.maximum(TRUTH[:62] + 1 + 0.05 * Z[:62], 0) ** 2
    model = untuned(param_grid={"output_transform": ["sqrt"]}).fit(X[:60], Y[:60])
    Y[60, Y[60].argmin()] = -1e-3
    with pytest.raises(ValueError, match="needs Y ≥ 0"):
        model.update(X[60:62], Y[60:], trusted=[True, True])


def test_update_with_own_locations_and_weights(rng):
    locations, weights = rng.random((70, 9)), 1 + rng.random(70)
    Y = np.sin(3 * locations + X[:70, :1]) + 0.1 * Z[:70, :9]
    Y[:60, 7:] = locations[:60, 7:] = np.nan
    model = untuned(output_gamma=5.0).fit(X[:60], Y[:60, :7], weights[:60], locations[:60, :7])
    model.update(X[60:70], Y[60:], weights[60:], locations[60:])
    plain = FunctionalRegressor(SquaredNorm(), **FIXED | {"output_gamma": 5.0})
    plain.fit(X[:70], np.where(model._model.record.masked, np.nan, Y), weights, locations)
    assert_allclose(model.predict(X[:9], THETA), plain.predict(X[:9], THETA), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X[60:67, :3], NOISY[60:67]), ValueError, "features"),
        ((X[60:67], NOISY[60:67, :5]), ValueError, "columns"),
        ((X[60:67], NOISY[60:67], None, np.tile(THETA / 2, (7, 1))), ValueError, "on the grid"),
        ((X[60:67], NOISY[60:67] + 9), UserWarning, "100% of the values in 7 curves"),
    ],
)
def test_a_failed_update_changes_nothing(arguments, error, message):
    model = untuned().fit(X[:60], NOISY[:60])
    state, band = copy.copy(vars(model)), model.predict_band(X[:5])
    with pytest.raises(error, match=message):
        model.update(*arguments)
    assert all(vars(model)[name] is value for name, value in state.items())
    assert_array_equal(model.predict_band(X[:5]), band)


@pytest.mark.parametrize("dates", [lambda days: days, lambda days: days.strftime("%Y-%m-%d")])
def test_a_day_given_again_replaces_the_old_one(dates):
    x = pd.DataFrame(X[:62], dates(pd.date_range("2024-01-01", periods=62)))
    first = NOISY[:61].copy()
    first[58], first[60, 10:] = first[58] + 9, np.nan
    model = untuned(time_ordered=True).fit(x[:61], first)
    model.update(x.iloc[[58, 60, 61]], NOISY[[58, 60, 61]])
    assert_array_equal(model.repair(), NOISY[:62])
    assert model.outlier_scores_.max() < 3
    plain = FunctionalRegressor(SquaredNorm(), **FIXED).fit(x, NOISY[:62])
    assert_allclose(model.predict(x), plain.predict(x), atol=1e-6)


def test_a_date_names_a_row_and_a_row_number_does_not():
    days = pd.date_range("2024-01-01", periods=60)
    for x, count in [(pd.DataFrame(X[:60]), 61), (pd.DataFrame(X[:60], days), 60)]:
        model = untuned().fit(x, NOISY[:60]).update(x[59:] + 0.1, NOISY[59:60] + 0.01)
        assert len(model.outlier_scores_) == count


def test_update_learns_a_new_level():
    kind = np.where(np.arange(120) < 80, np.tile(["a", "b"], 60), np.tile(["a", "c"], 60))
    x, Y = pd.DataFrame({"kind": kind}), 0.1 * Z[:120] + 0.2 * (kind == "c")[:, None]
    model = untuned(gamma=1.0).fit(x[:80], Y[:80]).update(x[80:], Y[80:])
    assert_allclose(model.predict(x[-2:]).mean(axis=1), [0, 0.2], atol=0.02)


def test_update_lowers_the_rank_as_fit_does():
    model = untuned(gamma=1.0, max_memory=3e7).fit(X[:100], NOISY[:100])
    model.update(X[100:], NOISY[100:])
    assert model.n_components_ == model.best_params_["n_components"] < 900


def test_the_model_does_not_share_the_callers_arrays():
    x, Y = X[:60].copy(), NOISY[:60].copy()
    model, twin = untuned().fit(x, Y), untuned().fit(X[:60], NOISY[:60])
    x[:], Y[:] = 0, 0
    assert_array_equal(*(m.update(X[60:64], NOISY[60:64]).predict(X[:5]) for m in (model, twin)))


def test_a_precomputed_kernel_cannot_be_updated():
    gram = X[:30] @ X[:30].T
    model = untuned(kernel="precomputed", gamma=None).fit(gram, NOISY[:30])
    with pytest.raises(ValueError, match="Call fit on the Gram matrix of all inputs"):
        model.update(gram[:2], NOISY[:2])


def test_a_model_of_format_1_asks_to_be_refitted():
    model = convfor.load(Path(__file__).parents[2] / "saved" / "format1_search.convfor")
    for call in (model.outliers, lambda: model.novelty(X), lambda: model.update(X, NOISY)):
        with pytest.raises(ValueError, match="must be refitted"):
            call()
