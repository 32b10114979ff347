"""Constraints on predictions, and transforms of positive outputs."""

import cvxpy as cp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor import (
    Between,
    Decreasing,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Increasing,
)

SETS = {
    "bounds": ([Between(0.5, 1.5)], lambda y: [y >= 0.5, y <= 1.5]),
    "both, bounds first": ([Between(1), Increasing()], lambda y: [y >= 1, cp.diff(y) >= 0]),
    "falling": ([Decreasing(), Between(None, 1.2)], lambda y: [y <= 1.2, cp.diff(y) <= 0]),
    "level": ([Increasing(), Decreasing()], lambda y: [cp.diff(y) == 0]),
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("new_grid", [False, True])
def test_a_prediction_is_the_projection_under_the_grids_quadrature(name, new_grid, gappy, rng):
    (X, Y), (constraints, in_cvxpy), grid = gappy, SETS[name], rng.random(7)
    free = FunctionalRegressor(Huber(0.2), grid=grid, quadrature="trapezoid", output_gamma=30)
    asked = rng.random(11) if new_grid else None
    far, order = 3 * rng.normal(size=(3, 3)), np.argsort(grid if asked is None else asked)
    curves = free.fit(X, Y).predict(far, asked)[:, order]
    bound = free.set_params(constraints=constraints).fit(X, Y).predict(far, asked)[:, order]
    widths = np.diff(np.sort(grid if asked is None else asked))
    for curve, projected in zip(curves, bound, strict=True):
        y = cp.Variable(len(curve))
        oracle.minimum((np.r_[widths, 0] + np.r_[0, widths]) @ (y - curve) ** 2, in_cvxpy(y))
        assert_allclose(projected, y.value, atol=1e-4)


def test_own_locations_with_padding(data, rng):
    locations = np.where(rng.random((12, 5)) < 0.3, np.nan, rng.random((12, 5)))
    model = FunctionalRegressor(constraints=Decreasing(), output_gamma=30).fit(*data)
    curves = model.predict(data[0], locations=locations)
    assert_array_equal(np.isnan(curves), np.isnan(locations))
    assert np.nanmax(np.diff(np.take_along_axis(curves, locations.argsort(axis=1), 1))) <= 0


def test_bands_obey_too(rng):
    X = rng.uniform(-1, 1, (60, 2))
    Y = np.maximum(np.linspace(-1, 1, 12) + X[:, :1] + 0.1 * rng.normal(size=(60, 12)), 0)
    model = FunctionalRegressorCV(constraints=[Between(0), Increasing()]).fit(X, Y)
    with pytest.warns(UserWarning, match="extrapolates"):
        curves = np.array([model.predict(2 * X), *model.predict_band(2 * X)])
    assert curves.min() >= 0
    assert np.diff(curves).min() >= 0
    assert (curves[1] <= curves[0] + 1e-12).all()
    assert (curves[0] <= curves[2] + 1e-12).all()


def test_impossible_constraints_are_refused(data, rng):
    with pytest.raises(ValueError, match="upper must be"):
        Between(2, 1)
    for settings, error, message in [
        ({"constraints": [Between(0, 1), Between(2, 3)]}, ValueError, "overlap"),
        ({"constraints": [Increasing]}, TypeError, r"Increasing\(\)"),
        ({"constraints": [Increasing()], "grid": rng.random((7, 2))}, ValueError, "on a line"),
    ]:
        with pytest.raises(error, match=message):
            FunctionalRegressor(**settings).fit(*data)


@pytest.mark.parametrize(("name", "forward"), [("sqrt", np.sqrt), ("log1p", np.log1p)])
def test_a_transform_fits_on_its_scale_and_scores_on_ys(name, forward, gappy):
    X, Y = gappy[0], np.exp(gappy[1])
    model = FunctionalRegressor(Huber(0.2), output_transform=name).fit(X, Y)
    by_hand = FunctionalRegressor(Huber(0.2)).fit(X, forward(Y))
    assert_allclose(model.dual_coef_, by_hand.dual_coef_)
    assert_allclose(forward(model.predict(X)), by_hand.predict(X), rtol=0.1)
    assert_allclose(model.score(X, Y), 1 - np.nanmean((Y - model.predict(X)) ** 2) / np.nanvar(Y))
    with pytest.raises(ValueError, match="needs Y ≥ 0, but row 0"):
        model.fit(X, -Y)
