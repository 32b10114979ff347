"""Whether the tests of small studies hold, and what they find, with real curves as the noise.

Each design is run without an effect, and with a narrow one that the exact test finds about half of
the time. With a confounder, it is run without an effect, and with a large one all along the curve.
A contrast reads nothing of a fit but its rows and their faults, so the rows go straight to it. The
first runs of each design check that the public call gives the same.
"""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from common import each, filled, options, percent, publish, real_groups, real_tables, row
from effects import study_of

from convfor import FunctionalRegressorCV, MultiCurveRegressor, SquaredNorm

RUNS = 1000
CHECKED = 3
POINTS = 24
THETA = np.linspace(0, 1, POINTS)
NARROW = np.exp(-(((THETA - 0.6) / 0.1) ** 2))
FIXED = {"loss": SquaredNorm(), "kernel": "linear", "lam": 1e-2, "output_gamma": 30.0, "cv": 2}
FIXED |= {"mask_outliers": False, "fit_intercept": True, "output_transform": None}


def real_noise(tables, subjects):
    """Tract profiles of a first visit, those of three visits, trips and three pollutants."""
    profiles = filled(tables["dti_visits"][1])[:, ::4]
    profiles = (profiles - profiles.mean(axis=0)) / profiles.std(axis=0)
    visits = [profiles[subjects == subject] for subject in np.unique(subjects)]
    days = tables["london"].dropna().to_numpy()
    return {
        "profiles": np.array([own[0] for own in visits]),
        "visits": np.array([own[:3] for own in visits if len(own) >= 3]),
        "trips": tables["trips"][1].dropna().to_numpy(),
        "pollutants": days[:, : 3 * POINTS],
    }


def drawn(rng, pool, count):
    return pool[rng.choice(len(pool), count, replace=False)]


def levels(sizes, source="profiles", noisier=1):
    """Independent curves in levels of these sizes. The second level gets the effect."""

    def design(rng, noise):
        level = np.repeat(np.arange(len(sizes)), sizes)
        curves = drawn(rng, noise[source], len(level))
        curves = curves * np.where(level == 1, noisier, 1)[:, None]
        return {"d": np.array(list("abc"))[level]}, curves, np.arange(len(level)), level == 1

    return design


def slope(rng, noise):
    x = np.arange(10) / 6
    return {"d": x}, drawn(rng, noise["profiles"], 10), np.arange(10), x


def repeated(subjects, conditions, groups):
    """Each subject's visits, in a random order, stand for the conditions."""

    def design(rng, noise):
        visits = [
            rng.permutation(own)[:conditions] for own in drawn(rng, noise["visits"], subjects)
        ]
        subject, condition = np.divmod(np.arange(subjects * conditions), conditions)
        X = {"d": np.array(list("abc"))[condition]}
        if groups == 1:
            return X, np.vstack(visits), subject, condition == 1
        second = subject >= subjects / 2
        main_effects = np.outer(second, 2 * np.cos(3 * THETA)) + np.outer(condition, 2 * THETA)
        X["group"] = np.where(second, "y", "x")
        return X, np.vstack(visits) + main_effects, subject, second & (condition == 1)

    return design


# The design, the size of its narrow effect in standard deviations, and whether the noise is equal.
DESIGNS = {
    "5 and 5": (levels([5, 5]), 2.4, True),
    "7 pairs": (repeated(7, 2, 1), 1.0, True),
    "A slope on 10": (slope, 2.4, True),
    "Skewed, 8 of 80": (levels([72, 8], "skewed"), 1.2, True),
    "Counts, 10 of 40": (levels([30, 10], "trips"), 1.3, True),
    "8 of 32, three times as noisy": (levels([24, 8], noisier=3), 2.0, False),
    "Levels of 10, 5 and 25": (levels([10, 5, 25]), 1.8, True),
    "Interaction, 2 × 2, 12 subjects": (repeated(12, 2, 2), 1.2, True),
    "Interaction, 2 × 3, 12 subjects": (repeated(12, 3, 2), 1.3, True),
    "Three outputs, 8 and 8": (levels([8, 8], "pollutants"), 1.8, True),
}


