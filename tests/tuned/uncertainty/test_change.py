"""A change that lasts is warned of, and every view follows its level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import convfor
from convfor import FunctionalRegressorCV, SquaredNorm

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
RNG, DAYS = np.random.default_rng(0), pd.date_range("2024-01-01", periods=300)
X = pd.DataFrame(RNG.uniform(size=(300, 1)), DAYS)
OLD = 50 + 10 * X.to_numpy() * np.sin(np.arange(12) / 3) + RNG.normal(size=(300, 12))
CHANGES = {
    "a factor": 1.2 * OLD,
    "a part": OLD - 12 * (np.arange(12) // 3 == 1),
    "a smooth bump": OLD + 6 * np.exp(-((np.arange(12) - 7) ** 2) / 12),
}


def untuned(**settings):
    fixed = {"kernel": "linear", "lam": 1e-6, "output_gamma": 30.0, "output_transform": None}
    return FunctionalRegressorCV(
        SquaredNorm(), fit_intercept=True, **fixed, **{"time_ordered": True} | settings
    )


def held(band, Y):
    return ((band[0] <= Y) & (band[1] >= Y)).all(axis=1).mean()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    untuned().fit(X[:100], OLD[:100]).save(path := tmp_path_factory.mktemp("change") / "model")
    return path


@pytest.mark.parametrize("way", ["fit", "update"])
@pytest.mark.parametrize("kind", CHANGES)
def test_the_warning_names_the_rows_and_every_view_has_the_new_level(kind, way, saved):
    new = CHANGES[kind]
    with pytest.warns(UserWarning, match="latest 10 rows, 2024-04-10 to 2024-04-19.*trusted="):
        if way == "fit":
            model = untuned().fit(X[:110], np.r_[OLD[:100], new[100:110]])
        else:
            model = convfor.load(saved).update(X[100:110], new[100:110])
    band = model.predict_band(X[110:])
    assert held(band, new[110:]) > 0.8 and held(band, OLD[110:]) < 0.2
    views = model.predict(X[110:]), model.predict_quantiles(X[110:], [0.5])[0]
    for centre in (*views, model.sample(X[110:], 50, 0).mean(axis=1)):
        assert np.sqrt(np.mean((centre - new[110:]) ** 2)) < 1.4  # the noise is 1, or 1.2


def test_the_band_moves_only_there_and_only_while_it_lasts(saved, tmp_path):
    model = convfor.load(saved)
    before = np.array(model.predict_band(X[200:]))
    with pytest.warns(UserWarning, match="at 3 of 12 locations. Forecasts follow"):
        model.update(X[100:110], CHANGES["a part"][100:110]).save(tmp_path / "model")
    moved = np.mean(convfor.load(tmp_path / "model").predict_band(X[200:]) - before, axis=1)
    assert_allclose(moved, [np.mean(CHANGES["a part"] - OLD, axis=0)] * 2, atol=1.5)
    with pytest.warns(UserWarning, match="10 of 114 curves are unusual.*mask_outliers='all'"):
        model.update(X[110:114], OLD[110:114])
    assert_allclose(model.predict(X[200:]), before.mean(axis=0), atol=1)


def test_an_accepted_change_is_followed_without_a_warning():
    later, new = np.arange(130) >= 100, CHANGES["a factor"]
    x, Y = np.c_[X[:130], later], np.r_[OLD[:100], new[100:130]]
    model = untuned().fit(x, Y, trusted=later)
    assert abs(np.mean(model.predict(np.c_[X[130:], np.ones(170)]) - new[130:])) < 0.5


@pytest.mark.parametrize("fault", [lambda Y: 0 * Y, lambda Y: 0 * Y - 999, lambda Y: Y / 100])
def test_what_cannot_be_real_is_no_change(fault):
    model = untuned().fit(X[:110], np.r_[OLD[:100], fault(OLD[100:110])])
    assert model.outlier_curves_[100:].all()
    assert np.ptp(model.predict_band(X[110:]), axis=0).mean() < 8


def test_a_few_odd_rows_or_rows_without_an_order_are_no_change():
    new = CHANGES["a factor"]
    assert untuned().fit(X[:103], np.r_[OLD[:100], new[100:103]]).outlier_curves_[100:].all()
    model = untuned(time_ordered=False).fit(X[:110], np.r_[OLD[:100], new[100:110]])
    assert held(model.predict_band(X[110:]), new[110:]) == 0


def test_the_largest_float_harms_neither_fit_nor_update(saved):
    Y = OLD[:110].copy()
    Y[103, 4] = np.finfo(float).max
    for model in (untuned().fit(X[:110], Y), convfor.load(saved).update(X[100:110], Y[100:])):
        assert np.argwhere(model.outlier_points_).tolist() == [[103, 4]]
        assert model.outliers()["reason"].tolist() == ["spike"]
        assert 0.8 < held(model.predict_band(X[110:]), OLD[110:]) < 1
