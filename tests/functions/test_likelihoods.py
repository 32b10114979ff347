"""The likelihoods, against their definitions in CVXPY and against scikit-learn."""

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance

from convfor import (
    Ball,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Gamma,
    Likelihood,
    Logistic,
    Norm,
    Pinball,
    Poisson,
    SquaredNorm,
    TotalVariation,
    Trend,
    Tweedie,
    check_function,
    cross_check,
    inf,
    load,
)

RNG = np.random.default_rng(0)
X, GRID = RNG.normal(size=(9, 2)), RNG.permutation(np.cumsum(RNG.uniform(0.05, 0.3, 7)))
SIGNAL = np.sin(3 * GRID + X[:, :1])
COUNTS = RNG.poisson(2 * np.exp(SIGNAL)).astype(float)
EVENTS = (RNG.random(SIGNAL.shape) < expit(2 * SIGNAL)).astype(float)
COUNTS[1, 2], EVENTS[0] = 30, RNG.random(7)
COUNTS[:, 3] = EVENTS[:, 3] = 0
GAPS = RNG.random(SIGNAL.shape) < 0.2
COUNTS[GAPS] = EVENTS[GAPS] = np.nan
SETTINGS = {"lam": 1e-2, "gamma": 0.5, "output_gamma": 10, "grid": GRID}
SETTINGS["quadrature"] = RNG.uniform(0.5, 2, 7)


class NegativeBinomial(Likelihood):
    """A user's own, with three successes."""

    support = (0, inf)

    def link(self, means):
        return np.log(means)

    def mean(self, F):
        return np.exp(F)

    def variance(self, means):
        return means + means**2 / 3

    def deviance(self, y, F):
        return (y + 3) * (np.logaddexp(F, np.log(3)) - np.log(y + 3)) - y * F + xlogy(y, y)

    def score(self, y, F):
        return y - (y + 3) * expit(F - np.log(3))

    def conic_deviance(self, y, F):
        log_total = cp.logistic(F - np.log(3)) + np.log(3 / (y + 3))
        return cp.multiply(y + 3, log_total) - cp.multiply(y, F) + xlogy(y, y)


EVERY = pytest.mark.parametrize(
    "loss",
    [
        Poisson(),
        Logistic(),
        Gamma(),
        Tweedie(1.3),
        NegativeBinomial(),
        Gamma() | 0.5 * Norm(1),
        Tweedie(1.7) | 0.5 * Norm(1),
        Tweedie(1.5) | 0.3 * Norm(2),
        Poisson() | 0.6 * Norm(1),
        Pinball(0.8) | 3 * Logistic(),
        Poisson() | 0.5 * Norm(1) | 0.3 * Norm(2),
        Poisson() | Trend(0),
        Logistic() | 0.1 * TotalVariation(),
        2 * Poisson() | SquaredNorm(),
        Poisson() | SquaredNorm() | 0.6 * Norm(1),
    ],
    ids=repr,
)


def data_of(loss):
    """Y, and the map from f to its mean."""
    if "Logistic" in repr(loss):
        return EVENTS, expit
    return COUNTS + 0.2 * ("Gamma" in repr(loss)), np.exp


@EVERY
def test_the_fit_is_the_primal_of_the_definition(loss):
    Y, mean = data_of(loss)
    model = FunctionalRegressor(loss, max_iter=50_000, fit_intercept=False, tol=1e-12, **SETTINGS)
    model.fit(X, Y)
    F, objective = oracle.primal(loss, X, Y, **SETTINGS)
    assert_allclose(model.objective_, objective, rtol=1e-8)
    assert_allclose(model.predict(X), mean(F), rtol=1e-5)
    assert_allclose(sum(model.decompose(X, Y)), Y - mean(F), atol=1e-4)


@EVERY
def test_all_solvers_and_programs_agree(loss):
    Y, model = data_of(loss)[0], FunctionalRegressor(loss, **SETTINGS)
    assert cross_check(model, X, Y).ok
    objective = model.fit(X, Y).objective_
    assert_allclose(model.primal(X, Y).solve().objective_, objective, rtol=1e-6)
    assert_allclose(model.to_cvxpy(X, Y).solve("CLARABEL"), objective, rtol=1e-6)


@pytest.mark.parametrize(
    "f",
    [Poisson(), Logistic(), Poisson() | 0.4 * Norm(1), Gamma(), Tweedie(1.4), NegativeBinomial()],
    ids=repr,
)
def test_the_calculus_holds(f):
    check_function(f)
    assert f.conjugate().conjugate() == f
    assert (f | Norm(2)).conjugate() == f.conjugate() + Ball(2)


