"""Whether gross outliers are found and real events kept, with default settings.

A fit that is *told* gets NaN in place of the faults. ``--parts`` picks some rows.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    MORE_TABLES,
    ROOT,
    TABLES,
    each,
    held_out_splits,
    percent,
    publish,
    real_groups,
    real_table,
    row,
)
from scenarios import place

from convfor import FunctionalRegressorCV, Poisson
from convfor.datasets import add_global_outliers, add_local_outliers, make_curves

SMOOTH_INPUTS = {"adelaide": ["temperature"], "air": None, "bike": ["temp"]}  # None for all


def fitted(X, Y, loss=None, **arguments):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return FunctionalRegressorCV(loss).fit(X, Y, **arguments)


def error(model, X, Y):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.nanmean((model.predict(X) - Y) ** 2)


def split(folder, name, k=0):
    """The training pair and the test pair of a real set, whose rows are taken in no order."""
    X, Y = real_table(folder, name)
    X = X.reset_index(drop=True)
    splits = held_out_splits(name, len(X))
    return [(X.iloc[rows], Y.to_numpy(float)[rows]) for rows in splits[k % len(splits)]]


def contaminated(n, m, points, curves, seed):
    """The error on noise-free curves, over that of a fit that is told."""
    rng = np.random.default_rng([n, m, seed])
    X, truth = make_curves(n + 300, m, random_state=rng)
    clean = truth[:n] + 0.1 * rng.normal(size=(n, m))
    Y = add_global_outliers(clean, curves, random_state=rng)[0]
    Y = add_local_outliers(Y, points, random_state=rng)[0]
    tables = Y, np.where(clean == Y, Y, np.nan)
    found, told = (error(fitted(X[:n], table), X[n:], truth[n:]) for table in tables)
    return found / told


def paper(label, sizes, shares, runs, limit):
    kinds = [(n, m, *share) for n in sizes for m in (24, 100) for share in shares]
    cases = [(*kinds[run % len(kinds)], run) for run in range(runs)]
    ratios = np.array(each(contaminated, cases))
    print("Worst:", [(cases[k], round(ratios[k], 1)) for k in np.argsort(-ratios)[:6]])
    figures = f"{np.median(ratios):.2f}; {np.sum(ratios > limit)}; {ratios.max():.1f}"
    return row(f"{label}, {runs} runs: median; runs over {limit}; worst", figures)


def mild(folder):
    label = "A tenth of the points, of the curves or of both bad, on 30 to 100 curves"
    yield paper(label, (30, 40, 60, 100), [(0.1, 0), (0, 0.1), (0.1, 0.1)], 200, 3)


def heavy(folder):
    label = "30 % of the points or of the curves bad, on 60 and 100 curves"
    yield paper(label, (60, 100), [(0.3, 0), (0, 0.3)], 100, 4)


def bad_run(folder, name, seed):
    (X, Y), test = split(folder, name, seed)
    bad = place(Y.shape, "run", np.random.default_rng(seed))
    tenfold, zeroed, told = (
        error(fitted(X, Y * np.where(bad, factor, 1)), *test) for factor in (10, 0, np.nan)
    )
    return max(tenfold, zeroed) / told


def runs(folder):
    ratios = each(bad_run, [(folder, name, seed) for name in TABLES for seed in range(10)])
    print(dict(zip(TABLES, np.reshape(ratios, (-1, 10)).max(axis=1).round(2), strict=True)))
    label = "A tenth of the rows of five real sets tenfold or zeroed, placed ten times: worst"
    yield row(label, f"{max(ratios):.2f}")


def with_minorities(folder, name, week):
    """For each minority: the share of new curves in the band, and two errors on the majority."""
    X, Y = real_table(folder, name)
    X = X.reset_index(drop=True)
    Y = Y.to_numpy(float)
    new = np.arange(len(Y)) // 7 % 4 == week
    alone = error(fitted(X[~new], Y[~new]), X[new], Y[new])
    theta = np.linspace(0, 1, Y.shape[1])
    events = {"swell": np.sin(np.pi * theta), "block": np.abs(theta - 0.6) < 0.15}
    rng = np.random.default_rng(week)
    results = {}
    for (shape, event), share in product(events.items(), (0.05, 0.15, 0.3)):
        mixed = Y + np.outer(rng.permutation(len(Y)) < share * len(Y), 10 * alone**0.5 * event)
        model = fitted(X[~new], mixed[~new])
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            lower, upper = model.predict_band(X[new])
        held = 1 - ((mixed[new] < lower) | (mixed[new] > upper)).any(axis=1).mean()
        results[name, shape, share] = held, error(model, X[new], Y[new]), alone
    return pd.DataFrame(results, ["held", "error", "alone"]).T


def minorities(folder):
    cases = [(folder, name, week) for name in SMOOTH_INPUTS for week in range(4)]
    table = pd.concat(each(with_minorities, cases)).groupby(level=[0, 1, 2]).mean()
    ratios = table.error / table.alone
    print(table.assign(ratio=ratios).round(2))
    label = "A real swell or block of 10 σ in 5 to 30 % of the curves of three real sets"
    held = f"{percent(table.held.min())} to {percent(table.held.max())}"
    yield row(f"{label}: new curves in the 90 % band", held)
    label = "There, the error on the majority over that with no minority: median; worst"
    yield row(label, f"{ratios.median():.2f}; {ratios.max():.2f}")


def holds_the_effect(design, seed):
    rng = np.random.default_rng(seed)
    hours = np.arange(24)
    treated = np.arange(120) < (60 if design == "responders" else 5)
    effect = 15 * np.sin(np.pi * hours / 23) if design == "responders" else 30.0 * (hours == 12)
    chance = 0.3 if design == "responders" else 1.0
    X = pd.DataFrame({"arm": np.where(treated, "drug", "none"), "age": rng.uniform(20, 70, 120)})
    Y = X[["age"]].to_numpy() / 10 + rng.normal(50, 1, (120, 24))
    Y += np.outer(treated & (rng.random(120) < chance), effect)
    contrast = fitted(X, Y).contrast("arm", "none")
    return ((contrast.lower <= chance * effect) & (chance * effect <= contrast.upper)).all(
        axis=None
    )


def contrasts(folder):
    held = each(holds_the_effect, [(k, seed) for k in ("responders", "peak") for seed in range(40)])
    label = "Of 40 contrasts, those whose 95 % band holds the mean effect: "
    label += "if 30 % respond; a narrow peak in five curves"
    yield row(label, "; ".join(map(str, np.reshape(held, (2, -1)).sum(axis=1))))


def bad_inputs(folder, name, fault):
    """The error with faults in 5 % of the rows of X, over that with NaN there."""
    rng = np.random.default_rng(0)
    (X, Y), (X_new, Y_new) = split(folder, name)
    names = SMOOTH_INPUTS[name] or X.columns.unique(0)
    columns = np.flatnonzero(X.columns.get_level_values(0).isin(names))
    faulty, blank = [], []
    for table in (X, X_new):
        bad = np.zeros(table.shape, bool)
        rows = rng.choice(len(table), round(0.05 * len(table)), replace=False)
        bad[rows, rng.choice(columns, len(rows))] = True
        table = table.astype({label: float for label in table.columns[columns]})
        faulty.append(table.mask(bad, -999 if fault == "sentinel" else 10 * table))
        blank.append(table.mask(bad))
    found, told = (error(fitted(old, Y), new, Y_new) for old, new in (faulty, blank))
    return found / told


def inputs(folder):
    cases = [(folder, name, fault) for name in SMOOTH_INPUTS for fault in ("sentinel", "tenfold")]
    ratios = each(bad_inputs, cases)
    print(np.round(ratios, 2))
    label = "−999 or a tenfold reading in 5 % of the rows of X, old and new, of three sets: worst"
    yield row(label, f"{max(ratios):.2f}")


def faults_in(folder, name):
    X, Y = real_table(folder, name)
    model = fitted(X, Y, groups=real_groups(folder, name))
    found = model.outliers().query("variable.isna()")
    shares = (
        found.points.groupby(found.fault).sum().reindex([True, False]).fillna(0) / Y.count().sum()
    )
    return model.outlier_inputs_.any(axis=1).mean(), *shares


def clean(folder):
    names = TABLES + MORE_TABLES
    shares = pd.DataFrame(each(faults_in, [(folder, name) for name in names]), names)
    print((100 * shares).round(2).set_axis(["rows of X", "faults", "unusual"], axis=1))
    label = "Thirteen real sets as they are, at most: rows of X with a fault; "
    label += "values of Y taken for faults; for unusual"
    yield row(label, "; ".join(f"{percent(s.max())} (`{s.idxmax()}`)" for _, s in shares.items()))


def faults_in_noise(sigma, seed):
    """Under log-normal noise, or without ``sigma`` in rates of exposures from 1 to 150."""
    rng = np.random.default_rng(seed)
    n = (60, 200)[seed % 2]
    X = rng.uniform(size=(n, 2))
    means = 1 + X[:, :1] * np.sin(np.arange(24) / 4) / 4
    if sigma:
        model = fitted(X, means * rng.lognormal(0, sigma, means.shape))
    else:
        exposure = np.exp(rng.uniform(0, 5, (n, 1)))
        model = fitted(
            X, rng.poisson(means * exposure) / exposure, Poisson(), sample_weight=exposure[:, 0]
        )
    return model.outliers().query("fault").points.sum() / means.size


def skewed(folder):
    cases = [(sigma, seed) for sigma in (0.5, 1, 1.5, None) for seed in range(10)]
    shares = np.reshape(each(faults_in_noise, cases), (4, -1))
    print((100 * shares).round(1))
    label = "Values taken for faults, in the worst of ten runs: log-normal noise of σ ≤ 1.5; rates"
    yield row(label, f"{percent(shares[:3].max())}; {percent(shares[3].max())}")


PARTS = {f.__name__: f for f in (mild, heavy, runs, minorities, contrasts, inputs, clean, skewed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--write", action="store_true", help="rewrite the table in the docs")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    given = parser.parse_args()
    if not given.data.is_dir():
        parser.exit(message=f"Skipping the outliers: {given.data} is absent. Pass --data.\n")
    lines = [line for part in given.parts for line in PARTS[part](given.data)]
    if given.write and len(given.parts) == len(PARTS):
        publish("noise.md", ["Measure", "Measured"], lines, "outliers")
