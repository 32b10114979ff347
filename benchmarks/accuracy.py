"""`FunctionalRegressorCV()` on thirteen real tables, as they come, against four tuned peers."""

import numpy as np
import pandas as pd
from common import (
    MORE_TABLES,
    TABLES,
    each,
    geometric,
    held_out_splits,
    one_hot,
    options,
    publish,
    real_groups,
    real_tables,
    row,
)
from peers import PEERS, RECORDED

from convfor import FunctionalRegressorCV


def as_table(X, Y, X_new, groups=None):
    return FunctionalRegressorCV().fit(X, Y, groups=groups).predict(X_new)


def as_array(X, Y, X_new, groups=None):
    X, X_new = np.split(one_hot(pd.concat([X, X_new])), [len(X)])
    return as_table(X, Y.to_numpy(), X_new, groups)


def error(model, name, X, Y, groups):
    """The test MSE, pooled over the splits. Of all the models, convfor alone takes groups."""
    residuals = []
    for train, test in held_out_splits(name, len(X), groups):
        told = {} if groups is None or model in PEERS.values() else {"groups": groups[train]}
        predicted = model(X.iloc[train], Y.iloc[train], X.iloc[test], **told)
        residuals.append(predicted - Y.iloc[test].to_numpy())
    return np.nanmean(np.concatenate(residuals) ** 2)


def with_irrelevant_curves(X, count=10, m=24):
    """The table and some random walks, in units from 0.01 to 100."""
    rng = np.random.default_rng(0)
    walks = {
        f"walk {k}": pd.DataFrame(unit * rng.normal(size=(len(X), m)).cumsum(axis=1), X.index)
        for k, unit in enumerate(np.logspace(-2, 2, count))
    }
    return pd.concat([X, pd.concat(walks, axis=1).rename(columns=str, level=1)], axis=1)


def measured(name, X, Y, groups, refit):
    """The best peer; and the errors of the table and the array over its, and over RidgeCV's."""
    errors = [error(p, name, X, Y, groups) for p in PEERS.values()] if refit else RECORDED[name]
    peers = dict(zip(PEERS, errors, strict=True))
    table, array = (error(model, name, X, Y, groups) for model in (as_table, as_array))
    best = min(peers, key=peers.get)
    ratios = table / peers[best], array / peers[best], table / peers["RidgeCV"]
    return f"{best}, {peers[best]:.4g}", ratios


def main():
    given = options(__doc__, peers="fit the peers again, in place of their recorded errors")
    if not (tables := real_tables(given.data, TABLES + MORE_TABLES)):
        return
    cases = [(k, *table, real_groups(given.data, k), given.peers) for k, table in tables.items()]
    bests, ratios = zip(*each(measured, cases), strict=True)
    rows = [
        row(f"`{name}`", best, *(f"{ratio:.2f}" for ratio in own))
        for name, best, own in zip(tables, bests, ratios, strict=True)
    ]
    rows.append(row("Geometric mean", "", *map(geometric, np.transpose(ratios))))
    rows.append(row("Worst", "", *(f"{ratio:.3f}" for ratio in np.max(ratios, axis=0))))
    for names, own in zip((TABLES, MORE_TABLES), np.split(np.array(ratios), [5]), strict=True):
        print(f"Geometric mean from {names[0]} to {names[-1]}: {geometric(own[:, 0])}")
    X, Y = tables["bike"]
    noisy, plain = each(
        error, [(as_table, "bike", x, Y, None) for x in (with_irrelevant_curves(X), X)]
    )
    print(f"Ten irrelevant input curves multiply the error on bike by {noisy / plain:.3f}.")
    if given.write:
        header = ["Data", "Best peer, and its MSE", "convfor", "As an array", "Over `RidgeCV`"]
        publish("accuracy.md", header, rows)


if __name__ == "__main__":
    main()
