"""Users' atoms that ask for the observed values ``y`` or for their locations ``theta``."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np

from convfor.functions.base import ConvexFunction, defines
from convfor.functions.sites import Sites, without_y
from convfor.numerics import Array

ASKABLE = "y", "theta"
_METHODS = "conic", "value", "gradient", "proximal"


def asked_among(parameters: Iterable[Parameter]) -> set[str]:
    """Which of y and theta are among some parameters, with no default other than None."""
    unset = {p.name for p in parameters if p.default is p.empty or p.default is None}
    return unset.intersection(ASKABLE)


def informed(atom: ConvexFunction, sites: Sites | None, trial: bool = False) -> ConvexFunction:
    """A copy of an atom whose methods need no y or theta, because they read them from the sites.

    On ``trial`` it takes tables of any shape, with made-up entries in the range of the true ones.
    """

    def call(method: str, names: set[str], R: Any, *rest: Any) -> Any:
        tables = entry_tables(atom, names, sites, R.shape, trial)
        return getattr(atom, method)(R, *rest, **tables)

    methods = asking_methods(atom)
    if not methods:
        return atom
    result = copy.copy(atom)
    vars(result).update({name: partial(call, name, asked) for name, asked in methods.items()})
    return result


def entry_tables(
    atom: ConvexFunction, names: set[str], sites: Sites | None, shape: tuple[int, ...], trial: bool
) -> dict[str, Array]:
    """The tables y and theta, as far as ``names`` asks for them, with finite numbers at gaps."""
    sites = sites or Sites.even(shape[1])
    points = sites.points
    y = sites.y
    if trial:
        points = np.linspace(np.nanmin(points, (0, 1)), np.nanmax(points, (0, 1)), shape[1])
        shares = np.linspace(0.5, 0.9, shape[1])
        y = shares if y is None else np.nanquantile(y, shares)
    tables = {}
    if "y" in names:
        if y is None:
            raise without_y(atom)
        tables["y"] = np.broadcast_to(_without_gaps(y), shape)
    if "theta" in names:
        theta = np.broadcast_to(_without_gaps(points), (*shape, points.shape[-1]))
        tables["theta"] = theta[..., 0] if points.shape[-1] == 1 else theta
    return tables


def _without_gaps(table: Array) -> Array:
    return np.where(np.isnan(table), np.fmax.reduce(table, axis=None), table)


def asking_methods(atom: ConvexFunction) -> dict[str, set[str]]:
    """The methods of an atom that need y or theta and are not `informed`, with what each needs."""
    # An atom of `from_cvxpy` states what its function takes, which its methods do not show.
    stated: Callable[[], set[str]] | None = getattr(atom, "_asked", None)
    own = (name for name in _METHODS if defines(atom, name) and name not in vars(atom))
    found = {
        name: stated()
        if stated
        else asked_among(signature(getattr(atom, name)).parameters.values())
        for name in own
    }
    return {name: asked for name, asked in found.items() if asked}