def test_a_value_is_half_the_deviance():
    y, means = np.array([0, 1, 7.0]), np.array([0.5, 2, 4])
    assert_allclose(Poisson()(y - np.log(means), y=y), mean_poisson_deviance(y, means) / 2)
    assert Poisson().conjugate()([0.1, 0, 0], y=y) == inf
    with pytest.raises(ValueError, match="Pass them as y="):
        Poisson()(y)


def test_a_linear_kernel_gives_the_generalised_linear_model(rng):
    X = rng.normal(size=(60, 3))
    counts, events = rng.poisson(np.exp(X[:, 0])), rng.random(60) < expit(X[:, 0])
    own, theirs = {"kernel": "linear", "lam": 0.05, "tol": 1e-13}, {"tol": 1e-10}
    own["fit_intercept"] = theirs["fit_intercept"] = False
    assert_allclose(
        FunctionalRegressor(Poisson(), **own).fit(X, counts).predict(X),
        PoissonRegressor(alpha=0.05, **theirs).fit(X, counts).predict(X),
        rtol=1e-5,
    )
    assert_allclose(
        FunctionalRegressor(Logistic(), **own).fit(X, events).predict(X),
        LogisticRegression(C=1 / 3, **theirs).fit(X, events).predict_proba(X)[:, 1],
        rtol=1e-5,
    )


@pytest.mark.parametrize(("loss", "power"), [(Gamma(), 2), (Tweedie(1.4), 1.4)], ids=repr)
def test_amounts_are_fitted_as_scikit_learn_fits_them(loss, power, rng):
    X = rng.normal(size=(60, 3))
    y = rng.gamma(2, np.exp(X[:, 0])) * (rng.random(60) < 0.7 if power < 2 else 1)
    model = FunctionalRegressor(loss, kernel="linear", lam=0.05, tol=1e-13, fit_intercept=False)
    theirs = TweedieRegressor(power=power, alpha=0.05, fit_intercept=False, tol=1e-10).fit(X, y)
    means = theirs.predict(X)
    assert_allclose(model.fit(X, y).predict(X), means, rtol=1e-5)
    assert_allclose(loss(y - np.log(means), y=y), mean_tweedie_deviance(y, means, power=power) / 2)


@pytest.mark.parametrize("loss", [Gamma(), Tweedie(1.5), NegativeBinomial()], ids=repr)
def test_the_search_finds_the_mean_of_amounts(loss, rng):
    X, means = daily_counts(rng, 80)
    unit = 1.0 if isinstance(loss, NegativeBinomial) else 1e-7
    model = FunctionalRegressorCV(loss).fit(X, unit * rng.gamma(4, means / 4))
    assert np.abs(np.log(model.predict(X) / unit / means)).mean() < 0.12
    assert model.outlier_points_.mean() < 0.01
    assert model.sample(X[:3], random_state=0).min() >= 0


def test_a_gross_count_pulls_no_harder_than_kappa():
    loss, gross = Poisson() | 2 * Norm(1), COUNTS.copy()
    gross[1, 2] = 1e6
    model = FunctionalRegressor(loss, **SETTINGS)
    assert_allclose(model.fit(X, COUNTS).predict(X), model.fit(X, gross).predict(X), rtol=3e-3)
    noise, spikes = model.decompose(X, gross)
    assert_allclose(noise[~GAPS], model.dual_coef_[~GAPS], atol=1e-3)
    assert np.nanargmax(spikes) == 9


