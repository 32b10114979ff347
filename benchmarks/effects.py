"""Whether contrasts hold: real subjects are the noise, and a known effect is added.

A square of age drives both the variable and the curve. A contrast reads nothing of a fit but its
rows and their flags, so clean rows go straight to it. Faulty rows go through the estimator, with
its parameters fixed to save the search.
"""

import tempfile
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from common import each, options, percent, publish, real_groups, real_tables, row
from scipy.signal import lfilter

from convfor import FunctionalRegressorCV, Huber
from convfor.data.holdout import Holdout
from convfor.data.sample import read_sample
from convfor.tuned.effects.slopes import Design, Slopes
from convfor.tuned.effects.study import NoAnswer, Study

RUNS = 200
THETA = np.linspace(0, 1, 93)
NARROW = (np.arange(93) >= 70) & (np.arange(93) < 75)
EFFECT = 0.05 * np.exp(-(((THETA - 0.4) / 0.1) ** 2)) + 0.1 * NARROW
FIXED = {"kernel": "rbf", "gamma": 0.3, "lam": 1e-3, "output_gamma": 1000.0, "fit_intercept": True}
FIXED |= {"loss": Huber(0.1), "output_transform": None, "cv": 3, "tol": 1e-4}


def study_of(X, Y, units, in_order=False, outputs=None):
    """What a fit that finds no fault would hand to a contrast. ``outputs`` names each column's."""
    sample = read_sample(X, Y)[0]
    widths = {None: Y.shape[1]} if outputs is None else Counter(outputs.tolist())
    columns = {name: (np.arange(width), pd.RangeIndex(width)) for name, width in widths.items()}
    rows = sample.X, sample.Y, 1.0 * ~np.isnan(sample.Y), sample.variables
    return Study(*rows, Holdout(units, in_order), sample.guessed, np.zeros(len(Y)), columns)


