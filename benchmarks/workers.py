"""One fit on two workers: its time beside the fit in memory, its memory, and its traffic."""

import multiprocessing
import time
from contextlib import contextmanager
from unittest.mock import patch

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


@contextmanager
def rounds_taken():
    """A list that gets the seconds, the blocks and the bytes of the sum of each round."""
    rounds, total = [], client_side._total

    def counted(parts):
        started = time.perf_counter()
        sums = total(parts)
        rounds.append((time.perf_counter() - started, len(parts), sums.pull.nbytes))
        return sums

    with patch.object(client_side, "_total", counted):
        yield rounds


def against_memory():
    """Both sides start with their data in memory."""
    X, Y = curves(1_000_000)
    whole, local, model = da.compute(X, Y), *(FunctionalRegressor(**MODEL) for _ in range(2))
    with two_workers("4GB") as cluster, Client(cluster) as client:
        held = client.persist([X, Y])
        wait(held)
        with rounds_taken() as full:
            times = [(timed(model, *held), timed(local, *whole)) for _ in range(2)]
        with rounds_taken() as empty:  # blocks so small that only their handling takes time
            model.fit(*(da.from_array(each[:10_000], chunks=(20, -1)) for each in whole))
    own, other = np.min(times, axis=0)
    yield row(
        "1,000,000 × 48 on two workers",
        f"{duration(own)}, {own / other:.2f}× the {duration(other)} in memory on one thread",
    )
    seconds, blocks, size = np.median(full, axis=0)
    work, handling = 2 * seconds / len(X), np.divide(*np.median(empty, axis=0)[:2])
    yield row("… rounds", f"{len(full) // 2} of {duration(seconds)}, over {blocks:.0f} blocks")
    yield row("… the coefficients, and each sum", f"{size / 1e3:.0f} kB")
    yield row("… w, one core's work for a curve in a round", f"{1e6 * work:.1f} µs")
    yield row("h, the handling of a block in a round, from 500 tiny ones", duration(handling))
    for n in (10**7, 10**8, 10**9):
        yield row(
            f"Projected for {n:,} curves: a round on 100 cores; the most cores that help",
            f"{duration(n * work / 100 + 100 * handling)}; {np.sqrt(n * work / handling):.0f}",
        )


def tight(results):
    """Runs in a process of its own, so that the peak is this client's."""
    model = FunctionalRegressor(**MODEL)
    with threadpool_limits(1), two_workers("1GB") as cluster, Client(cluster) as client:
        with rounds_taken() as rounds:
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
    each, blocks, _ = np.median(rounds, axis=0)
    yield row("3,000,000 × 48 on two workers of 1 GB each", f"{duration(seconds)}, gap {gap:.1e}")
    yield row("… the client's peak memory", f"{peak / 1e9:.2f} GB")
    yield row("… rounds", f"{len(rounds)} of {duration(each)}, over {blocks:.0f} blocks")
    yield row("… all traffic between the workers", f"{moved / 1e9:.1f} GB")


if __name__ == "__main__":
    given = options(__doc__)
    with threadpool_limits(1):
        rows = [*under_tight_memory(), *against_memory()]
    if given.write:
        publish("cluster.md", ["Workload", "Result"], rows)