def exact_p_value(rng, X, Y, subject):
    """The permutation test of the largest t, or for pairs the test by all flips of the signs."""
    if subject.max() + 1 < len(Y):
        visits = Y.reshape(subject.max() + 1, -1, Y.shape[1])
        Y = (visits[:, 1:] - visits[:, :1]).reshape(len(visits), -1)
        if "group" not in X:
            signs = np.array(list(product([1, -1], repeat=len(Y))))
            largest = np.max((signs @ Y) ** 2 / np.sum(Y**2, axis=0), axis=1)
            return np.mean(largest >= largest[0] - 1e-9)
        X = X.groupby(subject)[["group"]].first()
    D = pd.get_dummies(X, drop_first=True).to_numpy(float)
    D = D - D.mean(axis=0)
    Y = Y - Y.mean(axis=0)
    orders = np.r_[[np.arange(len(Y))], rng.random((499, len(Y))).argsort(axis=1)]
    estimators = np.linalg.pinv(D).T / np.linalg.norm(np.linalg.pinv(D), axis=1)
    explained = np.sum((np.linalg.qr(D)[0][orders].swapaxes(1, 2) @ Y) ** 2, axis=1)
    left = np.maximum(np.sum(Y**2, axis=0) - explained, 1e-12)
    largest = np.max((estimators[orders].swapaxes(1, 2) @ Y) ** 2 / left[:, None], axis=(1, 2))
    return np.mean(largest >= largest[0] - 1e-9)


def public_contrast(X, Y, subject, outputs, asked):
    model = FunctionalRegressorCV(**FIXED)
    model = model if outputs is None else MultiCurveRegressor(model, outputs)
    return model.fit(X, Y, groups=subject).contrast(asked)


def run(name, seed, noise, confounded):
    """A false alarm; the narrow effect found by both tests; the band holding the effect."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([5, seed])
    design, size, equal = DESIGNS[name]
    inputs, Y, subject, dose = design(rng, noise)
    X = pd.DataFrame(inputs)
    spread = Y.std(axis=0) if Y.shape[1] > POINTS or "Counts" in name else 1.0
    if confounded:
        X["age"] = dose + rng.normal(size=len(Y))
        Y = Y + np.outer(X["age"], spread * np.resize(1 + THETA, Y.shape[1]))
    outputs = np.arange(Y.shape[1]) // POINTS if Y.shape[1] > POINTS else None
    study = study_of(X, Y, subject, outputs=outputs)
    asked = dict.fromkeys(v for v in study.variables if v.name != "age")
    idle = study.contrast(asked)
    if seed < CHECKED:
        public = public_contrast(X, Y, subject, outputs, [v.name for v in asked])
        assert public.p_value == idle.p_value and np.allclose(
            public.upper, idle.upper, equal_nan=True
        )

    def with_effect(effect):
        result = replace(study, Y=Y + np.outer(dose, effect)).contrast(asked)
        truth = np.outer(np.arange(len(result.estimate)) == 0, effect)
        missed = (result.lower.values > truth + 1e-9) | (result.upper.values < truth - 1e-9)
        return result.p_value < 0.05, not missed.any()

    if confounded:  # no permutation test is exact here
        held = with_effect(10 * spread * np.ones(Y.shape[1]))[1]
        return idle.p_value < 0.05, np.nan, np.nan, held
    narrow = size * spread * np.r_[NARROW, np.zeros(Y.shape[1] - POINTS)]
    found, held = with_effect(narrow)
    exact = exact_p_value(rng, X, Y + np.outer(dose, narrow), subject) < 0.05 if equal else np.nan
    return idle.p_value < 0.05, found, exact, held


def main():
    given = options(__doc__, quick="a fifth of the runs")
    tables = real_tables(given.data, ["dti_visits", "trips"])
    if not tables:
        return
    tables["london"] = pd.read_csv(given.data / "london_outputs.csv", header=[0, 1], index_col=0)
    noise = real_noise(tables, real_groups(given.data, "dti_visits"))
    noise["skewed"] = np.exp(noise["profiles"])
    seeds = range(RUNS // 5 if given.quick else RUNS)
    rows = []
    for name in DESIGNS:
        plain, confounded = (
            np.mean(each(run, [(name, seed, noise, kind) for seed in seeds]), axis=0)
            for kind in (False, True)
        )
        power = "" if np.isnan(plain[2]) else f"{plain[1] / plain[2]:.2f}"
        rows.append(
            row(
                name,
                percent(plain[0]),
                percent(confounded[0]),
                power,
                percent(plain[3]),
                percent(confounded[3]),
            )
        )
    if given.write:
        header = ["Design", "False alarms", "With a confounder", "Power"]
        header += ["Band holds", "Band with a confounder"]
        publish("study.md", header, rows, "small")


if __name__ == "__main__":
    main()
