"""Time and memory of whole `fit` calls, on one thread, against baselines in the same run."""

import multiprocessing
import resource
import sys
import tracemalloc
from functools import partial

import numpy as np
from common import (
    duration,
    options,
    publish,
    race,
    real_data,
    real_tables,
    row,
)
from peers import filled, standardised
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from convfor import (
    Ball,
    EpsilonInsensitive,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Norm,
    Pinball,
    inf,
)
from convfor.datasets import add_global_outliers, add_local_outliers, make_curves
from convfor.metrics import nmse

DTI = {"gamma": 1.25, "output_gamma": 100}
SYNTHETIC = FunctionalRegressor(Huber(0.05), gamma=0.01, output_gamma=100, lam=1e-5)
LARGE = FunctionalRegressor(Huber(0.1), gamma=0.002, output_gamma=200, lam=1e-7)


def curves(n, m, noise=0.1):
    """Training curves with 10 % bad points, and 1,000 noise-free test curves."""
    X, Y = make_curves(n + 1000, m, random_state=0)
    noisy = Y[:n] + np.random.default_rng(1).normal(0, noise, (n, m))
    return X[:n], add_local_outliers(noisy, random_state=2)[0], X[n:], Y[n:]


def large(**settings):
    return clone(LARGE).set_params(**settings)


def times(model, baseline, X, Y, rounds):
    return race(*(partial(each.fit, X, Y) for each in (model, baseline)), rounds=rounds)


def speed_up(name, model, solver, X, Y, rounds=5):
    baseline = clone(model).set_params(solver=solver)
    own, other = times(model, baseline, X, Y, rounds)
    return other / own, (
        name,
        duration(own),
        f"{solver} {duration(other)}",
        f"{other / own:.0f}× faster",
    )


def cost(name, model, baseline, label, X, Y, rounds=5):
    return compared(name, label, *times(model, baseline, X, Y, rounds))


def compared(name, label, own, other):
    return row(name, duration(own), f"{label} {duration(other)}", f"{own / other:.2f}× the time")


def against_fista(data):
    cases = []
    if data:
        X, Y = data["DTI"][0][:70], filled(data["DTI"][1])[:70]
        for loss in (
            Huber(0.03),
            Huber(0.03, 2),
            EpsilonInsensitive(0.04),
            EpsilonInsensitive(0.04, 2),
        ):
            cases.append(
                (f"DTI 70 × 55, {loss!r}", FunctionalRegressor(loss, lam=1e-5, **DTI), X, Y, 30)
            )
        model = FunctionalRegressor(Huber(0.1), gamma=0.005, output_gamma=300, lam=1e-4)
        cases.append((f"Lip 32 × 641, {model.loss!r}", model, *data["lip"], 10))
    cases.append(
        (f"Synthetic 1,000 × 200, {SYNTHETIC.loss!r}", SYNTHETIC, *curves(1000, 200, 0)[:2], 3)
    )
    ratios = []
    for name, model, X, Y, rounds in cases:
        plain = clone(model).set_params(fit_intercept=False)  # the paper's model has none
        ratio, cells = speed_up(name, plain, "fista", X, Y, rounds)
        ratios.append(ratio)
        yield row(*cells)
    yield row(
        "**Geometric mean of the rows above**",
        "",
        "",
        f"**{np.exp(np.log(ratios).mean()):.0f}× faster**",
    )


def against_cvxpy(data):
    if not data:
        return
    X, Y = data["DTI"][0], filled(data["DTI"][1])
    for family in (Huber, EpsilonInsensitive):
        models = {p: FunctionalRegressor(family(0.03, p), **DTI) for p in (1.1, 1.5, 3, 10, inf)}
        name = f"DTI 30 × 20, {family.__name__}(0.03, p), worst of five p: "
        yield row(
            *min(
                speed_up(f"{name}{p}", m, "cvxpy", X[:30], Y[:30, :20]) for p, m in models.items()
            )[1]
        )
    for loss in (Norm(1), Pinball(0.9), Norm(1) | Ball(inf, 0.04)):
        model = FunctionalRegressor(loss, tol=1e-6, **DTI)
        yield row(
            *speed_up(f"DTI 70 × 55, {loss!r}, gap 1e-6", model, "cvxpy", X[:70], Y[:70], 2)[1]
        )


def search():
    X, Y = curves(100, 100)[:2]
    Y = add_global_outliers(Y, random_state=3)[0]
    fista = clone(SYNTHETIC).set_params(solver="fista")
    yield cost(
        "`FunctionalRegressorCV()`, 100 × 100",
        FunctionalRegressorCV(),
        fista,
        "one fista fit",
        X,
        Y,
    )


def updating():
    X, Y = curves(30_007, 48)[:2]
    fit = partial((model := FunctionalRegressorCV()).fit, X[:-7], Y[:-7])
    fitting, adding = race(fit, partial(model.update, X[-7:], Y[-7:]), rounds=3)
    yield compared("`update` with 7 rows, at 30,000 × 48", "the whole fit", adding, fitting)


