"""One fit across the workers of a real cluster on this machine."""

import os
import pickle

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from convfor import (
    Between,
    ConvexFunction,
    EpsilonInsensitive,
    FunctionalRegressor,
    Huber,
    Norm,
    SquaredNorm,
    TotalVariation,
    load,
)
from convfor.fit.cluster import blocks
from convfor.kernels import Concurrent, Gaussian

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (30_000, 3))
Y = 3 + np.sin(2 * X[:, :1] + np.linspace(0, 4, 8)) + 0.1 * RNG.standard_t(3, (30_000, 8))
GAPPY, WEIGHTS = np.where(RNG.random(Y.shape) < 0.2, np.nan, Y), RNG.integers(0, 4, 30_000)
GAPPY[:100] = GAPPY[:, 3] = np.nan  # a block with nothing in it, and a location too
SMALL = {"n_components": 25, "lam": 1e-2, "gamma": 0.5, "output_gamma": 8, "tol": 1e-10}


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def no_cluster():
    with dask.config.set(scheduler="synchronous"):
        yield


def lazy(*tables, rows=100):
    return [da.from_array(table, chunks=rows) for table in tables]


class RelativeError(ConvexFunction):
    """A user's atom that sees y: the absolute error over 10·(1 + y²)."""

    def conic(self, R, mu, y):
        return cp.sum(cp.multiply(mu * 0.1 / (1 + y**2), cp.abs(R)), axis=1)

    def value(self, R, mu, y):
        return (mu * 0.1 / (1 + y**2) * np.abs(R)).sum(axis=1)

    def proximal(self, R, step, mu, y):
        threshold = step * 0.1 / (1 + y**2)
        return R - R.clip(-threshold, threshold)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": SquaredNorm(), "quadrature": np.arange(8)},
        {"loss": Huber(0.1), "grid": RNG.random(8), "constraints": [Between(2.5)]},
        {"loss": EpsilonInsensitive(0.2, 2), "output_kernel": "identity", "kernel": "laplacian"},
        {"loss": Huber(0.3), "kernel": Gaussian() + Concurrent({range(3): 1}, n_components=9)},
        {"loss": SquaredNorm() | 0.02 * TotalVariation(), "kernel": "linear"},
        {"loss": SquaredNorm() | RelativeError()},
    ],
    ids=lambda settings: repr(settings["loss"]),
)
def test_it_is_the_fit_in_memory(settings, no_cluster):
    tables = X[:500], GAPPY[:500], WEIGHTS[:500]
    local = FunctionalRegressor(**SMALL | settings).fit(*tables)
    model = clone(local).fit(*lazy(*tables[:2]), da.from_array(tables[2], chunks=170))
    assert_allclose(model.objective_, local.objective_, rtol=1e-9)
    predicted = model.predict(*lazy(X[:500]))
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), local.predict(X[:500]), atol=1e-4)
    assert_allclose(model.dual_coef_.compute(), local.dual_coef_, atol=1e-4)
    assert_array_equal(model.support_.compute(), local.support_)
    if not local.loss.simplify().located:  # there, rounding decides which entries are zero
        assert_allclose(model.sparsity_, local.sparsity_)
    assert_allclose(model.score(*lazy(*tables)), local.score(*tables), atol=1e-5)


def test_beyond_the_sample_the_gap_holds_for_all_rows(no_cluster, tmp_path):
    """With a linear kernel, P and D are easy to write down in full."""
    settings = SMALL | {"kernel": "linear", "fit_intercept": False, "tol": 1e-6}
    rare = GAPPY.copy()
    rare[12_346, 3] = 50  # the only value at its location
    model = FunctionalRegressor(Huber(0.1), **settings).fit(*lazy(X, rare, WEIGHTS, rows=7000))
    omega = ~np.isnan(rare) * WEIGHTS[:, None] / (~np.isnan(rare) * WEIGHTS[:, None]).sum()
    A, T = model.dual_coef_.compute(), rbf_kernel(np.linspace(0, 1, 8)[:, None], gamma=8)
    pull = X.T @ (omega * A)
    D = np.nansum(omega * (A * rare - A**2 / 2)) - np.vdot(pull, pull @ T) / 2e-2
    assert 0 <= model.objective_ - D <= model.duality_gap_ * model.objective_ <= 1e-6 * D
    local = clone(model).set_params(tol=1e-12).fit(X, rare, WEIGHTS)
    assert np.abs(model.predict(X) - local.predict(X)).max() <= model.error_bound_

    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 30_000
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X[:9]), model.predict(X[:9]))
        assert copy.dual_coef_ is None


