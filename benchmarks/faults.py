"""What `FunctionalRegressorCV()` makes of faults and of awkward data, and what its bands hold."""

import time
import warnings

import numpy as np
from common import (
    DAILY,
    each,
    geometric,
    held_out_splits,
    last_quarter,
    options,
    percent,
    publish,
    real_tables,
    row,
)
from scenarios import PLACEMENTS, awkward, place, spiked, spoil

from convfor import FunctionalRegressorCV

REPEATS = 3  # placements of each fault
CLEAN = ("shifts", "smooth noise", "a noisy group", "duplicates")
SIZES = (35, 35, 60, 100, 300)


def fitted(X, Y, **settings):
    """A model, and whether it warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "The column labels of Y are unevenly")  # viscosity's are
        return FunctionalRegressorCV(**settings).fit(X, Y), bool(caught)


def flagged(model):
    return model.outlier_points_ | model.outlier_curves_[:, None]


def held(model, X, Y):
    """Whether the 90 % band holds each curve."""
    lower, upper = model.predict_band(X)
    return ~((lower > Y) | (upper < Y)).any(axis=1)


def planted(name, X, Y, placement, seed):
    """For each fault, the error over that of a fit without its entries, and the share found."""
    splits = held_out_splits(name, len(X))
    (train, test), Y = splits[seed % len(splits)], Y.to_numpy()
    bad = place(Y[train].shape, placement, np.random.default_rng(seed)) & ~np.isnan(Y[train])

    def outcome(curves):
        model = fitted(X.iloc[train], curves)[0]
        return np.nanmean((model.predict(X.iloc[test]) - Y[test]) ** 2), flagged(model)[bad].mean()

    told = outcome(np.where(bad, np.nan, Y[train]))[0]
    outcomes = {fault: outcome(spoil(Y[train], bad, fault)) for fault in PLACEMENTS[placement]}
    return [
        (name, placement, fault, error / told, found) for fault, (error, found) in outcomes.items()
    ]


def clean_real(name, X, Y):
    """The share of values masked, that on days from 35 °C up, and whether it warned."""
    train = held_out_splits(name, len(X))[0][0]
    model, warned = fitted(X.iloc[train], Y.iloc[train])
    hot = X["temperature"].iloc[train].max(axis=1) >= 35 if name == "adelaide" else None
    return flagged(model).mean(), hot is None or flagged(model)[hot].any(axis=1).mean(), warned


def clean_generated(kind, n, seed):
    model, warned = fitted(*awkward(kind, n, np.random.default_rng(seed))[:2])
    return model.outlier_curves_.mean(), warned


def weekly(X, Y):
    """The coverage of the last quarter, and the time of an update over that of the fit."""
    (train, test), inside, Y = last_quarter(len(X))[0], [], Y.to_numpy()
    times = [time.process_time()]
    model = fitted(X.iloc[train], Y[train], time_ordered=True)[0]
    for week in np.split(test, range(7, len(test), 7)):
        times.append(time.process_time())
        inside.extend(held(model, X.iloc[week], Y[week]))
        model.update(X.iloc[week], Y[week])
    return np.mean(inside), np.median(np.diff(times)[1:]) / (times[1] - times[0])


def noisy_group(seed):
    X, Y, X_new, Y_new = awkward("a noisy group", 150, np.random.default_rng(seed))
    inside = held(fitted(X, Y)[0], X_new, Y_new)
    return inside[X_new[:, -1] == 1].mean(), inside[X_new[:, -1] == 0].mean()


def nights(seed):
    X, Y, X_new, Y_new = awkward("nights", 100, rng := np.random.default_rng(seed), m=48)
    return held(fitted(X, spiked(Y, rng))[0], X_new, Y_new).mean()


def real_rows(tables, results):
    ratios = [ratio for *_, ratio, _ in results]
    yield row("Error with faults, over that with them set to NaN", "≤ 1.05", geometric(ratios))
    yield row("The same at worst", "≤ 1.3", f"{max(ratios):.2f}")
    for kind in ("stuck", "sentinel"):
        found = [share for _, _, fault, _, share in results if fault == kind]
        yield row(f"Points of {kind} stretches found", "≥ 90 %", percent(np.mean(found)))
    clean = dict(zip(tables, each(clean_real, [(k, *t) for k, t in tables.items()]), strict=True))
    yield row(
        "`adelaide`: days from 35 °C up with any mask", "≤ 8 %", percent(clean["adelaide"][1])
    )
    yield row(
        "Clean real sets: values masked, at most", "", percent(max(c[0] for c in clean.values()))
    )
    yield row("Clean real sets that warn", "0", sum(c[2] for c in clean.values()))
    for name, (share, cost) in zip(DAILY, each(weekly, [tables[k] for k in DAILY]), strict=True):
        yield row(
            f"`{name}`: last quarter in the band, updated weekly", "85 to 96 %", percent(share)
        )
        yield row(f"`{name}`: time of an update over that of the fit", "", f"{cost:.2f}")


def generated_rows():
    for kind in CLEAN:
        cases = [(kind, n, seed) for seed, n in enumerate(2 * SIZES)]
        shares, warned = np.transpose(each(clean_generated, cases))
        measured = f"{percent(shares.mean())}; {warned.sum():.0f} of {len(cases)}"
        yield row(
            f"Clean, with {kind}: curves flagged; runs that warn", "≤ 2 %; ≤ 1 of 20", measured
        )
    seeds = [(seed,) for seed in range(10)]
    group, rest = np.mean(each(noisy_group, seeds), axis=0)
    yield row("Band in a noisy group of 35 among 150", "≥ 82 %", percent(group))
    yield row("Band in the rest", "≥ 82 %", percent(rest))
    yield row(
        "Band with nights, after 10 % spikes", "87 to 96 %", percent(np.mean(each(nights, seeds)))
    )


def fault_rows(tables, results):
    for placement, faults in PLACEMENTS.items():
        for fault in faults:
            own = [result for result in results if result[1:3] == (placement, fault)]
            ratios = (geometric([r[3] for r in own if r[0] == name]) for name in tables)
            yield row(f"{placement}, {fault}", *ratios, percent(np.mean([r[4] for r in own])))


if __name__ == "__main__":
    given = options(__doc__)
    tables = real_tables(given.data)
    cases = [(k, *t, p, s) for k, t in tables.items() for p in PLACEMENTS for s in range(REPEATS)]
    results = [result for case in each(planted, cases) for result in case]
    by_fault = list(fault_rows(tables, results)) if tables else []
    rows = [*(real_rows(tables, results) if tables else ()), *generated_rows()]
    if given.write and tables:
        publish("noise.md", ["Measure", "Target", "Measured"], rows)
        publish("noise.md", ["Fault", *(f"`{k}`" for k in tables), "Found"], by_fault, "faults")
