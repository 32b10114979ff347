"""Samples, quantiles, intervals and conditioning, against Gaussian noise of known covariance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import convfor
from convfor import Between, FunctionalRegressorCV, Increasing, SquaredNorm, metrics

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
M, OLD, NEW, THETA = 12, slice(500), slice(500, None), np.linspace(0, 1, 12)
COVARIANCE = 0.09 * 0.9 ** np.abs(np.subtract.outer(range(M), range(M)))
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (1000, 2))
TRUTH = 5 + X[:, :1] * np.sin(3 * THETA) + X[:, 1:] * THETA
Y = TRUTH + RNG.multivariate_normal(np.zeros(M), COVARIANCE, 1000, method="cholesky")
MORNING = np.where(np.arange(M) < 6, Y[NEW], np.nan)
FIXED = {"kernel": "linear", "lam": 1e-6, "output_gamma": 5.0, "output_transform": None}


def untuned(**settings):
    return FunctionalRegressorCV(SquaredNorm(), fit_intercept=True, **FIXED | settings)


def inside(band, values):
    return ((band[0] <= values) & (values <= band[1])).reshape(len(values), -1).all(axis=1).mean()


@pytest.fixture(scope="module")
def model():
    return untuned().fit(X[OLD], Y[OLD])


def test_samples_have_the_mean_and_covariance_of_the_noise(model):
    samples = model.sample(X[NEW][:40], 500, random_state=0)
    assert samples.shape == (40, 500, M)
    errors = (samples - TRUTH[NEW][:40, None]).reshape(-1, M)
    assert_allclose(errors.mean(axis=0), 0, atol=0.04)
    assert_allclose(np.cov(errors.T), COVARIANCE, atol=0.02)
    assert_array_equal(samples, model.sample(X[NEW][:40], 500, random_state=0))


def test_quantiles_are_the_gaussian_ones_in_the_order_given(model):
    levels = [0.9, 0.1, 0.5]
    distances = (model.predict_quantiles(X[NEW], levels) - TRUTH[NEW]).mean(axis=(1, 2))
    assert_allclose(distances, 0.3 * stats.norm.ppf(levels), atol=0.04)
    dense = model.predict_quantiles(X[NEW], np.linspace(0.01, 0.99, 50), observed=MORNING)
    assert (np.diff(dense, axis=0) >= 0).all()


def test_the_interval_of_a_total_counts_the_correlation(model):
    lower, upper = model.predict_interval(X[NEW], np.sum, 0.8)
    exact = 2 * stats.norm.ppf(0.9) * np.sqrt(COVARIANCE.sum())
    assert_allclose(np.mean(upper - lower), exact, rtol=0.1)
    assert 0.73 < inside(model.predict_interval(X[NEW], np.max, 0.8), Y[NEW].max(axis=1)) < 0.87


def test_the_rest_of_a_curve_is_the_gaussian_conditional(model):
    slopes = np.linalg.solve(COVARIANCE[:6, :6], COVARIANCE[:6, 6:])
    exact = TRUTH[NEW, 6:] + (Y - TRUTH)[NEW, :6] @ slopes
    predicted = model.predict(X[NEW], observed=MORNING)
    assert np.sqrt(np.mean((predicted[:, 6:] - exact) ** 2)) < 0.05
    assert_array_equal(predicted[:, :6][:20], Y[NEW, :6][:20])
    band = np.array(model.predict_band(X[NEW], observed=MORNING))[..., 6:]
    assert 0.85 < inside(band, Y[NEW, 6:]) < 0.96
    spread = model.sample(X[NEW][:20], 500, 0, observed=MORNING[:20])[..., 6].std(axis=1).mean()
    assert_allclose(spread, 0.3 * np.sqrt(1 - 0.81), rtol=0.15)


def test_the_morning_may_mean_one_thing_here_and_another_there(rng):
    level = rng.normal(size=(1000, 1))
    errors = level * np.where(THETA < 0.5, 1, 2 * X[:, :1]) + 0.1 * rng.normal(size=(1000, M))
    curves = TRUTH + errors
    model = untuned(mask_outliers=False).fit(X[OLD], curves[OLD])
    given = model.predict(X[NEW], observed=np.where(THETA < 0.5, curves[NEW], np.nan))
    # One rule for all inputs has a slope of 0, and would leave all of the error.
    assert np.mean((given - curves[NEW])[:, 6:] ** 2) < 0.25 * np.mean(errors[NEW, 6:] ** 2)


def test_nothing_observed_changes_nothing(model):
    observed = MORNING[:4].copy()
    observed[:2] = np.nan
    for method in (model.predict, model.predict_band):
        given, plain = (np.array(method(X[NEW][:4], observed=o)) for o in (observed, None))
        assert_allclose(given[..., :2, :], plain[..., :2, :])


@pytest.mark.parametrize("fault", [-999, 0, 9.0, np.finfo(float).max])
def test_a_fault_among_the_observed_values_does_not_steer(model, fault):
    faulty, without = MORNING[:5].copy(), MORNING[:5].copy()
    faulty[:, 5], without[:, 5] = fault, np.nan
    assert_allclose(*(model.predict(X[NEW][:5], observed=o) for o in (faulty, without)))


def test_a_morning_that_is_ignored_as_a_whole_is_reported(model):
    with pytest.warns(UserWarning, match="first row 1, look faulty"):
        given = model.predict(X[NEW][:2], observed=MORNING[:2] * [[1], [1000]])
    assert_allclose(given[1], model.predict(X[NEW][:2])[1])


def test_observed_values_may_lie_at_other_locations(model):
    x, seen = X[NEW][:9], np.where(np.arange(M) % 2, np.nan, MORNING[:9])
    expected, there = model.predict(x, observed=seen)[:, ::2], np.tile(THETA[::2], (9, 1))
    for where in ({"grid": THETA[::2]}, {"locations": there}):
        assert_allclose(model.predict(x, observed=seen[:, ::2], **where), expected, atol=0.02)


def test_repair_fills_gaps_and_faults_and_keeps_the_rest():
    dirty = Y[:200].copy()
    dirty[::5, 4:6], dirty[3, 7], dirty[8] = np.nan, -999, np.nan
    given, good = dirty.copy(), dirty > 0
    model = untuned().fit(X[:200], dirty)
    for repaired in (model.repair(), model.repair(X[:200], dirty)):
        assert_array_equal(repaired[good], dirty[good])
        assert np.std((repaired - Y[:200])[::5, 4:6]) < 0.15  # 0.11 is the least possible
        assert abs(repaired[3, 7] - Y[3, 7]) < 0.4 and np.isfinite(repaired).all()
    assert_array_equal(dirty, given)
    assert_array_equal(np.isnan(model.residuals_), np.isnan(dirty))


def test_residuals_are_those_of_fits_without_the_row():
    halves = np.arange(60).reshape(2, 30)
    model = untuned(cv=[tuple(halves), tuple(halves[::-1])]).fit(X[:60], Y[:60])
    other = convfor.FunctionalRegressor(SquaredNorm(), **FIXED).fit(X[30:60], Y[30:60])
    assert_allclose(model.residuals_[:30], Y[:30] - other.predict(X[:30]), atol=1e-3)


def test_other_locations_keep_the_spread(model):
    fine = np.linspace(0, 1, 23)
    samples = model.sample(X[NEW][:9], 500, 0, grid=fine)
    assert_allclose(samples.std(axis=1).mean(axis=0), 0.3, rtol=0.15)
    given = model.predict(X[NEW][:9], fine, observed=MORNING[:9])
    assert_allclose(given[:, 12::2], model.predict(X[NEW][:9], observed=MORNING[:9])[:, 6:])


def test_own_locations(rng):
    locations, level = rng.random((400, 8)), rng.normal(size=(400, 1))
    curves = X[:400, :1] * locations + level + 0.1 * rng.normal(size=(400, 8))
    locations[::2, -1] = curves[::2, -1] = np.nan
    model = untuned().fit(X[:200], curves[:200], locations=locations[:200])
    x, at, y = X[200:400], locations[200:], curves[200:]
    band = model.predict_interval(x, np.sum, 0.8, locations=at)
    assert 0.7 < inside(band, np.nansum(y, axis=1)) < 0.9
    holed = np.where(np.arange(8) < 4, y, np.nan)
    repaired = model.repair(x, holed, at)
    assert_array_equal(np.isnan(repaired), np.isnan(at))
    assert metrics.nmse(y[:, 4:], repaired[:, 4:]) < 0.1


def test_samples_obey_constraints_and_the_sign_of_the_data():
    counts = np.random.default_rng(1).poisson(np.exp(TRUTH[:150] - 5)).astype(float)
    model = untuned().fit(X[:150], counts)
    assert model.sample(X[:20]).min() == 0 == model.predict_quantiles(X[:20], [0.05]).min()
    totals = counts.cumsum(axis=1)
    model = untuned(constraints=[Increasing(), Between(upper=99)]).fit(X[:150], totals)
    observed = np.where(np.arange(M) < 6, totals[:20], np.nan)
    assert (np.diff(model.sample(X[:20], observed=observed)) >= 0).all()


@pytest.mark.parametrize("loss", [convfor.Poisson(), convfor.Logistic()])
def test_samples_of_a_likelihood_are_whole_and_as_rare_as_predicted(loss, rng):
    counts = rng.poisson(np.exp(2 * (TRUTH[:150] - 5) - 1))
    counts = counts if loss == convfor.Poisson() else counts.clip(max=1)
    model = FunctionalRegressorCV(loss, **FIXED | {"lam": 1e-4}).fit(X[:150], counts)
    samples, rates = model.sample(X[NEW][:50], 200, 0), model.predict(X[NEW][:50])
    assert_array_equal(samples % 1, 0)
    for some in (rates < 0.1, rates > 0.5):
        assert_allclose(samples.mean(axis=1)[some].mean(), rates[some].mean(), rtol=0.1)


def test_frames_saving_and_updates(tmp_path):
    days, hours = pd.date_range("2024-01-01", periods=90), [f"h{k}" for k in range(M)]
    x, y = pd.DataFrame(X[:90], days), pd.DataFrame(Y[:90], days, hours)
    model = untuned(time_ordered=True).fit(x[:70], y[:70])
    before = model.sample(x[80:], 5, 0)
    model.update(x[70:80], y[70:80]).save(tmp_path / "model")
    samples = convfor.load(tmp_path / "model").sample(x[80:], 5, 0, as_frame=True)
    assert_allclose(samples.loc[days[81]], model.sample(x[80:], 5, 0)[1])
    assert not np.allclose(samples.loc[days[81]], before[1])
    quantiles = model.predict_quantiles(
        x[80:], [0.2, 0.8], as_frame=True, observed=y[80:][hours[:3]]
    )
    assert quantiles.loc[0.8].index.equals(days[80:]) and quantiles.columns.tolist() == hours
    assert model.predict_interval(x[80:], np.max, as_frame=True)[0].index.equals(days[80:])
    late = model.predict(x[80:], THETA[-3:], observed=y[80:][hours[:3]])
    assert_allclose(late, model.predict(x[80:], observed=y[80:][hours[:3]])[:, -3:], atol=1e-6)
    shuffled = y[80:][hours[::-1]]
    pd.testing.assert_frame_equal(model.repair(x[80:], shuffled, as_frame=True), shuffled)
    assert_allclose(metrics.crps(y[80:], samples), metrics.crps(y[80:], model.sample(x[80:], 5, 0)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.sample(X, 0), ValueError, "n_samples must be a positive"),
        (lambda m: m.predict_quantiles(X, [10, 90]), ValueError, "levels must be in"),
        (lambda m: m.predict_quantiles(X, [0.9999]), UserWarning, "Too few curves"),
        (lambda m: m.predict_interval(X, "sum"), TypeError, "such as numpy.sum"),
        (lambda m: m.predict_interval(X, np.cumsum), ValueError, "one number for each curve"),
        (lambda m: m.predict(X, observed=Y[:3]), ValueError, "observed has 3"),
        (lambda m: m.predict(X, observed=Y[:, :6]), ValueError, "NaN"),
        (lambda m: m.predict_interval(X, max), TypeError, "such as numpy.max"),
        (lambda m: m.predict(X[:1], observed=Y[0]), ValueError, "a table of one row"),
        (lambda m: m.repair(X), ValueError, "both X and Y"),
    ],
)
def test_bad_questions(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)


def test_the_scores_are_their_definitions(rng):
    from sklearn.metrics import mean_pinball_loss

    y, samples, levels = rng.normal(size=(6, 4)), rng.normal(size=(6, 9, 4)), [0.2, 0.7]
    y[0, 1] = np.nan
    seen, quantiles = ~np.isnan(y), np.quantile(samples, levels, axis=1)
    losses = [
        mean_pinball_loss(y[seen], q[seen], alpha=a) for q, a in zip(quantiles, levels, strict=True)
    ]
    assert_allclose(metrics.pinball(y, quantiles, levels), np.mean(losses))
    apart = np.abs(samples[:, None] - samples[:, :, None]).mean(axis=(1, 2))
    exact = np.abs(samples - y[:, None]).mean(axis=1) - apart / 2
    assert_allclose(metrics.crps(y, samples), np.nanmean(exact))
    with pytest.raises(ValueError, match=r"shape \(6, k, 4\)"):
        metrics.crps(y, quantiles)