def test_a_lost_worker_costs_only_time(client, monkeypatch, tmp_path):
    model = FunctionalRegressor(Huber(0.1), **SMALL | {"tol": 1e-9})
    expected = model.fit(*lazy(X, Y, rows=5000)).predict(X[:9])
    real, counts, marker = blocks.sums, str(tmp_path / "counts"), str(tmp_path / "died")

    def fatal_once(*arguments):
        with open(counts, "ab") as file:
            file.write(b".")
        if os.path.getsize(counts) > 14:  # in the third round
            try:
                open(marker, "x").close()
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return real(*arguments)

    monkeypatch.setattr(blocks, "sums", fatal_once)
    assert_allclose(model.fit(*lazy(X, Y, rows=5000)).predict(X[:9]), expected, atol=1e-12)
    assert os.path.exists(marker)


def test_a_vector_with_no_client_and_an_early_stop():
    model = FunctionalRegressor(Huber(0.1), output_transform="sqrt", **SMALL)
    x, y = X[:300], np.abs(Y[:300, 0])
    with dask.config.set(scheduler="synchronous"):
        predicted = clone(model).fit(*lazy(x), y).predict(*lazy(x)).compute()
        with pytest.warns(ConvergenceWarning):
            clone(model).set_params(max_iter=1).fit(*lazy(x, y))
        with pytest.raises(ValueError, match="starts at row 200: X has nothing observed.*row 7"):
            model.fit(*lazy(np.where(np.arange(300)[:, None] == 207, np.nan, x), y))
    assert_allclose(predicted, model.fit(x, y).predict(x), atol=1e-4)


@pytest.mark.parametrize(
    ("curves", "first", "message"),
    [
        (np.nan, 1, "no observed value"),
        (np.inf, 1, "infinity"),
        (1, -5, "non-negative"),
        (1, np.nan, "finite"),
    ],
)
def test_score_checks_its_blocks(curves, first, message, no_cluster):
    model = FunctionalRegressor(**SMALL).fit(*lazy(X[:200], Y[:200]), pd.Series(WEIGHTS[:200]))
    with pytest.raises(ValueError, match=message):
        model.score(*lazy(X[:200], Y[:200] * curves, np.r_[first, np.ones(199)]))


def poisoned(*shape):
    return da.zeros(shape, chunks=50).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": None}, "needs n_components"),
        ({"loss": Norm(1)}, "smooth loss"),
        ({"solver": "cvxpy"}, "solver='auto'"),
        ({"kernel": "precomputed"}, "precomputed"),
        ({"n_basis": 2}, "n_basis"),
        ({"grid": [0, 1]}, "grid has 2 locations"),
        ({"output_kernel": np.eye(3)}, "output_kernel has shape"),
        ({"lam": -1}, "lam must be positive"),
    ],
)
def test_parameters_are_refused_before_anything_is_computed(settings, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor(**SMALL | settings).fit(poisoned(200, 3), poisoned(200, 8))


def test_so_are_arrays_and_other_methods():
    x, y, model = poisoned(200, 3), poisoned(200, 8), FunctionalRegressor(**SMALL)
    for call, message in [
        (lambda: model.fit(x, y[:150]), "X has 200 rows but Y has 150"),
        (lambda: model.fit(x[y[:, 0] > 0], y), "unknown size"),
        (lambda: model.fit(x, y, locations=y), "common grid"),
        (lambda: model.fit(X[:30], Y[:30]).importance(x, y), "Pass a sample"),
        (lambda: model.fit(X[:30], Y[:30]).effect(x, 0), "Pass a sample"),
        (lambda: model.fit(X[:30], Y[:30]).decompose(X[:200], y), "Pass a sample"),
        (lambda: model.primal(x, y), "Pass a sample"),
        (lambda: model.fit(X[:30], Y[:30]).predict(y), "8 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
