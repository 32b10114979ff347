import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from convfor import FunctionalRegressor, FunctionalRegressorCV, Huber, plot
from convfor.datasets import make_curves

X, Y = make_curves(40, 20, noise=0.05, random_state=0)
Y[3] += 5
Y[7, 4] = 9


@pytest.fixture(scope="module")
def model():
    return FunctionalRegressorCV().fit(X, Y)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_predictions(model, ax):
    assert plot.predictions(model, X[:1], Y[:1], ax=ax) is ax
    assert_array_equal([line.get_ydata() for line in ax.lines], [model.predict(X[:1])[0], Y[0]])
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == set(np.ravel(model.predict_band(X[:1])))
    assert not plot.predictions(model.best_estimator_, X[:2]).collections


def test_outliers(model, ax):
    *_, curve, points = plot.outliers(model, Y, ax=ax).lines
    assert_array_equal(curve.get_ydata(), Y[3])
    assert 9 in points.get_ydata()
    with pytest.raises(TypeError, match="needs a FunctionalRegressorCV"):
        plot.outliers(FunctionalRegressor().fit(X, Y), Y, ax=ax)


def test_each_flagged_curve_is_named_beside_what_was_expected():
    days = pd.DataFrame(Y, index=[f"day ${k}$" for k in range(40)])
    overview = plot.outliers(FunctionalRegressorCV().fit(X, days))
    assert [text.get_text() for text in overview.texts] == [r"day \$3\$"]
    whole, spiked = overview.figure.axes[1:3]
    assert spiked.get_title() == "day \\$7\\$\nspike"
    expected, observed, _ = (line.get_ydata() for line in whole.lines)
    assert_allclose(observed - expected, 5, atol=0.4)
    overview.figure.canvas.draw()


def test_search(model, ax):
    column, row = plot.search(model, ax=ax).lines[0].get_xydata()[0].astype(int)
    assert ax.images[0].get_array()[row, column] < 0.3
    assert ax.get_yticklabels()[row].get_text() == f"{model.best_params_['lam']:.2g}"


def test_a_loss_and_its_conjugate(ax):
    r, values = plot.loss(Huber(0.5), ax=ax).lines[0].get_data()
    assert_allclose(values, np.where(abs(r) < 0.5, r**2 / 2, 0.5 * abs(r) - 0.125))
    a, values = plot.conjugate(Huber(0.5)).lines[0].get_data()
    assert_allclose(values, np.where(abs(a) <= 0.5 + 1e-12, a**2 / 2, np.nan))


@pytest.mark.parametrize("weight", [[2.0] * 5, lambda theta: 2 + 0 * theta])
def test_a_weighted_loss_and_its_conjugate(weight, ax):
    r, values = plot.loss(Huber(9).weighted(weight), limit=1, ax=ax).lines[1].get_data()
    assert_allclose(values, 2 * r**2)
    a, values = plot.conjugate(Huber(9).weighted(weight), limit=1).lines[0].get_data()
    assert_allclose(values, a**2 / 8)


PRICES = ["from $5", "$9 to $\\frac"]
SHOP = pd.DataFrame({"$x$": X[:, 0], "price in $": pd.Categorical(PRICES * 20)})
LINEAR = FunctionalRegressor(Huber(0.1), kernel="linear").fit(SHOP, Y)
PICTURES = {
    "predictions": lambda ax: plot.predictions(LINEAR, SHOP[:2], Y[:2], ax=ax),
    "decomposition": lambda ax: plot.decomposition(LINEAR, SHOP, Y, ax=ax),
    "importance": lambda ax: plot.importance(LINEAR, SHOP, Y, ax=ax),
    "effect": lambda ax: plot.effect(LINEAR, SHOP, "price in $", ax=ax),
    "coefficients": lambda ax: plot.coefficients(LINEAR, ax=ax),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_stays_within_free_axes_and_keeps_labels_as_text(name):
    figure = plt.figure()
    drawn = np.ravel(PICTURES[name](figure.add_axes((0.5, 0.1, 0.4, 0.4))))
    figure.canvas.draw()
    for panel in drawn:
        left, bottom, right, top = panel.get_position().extents.round(6)
        assert 0.5 <= left < right <= 0.9 and 0.1 <= bottom < top <= 0.5
    shown = " ".join(text.get_text() for text in figure.findobj(plt.Text)).replace("\\$", "$")
    assert "\\$" not in shown
    assert all(price in shown for price in PRICES) == (name in ("effect", "coefficients"))


def test_a_model_may_end_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), FunctionalRegressor(kernel="linear")).fit(X, Y)
    assert_array_equal(plot.coefficients(pipeline).images[0].get_array(), pipeline[-1].coef_.T)
    assert_allclose(plot.predictions(pipeline, X[:1]).lines[0].get_ydata(), pipeline.predict(X)[0])


def test_a_fan_shows_the_quantiles_given_what_is_known(model, ax):
    known = np.where(np.arange(20) < 8, Y[:1], np.nan)
    plot.fan(model, X[:1], Y[:1], known, ax=ax)
    low, median, high = model.predict_quantiles(X[:1], [0.1, 0.5, 0.9], observed=known)[:, 0]
    assert_array_equal([line.get_ydata() for line in ax.lines], [median, Y[0], known[0]])
    edges = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert_allclose([edges.min(), edges.max()], [low.min(), high.max()])
