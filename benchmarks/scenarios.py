"""Faults to plant in a table of curves, and generated data that is clean but awkward."""

import numpy as np

from convfor.datasets import add_local_outliers, make_curves

# Faults of one placement hit the same entries, so they share the fit that is told where they are.
PLACEMENTS = {
    "stretches": ("stuck", "zeroed", "sentinel"),
    "curves": ("times ten",),
    "run": ("times ten", "zeroed"),
}


def place(shape, placement, rng):
    """A run of 10 % of the curves, 15 % of the curves, or 20 to 50 % of each of those."""
    (n, m), bad = shape, np.zeros(shape, dtype=bool)
    if placement == "run":
        first = rng.integers(n - round(0.1 * n) + 1)
        bad[first : first + round(0.1 * n)] = True
        return bad
    for i in rng.choice(n, round(0.15 * n), replace=False):
        length = m if placement == "curves" else round(rng.uniform(0.2, 0.5) * m)
        first = rng.integers(m - length + 1)
        bad[i, first : first + length] = True
    return bad


def spoil(Y, bad, fault):
    """Y with a fault at the ``bad`` entries. Gaps stay gaps."""
    bad = bad & ~np.isnan(Y)
    stuck = np.take_along_axis(Y, bad.argmax(axis=1)[:, None], axis=1)
    values = {"stuck": stuck, "zeroed": 0.0, "sentinel": -999.0, "times ten": 10 * Y}[fault]
    return np.where(bad, values, Y)


def awkward(kind, n, rng, m=24):
    """Pairs without faults: n to train on, and 400 to test on."""
    X, truth = make_curves(n + 400, m, n_features=20, random_state=rng)
    theta, z = np.linspace(0, 1, m), rng.normal(size=truth.shape)
    Y, x = truth + 0.1 * z, rng.random((len(X), 2))
    match kind:
        case "shifts":
            Y += rng.normal(size=(len(Y), 1))
        case "smooth noise":
            waves = np.cos(np.pi * np.arange(5)[:, None] * theta)
            Y = truth + 0.01 * z + 0.2 * rng.normal(size=(len(Y), 5)) @ waves
        case "a noisy group":  # the last column names it
            group = np.r_[rng.permutation(n) < round(n * 35 / 150), np.arange(400) < 200]
            X, Y = np.c_[X, group], truth + 0.1 * z * (1 + 3 * group[:, None])
        case "duplicates":
            X[n // 2 : n], Y[n // 2 : n] = X[: n - n // 2], Y[: n - n // 2]
        case "nights":
            Y = (3 + Y) * np.maximum(1 - 16 * (theta - 0.5) ** 2, 0)
        case "noisy nights":
            Y = 1000 * (3 + Y) * np.maximum(1 - 16 * (theta - 0.5) ** 2, 0) - 3 + 0.2 * z[::-1]
        case "skewed noise":
            Y = truth + 0.1 * np.exp(z)
        case "heavy tails":
            Y = truth + 0.1 * rng.standard_t(2.5, z.shape)
        case "rare events":  # counts by day, which thin out towards the night
            Y = 1.0 * rng.poisson(60 * np.sin(np.pi * theta) ** 6, z.shape)
        case "a narrow peak":
            X, Y = x, np.exp(-((theta - x[:, :1]) ** 2) / 0.003) + 0.01 * z
        case "no noise":
            Y = truth
        case "saturation":
            Y = np.minimum(Y + 6 * theta, 4)
        case "counts":
            X, Y = x, 1.0 * rng.poisson(0.5 * x[:, :1] * (1 + np.sin(6 * theta)))
        case "rain":  # in spells
            spells = np.cumsum(rng.normal(size=(len(Y), m + 6)), axis=1)
            X, Y = x, np.maximum(spells[:, 6:] - spells[:, :-6] + 2 * x[:, :1] - 1, 0) ** 2
        case "a moving peak":
            X, Y = x, np.exp(-((theta - x[:, :1]) ** 2) / 0.01) + 0.01 * z
        case "closed days":  # every seventh, as X says
            closed = np.arange(len(Y)) % 7 == 0
            X, Y = np.c_[X, closed], np.where(closed[:, None], 0, 5 + Y)
        case _:
            assert kind == "white noise", kind
    return X[:n], Y[:n], X[n:], Y[n:]


def spiked(Y, rng, share=0.1):
    return add_local_outliers(Y, share, random_state=rng)[0]
