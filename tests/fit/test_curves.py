"""Gaps, own locations, domains, the intercept, and awkward but ordinary input."""

import numpy as np
import oracle
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from convfor import (
    EpsilonInsensitive,
    FunctionalRegressor,
    Huber,
    Norm,
    Pinball,
    SquaredNorm,
    cross_check,
)
from convfor.datasets import make_curves

SMALL = {"lam": 1e-2, "gamma": 0.3, "output_gamma": 10}
ROBUST = Huber(0.2)


def model(loss=ROBUST, **settings):
    return FunctionalRegressor(loss, **{"tol": 1e-14, **settings})


def ragged(Y, grid, rng):
    """The observed points of each curve, shuffled and padded."""
    order = np.argsort(rng.random(Y.shape) + np.isnan(Y), axis=1)
    values = np.take_along_axis(Y, order, axis=1)
    return values, np.where(np.isnan(values), np.nan, grid[order])


@pytest.mark.parametrize("solver", ["lbfgs", "fista", "cvxpy"])
@pytest.mark.parametrize(
    "gaps",
    [np.tri(12, 7, -6, dtype=bool), np.s_[:, 3], np.s_[4], np.arange(84).reshape(12, 7) % 10 > 0],
    ids=["late starts", "unseen location", "empty curve", "90 % missing"],
)
def test_gaps_are_left_out_exactly(gaps, solver, data):
    X, Y = data[0], data[1].copy()
    Y[gaps] = np.nan
    fitted = model(solver=solver, fit_intercept=False, **SMALL).fit(X, Y)
    assert_allclose(fitted.predict(X), oracle.primal(ROBUST, X, Y, **SMALL)[0], atol=1e-6)
    assert fitted.dual_coef_.shape == Y.shape


def test_raw_dti_in_a_pipeline(raw_dti, dti):
    X, Y = raw_dti
    fill = FunctionTransformer(
        lambda X: pd.DataFrame(X).interpolate(axis=1, limit_direction="both")
    )
    pipeline = make_pipeline(fill, FunctionalRegressor(Huber(0.03)))
    predicted = pipeline.fit(X[:70], Y[:70]).predict(X[70:])
    exact = FunctionalRegressor(Huber(0.03), solver="cvxpy").fit(dti[0][:70], Y[:70])
    assert_allclose(predicted, exact.predict(dti[0][70:]), atol=1e-4)


@pytest.mark.parametrize("loss", [SquaredNorm(), ROBUST, EpsilonInsensitive(0.1, 2)], ids=repr)
@pytest.mark.parametrize("missing", [0.2, 0.8])
def test_locations_match_gaps_on_a_grid(loss, missing, rng):
    X, Y = make_curves(30, 20, noise=0.1, random_state=0)
    Y[rng.random(Y.shape) < missing] = np.nan
    grid, weights, anywhere = np.sort(rng.random(20)), rng.random(30), rng.random(9)
    values, locations = ragged(Y, grid, rng)
    on_grid = model(loss, grid=grid).fit(X, Y, weights)
    own = model(loss).fit(X, values, weights, locations)
    assert_allclose(own.predict(X, grid=anywhere), on_grid.predict(X, grid=anywhere), atol=1e-6)
    assert_allclose(own.score(X, values, locations=locations), on_grid.score(X, Y), atol=1e-6)
    assert_array_equal(np.isnan(own.predict(X, locations=locations)), np.isnan(locations))


def test_every_solver_takes_locations(gappy, rng):
    X, Y = gappy
    report = cross_check(model(tol=1e-12), X, Y, locations=rng.random((*Y.shape, 2)))
    assert report.ok
    assert report.max_difference < 1e-5


