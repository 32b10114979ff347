"""Each constant of the noise model in turn is switched off or moved, to show what it is for."""

from functools import partial
from unittest.mock import patch

import numpy as np
from common import each, options, percent, publish, real_tables, row
from faults import fitted, flagged, held
from scenarios import awkward, place, spiked, spoil

from convfor import SquaredNorm
from convfor.datasets import add_global_outliers
from convfor.noise import rules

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
        case "a run of dropouts":  # with time among the inputs
            bad = place(Y.shape, "run", rng) & (np.arange(Y.shape[1]) > 10)
            X, spoiled = np.c_[X, np.linspace(0, 30, n)], np.where(bad, 0, Y)
        case "small units":
            Y = (Y + 9) * rng.lognormal(0, 0.3, (n, 1))
            spoiled = np.where(place(Y.shape, "curves", rng), Y / 10, Y)
    return np.sum(flagged(untuned(X, spoiled)[0]) != (spoiled != Y)) / np.sum(spoiled != Y)


def warns(kind, share, rng, n=100):
    X, Y = awkward(kind, n, rng)[:2]
    return untuned(X, spiked(Y, rng, share))[1]


def warns_of_camps(rng):
    X, Y = awkward("white noise", 100, rng)[:2]
    return untuned(X, Y + 3 * (rng.permutation(100) < 50)[:, None])[1]


def band_width(kind, rng, n=100):
    """Over the range of the test curves."""
    X, Y, X_new, Y_new = awkward(kind, n, rng)
    return np.ptp(untuned(X, Y)[0].predict_band(X_new), axis=0).mean() / np.ptp(Y_new)


def held_after_spikes(rng):
    X, Y, X_new, Y_new = awkward("white noise", 100, rng, m=100)
    return held(untuned(X, spiked(Y, rng))[0], X_new, Y_new).mean()


def held_after_a_change(rng):
    """The noise doubles for the last 100 of 400 curves."""
    X, Y, X_new, Y_new = awkward("no noise", 400, rng)
    Y = Y + rng.normal(size=Y.shape) * np.where(np.arange(400) < 300, 0.1, 0.2)[:, None]
    return held(untuned(X, Y, time_ordered=True)[0], X_new, rng.normal(Y_new, 0.2)).mean()


def misjudged_in(table, placement, fault, rng):
    X, Y = table[0], table[1].to_numpy()
    bad = place(Y.shape, placement, rng)
    model = fitted(X, spoil(Y, bad, fault), loss=SquaredNorm(), kernel="rbf")[0]
    return np.sum(flagged(model) != bad) / bad.sum()


def cases(tables):
    """Each constant, another value for it, and a measure in words and as a function."""

    def masked(kind, n=100):
        return f"good values masked: {kind}", partial(good_masked, kind, n=n)

    def misjudged(fault, kind, n=100):
        return f"misjudged: {fault} in {kind}", partial(wrongly_judged, kind, fault, n=n)

    def real(name, placement, fault):
        words = f"misjudged: {fault} {placement} in `{name}`"
        return words, partial(misjudged_in, tables[name], placement, fault)

    def warned(kind, share, n=100):
        return f"runs that warn: {kind}, with {100 * share:.0f} % spikes", partial(
            warns, kind, share, n=n
        )

    def width(kind):
        return f"the band's width over Y's range: {kind}", partial(band_width, kind)

    return [
        ("POOLED", 10**6, *width("nights")),
        ("SHRINKAGE", 0, *misjudged("spikes", "smooth noise", 60)),
        ("FLOORS", (0.05,), *masked("saturation", 60)),
        ("FLOORS", (1.0,), *width("nights")),
        ("NEGLIGIBLE", 1, *misjudged("spikes", "white noise")),
        ("NOISIEST", 1000, *misjudged("swaps", "skewed noise", 60)),
        ("LEAST_DOUBT", 0, *masked("a noisy group", 30)),
        ("HEAVIEST", 30, *masked("skewed noise")),
        ("SMALL", 1e-9, *misjudged("spikes", "noisy nights")),
        ("WIDER", 1, *misjudged("swaps", "skewed noise", 60)),
        ("SURPRISE", 1e-9, *misjudged("one spike", "white noise")),
        ("UNITS", 10**9, *misjudged("small units", "white noise")),
        ("SWELL", 0, *real("viscosity", "stretches", "sentinel")),
        ("CLUSTERING", 1, *masked("rain")),
        ("DISTANT", 0, *misjudged("a run of dropouts", "nights")),
        ("VOUCHED", 0, *masked("a moving peak")),
        ("TOO_MUCH", 1, *warned("white noise", 0.45)),
        ("APART", 10**9, "runs that warn: half of the curves shifted alike", warns_of_camps),
        ("CLOSER", 10**9, *warned("white noise", 0.6)),
        ("STRONGER", 0, *warned("a moving peak", 0.2, 60)),
        ("BALANCE", 0, *width("rain")),
        ("STRICTER", 0, "coverage after 10 % spikes", held_after_spikes),
        ("RECENT", 10**6, "coverage after the noise doubles", held_after_a_change),
    ]


def measured(measure, changes):
    with patch.dict(vars(rules), changes):
        return np.mean([measure(np.random.default_rng(seed)) for seed in SEEDS])


if __name__ == "__main__":
    given = options(__doc__)
    if not (tables := real_tables(given.data)):
        raise SystemExit
    CASES = cases(tables)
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
