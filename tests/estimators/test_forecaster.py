"""From a log to a forecast. The truth is the law that made the log."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from convfor import (
    CurveForecaster,
    FunctionalRegressor,
    FunctionalRegressorCV,
    evaluate,
    load,
    plot,
)

# Old versions of matplotlib call deprecated names of pyparsing.
pytestmark = pytest.mark.filterwarnings("error", "ignore:.* deprecated - use ")
M = 12  # readings a day
TIMES = pd.date_range("2024-01-01", periods=130 * M, freq="2h", name="at")
END = 100 * M
QUICK = FunctionalRegressorCV(kernel="linear", lam=1e-3, output_gamma=0.1, output_transform=None)


def simulated(times, seed=0):
    """The log, its input, and its mean given that input. Errors last from day to day."""
    rng = np.random.default_rng(seed)
    heat = lfilter([1], [1, -0.9], rng.normal(size=len(times)))
    mean = 100 + 20 * np.sin(np.pi * times.hour / 24) - 10 * (times.day_of_week > 4) + 2 * heat
    errors = lfilter([1], [1, -0.97], rng.normal(0, 0.6, len(times))) + rng.normal(
        0, 0.5, len(times)
    )
    return (
        pd.Series(mean + errors, times, name="load"),
        pd.DataFrame({"heat": heat}, times),
        pd.Series(mean, times),
    )


y, X, MEAN = simulated(TIMES)


@pytest.fixture(scope="module")
def fitted():
    return CurveForecaster().fit(y[:END], X[:END])


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def days(log, first, count=1):
    return log[END + first * M : END + (first + count) * M]


def test_tomorrow_is_forecast_from_inputs_calendar_and_the_latest_errors(model):
    forecast = model.predict(days(X, 0))
    assert forecast.index.equals(days(y, 0).index)
    assert (forecast.name, forecast.index.name) == ("load", "at")
    history = model.update(y[END:], X).history_
    assert history.index.equals(TIMES[END::M])
    # Even the true mean does worse, as it does not know that errors last.
    assert history.error.mean() < 0.8 * ((y - MEAN)[END:] ** 2).mean()
    assert history.held.mean() > 0.75


def test_the_history_is_that_of_the_forecasts_that_were_made(model):
    forecast = model.predict(X)
    lower, upper = model.predict_band(X)
    above = copy.copy(model).update(days(y, 0).clip(upper + 0.1, None), X).history_
    inside = model.update(days(y, 0).clip(lower + 0.1, upper - 0.1), X).history_
    assert (above.held.item(), inside.held.item()) == (False, True)
    assert_allclose(inside.error.item(), ((model.readings_.load - forecast) ** 2).mean())


def test_all_answers_are_views_of_one_law(model):
    model.set_params(horizon=3)
    samples = model.sample(X, 2000, random_state=0)
    assert samples.shape == (3 * M, 2000)
    quantiles = model.predict_quantiles(X, [0.1, 0.9])
    assert_allclose(samples.lt(quantiles[0.9], axis=0).mean(axis=None), 0.9, atol=0.02)
    assert_allclose(samples.mean(axis=1), model.predict(X), atol=1)
    lower, upper = model.predict_band(X, 0.8)
    assert_allclose(
        (samples.ge(lower, axis=0) & samples.le(upper, axis=0)).all().mean(), 0.8, atol=0.05
    )
    low, high = model.predict_interval(X, np.sum, 0.8)
    assert_allclose(samples.sum().between(low, high).mean(), 0.8, atol=0.05)
    # Errors last, so the days of a sample go together, and the later ones are less sure.
    totals = samples.groupby(samples.index.date).sum()
    assert np.corrcoef(totals.iloc[1], totals.iloc[2])[0, 1] > 0.3
    assert totals.iloc[2].std() > 1.1 * totals.iloc[0].std()


def test_a_period_that_has_begun_is_followed(model):
    forecast = model.predict(X)
    morning = forecast[:6] + 3
    morning.iloc[2] = -999
    rest = model.update(morning, X).predict()
    assert rest.index.equals(forecast.index[6:]) and model.history_.empty
    assert 1.5 < (rest - forecast).dropna().iloc[0] < 4
    assert_allclose(model.repair()[END:], forecast[:6] + 3, atol=1.5)
    assert_allclose(np.mean(model.predict_interval(None, np.sum)), rest.sum(), rtol=0.02)


def test_readings_may_come_in_any_portions_and_be_corrected(model):
    whole = copy.copy(model).update(days(y, 0), X)
    model.update(days(y, 0)[:5] + 1, X).update(days(y, 0)[5:][::-1]).update(days(y, 0)[:5])
    assert_frame_equal(model.readings_, whole.readings_)
    assert_allclose(model.predict(), whole.predict(), atol=0.05)


@pytest.mark.parametrize("fault", [0, -999])
def test_a_fault_in_the_last_reading_does_not_reach_tomorrow(fault, model):
    dirty = days(y, 0).copy()
    dirty.iloc[-1] = fault
    clean = copy.copy(model).update(days(y, 0), X)
    assert_allclose(model.update(dirty, X).predict(), clean.predict(), atol=1.5)
    assert model.outliers().iloc[-1][["from", "to"]].tolist() == [dirty.index[-1]] * 2
    repaired = model.repair()
    assert abs(repaired.iloc[-1] - y[dirty.index[-1]]) < 3
    assert_series_equal(repaired[:-1], y[: END + M - 1], check_freq=False)


@pytest.mark.filterwarnings("ignore:.*unusual")
def test_a_lasting_rise_is_followed_within_a_week(model):
    for day in range(7):
        model.update(1.2 * days(y, day), X)
    assert abs((model.predict() / days(y, 7)).mean() - 1.2) < 0.04


def test_each_site_keeps_its_own_scale_and_their_samples_go_together(fitted):
    sites = pd.DataFrame({"small": y, "large": 15 * y + np.sin(np.arange(len(y)) ** 2)})
    both = CurveForecaster().fit(sites[:END], X)
    assert_allclose(both.predict()["small"], fitted.predict(X))
    samples = both.sample(n_samples=200, random_state=np.random.default_rng(0)).iloc[5].unstack()
    assert samples.corr().loc["small", "large"] > 0.9
    assert both.update(days(sites, 0)[["large"]]).history_.error.isna().tolist() == [True, False]
    assert both.history_.site.tolist() == ["small", "large"] and "site" in both.outliers()


def test_a_day_of_25_hours_has_as_many_also_after_save_and_load(tmp_path):
    times = pd.date_range("2024-09-27", "2024-10-29", freq="h", tz="Europe/Paris")[:-1]
    log, inputs, _ = simulated(times)
    inputs["event"] = np.where(times.day == 3, "fair", None)
    model = (
        CurveForecaster(QUICK)
        .fit(log[:"2024-10-25"], inputs)
        .update(log["2024-10-26":"2024-10-26"])
    )
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_series_equal(loaded.predict(), model.predict())
    assert loaded.predict().index.equals(log["2024-10-27":"2024-10-27"].index)
    assert_allclose(np.mean(loaded.predict_interval()), loaded.predict().sum(), rtol=0.02)
    history = loaded.update(log["2024-10-27":]).history_
    assert history.index.equals(pd.date_range("2024-10-26", periods=3, tz="Europe/Paris"))
    assert_series_equal(loaded.repair(), log, check_freq=False)


@pytest.mark.parametrize(("period", "count"), [("7D", 14), ("12h", 1)])
def test_other_periods(period, count):
    times = pd.date_range("2024-01-01", periods=26 * 14, freq="12h")
    log = (
        pd.Series(10 + times.hour + times.day_of_week, times) + np.sin(np.arange(26 * 14) ** 2) / 9
    )
    forecast = CurveForecaster(QUICK, period).fit(log[:-14]).predict()
    assert_allclose(forecast, log[-14:][:count], atol=0.5)


def test_gaps_in_the_inputs_widen_the_band(model):
    gappy = X.copy()
    gappy.iloc[END + 2 : END + 9] = np.nan
    known, unknown = (np.subtract(*model.predict_band(each)[::-1]) for each in (X, gappy))
    assert unknown.iloc[5] > 1.3 * known.iloc[5]


def test_a_failed_call_names_its_cause_and_changes_nothing(model):
    before = model.predict(X)
    for call, message in [
        (model.predict, "does not cover 'heat' in the period from 2024-04-10"),
        (lambda: model.predict(X[: END + 6]), "does not cover 'heat'.* to 2024-04-10 22:00"),
        (lambda: copy.copy(model).set_params(horizon=2).predict(days(X, 0)), "from 2024-04-11"),
        (lambda: model.predict(X.assign(wind=1)), "'wind' that the log of fit lacks"),
        (lambda: model.update(days(y, 0).tz_localize("UTC")), "zone UTC"),
        (lambda: model.update(days(y, 0).shift(freq="9000D")), "wrong date"),
        (lambda: model.sample(X, 10**9), "max_memory"),
        (lambda: model.fit(y[: 10 * M], X), "10 whole periods.*at least 21"),
        (lambda: model.fit(y[:1]), "whole periods"),
        (lambda: CurveForecaster(period="5h").fit(y), "divide a day"),
        (lambda: CurveForecaster(period="1ME").fit(y), "whole number of days"),
        (lambda: CurveForecaster(horizon=0).fit(y), "horizon must be"),
        (lambda: CurveForecaster(FunctionalRegressor()).fit(y), "FunctionalRegressorCV"),
        (CurveForecaster().predict, "not fitted"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_series_equal(model.predict(X), before)
    with pytest.warns(UserWarning, match="does not cover 'heat'.*counts as a gap"):
        model.update(days(y, 0))


def test_a_backtest_holds_the_forecasts_that_would_have_been_made():
    log = y[: 40 * M]
    result = evaluate(CurveForecaster(QUICK, horizon=2), X, log, every=1)
    model = CurveForecaster(QUICK, horizon=2).fit(log[: 30 * M], X)
    errors = []
    for day in range(30, 39):
        forecast = model.predict()
        assert_allclose(result.predicted[forecast.index[:M]], forecast[:M], rtol=1e-5)
        errors.append((forecast - log[forecast.index]).to_numpy().reshape(2, M) ** 2)
        model.update(log[day * M : (day + 1) * M])
    assert_allclose(result.lead_errors.loc["model"], np.mean(errors, axis=(0, 2)), rtol=1e-3)
    for name, lag in (("previous curve", 1), ("a week ago", 7)):
        expected = (log.diff(lag * M)[30 * M : 39 * M] ** 2).mean()
        assert_allclose(result.lead_errors.loc[name, 1], expected)
    assert result.predicted[: 30 * M].isna().all() and "a week ago" in repr(result)


def test_the_report_names_sites_and_faults_as_text(tmp_path):
    sites = pd.DataFrame({"<b>mill</b>": y, "$shop": 3 * y[::-1].to_numpy()})[: 40 * M]
    sites.iloc[38 * M + 3, 0] = -999
    CurveForecaster(QUICK, horizon=2).fit(sites, X).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<b>mill" not in page
    for words in ("&lt;b&gt;mill", "a week ago", "Periods ahead", "sentinel value -999", "06:00"):
        assert words in page


def test_misplaced_arguments_and_plots_name_a_remedy(fitted):
    with pytest.raises(ValueError, match="got 0.8. Pass other arguments by name"):
        fitted.predict_band(0.8)
    for draw in (plot.outliers, lambda model: plot.fan(model, X[END:])):
        with pytest.raises(TypeError, match=r"not a forecaster.*report\(\)"):
            draw(fitted)


def test_a_warning_keeps_its_category():
    hurried = clone(QUICK).set_params(max_iter=1, tol=1e-14, solver="fista")
    with pytest.warns(ConvergenceWarning) as caught:
        CurveForecaster(hurried).fit(y[: 30 * M])
    assert {each.category for each in caught} == {ConvergenceWarning}