def on_real_tables(tables):
    for name, (X, Y) in tables.items():
        Z, complete = standardised(X, X)[0], filled(Y)
        grid = {"gamma": np.logspace(-3, 0, 7) * 10 / Z.shape[1], "alpha": np.logspace(-5, 2, 8)}
        peer = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=5)
        fits = partial(FunctionalRegressorCV().fit, X, Y), partial(peer.fit, Z, complete)
        label = f"`{name}`, `FunctionalRegressorCV()`"
        yield compared(label, "GridSearchCV(KernelRidge)", *race(*fits, rounds=3))
        if name == "adelaide":
            model = FunctionalRegressor(Huber(0.15), lam=1e-6, gamma=0.003, output_gamma=500)
            ridge = KernelRidge(alpha=len(Z) * 1e-6, kernel="rbf", gamma=0.003)
            scaled = (complete - complete.mean(axis=0)) / complete.std()
            yield cost(
                "`adelaide`, standardised, Huber(0.15)", model, ridge, "KernelRidge", Z, scaled
            )


def against_ridge():
    X, Y = curves(2000, 200)[:2]
    noisy = X + np.random.default_rng(2).normal(0, 0.05, X.shape)
    for kernel, inputs, note in (
        ("rbf", noisy, "noise 0.05 on X"),
        ("laplacian", noisy, "the same with a Laplacian kernel"),
        ("rbf", X, "X of rank 4"),
    ):
        ridge = KernelRidge(alpha=2000 * LARGE.lam, kernel=kernel, gamma=LARGE.gamma)
        yield cost(f"2,000 × 200, {note}", large(kernel=kernel), ridge, "KernelRidge", inputs, Y)

    X, Y, X_test, Y_test = curves(100_000, 100)
    model = large(n_components=300)
    ridge = make_pipeline(Nystroem(gamma=0.002, n_components=300, random_state=0), Ridge(1e-2))
    yield cost("100,000 × 100, `n_components=300`", model, ridge, "Nystroem + Ridge", X, Y, 3)
    own = nmse(Y_test, model.predict(X_test))
    other = min(
        nmse(Y_test, ridge.set_params(ridge__alpha=a).fit(X, Y).predict(X_test))
        for a in (1e-2, 1, 100)
    )
    yield row(
        "… its error", f"{own:.1e}", f"best of three α {other:.1e}", f"{own / other:.3f}× the error"
    )
    yield row("… its peak memory, whole process", process_peak(fit_many), "", "")

    def with_threads(count):
        with threadpool_limits(count):
            model.fit(X, Y)

    two, one = race(partial(with_threads, 2), partial(with_threads, 1), rounds=3)
    yield row(
        "… on two cores", duration(two), f"one core {duration(one)}", f"{one / two:.2f}× faster"
    )


def fit_many():
    large(n_components=300).fit(*curves(100_000, 100)[:2])


def fit_ragged():
    X, Y = curves(2000, 1000)[:2]
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 1000, (2000, 30))
    locations = (columns + rng.uniform(-0.01, 0.01, columns.shape)) / 999
    large().fit(X, np.take_along_axis(Y, columns, 1), locations=locations)


def ragged():
    yield row(
        "2,000 curves at 60,000 different locations: peak memory", process_peak(fit_ragged), "", ""
    )


def own_peak(job):
    job()
    if sys.platform == "linux":  # there, ru_maxrss starts from the parent's
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def process_peak(job):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return f"{pool.apply(own_peak, [job]) / 1e9:.2f} GB"


def scaling():
    for name, shapes, ranks in (
        ("10,000 → 100,000 curves of 100 points", [(10_000, 100), (100_000, 100)], {}),
        (
            "1,000 → 10,000 points on 1,000 curves",
            [(1000, 1000), (1000, 10_000)],
            {"n_output_components": 60},
        ),
    ):
        fits = [
            partial(large(n_components=300, **ranks).fit, *curves(*shape)[:2]) for shape in shapes
        ]
        (small, big), peaks = race(*fits, rounds=3), []
        for fit in fits:
            tracemalloc.start()
            fit()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        growth = f"{big / small:.1f}× the time, {peaks[1] / peaks[0]:.1f}× the memory"
        yield row(f"{name}, rank 300", duration(big), f"the smaller {duration(small)}", growth)


if __name__ == "__main__":
    given = options(__doc__)
    data = real_data(given.data)
    with threadpool_limits(1):
        parts = (
            on_real_tables(real_tables(given.data, ("bike", "adelaide"))),
            against_ridge(),
            against_fista(data),
            against_cvxpy(data),
            search(),
            updating(),
            scaling(),
            ragged(),
        )
        rows = [line for part in parts for line in part]
    if given.write:
        publish("performance.md", ["Workload", "convfor", "Baseline", "Ratio"], rows)
