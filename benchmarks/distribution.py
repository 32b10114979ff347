"""How good the whole distribution is: quantiles, totals, the rest of a day, repair, and outputs.

Each daily set is split four ways, holding out every fourth week, and the four are pooled.
"""

import time

import numpy as np
import pandas as pd
from common import DAILY, ROOT, each, options, publish, real_table, row
from joblib import Memory
from peers import boosting
from sklearn.impute import KNNImputer

from convfor import FunctionalRegressorCV, MultiCurveRegressor, metrics

DECILES = np.arange(1, 10) / 10


def weeks(n, k):
    return np.arange(n) // 7 % 4 != k, np.arange(n) // 7 % 4 == k


@Memory(ROOT / "output" / "cache", verbose=0).cache  # it takes far longer than all the rest
def quantile_boosting(folder, name, k):
    X, Y = real_table(folder, name)
    old, new = weeks(len(X), k)
    return np.array(
        [boosting(X[old], Y[old], X[new], loss="quantile", quantile=q) for q in DECILES]
    )


def holds(band, Y):
    """The share of the curves that lie inside; gaps count as inside."""
    return np.mean(~((band[0] > Y) | (band[1] < Y)).reshape(len(Y), -1).any(axis=1))


def stretches(shape, share, rng):
    """One stretch in each row."""
    length = round(share * shape[1])
    offsets = np.arange(shape[1]) - rng.integers(0, shape[1] - length + 1, (shape[0], 1))
    return (offsets >= 0) & (offsets < length)


def interpolated(table, training):
    return table.interpolate(axis=1, limit_direction="both").fillna(training.mean())


def totals_and_peaks(model, X, Y):
    whole = ~np.isnan(Y).any(axis=1)
    intervals = {of: model.predict_interval(X[whole], of, 0.8) for of in (np.sum, np.max)}
    return [holds(band, of(Y[whole], axis=1)) for of, band in intervals.items()]


def one_split(folder, name, k):
    X, Y = real_table(folder, name)
    old, new = weeks(len(X), k)
    started, rng = time.process_time(), np.random.default_rng(k)
    model = FunctionalRegressorCV(time_ordered=False).fit(X[old], Y[old])
    fitted = time.process_time()
    model.sample(X[:250], 1000)
    scores = {"fit": fitted - started, "sample": time.process_time() - fitted}
    x, y, half = X[new], Y[new].to_numpy(), Y.shape[1] // 2

    quantiles = model.predict_quantiles(x, DECILES)
    assert (np.diff(quantiles, axis=0) >= 0).all()
    scores["pinball"] = metrics.pinball(y, quantiles, DECILES)
    scores["boosting"] = metrics.pinball(y, quantile_boosting(folder, name, k), DECILES)
    scores["totals"], scores["peaks"] = totals_and_peaks(model, x, y)

    morning = np.where(np.arange(y.shape[1]) < half, y, np.nan)
    scores["rest"] = metrics.nmse(y[:, half:], model.predict(x, observed=morning)[:, half:])
    scores["rest held"] = holds(
        np.array(model.predict_band(x, observed=morning))[..., half:], y[:, half:]
    )
    first = pd.concat({"first half": interpolated(Y.iloc[:, :half], Y[old])}, axis=1)
    wide = pd.concat([X, first], axis=1)
    rival = FunctionalRegressorCV(time_ordered=False).fit(wide[old], Y[old].iloc[:, half:])
    scores["rival"] = metrics.nmse(y[:, half:], rival.predict(wide[new]))

    gaps = stretches(y.shape, 0.25, rng)
    holed, lost = np.where(gaps, np.nan, y), np.where(gaps, y, np.nan)
    scores["repair"] = metrics.nmse(lost, model.repair(x, holed))
    scores["line"] = metrics.nmse(
        lost, interpolated(pd.DataFrame(holed, columns=Y.columns), Y[old])
    )
    scores["knn"] = metrics.nmse(lost, KNNImputer().fit(Y[old].to_numpy()).transform(holed))

    sizes = X.columns.get_level_values(0).value_counts()
    curves, values = sizes.index[sizes > 1], x.copy()
    chosen = rng.integers(len(curves), size=len(x))
    for number, curve in enumerate(curves):
        gaps = stretches(x[curve].shape, 0.4, rng) & (chosen == number)[:, None]
        values[curve] = x[curve].astype(float).mask(gaps)
    for label, inputs in {"whole X": x, "holed X": values}.items():
        scores[label] = metrics.nmse(y, model.predict(inputs))
        scores[f"{label} held"] = holds(model.predict_band(inputs), y)
    return pd.Series(scores)


