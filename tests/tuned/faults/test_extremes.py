"""Dropouts are found however they lie, and real extremes are kept however large."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convfor import FunctionalRegressorCV, Pinball, Poisson, SquaredNorm
from convfor.tuned.faults import detector as judge

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:.* curves (drop to zero|are unusual)"
)
RNG, THETA = np.random.default_rng(0), np.linspace(0, 1, 24)
X, NOISE = RNG.uniform(size=(100, 1)), RNG.normal(size=(100, 24))
GOOD = 50 + 10 * X * np.sin(6 * THETA) + NOISE
FIXED = {"kernel": "linear", "lam": 1e-5, "output_gamma": 30.0, "output_transform": None}


def untuned(loss=None, **settings):
    return FunctionalRegressorCV(loss or SquaredNorm(), fit_intercept=True, **FIXED | settings)


def flagged(model):
    return model.outlier_points_ | model.outlier_curves_[:, None]


@pytest.mark.parametrize(
    ("length", "number", "shared", "nights", "own"),
    [
        (2, 2, True, False, False),
        (2, 45, True, True, False),
        (3, 15, False, True, False),
        (8, 40, False, False, True),
        (2, 15, True, True, True),
    ],
)
def test_dropouts_are_found(length, number, shared, nights, own, rng):
    theta = THETA + own * rng.uniform(-0.02, 0.02, GOOD.shape)
    good = GOOD * (np.maximum(1 - 8 * (theta - 0.5) ** 2, 0) if nights else 1)
    Y = good.copy()
    for row in rng.choice(100, number, replace=False):
        first = 9 if shared else rng.integers(6, 19 - length)
        Y[row, first : first + length] = 0
    found = flagged(untuned().fit(X, Y, locations=theta if own else None))
    assert found[good != Y].all() and found[good == Y].mean() < (0.01 if own else 0.003)


def test_a_pause_that_x_names_is_no_dropout():
    Y, sunday = GOOD.copy(), np.arange(100) % 5 == 0
    Y[sunday, 10:13] = 0
    assert not flagged(untuned().fit(np.c_[X, sunday], Y)).any()


def test_floods_stay_and_spikes_among_them_go(rng):
    x, onset = rng.uniform(size=(300, 1)), rng.uniform(-0.3, 0.9, (300, 1))
    floods = (
        0.02
        * (np.linspace(1, 0, 300, endpoint=False)[:, None] ** -0.8 - 1)
        / (1 + np.exp((onset - THETA) / 0.08))
    )
    Y = 3 + x + floods + 0.001 * rng.normal(size=floods.shape)
    Y[::50, 7] += 5
    model = untuned().fit(x, Y)
    assert np.argwhere(model.repair() != Y).tolist() == [[row, 7] for row in range(0, 300, 50)]


def test_a_simulator_may_reach_its_ceiling(rng):
    x = rng.uniform(size=(100, 2))
    Y = np.minimum((40 + 100 * x[:, :1]) * np.exp(-30 * (THETA - x[:, 1:]) ** 2), 100)
    assert flagged(untuned(kernel="rbf", gamma=10.0).fit(x, Y)).any(axis=1).sum() <= 2


def test_a_prediction_that_jumps_makes_no_fault():
    """The steep curves are missing in the middle, but for a few."""
    steep = np.arange(60)[:, None] % 2
    Y = 5 + 20 * steep * THETA**2 + 0.05 * NOISE[:60]
    Y[5::2, 12:18] = np.nan
    Y[20:24] *= 10
    found = flagged(untuned().fit(np.c_[steep, X[:60]], Y))
    assert found[20:24].all() and np.delete(found, np.s_[20:24], axis=0).mean() < 0.003


@pytest.mark.parametrize("side", [1, -1])
def test_the_tail_of_a_quantile_stays_but_not_what_dwarfs_it(side, rng):
    Y = GOOD + side * (rng.random(GOOD.shape) < 0.1) * rng.uniform(10, 30, GOOD.shape)
    Y[3, 4], Y[8, 9] = side * 1e6, 50 - side * 40
    model = untuned(Pinball(0.5 + side * 0.45), lam=1e-2, tol=1e-4).fit(X, Y)
    assert np.argwhere(flagged(model)).tolist() == [[3, 4], [8, 9]]


def test_a_regime_that_x_foretells_stays_although_its_size_is_unknown(rng):
    weekend = np.arange(100)[:, None] % 4 == 0
    Y = GOOD + weekend * rng.choice([-1, 1], (100, 1)) * rng.uniform(15, 25, (100, 1))
    model = untuned().fit(np.c_[X, weekend], Y)
    assert not model.outliers()["fault"].any()


@pytest.mark.parametrize("seed", range(2))
def test_squared_noise_is_neither_masked_nor_warned_of(seed):
    rng = np.random.default_rng(seed)
    Y = (X * np.sin(3 * THETA) + rng.normal(size=(100, 1)) + 0.2 * NOISE) ** 2
    assert flagged(untuned().fit(X, Y)).mean() < 0.05


def test_gross_counts_are_found_under_the_poisson_loss(rng):
    Y, bad = rng.poisson(np.exp(1 + 2 * X * np.sin(3 * THETA))), rng.random(GOOD.shape) < 0.05
    assert not flagged(untuned(Poisson(), lam=1e-3).fit(X, Y)).any()
    found = flagged(untuned(Poisson(), lam=1e-3).fit(X, Y + bad * rng.integers(80, 300, Y.shape)))
    assert found[bad].all() and found[~bad].mean() < 0.01


def test_flags_rest_on_predictions_without_the_group(rng):
    """Six visits of one subject agree with each other, and its traits name it."""
    groups = np.arange(180) // 6
    Y = 50 + (rng.normal(size=(30, 1)) + 30 * (np.arange(30) == 11)[:, None])[groups]
    x, Y = rng.normal(size=(30, 40))[groups], Y + 0.3 * rng.normal(size=(180, 12))
    predicted = judge.Screening.of(untuned().fit(x, Y, groups=groups)._model.record).table.predicted
    assert np.abs(predicted - 50)[groups == 11].max() < 5


def test_new_curves_are_judged_by_one_fit(monkeypatch):
    model, fits, fit = untuned().fit(X[:80], GOOD[:80]), [], judge.FaultDetector.of
    monkeypatch.setattr(
        judge.FaultDetector, "of", lambda record: fits.append(record) or fit(record)
    )
    Y = GOOD[80:].copy()
    Y[0, 3:5], Y[1, 8:16], Y[2, 7], Y[3] = 0, Y[1, 8], -999, 10 * Y[3]
    bad = GOOD[80:] != Y
    bad[1, 8] = True
    for _ in range(2):
        assert_array_equal(model.repair(X[80:], Y) != Y, bad)
    assert len(fits) == 1


def test_floods_in_an_input_curve_are_no_faults(rng):
    size = rng.pareto(1.2, (400, 1)) * (rng.random((400, 1)) < 0.4)
    flow = 2 + size / (1 + np.exp((rng.uniform(-1, 1.2, (400, 1)) - THETA) / 0.1))
    flow += rng.normal(0, 0.002, flow.shape)
    model = untuned(variables=["flow"] * 24).fit(flow, flow[:, -6:] + rng.normal(0, 0.1, (400, 6)))
    assert model.outlier_inputs_.any(axis=1).mean() <= 0.005
