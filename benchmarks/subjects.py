"""Whether bands hold for new subjects and for known ones, on real visits and on generated ones."""

import numpy as np
import pandas as pd
from common import each, options, publish, real_groups, real_table, row
from sklearn.model_selection import GroupKFold

from convfor import FunctionalRegressorCV, metrics


def judged(model, X, Y, **groups):
    """The share of the curves inside the 90 % band, and its mean width."""
    lower, upper = model.predict_band(X, **groups)
    return np.mean(~((lower > Y) | (upper < Y)).any(axis=1)), np.mean(upper - lower)


def trait_share(model, X, Y):
    """The traits' importance on new subjects, as a share of the error."""
    rise = model.importance(X, Y).loc[["trait 1", "trait 2"]].to_numpy().mean(axis=1).sum()
    return rise / metrics.nmse(Y, model.predict(X))


def visits(rng, subjects, each):
    """Each subject has a curve of its own. Treatment adds 1.5 sin(πθ), and the traits nothing."""
    who, theta = np.repeat(np.arange(subjects), each), np.linspace(0, 1, 30)
    waves = np.sin(np.outer(np.arange(1, 7), 3 * theta) + 1) / np.arange(1, 7)[:, None] ** 0.5
    X = pd.DataFrame(rng.normal(size=(subjects, 2)), columns=["trait 1", "trait 2"])
    X["treated"] = np.arange(subjects) % 2
    own = rng.normal(size=(subjects, 6)) @ waves + np.outer(X.treated, 1.5 * np.sin(np.pi * theta))
    noise = 0.3 * rng.normal(size=(len(who), 6)) @ waves + 0.1 * rng.normal(size=(len(who), 30))
    return X.iloc[who].reset_index(drop=True), own[who] + noise, who


def generated(subjects, seed):
    rng = np.random.default_rng([subjects, seed])
    X, Y, who = visits(rng, subjects, 4)
    model, (x, y, _) = FunctionalRegressorCV().fit(X, Y, groups=who), visits(rng, 500, 1)
    found = model.effect(x, "treated").diff().iloc[1].mean()
    true = np.mean(1.5 * np.sin(np.pi * np.linspace(0, 1, 30)))
    return judged(model, x, y)[0], trait_share(model, x, y), found / true


def real(folder, seed):
    X, Y = real_table(folder, "dti_visits")
    who = pd.factorize(real_groups(folder, "dti_visits"))[0]
    traits = np.random.default_rng(seed).normal(size=(2, who.max() + 1))
    X["trait 1", "value"], X["trait 2", "value"] = traits[:, who]
    scores = []
    for old, new in GroupKFold(4).split(X, groups=who):
        model = FunctionalRegressorCV().fit(X.iloc[old], Y.iloc[old], groups=who[old])
        x, y = X.iloc[new], Y.iloc[new].to_numpy()
        scores.append((judged(model, x, y)[0], trait_share(model, x, y)))
    return np.mean(scores, axis=0)


def last_visits(folder, name):
    """Each subject's last curve: the error over that of its own mean, and the two bands."""
    (X, Y), who = real_table(folder, name), pd.Series(real_groups(folder, name))
    last = (who.duplicated() & ~who.duplicated(keep="last")).to_numpy()
    model = FunctionalRegressorCV().fit(X[~last], Y[~last], groups=who[~last].to_numpy())
    x, y, groups = X[last], Y[last].to_numpy(), who[last].to_numpy()
    own = Y[~last].groupby(who[~last].to_numpy()).mean().loc[groups].fillna(Y[~last].mean())
    error = metrics.nmse(y, model.predict(x, groups=groups)) / metrics.nmse(y, own.to_numpy())
    held, width = judged(model, x, y, groups=groups)
    return f"{error:.2f}", f"{100 * held:.0f} %", f"{width / judged(model, x, y)[1]:.2f}"


def main():
    arguments, rows = options(__doc__), []
    for subjects in (24, 48, 90):
        held, traits, found = np.mean(each(generated, [(subjects, s) for s in range(12)]), axis=0)
        cells = (f"{round(100 * share)} %" for share in (held, traits, found))
        rows.append(row(f"generated, {subjects} subjects", *cells))
    if not (folder := arguments.data).is_dir():
        return print(f"Skipping the real visits: {folder} is absent. Pass --data.")
    shares = np.mean(each(real, [(folder, seed) for seed in range(3)]), axis=0)
    rows.append(row("`dti_visits`, 142 subjects", *(f"{round(100 * s)} %" for s in shares), ""))
    known = row("`dti_visits`", *last_visits(folder, "dti_visits"))
    if arguments.write:
        header = ["New subjects", "Inside the 90 % band", "Traits' importance, over the error"]
        publish("bands.md", [*header, "Share of a true effect kept"], rows)
        header = ["Last visits", "Error, over the subject's own mean's", "Inside the 90 % band"]
        publish("bands.md", [*header, "Width, over a new subject's"], [known], "known")


if __name__ == "__main__":
    main()
