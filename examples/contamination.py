"""The contamination study of Lambert et al. (2022), and the effect of p and of ε.

Every loss is tuned by cross-validation on the contaminated training curves alone, with nothing
masked, so that the figures show the losses themselves. Errors are against noise-free test curves.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Parallel, delayed

from convfor import EpsilonInsensitive, FunctionalRegressorCV, Huber, SquaredNorm, inf
from convfor.datasets import add_global_outliers, add_local_outliers, make_curves
from convfor.metrics import nmse

N_TRAIN, N_TEST, N_LOCATIONS, NOISE = 100, 200, 50, 0.1
SHARES = (0.0, 0.1, 0.2, 0.3)
EXPONENTS = (1, 1.2, 1.5, 2, 3, inf)
EPSILONS = (0.0, 0.05, 0.08, 0.1, 0.12, 0.16, 0.2, 0.3)
KAPPAS = (0.03, 0.1, 0.3)
CONTAMINATIONS = {
    "bad points": add_local_outliers,
    "swapped and negated curves": add_global_outliers,
    "curves from another process": lambda *args, **kwargs: add_global_outliers(
        *args, kind="process", **kwargs
    ),
}


def huber(p):
    return [Huber(kappa, p) for kappa in KAPPAS]


def trial(losses, contamination, share, seed):
    """Test error and sparsity of the best of some losses."""
    X, truth = make_curves(N_TRAIN + N_TEST, N_LOCATIONS, random_state=seed)
    Y = make_curves(N_TRAIN + N_TEST, N_LOCATIONS, noise=NOISE, random_state=seed)[1]
    Y = CONTAMINATIONS[contamination](Y[:N_TRAIN], share, random_state=seed)[0]
    model = FunctionalRegressorCV(losses, mask_outliers=False, cv=3).fit(X[:N_TRAIN], Y)
    return nmse(truth[N_TRAIN:], model.predict(X[N_TRAIN:])), model.best_estimator_.sparsity_


def run(cases, seeds):
    """Errors and sparsities, each with a row for each case and a column for each seed."""
    results = Parallel(n_jobs=-1)(delayed(trial)(*case, s) for case in cases for s in range(seeds))
    return np.transpose(results).reshape(2, len(cases), seeds)


def draw(ax, x, values, label):
    """The median over seeds, and their range."""
    (line,) = ax.plot(x, np.median(values, axis=1), "o-", ms=4, label=label)
    ax.fill_between(x, values.min(1), values.max(1), color=line.get_color(), alpha=0.15, lw=0)
    print(f"  {label:<30}", *(f"{value:8.4f}" for value in np.median(values, axis=1)))


def against_share(seeds):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), sharey=True, layout="constrained")
    for ax, name in zip(axes, CONTAMINATIONS, strict=True):
        print(f"NMSE at shares {SHARES} of {name}")
        for label, losses in (("square", [SquaredNorm()]), ("H¹", huber(1)), ("H²", huber(2))):
            draw(ax, SHARES, run([(losses, name, share) for share in SHARES], seeds)[0], label)
        ax.set(title=name, xlabel="share of outliers", yscale="log", xticks=SHARES)
    axes[0].set_ylabel("test NMSE")
    axes[0].legend()
    return figure


def against_p(seeds):
    figure, ax = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    print(f"NMSE of Huber losses at p = {EXPONENTS}")
    for name in list(CONTAMINATIONS)[:2]:
        errors = run([(huber(p), name, 0.1) for p in EXPONENTS], seeds)[0]
        draw(ax, [f"{p:g}".replace("inf", "∞") for p in EXPONENTS], errors, f"10 % {name}")
    ax.set(xlabel="p of the Huber loss", ylabel="test NMSE", yscale="log")
    ax.legend()
    return figure


def against_epsilon(seeds):
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
    print(f"NMSE and sparsity at ε = {EPSILONS}")
    for p, label in ((inf, "p = ∞"), (2, "p = 2")):
        cases = [([EpsilonInsensitive(epsilon, p)], "bad points", 0) for epsilon in EPSILONS]
        for ax, values in zip(axes, run(cases, seeds), strict=True):
            draw(ax, EPSILONS, values, label)
    axes[0].set(xlabel=f"ε (the noise is {NOISE})", ylabel="test NMSE", yscale="log")
    axes[1].set(xlabel=f"ε (the noise is {NOISE})", ylabel="share of zero dual coefficients")
    axes[0].legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for figures")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for study in (against_share, against_p, against_epsilon):
        path = options.output / f"{study.__name__}.png"
        study(options.seeds).savefig(path, dpi=110)
        print(f"Saved {path}\n")