@pytest.mark.parametrize("loss", [Poisson(), Logistic(), Poisson() | Norm(1)], ids=repr)
@pytest.mark.parametrize("row", [[0, 0, 0], [1, 1, 1], [0, 1, 0.3]])
def test_curves_that_never_vary_give_a_finite_fit(loss, row):
    model = FunctionalRegressor(loss).fit(X, np.tile(row, (9, 1)))
    assert np.isfinite(model.intercept_).all()
    assert_allclose(model.predict(X[:1])[0], row, atol=2e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_rates_may_have_any_unit(unit):
    model = FunctionalRegressor(Poisson(), **SETTINGS)
    other = clone(model).set_params(lam=1e-2 * unit).fit(X, unit * COUNTS)
    assert_allclose(other.predict(X) / unit, model.fit(X, COUNTS).predict(X), rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "Y", "message"),
    [
        ({"loss": Poisson()}, -COUNTS, r"Poisson\(\) needs counts .* not negative"),
        ({"loss": Gamma()}, COUNTS, r"Gamma\(\) needs positive values"),
        ({"loss": NegativeBinomial()}, -COUNTS, "inside its support"),
        ({"loss": Logistic() | Norm(1)}, COUNTS, r"Logistic\(\) needs .* between 0 and 1"),
        ({"loss": Poisson(), "output_transform": "sqrt"}, COUNTS, "its own link"),
        ({"loss": Poisson(), "solver": "fista"}, COUNTS, "Use solver='lbfgs'"),
        ({"loss": Poisson() + Norm(1)}, COUNTS, "likelihood can only be"),
        ({"loss": Poisson() | Logistic()}, EVENTS, "likelihood can only be"),
        ({"loss": Poisson().of_derivative()}, COUNTS, "likelihood can only be"),
    ],
)
def test_refusals(settings, Y, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor(**settings).fit(X, Y)


@pytest.mark.parametrize("loss", [Poisson() | Norm(1), Logistic(), Gamma(), Tweedie(1.5)], ids=repr)
def test_dask_saving_and_a_users_solver(loss, tmp_path):
    Y, model = data_of(loss)[0], FunctionalRegressor(loss, n_components=9, tol=1e-12, **SETTINGS)
    with dask.config.set(scheduler="synchronous"):
        lazy = clone(model).fit(da.from_array(X, chunks=4), da.from_array(Y, chunks=4))
    assert_allclose(lazy.predict(X), model.fit(X, Y).predict(X), rtol=1e-4)
    model.save(tmp_path / "model")
    assert (loaded := load(tmp_path / "model")).loss == loss
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert model.problem(X, Y).certify(model.dual_coef_).gap < 1e-8


def daily_counts(rng, n):
    X, theta = rng.uniform(-1, 1, (n, 2)), np.linspace(0, 1, 12)
    return X, np.exp(X[:, :1] + 2 * np.sin(3 * theta) - 1)


def test_the_search_tunes_by_deviance_and_survives_gross_counts(rng):
    (X, means), (X_new, means_new) = daily_counts(rng, 80), daily_counts(rng, 200)
    Y, new = rng.poisson(means), rng.poisson(means_new)
    best = mean_poisson_deviance(new.ravel(), means_new.ravel())
    for table in (Y, np.where(rng.random(Y.shape) < 0.05, rng.integers(50, 200, Y.shape), Y)):
        model = FunctionalRegressorCV(Poisson()).fit(X, table)
        assert mean_poisson_deviance(new.ravel(), model.predict(X_new).ravel()) < 1.1 * best
        assert_allclose(-model.best_score_, best, rtol=0.15)
        lower, upper = model.predict_band(X_new)
        assert lower.min() >= 0 <= model.sample(X_new[:5], random_state=0).min()
        assert ((lower <= new) & (new <= upper)).all(axis=1).mean() > 0.8


def test_the_search_keeps_probabilities_between_0_and_1(rng):
    X, means = daily_counts(rng, 80)
    chances = means / (1 + means)
    model = FunctionalRegressorCV(Logistic()).fit(X, rng.random(means.shape) < chances)
    assert np.abs(model.predict(X) - chances).mean() < 0.07
    assert not model.outlier_points_.any()
    for curves in (np.array(model.predict_band(X)), model.sample(X, 5, random_state=0)):
        assert 0 <= curves.min() < curves.max() <= 1


def test_the_search_refuses_by_name():
    with pytest.raises(ValueError, match="not negative"):
        FunctionalRegressorCV(Poisson()).fit(X, np.where(GAPS, -999, COUNTS))
    with pytest.raises(ValueError, match="between 0 and 1"):
        FunctionalRegressorCV(Logistic()).fit(X, EVENTS).update(X[:1], EVENTS[:1] + 999)
    with pytest.raises(ValueError, match="same likelihood"):
        FunctionalRegressorCV([Poisson(), SquaredNorm()]).fit(X, COUNTS)


@pytest.mark.parametrize("loss", [Poisson(), Logistic() | 0.5 * Norm(1)], ids=repr)
def test_a_user_can_solve_it_from_the_arrays(loss):
    def ascent(p):
        A, K, T = np.zeros(p.Y.shape), p.input_gram, p.output_gram
        step = p.lam / (np.linalg.norm(K, 2) * np.linalg.norm(T, 2) * p.weights.max())
        for _ in range(200):
            A = A + step * (p.Y - K @ (p.weights * A) @ T / p.lam)
            A = loss.conjugate().prox(A, step, p.weights, p.grid, p.observed)
        return A

    model = FunctionalRegressor(loss, **SETTINGS | {"lam": 2})
    assert cross_check(model, X, data_of(loss)[0], solvers={"own": ascent}).ok
