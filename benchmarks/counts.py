"""Poisson() on real counts: deviance beside boosting, gross counts, and speed beside CVXPY."""

import time

import numpy as np
from common import each, held_out_splits, options, publish, real_tables, row
from peers import boosting
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance

from convfor import FunctionalRegressorCV, Poisson


def gross(Y):
    """Y with 5 % of its counts replaced by 2 to 10 times the largest."""
    rng, top = np.random.default_rng(0), int(Y.max(axis=None))
    hit = (rng.random(Y.shape) < 0.05) & Y.notna()
    return Y.mask(hit, rng.integers(2 * top, 10 * top, Y.shape))


def held_out(X, Y, train, test):
    """The test counts, the three predictions of them, and which curves lie in the 90 % band."""
    X, Y, X_new, new = X.iloc[train], Y.iloc[train], X.iloc[test], Y.iloc[test].to_numpy(float)
    clean, spoilt = (FunctionalRegressorCV(Poisson()).fit(X, table) for table in (Y, gross(Y)))
    peer = boosting(X, Y, X_new, loss="poisson")
    lower, upper = clean.predict_band(X_new)
    tables = np.array([new, peer, clean.predict(X_new), spoilt.predict(X_new)])
    return tables[:, ~np.isnan(new)], ~((new < lower) | (new > upper)).any(axis=1)


def speed_up(X, Y):
    """CVXPY's time over the fast solver's, for the tuned model on all curves."""
    model, seconds = FunctionalRegressorCV(Poisson()).fit(X, Y).best_estimator_, []
    for solver in ("cvxpy", "auto"):
        started = time.process_time()
        clone(model).set_params(solver=solver, tol=1e-6).fit(X, Y)
        seconds.append(time.process_time() - started)
    print(f"CVXPY {seconds[0]:.1f} s, fast solver {seconds[1]:.2f} s")
    return seconds[0] / seconds[1]


def main():
    given, rows = options(__doc__), []
    for name, (X, Y) in real_tables(given.data, ("trips", "bike", "pedestrians")).items():
        cases = [(X, Y, *split) for split in held_out_splits(name, len(Y))]
        tables, inside = map(np.hstack, zip(*each(held_out, cases), strict=True))
        peer, clean, spoilt = (mean_poisson_deviance(tables[0], own) for own in tables[1:])
        ratios = f"{clean / peer:.2f}", f"{spoilt / clean:.2f}", f"{100 * inside.mean():.0f} %"
        speed = f"{speed_up(X, Y):.0f}×" if Y.size <= 10_000 else ""
        rows.append(row(f"`{name}`", f"{clean:.3g}", *ratios, speed))
    if given.write and rows:
        header = ["Data", "Deviance", "Over boosting", "Gross over clean", "In band", "Speed-up"]
        publish("losses.md", header, rows)


if __name__ == "__main__":
    main()
