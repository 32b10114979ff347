"""The two experiments on real data of Lambert et al. (2022): brain tracts, and lip acceleration.

Each loss is tuned on the training curves of each random split, with nothing masked.

The folder must hold dti_cca.csv, dti_rcst.csv, lip_emg.csv and lip_acceleration.csv: one curve a
row, a header of locations, and empty cells at gaps. The DTI data are those of the R package refund,
collected at Johns Hopkins University and the Kennedy-Krieger Institute. The lip data are from
Ramsay and Silverman, Applied Functional Data Analysis (2002).
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import train_test_split

from convfor import EpsilonInsensitive, FunctionalRegressorCV, Huber, Parameter, SquaredNorm, inf
from convfor.datasets import add_global_outliers, add_local_outliers

FILES = ("dti_cca", "dti_rcst", "lip_emg", "lip_acceleration")
ROBUST = {
    "square": SquaredNorm(),
    "H¹": Huber(Parameter("kappa"), 1),
    "H²": Huber(Parameter("kappa"), 2),
}
SPARSE = {
    "ε, p = ∞": EpsilonInsensitive(Parameter("epsilon"), inf),
    "ε, p = 2": EpsilonInsensitive(Parameter("epsilon"), 2),
}
CONTAMINATIONS = {
    "as measured": lambda Y, random_state: (Y, None),
    "10 % bad points": partial(add_local_outliers, share=0.1),
    "10 % bad curves": partial(add_global_outliers, share=0.1),
}


def trial(X, Y, loss, contamination, split, **settings):
    """The test error and the sparsity on one split, in which 70 % of the curves train."""
    X, X_test, Y, Y_test = train_test_split(X, Y, train_size=0.7, random_state=split)
    Y = CONTAMINATIONS[contamination](Y, random_state=split)[0]
    model = FunctionalRegressorCV(loss, mask_outliers=False, **settings).fit(X, Y)
    error = np.nanmean((model.predict(X_test) - Y_test) ** 2)
    return {"test MSE": error, "sparsity": model.best_estimator_.sparsity_}


def repeated(trials, names, splits, jobs):
    """A table with a row for each of the trials on each split."""
    cases = [(*key, split) for key in trials for split in range(splits)]
    results = Parallel(jobs)(delayed(trials[case[:-1]])(case[-1]) for case in cases)
    return pd.DataFrame(results, pd.MultiIndex.from_tuples(cases, names=[*names, "split"]))


def draw(ax, values):
    """Print and draw the mean over the splits, and its standard deviation."""
    summary = values.groupby(level=[0, 1], sort=False).agg(["mean", "std"])
    print(f"{values.name}\n{summary.to_string(float_format='{:.3g}'.format)}\n")
    settings = summary.index.unique(0)
    for k, setting in enumerate(settings):
        rows = summary.loc[setting]
        places = np.arange(len(rows)) + 0.15 * (k - (len(settings) - 1) / 2)
        ax.errorbar(places, rows["mean"], rows["std"], fmt="o", capsize=3, label=setting)
    ax.set_xticks(range(len(rows)), rows.index)
    ax.set(xlabel="loss", ylabel=values.name)


def dti(X, Y, repeat):
    """One tract's profile from another's, under the paper's kernels and at two values of λ."""
    kernels = {"gamma": 1.25, "output_gamma": 100}
    trials = {
        (f"λ = {lam:g}", name): partial(trial, X, Y, loss, "as measured", lam=lam, **kernels)
        for lam in (1e-5, 1e-3)
        for name, loss in (ROBUST | SPARSE).items()
    }
    results = repeat(trials, ["penalty", "loss"])
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
    for ax, column in zip(axes, results, strict=True):
        draw(ax, results[column])
    axes[0].legend()
    return figure


def lip(X, Y, repeat):
    """The lip's acceleration from a muscle's activity. The test curves are never contaminated."""
    trials = {
        (contamination, name): partial(trial, X, Y, loss, contamination, cv=3)
        for contamination in CONTAMINATIONS
        for name, loss in ROBUST.items()
    }
    figure, ax = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    draw(ax, repeat(trials, ["training curves", "loss"])["test MSE"])
    ax.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shared = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("folder", type=Path, nargs="?", default=shared)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for figures")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, all cores")
    options = parser.parse_args()
    paths = [options.folder / f"{name}.csv" for name in FILES]
    missing = [path.name for path in paths if not path.is_file()]
    if missing:
        print(f"Skipping the experiments on real data: {options.folder} lacks {missing[0]}.")
        return
    tables = [pd.read_csv(path).to_numpy() for path in paths]
    repeat = partial(repeated, splits=options.splits, jobs=options.jobs)
    options.output.mkdir(parents=True, exist_ok=True)
    for study, (X, Y) in {dti: tables[:2], lip: tables[2:]}.items():
        path = options.output / f"{study.__name__}.png"
        study(X, Y, repeat).savefig(path, dpi=110)
        print(f"Saved {path}\n")


if __name__ == "__main__":
    main()
