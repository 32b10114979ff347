"""Several outputs: each as good as alone, and joint where it matters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils import get_tags

import convfor
from convfor import FunctionalRegressor, FunctionalRegressorCV, MultiCurveRegressor, SquaredNorm

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
RNG, OLD, NEW = np.random.default_rng(0), slice(300), slice(300, None)
X, SHARED = RNG.uniform(-1, 1, (700, 2)), RNG.normal(size=(700, 1))
FLOW = X[:, :1] * np.arange(8) + SHARED + 0.2 * RNG.normal(size=(700, 8))
LEVEL = 1e5 * (X[:, 1:] - SHARED + 0.2 * RNG.normal(size=(700, 3)))
Y = pd.concat({"flow": pd.DataFrame(FLOW), "level": pd.DataFrame(LEVEL)}, axis=1)
FIXED = {"kernel": "linear", "lam": 1e-6, "output_gamma": 5.0}
TEMPLATE = FunctionalRegressorCV(SquaredNorm(), **FIXED)


@pytest.fixture(scope="module")
def model():
    return MultiCurveRegressor(TEMPLATE).fit(X[OLD], Y[OLD])


def test_each_output_is_predicted_as_by_its_own_model(model):
    predicted = model.predict(X[NEW], as_frame=True)
    assert predicted.columns.equals(Y.columns) and model.outputs_ == ["flow", "level"]
    alone = clone(TEMPLATE).fit(X[OLD], LEVEL[OLD]).predict(X[NEW])
    assert_allclose(predicted["level"], alone, atol=0.05 * LEVEL.std())
    scores = [
        e.score(X[NEW], y[NEW]) for e, y in zip(model.estimators_, (FLOW, LEVEL), strict=True)
    ]
    assert_allclose(model.score(X[NEW], Y[NEW]), np.mean(scores))


def test_bands_and_samples_are_joint(model):
    (lower, upper), y = model.predict_band(X[NEW]), Y[NEW].to_numpy()
    assert 0.85 < ((lower <= y) & (y <= upper)).all(axis=1).mean() < 0.96
    samples = model.sample(X[:1], 1000, 0)[0]
    assert_allclose(np.corrcoef(samples[:, 0], samples[:, -1])[0, 1], -1 / 1.04, atol=0.03)


def test_one_output_tells_of_another(model):
    given = model.predict(X[NEW], observed=Y[NEW][["flow"]], as_frame=True)["level"]
    assert_allclose(np.mean((given - LEVEL[NEW]) ** 2) / 1e10, 0.04 * (1 + 1 / 8), rtol=0.25)


def test_the_outputs_share_their_folds_whatever_their_gaps():
    holed = Y[:60].copy()
    holed.loc[:9, "level"] = np.nan
    model = MultiCurveRegressor(TEMPLATE).fit(X[:60], holed)
    train, test = model.estimators_[0].cv[0]
    for estimator, name in zip(model.estimators_, model.outputs_, strict=True):
        alone = FunctionalRegressor(**FIXED | estimator.best_params_)
        exact = holed[name].iloc[test] - alone.fit(X[train], holed[name].iloc[train]).predict(
            X[test]
        )
        assert_allclose(estimator.residuals_[test], exact, atol=1e-3 * Y[name].std().max())
    assert np.isfinite(model.repair()).all()


def test_columns_in_any_order_and_a_grid_for_each_output(model):
    order = [8, 0, 1, 2, 9, 3, 4, 5, 6, 10, 7]
    names = Y.columns.get_level_values(0)[order]
    mixed = MultiCurveRegressor(TEMPLATE, names).fit(X[OLD], Y[OLD].to_numpy()[:, order])
    assert_allclose(mixed.predict(X[:5]), model.predict(X[:5])[:, order])
    assert_allclose(mixed.residuals_, model.residuals_[:, order])
    lower, _ = model.predict_band(X[:5], grid={"flow": [0.0, 0.5]}, as_frame=True)
    assert lower["flow"].columns.tolist() == [0, 0.5] and lower["level"].shape == (5, 3)


def test_scikit_learn_splits_a_precomputed_kernel_both_ways():
    template = clone(TEMPLATE).set_params(mask_outliers=False, cv=2)
    expected = cross_val_score(MultiCurveRegressor(template), X[:40], Y[:40], cv=2)
    given = MultiCurveRegressor(template.set_params(kernel="precomputed"))
    assert_allclose(cross_val_score(given, X[:40] @ X[:40].T, Y[:40], cv=2), expected, atol=0.01)
    assert get_tags(MultiCurveRegressor()).input_tags.allow_nan


def test_update_outliers_and_saving(model, tmp_path):
    model.save(tmp_path / "model")
    again, later = convfor.load(tmp_path / "model"), Y[300:310].copy()
    assert_array_equal(again.sample(X[:3], 4, 0), model.sample(X[:3], 4, 0))
    later.iloc[2, 9] = np.inf
    with pytest.raises(ValueError, match="In the output 'level'"):
        again.update(X[300:310], later)
    assert len(again.estimators_[0].outlier_scores_) == 300
    later.iloc[2, 9] = 1e8
    flagged = again.update(X[300:310], later).outliers()
    assert flagged[flagged.row >= 300][["output", "row"]].to_numpy().tolist() == [["level", 302]]
    assert again.residuals_.shape == (310, 11)


@pytest.mark.parametrize(
    ("model", "curves", "error", "message"),
    [
        (MultiCurveRegressor(), FLOW, ValueError, "outputs="),
        (MultiCurveRegressor(outputs=["a", "b"]), FLOW, ValueError, "Y has 8 columns but outputs"),
        (MultiCurveRegressor(FunctionalRegressor()), Y, TypeError, "FunctionalRegressorCV"),
        (FunctionalRegressor(), Y, UserWarning, "MultiCurveRegressor"),
    ],
)
def test_bad_arguments(model, curves, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, curves)