def trial(rng, curves, subjects, count, kind):
    """X, Y, each row's subject, the true model's columns, and the effect of each of its levels."""
    rows = [np.flatnonzero(subjects == s) for s in rng.choice(np.unique(subjects), count, False)]
    who = np.repeat(np.arange(count), list(map(len, rows)))
    age = rng.normal(size=count)
    bend = (age**2 - 1) / np.sqrt(2)
    score = bend + 1.2 * rng.normal(size=count)
    ranks = score.argsort().argsort()[who]
    given = {
        "binary": 1.0 * (ranks >= count / 2),
        "number": score[who],
        "levels": np.array(list("abc"))[3 * ranks // count],
        "within": 1.0 * (bend[who] + 1.2 * rng.normal(size=len(who)) > 0),
    }[kind]
    D = (
        pd.get_dummies(given, drop_first=True).to_numpy(float)
        if kind == "levels"
        else given[:, None]
    )
    truth = np.array([EFFECT, -EFFECT[::-1]])[: D.shape[1]]
    Y = (
        curves[np.concatenate(rows)]
        + D @ truth
        + np.outer(bend[who], 0.03 + 0.03 * np.sin(3 * THETA))
    )
    X = pd.DataFrame(
        {"d": given, "age": 40 + 10 * age[who], "sex": rng.integers(2, size=count)[who]}
    )
    return X, Y, who, (D, bend[who, None]), truth


def spoiled(rng, Y):
    """Spikes, dropouts, shifts and wrong units in a tenth of the curves, and gaps in all."""
    Y = Y.copy()
    for k, line in enumerate(rng.choice(len(Y), round(len(Y) / 10), replace=False)):
        start = rng.integers(73)
        part = slice(start, start + 20)
        if k % 4 == 0:
            Y[line, rng.choice(93, 5)] += rng.choice([-1, 1], 5)
        elif k % 4 == 1:
            Y[line, part] = 0
        elif k % 4 == 2:
            Y[line, part] += 0.5
        else:
            Y[line] *= 10
    return np.where(rng.random(Y.shape) < 0.1, np.nan, Y)


def band(seed, curves, subjects, count, kind, faulty):
    """Whether it held, its width over that of least squares, and the share of the narrow effect."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([1, seed])
    X, Y, who, (D, bend), truth = trial(rng, curves, subjects, count, kind)
    exact = Slopes.of([(Y, 1.0 * ~np.isnan(Y), Design(D, bend, np.eye(D.shape[1])))], who)
    try:
        if faulty:
            model = FunctionalRegressorCV(**FIXED)
            scaled = X.assign(age=(X.age - 40) / 10)
            result = model.fit(scaled, spoiled(rng, Y), groups=who).contrast("d")
        else:
            study = study_of(X, Y, who)
            result = study.contrast({study.variables[0]: None})
    except NoAnswer:
        return 0, np.nan, np.nan
    lower = result.lower.to_numpy()
    upper = result.upper.to_numpy()
    width = np.mean(upper - lower) / np.mean(2 * exact.band(0.95, True)[0])
    found = result.estimate.to_numpy()[0, NARROW].mean() / EFFECT[NARROW].mean()
    return ((lower <= truth) & (truth <= upper)).all(), width, found


def idle(seed, curves, subjects):
    """The p-values of a number, a category and an input curve that only follow the confounder."""
    rng = np.random.default_rng([2, seed])
    X, Y, who, (_, bend), _ = trial(rng, curves, subjects, 60, "binary")
    own = rng.normal(size=(60, 22))[who]
    inputs = {name: X[[name]].set_axis([0], axis=1) for name in X}
    inputs["number"] = pd.DataFrame(bend + own[:, :1])
    inputs["category"] = pd.DataFrame(pd.qcut(bend[:, 0] + own[:, 1], 3, labels=list("abc")))
    inputs["curve"] = pd.DataFrame(
        bend + (own[:, 2:] + rng.normal(size=(len(Y), 20))).cumsum(1) / 3
    )
    study = study_of(pd.concat(inputs, axis=1), Y, who)
    return [study.p_value(variable) for variable in study.variables[-3:]]


def drifting(seed, X, Y):
    """The p-value of an idle number with a day-to-day correlation of 0.9."""
    X = X.copy()
    X["idle", "value"] = lfilter(
        [1], [1, -0.9], np.random.default_rng([3, seed]).normal(size=len(X))
    )
    study = study_of(X, Y, np.arange(len(X)), in_order=True)
    return study.p_value(study.variables[-1])


def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def long_curves():
    rng = np.random.default_rng(4)
    X, waves = rng.normal(size=(150, 4)), np.sin(np.outer([2, 4, 6, 8], np.linspace(0, 1, 2000)))
    Y = X @ waves + 0.3 * rng.normal(size=(150, 2000))
    return X, np.where(rng.random(Y.shape) < 0.05, np.nan, Y)


def cost(name, X, Y, variable, groups=None, **settings):
    """The time of one contrast and of the report, over that of the default fit."""
    model = FunctionalRegressorCV(**settings)
    fit = seconds(lambda: model.fit(X, Y, groups=groups))
    with tempfile.TemporaryDirectory() as folder:
        calls = lambda: model.contrast(variable), lambda: model.report(f"{folder}/report.html")
        return row(name, *(f"{seconds(call) / fit:.2f}" for call in calls))


def main():
    given = options(__doc__)
    tables = real_tables(given.data, ["dti_visits", "adelaide"])
    if not tables:
        return
    Y = tables["dti_visits"][1]
    subjects = real_groups(given.data, "dti_visits")
    rows = []
    for name, *case in (
        ("Two levels, 60 subjects", 60, "binary", False),
        ("20 subjects", 20, "binary", False),
        ("10 subjects", 10, "binary", False),
        ("A number, 60 subjects", 60, "number", False),
        ("Three levels", 60, "levels", False),
        ("Two levels that change between visits", 60, "within", False),
        ("10 % of curves faulty and of values missing", 60, "binary", True),
    ):
        runs = np.array(each(band, [(k, Y.to_numpy(), subjects, *case) for k in range(RUNS)]))
        held, _, found = np.nanmean(runs, axis=0)
        rows.append(
            row(
                name,
                percent(held),
                f"{np.nanmedian(runs[:, 1]):.2f}",
                f"{found:.0%}".replace("%", " %"),
            )
        )

    still = np.array(each(idle, [(k, Y.to_numpy(), subjects) for k in range(RUNS)]))
    moving = each(drifting, [(k, *tables["adelaide"]) for k in range(RUNS)])
    alarms = [
        row("Share of runs with p < 0.05", *map(percent, np.mean(np.c_[still, moving] < 0.05, 0)))
    ]
    costs = [
        cost("`dti_visits`", *tables["dti_visits"], "case", subjects),
        cost("`adelaide`, in time order", *tables["adelaide"], "weekday", time_ordered=True),
        cost("150 curves of 2,000 points, with gaps", *long_curves(), 0),
    ]
    if given.write:
        header = [
            "Variable",
            "95 % band holds all",
            "Width over least squares",
            "Narrow effect, estimated over true",
        ]
        publish("study.md", header, rows)
        header = ["Idle variable", "Number", "Category", "Input curve", "Drifting, on `adelaide`"]
        publish("study.md", header, alarms, "alarms")
        publish("study.md", ["Time over the fit's", "One contrast", "The report"], costs, "costs")


if __name__ == "__main__":
    main()
