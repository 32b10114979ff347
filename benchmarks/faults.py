"""What `FunctionalRegressorCV()` makes of faults and of awkward data, and what its bands hold."""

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

from convfor import FunctionalRegressorCV, SquaredNorm

REPEATS = 3  # placements of each fault
CLEAN = ("shifts", "smooth noise", "a noisy group", "duplicates")
AWKWARD = ("skewed noise", "heavy tails", "rain", "counts", "saturation", "a narrow peak")
NEAR_HALF = (0.4, 0.45, 0.5)  # shares of spikes
SIZES = (35, 35, 60, 100, 300)


def fitted(X, Y, locations=None, **settings):
    """A model, and whether it warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "The column labels of Y are unevenly")  # viscosity's are
        return FunctionalRegressorCV(**settings).fit(X, Y, locations=locations), bool(caught)


def untuned(X, Y, locations=None):
    """Faults are found before the search, so a plain model will do where only they count."""
    fixed = {"lam": 1e-3, "output_gamma": 30.0, "fit_intercept": True, "output_transform": None}
    cheap = {"cv": 2, "tol": 1e-2, "n_components": 10, "n_output_components": 8}
    return fitted(X, Y, locations, loss=SquaredNorm(), kernel="linear", **fixed | cheap)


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


def floods(X, Y):
    """The share of `river` that is masked, and that on the tenth of the days of most change."""
    masked = flagged(fitted(X, Y)[0])
    change = np.abs(Y.to_numpy() - X.to_numpy()[:, -1:]).max(axis=1)
    return masked.mean(), masked[change > np.quantile(change, 0.9)].mean()


def awkward_masked(kind, seed):
    return flagged(untuned(*awkward(kind, 100, np.random.default_rng(seed))[:2])[0]).mean()


def warns(share, seed):
    """With that share of spikes, or without one with half of the curves shifted alike."""
    X, Y = awkward("white noise", 100, rng := np.random.default_rng(seed))[:2]
    spoiled = spiked(Y, rng, share) if share else Y + 3 * (rng.permutation(100) < 50)[:, None]
    return untuned(X, spoiled)[1]


def near_half(name, X, Y, share, seed):
    """Whether that share of spikes misleads the fit, and whether it does so with no warning."""
    train, test = held_out_splits(name, len(X))[0]
    rng = np.random.default_rng(seed)
    train = np.sort(rng.permutation(train)[:150])
    good = Y.to_numpy()[train]
    spoiled = spiked(good, rng, share)

    def outcome(curves):
        model, warned = fitted(X.iloc[train], curves, time_ordered=False)
        with warnings.catch_warnings(action="ignore"):  # of faults in the new inputs
            return np.nanmean((model.predict(X.iloc[test]) - Y.to_numpy()[test]) ** 2), warned

    error, warned = outcome(spoiled)
    misled = error > 3 * outcome(np.where(spoiled == good, good, np.nan))[0]
    return misled, misled and not warned


def weekly(X, Y):
    """The coverage of the last quarter, and how many of its weeks warn of a lasting change."""
    (train, test), inside, Y = last_quarter(len(X))[0], [], Y.to_numpy()
    model = fitted(X.iloc[train], Y[train], time_ordered=True)[0]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for week in (weeks := np.split(test, range(7, len(test), 7))):
            inside.extend(held(model, X.iloc[week], Y[week]))
            model.update(X.iloc[week], Y[week])
    changes = sum("lasting change" in str(each.message) for each in caught)
    return f"{percent(np.mean(inside))}; {changes} of {len(weeks)}"


def noisy_group(seed):
    X, Y, X_new, Y_new = awkward("a noisy group", 150, np.random.default_rng(seed))
    inside = held(fitted(X, Y)[0], X_new, Y_new)
    return inside[X_new[:, -1] == 1].mean(), inside[X_new[:, -1] == 0].mean()


def nights(seed):
    X, Y, X_new, Y_new = awkward("nights", 100, rng := np.random.default_rng(seed), m=48)
    Y = spiked(Y, rng)
    return [held(fitted(X, Y, mask_outliers=k)[0], X_new, Y_new).mean() for k in (True, "all")]


def real_rows(tables, river, results):
    ratios = [ratio for *_, ratio, _ in results]
    label = "Error with faults, over that with them set to NaN; at worst"
    yield row(label, f"{geometric(ratios)}; {max(ratios):.2f}")
    clean = dict(zip(tables, each(clean_real, [(k, *t) for k, t in tables.items()]), strict=True))
    most, warned = max(c[0] for c in clean.values()), sum(c[2] for c in clean.values())
    yield row(
        "Clean real sets: values masked, at most; sets that warn", f"{percent(most)}; {warned}"
    )
    yield row("`adelaide`: days from 35 °C up with any mask", percent(clean["adelaide"][1]))
    label = "`river`: values masked; on the tenth of days that change most"
    yield row(label, "; ".join(map(percent, floods(*river))))
    for share in NEAR_HALF:
        cases = [(k, *table, share, seed) for k, table in tables.items() for seed in range(REPEATS)]
        label = f"{100 * share:.0f} % spikes in 150 real curves, {len(cases)} runs: "
        label += "over 3 times the error with NaN; of those, with no warning"
        yield row(label, "; ".join(map(str, np.sum(each(near_half, cases), axis=0))))
    for name, result in zip(DAILY, each(weekly, [tables[k] for k in DAILY]), strict=True):
        yield row(f"`{name}`, updated weekly: last quarter in the band; weeks that warn", result)


def generated_rows():
    cases = [(kind, n, seed) for kind in CLEAN for seed, n in enumerate(2 * SIZES)]
    shares, warned = np.transpose(each(clean_generated, cases))
    label = "Shifts, smooth noise, a noisy group, duplicates: curves flagged; runs that warn"
    yield row(label, f"{percent(shares.mean())}; {warned.sum():.0f} of {len(cases)}")
    shares = np.reshape(each(awkward_masked, [(k, s) for k in AWKWARD for s in range(6)]), (-1, 6))
    label = f"{', '.join(AWKWARD).capitalize()}: values masked, at most"
    yield row(label, percent(shares.mean(axis=1).max()))
    warned = np.reshape(each(warns, [(k, s) for k in (0.45, 0.6, 0) for s in range(6)]), (3, 6))
    label = "Of 6 runs, those that warn: 45 % spikes; 60 %; half of the curves shifted"
    yield row(label, "; ".join(map(str, warned.sum(axis=1))))
    seeds = [(seed,) for seed in range(10)]
    shares = np.mean(each(noisy_group, seeds), axis=0)
    yield row("Band in a noisy group of 35 among 150; in the rest", "; ".join(map(percent, shares)))
    shares = np.mean(each(nights, seeds), axis=0)
    yield row('Band with nights, after 10 % spikes; with `"all"`', "; ".join(map(percent, shares)))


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
    river = real_tables(given.data, ["river"]).get("river")
    rows = [*(real_rows(tables, river, results) if tables else ()), *generated_rows()]
    if given.write and tables:
        publish("noise.md", ["Measure", "Measured"], rows)
        publish("noise.md", ["Fault", *(f"`{k}`" for k in tables), "Found"], by_fault, "faults")
