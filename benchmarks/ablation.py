"""Each constant of the noise model in turn is switched off or moved, to show what it is for."""

from unittest.mock import patch

import numpy as np
from common import options, publish, row
from faults import each, fitted, flagged, held, percent
from scenarios import awkward, place, spiked, spoil

from convfor import SquaredNorm
from convfor.datasets import add_global_outliers
from convfor.outliers import rules

SEEDS = range(6)


def untuned(X, Y, **settings):
    """Faults are found before the search, so one plain model serves all cases."""
    gamma = (3 if X.shape[1] < 3 else 0.05) / X.var(axis=0).sum()
    fixed = {"lam": 1e-5, "gamma": gamma, "output_gamma": 300.0, "fit_intercept": True}
    return fitted(X, Y, loss=SquaredNorm(), kernel="rbf", **fixed | settings)


def good_masked(kind, rng, n=100):
    return flagged(untuned(*awkward(kind, n, rng)[:2])[0]).mean()


def wrongly_judged(kind, fault, rng, n=100):
    """The entries that are masked though good or kept though bad, over the number of bad ones."""
    X, Y = awkward(kind, n, rng)[:2]
    match fault:
        case "spikes":
            spoiled = spiked(Y, rng, 0.3)
            spoiled = np.where(np.abs(spoiled - Y) > 0.2 * np.abs(Y).max(), spoiled, Y)
        case "one spike":
            spoiled = Y.copy()
            spoiled[n // 2, 12] += 0.8
        case "swaps":
            spoiled, bad = add_global_outliers(Y, 0.3, random_state=rng)
            return np.sum(flagged(untuned(X, spoiled)[0]) != bad[:, None]) / Y[bad].size
        case "stretches":
            spoiled = np.where(place(Y.shape, "stretches", rng), Y + 100, Y)
        case "dropouts":
            spoiled = spoil(Y, place(Y.shape, "stretches", rng), "zeroed")
        case "a run":  # with time among the inputs
            X, spoiled = np.c_[X, np.linspace(0, 3, n)], Y + 8 * place(Y.shape, "run", rng)
        case "gross stretches":
            spoiled = np.where(place(Y.shape, "stretches", rng), rng.normal(1e4, 100, Y.shape), Y)
        case "a faint run":
            X, spoiled = np.c_[X, np.linspace(0, 3, n)], Y + place(Y.shape, "run", rng)
        case "many shifts":
            spoiled = Y + (rng.random((n, 1)) < 0.3) * rng.normal(0, 0.6, Y.shape)
        case "small units":
            Y = (Y + 9) * rng.lognormal(0, 0.3, (100, 1))
            spoiled = np.where(place(Y.shape, "curves", rng), Y / 10, Y)
    return np.sum(flagged(untuned(X, spoiled)[0]) != (spoiled != Y)) / np.sum(spoiled != Y)


def warns(kind, share, rng, n=100):
    X, Y = awkward(kind, n, rng)[:2]
    return untuned(X, spiked(Y, rng, share))[1]


def band_width(kind, rng, n=100):
    """Over the range of the test curves."""
    X, Y, X_new, Y_new = awkward(kind, n, rng)
    return np.ptp(untuned(X, Y)[0].predict_band(X_new), axis=0).mean() / np.ptp(Y_new)


def far_inputs_held(rng):
    X, Y, X_new, _ = awkward("white noise", 100, rng)
    model = untuned(X, Y)[0]
    far, near = (np.ptp(model.predict_band(x), axis=0).mean() for x in (10 * X_new, X_new))
    return far / near


def held_after_a_change(rng):
    """The noise doubles for the last 100 of 400 curves."""
    X, Y, X_new, Y_new = awkward("no noise", 400, rng)
    Y = Y + rng.normal(size=Y.shape) * np.where(np.arange(400) < 300, 0.1, 0.2)[:, None]
    return held(untuned(X, Y, time_ordered=True)[0], X_new, rng.normal(Y_new, 0.2)).mean()


CASES = []


def measured(measure, changes):
    with patch.dict(vars(rules), changes):
        return np.mean([measure(np.random.default_rng(seed)) for seed in SEEDS])


if __name__ == "__main__":
    given = options(__doc__)
    missing = {name for name in vars(rules) if name.isupper()} - {case[0] for case in CASES}
    assert not missing, f"no case shows what {missing} is for"
    runs = [(measure, c) for name, value, _, measure in CASES for c in ({}, {name: value})]
    rows = [
        row(f"`{name}`", getattr(rules, name), value, words, *map(percent, pair))
        for (name, value, words, _), pair in zip(
            CASES, np.reshape(each(measured, runs), (-1, 2)), strict=True
        )
    ]
    if given.write:
        header = ["Constant", "Value", "Changed to", "Measure", "As it is", "Changed"]
        publish("noise.md", header, rows, "ablation")
