"""The variables of an input table: curves, scalars and categories, named or guessed."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from convfor.numerics import Array, running_median, standardiser

_SHORTEST_CURVE = 6


@dataclass(frozen=True)
class Variable:
    """One variable, and the columns that hold it in the encoded X."""

    name: Hashable
    columns: tuple[int, ...]
    levels: tuple[Hashable, ...] | None = None  # of a category, one for each column
    locations: tuple[float, ...] | None = None  # of an input curve, one for each column
    boolean: bool = False  # its one column holds 0 for False and 1 for True


def in_order(variable: Variable) -> Array:
    """A variable's columns, in order of location if it has any."""
    columns = np.array(variable.columns)
    return columns[np.argsort(variable.locations, kind="stable")] if variable.locations else columns


def guess_from_values(X: Array, given: tuple[Variable, ...]) -> list[tuple[Variable, ...]]:
    """Ways to read the columns: as one curve, or as variables with units of their own."""
    width = X.shape[1]
    alone = np.zeros(width, dtype=bool)
    alone[[v.columns[0] for v in given if len(v.columns) == 1 and not v.levels]] = True
    runs = np.split(np.arange(width), 1 + np.flatnonzero(~(_continues(X) & alone[1:] & alone[:-1])))
    curves = [_spanning(run[0], run[-1] + 1) for run in runs if len(run) >= _SHORTEST_CURVE]
    taken = {column for curve in curves for column in curve.columns}
    others = [v for v in given if v.columns[0] not in taken]
    variables = tuple(_with_categories(X, sorted(curves + others, key=lambda v: v.columns[0])))
    if len(variables) == 1 or width < _SHORTEST_CURVE or not alone.all():
        return [variables]
    return [(_spanning(0, width),), variables]


def _spanning(start: int, stop: int) -> Variable:
    columns = range(start, stop)
    return Variable(columns, tuple(columns))


def _continues(X: Array) -> Array:
    """Whether each column goes on to the next as the values of one curve do."""
    centre, factors = standardiser(X)
    unit, norms = (X - centre) * factors, X.std(axis=0) * (factors > 0)
    step = 1 - np.mean(unit[:, 1:] * unit[:, :-1], axis=0)  # one less the correlation
    usual = running_median(step, 7) if len(step) else step
    alike = np.maximum(norms[1:], norms[:-1]) <= 4 * np.minimum(norms[1:], norms[:-1])
    return alike & (step < 0.8) & (step < 4 * usual + 0.1)


def _with_categories(X: Array, variables: list[Variable]) -> list[Variable]:
    """Join neighbouring columns of zeros and ones that have a single 1 in each row."""
    binary, joined, k = ~((X != 0) & (X != 1)).any(axis=0), [], 0
    while k < len(variables):
        start = stop = variables[k].columns[0]
        ones = np.zeros(len(X))
        while stop < X.shape[1] and binary[stop] and (ones + X[:, stop]).max() <= 1:
            ones, stop = ones + X[:, stop], stop + 1
        own = variables[k : k + stop - start]
        if len(own) > 1 and ones.all() and all(len(v.columns) == 1 for v in own):
            columns = range(start, stop)
            joined.append(Variable(columns, tuple(columns), levels=tuple(columns)))
            k += len(own)
        else:
            joined.append(variables[k])
            k += 1
    return joined
