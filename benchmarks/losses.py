"""The fast solver against CVXPY on DTI with its gaps, for named losses and for random ones."""

import time
import warnings

import numpy as np
from common import duration, options, publish, real_data, row
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from convfor import (
    Ball,
    Box,
    FunctionalRegressor,
    Huber,
    Norm,
    Pinball,
    Scaled,
    SquaredNorm,
    TotalVariation,
    Trend,
    inf,
)

SETTINGS = {"lam": 1e-3, "tol": 1e-6}
CVXPY_ITERATIONS = 2000
SIZE = 0.05  # of a typical residual on DTI
SQUARE, TV = SquaredNorm(), TotalVariation()
NAMED = {
    "Berhu": SIZE * Norm(1) + (SQUARE | Ball(inf, SIZE)),
    "CVaR": Norm(inf) | 5 * Norm(1),
    "a sum, smooth": Huber(SIZE) + 0.1 * Norm(2),
    "a sum, not smooth": Norm(1) + Norm(inf),
    "total variation": SQUARE | 0.002 * TV,
    "fused lasso": SQUARE | (0.002 * TV + 0.02 * Norm(1)),
    "an offset": SQUARE | Trend(0),
    "a drift and spikes": Huber(SIZE) | Trend(1),
}


def random_function(rng, depth):
    """An expression whose terms are all of like size at a residual of SIZE."""
    p, share = rng.choice([1, 1.5, 2, 3, inf]), rng.uniform(0.1, 0.9)
    if depth == 0:
        atoms = [
            *(SQUARE / SIZE, Norm(p), Norm(p), Pinball(share), 0.05 * share * TV),
            *(Ball(p, share * SIZE), Box(-share * SIZE, 0.3 * SIZE), Trend(int(rng.integers(3)))),
        ]
        return atoms[rng.integers(len(atoms))]
    f, g = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))
    weighted = f.weighted(lambda theta: 1 + share * np.sin(5 * theta))
    slopes = Scaled(1, f, stretch=20).of_derivative()  # slopes are some 20 times the residuals
    choices = [f | g, f + g, f | g, f + g, share * f, SQUARE / SIZE | share * g, weighted, slopes]
    return choices[rng.integers(len(choices))]


def random_losses(count):
    rng = np.random.default_rng(0)
    while count:
        if (loss := random_function(rng, 3).simplify()).finite:
            count -= 1
            yield loss


def timed(loss, X, Y, **settings):
    started = time.process_time()
    model = FunctionalRegressor(loss, **SETTINGS, **settings).fit(X, Y)
    return time.process_time() - started, model


def race(loss, X, Y):
    """The seconds of one fit by each solver. CVXPY may be cut short, which only flatters it."""
    fast, ours = timed(loss, X, Y)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        slow, theirs = timed(loss, X, Y, solver="cvxpy", max_iter=CVXPY_ITERATIONS)
    assert ours.solver_ != "cvxpy"
    allowed = 2 * (ours.duality_gap_ + theirs.duality_gap_) + 1e-9
    np.testing.assert_allclose(ours.objective_, theirs.objective_, rtol=allowed, atol=1e-11)
    return fast, slow


def line(name, fast, slow):
    return row(name, duration(fast), duration(slow), f"{slow / fast:.3g}×")


def main():
    given = options(__doc__)
    if not (data := real_data(given.data)):
        return
    X, Y = (table[:70] for table in data["DTI"])
    warnings.simplefilter("error", ConvergenceWarning)
    race(NAMED["Berhu"], X[:10], Y[:10])  # imports are not timed
    rows = [
        line(f"{name}: `{loss!r}`", *np.min([race(loss, X, Y) for _ in range(3)], axis=0))
        for name, loss in NAMED.items()
    ]
    results = []
    for loss in random_losses(20):
        results.append(race(loss, X, Y))
        line(loss, *results[-1])
    results.sort(key=lambda seconds: seconds[1] / seconds[0])
    rows.append(line("random expressions: the lower median of 20", *results[9]))
    rows.append(line("random expressions: the worst of 20", *results[0]))
    if given.write:
        publish("gallery.md", ["Loss", "convfor", "CVXPY", "Speed-up"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