def test_locations_survive_cross_validation(gappy, rng):
    X, Y = gappy
    locations = rng.random(Y.shape)
    expected = [
        model().fit(X[a], Y[a], locations=locations[a]).score(X[b], Y[b], locations=locations[b])
        for a, b in KFold(3).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(model(), X, Y, cv=3, params={"locations": locations})
        search = GridSearchCV(make_pipeline(FunctionTransformer(), model()), {}, cv=3)
        search.fit(X, Y, locations=locations)
    assert_allclose(scores, expected)
    assert_allclose(search.best_score_, np.mean(expected))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model().fit(X, Y, locations=locations).score(X, Y)


def test_misplaced_locations_are_named(data, rng):
    X, Y = data
    locations = rng.random(Y.shape)
    with pytest.raises(ValueError, match="Pass grid= or locations="):
        model().fit(X, Y, locations=locations).predict(X)
    with pytest.raises(ValueError, match="locations has shape"):
        model().fit(X, Y, locations=locations[0])
    locations[2, 3] = np.nan
    with pytest.raises(ValueError, match="row 2, column 3, but its location is NaN"):
        model().fit(X, Y, locations=locations)


def test_the_unit_and_order_of_the_grid_change_nothing(gappy, rng):
    (X, Y), hours, order = gappy, np.sort(rng.uniform(0, 24, 7)), rng.permutation(7)
    first = model(grid=hours, quadrature="trapezoid").fit(X, Y)
    second = model(grid=3600 * hours[order] + 1e9, quadrature="trapezoid").fit(X, Y[:, order])
    assert_allclose(second.predict(X), first.predict(X)[:, order], atol=1e-6)
    assert_allclose(
        second.predict(X, grid=[3600 * 9.5 + 1e9]), first.predict(X, grid=[9.5]), atol=1e-6
    )


def test_a_surface_with_trapezoid_weights(data):
    X, Y = data[0], data[1][:, :6]
    mesh = np.array([[a, b] for a in (0, 0.1, 0.4) for b in (0, 0.3)])
    fitted = model(grid=mesh, quadrature="trapezoid", fit_intercept=False, **SMALL).fit(X, Y)
    areas = np.repeat([0.05, 0.2, 0.15], 2)
    expected = oracle.primal(ROBUST, X, Y, grid=mesh, quadrature=areas, **SMALL)[0]
    assert_allclose(fitted.predict(X), expected, atol=1e-6)
    fitted = model(grid=mesh).fit(X, Y)
    assert_allclose(fitted.intercept_, np.median(Y, axis=0))
    assert_allclose(fitted.predict(X, grid=mesh + 1e-9), fitted.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "kernel", [ExpSineSquared(1, 24), lambda s, t: np.exp(np.cos((s - t) * np.pi / 12))]
)
def test_a_periodic_kernel_gives_periodic_curves(kernel, gappy):
    fitted, hours = (
        model(grid=np.linspace(1, 21, 7), output_kernel=kernel).fit(*gappy),
        np.arange(24),
    )
    assert_allclose(*(fitted.predict(gappy[0], grid=hours + k) for k in (0, -48)), atol=1e-8)


@pytest.mark.parametrize("loss", [SquaredNorm(), ROBUST, SquaredNorm() | Pinball(0.75)], ids=repr)
@pytest.mark.parametrize("layout", ["complete", "sparse", "ragged"])
def test_a_weight_is_a_repeat(loss, layout, data, rng):
    (X, Y), counts = data, rng.integers(0, 4, 12)
    Y = np.where(rng.random(Y.shape) < 0.6 * (layout == "sparse"), np.nan, Y)
    locations, rows = (
        rng.random(Y.shape) if layout == "ragged" else None,
        np.repeat(range(12), counts),
    )
    weighted = model(loss).fit(X, Y, counts / 7, locations)
    repeated = model(loss).fit(
        X[rows], Y[rows], None, None if locations is None else locations[rows]
    )
    assert_allclose(*(m.predict(X, grid=[0, 0.4, 1]) for m in (weighted, repeated)), atol=1e-6)


def test_a_weight_is_a_repeat_when_the_width_comes_from_a_sample(rng):
    X, Y, counts = rng.normal(size=(1500, 2)), rng.normal(size=1500), rng.integers(1, 3, 1500)
    rows = np.repeat(range(1500), counts)
    assert model().fit(X, Y, counts).gamma_ == pytest.approx(model().fit(X[rows], Y[rows]).gamma_)


def test_the_typical_curve_follows_the_loss(data):
    X, Y = data
    for loss, expected in [
        (SquaredNorm(), Y.mean(axis=0)),
        (ROBUST, np.median(Y, axis=0)),
        (Pinball(0.8), np.sort(Y, axis=0)[9]),
    ]:
        assert_allclose(model(loss).fit(X, Y).intercept_, expected)
    assert_allclose(model(fit_intercept="constant").fit(X, Y).intercept_, np.median(Y))


@pytest.mark.parametrize("fit_intercept", [True, "constant"])
@pytest.mark.parametrize("own", [False, True])
def test_a_constant_moves_only_the_predictions(fit_intercept, own, gappy, rng):
    (X, Y), grid = gappy, np.linspace(-0.2, 1.2, 9)
    locations = rng.random(Y.shape) if own else None
    low, high = (
        model(fit_intercept=fit_intercept).fit(X, Y + b, None, locations) for b in (0, 1e3)
    )
    assert_allclose(high.predict(X, grid) - 1e3, low.predict(X, grid), atol=1e-6)
    assert_allclose(high.dual_coef_, low.dual_coef_, atol=1e-6)


@pytest.mark.parametrize("loss", [Huber(0.05), Huber(0.05, 2), Norm(1)], ids=repr)
def test_one_absurd_curve_barely_matters(loss):
    X, Y = make_curves(60, 20, noise=0.05, random_state=0)
    spoiled = Y.copy()
    spoiled[7] = 1e6
    clean, dirty = (FunctionalRegressor(loss, lam=1e-2).fit(X, y) for y in (Y, spoiled))
    assert np.abs(dirty.predict(X) - clean.predict(X)).mean() < 0.05 * Y.std()
    # The stopping rule is not fooled: a curve of 100 pulls as hard, and gives the same fit.
    spoiled[7] = 100 if loss != Huber(0.05, 2) else 1e4
    tight = FunctionalRegressor(loss, lam=1e-2, tol=1e-10).fit(X, spoiled)
    assert_allclose(dirty.predict(X), tight.predict(X), atol=1e-4)


AWKWARD = {
    "one curve": lambda X, Y: (X[:1], Y[:1]),
    "one location": lambda X, Y: (X, Y[:, :1]),
    "one feature": lambda X, Y: (X[:, :1], Y),
    "one number": lambda X, Y: (X[:1, :1], Y[:1, :1]),
    "repeated inputs": lambda X, Y: (X[np.arange(12) // 3], Y),
    "identical inputs": lambda X, Y: (np.ones_like(X), Y),
    "constant curves": lambda X, Y: (X, np.full_like(Y, 0.7)),
    "constant columns": lambda X, Y: (np.c_[X, np.ones(12)], np.c_[Y, np.zeros(12)]),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("solver", ["lbfgs", "fista", "cvxpy"])
def test_awkward_shapes(case, solver, data):
    X, Y = AWKWARD[case](*data)
    fitted = model(solver=solver, fit_intercept=False).fit(X, Y)
    widths = {"gamma": fitted.gamma_, "output_gamma": fitted.output_gamma_}
    assert_allclose(
        fitted.predict(X), oracle.primal(ROBUST, X, Y, lam=1e-3, **widths)[0], atol=1e-6
    )


@pytest.mark.parametrize("loss", [SquaredNorm(), ROBUST, Norm(1)], ids=repr)
def test_the_intercept_alone_fits_one_curve_or_a_constant(loss, data):
    X, Y = data
    assert_array_equal(FunctionalRegressor(loss).fit(X[:1], Y[:1]).predict(X), Y[[0] * 12])
    assert (FunctionalRegressor(loss).fit(X, np.full_like(Y, 0.7)).predict(X) == 0.7).all()


def test_a_vector_gives_a_vector(data):
    X, Y = data
    assert_array_equal(
        model().fit(X, Y[:, 0]).predict(X), model().fit(X, Y[:, :1]).predict(X)[:, 0]
    )


def test_more_locations_than_curves():
    X, Y = make_curves(268, 571, noise=0.1, random_state=0)
    fitted = model(SquaredNorm(), fit_intercept=False, **SMALL | {"gamma": 0.01}).fit(X, Y)
    s, U = np.linalg.eigh(oracle.rbf_kernel(X, gamma=0.01))
    t, V = np.linalg.eigh(oracle.rbf_kernel(np.linspace(0, 1, 571)[:, None], gamma=10))
    S = np.outer(s, t) / Y.size
    assert_allclose(fitted.predict(X), U @ (U.T @ Y @ V * S / (S + 1e-2)) @ V.T, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("solver", ["lbfgs", "fista", "cvxpy"])
def test_scales_and_offsets(scale, solver, gappy):
    X, Y = gappy
    expected = model().fit(X, Y).predict(X)
    scaled = model(Huber(0.2 * scale), solver=solver).fit(scale * X, scale * Y)
    assert_allclose(scaled.predict(scale * X) / scale, expected, atol=1e-6)
    assert_allclose(model(solver=solver).fit(X + 1e8, Y).predict(X + 1e8), expected, atol=1e-6)
    if solver != "fista":
        median = model(Norm(1), lam=0.1 / scale, solver=solver, tol=1e-9).fit(X, scale * Y)
        expected = model(Norm(1), lam=0.1, tol=1e-9).fit(X, Y).predict(X)
        assert_allclose(median.predict(X) / scale, expected, atol=1e-4)