def forecasts(folder, name):
    """The share of totals and of peaks inside, on the last quarter with weekly updates."""
    X, Y = real_table(folder, name)
    start, shares = 3 * len(X) // 4, []
    model = FunctionalRegressorCV(time_ordered=True).fit(X[:start], Y[:start])
    for week in (slice(k, k + 7) for k in range(start, len(X), 7)):
        if whole := Y[week].notna().all(axis=1).sum():
            shares += whole * [totals_and_peaks(model, X[week], Y[week].to_numpy())]
        model.update(X[week], Y[week])
    return np.mean(shares, axis=0)


def several_outputs(folder, k):
    X, Y = (table[:800] for table in real_table(folder, "london", None))
    old, new = weeks(len(X), k)
    model = MultiCurveRegressor(FunctionalRegressorCV(time_ordered=False)).fit(X[old], Y[old])
    x, y = X[new], Y[new]
    scores = {"held": holds(model.predict_band(x), y.to_numpy())}
    given = model.predict(x, observed=y.drop(columns="nox", level=0), as_frame=True)
    scores["given"], joint = metrics.nmse(y["nox"], given["nox"]), model.predict(x, as_frame=True)
    for name in model.outputs_:
        own = FunctionalRegressorCV(time_ordered=False).fit(X[old], Y[old][name]).predict(x)
        scores[name], scores[f"own {name}"] = (metrics.nmse(y[name], p) for p in (joint[name], own))
    return pd.Series(scores)


def percent(*shares):
    return "; ".join(f"{100 * share:.0f}" for share in shares) + " %"


def main():
    arguments = options(__doc__)
    if not (folder := arguments.data).is_dir():
        return print(f"Skipping: {folder} is absent. Pass --data.")
    sets = [sum(each(one_split, [(folder, name, k) for k in range(4)])) / 4 for name in DAILY]
    later = each(forecasts, [(folder, name) for name in DAILY])
    ratios = {
        "Pinball loss of nine deciles, over quantile boosting's": ("pinball", "boosting"),
        "Error of the second half given the first, over a model fitted to that": ("rest", "rival"),
        "Error of a repaired quarter, over interpolation's or `KNNImputer`'s": (
            "repair",
            "line",
            "knn",
        ),
        "Error with 40 % of an input curve missing, over that with none": ("holed X", "whole X"),
        "Time of 1,000 samples for 250 days, over the fit's": ("sample", "fit"),
    }
    shares = {
        "Totals; peaks inside the 80 % interval": ("totals", "peaks"),
        "Second halves inside their 90 % band": ("rest held",),
        "Curves inside the 90 % band with that input missing; with none": (
            "holed X held",
            "whole X held",
        ),
    }
    rows = [
        row(label, *(f"{s[ours] / s[theirs].min():.2f}" for s in sets))
        for label, (ours, *theirs) in ratios.items()
    ]
    rows += [row(label, *(percent(*s[list(keys)]) for s in sets)) for label, keys in shares.items()]
    rows.append(
        row("Totals; peaks on the last quarter, updated weekly", *(percent(*s) for s in later))
    )

    s = sum(each(several_outputs, [(folder, k) for k in range(4)])) / 4
    worst = max(s[key[4:]] / s[key] for key in s.index if key.startswith("own "))
    joint = row(percent(s["held"]), f"{worst:.2f}", f"{s['given'] / s['nox']:.2f}")
    if arguments.write:
        publish("forecasting.md", ["", *(f"`{name}`" for name in DAILY)], rows)
        header = [
            "All five inside the 90 % band",
            "Worst error, over a model of its own",
            "Error of `nox` given the other four, over that without",
        ]
        publish("forecasting.md", header, [joint], "outputs")


if __name__ == "__main__":
    main()
