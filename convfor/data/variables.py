"""The variables of an input table: curves, scalars and categories, named or guessed."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from convfor.data.labels import Labels, parse
from convfor.data.notice import warn
from convfor.numerics import Array, running_median, standardiser

_SHORTEST_CURVE = 6
# For each table: the parameter that names what its columns belong to, and an example of it.
_PARAMETERS = {
    "X": ("variables", "['temperature'] * 24 + ['weekday']"),
    "Y": ("outputs", "['flow'] * 24 + ['level'] * 12"),
}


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


def column_owners(labels: Labels | None, given: object, width: int, table: str) -> Labels | None:
    """The variable or output of each column: as ``given``, or the first of several levels."""
    if given is None:
        return _first_level(labels, table)
    names = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(names, Collection) or isinstance(names, (str, dict, set)):
        names = ()
    if len(names) != width or not all(isinstance(name, Hashable) for name in names):
        parameter, example = _PARAMETERS[table]
        found = f"has {len(names)} entries" if 0 < len(names) != width else f"is {given!r:.80}"
        raise ValueError(
            f"{table} has {width} columns but {parameter} {found}. Pass a list that names the "
            f"{parameter[:-1]} of each column, such as {example}."
        )
    return tuple(names)


def _first_level(labels: Labels | None, table: str) -> Labels | None:
    """The first level of each column label, or None unless all have several levels."""
    pairs = [label for label in labels or () if isinstance(label, tuple) and label]
    if not labels or len(pairs) < len(labels):
        return None
    # pandas calls an empty cell of a header "Unnamed: 3".
    blank = [
        c for c in pairs[1:] if str(c[0]).startswith("Unnamed: ") and parse(c[-1])[0] != "name"
    ]
    if blank:
        warn(
            f"Column {blank[0]!r} of {table} has no name above it, so it counts as a curve of its "
            "own. If the header had merged cells, repeat the name above each of its columns."
        )
    return tuple(label[0] for label in pairs)


def guess_from_values(X: Array, given: tuple[Variable, ...]) -> list[tuple[Variable, ...]]:
    """Ways to read the columns: as one curve, or as variables with units of their own."""
    width = X.shape[1]
    scalar = np.zeros(width, dtype=bool)
    scalar[[v.columns[0] for v in given if len(v.columns) == 1 and not v.levels]] = True
    joined = _continues(X) & scalar[1:] & scalar[:-1]
    runs = np.split(np.arange(width), 1 + np.flatnonzero(~joined))
    curves = [_spanning(run[0], run[-1] + 1) for run in runs if len(run) >= _SHORTEST_CURVE]
    taken = {column for curve in curves for column in curve.columns}
    others = [v for v in given if v.columns[0] not in taken]
    variables = tuple(_with_categories(X, sorted(curves + others, key=lambda v: v.columns[0])))
    if len(variables) == 1 or width < _SHORTEST_CURVE or not scalar.all():
        return [variables]
    return [(_spanning(0, width),), variables]


def _spanning(start: int, stop: int) -> Variable:
    """The curve of these neighbouring columns. Its name is their range."""
    return Variable(range(start, stop), tuple(range(start, stop)))


def _continues(X: Array) -> Array:
    """Whether each column goes on to the next as the values of one curve do.

    They do if their spreads are alike, and they are as correlated as the pairs around them.
    """
    centre, factors = standardiser(X)
    unit = (X - centre) * factors
    spreads = X.std(axis=0) * (factors > 0)
    step = 1 - np.mean(unit[:, 1:] * unit[:, :-1], axis=0)  # one less the correlation
    usual = running_median(step, 7) if len(step) else step
    alike = np.maximum(spreads[1:], spreads[:-1]) <= 4 * np.minimum(spreads[1:], spreads[:-1])
    return alike & (step < 0.8) & (step < 4 * usual + 0.1)


def _with_categories(X: Array, variables: list[Variable]) -> list[Variable]:
    """Join neighbouring columns of zeros and ones that have a single 1 in each row."""
    binary = ~((X != 0) & (X != 1)).any(axis=0)
    joined = []
    while variables:
        start = stop = variables[0].columns[0]
        ones = np.zeros(len(X))
        while stop < X.shape[1] and binary[stop] and (ones + X[:, stop]).max() <= 1:
            ones += X[:, stop]
            stop += 1
        members = variables[: stop - start]
        one_hot = len(members) > 1 and ones.all() and all(len(v.columns) == 1 for v in members)
        columns = tuple(range(start, stop))
        joined.append(Variable(range(start, stop), columns, columns) if one_hot else variables[0])
        variables = variables[len(members) if one_hot else 1 :]
    return joined
