"""One fit on two workers: its time beside the fit in memory, its memory, and its traffic."""

import multiprocessing
import time

import dask.array as da
import numpy as np
from common import duration, options, publish, row
from distributed import Client, LocalCluster, wait
from threadpoolctl import threadpool_limits

from convfor import FunctionalRegressor, Huber
from convfor.cluster import rounds as client_side

HOURS, CHUNK = np.linspace(0, 1, 48), 25_000
MODEL = {"loss": Huber(0.1), "lam": 1e-6, "gamma": 0.1, "output_gamma": 100, "n_components": 100}


def inputs(block_id):
    return np.random.default_rng([0, block_id[0]]).uniform(-1, 1, (CHUNK, 6))


def loads(X, block_id):
    """Two peaks that grow and move with the inputs, with noise 0.1 and 5 % bad points."""
    rng, x = np.random.default_rng([1, block_id[0]]), X.T[..., None]
    morning = (1 + x[0] / 2) * np.exp(-(((HOURS - 0.3 - 0.03 * x[1]) / 0.1) ** 2))
    evening = (2 + x[2] * x[3]) * np.exp(-(((HOURS - 0.75 - 0.03 * x[4]) / 0.1) ** 2))
    Y = 1 + x[5] / 3 + morning + evening + rng.normal(0, 0.1, (CHUNK, 48))
    return np.where(rng.random(Y.shape) < 0.05, rng.uniform(-4, 4, Y.shape), Y)


def curves(n):
    chunks, meta = (CHUNK,) * (n // CHUNK), np.empty((0, 0))
    X = da.map_blocks(inputs, chunks=(chunks, (6,)), meta=meta)
    return X, X.map_blocks(loads, chunks=(chunks, (48,)), meta=meta)


def two_workers(memory):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    return LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=memory, **local)


def timed(model, X, Y):
    started = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - started


def against_memory():
    """Both sides start with their data in memory."""
    X, Y = curves(1_000_000)
    whole, local, model = da.compute(X, Y), *(FunctionalRegressor(**MODEL) for _ in range(2))
    with two_workers("4GB") as cluster, Client(cluster) as client:
        held = client.persist([X, Y])
        wait(held)
        times = [(timed(model, *held), timed(local, *whole)) for _ in range(2)]
    own, other = np.min(times, axis=0)
    yield row(
        "1,000,000 × 48 on two workers",
        f"{duration(own)}, {own / other:.2f}× the {duration(other)} in memory on one thread",
    )


def tight(results):
    """Runs in a process of its own, so that the peak is this client's."""
    rounds, total = [], client_side._total

    def counted(parts):
        started = time.perf_counter()
        sums = total(parts)
        rounds.append((time.perf_counter() - started, len(parts), sums.pull.nbytes))
        return sums

    client_side._total = counted
    model = FunctionalRegressor(**MODEL)
    with threadpool_limits(1), two_workers("1GB") as cluster, Client(cluster) as client:
        seconds = timed(model, *curves(3_000_000))
        moved = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    with open("/proc/self/status") as status:
        peak = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    results.put((seconds, model.duality_gap_, peak, rounds, sum(moved.values())))


def under_tight_memory():
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    process = context.Process(target=tight, args=[results])
    process.start()
    process.join()
    seconds, gap, peak, rounds, moved = results.get(timeout=1)
    each, blocks, size = np.median(rounds, axis=0)
    yield row("3,000,000 × 48 on two workers of 1 GB each", f"{duration(seconds)}, gap {gap:.1e}")
    yield row("… the client's peak memory", f"{peak / 1e9:.2f} GB")
    yield row("… rounds", f"{len(rounds)} of {duration(each)}, each over {blocks:.0f} blocks")
    yield row("… coefficients out, and sums back, in a round", f"{size / 1e3:.0f} kB each")
    yield row("… all traffic between the workers", f"{moved / 1e6:.0f} MB")


if __name__ == "__main__":
    given = options(__doc__)
    with threadpool_limits(1):
        rows = [*against_memory(), *under_tight_memory()]
    if given.write:
        publish("cluster.md", ["Workload", "Result"], rows)
