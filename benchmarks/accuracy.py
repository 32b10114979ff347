"""`FunctionalRegressorCV()` on thirteen real tables, as they come, against four tuned peers."""

import numpy as np
from common import (
    MORE_TABLES,
    TABLES,
    each,
    geometric,
    held_out_splits,
    options,
    publish,
    real_groups,
    real_tables,
    row,
)
from peers import PEERS, RECORDED

from convfor import FunctionalRegressorCV


def default_fit(X, Y, X_new, groups=None):
    return FunctionalRegressorCV().fit(X, Y, groups=groups).predict(X_new)


def error(model, name, X, Y, groups):
    """The test MSE, pooled over the splits. Of all the models, convfor alone takes groups."""
    residuals = []
    for train, test in held_out_splits(name, len(X), groups):
        told = {} if groups is None or model in PEERS.values() else {"groups": groups[train]}
        predicted = model(X.iloc[train], Y.iloc[train], X.iloc[test], **told)
        residuals.append(predicted - Y.iloc[test].to_numpy())
    return np.nanmean(np.concatenate(residuals) ** 2)


def measured(name, X, Y, groups, refit):
    """The best peer; and convfor's error over its, and over RidgeCV's."""
    errors = [error(p, name, X, Y, groups) for p in PEERS.values()] if refit else RECORDED[name]
    peers = dict(zip(PEERS, errors, strict=True))
    own, best = error(default_fit, name, X, Y, groups), min(peers, key=peers.get)
    return f"{best}, {peers[best]:.4g}", (own / peers[best], own / peers["RidgeCV"])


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
    if given.write:
        header = ["Data", "Best peer, and its MSE", "convfor over it", "Over `RidgeCV`"]
        publish("accuracy.md", header, rows)


if __name__ == "__main__":
    main()
