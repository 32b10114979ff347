"""`FunctionalRegressorCV()` on real tables, as they come, against four tuned peers."""

import numpy as np
import pandas as pd
from common import (
    DAILY,
    each,
    geometric,
    held_out_splits,
    last_quarter,
    one_hot,
    options,
    publish,
    real_tables,
    row,
)
from peers import PEERS, standardised
from release import released

from convfor import FunctionalRegressorCV
from convfor.datasets import load_solar


def as_table(X, Y, X_new, **settings):
    return FunctionalRegressorCV(**settings).fit(X, Y).predict(X_new)


def as_array(X, Y, X_new):
    X, X_new = np.split(one_hot(pd.concat([X, X_new])), [len(X)])
    return as_table(X, Y.to_numpy(), X_new)


def version_01(X, Y, X_new):
    X, X_new = standardised(X, X_new)
    code = "FunctionalRegressorCV().fit(X, Y).predict(X_new)"
    return released(code, X=X, Y=Y.to_numpy(), X_new=X_new)


def error(model, X, Y, splits):
    """The test MSE, pooled over the splits."""
    residuals = [
        model(X.iloc[train], Y.iloc[train], X.iloc[test]) - Y.iloc[test].to_numpy()
        for train, test in splits
    ]
    return np.nanmean(np.concatenate(residuals) ** 2)


def with_irrelevant_curves(X, count=10, m=24):
    """The table and some random walks, in units from 0.01 to 100."""
    rng = np.random.default_rng(0)
    walks = {
        f"walk {k}": pd.DataFrame(unit * rng.normal(size=(len(X), m)).cumsum(axis=1), X.index)
        for k, unit in enumerate(np.logspace(-2, 2, count))
    }
    return pd.concat([X, pd.concat(walks, axis=1).rename(columns=str, level=1)], axis=1)


def solar():
    X, Y = load_solar()
    days = Y.notna().any(axis=1)
    return pd.concat({"irradiance": X[days]}, axis=1), Y[days]


def against_peers(name, X, Y):
    """The errors of the table and of the array, and then those of the peers."""
    splits = held_out_splits(name, len(X))
    return [error(model, X, Y, splits) for model in (as_table, as_array, *PEERS.values())]


def forwards(X, Y):
    return np.divide(
        *(error(model, X, Y, last_quarter(len(X))) for model in (as_table, version_01))
    )


def peer_rows(errors):
    for name, (table, array, *peers) in errors.items():
        ratios = (f"{value / min(peers):.2f}" for value in (table, array, *peers))
        yield row(f"`{name}`", f"{min(peers):.4g}", *ratios)


def target_rows(tables, errors):
    ratios = {name: np.divide(own[:2], min(own[2:])) for name, own in errors.items()}
    table, array = np.transpose([ratios[name] for name in tables])
    for words, target, values in (
        ("The five sets as DataFrames", "≤ 0.93; ≤ 1.05", table),
        ("The same as unscaled, one-hot arrays", "≤ 1.03; ≤ 1.3", array),
    ):
        yield row(
            f"{words}: geometric mean; worst", target, f"{geometric(values)}; {max(values):.3f}"
        )
    yield row("The solar data", "≤ 1.0", f"{ratios['solar'][0]:.3f}")
    for name, ratio in zip(DAILY, each(forwards, [tables[name] for name in DAILY]), strict=True):
        words = f"The last quarter of `{name}`, over version 0.1 on standardised X"
        yield row(words, "≤ 1.05", f"{ratio:.3f}")
    X, Y = tables["bike"]
    noisy = error(as_table, with_irrelevant_curves(X), Y, held_out_splits("bike", len(X)))
    words = "`bike` with ten irrelevant input curves, over the error without them"
    yield row(words, "≤ 1.1", f"{noisy / errors['bike'][0]:.3f}")


if __name__ == "__main__":
    given = options(__doc__)
    tables = real_tables(given.data)
    cases = tables | {"solar": solar()}
    errors = dict(zip(cases, each(against_peers, [(k, *t) for k, t in cases.items()]), strict=True))
    by_set = list(peer_rows(errors))
    targets = list(target_rows(tables, errors)) if tables else []
    if given.write and tables:
        header = ["Data", "Best peer's MSE", "convfor", "convfor, as an array", *PEERS]
        publish("accuracy.md", header, by_set)
        publish("accuracy.md", ["Measure", "Target", "Measured"], targets, "targets")
