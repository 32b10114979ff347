"""scikit-learn's conventions, the kernels, and errors."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from convfor import FunctionalRegressor, FunctionalRegressorCV, Huber, Norm, SquaredNorm
from convfor.metrics import nmse

GRID = np.linspace(0, 1, 7)[:, None]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        FunctionalRegressor(),
        FunctionalRegressor(Huber(1.0), tol=1e-16),  # the checks compare two fits to 1e-7
        FunctionalRegressorCV(cv=2),
    ],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_search_over_kappa_changes_the_fit(gappy):
    pipeline = make_pipeline(StandardScaler(), FunctionalRegressor(Huber(5.0, p=2)))
    kappas = [0.01, 0.1, 1.0]
    search = GridSearchCV(pipeline, {"functionalregressor__loss__kappa": kappas}, cv=3).fit(*gappy)
    by_hand = [make_pipeline(StandardScaler(), FunctionalRegressor(Huber(k, 2))) for k in kappas]
    scores = [cross_val_score(model, *gappy, cv=3).mean() for model in by_hand]
    assert len(set(scores)) == 3
    assert_allclose(search.cv_results_["mean_test_score"], scores)
    assert pipeline.get_params()["functionalregressor__loss__kappa"] == 5.0
    restored = pickle.loads(pickle.dumps(search))
    assert_array_equal(restored.predict(gappy[0]), search.predict(gappy[0]))


def test_fields_of_a_loss():
    model = FunctionalRegressor().set_params(loss=2 * Huber(1), loss__function__kappa=3)
    assert model.loss == 2 * Huber(3)
    with pytest.raises(ValueError, match="Invalid parameter 'kappa'.*named loss"):
        FunctionalRegressor(SquaredNorm() | Norm(1)).set_params(loss__kappa=1)


def test_the_square_loss_is_the_kronecker_solution_at_any_location(data, rng):
    (X, Y), new, places = data, rng.normal(size=(4, 3)), rng.uniform(0, 1, (9, 1))
    model = FunctionalRegressor(lam=1e-3, gamma=0.3, output_gamma=8, tol=1e-14).fit(X, Y)
    mean = Y.mean(axis=0)

    def gram(x, theta):
        return np.kron(rbf_kernel(x, X, 0.3) + 1, rbf_kernel(theta, GRID, 8))

    alpha = np.linalg.solve(gram(X, GRID) + 1e-3 * Y.size * np.eye(Y.size), (Y - mean).ravel())
    expected = (gram(new, places) @ alpha).reshape(4, 9) + np.interp(places[:, 0], GRID[:, 0], mean)
    assert model.solver_ == "ridge"
    assert_allclose(model.predict(new, grid=places), expected, atol=1e-9)
    assert_allclose(model.dual_coef_, 1e-3 * Y.size * alpha.reshape(Y.shape), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", "poly", "cosine", RBF(2.0)])
@pytest.mark.parametrize("solver", ["ridge", "lbfgs", "fista", "cvxpy"])
def test_the_identity_is_kernel_ridge(kernel, solver, data, rng):
    shared, new = {"kernel": kernel, "gamma": 0.3}, rng.normal(size=(4, 3))
    model = FunctionalRegressor(
        lam=0.01, output_kernel="identity", fit_intercept=False, solver=solver, tol=1e-14, **shared
    )
    expected = KernelRidge(alpha=12 * 0.01, **shared).fit(*data).predict(new)
    assert_allclose(model.fit(*data).predict(new), expected, atol=1e-7)


def test_all_spellings_of_a_kernel_agree(gappy, rng):
    (X, Y), new, weights = gappy, rng.normal(size=(4, 3)), np.arange(12.0)
    base = FunctionalRegressor(Huber(0.3), gamma=0.5, output_gamma=2, tol=1e-14)
    expected = clone(base).fit(X, Y, weights).predict(new)
    for spelling in (
        {"kernel": RBF(1.0) + WhiteKernel(), "output_kernel": RBF(0.5)},
        {"kernel": lambda a, b: np.exp(-0.5 * np.sum((a - b) ** 2))},
        {"output_kernel": lambda s, t: np.exp(-2 * (s - t) ** 2)},
        {"output_kernel": rbf_kernel(GRID, gamma=2)},
    ):
        model = clone(base).set_params(**spelling).fit(X, Y, weights)
        assert_allclose(model.predict(new), expected, atol=1e-6)
    model = base.set_params(kernel="precomputed").fit(rbf_kernel(X, gamma=0.5), Y, weights)
    assert_allclose(model.predict(rbf_kernel(new, X, 0.5)), expected, atol=1e-6)


def test_a_single_precision_gram_matrix_is_accepted(rng):
    X, Y = rng.normal(size=(200, 2)), rng.normal(size=(200, 3))
    gram = rbf_kernel(X, gamma=0.1)
    model = FunctionalRegressor(kernel="precomputed").fit(gram.astype(np.float32), Y)
    assert_allclose(
        model.predict(gram), FunctionalRegressor(gamma=0.1).fit(X, Y).predict(X), atol=1e-4
    )


def test_default_widths_come_from_the_median_distance(data):
    X = np.vstack([data[0], data[0][:3]])
    model = FunctionalRegressor().fit(X, np.vstack([data[1], data[1][:3]]))
    distances = pdist(X, "sqeuclidean")
    assert_allclose(1 / model.gamma_, np.median(distances[distances > 0]))
    assert_allclose(1 / model.output_gamma_, np.median(pdist(GRID, "sqeuclidean")))


def test_a_full_basis_changes_nothing(data):
    model = FunctionalRegressor(Huber(0.2, 2), output_gamma=0.05, quadrature="trapezoid", tol=1e-14)
    expected = model.fit(*data).predict(data[0])
    assert_allclose(model.set_params(n_basis=7).fit(*data).predict(data[0]), expected, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"output_kernel": "identity"}, {"solver": "fista"}])
def test_a_warm_start_resumes(settings, gappy):
    model = FunctionalRegressor(Huber(0.1), lam=1e-4, warm_start=True, **settings)
    cold, expected = model.fit(*gappy).n_iter_, model.predict(gappy[0])
    assert model.fit(*gappy).n_iter_ < cold / 2
    assert_allclose(model.predict(gappy[0]), expected, atol=1e-3)
    assert model.fit(gappy[0][:5], gappy[1][:5]).dual_coef_.shape == (5, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lam": 0}, "lam must be positive"),
        ({"tol": -1}, "tol must be positive"),
        ({"gamma": -1}, "gamma must be positive"),
        ({"max_iter": 0}, "max_iter must be a positive integer"),
        ({"fit_intercept": "yes"}, "fit_intercept must be"),
        ({"kernel": "gauss"}, "Unknown kernel"),
        ({"kernel": "precomputed"}, "square Gram matrix"),
        ({"kernel": lambda a, b: -np.sum((a - b) ** 2)}, "kernel is not positive semidefinite"),
        ({"kernel": lambda a, b: -0.5}, "not positive semidefinite"),
        ({"kernel": lambda a, b: np.nan}, "kernel gave NaN"),
        ({"output_kernel": 1 - np.eye(7)}, "output_kernel is not positive semidefinite"),
        ({"output_kernel": np.tri(7)}, "not symmetric"),
        ({"output_kernel": np.eye(6)}, "output_kernel has shape"),
        ({"grid": np.arange(6)}, "Y has 7 columns but grid has 6 locations"),
        ({"grid": [0, 1, 2, 3, 4, 5, np.inf]}, "grid holds NaN or infinity"),
        ({"quadrature": -np.ones(7)}, "quadrature must be finite and non-negative"),
        ({"quadrature": "simpson"}, "Unknown quadrature"),
        ({"n_basis": 3, "loss": Huber(1, p=1)}, "n_basis holds only for losses built from 2-norms"),
        ({"n_basis": 8}, "only 7 eigenfunctions"),
    ],
)
def test_bad_parameters_are_named_and_lose_nothing(settings, message, data):
    model = FunctionalRegressor().fit(*data)
    before, parameters = model.predict(data[0]), model.get_params(deep=False)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(data[0][:, :2], data[1])
    assert_array_equal(model.set_params(**parameters).predict(data[0]), before)


def test_bad_data_is_named(data, gappy):
    X, Y = data
    spoiled = X.copy()
    spoiled[4, 1] = np.nan
    for arguments, message in [
        ((X[:5], Y), "X has 5 rows but Y has 12"),
        ((np.nan_to_num(spoiled, nan=np.inf), Y), "X holds infinity in row 4"),
        ((X, Y + np.inf), "Y holds infinity"),
        ((X, Y * np.nan), "no observed value"),
        ((X, Y[..., None]), "one curve a row"),
        ((X[:2], [[1, 2], [1]]), "differ in length"),
        ((X, Y, -np.ones(12)), "sample_weight must be finite and non-negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            FunctionalRegressor().fit(*arguments)
    with pytest.raises(ValueError, match="n_basis needs complete curves"):
        FunctionalRegressor(n_basis=3).fit(*gappy)
    with pytest.raises(ValueError, match="training grid only"):
        FunctionalRegressor(output_kernel="identity").fit(X, Y).predict(X, grid=[0.5])


def test_a_warning_raised_as_an_error_loses_nothing(data):
    model = FunctionalRegressor(Huber(0.1)).fit(*data)
    before = model.predict(data[0])
    with pytest.raises(ConvergenceWarning):
        model.set_params(max_iter=1).fit(data[0][:, :2], data[1])
    assert_array_equal(model.predict(data[0]), before)


def test_metrics_pool_the_observed_entries(gappy):
    X, Y = gappy
    model = FunctionalRegressor().fit(X, Y)
    error = np.nanmean((Y - model.predict(X)) ** 2)
    assert_allclose(nmse(Y, model.predict(X)), error)
    assert_allclose(model.score(X, Y), 1 - error / np.nanvar(Y))
    assert nmse([[1, np.nan], [0, 0]], [[3, 9], [1, 1]], sample_weight=[2, 1]) == 2.5
    with pytest.raises(ValueError, match="shape"):
        nmse(Y, Y[:, :3])


def test_the_fast_path_imports_nothing_optional():
    script = (
        "import sys, convfor as c;"
        "c.FunctionalRegressor(c.Huber(1)).fit([[0], [1]], [[0, 1], [2, 0]]);"
        "sys.exit(any(name in sys.modules for name in ('cvxpy', 'matplotlib', 'pvanalytics')))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_result_beyond_max_memory_is_refused_by_name(data):
    X, fine = data[0], np.linspace(0, 1, 20_000)
    plain = FunctionalRegressor().fit(*data).set_params(max_memory=1e6)
    tuned = FunctionalRegressorCV(SquaredNorm(), lam=1e-3, gamma=0.1, output_gamma=3, cv=2)
    tuned.fit(*data).set_params(max_memory=1e6)
    for call in (
        lambda: plain.predict(X, fine),
        lambda: plain.effect(X, 0, fine),
        lambda: tuned.predict_band(X, 0.5, grid=fine),
        lambda: tuned.sample(X, 10**9),
    ):
        with pytest.raises(ValueError, match="max_memory=1e.06.*fewer rows"):
            call()
