"""Fits on two workers: the self-tuning model under tight memory, and a plain fit's speed."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import dask.array as da
import numpy as np
from common import options, percent, publish, row
from distributed import Client, LocalCluster, wait
from threadpoolctl import threadpool_limits

from convfor import FunctionalRegressor, FunctionalRegressorCV, Huber

HOURS, CHUNK, NOISE = np.linspace(0, 1, 48), 25_000, 0.1
MODEL = {"loss": Huber(0.1), "lam": 1e-6, "gamma": 0.1, "output_gamma": 100, "n_components": 100}


def inputs(block_id):
    return np.random.default_rng([0, block_id[0]]).uniform(-1, 1, (CHUNK, 6))


def truth(X):
    """Two peaks that grow and move with the inputs."""
    x = X.T[..., None]
    morning = (1 + x[0] / 2) * np.exp(-(((HOURS - 0.3 - 0.03 * x[1]) / 0.1) ** 2))
    evening = (2 + x[2] * x[3]) * np.exp(-(((HOURS - 0.75 - 0.03 * x[4]) / 0.1) ** 2))
    return 1 + x[5] / 3 + morning + evening


def loads(X, block_id):
    """With noise, spikes at 5 % of the points, and eight values of −999 in 5 % of the curves."""
    rng = np.random.default_rng([1, block_id[0]])
    Y = truth(X) + rng.normal(0, NOISE, (CHUNK, 48))
    Y = np.where(rng.random(Y.shape) < 0.05, rng.uniform(-4, 4, Y.shape), Y)
    into = np.arange(48) - rng.integers(41, size=(CHUNK, 1))
    return np.where((rng.random((CHUNK, 1)) < 0.05) & (into >= 0) & (into < 8), -999, Y)


def curves(n):
    chunks, meta = (CHUNK,) * (n // CHUNK), np.empty((0, 0))
    X = da.map_blocks(inputs, chunks=(chunks, (6,)), meta=meta)
    return X, X.map_blocks(loads, chunks=(chunks, (48,)), meta=meta)


def two_workers(memory):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    return LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=memory, **local)


def timed(client, model, X, Y):
    """The processor time of a fit, on the client and the workers together."""

    def busy():
        return time.process_time() + sum(client.run(time.process_time).values())

    started = busy()
    model.fit(X, Y)
    return busy() - started


def peak_memory():
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def main_job(n):
    """Runs in a process of its own, so that the peak is this client's."""
    (X, Y), rng, model = curves(n), np.random.default_rng(2), FunctionalRegressorCV()
    new = rng.uniform(-1, 1, (20_000, 6))
    noisy, last = truth(new) + rng.normal(0, NOISE, (len(new), 48)), slice(-CHUNK, None)
    with threadpool_limits(1), two_workers("1GB") as cluster, Client(cluster) as client:
        seconds = timed(client, model, X, Y)
        lower, upper = da.compute(*model.predict_band(da.from_array(new, chunks=(5000, 6))))
        flagged = (model.outlier_curves_[:, None] | model.outlier_points_)[last].compute()
        off = np.abs(Y[last].compute() - truth(X[last].compute())) / NOISE
        peaks = peak_memory(), max(client.run(peak_memory).values())
        small = FunctionalRegressorCV().fit(*da.compute(X[:30_000], Y[:30_000]))
    ours, theirs = (np.mean((each.predict(new) - truth(new)) ** 2) for each in (model, small))
    held = ((lower <= noisy) & (noisy <= upper)).all(axis=1).mean()
    return [
        row("Processor time of the fit, in all", f"{seconds / 60:.1f} min"),
        row("Rank; rounds", f"{model.n_components_}; {model.n_iter_}"),
        row(
            "Peak memory of the client; of a worker", "; ".join(f"{p / 1e9:.2f} GB" for p in peaks)
        ),
        row("Squared error, over that of a fit in memory to 30,000 curves", f"{ours / theirs:.2f}"),
        row("New curves inside the 90 % band", percent(held)),
        row(
            "Flagged in the last block: values off by over 6 σ; by under 3 σ",
            f"{percent(flagged[off > 6].mean())}; {percent(flagged[off < 3].mean())}",
        ),
    ]


def against_memory():
    """Both sides start with their data in memory."""
    X, Y = curves(1_000_000)
    whole, model = da.compute(X, Y), FunctionalRegressor(**MODEL)
    with threadpool_limits(1), two_workers("4GB") as cluster, Client(cluster) as client:
        wait(held := client.persist([X, Y]))
        own, other = timed(client, model, *held), timed(client, model, *whole)
    return row(
        "Processor time of `Huber(0.1)` at rank 100 on 1,000,000 curves, over that in memory",
        f"{own / other:.2f}",
    )


if __name__ == "__main__":
    given = options(__doc__)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        rows = process.submit(main_job, 3_000_000).result()
    rows.append(against_memory())
    if given.write:
        publish("cluster.md", ["Measure", "Result"], rows)
