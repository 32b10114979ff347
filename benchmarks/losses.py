"""solver="auto" against CVXPY on parts of DTI with gaps, for named losses and for random ones."""

import gc
import time
import warnings

import cvxpy as cp
import numpy as np
from common import duration, filled, options, publish, real_data, row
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
    from_cvxpy,
    inf,
)

TOL = 1e-6
PROBLEMS = [(6, 8, 1e-6), (20, 20, 1e-3), (20, 20, 1e-6), (70, 55, 1e-3)]
CVXPY_ITERATIONS = 500  # where it has lost by then; to cut it short only flatters it
SIZE = 0.05  # of a typical residual on DTI
SQUARE, TV = SquaredNorm(), TotalVariation()
NAMED = [
    SIZE * Norm(1) + (SQUARE | Ball(inf, SIZE)),
    Norm(inf) | 5 * Norm(1),
    Huber(SIZE) + 0.1 * Norm(2),
    Norm(1) + Norm(inf),
    SQUARE | 0.002 * TV,
    SQUARE | (0.002 * TV + 0.02 * Norm(1)),
    SQUARE | Trend(0),
    Huber(SIZE) | Trend(1),
    Pinball(0.9),
    TV.of_derivative(),
]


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
    gc.collect()  # or one fit would pay for the garbage of another
    started = time.process_time()
    model = FunctionalRegressor(loss, tol=TOL, **settings).fit(X, Y)
    return time.process_time() - started, model


def race(loss, X, Y, lam):
    """The seconds of one fit by each solver, and whether "auto" ended with CVXPY."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        own, ours = timed(loss, X, Y, lam=lam)
        limit = None if ours.solver_ == "cvxpy" else CVXPY_ITERATIONS
        other, theirs = timed(loss, X, Y, lam=lam, solver="cvxpy", max_iter=limit)
        if limit and other < own and theirs.duality_gap_ > TOL:
            other, theirs = timed(loss, X, Y, lam=lam, solver="cvxpy")
    assert ours.duality_gap_ <= max(TOL, theirs.duality_gap_)
    allowed = 2 * (ours.duality_gap_ + theirs.duality_gap_) + 1e-9
    np.testing.assert_allclose(ours.objective_, theirs.objective_, rtol=allowed, atol=1e-11)
    return own, other, ours.solver_ == "cvxpy"


def compared(X, curves, n, m, lam):
    """A row of the table: the times of "auto" over those of CVXPY, on n × m values."""
    Y, ratios, handed = curves[:n, np.linspace(0, 54, m).astype(int)], [], 0
    Y[np.random.default_rng(0).random(Y.shape) < 0.2] = np.nan
    for loss in [*NAMED, *random_losses(20)]:
        runs = [race(loss, X[:n], Y, lam)]
        while runs[0][0] > runs[0][1] and sum(run[0] for run in runs) < 0.5 and len(runs) < 3:
            runs.append(race(loss, X[:n], Y, lam))  # short times are noisy
        own, other, by_cvxpy = np.min(runs, axis=0)
        ratios, handed = [*ratios, own / other], handed + int(by_cvxpy)
        print(f"{own:6.2f} s {other:6.2f} s {own / other:5.2f} {loss!r:.70}")
    figures = (f"{ratio:.2f}" for ratio in np.quantile(ratios, [0, 0.5, 1]))
    return row(f"{n} × {m}", f"1e{np.log10(lam):.0f}", *figures, handed)


def linear_maps(X, curves):
    """Rows for the losses by ``of`` and ``from_cvxpy``, on 70 curves: complete, and with gaps."""
    complete = filled(curves[:70])
    whitening = SIZE * np.linalg.inv(np.linalg.cholesky(np.cov(complete.T)))
    running_sum = np.tri(55) / 55
    losses = {
        "Mahalanobis": SQUARE.of(whitening),
        "Its Huber form": Huber(SIZE).of(whitening),
        "Cramér": SQUARE.of(running_sum),
        "Wasserstein": Norm(1).of(running_sum),
        "Declared Huber": from_cvxpy(lambda r, mu: mu @ cp.huber(r, SIZE) / 2),
        "Declared log-cosh": from_cvxpy(lambda r, mu: mu @ (cp.logistic(2 * r) - r - np.log(2))),
        "Declared power 1.5": from_cvxpy(lambda r, mu: mu @ cp.abs(r) ** 1.5),
        "Declared censored square": from_cvxpy(
            lambda r, mu, y: mu @ cp.pos(r) ** 2 + (mu * (y < 0.6)) @ cp.neg(r) ** 2
        ),
    }
    for name, loss in losses.items():
        cells = []
        for Y in (complete, curves[:70]):
            seconds, ours = timed(loss, X[:70], Y)
            reference_seconds, theirs = timed(loss, X[:70], Y, solver="cvxpy")
            np.testing.assert_allclose(ours.objective_, theirs.objective_, rtol=2 * TOL)
            cells.append(f"{duration(seconds)}, {reference_seconds / seconds:.0f}×")
        yield row(name, *cells)


def main():
    given = options(
        __doc__,
        maps="only the losses of a matrix, and declared ones",
        mixed="only the other losses",
    )
    if not (data := real_data(given.data)):
        return
    X, Y = data["DTI"]
    timed(SQUARE, X[:10], Y[:10], solver="cvxpy")  # imports are not timed
    gc.freeze()
    if not given.mixed:
        rows = list(linear_maps(X, Y))
        if given.write:
            publish("losses.md", ["Loss", "Complete", "With its gaps"], rows, "maps")
    if given.maps:
        return
    rows = [compared(X, Y, *problem) for problem in PROBLEMS]
    if given.write:
        publish("solvers.md", ["Values", "λ", "Best", "Median", "Worst", "Handed over"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
