"""Contaminations that replace points or curves, from Lambert et al. (2022)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.arrays import as_outputs
from convfor.datasets.synthetic import process_paths
from convfor.numerics import Array, check_number


def add_local_outliers(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    curve_share: float = 1.0,
    amplitude: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Replace some points of some curves by uniform noise. Gaps stay gaps.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of the observed points of the chosen curves that is replaced.
    curve_share : float, default=1
        The share of curves that is chosen.
    amplitude : float, optional
        The noise is uniform on ± this; by default the largest absolute value in Y.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n, m)
        The replaced points.

    Examples
    --------
    >>> from convfor.datasets import add_local_outliers, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_local_outliers(Y, 0.1, random_state=0)
    >>> int(mask.sum())
    20
    """
    spoiled, rng = as_outputs(Y).copy(), np.random.default_rng(random_state)
    amplitude = checked_amplitude(amplitude, spoiled)
    rows = choose(np.ones(len(spoiled), dtype=bool), curve_share, "curve_share", rng)
    mask = choose((~np.isnan(spoiled).T & rows).T, share, "share", rng)
    spoiled[mask] = rng.uniform(-amplitude, amplitude, np.count_nonzero(mask))
    return spoiled, mask


def add_global_outliers(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    kind: str = "swap",
    amplitude: float | None = None,
    length_scale: float = 0.05,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Replace whole curves.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of curves that is replaced.
    kind : {"swap", "process"}, default="swap"
        "swap" passes the chosen curves around, gaps and all, and negates them. "process" draws
        unrelated Gaussian-process paths, and keeps each curve's gaps.
    amplitude : float, optional
        For "process", twice the paths' standard deviation; by default Y's largest absolute value.
    length_scale : float, default=0.05
        For "process", as a share of the curve's length.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n,)
        The replaced curves.

    Examples
    --------
    >>> from convfor.datasets import add_global_outliers, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_global_outliers(Y, 0.2, random_state=0)
    >>> int(mask.sum())
    2
    """
    if kind not in ("swap", "process"):
        raise ValueError(f"kind must be 'swap' or 'process', got {kind!r}.")
    spoiled, rng = as_outputs(Y).copy(), np.random.default_rng(random_state)
    curves = spoiled.reshape(len(spoiled), -1)
    mask = choose(~np.isnan(curves).all(axis=1), share, "share", rng)
    rows = rng.permutation(np.flatnonzero(mask))
    if kind == "swap":
        curves[rows] = -curves[np.roll(rows, 1)]
    else:
        paths = process_paths(len(rows), curves.shape[1], length_scale, rng)
        curves[rows] = 0 * curves[rows] + checked_amplitude(amplitude, curves) / 2 * paths
    return spoiled, mask


def choose(eligible: Array, share: float, name: str, rng: np.random.Generator) -> Array:
    """A mask of that share of the eligible entries."""
    check_number(share, name, 0, 1, ends="[]")
    mask, places = np.zeros(eligible.shape, dtype=bool), np.flatnonzero(eligible)
    mask.flat[rng.choice(places, round(share * len(places)), replace=False)] = True
    return mask


def checked_amplitude(amplitude: float | None, Y: Array) -> float:
    """The amplitude that was given, or else the largest absolute value in Y."""
    if amplitude is None:
        return float(np.nanmax(np.abs(Y)))
    check_number(amplitude, "amplitude")
    return amplitude
