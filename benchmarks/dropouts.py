"""The share of dropouts to zero that is found, by their length, their number and their hours."""

import itertools

import numpy as np
from common import each, options, publish, real_tables, row
from faults import flagged, untuned
from scenarios import awkward

DAYS = 150
LENGTHS = {"2 points": lambda m: 2, "3 points": lambda m: 3, "a quarter": lambda m: m // 4}
NUMBERS = (2, round(0.15 * DAYS), round(0.4 * DAYS))


def found(X, Y, own, length, number, shared):
    """Dropouts lie by day: where the median curve is above a fifth of its peak."""
    rng, locations = np.random.default_rng([length, number, shared]), None
    if own:  # three quarters of the points, each a little off the grid
        columns = np.sort(rng.random(Y.shape).argsort(axis=1)[:, : 3 * Y.shape[1] // 4], axis=1)
        Y = np.take_along_axis(Y, columns, axis=1)
        locations = columns + rng.uniform(-0.3, 0.3, Y.shape)
    typical, spoiled = np.nanmedian(Y, axis=0), Y.copy()
    day = np.flatnonzero(typical > typical.max() / 5)
    for i in rng.choice(len(Y), number, replace=False):
        first = day[len(day) // 3] if shared else rng.integers(day[0], day[-1] - length + 2)
        spoiled[i, first : first + length] *= 0
    return flagged(untuned(X, spoiled, locations)[0])[(spoiled == 0) & (Y > 0)].mean()


def cells(X, Y, own):
    """For each length, the percentages by number, at the same hour and then at any."""
    for length in LENGTHS.values():
        grid = itertools.product((True, False), NUMBERS)
        table = X[:DAYS], np.array(Y[:DAYS], float), own, length(Y.shape[1])
        shares = np.reshape(each(found, [(*table, n, same) for same, n in grid]), (2, -1))
        yield "; ".join(" ".join(f"{100 * share:.0f}" for share in part) for part in shares)


if __name__ == "__main__":
    given = options(__doc__)
    tables = real_tables(given.data, ("adelaide", "air", "bike"))
    sets = [(f"`{k}`", *t, own) for k, t in tables.items() for own in range(1 + (k != "bike"))]
    nights = awkward("nights", DAYS, np.random.default_rng(0), m=48)[:2]
    lines = [
        row(name + ", own locations" * own, *cells(X, Y, own))
        for name, X, Y, own in [*sets, ("nights", *nights, False), ("nights", *nights, True)]
    ]
    if given.write and tables:
        publish("noise.md", ["Data", *LENGTHS], lines, "dropouts")
