"""Twenty values of λ on `adelaide`: a path, over the hardest of the single fits."""

import time
from functools import partial

import numpy as np
from common import options, publish, real_tables, row
from peers import filled, standardised
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from convfor import FunctionalRegressor, Huber, SquaredNorm


def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def compared(loss, X, Y, lams, **widths):
    model = FunctionalRegressor(loss, **widths)
    fits = [partial(clone(model).set_params(lam=lam).fit, X, Y) for lam in lams[-4:]]
    calls = partial(model.path, X, Y, lams), max(fits, key=seconds)  # the small λ are hardest
    path, hardest = np.min([[seconds(call) for call in calls] for _ in range(2)], axis=0)
    return f"{path / hardest:.1f}×"


def main():
    given, rows = options(__doc__), []
    for X, Y in real_tables(given.data, ["adelaide"]).values():
        values = filled(Y) - filled(Y).mean(axis=0)
        for name, inputs, widths in (
            ("the defaults", X, {}),
            ("of full rank", standardised(X, X)[0], {"gamma": 0.003, "output_gamma": 500}),
        ):
            for least in (-6, -8):
                lams, losses = np.logspace(-2, least, 20), (SquaredNorm(), Huber(0.15))
                ratios = [
                    compared(f, inputs, values / values.std(), lams, **widths) for f in losses
                ]
                rows.append(row(name, f"1e{least}", *ratios))
    if given.write and rows:
        publish("performance.md", ["Kernels", "Least λ", "Square", "Huber"], rows, "paths")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
