"""Pictures of losses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.functions.base import ConvexFunction
from convfor.functions.losses import held_width
from convfor.functions.sites import Sites
from convfor.plot.common import Axes, as_text, axes_for, labelled


def loss(function: ConvexFunction, *, limit: float | None = None, ax: Axes | None = None) -> Axes:
    """A function along two rays: a whole curve of one value, and a spike of the same 2-norm.

    One that sees y is drawn at y = ½, and a likelihood around its least value.

    Parameters
    ----------
    function : ConvexFunction
    limit : float, optional
        The largest 2-norm shown; by default a few times the function's own thresholds.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from convfor import Huber, plot
    >>> ax = plot.loss(Huber(0.5))
    """
    return _profile(function, limit or _limit(function), "residual", ax)


def conjugate(
    function: ConvexFunction, *, limit: float | None = None, ax: Axes | None = None
) -> Axes:
    """The conjugate of a function, as in `loss`. Beyond a dotted wall it is infinite.

    Parameters
    ----------
    function, limit, ax
        As in `loss`.

    Examples
    --------
    >>> from convfor import Huber, plot
    >>> ax = plot.conjugate(Huber(0.5))
    """
    return _profile(function.conjugate(), limit or _limit(function) / 2, "dual variable", ax)


def _profile(function: ConvexFunction, limit: float, name: str, ax: Axes | None) -> Axes:
    """Draw a function up to a 2-norm of ``limit``, on an axis that is called ``name``."""
    plain = function.resolved()
    ax = axes_for(ax)
    top = 0.0  # the height of the dotted walls, beyond which the function is infinite
    sizes = np.linspace(-limit, limit, 241 if plain.has_value else 41)  # a solver's values are slow
    m = held_width(plain) or 9
    y = np.full((len(sizes), m), 0.5)
    origin = plain.likelihood.link(y) if plain.likelihood else y
    sites = replace(Sites.even(m), gaps=False, y=y, origin=origin)
    for shape, label, style in (
        (np.ones(m), "whole curve", "-"),
        (np.sqrt(m) * np.eye(1, m), "narrow spike", "--"),
    ):
        values = plain.bound_to(sites).value(np.outer(sizes, shape), np.full(m, 1 / m))
        finite = np.isfinite(values)
        (line,) = ax.plot(sizes, np.where(finite, values, np.nan), style, label=label)
        top = max(top, 1.5 * values[finite].max(initial=0)) or 1.0
        for edge in np.flatnonzero(np.diff(finite)):  # a dotted wall rises to infinity
            inside = edge if finite[edge] else edge + 1
            ax.vlines(sizes[inside], values[inside], top, color=line.get_color(), linestyle=":")
    ax.locator_params(axis="x", nbins=5)
    ax.set(title=as_text(function, 70), xlim=(-limit, limit))
    return labelled(ax, f"{name} (signed 2-norm)", "value")


def _limit(function: ConvexFunction) -> float:
    """Four times the largest radius or bound in the function or its conjugate."""
    atoms = [*function.resolved().atoms(), *function.resolved().conjugate().simplify().atoms()]
    bounds = [abs(end) for atom in atoms for end in atom.bounds or () if np.isfinite(end)]
    bounds += [getattr(atom, "radius", 0) for atom in atoms]
    return 4 * float(max(bounds)) or 2.0
