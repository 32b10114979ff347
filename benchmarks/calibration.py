"""Whether bands, intervals, quantiles and samples hold, in one situation after another.

A situation gives fitted models, each with new rows and the options to predict them with. Real sets
are split several ways, and generated ones are drawn from 20 seeds. ``--rows`` picks situations.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, each, held_out_splits, publish, real_groups, real_table, row
from scipy import stats

from convfor import FunctionalRegressorCV, Logistic, MultiCurveRegressor, Pinball, Poisson

SEEDS, OLD, NEW = range(20), 150, 100
HOURS, LEVELS = np.arange(24), np.array([0.1, 0.5, 0.9])
DATED = ("adelaide", "bike", "traffic", "pjm")


def split(X, Y, old=OLD, model=None, fitting=(), **options):
    """Fit to the first rows. The tables in ``fitting`` and ``options`` have all rows too."""
    fitting = {name: table[:old] for name, table in dict(fitting).items()}
    model = (model or FunctionalRegressorCV()).fit(X[:old], Y[:old], **fitting)
    return model, X[old:], np.asarray(Y[old:]), {name: t[old:] for name, t in options.items()}


def signal(X, at=HOURS):
    X = np.asarray(X)
    return 20 + 6 * X[:, :1] ** 2 * np.sin(at / 4) + 2 * np.sin(3 * X[:, 1:2])


def noise(rng, at):
    """A level, a wave and white noise."""
    level, wave = rng.normal(size=(2, len(at), 1))
    return 0.3 * level + 0.3 * wave * np.cos(at / 3) + 0.3 * rng.normal(size=at.shape)


def curves(rng, n=OLD + NEW, at=HOURS):
    X = rng.uniform(size=(n, 2))
    return X, signal(X, at) + noise(rng, np.broadcast_to(at, (n, at.shape[-1])))


def dated(table):
    return pd.DataFrame(table, pd.date_range("2024-01-01", periods=len(table)))


def plain(rng):
    return split(*curves(rng))


def many_sites(rng):
    day = np.repeat(np.arange(130), 10)
    X, Y = curves(rng, len(day))
    Y += 0.6 * rng.normal(size=(130, 1))[day]
    return split(pd.DataFrame(X, pd.date_range("2024-01-01", periods=130)[day]), Y, 1000)


def own_locations(rng):
    at = np.sort(rng.uniform(0, 23, (OLD, 6)), axis=1)
    model = FunctionalRegressorCV().fit(*curves(rng, OLD, at), locations=at)
    return model, *curves(rng, NEW), {"grid": HOURS}


def long_curves(rng):
    return split(*curves(rng, 100, np.linspace(0, 23, 2000)), 60)


def long_curves_observed(rng):
    model, X, Y, _ = long_curves(rng)
    return model, X, Y, {"observed": np.where(np.arange(2000) < 200, Y, np.nan)}


def missing_number(rng):
    X, Y = curves(rng)
    X[:OLD:20, 0] = X[OLD:, 0] = np.nan
    return split(X, Y)


def missing_category(rng):
    X, Y = curves(rng)
    kind = rng.integers(3, size=len(X))
    Y += np.array([0, 1, 5])[kind, None] * np.sin(np.pi * HOURS / 24)
    X = pd.DataFrame(X, columns=["a", "b"]).assign(kind=np.array(list("xyz"), object)[kind])
    X.loc[OLD:, "kind"] = None
    return split(X, Y)


def late_input(rng):
    X, Y = curves(rng, 300)
    X[:144, 0] = np.nan
    return split(dated(X), Y, 240)


def noisier_group(rng):
    X, Y = curves(rng)
    noisy = rng.random(len(X)) < 0.25
    model, x, y, _ = split(np.c_[X, noisy], Y + 2 * noisy[:, None] * (Y - signal(X)))
    return model, x[noisy[OLD:]], y[noisy[OLD:]], {}


def rates(X):
    return np.exp((signal(X) - 21) / 3)


def counts(rng, loss=None):
    X = rng.uniform(size=(OLD + NEW, 2))
    return split(X, rng.poisson(rates(X)), model=FunctionalRegressorCV(loss))


def poisson_counts(rng):
    return counts(rng, Poisson())


def events(rng):
    X = rng.uniform(size=(OLD + NEW, 2))
    Y = rng.random((len(X), 24)) < rates(X) / (3 + rates(X))
    return split(X, 1.0 * Y, model=FunctionalRegressorCV(Logistic()))


def exposures(rng):
    X, exposure = rng.uniform(size=(OLD + NEW, 2)), rng.uniform(2, 40, OLD + NEW)
    Y = rng.poisson(rates(X) * exposure[:, None]) / exposure[:, None]
    model, fitting = FunctionalRegressorCV(Poisson()), {"sample_weight": exposure}
    return split(X, Y, model=model, fitting=fitting, exposure=exposure)


def quantile_loss(rng):
    return split(*curves(rng, 80 + NEW), 80, FunctionalRegressorCV(Pinball(0.9)))


def lasting_change(rng):
    X, Y = curves(rng)
    Y[OLD - 10 :] *= 1.2
    return split(dated(X), Y)


def real(folder, name, output="nox", rows=None):
    """A model for each split of a real set into exchangeable parts."""
    X, Y = (table[:rows] for table in real_table(folder, name, output))
    groups = real_groups(folder, name)
    splits = held_out_splits(name, len(X), groups)
    if len(splits) == 1:  # one quarter of the weeks is too few to judge a band
        week = np.arange(len(X)) // 7 % 4
        splits = [(week != k, week == k) for k in range(4)]
    for old, new in splits:
        model = FunctionalRegressorCV(time_ordered=False)
        model = model if output else MultiCurveRegressor(model)
        model.fit(X.iloc[old], Y.iloc[old], groups=None if groups is None else groups[old])
        yield model, X.iloc[new], Y.iloc[new].to_numpy(), {}


def mornings(folder):
    for model, X, Y, _ in real(folder, "adelaide"):
        yield model, X, Y, {"observed": np.where(np.arange(48) < 24, Y, np.nan)}


def missing_curve(folder):
    for model, X, Y, _ in real(folder, "adelaide"):
        X = X.copy()
        X["temperature"] = np.nan * X["temperature"]
        yield model, X, Y, {}


def days(folder, name):
    """A daily set. A log becomes a row for each day, with the inputs that are known ahead."""
    if name in ("adelaide", "bike"):
        return real_table(folder, name)
    log = pd.read_csv(folder / f"{name}_log.csv", index_col=0, parse_dates=True)
    by_hour = log.select_dtypes("number").groupby([log.index.normalize(), log.index.hour]).mean()
    Y = by_hour.iloc[:, 0].unstack()
    angle = 2 * np.pi * Y.index.day_of_year / 365.25
    X = pd.DataFrame(
        {"day": Y.index.day_name(), "sin": np.sin(angle), "cos": np.cos(angle)}, Y.index
    )
    if name == "traffic":
        X["holiday"] = log.holiday.notna().groupby(log.index.normalize()).any()
        X["temperature"] = by_hour["temp"].unstack().mean(axis=1)
    return X, Y


def forecasts(folder, names=DATED):
    """The next 28 days, from six origins in the last half year."""
    for name in names:
        X, Y = (table[-730:] for table in days(folder, name))
        for origin in len(X) - 28 * np.arange(1, 7):
            yield split(X[: origin + 28], Y[: origin + 28], origin)


GENERATED = {
    "Plain": plain,
    "Ten sites a day": many_sites,
    "Six own locations, on a grid of 24": own_locations,
    "2,000 points": long_curves,
    "2,000 points, a tenth observed": long_curves_observed,
    "A missing number": missing_number,
    "A missing category": missing_category,
    "An input that starts late": late_input,
    "A noisier group named in X": noisier_group,
    "Counts": counts,
    "Counts, `Poisson()`": poisson_counts,
    "Events, `Logistic()`": events,
    "Rates with `exposure=`": exposures,
    "`Pinball(0.9)`": quantile_loss,
    "After a lasting change": lasting_change,
}
REAL = {
    "Plain: `air`": lambda folder: real(folder, "air"),
    "Dated rows: four sets": forecasts,
    "Subjects: `dti_visits`": lambda folder: real(folder, "dti_visits"),
    "Five outputs: `london`": lambda folder: real(folder, "london", None, 480),
    "Mornings observed: `adelaide`": mornings,
    "No temperatures: `adelaide`": missing_curve,
    "Counts: `trips`": lambda folder: real(folder, "trips"),
}


def inside(band, Y):
    """Whether each row lies inside; gaps count as inside."""
    return ~((band[0] > Y) | (band[1] < Y)).reshape(len(Y), -1).any(axis=1)


def judge(model, X, Y, options):
    """For each column of the table, the outcomes whose mean is its figure."""
    whole, found = ~np.isnan(Y).any(axis=1), {}
    found["band"] = inside(model.predict_band(X, **options), Y)[~np.isnan(Y).all(axis=1)]
    rng = np.random.default_rng(0)
    for name, of in {"totals": np.sum, "peaks": np.max}.items():
        # Whole numbers tie with an interval's ends. A tiny random number decides those ties.
        def untied(curves, axis, of=of):
            return of(curves, axis=axis) + 1e-6 * rng.random(curves.shape[:-1])

        found[name] = inside(model.predict_interval(X, untied, 0.8, **options), untied(Y, 1))[whole]

    quantiles = model.predict_quantiles(X, LEVELS, **options)
    unknown = np.isnan(options.get("observed", np.nan * Y))
    discrete = np.mean(quantiles == quantiles.round()) > 0.9 or "exposure" in options
    for level, quantile in zip(LEVELS, quantiles, strict=True):
        found[level] = [np.nan] if discrete else (quantile > Y)[unknown & ~np.isnan(Y)]

    # How far 2,000 samples are from the other views, in their own standard errors.
    few = {name: table if name == "grid" else table[:3] for name, table in options.items()}
    samples = model.sample(X[:3], 2000, 0, **few)
    quantiles, levels = quantiles[:, :3, None], LEVELS[:, None, None]
    shares = levels.clip((samples < quantiles).mean(axis=2), (samples <= quantiles).mean(axis=2))
    found["quantiles"] = ((shares - levels) ** 2 * 2000 / levels / (1 - levels))[:, unknown[:3]]
    few.pop("exposure", None)
    errors = stats.sem(samples, axis=1)
    misses = (samples.mean(axis=1) - model.predict(X[:3], **few)) / np.where(errors, errors, np.inf)
    is_mean = not isinstance(getattr(model, "loss", None), Pinball)
    unusual = not model.outliers().query("variable.isna()")["fault"].all()
    found["mean"] = misses[unknown[:3]] ** 2 if is_mean and not unusual else [np.nan]

    if len(X) == 28:  # the totals of its weeks, from summed samples
        samples = np.where(np.isnan(Y)[:, None], 0, model.sample(X, 1000, 0))
        weeks = samples.reshape(4, 7, 1000, -1).sum(axis=(1, 3))
        totals = np.nansum(Y.reshape(4, -1), axis=1)
        found["weeks"] = inside(np.quantile(weeks, [0.1, 0.9], axis=1), totals)
    return found


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return function(*arguments)


def one_seed(situation, seed):
    return quietly(lambda: judge(*situation(np.random.default_rng(seed))))


def pooled(results):
    columns = {key: np.concatenate([np.ravel(r[key]) for r in results]) for key in results[0]}
    return {key: pd.Series(values, dtype=float).mean() for key, values in columns.items()}


def percent(*shares):
    return "" if np.isnan(shares[0]) else "; ".join(f"{100 * s:.0f}" for s in shares)


def line(label, results):
    s = pooled(results)
    distances = ("–" if np.isnan(s[k]) else f"{np.sqrt(s[k]):.1f}" for k in ("quantiles", "mean"))
    cells = percent(s["band"]), percent(s["totals"], s["peaks"]), percent(*(s[k] for k in LEVELS))
    return row(label, *cells, "; ".join(distances))


def rare_event(freedom, of, seed):
    """The chance that samples give an event whose true chance is 1 in 1,000, over that."""
    rng = np.random.default_rng(seed)
    law = stats.t(freedom)
    X = rng.uniform(size=(300, 1))
    model = FunctionalRegressorCV().fit(X, X + law.rvs((300, 12), random_state=rng))
    limit = np.quantile(of(0.5 + law.rvs((400_000, 12), random_state=rng), axis=1), 0.999)
    return 1000 * np.mean(of(model.sample([[0.5]], 100_000, seed)[0], axis=1) > limit)


def many_outputs():
    """The time of predict(observed=) for 50 outputs of 24 points, over that of the fit."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(60, 2))
    Y = np.hstack([signal(X) + noise(rng, np.tile(HOURS, (60, 1))) for _ in range(50)])
    started = time.process_time()
    model = MultiCurveRegressor(outputs=np.repeat(range(50), 24).tolist()).fit(X, Y)
    fitted = time.process_time()
    model.predict(X[:1], observed=np.where(np.arange(1200) < 600, Y[:1], np.nan))
    return (time.process_time() - fitted) / (fitted - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--write", action="store_true", help="rewrite the tables in the docs")
    parser.add_argument("--rows", nargs="+", default=[""], help="parts of the rows' labels")
    arguments = parser.parse_args()
    if arguments.write and (arguments.rows != [""] or not arguments.data.is_dir()):
        parser.error("--write needs all rows, and the real data")

    def wanted(label):
        return any(part in label for part in arguments.rows)

    lines, others = [], []
    for label, situation in GENERATED.items():
        if wanted(label):
            lines.append(line(label, each(one_seed, [(situation, seed) for seed in SEEDS])))
    for label, situation in REAL.items() if arguments.data.is_dir() else ():
        if wanted(label):
            results = quietly(lambda s=situation: [judge(*case) for case in s(arguments.data)])
            lines.append(line(label, results))
            if situation is forecasts:
                share = percent(pooled(results)["weeks"])
                others.append(row("Dated rows: weeks' totals in the 80 % interval", f"{share} %"))
    for name, freedom in {"normal": 1e9, "Student's t₄": 4}.items():
        label = "Predicted over true chance of a total; a peak that comes once in 1,000: "
        label += f"300 {name} curves"
        if wanted(label):
            cases = [(freedom, of, seed) for of in (np.sum, np.max) for seed in SEEDS]
            ratios = np.median(np.reshape(quietly(each, rare_event, cases), (2, -1)), axis=1)
            others.append(row(label, "; ".join(f"{ratio:.1f}" for ratio in ratios)))
    label = "Time of `predict(observed=)` for 50 outputs, over the fit's"
    if wanted(label):
        others.append(row(label, f"{quietly(many_outputs):.2f}"))
    if arguments.write:
        header = ["Situation", "Band", "Totals; peaks", "Quantiles", "Samples"]
        publish("bands.md", header, lines, "calibration")
        publish("bands.md", ["Measure", "Measured"], others, "further")


if __name__ == "__main__":
    main()
