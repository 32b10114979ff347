"""Kernels as values, against scikit-learn's Gram matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import additive_chi2_kernel, rbf_kernel

from convfor import FunctionalRegressor, Huber
from convfor.kernels import Gaussian, Identity, Named, TrainingPoints

PLAIN = {"output_kernel": "identity", "fit_intercept": False, "lam": 0.01, "tol": 1e-14}
COMPOSED = 2 * (Gaussian(0.5).on("a") + 1) * Gaussian(0.2).on("c", "b") + Named("linear").on("b")


@pytest.mark.parametrize("gamma", [None, 3.0])
def test_sums_products_and_variables(gamma, data, rng):
    X, new = (pd.DataFrame(rows, columns=list("abc")) for rows in (data[0], rng.random((4, 3))))

    def gram(left):
        a, bc = (
            rbf_kernel(left[names], X[names], width * (gamma or 1))
            for names, width in ((["a"], 0.5), (["b", "c"], 0.2))
        )
        return 2 * (a + 1) * bc + np.outer(left.b, X.b)

    expected = KernelRidge(0.12, kernel="precomputed").fit(gram(X), data[1]).predict(gram(new))
    model = FunctionalRegressor(kernel=COMPOSED, gamma=gamma, **PLAIN).fit(X, data[1])
    assert_allclose(model.predict(new), expected, atol=1e-7)


def test_a_kernel_reads_back_from_its_repr():
    assert eval(repr(COMPOSED)) == COMPOSED
    assert eval(repr((Gaussian() + Gaussian(2)).on(0))) == (Gaussian() + Gaussian(2)).on(0)


def test_the_identity_in_a_sum_is_its_matrix(data):
    matrix = rbf_kernel(np.linspace(0, 1, 7)[:, None], gamma=4) + 0.1 * 7 * np.eye(7)
    value, given = (
        FunctionalRegressor(Huber(0.2), output_kernel=kernel, tol=1e-14).fit(*data)
        for kernel in (Gaussian(4) + 0.1 * Identity(), matrix)
    )
    assert_allclose(value.predict(data[0]), given.predict(data[0]), atol=1e-6)


@pytest.mark.parametrize("kernel", [Named("poly", 0.3), 2 * Named("linear") + Named("cosine") + 3])
def test_explicit_features_give_the_kernel(kernel, data):
    bound = kernel.bind(TrainingPoints(data[0], np.ones(12), "kernel"))
    points = bound.prepare(data[0])
    assert_allclose(bound.features(points) @ bound.features(points).T, bound(points, points))


def test_bad_kernels_are_named(data):
    with pytest.raises(ValueError, match="variable 'wind'.*only"):
        FunctionalRegressor(kernel=Gaussian().on("wind")).fit(*data)
    with pytest.raises(ValueError, match="factor of a kernel must be non-negative"):
        -1 * Gaussian()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_default_width_of_chi2_is_its_own_median_distance(scale, data):
    X = scale * np.abs(data[0])
    distances = -additive_chi2_kernel(X)[np.triu_indices(12, 1)]
    X.flags.writeable = False
    model = FunctionalRegressor(kernel="chi2", **PLAIN).fit(X, data[1])
    peer = KernelRidge(0.12, kernel="chi2", gamma=1 / np.median(distances))
    assert_allclose(model.predict(X), peer.fit(X.copy(), data[1]).predict(X.copy()), atol=1e-7)


@pytest.mark.parametrize("constant", [0.1, 3])
def test_an_output_kernel_plus_a_constant_is_its_matrix(constant, data):
    matrix = rbf_kernel(np.linspace(0, 1, 7)[:, None], gamma=4) + constant
    value, given = (
        FunctionalRegressor(output_kernel=kernel, n_basis=3).fit(*data).predict(data[0])
        for kernel in (Gaussian(4) + constant, matrix)
    )
    assert_allclose(value, given, atol=1e-8)


@pytest.mark.parametrize("settings", [{}, {"n_basis": 3}, {"n_output_components": 7}])
@pytest.mark.parametrize(("factor", "constant"), [(1, 0.1), (0.2, 3)])
def test_an_output_kernel_with_a_constant_is_its_matrix(factor, constant, settings, data):
    matrix = factor * rbf_kernel(np.linspace(0, 1, 7)[:, None], gamma=4) + constant
    value, given = (
        FunctionalRegressor(output_kernel=kernel, tol=1e-14, **settings).fit(*data).predict(data[0])
        for kernel in (factor * Gaussian(4) + constant, matrix)
    )
    assert_allclose(value, given, atol=1e-7)
