from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data is not part of the project, and ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def raw_dti(shared):
    return tuple(
        np.genfromtxt(shared / "data" / f"dti_{name}.csv", delimiter=",", skip_header=1)
        for name in ("cca", "rcst")
    )


@pytest.fixture(scope="session")
def dti(raw_dti):
    def interpolated(row):
        known = np.flatnonzero(~np.isnan(row))
        return np.interp(np.arange(len(row)), known, row[known])

    return tuple(np.apply_along_axis(interpolated, 1, table) for table in raw_dti)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data(rng):
    """Twelve small noisy curves. They are read-only, so any write to them fails a test."""
    X, theta = rng.normal(size=(12, 3)), np.linspace(0, 1, 7)
    Y = 1 + np.sin(X[:, :1] + 3 * theta) + X[:, 1:2] * theta + 0.2 * rng.normal(size=(12, 7))
    X.flags.writeable = Y.flags.writeable = False
    return X, Y


@pytest.fixture
def gappy(data, rng):
    X, Y = data
    Y = np.where(rng.random(Y.shape) < 0.25, np.nan, Y)
    Y.flags.writeable = False
    return X, Y
