"""The contamination study of Lambert et al. (2022), extended, and the effect of p and of ε.

The weights of each loss are left blank, and tuned on the contaminated training curves alone.
Nothing is masked, so that the figures show the losses themselves. Errors are against noise-free
test curves.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed

from convfor import (
    EpsilonInsensitive,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Parameter,
    SquaredNorm,
    TotalVariation,
    datasets,
    inf,
)
from convfor.metrics import nmse

N_TRAIN, N_TEST, N_LOCATIONS, NOISE = 100, 200, 50, 0.1
SHARES = (0.0, 0.1, 0.2, 0.3)
EXPONENTS = (1, 1.2, 1.5, 2, 3, inf)
EPSILONS = (0.0, 0.05, 0.08, 0.1, 0.12, 0.16, 0.2, 0.3)
STRETCHES = "shifted stretches"
CONTAMINATIONS = {
    "bad points": datasets.add_local_outliers,
    "swapped and negated curves": datasets.add_global_outliers,
    "curves from another process": partial(datasets.add_global_outliers, kind="process"),
    "noise added at points": datasets.add_point_noise,
    "a process added to curves": datasets.add_process_noise,
    # A stretch is 0.3 of its curve on average, so this spoils the same share of the points.
    STRETCHES: lambda Y, share, **seed: datasets.add_shifted_stretches(
        Y, share / 0.3, length=(0.2, 0.4), **seed
    ),
}
# Without the 1-norm, a shift of a whole curve would cost nothing, and no level would be fitted.
VARIATION = SquaredNorm() | (Parameter("a") * TotalVariation() + Parameter("b") * Norm(1))


def huber(p):
    return Huber(Parameter("kappa"), p)


def curves(contamination, share, seed):
    """Training inputs and their contaminated curves; test inputs and their noise-free curves."""
    X, truth = datasets.make_curves(N_TRAIN + N_TEST, N_LOCATIONS, random_state=seed)
    Y = datasets.make_curves(N_TRAIN + N_TEST, N_LOCATIONS, noise=NOISE, random_state=seed)[1]
    Y = CONTAMINATIONS[contamination](Y[:N_TRAIN], share, random_state=seed)[0]
    return X[:N_TRAIN], Y, X[N_TRAIN:], truth[N_TRAIN:]


def tuned(loss, X, Y):
    return FunctionalRegressorCV(loss, mask_outliers=False, cv=3).fit(X, Y)


def trial(loss, contamination, share, seed):
    """The test error and the sparsity of a tuned loss."""
    X, Y, X_test, truth = curves(contamination, share, seed)
    model = tuned(loss, X, Y)
    return nmse(truth, model.predict(X_test)), model.best_estimator_.sparsity_


def run_all(cases, seeds, jobs):
    """Errors and sparsities, each with a row for each case and a column for each seed."""
    results = Parallel(jobs)(delayed(trial)(*case, s) for case in cases for s in range(seeds))
    return np.transpose(results).reshape(2, len(cases), seeds)


def draw(ax, x, values, label):
    """The median over seeds, and their range."""
    (line,) = ax.plot(x, np.median(values, axis=1), "o-", ms=4, label=label)
    ax.fill_between(x, values.min(1), values.max(1), color=line.get_color(), alpha=0.15, lw=0)
    print(f"  {label:<30}", *(f"{value:8.4f}" for value in np.median(values, axis=1)))


def against_share(run, shares, kinds):
    figure, axes = plt.subplots(2, 3, figsize=(11, 6.2), sharey=True, layout="constrained")
    families = {"square": SquaredNorm(), "H¹": huber(1), "H²": huber(2), "TV": VARIATION}
    clean = {label: run([(loss, STRETCHES, 0)])[0] for label, loss in families.items()}
    for ax, name in zip(axes.flat, kinds, strict=False):
        print(f"NMSE at shares {shares} of {name}")
        errors = {}
        for label, loss in families.items():
            spoiled = run([(loss, name, share) for share in shares[1:]])[0]
            errors[label] = np.vstack([clean[label], spoiled])
            draw(ax, shares, errors[label], label)
        ratios = np.median(errors["TV"] / np.minimum(errors["H¹"], errors["H²"]), axis=1)
        print(f"  {'TV over the better Huber':<30}", *(f"{ratio:8.2f}" for ratio in ratios))
        ax.set(
            title=name, xlabel="share of the points that are spoiled", yscale="log", xticks=shares
        )
    for ax in axes[:, 0]:
        ax.set_ylabel("test NMSE")
    axes[0, 0].legend()
    return figure


def against_p(run, kinds):
    figure, ax = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    print(f"NMSE of Huber losses at p = {EXPONENTS}")
    for name in kinds[:2]:
        errors = run([(huber(p), name, 0.1) for p in EXPONENTS])[0]
        draw(ax, [f"{p:g}".replace("inf", "∞") for p in EXPONENTS], errors, f"10 % {name}")
    ax.set(xlabel="p of the Huber loss", ylabel="test NMSE", yscale="log")
    ax.legend()
    return figure


def against_epsilon(run):
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
    print(f"NMSE and sparsity at ε = {EPSILONS}")
    for p, label in ((inf, "p = ∞"), (2, "p = 2")):
        cases = [(EpsilonInsensitive(epsilon, p), "bad points", 0) for epsilon in EPSILONS]
        for ax, values in zip(axes, run(cases), strict=True):
            draw(ax, EPSILONS, values, label)
    axes[0].set(xlabel=f"ε (the noise is {NOISE})", ylabel="test NMSE", yscale="log")
    axes[1].set(xlabel=f"ε (the noise is {NOISE})", ylabel="share of zero dual coefficients")
    axes[0].legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for figures")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shares", type=float, nargs="+", default=SHARES[1:], help="up to 0.3")
    parser.add_argument("--kinds", nargs="+", choices=CONTAMINATIONS, default=[*CONTAMINATIONS])
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, all cores")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    studies = {
        "against_share": partial(against_share, shares=(0.0, *options.shares), kinds=options.kinds),
        "against_p": partial(against_p, kinds=options.kinds),
        "against_epsilon": against_epsilon,
    }
    for name, study in studies.items():
        path = options.output / f"{name}.png"
        study(partial(run_all, seeds=options.seeds, jobs=options.jobs)).savefig(path, dpi=110)
        print(f"Saved {path}\n")
