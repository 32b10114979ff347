"""Blank parameters as the search tunes them, against the best of a grid on the test curves."""

import importlib
import sys
from itertools import product

import numpy as np
from common import ROOT, each, options, publish, row

from convfor import FunctionalRegressor, Norm, Parameter, SquaredNorm, TotalVariation
from convfor.metrics import nmse

sys.path.append(str(ROOT / "examples"))
study = importlib.import_module("contamination")

SHARE = 0.2
SEEDS = (10, 11)
A, B = Parameter("a"), Parameter("b")
LOSSES = {
    "a·TV + b·‖·‖₁": SquaredNorm() | (A * TotalVariation() + B * Norm(1)),
    "a·TV □ b·‖·‖₁": SquaredNorm() | A * TotalVariation() | B * Norm(1),
}
# a, b, and λ over the tuned one. The kernels stay as they were tuned.
GRID = list(product((2e-4, 6e-4, 2e-3, 6e-3), (0.01, 0.03, 0.1, 0.3), (3, 1, 1 / 3)))


def errors(loss, contamination, seed):
    """The test error of the tuned model, and the least one on the grid."""
    X, Y, X_test, truth = study.curves(contamination, SHARE, seed)
    model = study.tuned(loss, X, Y)
    fixed = FunctionalRegressor(**model.best_params_, tol=1e-3, warm_start=True)
    on_grid = []
    for a, b, factor in GRID:
        fixed.set_params(loss__a=a, loss__b=b, lam=factor * model.best_params_["lam"])
        on_grid.append(nmse(truth, fixed.fit(X, Y).predict(X_test)))
    return nmse(truth, model.predict(X_test)), min(on_grid)


def main():
    given = options(__doc__)
    rows = []
    for contamination in study.CONTAMINATIONS:
        cells = []
        for loss in LOSSES.values():
            tuned, best = np.transpose(each(errors, [(loss, contamination, s) for s in SEEDS]))
            cells.append(f"{tuned.mean():.2g}; {tuned.sum() / best.sum():.2f}")
        rows.append(row(contamination, *cells))
    if given.write:
        publish("tuning.md", ["Contamination", *LOSSES], rows)


if __name__ == "__main__":
    main()
