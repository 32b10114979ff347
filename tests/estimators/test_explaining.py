"""Importance, effects, coefficients and the split of residuals, where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from convfor import FunctionalRegressor, Huber, plot

RNG, HOURS = np.random.default_rng(0), ["06:00", "12:00", "18:00"]
X = pd.concat(
    {
        "heat": pd.DataFrame(RNG.normal(size=(400, 2)), columns=[0, 12]),
        "day": pd.DataFrame({"value": RNG.choice(["rest", "work"], 400)}),
        "$wind$": pd.DataFrame({"value": RNG.normal(size=400)}),
        "holiday": pd.DataFrame({"value": RNG.random(400) < 0.3}),
    },
    axis=1,
)
WORK, HEAT = (X["day", "value"] == "work") * 1.0, X["heat"].sum(axis=1)
Y = pd.DataFrame(dict(zip(HOURS, [4 * WORK, HEAT, 3 * HEAT + 1], strict=True)))


@pytest.fixture(scope="module")
def model():
    exact = {"kernel": "linear", "output_kernel": "identity", "lam": 1e-9}
    return FunctionalRegressor(grid="columns", **exact).fit(X, Y)


def test_shuffling_costs_twice_the_variance_of_a_variables_term(model):
    table = model.importance(X, Y[HOURS[::-1]], n_repeats=20)
    assert list(table.index) == ["heat", "day", "$wind$", "holiday"]
    assert list(table.columns) == HOURS
    expected = np.zeros((4, 3))
    expected[1, 0], expected[0, 1:] = 32 * WORK.var(), 2 * HEAT.var() * np.array([1, 9])
    assert_allclose(table, expected, rtol=0.05, atol=1e-6)


def test_importance_with_own_locations(rng):
    x, locations = rng.normal(size=(100, 2)), rng.random((100, 8))
    curves = x[:, :1] * locations
    fitted = FunctionalRegressor(kernel="linear", lam=1e-7).fit(x, curves, locations=locations)
    table = fitted.importance(x, curves, locations, n_repeats=10)
    assert_allclose(table.loc[0], 2 * x[:, 0].var() * table.columns**2, rtol=0.6, atol=0.02)
    assert table.loc[1].abs().max() < 1e-3


def test_effects(model):
    assert_allclose(model.effect(X, "day")["06:00"].loc[["rest", "work"]], [0, 4], atol=1e-6)
    heat = model.effect(X, "heat")
    assert len(heat) == 5
    assert_allclose(heat["18:00"], 6 * heat.index + 1, atol=1e-6)
    assert list(model.effect(X, "holiday").index) == [False, True]
    assert_allclose(model.effect(X, "$wind$"), np.tile(Y.mean(), (5, 1)), atol=1e-6)
    with pytest.raises(ValueError, match="no variable 'rain'.*heat"):
        model.effect(X, "rain")


def test_a_precomputed_kernel_has_no_variables(data):
    gram = rbf_kernel(data[0])
    with pytest.raises(ValueError, match="precomputed kernel hides"):
        FunctionalRegressor(kernel="precomputed").fit(gram, data[1]).importance(gram, data[1])


def test_the_coefficients_are_those_of_ridge(data):
    plain = FunctionalRegressor(lam=0.1, output_kernel="identity", fit_intercept=False)
    assert not hasattr(plain.fit(*data), "coef_")
    expected = Ridge(1.2, fit_intercept=False).fit(*data).coef_
    assert_allclose(plain.set_params(kernel="linear").fit(*data).coef_, expected, atol=1e-9)


def test_hubers_split_is_a_clip_in_the_tables_own_columns(gappy):
    inputs, curves = gappy[0], pd.DataFrame(gappy[1], columns=list("abcdefg"))
    fitted = FunctionalRegressor(Huber(0.1)).fit(inputs, curves)
    residuals = (curves - fitted.predict(inputs))[list("gca")].to_numpy()
    noise, spikes = fitted.decompose(inputs, curves[list("gca")])
    assert_allclose(noise, residuals.clip(-0.1, 0.1), atol=1e-9)
    assert_allclose(noise + spikes, residuals)


def test_the_pictures_show_the_tables(model, gappy):
    ax = plot.importance(model, X, Y)
    assert_array_equal(ax.images[0].get_array()[:2], model.importance(X, Y).loc[["heat", "day"]])
    assert r"\$wind\$" in [label.get_text() for label in ax.get_yticklabels()]
    lines = plot.effect(model, X, "day").lines
    assert_array_equal([line.get_ydata() for line in lines], model.effect(X, "day"))
    surface = plot.coefficients(model, "heat").images[0].get_array()
    assert_allclose(surface, [[0, 1, 3]] * 2, atol=1e-6)

    fitted = FunctionalRegressor(Huber(0.1)).fit(*gappy)
    top, *shares = plot.decomposition(fitted, *gappy, row=3)
    total = sum(panel.lines[-1].get_ydata() for panel in (top, *shares))
    assert_allclose(total, gappy[1][3])
